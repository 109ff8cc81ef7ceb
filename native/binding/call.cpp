#include "binding/call.h"

#include <cstring>

#include "driver/driver.h"

namespace tensordist {
namespace {

constexpr double kLeastTaskNanoseconds = 20000;
constexpr Index kMostClasses = Index{1} << 24;  // Float32 counts exactly up to here.

bool is_table(char role) { return role >= 'A' && role <= 'Z'; }
bool is_half(Dtype dtype) { return dtype == Dtype::kBFloat16 || dtype == Dtype::kFloat16; }

Owned none() {
    Py_IncRef(Py_None);
    return Owned(Py_None);
}

// A check needs to see each value of an expanded tensor only once.
void drop_repeats(Argument& input, char role) {
    for (int dim = 0; dim < input.shape.ndim - is_table(role); ++dim) {
        if (input.strides[dim] == 0) input.shape.sizes[dim] = 1;
    }
}

class WithoutGil {
public:
    WithoutGil() : state_(PyEval_SaveThread()) {}
    ~WithoutGil() { PyEval_RestoreThread(state_); }

private:
    PyThreadState* state_;
};

class Call {
public:
    Call(const Kernel& kernel, int event_dims)
        : kernel_(kernel),
          event_dims_(event_dims),
          input_count_(static_cast<int>(std::strlen(kernel.inputs))),
          output_count_(static_cast<int>(std::strlen(kernel.outputs))) {}

    Owned forward(PyObject* arguments) {
        if (!read_inputs(arguments)) return none();
        Owned results = own(PyTuple_New(1 + output_count_));
        for (int i = 0; i < output_count_; ++i) {
            const char role = kernel_.outputs[i];
            Argument output;
            Owned tensor = new_tensor(*like_, output_shape(role), dtype_, output);
            PyTuple_SetItem(results.get(), 1 + i, tensor.release());
            describe(output, role, job_.outputs[job_.output_count++]);
        }
        const unsigned seen = execute(routines().forward) | flags_;
        PyTuple_SetItem(results.get(), 0, own(PyLong_FromUnsignedLong(seen)).release());
        return results;
    }

    Owned backward(PyObject* arguments, PyObject* output_gradients) {
        if (!read_inputs(arguments) || !routines().backward) return none();
        if (!read_output_gradients(output_gradients)) return none();
        Owned results = own(PyTuple_New(input_count_));
        for (int i = 0; i < input_count_; ++i) {
            const Argument& input = inputs_[i];
            Argument gradient;
            Owned tensor =
                input.requires_grad ? new_tensor(input, input.shape, input.dtype, gradient) : none();
            PyTuple_SetItem(results.get(), i, tensor.release());
            describe(gradient, kernel_.inputs[i], job_.outputs[job_.output_count++]);
        }
        return execute(routines().backward) ? none() : std::move(results);
    }

private:
    bool read_inputs(PyObject* arguments) {
        if (PyTuple_Size(arguments) != input_count_) return false;
        for (int i = 0; i < input_count_; ++i) {
            Argument& input = inputs_[i];
            const char role = kernel_.inputs[i];
            if (!read_argument(PyTuple_GetItem(arguments, i), input)) return false;
            if (!input.data && (role == kMask || role == kOptional || role == kOptionalTable)) continue;
            if (!input.data || (!input.tensor && is_table(role))) return false;
            if (!output_count_) drop_repeats(input, role);
            const Index rows = batch_.count();
            if (input.tensor && !(admit_dtype(input, role) && broadcast(input, role))) return false;
            if (role == kIndex && batch_.count() != rows) return false;
            if (!input.tensor && output_count_) flags_ |= kHasNumbers;
            if (!input.requires_grad || !output_count_) continue;  // A check has no gradients to miss.
            if (!(kernel_.differentiable >> i & 1)) return false;
            flags_ |= kRequiresGrad;
        }
        if ((!like_ && output_count_) || event_dims_ < 0 || event_dims_ > batch_.ndim) return false;
        job_.rows = batch_.count();
        job_.in_float64 = needs_float64_ || !kernel_.in_float32.forward;
        for (int i = 0; i < input_count_; ++i) {
            describe(inputs_[i], kernel_.inputs[i], job_.inputs[job_.input_count++]);
        }
        return true;
    }

    bool read_output_gradients(PyObject* gradients) {
        if (PyTuple_Size(gradients) != output_count_) return false;
        for (int i = 0; i < output_count_; ++i) {
            Argument gradient;
            if (!read_argument(PyTuple_GetItem(gradients, i), gradient) || !gradient.tensor) return false;
            const Shape expected = output_shape(kernel_.outputs[i]), &given = gradient.shape;
            if (!std::equal(given.sizes, given.sizes + given.ndim, expected.sizes,
                            expected.sizes + expected.ndim)) {
                return false;
            }
            describe(gradient, kernel_.outputs[i], job_.inputs[job_.input_count++]);
        }
        return true;
    }

    // Real inputs must agree, as torch's rules for promotion are not repeated here.
    bool admit_dtype(const Argument& input, char role) {
        if (role == kMask) return input.dtype == Dtype::kBool;
        needs_float64_ |= input.dtype == Dtype::kFloat64;
        if (role == kAnyType || role == kAnyTable) return true;
        if (role == kIndex && input.dtype == Dtype::kInt64) return true;
        const Dtype dtype = role == kLogits && is_half(input.dtype) ? Dtype::kFloat32 : input.dtype;
        if (like_) return dtype == dtype_;
        like_ = &input;
        dtype_ = dtype;
        return dtype == Dtype::kFloat32 || dtype == Dtype::kFloat64;
    }

    bool broadcast(const Argument& input, char role) {
        int ndim = input.shape.ndim;
        if (is_table(role)) {
            if (ndim == 0) return false;
            const Index classes = input.shape.sizes[--ndim];
            if (classes > kMostClasses || (has_classes_ && classes != job_.classes)) return false;
            job_.classes = classes;
            has_classes_ = true;
        }
        if (const int added = ndim - batch_.ndim; added > 0) {
            std::copy_backward(batch_.sizes, batch_.sizes + batch_.ndim, batch_.sizes + ndim);
            std::fill_n(batch_.sizes, added, 1);
            batch_.ndim = ndim;
        }
        for (int dim = 0; dim < ndim; ++dim) {
            Index& size = batch_.sizes[batch_.ndim - ndim + dim];
            if (size == 1) size = input.shape.sizes[dim];
            if (input.shape.sizes[dim] != size && input.shape.sizes[dim] != 1) return false;
        }
        return true;
    }

    Shape output_shape(char role) const {
        Shape shape = batch_;
        if (role == kSummed) shape.ndim -= event_dims_;
        if (is_table(role)) shape.sizes[shape.ndim++] = job_.classes;
        return shape;
    }

    void describe(const Argument& argument, char role, Operand& operand) const {
        if (!argument.data) return;
        operand.data = argument.data;
        operand.dtype = argument.dtype;
        operand.size = argument.shape.count();
        int ndim = argument.shape.ndim;
        if (is_table(role)) operand.layout.wrap(operand.width = job_.classes, argument.strides[--ndim]);
        const int first = batch_.ndim - (role == kSummed ? event_dims_ : 0) - ndim;
        for (int dim = batch_.ndim - 1; dim >= 0; --dim) {
            const int own_dim = dim - first;
            const bool varies = own_dim >= 0 && own_dim < ndim && argument.shape.sizes[own_dim] != 1;
            operand.layout.wrap(batch_.sizes[dim], varies ? argument.strides[own_dim] : 0);
        }
    }

    const Routines& routines() const { return job_.in_float64 ? kernel_.in_float64 : kernel_.in_float32; }

    unsigned execute(Routine routine) {
        job_.routine = routine;
        job_.scratch_tables = kernel_.scratch_tables;
        const double elements = static_cast<double>(job_.rows) * static_cast<double>(job_.classes);
        if (const double tasks = elements * kernel_.nanoseconds / kLeastTaskNanoseconds; tasks >= 2) {
            job_.threads = std::max(1, torch_thread_count());
            job_.tasks = static_cast<int>(std::min<double>(tasks, job_.threads));
        }
        const WithoutGil released;
        return run(job_);
    }

    const Kernel& kernel_;
    const int event_dims_, input_count_, output_count_;
    Argument inputs_[kMostOperands];
    const Argument* like_ = nullptr;  // The first real tensor.
    Dtype dtype_ = Dtype::kFloat32;   // Of the outputs.
    Shape batch_;
    bool has_classes_ = false, needs_float64_ = false;
    unsigned flags_ = 0;
    Job job_;
};

}  // namespace

Owned forward(const Kernel& kernel, int event_dims, PyObject* arguments) {
    return Call(kernel, event_dims).forward(arguments);
}

Owned backward(const Kernel& kernel, int event_dims, PyObject* arguments, PyObject* output_gradients) {
    return Call(kernel, event_dims).backward(arguments, output_gradients);
}

}  // namespace tensordist
