// Log-probabilities of counts, as deviances from their means, so that nothing large is left to cancel.
#pragma once

#include "loops/elementwise.h"
#include "math/stirling.h"

namespace tensordist {
namespace {

inline Where is_count(Doubles x) { return is_between(x, 0, 1e100) & (nearest_whole(x) == x); }

// Both are NaN if an outcome is all but certain.
template <class Number>
Outcomes<Number> trial(const Number& given, Doubles is_logit) {
    const Outcomes<Number> outcomes = is_set(is_logit) ? outcomes_of_logit(given) : Outcomes<Number>{given, 1.0 - given};
    const Where is_known = is_moderate(outcomes.success) & is_moderate(outcomes.failure);
    return {only_where(is_known, outcomes.success), only_where(is_known, outcomes.failure)};
}

// That of two Poisson counts, given their total.
auto binomial_log_mass(Doubles successes, const auto& failures, const auto& outcomes) {
    const auto total = failures + successes;
    const Doubles excess = successes * value(outcomes.failure) - value(failures) * value(outcomes.success);
    const auto peak = log_poisson_peak(successes) + log_poisson_peak(failures) - log_poisson_peak(total);
    return peak - deviance(successes, total * outcomes.success, excess) -
           deviance(failures, total * outcomes.failure, -excess);
}

struct PoissonLogProb : Elementwise {
    static constexpr const char* kInputs = "rr";
    static constexpr unsigned kDifferentiable = 0b01;

    static auto evaluate(auto rate, Doubles count) {
        const Where is_known = is_count(count) & (is_moderate(rate) | ((value(rate) == 0) & (count == 0)));
        return only_where(is_known, log_poisson_peak(count) - deviance(count, rate, count - value(rate)));
    }
};

struct BinomialLogProb : Elementwise {
    static constexpr const char* kInputs = "rrra";
    static constexpr unsigned kDifferentiable = 0b0010;
    static constexpr int kNanoseconds = 25;

    static auto evaluate(Doubles total, auto given, Doubles count, Doubles is_logit) {
        const Where is_known = is_count(count) & is_count(total) & (count <= total);
        return only_where(is_known, binomial_log_mass(count, total - count, trial(given, is_logit)));
    }
};

struct NegativeBinomialLogProb : Elementwise {
    static constexpr const char* kInputs = "rrra";
    static constexpr unsigned kDifferentiable = 0b0011;
    static constexpr int kNanoseconds = 25;

    static auto evaluate(auto failures, auto given, Doubles count, Doubles is_logit) {
        // A binomial mass, times the probability that the last trial is one of the failures.
        const auto log_prob = binomial_log_mass(count, failures, trial(given, is_logit)) - log1p(count / failures);
        return only_where(is_count(count) & is_moderate(failures), log_prob);
    }
};

}  // namespace
}  // namespace tensordist
