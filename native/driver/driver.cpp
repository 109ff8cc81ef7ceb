#include "driver/driver.h"

#include <atomic>
#include <memory>
#include <type_traits>
#include <vector>

#include "driver/threads.h"

namespace tensordist {
namespace {

constexpr Index kBlockElements = 1024;

Index divide_up(Index count, Index divisor) { return (count + divisor - 1) / divisor; }
Index round_up(Index count, Index multiple) { return divide_up(count, multiple) * multiple; }

template <class Real>
bool is_direct(const Operand& operand) {
    constexpr Dtype own = std::is_same_v<Real, float> ? Dtype::kFloat32 : Dtype::kFloat64;
    return operand.dtype == own && operand.layout.is_contiguous();
}

// Calls `use(length)`, with a constant if it is as short as a vector of actions. Loops over it then unroll.
template <Index kLongest = 8, class Use>
void with_length(Index length, Use use) {
    if constexpr (kLongest < 2) {
        use(length);
    } else {
        length == kLongest ? use(std::integral_constant<Index, kLongest>{})
                           : with_length<kLongest - 1>(length, use);
    }
}

template <class Stored, class Real>
void copy_runs(const Stored* from, const Runs runs, Real* __restrict to) {
    const auto copy = [=](auto length, auto stride) {
        for (Index run = 0; run < runs.count; ++run) {
            for (Index i = 0; i < length; ++i) {
                to[run * length + i] = static_cast<Real>(from[run * runs.gap + i * stride]);
            }
        }
    };
    constexpr std::integral_constant<Index, 0> kRepeated;
    constexpr std::integral_constant<Index, 1> kDense;
    if constexpr (std::is_same_v<Stored, Real>) {
        if (runs.stride == 0) return with_length(runs.length, [=](auto length) { copy(length, kRepeated); });
        if (runs.stride == 1) return with_length(runs.length, [=](auto length) { copy(length, kDense); });
    }
    if (runs.stride == 0) return copy(runs.length, kRepeated);
    runs.stride == 1 ? copy(runs.length, kDense) : copy(runs.length, runs.stride);
}

template <class Real>
void gather(const Operand& operand, Index start, Index count, Real* buffer) {
    with_numbers(operand.dtype, operand.data, [&](const auto* data) {
        operand.layout.for_each_group(start, count, [=](Index done, const Runs& runs) {
            copy_runs(data + runs.offset, runs, buffer + done);
        });
    });
}

template <class Real>
void store(const Operand& output, Index start, Index count, const Real* results) {
    with_floats(output.dtype, output.data, [=](auto* data) {
        using Stored = std::remove_pointer_t<decltype(data)>;
        for (Index i = 0; i < count; ++i) data[start + i] = static_cast<Stored>(results[i]);
    });
}

// Terms are added in their order, so a sum does not depend on where the blocks begin.
template <class Real>
void accumulate(const Layout& layout, Index start, Index count, const Real* results, double* sums) {
    layout.for_each_group(start, count, [=](Index done, const Runs runs) {
        with_length(runs.length, [=](auto length) {
            for (Index run = 0; run < runs.count; ++run) {
                const Real* __restrict from = results + done + run * length;
                double* __restrict to = sums + runs.offset + run * runs.gap;
                if (runs.stride == 0) {
                    for (Index i = 0; i < length; ++i) *to += from[i];
                } else {
                    for (Index i = 0; i < length; ++i) to[i] += from[i];
                }
            }
        });
    });
}

// The float64 sums of one output. Tasks share them where each has places of its own.
class Sums {
public:
    void allocate(const Operand& output, int tasks) {
        size_ = output.size;
        copies_ = output.layout.separable_span() ? 1 : tasks;
        sums_.resize(static_cast<std::size_t>(size_ * copies_));
    }

    double* of_task(int task) { return sums_.empty() ? nullptr : sums_.data() + task % copies_ * size_; }

    void finish(const Operand& output) {
        if (sums_.empty()) return;
        double* total = sums_.data();
        for (int copy = 1; copy < copies_; ++copy) {
            for (Index i = 0; i < size_; ++i) total[i] += total[copy * size_ + i];
        }
        store(output, 0, size_, total);
    }

private:
    std::vector<double> sums_;
    Index size_ = 0;
    int copies_ = 1;
};

template <class Real>
class Run {
public:
    explicit Run(const Job& job) : job_(job) {
        divide_rows();
        const Index lanes = job.classes <= kLongestShortRow ? kMostLanes : 1;
        block_rows_ = std::min(task_rows_, round_up(divide_up(kBlockElements, job.classes), lanes));
        task_memory_ = job.scratch_tables * round_up(job.classes * lanes, kMostLanes);
        for (int i = 0; i < job.input_count; ++i) input_buffers_[i] = reserve(job.inputs[i]);
        for (int i = 0; i < job.output_count; ++i) {
            output_buffers_[i] = reserve(job.outputs[i]);
            if (job.outputs[i].layout.repeats()) sums_[i].allocate(job.outputs[i], tasks_);
        }
        memory_.reset(new Real[static_cast<std::size_t>(tasks_ * task_memory_ + kMostLanes)]);
    }

    unsigned operator()() {
        std::atomic<unsigned> seen{0};
        run_tasks(tasks_, job_.threads, [this, &seen](int task) { seen |= run_task(task); });
        for (int i = 0; i < job_.output_count; ++i) sums_[i].finish(job_.outputs[i]);
        return seen;
    }

private:
    static constexpr Index kNoBuffer = -1;

    void divide_rows() {
        Index tasks = job_.tasks, multiple = 1;
        for (int i = 0; i < job_.output_count; ++i) {
            const Operand& output = job_.outputs[i];
            if (!output.layout.repeats()) continue;
            // Each span is a product of the last sizes, so the longest is a multiple of the others.
            const Index span = output.layout.separable_span();
            multiple = std::max(multiple, span / output.width);
            // The tasks' own sums must not outgrow the work.
            if (!span) tasks = std::min(tasks, job_.rows * output.width / output.size);
        }
        task_rows_ = round_up(divide_up(job_.rows, tasks), multiple);
        tasks_ = static_cast<int>(divide_up(job_.rows, task_rows_));
    }

    Index reserve(const Operand& operand) {
        if (!operand.data || is_direct<Real>(operand)) return kNoBuffer;
        const Index offset = task_memory_;
        task_memory_ += round_up(block_rows_ * operand.width, kMostLanes);
        return offset;
    }

    unsigned run_task(int task) {
        const auto address = reinterpret_cast<std::uintptr_t>(memory_.get());
        Real* memory = memory_.get() + -address % kWidestVector / sizeof(Real) + task * task_memory_;
        const auto locate = [memory](const Operand& operand, Index buffer, Index row) -> Real* {
            if (buffer != kNoBuffer) return memory + buffer;
            return operand.data ? static_cast<Real*>(operand.data) + row * operand.width : nullptr;
        };
        Block block{{}, {}, 0, job_.classes, memory};
        unsigned seen = 0;
        const Index first = task * task_rows_, end = std::min(first + task_rows_, job_.rows);
        for (Index row = first; row < end; row += block_rows_) {
            block.rows = std::min(block_rows_, end - row);
            for (int i = 0; i < job_.input_count; ++i) {
                const Operand& input = job_.inputs[i];
                Real* place = locate(input, input_buffers_[i], row);
                block.inputs[i] = place;
                if (input_buffers_[i] == kNoBuffer || (row > first && input.layout.is_constant())) continue;
                gather(input, row * input.width, block.rows * input.width, place);
            }
            for (int i = 0; i < job_.output_count; ++i) {
                block.outputs[i] = locate(job_.outputs[i], output_buffers_[i], row);
            }
            seen |= job_.routine(block);
            for (int i = 0; i < job_.output_count; ++i) {
                if (output_buffers_[i] == kNoBuffer) continue;
                const Operand& output = job_.outputs[i];
                const Index start = row * output.width, count = block.rows * output.width;
                if (double* sums = sums_[i].of_task(task)) {
                    accumulate(output.layout, start, count, memory + output_buffers_[i], sums);
                } else {
                    store(output, start, count, memory + output_buffers_[i]);
                }
            }
        }
        return seen;
    }

    const Job& job_;
    int tasks_ = 1;
    Index task_rows_ = 0, block_rows_ = 0;
    // Each task's memory holds the routine's scratch, and then the buffers, at these offsets.
    Index task_memory_ = 0, input_buffers_[kMostOperands], output_buffers_[kMostOperands];
    std::unique_ptr<Real[]> memory_;
    Sums sums_[kMostOperands];
};

}  // namespace

unsigned run(const Job& job) { return job.in_float64 ? Run<double>(job)() : Run<float>(job)(); }

}  // namespace tensordist
