// Makes a kernel of a formula that maps numbers to one number, or to a pair of them.
#pragma once

#include "math/dual.h"

namespace tensordist {
namespace {

template <class First, class Second>
struct Pair {
    First first;
    Second second;

    Pair(First a, Second b) : first(a), second(b) {}
};

// Notes infinities and NaNs among vectors.
template <class V>
class Watch {
public:
    void see(V x) {
        not_finite_ = not_finite_ | ~is_finite(x);
        nan_ = nan_ | is_nan(x);
    }
    unsigned seen() const { return (any(not_finite_) ? kSawInfinity : 0) | (any(nan_) ? kSawNaN : 0); }

private:
    Mask<typename V::Real> not_finite_, nan_;
};

constexpr int length(const char* text) { return *text ? 1 + length(text + 1) : 0; }

// Input number `kInput` of a block, from row `row` on.
template <class Real, int kInput>
Vector<Real> read(const Block& block, Index row) {
    return Vector<Real>::load(static_cast<const Real*>(block.inputs[kInput]) + row, block.rows - row);
}

template <class Formula, class Real, class = std::make_integer_sequence<int, length(Formula::kInputs)>>
struct ElementwiseRoutines;

template <class Formula, class Real, int... kInput>
struct ElementwiseRoutines<Formula, Real, std::integer_sequence<int, kInput...>> {
    using V = Vector<Real>;
    static constexpr int kInputCount = sizeof...(kInput), kOutputCount = length(Formula::kOutputs);

    [[gnu::flatten]] static unsigned forward(const Block& given) {
        const Block block = given;  // The compiler keeps a copy in registers.
        Watch<V> watch;
        for (Index row = 0; row < block.rows; row += V::kLanes) {
            const auto write = [&](int output, V result) {
                watch.see(result);
                result.store(static_cast<Real*>(block.outputs[output]) + row, block.rows - row);
            };
            const auto result = Formula::evaluate(read<Real, kInput>(block, row)...);
            if constexpr (kOutputCount == 0) {  // A check, which gives where it holds.
                if (any(~result)) return kSawNaN;
            } else if constexpr (kOutputCount == 1) {
                write(0, result);
            } else {
                write(0, result.first);
                write(1, result.second);
            }
        }
        return watch.seen();
    }

    [[gnu::flatten]] static unsigned backward(const Block& given) {
        const Block block = given;
        Watch<V> watch;
        for (Index row = 0; row < block.rows; row += V::kLanes) {
            const auto result = Formula::evaluate(
                variable<kInput, Formula::kDifferentiable>(read<Real, kInput>(block, row))...);
            const auto gradients = pull_back(result, block, row);
#pragma GCC unroll 8
            for (int input = 0; input < kInputCount; ++input) {
                if (!(Formula::kDifferentiable >> input & 1) || !block.outputs[input]) continue;
                const V gradient = gradients[input];
                watch.see(gradient);
                gradient.store(static_cast<Real*>(block.outputs[input]) + row, block.rows - row);
            }
        }
        return watch.seen();
    }

    static auto pull_back(const auto& result, const Block& block, Index row) {
        const V first = read<Real, kInputCount>(block, row);
        if constexpr (kOutputCount == 1) {
            return tangent(result) * first;
        } else {
            return tangent(result.first) * first +
                   tangent(result.second) * read<Real, kInputCount + 1>(block, row);
        }
    }
};

// The defaults of a formula, which is a struct with `kInputs` and a static function `evaluate`.
struct Elementwise {
    static constexpr const char* kOutputs = "s";
    static constexpr unsigned kDifferentiable = ~0u;
    static constexpr bool kHasFloat32 = false;  // Whether float32 inputs leave it accurate without widening.
    static constexpr int kNanoseconds = 10, kScratchTables = 0;

    template <class Formula, class Real>
    using Loops = ElementwiseRoutines<Formula, Real>;
};

}  // namespace
}  // namespace tensordist
