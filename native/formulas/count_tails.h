// The distribution functions of counts, and their quantiles by a search over the counts.
#pragma once

#include "formulas/counts.h"
#include "formulas/tails.h"

namespace tensordist {
namespace {

auto poisson_log_tail(Doubles count, const auto& rate, Where upper) {
    return log_gamma_tail(count + 1, rate, ~upper);
}

// Of the number of successes before a number of failures.
auto negative_binomial_log_tail(Doubles count, const auto& failures, const auto& outcomes, Where upper) {
    return log_beta_tail(count + 1, failures, outcomes.success, outcomes.failure, ~upper);
}

// The slack keeps an exact tie, such as the median of five fair coins, from hanging on the last bit.
inline Where reaches(Doubles log_cdf, Doubles level) {
    return (log_cdf >= log(level) * (1 + 1e-13)) | (exp(log_cdf) >= level);
}

// For a probability. GCC 12 drops a vectorised cast to float and back, so an addition does the rounding.
inline Doubles nearest_float32(Doubles x) {
    const Doubles shifter =
        larger(Doubles::from_bits(x.bits() & Doubles(kInfinity).bits()), 0x1p-126) * 0x1p29;
    return (x + shifter) - shifter;
}

// A cdf is rounded down, unless it is 1. Rounded up, it would have the next count as its quantile.
auto count_tail_as_asked(const auto& log_tail, Doubles upper, Doubles is_log, Doubles is_float32) {
    const auto tail = tail_as_asked(log_tail, is_log);
    if (is_set(upper) || is_set(is_log) || !is_set(is_float32)) return tail;
    const Doubles nearest = nearest_float32(value(tail));
    const Doubles below = nearest_float32(nearest - larger(nearest * (0.6 * 0x1p-23), 0x1p-149));
    const Where is_kept = reaches(value(log_tail), nearest) | ~((nearest > 0) & (nearest < 1));
    return with_tangent(select(is_kept, nearest, below), tangent(tail));
}

// The least count whose cdf reaches the level. One too large for the dtype to count to is NaN.
Doubles search_counts(auto log_cdf_at, Doubles level, Doubles guess, Doubles is_float32) {
    constexpr int kMostProbes = 120;  // To double a stride 53 times, and then to halve it.
    const double largest = is_set(is_float32) ? 0x1p24 : 0x1p53;
    // The cdf is below the level at `low` and reaches it at `high`.
    Doubles low = -1, high = kInfinity, probe = larger(0, nearest_whole(guess));
    Where is_lost = ~((level > 0) & (level < 1)), active = ~is_lost;
    double stride = 1;
    for (int count = 0; count < kMostProbes && any(active); ++count, stride *= 2) {
        const Doubles log_cdf = log_cdf_at(select(active & (probe < largest), probe, kNaN));
        const Where is_reached = reaches(log_cdf, level);
        is_lost = is_lost | (active & is_nan(log_cdf));
        low = select(active & ~is_reached, probe, low);
        high = select(active & is_reached, probe, high);
        active = active & ~is_lost & (high - low > 1);
        // Stride from the guess until the level is crossed, and then halve the bracket.
        probe = select(high == kInfinity, low + stride,
                       select((low < 0) & (high >= stride), high - stride, round_down(0.5 * (low + high))));
    }
    return only_where(~is_lost & ~active, high);
}

// The variance is `mean * dispersion`.
inline Doubles cornish_fisher(Doubles level, Doubles mean, Doubles dispersion) {
    const Doubles z = with_sign(rough_normal_depth(log(smaller(level, 1 - level))), level - 0.5);
    return mean + z * sqrt(mean * dispersion) + (2 * dispersion - 1) * (square(z) - 1) * (1.0 / 6);
}

struct PoissonTail : TailFunction {
    static constexpr const char* kInputs = "rraaa";
    static constexpr unsigned kDifferentiable = 0b01;

    static auto evaluate(auto rate, Doubles x, Doubles upper, Doubles is_log, Doubles is_float32) {
        const auto log_tail =
            with_ends(poisson_log_tail(round_down(x), rate, upper != 0), x < 0, x == kInfinity, upper);
        return count_tail_as_asked(log_tail, upper, is_log, is_float32);
    }
};

struct BinomialTail : TailFunction {
    static constexpr const char* kInputs = "rrrraaa";
    static constexpr unsigned kDifferentiable = 0b0110;

    // There are at most k successes in n trials just when at most k come before failure number n - k.
    static auto log_tail(Doubles count, Doubles total, const auto& outcomes, Doubles upper) {
        const auto inside = negative_binomial_log_tail(count, total - count, outcomes, upper != 0);
        return only_where(is_count(total), with_ends(inside, count < 0, count >= total, upper));
    }

    static auto evaluate(Doubles total, auto probs, auto logits, Doubles x, Doubles upper, Doubles is_log,
                         Doubles is_float32) {
        return count_tail_as_asked(log_tail(round_down(x), total, trial(probs, logits), upper), upper, is_log,
                                   is_float32);
    }
};

struct NegativeBinomialTail : TailFunction {
    static constexpr const char* kInputs = "rrrraaa";
    static constexpr unsigned kDifferentiable = 0b0111;

    static auto evaluate(auto failures, auto probs, auto logits, Doubles x, Doubles upper, Doubles is_log,
                         Doubles is_float32) {
        const auto inside =
            negative_binomial_log_tail(round_down(x), failures, trial(probs, logits), upper != 0);
        return count_tail_as_asked(with_ends(inside, x < 0, x == kInfinity, upper), upper, is_log,
                                   is_float32);
    }
};

// A quantile of counts is a step function, whose gradients are 0.

struct PoissonQuantile : QuantileFunction {
    static constexpr const char* kInputs = "rra";
    static constexpr unsigned kDifferentiable = 0b11;

    static Doubles evaluate(auto rate, auto level, Doubles is_float32) {
        const auto log_cdf = [&](Doubles count) { return poisson_log_tail(count, value(rate), nowhere()); };
        return search_counts(log_cdf, value(level), cornish_fisher(value(level), value(rate), 1), is_float32);
    }
};

struct BinomialQuantile : QuantileFunction {
    static constexpr const char* kInputs = "rrrra";
    static constexpr unsigned kDifferentiable = 0b1110;

    static Doubles evaluate(Doubles total, auto probs, auto logits, auto level, Doubles is_float32) {
        const auto outcomes = trial(value(probs), value(logits));
        const auto log_cdf = [&](Doubles count) { return BinomialTail::log_tail(count, total, outcomes, 0); };
        const Doubles guess = cornish_fisher(value(level), total * outcomes.success, outcomes.failure);
        return only_where(~is_nan(guess),
                          search_counts(log_cdf, value(level), smaller(guess, total), is_float32));
    }
};

struct NegativeBinomialQuantile : QuantileFunction {
    static constexpr const char* kInputs = "rrrra";
    static constexpr unsigned kDifferentiable = 0b1111;

    static Doubles evaluate(auto given_failures, auto probs, auto logits, auto given_level,
                            Doubles is_float32) {
        const Doubles failures = value(given_failures), level = value(given_level);
        const auto outcomes = trial(value(probs), value(logits));
        const auto log_cdf = [&](Doubles count) {
            return negative_binomial_log_tail(count, failures, outcomes, nowhere());
        };
        // A shifted gamma distribution with the same three moments, since a wide one is far from normal.
        const Doubles odds = outcomes.success / outcomes.failure, scale = odds + 0.5, share = odds / scale;
        const Doubles shape = failures * share * (1 + odds) / scale;
        const Doubles gamma = shape * exp(gamma_quantile_log_ratio(shape, level, nowhere()));
        return search_counts(log_cdf, level, gamma * scale - 0.5 * failures * share, is_float32);
    }
};

}  // namespace
}  // namespace tensordist
