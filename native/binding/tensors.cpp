#include "binding/tensors.h"

namespace tensordist {
namespace {

// In the order of `Dtype`.
constexpr const char* kDtypeNames[] = {"float32", "float64", "bfloat16", "float16", "int64", "bool"};
constexpr int kDtypeCount = sizeof kDtypeNames / sizeof *kDtypeNames;

// These live as long as the process.
PyObject *tensor_class, *parameter_class, *dtypes[kDtypeCount], *dtype_keywords[kDtypeCount];
PyObject *get_num_threads, *empty_like, *new_empty, *data_ptr, *stride, *is_neg;
PyObject *shape_name, *dtype_name, *is_cpu_name, *requires_grad_name;

PyObject* attribute(PyObject* owner, const char* name) {
    return own(PyObject_GetAttrString(owner, name)).release();
}

PyObject* interned(const char* name) { return own(PyUnicode_InternFromString(name)).release(); }

Owned call(PyObject* function, PyObject* argument) {
    return Owned(PyObject_CallFunctionObjArgs(function, argument, nullptr));
}

bool read_integers(const Owned& tuple, int count, Index* integers) {
    if (!tuple || PyTuple_Size(tuple.get()) != count) return false;
    for (int i = 0; i < count; ++i) {
        PyObject* item = PyTuple_GetItem(tuple.get(), i);
        if (!PyLong_CheckExact(item)) return false;
        integers[i] = PyLong_AsLongLong(item);
    }
    return true;
}

bool read_tensor(PyObject* tensor, Argument& argument) {
    if (Owned(PyObject_GetAttr(tensor, is_cpu_name)).get() != Py_True) return false;
    // A sparse, batched or functional tensor has no address, and torch's lazy zeros have a null one.
    const Owned address = call(data_ptr, tensor);
    if (!address || !(argument.data = PyLong_AsVoidPtr(address.get()))) return false;
    if (call(is_neg, tensor).get() != Py_False) return false;

    const Owned dtype(PyObject_GetAttr(tensor, dtype_name));
    const auto code = std::find(dtypes, dtypes + kDtypeCount, dtype.get()) - dtypes;
    if (code == kDtypeCount) return false;
    argument.dtype = static_cast<Dtype>(code);

    const Owned sizes(PyObject_GetAttr(tensor, shape_name));
    if (!sizes || PyTuple_Size(sizes.get()) >= kMostDims) return false;
    const int ndim = argument.shape.ndim = static_cast<int>(PyTuple_Size(sizes.get()));
    if (!read_integers(sizes, ndim, argument.shape.sizes) || argument.shape.count() == 0) return false;
    if (ndim && !read_integers(call(stride, tensor), ndim, argument.strides)) return false;

    argument.requires_grad = Owned(PyObject_GetAttr(tensor, requires_grad_name)).get() == Py_True;
    argument.tensor = tensor;
    return !PyErr_Occurred();
}

bool has_layout(const Argument& argument, const Argument& other) {
    const int ndim = argument.shape.ndim;
    return ndim == other.shape.ndim &&
           std::equal(argument.shape.sizes, argument.shape.sizes + ndim, other.shape.sizes) &&
           std::equal(argument.strides, argument.strides + ndim, other.strides);
}

Owned allocate(const Argument& like, const Argument& wanted) {
    // Parsing a shape and a dtype takes longer than a small allocation.
    const bool has_dtype = like.dtype == wanted.dtype;
    if (has_dtype && has_layout(like, wanted)) return own(call(empty_like, like.tensor).release());
    const Owned sizes = own(PyTuple_New(wanted.shape.ndim));
    for (int dim = 0; dim < wanted.shape.ndim; ++dim) {
        PyTuple_SetItem(sizes.get(), dim, own(PyLong_FromLongLong(wanted.shape.sizes[dim])).release());
    }
    const Owned arguments = own(PyTuple_Pack(2, like.tensor, sizes.get()));
    PyObject* keywords = has_dtype ? nullptr : dtype_keywords[static_cast<int>(wanted.dtype)];
    return own(PyObject_Call(new_empty, arguments.get(), keywords));
}

}  // namespace

Owned own(PyObject* result) {
    if (!result) throw PythonError{};
    return Owned(result);
}

void import_torch() {
    const Owned torch = own(PyImport_ImportModule("torch")), nn = own(PyImport_ImportModule("torch.nn"));
    tensor_class = attribute(torch.get(), "Tensor");
    parameter_class = attribute(nn.get(), "Parameter");
    for (int code = 0; code < kDtypeCount; ++code) {
        dtypes[code] = attribute(torch.get(), kDtypeNames[code]);
        dtype_keywords[code] = own(Py_BuildValue("{sO}", "dtype", dtypes[code])).release();
    }
    get_num_threads = attribute(torch.get(), "get_num_threads");
    empty_like = attribute(torch.get(), "empty_like");
    new_empty = attribute(tensor_class, "new_empty");
    data_ptr = attribute(tensor_class, "data_ptr");
    stride = attribute(tensor_class, "stride");
    is_neg = attribute(tensor_class, "is_neg");
    shape_name = interned("shape");
    dtype_name = interned("dtype");
    is_cpu_name = interned("is_cpu");
    requires_grad_name = interned("requires_grad");
}

int torch_thread_count() {
    return static_cast<int>(PyLong_AsLong(own(PyObject_CallNoArgs(get_num_threads)).get()));
}

bool read_argument(PyObject* object, Argument& argument) {
    auto* type = reinterpret_cast<PyObject*>(Py_TYPE(object));
    bool is_read = object == Py_None;
    if (type == tensor_class || type == parameter_class) {
        is_read = read_tensor(object, argument);
    } else if (PyFloat_CheckExact(object) || PyLong_CheckExact(object) || PyBool_Check(object)) {
        argument.number = PyFloat_AsDouble(object);
        argument.data = &argument.number;
        is_read = !PyErr_Occurred();
    }
    if (!is_read && PyErr_Occurred()) {
        if (!PyErr_ExceptionMatches(PyExc_Exception)) throw PythonError{};
        PyErr_Clear();
    }
    return is_read;
}

Owned new_tensor(const Argument& like, const Shape& shape, Dtype dtype, Argument& made) {
    made.shape = shape;
    made.dtype = dtype;
    Index step = 1;
    for (int dim = shape.ndim - 1; dim >= 0; step *= shape.sizes[dim--]) made.strides[dim] = step;
    Owned tensor = allocate(like, made);
    made.tensor = tensor.get();
    made.data = PyLong_AsVoidPtr(own(call(data_ptr, made.tensor).release()).get());
    if (!made.data) {
        PyErr_SetString(PyExc_RuntimeError, "torch allocated a tensor without memory for a native kernel");
        throw PythonError{};
    }
    return tensor;
}

}  // namespace tensordist
