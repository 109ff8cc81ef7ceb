// Reading and making torch tensors through DLPack and Python, so that nothing links against torch.
#pragma once

#include <Python.h>

#include <memory>

#include "driver/dtypes.h"
#include "driver/layout.h"

namespace tensordist {

struct PythonError {};  // Thrown when a Python exception has been set.

struct Release {
    void operator()(PyObject* object) const { Py_DecRef(object); }
};
using Owned = std::unique_ptr<PyObject, Release>;

// Takes over the result of a call to Python, and throws if that failed.
Owned own(PyObject* result);

struct Argument {
    PyObject* tensor = nullptr;  // Borrowed. Null for a Python number or None.
    void* data = nullptr;        // Null for None.
    Dtype dtype = Dtype::kFloat64;
    bool requires_grad = false;
    Shape shape;
    Index strides[kMostDims];
    double number = 0;
};

void import_torch();
int torch_thread_count();

// False unless `object` is None, a number, or a plain CPU tensor with elements in ordinary memory.
bool read_argument(PyObject* object, Argument& argument);

// Allocates a contiguous tensor, and describes it in `made`. `like` is any tensor that has been read.
Owned new_tensor(const Argument& like, const Shape& shape, Dtype dtype, Argument& made);

}  // namespace tensordist
