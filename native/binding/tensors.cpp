#include "binding/tensors.h"

#include "binding/dlpack.h"

namespace tensordist {
namespace {

// In the order of `Dtype`.
constexpr struct {
    const char* name;
    int code, bits;
} kDtypes[] = {{"float32", dlpack::kFloat, 32},   {"float64", dlpack::kFloat, 64},
               {"bfloat16", dlpack::kBFloat, 16}, {"float16", dlpack::kFloat, 16},
               {"int64", dlpack::kInt, 64},       {"bool", dlpack::kBool, 8}};
constexpr int kDtypeCount = sizeof kDtypes / sizeof *kDtypes;

// These live as long as the process.
PyObject *tensor_class, *parameter_class, *dtype_keywords[kDtypeCount];
PyObject *get_num_threads, *empty_like, *new_empty, *to_dlpack, *is_neg, *requires_grad_name;
int (*describe)(void*, dlpack::Tensor*) = nullptr;

PyObject* attribute(PyObject* owner, const char* name) {
    return own(PyObject_GetAttrString(owner, name)).release();
}

Owned call(PyObject* function, PyObject* argument) {
    return Owned(PyObject_CallFunctionObjArgs(function, argument, nullptr));
}

// Sparse, batched and functional tensors raise, and torch's lazy zeros have no address.
bool read_memory(PyObject* tensor, Argument& argument) {
    dlpack::Tensor memory;
    Owned capsule;
    if (describe) {
        if (describe(tensor, &memory) != 0) return false;
    } else {  // An older torch has only the slower way.
        capsule = call(to_dlpack, tensor);
        const void* held = capsule ? PyCapsule_GetPointer(capsule.get(), "dltensor") : nullptr;
        if (!held) return false;
        memory = *static_cast<const dlpack::Tensor*>(held);
    }
    if (memory.device_type != dlpack::kCpu || !memory.data || memory.lanes != 1) return false;
    if (memory.ndim >= kMostDims || (memory.ndim && !memory.strides)) return false;
    const auto* dtype = std::find_if(kDtypes, kDtypes + kDtypeCount, [&](const auto& known) {
        return known.code == memory.type_code && known.bits == memory.bits;
    });
    if (dtype == kDtypes + kDtypeCount) return false;
    argument.tensor = tensor;
    argument.data = static_cast<char*>(memory.data) + memory.byte_offset;
    argument.dtype = static_cast<Dtype>(dtype - kDtypes);
    argument.shape.ndim = memory.ndim;
    for (int dim = 0; dim < memory.ndim; ++dim) {
        argument.shape.sizes[dim] = memory.shape[dim];
        argument.strides[dim] = memory.strides[dim];
    }
    return argument.shape.count() != 0;
}

bool read_tensor(PyObject* tensor, Argument& argument) {
    if (!read_memory(tensor, argument) || call(is_neg, tensor).get() != Py_False) return false;
    const Owned requires_grad(PyObject_GetAttr(tensor, requires_grad_name));
    argument.requires_grad = requires_grad.get() == Py_True;
    return requires_grad != nullptr;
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
    // torch parses separate sizes faster than a tuple of them.
    const int ndim = wanted.shape.ndim;
    const Owned arguments = own(ndim ? PyTuple_New(1 + ndim) : Py_BuildValue("(O())", Py_None));
    Py_IncRef(like.tensor);
    PyTuple_SetItem(arguments.get(), 0, like.tensor);
    for (int dim = 0; dim < ndim; ++dim) {
        PyTuple_SetItem(arguments.get(), 1 + dim,
                        own(PyLong_FromLongLong(wanted.shape.sizes[dim])).release());
    }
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
        PyObject* dtype = attribute(torch.get(), kDtypes[code].name);
        dtype_keywords[code] = own(Py_BuildValue("{sN}", "dtype", dtype)).release();
    }
    get_num_threads = attribute(torch.get(), "get_num_threads");
    empty_like = attribute(torch.get(), "empty_like");
    to_dlpack = attribute(own(PyImport_ImportModule("torch.utils.dlpack")).get(), "to_dlpack");
    new_empty = attribute(tensor_class, "new_empty");
    is_neg = attribute(tensor_class, "is_neg");
    requires_grad_name = own(PyUnicode_InternFromString("requires_grad")).release();

    const Owned capsule(PyObject_GetAttrString(tensor_class, "__dlpack_c_exchange_api__"));
    const void* held = capsule ? PyCapsule_GetPointer(capsule.get(), "dlpack_exchange_api") : nullptr;
    PyErr_Clear();
    const auto* exchange = static_cast<const dlpack::Exchange*>(held);
    if (exchange && exchange->major == 1) describe = exchange->describe;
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
    if (!read_memory(tensor.get(), made) || made.dtype != dtype || made.shape.count() != shape.count()) {
        PyErr_SetString(PyExc_RuntimeError, "torch allocated another tensor than a native kernel asked for");
        throw PythonError{};
    }
    return tensor;
}

}  // namespace tensordist
