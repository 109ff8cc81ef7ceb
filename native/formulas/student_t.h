#pragma once

#include "formulas/tails.h"
#include "loops/rowwise.h"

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

// The standard multivariate distribution.
struct StudentVectorLogProb : Rowwise {
    static constexpr const char* kInputs = "rR";
    static constexpr int kScratchTables = 1;

    static auto at_distance(const Rows<double>& rows, const auto& df, const auto& square) {
        const auto h = half_df(df);
        const double k = 0.5 * double(rows.classes());
        const auto peak = (h + k) * log1p(Doubles(k) / h) + (log_peak(h) - log_peak(h + k));
        const auto log_prob = peak - k * (1 + 2 * kHalfLogTwoPi) - (h + k) * log1p(square / (2.0 * h));
        return only_where(is_moderate(h) & is_between(square, 0, 1e30), log_prob);
    }

    static void forward(Rows<double>& rows) {
        const Doubles* x = rows.read_table(1, 0);
        rows.write(0, at_distance(rows, rows.read(0), rows.sum([&](Index k) { return x[k] * x[k]; })));
    }

    static void backward(Rows<double>& rows) {
        Doubles *const x = rows.read_table(1, 0), gradient = rows.read(2);
        const auto square = variable<1>(rows.sum([&](Index k) { return x[k] * x[k]; }));
        const auto slopes = tangent(at_distance(rows, variable<0>(rows.read(0)), square));
        for (Index k = 0; k < rows.steps(); ++k) x[k] = 2.0 * x[k] * slopes[1] * gradient;
        rows.write(0, slopes[0] * gradient);
        rows.write_table(1, x);
    }
};

struct StudentTLogProb : Elementwise {
    static constexpr const char* kInputs = "rrrr";

    static auto evaluate(auto df, auto loc, auto scale, auto x) {
        const auto h = half_df(df);
        const auto z = (x - loc) / scale;
        const auto log_prob = log_student_peak(h) - log(scale) - (h + 0.5) * log1p(square(z) / (2.0 * h));
        return only_where(is_moderate(h) & is_between(z, -1e100, 1e100), log_prob);
    }
};

// The beta form goes through log|z|, which has no gradient at the centre, where a line is exact.
inline Where is_central(Doubles z, Doubles half) { return magnitude(z) < 1e-9 * smaller(sqrt(half), 1); }

struct StudentTTail : TailFunction {
    static constexpr const char* kInputs = "rrrraaa";
    static constexpr unsigned kDifferentiable = 0b1111;

    static auto evaluate(auto df, auto loc, auto scale, auto x, Doubles upper, Doubles is_log, Doubles) {
        const auto h = half_df(df);
        const auto z = (x - loc) / scale * (1 - 2 * upper);
        const auto odds = square(z) / (2.0 * h), inner = 1.0 / (odds + 1.0);
        const auto log_outer = log_beta_tail(h, Doubles(0.5), inner, odds * inner, nowhere()) - kLogTwo;
        auto log_tail = choose_tail(log_outer, value(z) < 0);
        if (const Where is_linear = is_central(value(z), value(h)); any(is_linear)) {
            log_tail = select(is_linear, log1p(2.0 * exp(log_student_peak(h)) * z) - kLogTwo, log_tail);
        }
        return only_where(is_moderate(h) & is_moderate(scale) & is_between(z, -1e50, 1e50),
                          tail_as_asked(log_tail, is_log));
    }
};

struct StudentTQuantile : QuantileFunction {
    static constexpr const char* kInputs = "rrrra";
    static constexpr unsigned kDifferentiable = 0b1111;

    static auto evaluate(auto df, auto loc, auto scale, auto level, Doubles) {
        const auto h = half_df(df);
        const Where is_low = value(level) < 0.5, is_median = value(level) == 0.5;
        const auto outer = select(is_low, level, 1.0 - level);
        // log(1 + t^2 / df) is nearly the square of a normal deviate over df - 1/2.
        const Doubles depth = rough_normal_depth(log(value(outer)));
        const Doubles guess = -log(expm1(square(larger(depth, 0.01)) / (2 * value(h) - 0.5)));
        const auto logit = beta_quantile_logit(h, Doubles(0.5), 2.0 * outer, nowhere(), guess);
        const auto distance = sqrt(2.0 * h) * exp(-0.5 * logit);
        auto z = only_where(is_between(logit, -1000, 1000), select(is_low, -distance, distance));
        if (any(is_median)) z = select(is_median, (level - 0.5) / exp(log_student_peak(h)), z);
        return only_where(is_moderate(h), loc + z * scale);
    }
};

}  // namespace
}  // namespace tensordist
