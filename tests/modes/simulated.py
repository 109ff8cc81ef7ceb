"""A second device that holds real values, for machines that have none.

Its tensors wrap those of the CPU. It mixes devices only where CUDA does, and counts what would make the host
wait. Installing it changes `torch.accelerator` for good, so it lives in a process of its own.
"""

import contextlib
import functools
from operator import attrgetter
from types import SimpleNamespace

import torch
from torch import Tensor
from torch.utils._python_dispatch import return_and_correct_aliasing

NAME = "simulated"
IS_POSSIBLE = hasattr(torch.utils.backend_registration, "_setup_privateuseone_for_python_backend")
COPIES = {"_to_copy", "copy", "_copy_from"}
INDEXING = {"index", "index_put", "_index_put_impl"}
TAKE_CPU_SCALARS = {
    *("add", "sub", "rsub", "mul", "div", "floor_divide", "remainder", "pow", "xlogy", "maximum", "minimum"),
    *("eq", "ne", "lt", "le", "gt", "ge", "bitwise_and", "bitwise_or", "where", "masked_fill", "fill"),
}
READ_ON_THE_HOST = {"_linalg_check_errors", "_assert_async", "is_nonzero"}
PRODUCTS = {"mm", "bmm", "addmm", "baddbmm"}
NOT_ON_MPS = {"special_ndtri", "special_log_ndtr", "poisson", "binomial"}

state = SimpleNamespace(like_mps=False, may_wait=True, operations=0)


class WaitError(RuntimeError):
    """The host would wait for the device."""


@contextlib.contextmanager
def setting(**changes):
    before = {name: getattr(state, name) for name in changes}
    vars(state).update(changes)
    try:
        yield
    finally:
        vars(state).update(before)


class Simulated(Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, held):
        if state.like_mps and held.dtype is torch.float64:
            raise TypeError("this device has no float64")
        layout = held.shape, held.stride(), held.storage_offset()
        new = Tensor._make_wrapper_subclass(cls, *layout, dtype=held.dtype, device=f"{NAME}:0")
        new.held = held
        return new

    def __repr__(self):
        return f"Simulated({self.held})"

    def tolist(self):
        return self.cpu().tolist()

    @classmethod
    def __torch_dispatch__(cls, operation, types, arguments=(), options=None):
        return run(operation, *arguments, **(options or {}))


def waits(operation, name, arguments, is_mixed):
    if name in COPIES:
        return is_mixed
    if name in INDEXING:
        return any(x is not None and (x.is_cpu or x.dtype is torch.bool) for x in arguments[1])
    tags = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}
    return name in READ_ON_THE_HOST or not tags.isdisjoint(operation.tags)


def as_tf32(x):
    return ((x.view(torch.int32) + 0x1000) & ~0x1FFF).view(x.dtype) if x.dtype is torch.float32 else x


def mapped(function, value):
    """Over the tensors of nested sequences. A pytree map would take most of the time."""
    if isinstance(value, (tuple, list)):
        return type(value)([mapped(function, item) for item in value])
    return function(value) if isinstance(value, Tensor) else value


def run(operation, *arguments, **options):
    if operation.namespace == "tensordist":  # Our own operators are made of torch's.
        return operation._op_dk(torch._C.DispatchKey.CompositeExplicitAutograd, *arguments, **options)
    name, on_host = operation._opname.removesuffix("_"), []

    def unwrapped(x):
        return x.held if isinstance(x, Simulated) else on_host.append(x) or x

    held, held_options = (
        mapped(unwrapped, arguments),
        {key: mapped(unwrapped, x) for key, x in options.items()},
    )
    target = options.get("device")
    leaves = target is not None and target.type != NAME
    state.operations += 1
    if state.like_mps and name in NOT_ON_MPS:
        raise NotImplementedError(f"this device has no {operation}")
    if on_host and name not in COPIES and not (name in INDEXING and not arguments[0].is_cpu):
        is_written = operation._schema.is_mutable and arguments[0].is_cpu
        if name not in TAKE_CPU_SCALARS or is_written or any(x.ndim for x in on_host):
            raise RuntimeError(f"{operation} expected all tensors to be on the same device")
    if not state.may_wait and waits(operation, name, arguments, bool(on_host) or leaves):
        raise WaitError(f"{operation} makes the host wait for the device")
    if target is not None and not leaves:
        held_options["device"] = torch.device("cpu")
    if name in PRODUCTS and torch.backends.cuda.matmul.allow_tf32:
        held = (*held[:-2], *map(as_tf32, held[-2:]))
    if name == "_copy_from":
        held[1].copy_(held[0])
        return arguments[1]
    result = operation(*held, **held_options)
    if operation._schema.is_mutable and torch.Tag.inplace_view not in operation.tags:
        written = options.get("out", arguments[0])
        assert written.shape == result.shape, f"{operation} resized a wrapper"
        return written
    if leaves:
        return result
    result = mapped(Simulated, result)
    is_view = operation.is_view or operation._schema.is_mutable
    return return_and_correct_aliasing(operation, arguments, options, result) if is_view else result


@functools.cache
def install():
    torch.utils.backend_registration._setup_privateuseone_for_python_backend(NAME)
    everything, aten = torch.library.Library("_", "IMPL"), torch.library.Library("aten", "IMPL")
    everything.fallback(run, "PrivateUse1")
    # torch.tensor calls the first two in a way that finds no fallback, and the rest would resize a wrapper.
    names = ["empty_strided.default", "_copy_from.default", "eye.default", "eye.m", "randperm.default"]
    names += ["arange.default", "arange.start", "arange.start_step", "linspace.default", "logspace.default"]
    for operation in attrgetter(*names)(torch.ops.aten):
        aten.impl(operation, functools.partial(run, operation), "PrivateUse1")
    return everything, aten
