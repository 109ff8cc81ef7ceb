// Log-probabilities of the distributions that come from one trial, or from a wait for a success.
#pragma once

#include "formulas/counts.h"

namespace tensordist {
namespace {

// The logs of the two probabilities. Near 1, only the complement has the digits.
auto log_trial(const auto& probs, const auto& logits) {
    const auto outcomes = trial(probs, logits);
    const Where succeeds = value(outcomes.success) > 0.5;
    const auto rare = select(succeeds, outcomes.failure, outcomes.success);
    const auto log_rare = log(rare), log_likely = log1p(-rare);
    return decltype(outcomes){select(succeeds, log_likely, log_rare), select(succeeds, log_rare, log_likely)};
}

struct BernoulliLogProb : Elementwise {
    static constexpr const char* kInputs = "rrr";
    static constexpr unsigned kDifferentiable = 0b011;

    static auto evaluate(auto probs, auto logits, Doubles x) {
        const auto logs = log_trial(probs, logits);
        return only_where((x == 0) | (x == 1), select(x == 1, logs.success, logs.failure));
    }
};

struct GeometricLogProb : Elementwise {
    static constexpr const char* kInputs = "rrr";
    static constexpr unsigned kDifferentiable = 0b011;

    static auto evaluate(auto probs, auto logits, Doubles count) {
        const auto logs = log_trial(probs, logits);
        return only_where(is_count(count), count * logs.failure + logs.success);
    }
};

struct RelaxedBernoulliLogProb : Elementwise {
    static constexpr const char* kInputs = "rrrr";

    static auto evaluate(auto temperature, auto probs, auto logits, auto x) {
        const auto logs = log_trial(probs, logits);
        const auto log_x = log(x), log_rest = log1p(-x);
        const auto depth = abs(logs.success - logs.failure + temperature * (log_rest - log_x));
        const auto decay = exp(-depth);
        return log(temperature / square(decay + 1.0)) - depth - log_x - log_rest;
    }
};

}  // namespace
}  // namespace tensordist
