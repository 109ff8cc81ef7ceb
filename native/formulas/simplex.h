// Distributions of vectors whose parameters are a row of probs or a row of logits. The other is absent.
#pragma once

#include "formulas/counts.h"
#include "loops/rowwise.h"

namespace tensordist {
namespace {

// The logs of the weights at inputs `first` and `first + 1`. A class that is impossible gives NaN.
inline Doubles* read_log_weights(Rows<double>& rows, int first) {
    const bool are_probs = rows.has(first);
    Doubles* table = rows.read_table(are_probs ? first : first + 1, 1);
    for (Index k = 0; k < rows.steps(); ++k) {
        const Doubles log_weight = are_probs ? log(table[k]) : table[k];
        table[k] =
            select(rows.is_padding(k), -kInfinity, only_where(magnitude(log_weight) < 1e6, log_weight));
    }
    return table;
}

// `table` holds the gradient by the logs of the weights.
inline void write_weight_gradient(Rows<double>& rows, int first, Doubles* table) {
    if (!rows.wants(first)) return rows.write_table(first + 1, table);
    const Doubles* probs = rows.read_table(first, 1);
    for (Index k = 0; k < rows.steps(); ++k) table[k] = table[k] / probs[k];
    rows.write_table(first, table);
}

// Fills `probs` with the softmax of `logs`, and returns the log of its normaliser.
inline Doubles normalise(const Rows<double>& rows, const Doubles* logs, Doubles* probs) {
    const Doubles top = rows.largest(logs);
    const Doubles total = rows.sum([&](Index k) { return probs[k] = exp(logs[k] - top); }), unit = 1 / total;
    for (Index k = 0; k < rows.steps(); ++k) probs[k] = probs[k] * unit;
    return top + log(total);
}

// A point that may be off the simplex is for the torch formula to judge.
inline Where is_on_simplex(const Rows<double>& rows, const Doubles* x) {
    return magnitude(rows.sum([&](Index k) { return x[k]; }) - 1) < 7e-7;
}

struct IsOnSimplex : Rowwise {
    static constexpr const char *kInputs = "R", *kOutputs = "";
    static constexpr int kNanoseconds = 1, kScratchTables = 1;

    static void forward(Rows<double>& rows) {
        const Doubles* x = rows.read_table(0, 0);
        const Doubles faults = rows.sum([&](Index k) { return select(x[k] >= 0, 0.0, kNaN); });
        rows.write(0, only_where(is_on_simplex(rows, x), faults));
    }
};

struct MultinomialLogProb : Rowwise {
    static constexpr const char* kInputs = "OOaR";
    static constexpr unsigned kDifferentiable = 0b0011;
    static constexpr int kScratchTables = 3;

    // That of independent Poisson counts, given their total.
    static void forward(Rows<double>& rows) {
        Doubles *probs = read_log_weights(rows, 0), *counts = rows.read_table(3, 0);
        normalise(rows, probs, probs);
        const Doubles total = rows.sum([&](Index k) { return only_where(is_count(counts[k]), counts[k]); });
        const Doubles terms = rows.sum([&](Index k) {
            const Where is_known = (counts[k] == 0) | is_moderate(probs[k]);
            return only_where(is_known, poisson_log_mass(counts[k], total * probs[k]));
        });
        rows.write(0, only_where(total <= rows.read(2), terms - log_poisson_peak(total)));
    }

    static void backward(Rows<double>& rows) {
        Doubles *probs = read_log_weights(rows, 0), *counts = rows.read_table(3, 0);
        normalise(rows, probs, probs);
        const Doubles total = rows.sum([&](Index k) { return counts[k]; }), gradient = rows.read(4);
        for (Index k = 0; k < rows.steps(); ++k) counts[k] = (counts[k] - total * probs[k]) * gradient;
        write_weight_gradient(rows, 0, counts);
    }
};

// With K classes and s = log_softmax(logits - t log(x)), it is (K - 1)! t^(K - 1) exp(sum(s)) / prod(x).
struct RelaxedOneHotLogProb : Rowwise {
    static constexpr const char* kInputs = "rOOR";
    static constexpr int kScratchTables = 5;

    struct Terms {
        Doubles temperature, classes, *shifted, *x, *log_x, *probs, log_total;

        explicit Terms(Rows<double>& rows)
            : temperature(rows.read(0)),
              classes(double(rows.classes())),
              shifted(read_log_weights(rows, 1)),
              x(rows.read_table(3, 0)),
              log_x(rows.new_table()),
              probs(rows.new_table()) {
            for (Index k = 0; k < rows.steps(); ++k) {
                log_x[k] = select(rows.is_padding(k), 0.0, only_where(x[k] > 1e-37, log(x[k])));
                shifted[k] = shifted[k] - temperature * log_x[k];
            }
            log_total = normalise(rows, shifted, probs);
        }
    };

    static void forward(Rows<double>& rows) {
        const Terms terms(rows);
        const Doubles classes = terms.classes, sum = rows.sum([&](Index k) {
            return select(rows.is_padding(k), 0.0, (terms.shifted[k] - terms.log_total) - terms.log_x[k]);
        });
        const Doubles log_factorial = classes * (log(classes) - 1) - log_peak(classes);
        const Doubles log_prob = sum + log_factorial + (classes - 1) * log(terms.temperature);
        rows.write(0, only_where(is_on_simplex(rows, terms.x), log_prob));
    }

    static void backward(Rows<double>& rows) {
        const Terms terms(rows);
        const Doubles gradient = rows.read(4);
        const Doubles by_temperature = rows.sum([&](Index k) {
            const Doubles slope = terms.probs[k] = (1 - terms.classes * terms.probs[k]) * gradient;
            terms.x[k] =
                select(rows.is_padding(k), 0.0, -(terms.temperature * slope + gradient) / terms.x[k]);
            return -slope * terms.log_x[k];
        });
        rows.write(0, by_temperature + (terms.classes - 1) / terms.temperature * gradient);
        write_weight_gradient(rows, 1, terms.probs);
        rows.write_table(3, terms.x);
    }
};

}  // namespace
}  // namespace tensordist
