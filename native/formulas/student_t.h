#pragma once

#include "loops/elementwise.h"
#include "math/incomplete_inverse.h"

namespace tensordist {
namespace {

// Past 1e30, an infinite df included, the distribution is a Normal to every digit.
auto half_df(const auto& df) { return 0.5 * select(value(df) > 1e30, 1e30, df); }

// The log-density of a standard Student's t at 0.
auto log_student_peak(const auto& half) {
    const auto peak = []<class Number>(const Number& h) -> Number {
        const Where is_small = value(h) < kStirlingStart;
        const Number shifted = select(is_small, h + kStirlingStart, h), raised = shifted + 0.5;
        const Number inverse = 1.0 / shifted, step = 0.5 * inverse;
        const Number large = -shifted * log1p_shortfall(step) +
                             stirling_remainder(raised, 1 / value(raised)) -
                             stirling_remainder(shifted, value(inverse)) - kHalfLogTwoPi;
        if (!any(is_small)) return large;
        Number above = 1.0, below = h + 0.5;
        for (int n = 1; n < kStirlingStart; ++n) {
            above = above * (h + double(n));
            below = below * (h + (n + 0.5));
        }
        return select(is_small, large + 0.5 * log(square(above / below) * h * shifted), large);
    };
    return call_apart(peak, half);
}

struct StudentTLogProb : Elementwise {
    static constexpr const char* kInputs = "rrrr";

    static auto evaluate(auto df, auto loc, auto scale, auto x) {
        const auto h = half_df(df), z = (x - loc) / scale;
        const auto log_prob = log_student_peak(h) - log(scale) - (h + 0.5) * log1p(square(z) / (2.0 * h));
        return only_where(is_moderate(h) & is_between(z, -1e100, 1e100), log_prob);
    }
};

}  // namespace
}  // namespace tensordist
