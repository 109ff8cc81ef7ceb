// Counts whose rate or probabilities are random themselves. All are made of negative binomial masses.
#pragma once

#include "formulas/counts.h"
#include "loops/rowwise.h"

namespace tensordist {
namespace {

// The outcomes whose odds are `success` to `failure`.
auto outcomes_of_odds(const auto& success, const auto& failure) {
    const auto unit = 1.0 / (success + failure);
    using Number = decltype(success * unit + failure * unit);
    const Where is_known = is_moderate(success * unit) & is_moderate(failure * unit);
    return Outcomes<Number>{only_where(is_known, success * unit), only_where(is_known, failure * unit)};
}

auto log_wait(Doubles count, const auto& failures, const auto& outcomes) {
    return only_where(is_count(count) & is_moderate(failures),
                      negative_binomial_log_mass(count, failures, outcomes));
}

struct GammaPoissonLogProb : Elementwise {
    static constexpr const char* kInputs = "rrr";
    static constexpr unsigned kDifferentiable = 0b011;
    static constexpr int kNanoseconds = 25;

    static auto evaluate(auto concentration, auto rate, Doubles count) {
        return log_wait(count, concentration, outcomes_of_odds(Doubles(1.0), rate));
    }
};

struct NegativeBinomial2LogProb : GammaPoissonLogProb {
    static auto evaluate(auto mean, auto concentration, Doubles count) {
        return log_wait(count, concentration, outcomes_of_odds(mean, concentration));
    }
};

// These are negative binomial counts given their sum, at any odds. At these, no large terms cancel.
// With no trials the odds are 0, and the result is left to torch.
struct BetaBinomialLogProb : Elementwise {
    static constexpr const char* kInputs = "rrrr";
    static constexpr unsigned kDifferentiable = 0b0011;
    static constexpr int kNanoseconds = 70;

    static auto evaluate(auto a, auto b, Doubles total, Doubles count) {
        const auto outcomes = outcomes_of_odds(total, value(a + b));
        return log_wait(count, a, outcomes) + log_wait(total - count, b, outcomes) -
               log_wait(total, a + b, outcomes);
    }
};

struct DirichletMultinomialLogProb : Rowwise {
    static constexpr const char* kInputs = "RrR";
    static constexpr unsigned kDifferentiable = 0b001;
    static constexpr int kScratchTables = 2;

    struct Terms {
        Doubles *a, *counts, whole, total;
        Outcomes<Doubles> outcomes;

        explicit Terms(Rows<double>& rows)
            : a(rows.read_table(0, 0)),
              counts(rows.read_table(2, 0)),
              whole(rows.sum([&](Index k) { return a[k]; })),
              total(rows.sum([&](Index k) { return counts[k]; })),
              outcomes(outcomes_of_odds(total, whole)) {}
    };

    static void forward(Rows<double>& rows) {
        const Terms t(rows);
        const Doubles parts = rows.sum([&](Index k) {
            return select(rows.is_padding(k), 0.0, log_wait(t.counts[k], t.a[k], t.outcomes));
        });
        rows.write(0, only_where(t.total <= rows.read(1), parts - log_wait(t.total, t.whole, t.outcomes)));
    }

    static void backward(Rows<double>& rows) {
        const Terms t(rows);
        const auto slope = [&](Doubles count, Doubles a) {
            return tangent(log_wait(count, variable<0>(a), t.outcomes))[0];
        };
        const Doubles gradient = rows.read(3), by_whole = slope(t.total, t.whole);
        for (Index k = 0; k < rows.steps(); ++k)
            t.a[k] = select(rows.is_padding(k), 0.0, (slope(t.counts[k], t.a[k]) - by_whole) * gradient);
        rows.write_table(0, t.a);
    }
};

}  // namespace
}  // namespace tensordist
