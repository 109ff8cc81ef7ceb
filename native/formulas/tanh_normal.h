// tanh(U) for U ~ Normal(loc, scale), stretched from (-1, 1) to (low, high).
#pragma once

#include <cmath>

#include "formulas/normal.h"

namespace tensordist {
namespace {

// Between the floats next to the bounds. Beside 0 that is a normal one, or the slope of a log would overflow.
template <class V>
auto strictly_inside(const auto& x, V low, V high) {
    const auto step = [](V bound) {
        return larger(magnitude(bound) * (0.51 * V::kEpsilon), V::kLeastNormal);
    };
    const V least = low + step(low), most = high - step(high);
    return select(value(x) < least, least, select(value(x) > most, most, x));
}

struct TanhNormalSampleAndLogProb : Quick {
    static constexpr const char *kInputs = "rrrrr", *kOutputs = "rs";
    static constexpr unsigned kDifferentiable = 0b00011;
    static constexpr int kNanoseconds = 2;

    template <class V>
    static auto evaluate(auto loc, auto scale, V low, V high, V noise) {
        const auto u = loc + noise * scale;
        const V depth = magnitude(value(u)), decay = exp(-2 * depth), share = 1 / (decay + 1);
        const V squashed = with_sign(expm1(-2 * depth) * share, value(u)), half_width = 0.5 * (high - low);
        // Measured from the nearest of low, the middle and high: any of them may be 0, where floats are
        // dense.
        const V gap = 2 * decay * share * half_width;
        const V stretched =
            select(magnitude(squashed) < 0.5, multiply_add(half_width, squashed, 0.5 * (low + high)),
                   select(squashed < 0, low + gap, high - gap));
        const auto sample = with_tangent(stretched, tangent(u) * (2 * gap * share));
        const auto log_cosh = with_tangent(depth + log(0.5 * decay + 0.5), tangent(u) * squashed);
        const auto width = scale * half_width;
        const auto is_known =
            is_between(width, V::kLeastNormal, V::kLargest) & is_finite(depth) & (low < high);
        return Pair{only_where(is_known, strictly_inside(sample, low, high)),
                    only_where(is_known, normal_log_density(noise, width) + 2.0 * log_cosh)};
    }
};

struct TanhNormalLogProb : Quick {
    static constexpr const char* kInputs = "rrrrr";
    static constexpr unsigned kDifferentiable = 0b10011;
    static constexpr int kNanoseconds = 2;

    template <class V>
    static auto evaluate(auto loc, auto scale, V low, V high, auto given) {
        const auto x = strictly_inside(given, low, high);
        // The gaps to the bounds are exact, where a value rescaled to (-1, 1) would round onto an end.
        const auto below = x - low, above = high - x, offset = x - 0.5 * (low + high);
        const auto is_low = value(offset) < 0;
        const auto gap = select(is_low, below, above), depth = 0.5 * log1p(2.0 * abs(offset) / gap);
        const auto width = scale * (below * above / (0.5 * (high - low)));
        const auto is_known = (value(given) >= low) & (value(given) <= high) & is_between(gap, 1e-18, 1e18) &
                              is_between(width, V::kLeastNormal, V::kLargest) & is_finite(value(depth));
        return only_where(is_known, normal_log_density((select(is_low, -depth, depth) - loc) / scale, width));
    }
};

// E|U| for U ~ Normal(loc, scale).
auto folded_mean(const auto& loc, const auto& scale) {
    using V = decltype(value(loc));
    // Past this reach erf is 1. Up to it, this many terms of its series of positive terms are enough.
    constexpr double kReach = V::kIsSingle ? 4 : 6;
    constexpr int kTerms = V::kIsSingle ? 44 : 100;
    static constexpr Numbers<kTerms> kRatios([](int n) { return 2.0 / (2 * n + 3); });
    const V ratio = value(loc) / value(scale) * kSqrtHalf, bell = exp(-square(ratio));
    const V bounded = smaller(square(ratio), kReach * kReach);
    V series = 1.0;
    for (int n = kTerms - 1; n >= 0; --n) series = multiply_add(series, bounded * kRatios.at[n], 1.0);
    const V erf = select(magnitude(ratio) < kReach, 2 / std::sqrt(kPi) * ratio * bell * series,
                         with_sign(V(1.0), ratio));
    const V spread = std::sqrt(2 / kPi) * bell;
    return with_tangent(value(loc) * erf + value(scale) * spread,
                        tangent(loc) * erf + tangent(scale) * spread);
}

// E[log(2 cosh U)] by the trapezoid rule, which converges geometrically on the real line.
template <class V>
class MeanLogTwoCosh {
public:
    auto operator()(const auto& loc, const auto& scale) const {
        const auto is_wide = value(scale) > 1;
        Common<V, decltype(loc + scale)> mean = kNaN;
        if (any(is_wide)) mean = wide(abs(loc), select(is_wide, scale, 1.0));
        if (any(~is_wide)) mean = select(is_wide, mean, narrow(abs(loc), select(is_wide, 1.0, scale)));
        return mean;
    }

private:
    static constexpr double kStep = V::kIsSingle ? 0.45 : 0.25;
    static constexpr int kNarrowPairs = V::kIsSingle ? 13 : 33, kWidePairs = V::kIsSingle ? 19 : 68;

    static double node(int pair) { return (pair + 0.5) * kStep; }

    // Nodes in deviations from loc. One log serves both of a pair.
    auto narrow(const auto& loc, const auto& scale) const {
        // Far from the bend the terms vanish, and their underflow would only be slow.
        const auto decay = select(value(loc) < 2 * kReach, exp(-2.0 * loc), 0.0), base = square(decay) + 1.0;
        const auto first = exp(scale * kStep), growth = square(first), shrinkage = 1.0 / growth;
        auto rise = first * decay, drop = decay / first;
        decltype(rise) sum = 0.0;
        for (const double weight : normal_weights_.at) {
            sum = sum + log(base + rise + drop) * weight;
            rise = rise * growth;
            drop = drop * shrinkage;
        }
        return loc + sum;
    }

    // Nodes in units of the scale would step over the bend at 0. So log(2 cosh u) is split into E|u + Z| for
    // a standard normal Z, whose mean is known, and a rest that lives near 0, where the nodes are put.
    auto wide(const auto& loc, const auto& scale) const {
        const auto inverse = 1.0 / scale;
        // The density at evenly spaced nodes is a product of ratios that are themselves a geometric sequence.
        const auto z = select(value(loc) < kReach * value(scale), loc * inverse, kReach);
        const auto step = inverse * kStep;
        const auto bend = exp(-square(step));
        decltype(z * step) sum = 0.0;
        for (const double side : {-1.0, 1.0}) {
            auto density = exp(-0.5 * square(z + step * (0.5 * side))),
                 ratio = exp(-step * (step + z * side));
            for (const double weight : rest_weights_.at) {
                sum = sum + density * weight;
                density = select(value(density) > kNegligible, density * ratio, 0.0);
                ratio = ratio * bend;
            }
        }
        const auto rest = select(value(z) < kReach, sum * inverse, 0.0);
        return folded_mean(loc, scale * sqrt(square(inverse) + 1.0)) + rest;
    }

    static constexpr double kReach = V::kIsSingle ? 9 : 20, kNegligible = V::kIsSingle ? 1e-22 : 1e-120;

    Numbers<kNarrowPairs> normal_weights_{
        [](int pair) { return kStep * std::exp(-0.5 * node(pair) * node(pair) - kHalfLogTwoPi); }};
    Numbers<kWidePairs> rest_weights_{[](int pair) {
        const double u = node(pair), bell = std::sqrt(2 / kPi) * std::exp(-0.5 * u * u);
        const double rest = std::log1p(std::exp(-2 * u)) + u * std::erfc(u * kSqrtHalf) - bell;
        return kStep * rest * std::exp(-kHalfLogTwoPi);
    }};
};

struct TanhNormalEntropy : Quick {
    static constexpr const char* kInputs = "rrrr";
    static constexpr unsigned kDifferentiable = 0b0011;
    static constexpr int kNanoseconds = 15;

    template <class V>
    static const MeanLogTwoCosh<V>& rule() {
        static const MeanLogTwoCosh<V> made_on_first_use;
        return made_on_first_use;
    }

    static auto evaluate(auto loc, auto scale, auto low, auto high) {
        const auto mean = rule<decltype(value(loc))>()(loc, scale);
        const auto is_known = is_between(scale, 1e-18, 1e15) & is_between(high - low, 1e-18, 1e18) &
                              is_between(loc, -1e30, 1e30);
        return only_where(is_known, log(scale * (high - low)) - 2.0 * mean + (0.5 + kHalfLogTwoPi + kLogTwo));
    }
};

}  // namespace
}  // namespace tensordist
