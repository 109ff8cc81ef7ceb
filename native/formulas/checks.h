// Validation in one pass. A check may refuse too much, since torch then looks for the culprit to report.
#pragma once

#include "loops/elementwise.h"

namespace tensordist {
namespace {

struct IsWithin : Elementwise {
    static constexpr const char *kInputs = "aaaaaa", *kOutputs = "";
    static constexpr bool kHasFloat32 = true;
    static constexpr int kNanoseconds = 1;

    static auto evaluate(auto x, auto low, auto high, auto may_be_low, auto may_be_high, auto is_whole) {
        const auto is_inside =
            (is_set(may_be_low) ? x >= low : x > low) & (is_set(may_be_high) ? x <= high : x < high);
        // From 1 / epsilon on, the conversion of an integer may have rounded it into the interval.
        return is_set(is_whole) ? is_inside & (nearest_whole(x) == x) & (magnitude(x) < 1 / x.kEpsilon)
                                : is_inside;
    }
};

}  // namespace
}  // namespace tensordist
