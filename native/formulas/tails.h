// What the kernels for distribution functions and quantiles share.
// After its parameters, a tail takes `value, upper, is_log, is_float32`, and a quantile `level, is_float32`.
#pragma once

#include "loops/elementwise.h"
#include "math/incomplete_inverse.h"

namespace tensordist {
namespace {

struct TailFunction : Elementwise {
    static constexpr int kNanoseconds = 60;
};

struct QuantileFunction : Elementwise {
    static constexpr int kNanoseconds = 200;
};

inline Where nowhere() { return {}; }

// The log of a tail, from one that holds only inside the support.
auto with_ends(const auto& log_tail, Where is_below, Where is_above, Doubles upper) {
    return select(is_set(upper) ? is_above : is_below, -kInfinity,
                  select(is_below | is_above, 0.0, log_tail));
}

auto tail_as_asked(const auto& log_tail, Doubles is_log) { return is_set(is_log) ? log_tail : exp(log_tail); }

}  // namespace
}  // namespace tensordist
