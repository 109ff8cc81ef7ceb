// Entropies of counts, summed term by term. A distribution too wide for that is left to the torch formula.
#pragma once

#include "formulas/counts.h"

namespace tensordist {
namespace {

// `ratio(k)` is the mass at k + 1 over that at k.
auto summed_entropy(Doubles mean, Doubles variance, auto log_mass_at, auto ratio) {
    constexpr int kMostTerms = 4000;
    Where active = is_between(variance, 0, 2e4);
    const Where is_known = active;
    // Chernoff's bound leaves less than exp(-40) of the mass below this.
    Doubles count = larger(round_down(mean - 9 * sqrt(larger(variance, mean))), 0);
    auto log_mass = log_mass_at(count);
    decltype(log_mass) sum = 0.0;
    for (int term = 0; term < kMostTerms && any(active); ++term) {
        const auto entropy = select(active, -exp(log_mass) * log_mass, 0.0);
        sum = sum + entropy;
        log_mass = select(active, log_mass + log(ratio(count)), 0.0);
        active = active & (value(log_mass) > -kInfinity) &
                 ((count <= mean) | (value(entropy) > 1e-19 * value(sum)));
        count = count + 1;
    }
    return only_where(is_known & ~active, sum);
}

struct CountEntropy : Elementwise {
    static constexpr int kNanoseconds = 200;
};

struct PoissonEntropy : CountEntropy {
    static constexpr const char* kInputs = "r";

    static auto evaluate(auto rate) {
        return summed_entropy(
            value(rate), only_where(is_moderate(rate), value(rate)),
            [&](Doubles k) { return poisson_log_mass(k, rate); }, [&](Doubles k) { return rate / (k + 1); });
    }
};

struct BinomialEntropy : CountEntropy {
    static constexpr const char* kInputs = "rrr";
    static constexpr unsigned kDifferentiable = 0b110;

    static auto evaluate(Doubles total, auto probs, auto logits) {
        const auto given = trial(probs, logits);
        const Where is_likely = value(given.success) > 0.5;
        const decltype(given) rarer{select(is_likely, given.failure, given.success),
                                    select(is_likely, given.success, given.failure)};
        const auto odds = rarer.success / rarer.failure;
        const Doubles mean = only_where(is_count(total), total * value(rarer.success));
        return summed_entropy(
            mean, mean * value(rarer.failure),
            [&](Doubles k) { return binomial_log_mass(k, total - k, rarer); },
            [&](Doubles k) { return odds * ((total - k) / (k + 1)); });
    }
};

struct NegativeBinomialEntropy : CountEntropy {
    static constexpr const char* kInputs = "rrr";

    static auto evaluate(auto failures, auto probs, auto logits) {
        const auto outcomes = trial(probs, logits);
        const Doubles failure = value(outcomes.failure), mean = value(failures * outcomes.success) / failure;
        return summed_entropy(
            mean, only_where(is_moderate(failures) & (failure > 0.02), mean / failure),
            [&](Doubles k) { return negative_binomial_log_mass(k, failures, outcomes); },
            [&](Doubles k) { return outcomes.success * (failures + k) / (k + 1); });
    }
};

}  // namespace
}  // namespace tensordist
