// The module `tensordist._kernels._native`. Its functions are described in `_native.pyi`.
#include "binding/call.h"

#include <cstring>
#include <new>
#include <vector>

#include "driver/threads.h"

namespace tensordist {
namespace {

struct InstructionSet {
    const char* name;
    const Kernel* kernels;
};

std::vector<InstructionSet> supported;  // The widest is last.
InstructionSet chosen;
long kernel_count = 0;

void find_instruction_sets() {
    supported = {{"baseline", kernels_baseline}};
#ifdef TENSORDIST_X86_64
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) {
        supported.push_back({"avx2", kernels_avx2});
        if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq")) {
            supported.push_back({"avx512", kernels_avx512});
        }
    }
#endif
    chosen = supported.back();
    while (chosen.kernels[kernel_count].name) ++kernel_count;
}

[[noreturn]] void fail(PyObject* kind, const char* message) {
    if (!PyErr_Occurred()) PyErr_SetString(kind, message);
    throw PythonError{};
}

template <class Body>
PyObject* for_python(Body body) {
    try {
        return body().release();
    } catch (const PythonError&) {
        return nullptr;
    } catch (const std::bad_alloc&) {
        return PyErr_NoMemory();
    }
}

template <bool kIsBackward>
PyObject* call_kernel(PyObject*, PyObject* const* given, Py_ssize_t count) {
    return for_python([=] {
        if (count != 3 + kIsBackward || !PyTuple_Check(given[2]) || !PyTuple_Check(given[count - 1])) {
            fail(PyExc_TypeError, "expected a kernel's number, event_dims, and tuples of arguments");
        }
        const long number = PyLong_AsLong(given[0]);
        if (number < 0 || number >= kernel_count) fail(PyExc_IndexError, "no kernel has this number");
        const long dims = PyLong_AsLong(given[1]);
        if (dims == -1 && PyErr_Occurred()) throw PythonError{};
        const Kernel& kernel = chosen.kernels[number];
        const int event_dims = static_cast<int>(std::clamp<long>(dims, -1, kMostDims));
        return kIsBackward ? backward(kernel, event_dims, given[2], given[3])
                           : forward(kernel, event_dims, given[2]);
    });
}

PyObject* use_instructions(PyObject*, PyObject* name) {
    return for_python([=] {
        const char* wanted = PyUnicode_AsUTF8AndSize(name, nullptr);
        for (const InstructionSet& set : supported) {
            if (wanted && std::strcmp(set.name, wanted) == 0) {
                chosen = set;
                return own(Py_BuildValue(""));
            }
        }
        fail(PyExc_ValueError, "this CPU or build lacks that instruction set");
    });
}

template <class Named>
void add_names(PyObject* module, const char* attribute, const Named* items, Py_ssize_t count) {
    const Owned names = own(PyTuple_New(count));
    for (Py_ssize_t i = 0; i < count; ++i) {
        PyTuple_SetItem(names.get(), i, own(PyUnicode_FromString(items[i].name)).release());
    }
    if (PyModule_AddObjectRef(module, attribute, names.get()) < 0) throw PythonError{};
}

template <class Function>
PyCFunction as_method(Function function) {
    return reinterpret_cast<PyCFunction>(reinterpret_cast<void (*)()>(function));
}

PyMethodDef methods[] = {
    {"forward", as_method(call_kernel<false>), METH_FASTCALL, nullptr},
    {"backward", as_method(call_kernel<true>), METH_FASTCALL, nullptr},
    {"use_instructions", use_instructions, METH_O, nullptr},
    {},
};

PyModuleDef definition = {
    PyModuleDef_HEAD_INIT, "_native", nullptr, -1, methods, nullptr, nullptr, nullptr, nullptr,
};

Owned make_module() {
    import_torch();
    find_thread_pool();
    find_instruction_sets();
    Owned module = own(PyModule_Create(&definition));
    add_names(module.get(), "KERNELS", chosen.kernels, kernel_count);
    add_names(module.get(), "INSTRUCTION_SETS", supported.data(), static_cast<Py_ssize_t>(supported.size()));
    return module;
}

}  // namespace
}  // namespace tensordist

PyMODINIT_FUNC PyInit__native() { return tensordist::for_python(tensordist::make_module); }
