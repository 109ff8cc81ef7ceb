#pragma once

#include "loops/elementwise.h"
#include "math/elementary.h"

namespace tensordist {
namespace {

struct Quick : Elementwise {
    static constexpr bool kHasFloat32 = true;
    static constexpr int kNanoseconds = 1;
};

auto normal_log_density(const auto& z, const auto& scale) {
    return -0.5 * z * z - (log(scale) + kHalfLogTwoPi);
}

struct NormalLogProb : Quick {
    static constexpr const char* kInputs = "rrr";

    static auto evaluate(auto loc, auto scale, auto x) {
        return normal_log_density((x - loc) / scale, scale);
    }
};

struct NormalEntropy : Quick {
    static constexpr const char* kInputs = "r";

    static auto evaluate(auto scale) { return log(scale) + (0.5 + kHalfLogTwoPi); }
};

// In float64, so that a float32 result is rounded once.
struct NormalDivergence : Elementwise {
    static constexpr const char* kInputs = "rrrr";

    static auto evaluate(auto p_loc, auto p_scale, auto q_loc, auto q_scale) {
        const auto ratio = p_scale / q_scale;
        // The subtraction is exact where the scales meet and the terms cancel.
        const auto excess = with_tangent(value(p_scale - q_scale) / value(q_scale), tangent(ratio));
        const auto drop =
            with_tangent(fall(value(ratio), value(excess)), tangent(ratio) * value(excess / ratio));
        const auto is_known = is_between(ratio, 1e-18, 1e18) & (value(q_scale) > 0);
        return only_where(is_known, drop + 0.5 * (square(excess) + square((p_loc - q_loc) / q_scale)));
    }
};

}  // namespace
}  // namespace tensordist
