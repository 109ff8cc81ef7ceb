// Runs a routine over whole operands. Broadcasting, strides, dtypes, sums and threads are dealt with here.
#pragma once

#include "driver/dtypes.h"
#include "driver/layout.h"
#include "kernel.h"

namespace tensordist {

struct Operand {
    void* data = nullptr;  // Null if the operand is absent.
    Dtype dtype = Dtype::kFloat64;
    Layout layout;
    Index width = 1;  // How many elements it has in each row.
    Index size = 0;   // Of an output, which is dense. Where its layout repeats a place, the results add up.
};

struct Job {
    Routine routine = nullptr;
    bool in_float64 = true;
    Index rows = 1, classes = 1;
    int scratch_tables = 0;
    int input_count = 0, output_count = 0;
    Operand inputs[kMostOperands], outputs[kMostOperands];
    int tasks = 1, threads = 1;  // At most.
};

// Returns what the routine saw. It needs no GIL, and throws only `std::bad_alloc`.
unsigned run(const Job& job);

}  // namespace tensordist
