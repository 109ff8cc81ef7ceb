// The distribution softmax(logits / temperature) over the classes that a mask allows.
#pragma once

#include "loops/rowwise.h"
#include "math/elementary.h"

namespace tensordist {
namespace {

// Of three inputs from `first` on: logits, mask and temperature. A row that is no distribution has a NaN
// total.
template <class Real>
struct Softmax {
    using V = Vector<Real>;

    int first;
    V* weights;  // The largest is 1.
    V* logs;     // Of the weights.
    V coldness = 1.0, total, log_total;

    Softmax(Rows<Real>& rows, int first_input)
        : first(first_input), weights(rows.new_table()), logs(rows.read_table(first, -kInfinity)) {
        if (rows.has(first + 1)) {
            rows.read_table(first + 1, weights, 0);
            for (Index k = 0; k < rows.steps(); ++k) logs[k] = select(weights[k] != 0, logs[k], -kInfinity);
        }
        if (rows.has(first + 2)) {
            const V temperature = rows.read(first + 2);
            coldness = only_where(is_between(temperature, 1e-30, 1e30), 1 / temperature);
        }
        const V top = rows.largest(logs);
        // The ones are counted apart, so that a class that is almost certain keeps the digits of how nearly.
        V ones = 0.0;
        const V rest = rows.sum([&, logs = logs, weights = weights, coldness = coldness](Index k) {
            const V log_weight = logs[k] = (logs[k] - top) * coldness, weight = weights[k] = exp(log_weight);
            ones = select(log_weight == 0, ones + 1, ones);
            return select(log_weight == 0, 0.0, weight);
        });
        const V others = rest + (rows.sum_of_lanes(ones) - 1);
        total = others + 1;
        log_total = log1p(others);
    }

    // `gradient(k)` is by the logits over the temperature. It may read the weights, which it replaces.
    void write_gradients(Rows<Real>& rows, auto gradient) const {
        if (!rows.wants(first) && !rows.wants(first + 2)) return;
        V* const table = weights;
        const V* const log_weights = logs;
        // A row's gradients add up to 0. That of a dominant class cancels, and is taken from the others.
        const V dominant = select(total < 1.5, 0.0, kNaN), factor = coldness;
        const V others = rows.sum([&](Index k) {
            return table[k] = select(log_weights[k] == dominant, 0.0, gradient(k) * factor);
        });
        if (rows.wants(first + 2)) {
            rows.write(first + 2, -rows.sum([&](Index k) { return table[k] * finite(log_weights[k]); }));
        }
        for (Index k = 0; k < rows.steps(); ++k)
            table[k] = select(log_weights[k] == dominant, -others, table[k]);
        rows.write_table(first, table);
    }

    // For products with a weight of 0.
    static V finite(V log_weight) { return select(log_weight == -kInfinity, 0.0, log_weight); }

    V mean_log_weight(const Rows<Real>& rows) const {
        return rows.sum([&](Index k) { return weights[k] * finite(logs[k]); }) / total;
    }
};

struct OverClasses : Rowwise {
    static constexpr bool kHasFloat32 = true;
    static constexpr int kNanoseconds = 2, kScratchTables = 2;
};

// The index is compared with each class, and never used as an address.
struct CategoricalLogProb : OverClasses {
    static constexpr const char* kInputs = "LMoi";
    static constexpr unsigned kDifferentiable = 0b0101;

    template <class Real>
    static Mask<Real> is_class(const Rows<Real>& rows, Vector<Real> index) {
        return is_between(index, 0, double(rows.classes() - 1)) & (nearest_whole(index) == index);
    }

    static void forward(auto& rows) {
        const Softmax softmax(rows, 0);
        const auto index = rows.read(3);
        const auto picked =
            rows.sum([&](Index k) { return select(rows.class_at(k) == index, softmax.logs[k], 0.0); });
        const auto log_prob = select(is_class(rows, index), picked, -kInfinity) - softmax.log_total;
        rows.write(0, only_where(~is_nan(index), log_prob));
    }

    static void backward(auto& rows) {
        const Softmax softmax(rows, 0);
        const auto index = rows.read(3), gradient = rows.read(4), share = gradient / softmax.total;
        softmax.write_gradients(rows, [&](Index k) {
            return select(rows.class_at(k) == index, gradient, 0.0) - softmax.weights[k] * share;
        });
    }
};

struct CategoricalEntropy : OverClasses {
    static constexpr const char* kInputs = "LMo";
    static constexpr unsigned kDifferentiable = 0b101;

    static void forward(auto& rows) {
        const Softmax softmax(rows, 0);
        rows.write(0, softmax.log_total - softmax.mean_log_weight(rows));
    }

    static void backward(auto& rows) {
        const Softmax softmax(rows, 0);
        const auto mean = softmax.mean_log_weight(rows), share = rows.read(3) / softmax.total;
        softmax.write_gradients(rows, [&](Index k) {
            return softmax.weights[k] * (mean - softmax.finite(softmax.logs[k])) * share;
        });
    }
};

// The first class at which the running sum passes the noise. Only a short row lies in one lane, in order.
struct CategoricalQuantile : OverClasses {
    static constexpr const char* kInputs = "LMoa";
    static constexpr unsigned kDifferentiable = 0;

    static void forward(auto& rows) {
        const Softmax softmax(rows, 0);
        using V = decltype(softmax.total);
        // The total is summed as the running sum is, so a class of weight 0 cannot be the one that passes.
        V total = 0.0, running = 0.0, index = 0.0;
        for (Index k = 0; k < rows.steps(); ++k) total = total + softmax.weights[k];
        const V level = rows.read(3) * total;
        for (Index k = 0; k < rows.steps(); ++k) {
            running = running + softmax.weights[k];
            index = select(running <= level, index + 1, index);
        }
        rows.write(0, rows.classes() > kLongestShortRow ? V(kNaN) : only_where(level < total, index));
    }
};

struct CategoricalDivergence : OverClasses {
    static constexpr const char* kInputs = "LMoLMo";
    static constexpr unsigned kDifferentiable = 0b101101;
    static constexpr int kNanoseconds = 4, kScratchTables = 4;

    template <class Real>
    struct Pairing {
        using V = Vector<Real>;
        Softmax<Real> p, q;
        V p_unit, q_unit, shift;

        explicit Pairing(Rows<Real>& rows)
            : p(rows, 0),
              q(rows, 3),
              p_unit(1 / p.total),
              q_unit(1 / q.total),
              shift(q.log_total - p.log_total) {}

        V p_at(Index k) const { return p.weights[k] * p_unit; }
        V q_at(Index k) const { return q.weights[k] * q_unit; }
        V log_ratio(Index k) const {
            return select(p.logs[k] == -kInfinity, 2.0, (q.logs[k] - p.logs[k]) - shift);
        }

        // The sum of `p log(p / q) - p + q`. No term is negative, so nearly equal rows keep their digits.
        V divergence(const Rows<Real>& rows) const {
            return rows.sum([&](Index k) {
                const V gap = log_ratio(k), near = p_at(k) * expm1mx(smaller(gap, 1));
                return select(gap > 1, q_at(k) - p_at(k) * (gap + 1),
                              select(gap == -kInfinity, kInfinity, near));
            });
        }
    };

    static void forward(auto& rows) { rows.write(0, Pairing(rows).divergence(rows)); }

    static void backward(auto& rows) {
        const Pairing both(rows);
        const auto gradient = rows.read(6);
        both.q.write_gradients(rows, [&](Index k) {
            const auto gap = both.log_ratio(k);
            return select(gap > 1, both.q_at(k) - both.p_at(k), both.p_at(k) * expm1(smaller(gap, 1))) *
                   gradient;
        });
        const auto mean = rows.sum([&](Index k) { return both.p_at(k) * both.log_ratio(k); });
        both.p.write_gradients(rows,
                               [&](Index k) { return both.p_at(k) * (mean - both.log_ratio(k)) * gradient; });
    }
};

// Whether each row has no NaN, and the largest logit that is allowed is finite.
struct AreLogits : OverClasses {
    static constexpr const char *kInputs = "LM", *kOutputs = "";
    static constexpr int kNanoseconds = 1;

    static void forward(auto& rows) {
        auto* const mask = rows.new_table();
        auto* const logits = rows.read_table(0, -kInfinity);
        const bool has_mask = rows.has(1);
        if (has_mask) rows.read_table(1, mask, 0);
        const auto faults = rows.sum([&](Index k) {
            const auto logit = logits[k];
            if (has_mask) logits[k] = select(mask[k] != 0, logit, -kInfinity);
            return select(is_nan(logit), logit, 0.0);
        });
        rows.write(0, rows.largest(logits) + faults);
    }
};

}  // namespace
}  // namespace tensordist
