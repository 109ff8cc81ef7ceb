// Where the elements of a broadcast, strided operand lie, when they are counted in row-major order.
#pragma once

#include <algorithm>

#include "kernel.h"

namespace tensordist {

constexpr int kMostDims = 16;

struct Shape {
    int ndim = 0;
    Index sizes[kMostDims];

    Index count() const {
        Index product = 1;
        for (int dim = 0; dim < ndim; ++dim) product *= sizes[dim];
        return product;
    }
};

// `count` runs, `gap` apart, each of `length` elements that are `stride` apart.
struct Runs {
    Index offset, length, stride, count, gap;
};

class Layout {
public:
    // Adds a dimension outside those so far. Dimensions that one stride can step through become one.
    void wrap(Index size, Index stride) {
        if (size == 1) return;
        if (ndim_ && stride == sizes_[ndim_ - 1] * strides_[ndim_ - 1]) {
            sizes_[ndim_ - 1] *= size;
        } else {
            sizes_[ndim_] = size;
            strides_[ndim_++] = stride;
        }
    }

    bool is_contiguous() const { return ndim_ == 0 || (ndim_ == 1 && strides_[0] == 1); }
    bool is_constant() const { return ndim_ == 0 || (ndim_ == 1 && strides_[0] == 0); }
    bool repeats() const { return std::find(strides_, strides_ + ndim_, 0) != strides_ + ndim_; }

    // For a dense output: cuts at multiples of this leave no place on both sides. It is 0 if there are none.
    Index separable_span() const {
        if (ndim_ && strides_[ndim_ - 1] == 0) return 0;
        Index span = 1;
        for (int dim = 0; dim + 1 < ndim_; ++dim) span *= sizes_[dim];
        return span;
    }

    // Calls `visit(done, runs)` for consecutive groups of runs, which hold `count` elements in all.
    template <class Visit>
    void for_each_group(Index start, Index count, Visit visit) const {
        if (ndim_ <= 1) return visit(Index{0}, Runs{start * strides_[0], count, strides_[0], 1, 0});
        Index place[kMostDims], offset = 0;
        for (int dim = 0; dim < ndim_; ++dim) {
            place[dim] = start % sizes_[dim];
            start /= sizes_[dim];
            offset += dim ? place[dim] * strides_[dim] : 0;
        }
        for (Index done = 0, first = place[0]; done < count; first = 0) {
            const Index length = std::min(sizes_[0] - first, count - done);
            const Index runs =
                length < sizes_[0] ? 1 : std::min(sizes_[1] - place[1], (count - done) / length);
            visit(done, Runs{offset + first * strides_[0], length, strides_[0], runs, strides_[1]});
            done += runs * length;
            offset += runs * strides_[1];
            place[1] += runs;
            for (int dim = 1; dim + 1 < ndim_ && place[dim] == sizes_[dim]; ++dim) {
                offset += strides_[dim + 1] - sizes_[dim] * strides_[dim];
                place[dim] = 0;
                ++place[dim + 1];
            }
        }
    }

private:
    int ndim_ = 0;
    Index sizes_[kMostDims], strides_[kMostDims] = {};  // The innermost dimension is first.
};

}  // namespace tensordist
