// Series, continued fractions and an integral for the incomplete functions. Each takes a bounded number of
// steps and gives NaN if they are too few. A lane's result is fixed when it converges, whatever the others
// do.
#pragma once

#include "math/elementary.h"

namespace tensordist {
namespace {

constexpr int kStepsPerCheck = 4, kMostChecks = 150;
constexpr double kConverged = 3e-16;

template <class Number>
struct Ratio {
    Number above, below;
};

// 1 + r(1) + r(1) r(2) + ..., where `ratio(n)` gives the positive r(n) as a fraction of moderate numbers.
template <class Number>
Number hypergeometric_series(Where active, auto ratio) {
    // The sum and its last term are kept over one denominator, which saves a division in each step.
    Number sum = 1.0, term = 1.0, result = kNaN;
    double n = 0;
    for (int check = 0; check < kMostChecks && any(active); ++check) {
        Number denominator = 1.0;
        for (int step = 0; step < 2 * kStepsPerCheck; ++step) {
            const Ratio<Number> next = ratio(++n);
            term = term * next.above;
            sum = sum * next.below + term;
            denominator = denominator * next.below;
        }
        const Number inverse = 1.0 / denominator;
        result = select(active, sum * inverse, result);
        active = active & (value(term) > value(sum) * (kConverged / 4));
        sum = result;
        term = select(active, term * inverse, 0.0);
    }
    return only_where(~active, result);
}

template <class Number>
struct FractionStep {
    Number above, beside;
    // At least the size of `above`, but never 0: where a fraction ends exactly, its derivatives go on.
    Doubles bound;
};

// first + above(1) / (beside(1) + above(2) / (beside(2) + ...)), by the recurrences of Wallis.
template <class Number>
Number continued_fraction(Where active, const Number& first, auto next_step) {
    const Doubles unit = 1 / (magnitude(value(first)) + 1);
    Ratio<Number> last{1.0, 0.0}, now{first * unit, 1.0}, result{kNaN, 1.0};
    Doubles determinant = 1.0;
    double n = 0;
    for (int check = 0; check < kMostChecks && any(active); ++check) {
        for (int step = 0; step < kStepsPerCheck; ++step) {
            const FractionStep<Number> next = next_step(++n);
            const Number above = next.above * (unit * unit), beside = next.beside * unit;
            const Ratio<Number> moved{beside * now.above + above * last.above,
                                      beside * now.below + above * last.below};
            last = now;
            now = moved;
            determinant = determinant * (next.bound * (unit * unit));
        }
        result = {select(active, now.above, result.above), select(active, now.below, result.below)};
        active = active & (determinant > magnitude(value(now.above) * value(last.below)) * kConverged);
        // Any factor will do, so a power of two is read off the bits.
        const auto exponent = value(now.below).bits() & Doubles(kInfinity).bits();
        const Doubles scale = Doubles::from_bits(Doubles(0x1p1023).bits() - exponent);
        now = {now.above * scale, now.below * scale};
        last = {last.above * scale, last.below * scale};
        determinant = select(active, determinant * scale * scale, 0.0);
    }
    return only_where(~active, result.above / (result.below * unit));
}

// a (c(1) / (a + 1) + c(2) / (a + 2) + ...), where c(0) is 1 and c(n) is `c(n - 1) * factor(n) / n`.
template <class Number>
Number origin_series(Where active, const Number& a, auto factor, Doubles bound_of_x,
                     Doubles bound_of_factor) {
    Number coefficient = 1.0, sum = 0.0;
    Doubles bound = 1.0;
    for (double n = 1; n <= kMostChecks && any(active); ++n) {
        coefficient = select(active, coefficient * factor(n) * (1 / n), 0.0);
        sum = sum + coefficient / (a + n);
        bound = select(active, bound * (bound_of_x + bound_of_factor * (1 / n)), 0.0);
        active = bound > kConverged / 16;
    }
    return only_where(~active, a * sum);
}

template <int kOrder>
struct GaussLegendre {
    double nodes[kOrder], weights[kOrder];  // On (0, 1).

    constexpr GaussLegendre() : nodes{}, weights{} {
        for (int index = 0; index < kOrder; ++index) {
            const double angle = kPi * (index + 0.75) / (kOrder + 0.5);
            double root = 0, slope = 0;
            for (int n = 14; n >= 0; --n) root = inverse_factorial(2 * n) - root * angle * angle;
            for (int newton = 0; newton < 6; ++newton) {
                double lower = 1, height = root;
                for (int degree = 2; degree <= kOrder; ++degree) {
                    const double next = ((2 * degree - 1) * root * height - (degree - 1) * lower) / degree;
                    lower = height;
                    height = next;
                }
                slope = kOrder * (lower - root * height) / (1 - root * root);
                root -= height / slope;
            }
            nodes[index] = (1 - root) / 2;
            weights[index] = 1 / ((1 - root * root) * slope * slope);
        }
    }
};

// The integral of exp(slope * s - bend(s)) from 0 to the side on which it falls, for a convex `bend` that
// stays close to curvature * s^2 / 2.
template <class Number>
Number outward_integral(const Number& slope, Doubles curvature, auto bend) {
    static constexpr GaussLegendre<26> kRule;
    constexpr double kDepth = 46;  // Of the parabola. The bend itself may be a quarter less there.
    const Doubles steepness = magnitude(value(slope));
    const Doubles reach = 2 * kDepth / (steepness + sqrt(square(steepness) + 2 * kDepth * curvature));
    const Doubles end = select(value(slope) > 0, -reach, reach);
    Number sum = 0.0;
    for (int index = 0; index < 26; ++index) {
        const Doubles s = end * kRule.nodes[index];
        sum = sum + exp(slope * s - bend(s)) * kRule.weights[index];
    }
    return sum * reach;
}

}  // namespace
}  // namespace tensordist
