// Log-probabilities of counts, as deviances from their means, so that nothing large is left to cancel.
#pragma once

#include "loops/elementwise.h"
#include "math/stirling.h"

namespace tensordist {
namespace {

inline Where is_count(Doubles x) { return is_between(x, 0, 1e100) & (nearest_whole(x) == x); }

// The form that was not given is NaN. So are the results if an outcome is all but certain.
auto trial(const auto& probs, const auto& logits) {
    using Number = decltype(probs + logits);
    Outcomes<Number> outcomes{probs, 1.0 - probs};
    if (any(~is_nan(value(logits)))) outcomes = outcomes_of_logit(Number(logits));
    const Where is_known = is_moderate(outcomes.success) & is_moderate(outcomes.failure);
    return Outcomes<Number>{only_where(is_known, outcomes.success), only_where(is_known, outcomes.failure)};
}

// That of two Poisson counts, given their total.
auto binomial_log_mass(Doubles successes, const auto& failures, const auto& outcomes) {
    const auto total = failures + successes;
    const Doubles excess = successes * value(outcomes.failure) - value(failures) * value(outcomes.success);
    const auto peak = log_poisson_peak(successes) + log_poisson_peak(failures) - log_poisson_peak(total);
    return peak - deviance(successes, total * outcomes.success, excess) -
           deviance(failures, total * outcomes.failure, -excess);
}

auto poisson_log_mass(Doubles count, const auto& rate) {
    return log_poisson_peak(count) - deviance(count, rate, count - value(rate));
}

// A binomial mass, times the probability that the last trial is one of the failures.
auto negative_binomial_log_mass(Doubles count, const auto& failures, const auto& outcomes) {
    return binomial_log_mass(count, failures, outcomes) - log1p(count / failures);
}

struct PoissonLogProb : Elementwise {
    static constexpr const char* kInputs = "rr";
    static constexpr unsigned kDifferentiable = 0b01;

    static auto evaluate(auto rate, Doubles count) {
        const Where is_known = is_count(count) & (is_moderate(rate) | ((value(rate) == 0) & (count == 0)));
        return only_where(is_known, poisson_log_mass(count, rate));
    }
};

struct BinomialLogProb : Elementwise {
    static constexpr const char* kInputs = "rrrr";
    static constexpr unsigned kDifferentiable = 0b0110;
    static constexpr int kNanoseconds = 25;

    static auto evaluate(Doubles total, auto probs, auto logits, Doubles count) {
        const Where is_known = is_count(count) & is_count(total) & (count <= total);
        return only_where(is_known, binomial_log_mass(count, total - count, trial(probs, logits)));
    }
};

struct NegativeBinomialLogProb : Elementwise {
    static constexpr const char* kInputs = "rrrr";
    static constexpr unsigned kDifferentiable = 0b0111;
    static constexpr int kNanoseconds = 25;

    static auto evaluate(auto failures, auto probs, auto logits, Doubles count) {
        const auto log_prob = negative_binomial_log_mass(count, failures, trial(probs, logits));
        return only_where(is_count(count) & is_moderate(failures), log_prob);
    }
};

}  // namespace
}  // namespace tensordist
