// The distributions built from gamma variables. Each log-density is written around r, a gamma variable
// over its mean, so that no term is much larger than the result.
#pragma once

#include "formulas/simplex.h"
#include "formulas/tails.h"

namespace tensordist {
namespace {

// The log-density of a gamma variable at x > 0, less `log_peak(a)`.
auto gamma_log_density_less_peak(const auto& a, const auto& inverse_mean, const auto& x) {
    const auto ratio = x * inverse_mean;
    const Where is_known =
        is_moderate(a) & is_between(inverse_mean, 1e-200, 1e200) & is_between(ratio, 1e-307, 1e200);
    return only_where(is_known, (a - 1.0) * log(ratio) - a * (ratio - 1.0) + log(inverse_mean));
}

struct GammaLogProb : Elementwise {
    static constexpr const char* kInputs = "rrr";

    static auto evaluate(auto a, auto rate, auto x) {
        return gamma_log_density_less_peak(a, rate / a, x) + log_peak(a);
    }
};

struct Chi2LogProb : Elementwise {
    static constexpr const char* kInputs = "rr";

    static auto evaluate(auto df, auto x) { return GammaLogProb::evaluate(0.5 * df, Doubles(0.5), x); }
};

struct FisherSnedecorLogProb : Elementwise {
    static constexpr const char* kInputs = "rrr";
    static constexpr int kNanoseconds = 25;

    static auto evaluate(auto df1, auto df2, auto x) {
        const auto a = 0.5 * df1;
        const auto b = 0.5 * df2;
        const auto total = a + b;
        const auto ratio = total / (a * x + b), other = x * ratio;
        const auto fall = a * (other - 1.0 - log(other)) + b * (ratio - 1.0 - log(ratio));
        const Where is_known = is_moderate(a) & is_moderate(b) & is_moderate(x);
        return only_where(is_known, log_peak(a) + log_peak(b) - log_peak(total) - fall - log(x));
    }
};

struct BetaLogProb : Elementwise {
    static constexpr const char* kInputs = "rrr";
    static constexpr int kNanoseconds = 25;

    static auto evaluate(auto a, auto b, auto x) {
        const auto total = a + b;
        return gamma_log_density_less_peak(a, total / a, x) +
               gamma_log_density_less_peak(b, total / b, 1.0 - x) +
               (log_peak(a) + log_peak(b) - log_peak(total));
    }
};

struct DirichletLogProb : Rowwise {
    static constexpr const char* kInputs = "RR";
    static constexpr int kScratchTables = 2;

    static auto term(const Rows<double>& rows, Index k, const auto& a, const auto& x, const auto& total) {
        return select(rows.is_padding(k), 0.0, gamma_log_density_less_peak(a, total / a, x) + log_peak(a));
    }

    static void forward(Rows<double>& rows) {
        const Doubles *a = rows.read_table(0, 0), *x = rows.read_table(1, 0);
        const Doubles total = rows.sum([&](Index k) { return a[k]; });
        const Doubles terms = rows.sum([&](Index k) { return term(rows, k, a[k], x[k], total); });
        rows.write(0, only_where(is_on_simplex(rows, x), terms - log_peak(total)));
    }

    static void backward(Rows<double>& rows) {
        Doubles *a = rows.read_table(0, 0), *x = rows.read_table(1, 0);
        const auto total = variable<2>(rows.sum([&](Index k) { return a[k]; }));
        const Doubles gradient = rows.read(2);
        const Doubles by_total = rows.sum([&](Index k) {
            const auto slopes = tangent(term(rows, k, variable<0>(a[k]), variable<1>(x[k]), total));
            a[k] = slopes[0];
            x[k] = slopes[1] * gradient;
            return slopes[2];
        }) - tangent(log_peak(total))[2];
        for (Index k = 0; k < rows.steps(); ++k) a[k] = (a[k] + by_total) * gradient;
        rows.write_table(0, a);
        rows.write_table(1, x);
    }
};

// The shares of gamma variables `base * uniform^(1 / concentration)`, raised to at least `least`.
struct DirichletShares : Rowwise {
    static constexpr const char *kInputs = "RAAa", *kOutputs = "R";
    static constexpr unsigned kDifferentiable = 0b0011;
    static constexpr int kScratchTables = 5;

    struct Terms {
        Doubles *a, *base, *log_shrink, *shares;

        explicit Terms(Rows<double>& rows)
            : a(rows.read_table(0, 1)),
              base(rows.read_table(1, 1)),
              log_shrink(rows.read_table(2, 0)),
              shares(rows.new_table()) {
            for (Index k = 0; k < rows.steps(); ++k) log_shrink[k] = log(log_shrink[k]) / a[k];
            const Doubles top = rows.largest(log_shrink);
            const Doubles unit =
                1 / rows.sum([&](Index k) { return shares[k] = base[k] * exp(log_shrink[k] - top); });
            for (Index k = 0; k < rows.steps(); ++k) shares[k] = shares[k] * unit;
        }
    };

    static void forward(Rows<double>& rows) {
        Doubles *const shares = Terms(rows).shares, least = rows.read(3);
        for (Index k = 0; k < rows.steps(); ++k) shares[k] = larger(shares[k], least);
        rows.write_table(0, shares);
    }

    static void backward(Rows<double>& rows) {
        const Terms terms(rows);
        Doubles *const gradient = rows.read_table(4, 0), least = rows.read(3);
        const Doubles mean = rows.sum([&](Index k) {
            return terms.shares[k] * (gradient[k] = select(terms.shares[k] < least, 0.0, gradient[k]));
        });
        for (Index k = 0; k < rows.steps(); ++k) {
            const Doubles by_log = terms.shares[k] * (gradient[k] - mean);
            terms.a[k] = select(rows.is_padding(k), 0.0, -by_log * terms.log_shrink[k] / terms.a[k]);
            terms.base[k] = by_log / terms.base[k];
        }
        rows.write_table(0, terms.a);
        rows.write_table(1, terms.base);
    }
};

struct GammaTail : TailFunction {
    static constexpr const char* kInputs = "rrraaa";
    static constexpr unsigned kDifferentiable = 0b111;

    static auto evaluate(auto a, auto rate, auto x, Doubles upper, Doubles is_log, Doubles) {
        const auto scaled = x * rate;
        const auto log_tail = only_where(value(scaled) > 1e-300, log_gamma_tail(a, scaled, upper != 0));
        return tail_as_asked(with_ends(log_tail, value(x) <= 0, value(x) == kInfinity, upper), is_log);
    }
};

struct GammaQuantile : QuantileFunction {
    static constexpr const char* kInputs = "rrra";
    static constexpr unsigned kDifferentiable = 0b111;

    static auto evaluate(auto a, auto rate, auto level, Doubles) {
        return a * exp(gamma_quantile_log_ratio(a, level, nowhere())) / rate;
    }
};

struct BetaTail : TailFunction {
    static constexpr const char* kInputs = "rrraaa";
    static constexpr unsigned kDifferentiable = 0b111;

    static auto evaluate(auto a, auto b, auto x, Doubles upper, Doubles is_log, Doubles) {
        const auto log_tail = log_beta_tail(a, b, x, 1.0 - x, upper != 0);
        return tail_as_asked(with_ends(log_tail, value(x) <= 0, value(x) >= 1, upper), is_log);
    }
};

struct BetaQuantile : QuantileFunction {
    static constexpr const char* kInputs = "rrra";
    static constexpr unsigned kDifferentiable = 0b111;

    static auto evaluate(auto a, auto b, auto level, Doubles) {
        return outcomes_of_logit(beta_quantile_logit(a, b, level, nowhere())).success;
    }
};

}  // namespace
}  // namespace tensordist
