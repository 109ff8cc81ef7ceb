// The logs of the regularised incomplete gamma and beta functions. Each finds one tail that is not close to
// 1, or whose log has full relative accuracy, and takes the other from it.
#pragma once

#include "math/expansions.h"
#include "math/stirling.h"

namespace tensordist {
namespace {

// Below this a density is a pure power of x.
constexpr double kLogTiny = -450, kTiny = 3.693883068487256e-196;
// A smaller shape can leave so little in the upper tail that only the series at the origin resolves it.
constexpr double kSmallShape = 0.5, kNearOrigin = 3;

template <class Number>
struct Tail {
    Number log_mass;
    Doubles log_density;  // Of log(x) for the gamma function, and of logit(x) for the beta function.
};

template <class Number>
Number choose_tail(const Number& log_tail, Where is_wanted) {
    return any(~is_wanted) ? select(is_wanted, log_tail, log1mexp(log_tail)) : log_tail;
}

// A positive point, which may be too small for anything but its log.
template <class Number>
struct Point {
    Number x, log_rest;  // The point is x exp(log_rest).

    Point(Doubles given, const Number& log_x) {
        const Where is_tiny = value(log_x) < kLogTiny;
        x = select(is_tiny, kTiny, with_tangent(given, tangent(log_x) * given));
        log_rest = select(is_tiny, log_x - kLogTiny, 0.0);
    }
};

// One copy of the code serves all the tail functions.
template <class Number>
[[gnu::noinline, gnu::flatten]] Number shared_log_peak(const Number& a) {
    return log_peak(a);
}

// `peak` is `log_peak(a)`, which a search for a root needs only once.
template <class Number>
[[gnu::noinline, gnu::flatten]] Tail<Number> gamma_tail(const Number& a, const Number& peak, Doubles given_x,
                                                        const Number& log_x, Where upper) {
    const Point point(given_x, log_x);
    const Number& x = point.x;
    const Number excess = a - x;
    const Number log_density = peak - deviance(a, x, value(excess)) + a * point.log_rest;

    const Where is_known = is_moderate(a) & (value(x) <= 1e150);
    const Where is_near = (value(x) < kNearOrigin) & (value(a) < kSmallShape);
    // Around the peak of a large shape the expansions need steps in proportion to its root.
    const Where is_slow =
        (value(a) > 200) & (value(excess) < 0.25 * value(a)) & (-value(excess) < 4 * sqrt(value(a)));
    const Where is_lower = (value(excess) > select(is_slow, 0.0, -1.0)) | (value(x) < kNearOrigin);
    const Where expands = is_known & ~is_near & ~is_slow;

    Number mass_over_density = kNaN;
    if (const Where active = expands & is_lower; any(active)) {
        const Doubles unit = 1 / (value(a) + 1);
        const Number above = x * unit, start = a * unit;
        const auto ratio = [&](double n) { return Ratio<Number>{above, start + unit * n}; };
        mass_over_density = select(active, hypergeometric_series<Number>(active, ratio) / a, kNaN);
    }
    if (const Where active = expands & ~is_lower; any(active)) {
        const auto step = [&](double n) {
            const Number gap = a - n;
            return FractionStep<Number>{gap * n, (2 * n + 1) - excess, larger(magnitude(value(gap)), 1) * n};
        };
        mass_over_density =
            select(active, 1.0 / continued_fraction<Number>(active, 1.0 - excess, step), mass_over_density);
    }
    if (const Where active = is_known & is_slow; any(active)) {
        const auto bend = [&](Doubles s) { return x * expm1mx(s); };
        mass_over_density = select(active, outward_integral(excess, value(x), bend), mass_over_density);
    }
    Number log_mass = log_density + log(mass_over_density);
    if (const Where active = is_known & is_near; any(active)) {
        const Number series = origin_series(active, a, [&](double) { return -x; }, 0.0, value(x));
        log_mass = select(active, a * log_x - log_rising(Number(1.0), a) + log1p(series), log_mass);
    }
    return {choose_tail(log_mass, is_lower ^ upper), value(log_density)};
}

// I_x(a, b) a B(a, b) / (x^a y^b) is a over this fraction, where `excess` is a y - b x. It is the even part
// of the usual one, arranged as by DiDonato and Morris (1992) so that nothing cancels when x is close to 1.
template <class Number>
Number beta_fraction(Where active, const Number& a, const Number& b, const Number& x, const Number& y,
                     const Number& excess) {
    const Number lead = excess + 1.0, growth = y + 1.0, total = a + b;
    Number inverse = 1.0 / (a + 1.0);
    const Number first = a * inverse * lead;
    return continued_fraction<Number>(active, first, [&](double n) {
        const Number gap = b - n, scaled_x = x * inverse;
        const Number rise = gap * scaled_x * n, factor = (a + (n - 1)) * (total + (n - 1)) * scaled_x;
        const Doubles bound = larger(magnitude(value(gap)), 1) * value(scaled_x) * n * value(factor);
        inverse = 1.0 / (a + (2 * n + 1));
        return FractionStep<Number>{rise * factor, rise + n + (a + n) * inverse * (lead + growth * n), bound};
    });
}

template <class Number>
Number log_beta_peak(const Number& a, const Number& b) {
    return shared_log_peak(a) + shared_log_peak(b) - shared_log_peak<Number>(a + b);
}

// For x <= 1/2. `peak` is `log_beta_peak(a, b)`.
template <class Number>
[[gnu::noinline, gnu::flatten]] Tail<Number> beta_tail(const Number& a, const Number& b, const Number& peak,
                                                       Doubles given_x, const Number& log_x, Where upper) {
    const Point point(given_x, log_x);
    const Number &x = point.x, y = 1.0 - x, total = a + b, excess = a * y - b * x;
    const Number log_density = peak - deviance(a, total * x, value(excess)) -
                               deviance(b, total * y, -value(excess)) + a * point.log_rest;

    const Doubles pull = value(b) * value(x), curvature = value(total) * value(x) * value(y);
    const Where is_known = is_moderate(a) & is_moderate(b) & (value(x) <= 0.5);
    const Where is_near = (pull < kNearOrigin) & (value(a) < kSmallShape);
    const Where is_slow = (curvature > 1000) & (square(value(excess)) < 9 * curvature);
    const Where is_lower = (value(excess) > 0) | (pull < 2) | is_near;

    Number mass_over_density = kNaN;
    if (const Where active = is_known & ~is_near & ~is_slow; any(active)) {
        const Number fraction = beta_fraction<Number>(active, select(is_lower, a, b), select(is_lower, b, a),
                                                      select(is_lower, x, y), select(is_lower, y, x),
                                                      select(is_lower, excess, -excess));
        mass_over_density = select(active, 1.0 / fraction, kNaN);
    }
    if (const Where active = is_known & is_slow; any(active)) {
        const auto bend = [&](Doubles s) { return total * (x * expm1mx(s) - log1p_shortfall(x * expm1(s))); };
        mass_over_density = select(active, outward_integral(excess, curvature, bend), mass_over_density);
    }
    Number log_mass = log_density + log(mass_over_density);
    if (const Where active = is_known & is_near; any(active)) {
        const Number series = origin_series(active, a, [&](double n) { return (n - b) * x; }, value(x), pull);
        const Number log_lead = a * log_x + (log_rising(b, a) - log_rising(Number(1.0), a));
        log_mass = select(active, log_lead + log1p(series), log_mass);
    }
    return {choose_tail(log_mass, is_lower ^ upper), value(log_density)};
}

// log Q(a, x) where `upper`, and log P(a, x) elsewhere, for x > 0.
auto log_gamma_tail(const auto& a, const auto& x, Where upper) {
    const auto tail = [&](const auto& shape, const auto& log_x) {
        return gamma_tail(shape, shared_log_peak(shape), value(x), log_x, upper).log_mass;
    };
    return only_where(value(x) > 0, call_apart(tail, a, log(x)));
}

// `nearer` is the distance to the nearer end of the unit interval, which is 1 where `is_mirrored`.
auto log_beta_tail_from_end(const auto& a, const auto& b, Doubles nearer, const auto& log_nearer,
                            Where is_mirrored, Where upper) {
    const auto tail = [&](const auto& first, const auto& second, const auto& log_x) {
        return beta_tail(first, second, log_beta_peak(first, second), nearer, log_x, upper ^ is_mirrored)
            .log_mass;
    };
    return only_where(is_finite(value(log_nearer)),
                      call_apart(tail, select(is_mirrored, b, a), select(is_mirrored, a, b), log_nearer));
}

// log I_x(a, b), or the log of its complement, for 0 < x < 1. Only the smaller of x and y = 1 - x is read.
auto log_beta_tail(const auto& a, const auto& b, const auto& x, const auto& y, Where upper) {
    const Where is_mirrored = value(y) < value(x);
    const auto nearer = select(is_mirrored, y, x);
    return log_beta_tail_from_end(a, b, value(nearer), log(nearer), is_mirrored, upper);
}

auto log_beta_tail_at_logit(const auto& a, const auto& b, const auto& logit, Where upper) {
    const auto log_odds = -abs(logit), odds = exp(log_odds);
    return log_beta_tail_from_end(a, b, value(odds) / (value(odds) + 1), log_odds - log1p(odds),
                                  value(logit) >= 0, upper);
}

}  // namespace
}  // namespace tensordist
