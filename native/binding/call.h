// One call of a kernel on Python arguments. Each function returns None for arguments that it does not take.
#pragma once

#include "binding/tensors.h"
#include "kernel.h"

namespace tensordist {

// Added to what the routine saw.
constexpr unsigned kRequiresGrad = 4, kHasNumbers = 8;

// Returns `(seen, *outputs)`. Summed outputs lose their last `event_dims` dimensions.
Owned forward(const Kernel& kernel, int event_dims, PyObject* arguments);

// Returns a gradient, or None, for each argument. It also declines if a gradient is not finite.
Owned backward(const Kernel& kernel, int event_dims, PyObject* arguments, PyObject* output_gradients);

}  // namespace tensordist
