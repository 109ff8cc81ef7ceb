// What the driver and the formulas know of each other. The formulas are compiled once for each instruction
// set, so this header holds data only: a shared inline function could be linked from the wrong set.
#pragma once

#include <cstdint>

namespace tensordist {

using Index = std::int64_t;

constexpr int kMostOperands = 10;
constexpr Index kMostLanes = 16;
constexpr Index kWidestVector = 64;  // In bytes.
// A row up to this long takes one lane of a vector, and a longer one takes them all.
constexpr Index kLongestShortRow = 64;

// An operand's role is a letter in a kernel's signature. A capital has a last dimension of classes.
constexpr char kReal = 'r', kRealTable = 'R';
constexpr char kOptional = 'o', kOptionalTable = 'O';  // Real, or None.
constexpr char kAnyType = 'a', kAnyTable = 'A';        // A flag, noise or a value to check. It sets no dtype.
constexpr char kLogits = 'L';                          // Real, or in half precision.
constexpr char kMask = 'M';                            // Bools, or None.
constexpr char kIndex = 'i';   // Real or int64. It must not make a formula repeat its work on a row.
constexpr char kSummed = 's';  // An output that is summed over the event dimensions.

// What a routine saw among its results. A formula gives NaN wherever it leaves the answer to torch.
constexpr unsigned kSawInfinity = 1, kSawNaN = 2;

// Consecutive rows of each operand, contiguous and in the routine's type. One that is absent is null.
struct Block {
    const void* inputs[kMostOperands];
    void* outputs[kMostOperands];
    Index rows;
    Index classes;
    void* scratch;  // Aligned, with room for `Kernel::scratch_tables` tables.
};

using Routine = unsigned (*)(const Block&);

struct Routines {
    Routine forward;
    // Its inputs are the kernel's, and then the outputs' gradients. Its outputs are the inputs' gradients.
    Routine backward;
};

struct Kernel {
    const char* name;
    const char* inputs;
    const char* outputs;
    unsigned differentiable;  // One bit for each input.
    int nanoseconds;          // Roughly, for each element. It decides when threads pay.
    int scratch_tables;
    Routines in_float32;  // Null for a formula that always works in float64.
    Routines in_float64;
};

// Each list has the same kernels in the same order, and ends with a null name.
extern const Kernel kernels_baseline[], kernels_avx2[], kernels_avx512[];

}  // namespace tensordist
