// What is left of lgamma once its large terms have cancelled on paper, in float64.
#pragma once

#include "math/elementary.h"

namespace tensordist {
namespace {

// Stirling's series: the coefficients of 1/x, 1/x^3, 1/x^5, ... From `kStirlingStart` on they are enough.
constexpr double kStirlingSeries[] = {1. / 12,   -1. / 360,      1. / 1260, -1. / 1680,
                                      1. / 1188, -691. / 360360, 1. / 156};
constexpr int kStirlingStart = 10;

// Products and quotients of a few such numbers neither overflow nor underflow.
auto is_moderate(const auto& x) { return is_between(x, 1e-100, 1e100); }

// lgamma(x) - (x - 1/2) log(x) + x - log(2 pi) / 2, given also the value of 1 / x.
auto stirling_remainder(const auto& x, Doubles inverse) {
    static constexpr Numbers<7> kSlopes([](int n) { return -(2 * n + 1) * kStirlingSeries[n]; });
    const Doubles square = inverse * inverse;
    return with_tangent(inverse * polynomial(square, kStirlingSeries),
                        tangent(x) * (square * polynomial(square, kSlopes.at)));
}

// log(factor) + x log(x) - x - lgamma(x + 1), where `factor` is x or 1.
template <bool kTimesX, class Number>
Number scaled_log_peak(const Number& x) {
    const auto is_small = value(x) < kStirlingStart;
    const Number shifted = select(is_small, x + kStirlingStart, x), inverse = 1.0 / shifted;
    Number argument = sqrt(shifted) * inverse;
    if constexpr (kTimesX) argument = argument * x;
    const Number rest = -kHalfLogTwoPi - stirling_remainder(shifted, value(inverse));
    if (!any(is_small)) return log(argument) + rest;
    // (x + 1) (x + 2) ... (x + 9), from pairs of factors that add up to the same.
    const Number pair = x * shifted;
    const Number rising = ((pair + 9.0) * (pair + 16.0)) * ((pair + 21.0) * (pair + 24.0)) * (x + 5.0);
    const Number correction = rising * (square(square(square(inverse))) * inverse);
    const Number power = x * log(select(value(x) == 0, 1.0, x * inverse)) + kStirlingStart;
    return log(select(is_small, argument * correction, argument)) + select(is_small, power + rest, rest);
}

// a log(a) - a - lgamma(a): the highest log-density of the log of a gamma variable.
auto log_peak(const auto& a) {
    return call_apart([](const auto& x) { return scaled_log_peak<true>(x); }, a);
}

// The log-probability of a Poisson count whose mean is that count.
auto log_poisson_peak(const auto& count) {
    return select(value(count) == 0, 0.0,
                  call_apart([](const auto& x) { return scaled_log_peak<false>(x); }, count));
}

// x log(x / mean) + mean - x, given also `excess = x - mean`, which may have more digits than they show.
auto deviance(const auto& x, const auto& mean, Doubles excess) {
    const auto is_zero = value(x) == 0;
    const Doubles inverse = 1 / value(x), ratio = select(is_zero, 1.0, value(mean) * inverse);
    const Doubles change = -excess * inverse, drop = fall(ratio, change);
    const Doubles log_ratio = select(change < 1, change - drop, log(ratio));
    return with_tangent(
        select(is_zero, value(mean), value(x) * drop),
        tangent(x) * -log_ratio + tangent(mean) * select(is_zero, 1.0, -excess / value(mean)));
}

// lgamma(x + step) - lgamma(x), with an error that shrinks with the step, however tiny that is.
template <class Number>
Number log_rising(const Number& x, const Number& step) {
    // The product of 1 + step / (x + n), less 1. The first factor may be huge, and goes apart.
    Number growth = 0.0;
    for (int n = 1; n < kStirlingStart; ++n) growth = growth + (growth + 1.0) * (step / (x + double(n)));
    const Number start = x + kStirlingStart, from = 1.0 / start, to = 1.0 / (start + step);
    // Each `to^k - from^k` is `to - from` times a sum of products.
    Number products = 1.0, power = 1.0, series = 0.0;
    for (const double coefficient : kStirlingSeries) {
        series = series + products * coefficient;
        for (int twice = 0; twice < 2; ++twice) {
            power = power * from;
            products = products * to + power;
        }
    }
    const Number relative = step * from;
    const Number stirling =
        step * log(start + step) - start * log1p_shortfall(relative) - 0.5 * log1p(relative);
    return stirling - relative * to * series - log1p(growth) - log1p(step / x);
}

}  // namespace
}  // namespace tensordist
