// Elementary functions of vectors and duals, within a few roundings. The C library's do not vectorise.
#pragma once

#include "math/dual.h"

namespace tensordist {
namespace {

constexpr double kLogTwo = 0.693147180559945309417, kHalfLogTwoPi = 0.918938533204672741780;
constexpr double kSqrtHalf = 0.707106781186547524401, kPi = 3.14159265358979323846;

constexpr double inverse_factorial(int n) { return n ? inverse_factorial(n - 1) / n : 1; }

// The head is so short that its product with an exponent is exact.
constexpr double kLogTwoHead = 0.693145751953125, kLogTwoTail = 1.42860682030941723212e-6;

// x = twos * log(2) + rest, with |rest| <= log(2) / 2.
template <class V>
struct ExpParts {
    // Adding this rounds to a whole number, and leaves it with the exponent's bias in the lowest bits.
    static constexpr double kShifter = 1.5 / V::kEpsilon + V::kBias;
    V twos, rest, curve;  // `curve` is exp(rest) - 1 - rest.

    explicit ExpParts(V x) {
        static constexpr Numbers<V::kIsSingle ? 6 : 12> kSeries(
            [](int n) { return inverse_factorial(n + 2); });
        twos = multiply_add(x, 1 / kLogTwo, kShifter) - kShifter;
        rest = multiply_add(twos, -kLogTwoTail, multiply_add(twos, -kLogTwoHead, x));
        curve = rest * rest * polynomial(rest, kSeries.at);
    }

    // 2 to the power of the whole number nearest to `twos`, which must give a normal float.
    static V power(V twos) { return V::from_bits((twos + kShifter).bits() << V::kFractionBits); }
};

template <class V>
constexpr double kLargestExponent = (V::kBias - 2) * kLogTwo;

template <class V>
[[gnu::noinline]] V exp_near_the_limits(V x) {
    const double limit = 1.5 * kLargestExponent<V>;
    const ExpParts<V> parts(clamp(x, -limit, limit));
    const V half = nearest_whole(parts.twos * 0.5);
    return (parts.curve + parts.rest + 1) * parts.power(half) * parts.power(parts.twos - half);
}

template <class V>
V exponential(V x) {
    const auto is_ordinary = magnitude(x) < kLargestExponent<V>;
    // Arithmetic that underflows is slow, so lanes that are sure to be 0, such as masked logits, do none.
    const auto is_zero = x < -(V::kBias + V::kFractionBits + 1) * kLogTwo;
    if (any(~(is_ordinary | is_zero))) [[unlikely]] {
        return exp_near_the_limits(x);
    }
    const ExpParts<V> parts(select(is_ordinary, x, 0.0));
    return (parts.curve + parts.rest + 1) * select(is_ordinary, parts.power(parts.twos), 0.0);
}

auto exp(const auto& x) {
    const auto result = exponential(value(x));
    return with_tangent(result, tangent(x) * result);
}

template <class V>
struct Expm1 {
    V result, less_x;

    explicit Expm1(V x) {
        const ExpParts<V> parts(clamp(x, -40, kLargestExponent<V>));
        const V power = parts.power(parts.twos);
        result = multiply_add(parts.curve + parts.rest, power, power - 1);
        if (const auto is_huge = x > kLargestExponent<V>; any(is_huge)) [[unlikely]] {
            result = select(is_huge, exp_near_the_limits(x), result);
        }
        less_x = select(parts.twos == 0, parts.curve, result - x);
    }
};

auto expm1(const auto& x) { return with_tangent(Expm1(value(x)).result, tangent(x) * exponential(value(x))); }

// exp(x) - 1 - x.
auto expm1mx(const auto& x) {
    const Expm1 growth(value(x));
    return with_tangent(growth.less_x, tangent(x) * growth.result);
}

// x = 2^twos (1 + rest), with 1 + rest between sqrt(1/2) and sqrt(2).
template <class V>
struct LogParts {
    V twos, rest;

    explicit LogParts(V x) {
        split(x);
        if (const auto is_odd = ~((x >= V::kLeastNormal) & (x < kInfinity)); any(is_odd)) [[unlikely]] {
            split(select(is_odd, x * 0x1p64, x));
            const V limit = select(x == 0, -kInfinity, select(x > 0, x, kNaN));
            twos = select((x > 0) & (x < kInfinity), select(is_odd, twos - 64, twos), limit);
        }
    }

    // rest - log(1 + rest), by the series of atanh.
    V shortfall() const {
        static constexpr Numbers<V::kIsSingle ? 4 : 10> kSeries([](int n) { return 2.0 / (2 * n + 3); });
        const V ratio = rest / (rest + 2), square = ratio * ratio;
        return ratio * multiply_add(-square, polynomial(square, kSeries.at), rest);
    }

    V log() const { return multiply_add(twos, kLogTwo, rest - shortfall()); }

private:
    void split(V x) {
        const auto one = V(1.0).bits();
        const auto biased = (x.bits() + (one - V(kSqrtHalf).bits())) >> V::kFractionBits;
        const V whole_from = 1 / V::kEpsilon;
        twos = V::from_bits(biased | whole_from.bits()) - (whole_from + V::kBias);
        rest = V::from_bits(x.bits() + one - (biased << V::kFractionBits)) - 1;
    }
};

auto log(const auto& x) { return with_tangent(LogParts(value(x)).log(), tangent(x) * (1.0 / value(x))); }

auto log1p(const auto& x) {
    const auto sum = value(x) + 1;
    LogParts parts(sum);
    // Near 0 the sum has lost digits that x still has. Elsewhere the log is large beside that loss.
    parts.rest = select(parts.twos == 0, value(x), parts.rest);
    return with_tangent(parts.log(), tangent(x) * (1.0 / sum));
}

// ratio - 1 - log(ratio), given also `excess = ratio - 1`, which has the digits where the terms cancel.
template <class V>
V fall(V ratio, V excess) {
    LogParts parts(ratio);
    parts.rest = select(parts.twos == 0, excess, parts.rest);
    return multiply_add(parts.twos, -kLogTwo, excess - parts.rest) + parts.shortfall();
}

// x - log1p(x).
auto log1p_shortfall(const auto& x) {
    const auto sum = value(x) + 1;
    return with_tangent(fall(sum, value(x)), tangent(x) * (value(x) / sum));
}

auto sqrt(const auto& x) {
    const auto root = square_root(value(x));
    return with_tangent(root, tangent(x) * (0.5 / root));
}

auto square(const auto& x) { return with_tangent(value(x) * value(x), tangent(x) * (value(x) + value(x))); }

// Its slope at 0 is 1, so that a smooth function built from it keeps its derivatives there.
auto abs(const auto& x) { return select(value(x) < 0, -x, x); }

// log(1 - exp(x)) for x <= 0.
auto log1mexp(const auto& x) {
    const auto rest = exponential(value(x)), complement = -Expm1(value(x)).result;
    LogParts parts(complement);
    parts.rest = select(parts.twos == 0, -rest, parts.rest);
    return with_tangent(parts.log(), tangent(x) * (-rest / complement));
}

// The probabilities of two outcomes, each with all its digits.
template <class Number>
struct Outcomes {
    Number success, failure;
};

template <class Number>
Outcomes<Number> outcomes_of_logit(const Number& logit) {
    const auto odds = exponential(-magnitude(value(logit))), likely = 1 / (odds + 1), rare = odds * likely;
    const auto succeeds = value(logit) > 0;
    const auto slope = tangent(logit) * (likely * rare);
    return {with_tangent(select(succeeds, likely, rare), slope),
            with_tangent(select(succeeds, rare, likely), -slope)};
}

auto is_between(const auto& x, double low, double high) { return (value(x) >= low) & (value(x) <= high); }

}  // namespace
}  // namespace tensordist
