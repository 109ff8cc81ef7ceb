// Quantiles of the gamma and beta distributions, with implicit gradients.
// The log of either tail is concave in log(x), or logit(x), so Newton's method finds the root from any start.
#pragma once

#include "math/incomplete.h"

namespace tensordist {
namespace {

constexpr int kMostRootSteps = 24;
// The exponential of this, or of half of it, is out of float64's range.
constexpr double kLogLimit = 2000;

// The smaller of the two tails at a quantile.
template <class Number>
struct Level {
    Number log_mass;
    Where is_upper;
};

template <class Number>
Level<Number> smaller_tail(const Number& p, Where upper) {
    const Where is_large = value(p) > 0.5;
    return {only_where((value(p) > 0) & (value(p) < 1), log(select(is_large, 1.0 - p, p))), is_large ^ upper};
}

// How far out a normal tail of at most 1/2 starts, within 0.003 (Abramowitz and Stegun, 26.2.22).
inline Doubles rough_normal_depth(Doubles log_mass) {
    const Doubles t = sqrt(-2 * log_mass);
    return t - (2.30753 + 0.27061 * t) / (1 + t * (0.99229 + 0.04481 * t));
}

// The log of a tail at a point, its derivative there, and the derivative of the log-density.
struct Probe {
    Doubles log_mass, slope, density_slope;
};

Doubles find_root(auto probe_at, Doubles log_mass, Doubles start, Doubles low, Doubles high) {
    low = larger(low, -kLogLimit);
    high = smaller(high, kLogLimit);
    Doubles root = clamp(start, low, high);
    Where active = ~is_nan(log_mass);
    for (int count = 0; count < kMostRootSteps && any(active); ++count) {
        const Probe probe = probe_at(select(active, root, kNaN));
        const Doubles gap = log_mass - probe.log_mass, step = gap / probe.slope;
        // Halley's correction, limited to where it can be trusted.
        const Doubles bend = step * (probe.density_slope - probe.slope);
        const Doubles moved = clamp(root + step / clamp(1 + 0.5 * bend, 0.5, 2), low, high);
        const Where is_close = (magnitude(bend) < 1e-5) & (magnitude(gap) < 1e-5) & (magnitude(step) < 1e-5);
        const Where is_stuck = magnitude(moved - root) <= 1e-15 * larger(magnitude(moved), 1);
        root = select(active, moved, root);
        active = active & ~(is_close | is_stuck | is_nan(moved));
    }
    return only_where(~active & ~is_nan(log_mass), root);
}

// Values of log(x / a) beyond which each tail of a gamma variable holds less than the mass, by Chernoff.
struct GammaBounds {
    Doubles low, high;

    GammaBounds(Doubles a, Doubles log_mass) {
        const Doubles depth = -log_mass / a;
        low = -(sqrt(2 * depth) + depth);
        high = log1p(-low);
    }
};

// At x = a exp(t): a plain log(x) would have too few digits for the spread at a huge `a`.
template <class Number>
Tail<Number> gamma_tail_at_ratio(const Number& a, const Number& log_a, const Number& peak, Doubles t,
                                 Where upper) {
    return gamma_tail(a, peak, value(a) * exp(t), log_a + t, upper);
}

[[gnu::noinline, gnu::flatten]] inline Doubles gamma_root(Doubles a, Level<Doubles> level) {
    const Doubles peak = shared_log_peak(a), log_a = log(a), sign = select(level.is_upper, -1.0, 1.0);
    const GammaBounds bounds(a, level.log_mass);
    // P(a, x) < x^a / Gamma(a + 1), which is nearly an equality where x is small.
    const Doubles log_lower = select(level.is_upper, log1mexp(level.log_mass), level.log_mass);
    const Doubles least = (log_lower + log_a - peak) / a - 1;
    // The cube root of a gamma variable is nearly normal (Wilson and Hilferty).
    const Doubles variance = 1 / (9 * a);
    const Doubles cubed = 3 * log1p(-variance - sign * rough_normal_depth(level.log_mass) * sqrt(variance));
    const Doubles start = select((a > 0.1) | (least + log_a > -1), larger(least, cubed), least);
    const auto probe_at = [&](Doubles t) {
        const auto tail = gamma_tail_at_ratio(a, log_a, peak, t, level.is_upper);
        return Probe{tail.log_mass, sign * exp(tail.log_density - tail.log_mass), -a * expm1(t)};
    };
    return find_root(probe_at, level.log_mass, start, bounds.low, bounds.high);
}

// The lower tail.
template <class Number>
Tail<Number> beta_tail_at_logit(const Number& a, const Number& b, const Number& peak, Doubles logit) {
    const Where is_mirrored = logit > 0;
    const Doubles odds = exp(-magnitude(logit));
    return beta_tail<Number>(select(is_mirrored, b, a), select(is_mirrored, a, b), peak, odds / (odds + 1),
                             -magnitude(logit) - log1p(odds), is_mirrored);
}

// The logit below which the mass lies. `guess` may be NaN.
[[gnu::noinline, gnu::flatten]] inline Doubles beta_root(Doubles a, Doubles b, Doubles log_mass,
                                                         Doubles guess) {
    const Doubles peak = log_beta_peak(a, b), centre = log(a / b);
    // The logit is the difference of the logs of two gamma variables: allow each of them half of the mass.
    const GammaBounds of_a(a, log_mass - kLogTwo), of_b(b, log_mass - kLogTwo);
    // The tail is below exp(a logit) / (a B(a, b)), and nearly equal to that far out.
    const Doubles least = (log_mass + log(a) - peak - b * log1p(a / b)) / a - log1p(b / a);
    // A normal logit, corrected for its skewness by Cornish and Fisher.
    const Doubles spread_a = 1 / (a - 0.4), spread_b = 1 / (b - 0.4), z = rough_normal_depth(log_mass);
    const Doubles normal = log(spread_b / spread_a) - z * sqrt(spread_a + spread_b) +
                           (spread_b - spread_a) * smaller(square(z) - 1, 15) * (1.0 / 6);
    const Doubles start =
        larger(least, select(is_nan(guess), select(smaller(a, b) > 0.7, normal, kNaN), guess));
    const auto probe_at = [&](Doubles logit) {
        const auto tail = beta_tail_at_logit(a, b, peak, logit);
        const auto at = outcomes_of_logit(logit);
        return Probe{tail.log_mass, exp(tail.log_density - tail.log_mass), a * at.failure - b * at.success};
    };
    return find_root(probe_at, log_mass, start, centre + of_a.low - of_b.high, centre + of_a.high - of_b.low);
}

// A root moves so as to keep the tail at its level.
template <class Number>
auto with_implicit_gradient(Doubles root, const Tail<Number>& tail, const auto& log_mass, Doubles sign) {
    const Doubles inverse_slope = sign * exp(value(tail.log_mass) - tail.log_density);
    return with_tangent(root, (tangent(log_mass) + -tangent(tail.log_mass)) * inverse_slope);
}

// log(x / a), within `kLogLimit`, for the x at which P(a, x), or Q(a, x) where `upper`, is p.
auto gamma_quantile_log_ratio(const auto& a, const auto& p, Where upper) {
    const auto level = smaller_tail(p, upper);
    const auto solve = [&]<class Number>(const Number& shape, const Number& log_mass) -> Number {
        const Doubles root = gamma_root(value(shape), {value(log_mass), level.is_upper});
        if constexpr (kInputsOf<Number> == 0) {
            return root;
        } else {
            const auto tail =
                gamma_tail_at_ratio(shape, log(shape), shared_log_peak(shape), root, level.is_upper);
            return with_implicit_gradient(root, tail, log_mass, select(level.is_upper, -1.0, 1.0));
        }
    };
    return call_apart(solve, a, level.log_mass);
}

// logit(x), within `kLogLimit`, for the x at which I_x(a, b), or its complement where `upper`, is p.
auto beta_quantile_logit(const auto& a, const auto& b, const auto& p, Where upper, Doubles guess = kNaN) {
    const auto level = smaller_tail(p, upper);
    const auto solve = [&]<class Number>(const Number& first, const Number& second, const Number& log_mass) {
        const Doubles root =
            beta_root(value(first), value(second), value(log_mass), select(level.is_upper, -guess, guess));
        if constexpr (kInputsOf<Number> == 0) {
            return root;
        } else {
            const auto tail = beta_tail_at_logit<Number>(first, second, log_beta_peak(first, second), root);
            return with_implicit_gradient(root, tail, log_mass, 1.0);
        }
    };
    const auto logit =
        call_apart(solve, select(level.is_upper, b, a), select(level.is_upper, a, b), level.log_mass);
    return select(level.is_upper, -logit, logit);
}

}  // namespace
}  // namespace tensordist
