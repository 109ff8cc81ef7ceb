// The incomplete gamma and beta functions and their inverses.
#pragma once

#include "formulas/tails.h"

namespace tensordist {
namespace {

struct LogGammaTail : TailFunction {
    static constexpr const char* kInputs = "rra";
    static constexpr unsigned kDifferentiable = 0b011;

    static auto evaluate(auto a, auto x, Doubles upper) { return log_gamma_tail(a, x, upper != 0); }
};

struct LogBetaTail : TailFunction {
    static constexpr const char* kInputs = "rrrra";
    static constexpr unsigned kDifferentiable = 0b01111;

    static auto evaluate(auto a, auto b, auto x, auto y, Doubles upper) {
        return log_beta_tail(a, b, x, y, upper != 0);
    }
};

struct LogBetaTailAtLogit : TailFunction {
    static constexpr const char* kInputs = "rrra";
    static constexpr unsigned kDifferentiable = 0b0111;

    static auto evaluate(auto a, auto b, auto logit, Doubles upper) {
        return log_beta_tail_at_logit(a, b, logit, upper != 0);
    }
};

struct GammaQuantileLogRatio : QuantileFunction {
    static constexpr const char* kInputs = "rra";
    static constexpr unsigned kDifferentiable = 0b011;

    static auto evaluate(auto a, auto p, Doubles upper) { return gamma_quantile_log_ratio(a, p, upper != 0); }
};

struct BetaQuantileLogit : QuantileFunction {
    static constexpr const char* kInputs = "rrra";
    static constexpr unsigned kDifferentiable = 0b0111;

    static auto evaluate(auto a, auto b, auto p, Doubles upper) {
        return beta_quantile_logit(a, b, p, upper != 0);
    }
};

}  // namespace
}  // namespace tensordist
