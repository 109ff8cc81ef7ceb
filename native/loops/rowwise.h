// Makes a kernel of a formula over rows of classes. The formula sees each table as a sequence of vectors.
// Short rows go side by side, one in each lane, and a long row goes alone, spread over the lanes.
#pragma once

#include "loops/elementwise.h"

namespace tensordist {
namespace {

// The rows that a formula works on at once. A number of a row is in its lane, or in all lanes if it is alone.
template <class Real>
class Rows {
public:
    using V = Vector<Real>;

    explicit Rows(const Block& block)
        : block_(block),
          is_alone_(block.classes > kLongestShortRow),
          steps_(is_alone_ ? (block.classes + V::kLanes - 1) / V::kLanes : block.classes) {
        for (int lane = 0; lane < V::kLanes; ++lane) first_classes_.lanes[lane] = Real(is_alone_ ? lane : 0);
    }

    // Moves on, and returns false after the last row.
    bool next() {
        row_ += count_;
        const Index left = block_.rows - row_;
        count_ = is_alone_ ? 1 : left < V::kLanes ? left : V::kLanes;
        scratch_ = static_cast<V*>(block_.scratch);
        return left > 0;
    }

    Index steps() const { return steps_; }
    Index classes() const { return block_.classes; }
    V class_at(Index step) const { return first_classes_ + double(is_alone_ ? step * V::kLanes : step); }
    Mask<Real> is_padding(Index step) const { return class_at(step) >= double(block_.classes); }
    bool has(int input) const { return block_.inputs[input]; }
    bool wants(int output) const { return block_.outputs[output]; }
    unsigned seen() const { return watch_.seen(); }

    V read(int input) const {
        const Real* from = static_cast<const Real*>(block_.inputs[input]) + row_;
        return is_alone_ ? V(*from) : V::load(from, count_);
    }

    void write(int output, V result) {
        watch_.see(result);
        if (wants(output)) result.store(static_cast<Real*>(block_.outputs[output]) + row_, count_);
    }

    V* new_table() { return (scratch_ += steps_) - steps_; }

    // Lanes past the last class hold `padding`.
    [[gnu::noinline, gnu::flatten]] void read_table(int input, V* table, double padding) const {
        const Index classes = block_.classes;
        const Real* from = static_cast<const Real*>(block_.inputs[input]) + row_ * classes;
        if (is_alone_) {
            table[steps_ - 1] = padding;
            std::memcpy(static_cast<void*>(table), from, static_cast<std::size_t>(classes) * sizeof(Real));
            return;
        }
        const Index done = for_each_square([&](Index first) {
            V square[V::kLanes];
#pragma GCC unroll 16
            for (int lane = 0; lane < V::kLanes; ++lane)
                square[lane] = V::load(from + lane * classes + first, V::kLanes);
            transpose(square, table + first);
        });
        Index starts[V::kLanes];
        for (int lane = 0; lane < V::kLanes; ++lane) starts[lane] = lane < count_ ? lane * classes : 0;
        for (Index step = done; step < classes; ++step) {
            table[step] = [&]<int... kLane>(std::integer_sequence<int, kLane...>) {
                return typename V::Lanes{from[starts[kLane] + step]...};
            }(std::make_integer_sequence<int, V::kLanes>{});
        }
    }

    V* read_table(int input, double padding) {
        V* table = new_table();
        read_table(input, table, padding);
        return table;
    }

    [[gnu::noinline, gnu::flatten]] void write_table(int output, const V* table) {
        if (!wants(output)) return;
        Watch<V> watch = watch_;
        for (Index step = 0; step < steps_; ++step) watch.see(table[step]);
        watch_ = watch;
        const Index classes = block_.classes;
        Real* to = static_cast<Real*>(block_.outputs[output]) + row_ * classes;
        if (is_alone_) {
            std::memcpy(to, table, static_cast<std::size_t>(classes) * sizeof(Real));
            return;
        }
        const Index done = for_each_square([&](Index first) {
            V square[V::kLanes];
            transpose(table + first, square);
#pragma GCC unroll 16
            for (int lane = 0; lane < V::kLanes; ++lane)
                square[lane].store(to + lane * classes + first, V::kLanes);
        });
        for (Index step = done, count = count_; step < classes; ++step) {
            for (Index lane = 0; lane < count; ++lane) to[lane * classes + step] = table[step].lanes[lane];
        }
    }

    // Each row's sum of `term(step)`, which is called once for each step, in order.
    V sum(auto term) const {
        constexpr Index kGroup = 32;  // Added one by one, the rare classes of a vocabulary would be lost.
        V total = 0.0;
        for (Index first = 0; first < steps_; first += kGroup) {
            const Index end = first + kGroup < steps_ ? first + kGroup : steps_;
            V group = 0.0;
            for (Index step = first; step < end; ++step) group = group + term(step);
            total = total + group;
        }
        return sum_of_lanes(total);
    }

    // Completes a sum that has been taken over the steps.
    V sum_of_lanes(V partial) const {
        return across_lanes(partial, [](auto a, auto b) { return a + b; });
    }

    // It passes over NaN.
    V largest(const V* table) const {
        V even = -kInfinity, odd = larger(even, table[steps_ - 1]);
        for (Index step = 1; step < steps_; step += 2) {
            even = larger(even, table[step - 1]);
            odd = larger(odd, table[step]);
        }
        return across_lanes(larger(even, odd), [](auto a, auto b) { return b > a ? b : a; });
    }

private:
    // Calls `move(first)` for squares of as many classes as lanes, and returns how many classes they cover.
    Index for_each_square(auto move) const {
        const Index last = block_.classes - V::kLanes;
        if (count_ < V::kLanes || last < 0) return 0;
        // The last square overlaps the one before it, unless so few classes are left that they go quicker
        // alone.
        Index done = 0;
        for (; done + V::kLanes / 4 < block_.classes; done += V::kLanes) move(done < last ? done : last);
        return done;
    }

    V across_lanes(V x, auto combine) const {
        if (!is_alone_) return x;
        Real lanes[V::kLanes];
        x.store(lanes, V::kLanes);
        for (int half = V::kLanes / 2; half > 0; half /= 2) {
            for (int lane = 0; lane < half; ++lane) lanes[lane] = combine(lanes[lane], lanes[lane + half]);
        }
        return lanes[0];
    }

    const Block& block_;
    const bool is_alone_;
    const Index steps_;
    Index row_ = 0, count_ = 0;
    V* scratch_ = nullptr;
    V first_classes_;
    Watch<V> watch_;
};

template <class Formula, class Real>
struct RowwiseRoutines {
    [[gnu::flatten]] static unsigned forward(const Block& block) {
        Rows<Real> rows(block);
        while (rows.next()) Formula::forward(rows);
        return rows.seen();
    }

    [[gnu::flatten]] static unsigned backward(const Block& block) {
        Rows<Real> rows(block);
        while (rows.next()) Formula::backward(rows);
        return rows.seen();
    }
};

// The defaults of a formula, which has `kInputs`, `kScratchTables`, and static `forward` and `backward`.
struct Rowwise : Elementwise {
    template <class Formula, class Real>
    using Loops = RowwiseRoutines<Formula, Real>;
};

}  // namespace
}  // namespace tensordist
