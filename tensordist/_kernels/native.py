"""The choice between a torch formula and the C++ kernel of the same name.

The formula is the reference. A kernel gives NaN wherever an input is out of the ordinary, and the formula then
supplies those elements. It also supplies every gradient that is not finite, and every higher derivative.
"""

import functools
import importlib
import inspect
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar, cast

import torch
from torch import Tensor
from torch._C import (
    _are_functorch_transforms_active,
    _is_torch_function_mode_enabled,
    _is_tracing,
    _len_torch_dispatch_stack,
)
from torch.autograd import forward_ad
from torch.compiler import is_compiling

Formula = TypeVar("Formula", bound=Callable[..., Any])

# The flags of native/kernel.h and native/binding/call.h.
_SAW_NOT_FINITE, _REQUIRES_GRAD, _HAS_NUMBERS = 3, 4, 8


def _load() -> Any:
    switch = os.environ.get("TENSORDIST_NATIVE", "")
    if switch not in ("", "0", "1"):
        raise ValueError(f"TENSORDIST_NATIVE must be 0 or 1, got {switch!r}")
    if switch == "0":
        return None
    try:
        return importlib.import_module("tensordist._kernels._native")
    except ModuleNotFoundError:
        if switch:
            raise ImportError(
                "TENSORDIST_NATIVE is 1, but tensordist was installed without a compiler"
            ) from None
        return None


_extension = _load()
_is_on = _extension is not None


def backend() -> str:
    """`"native"` if eager work on the CPU runs in C++ kernels, and `"torch"` if it runs in torch operations.

    The kernels are built when tensordist is installed, if there is a compiler. The environment variable
    `TENSORDIST_NATIVE=0` turns them off, and `TENSORDIST_NATIVE=1` makes their absence an error on import.

    >>> tensordist.backend() in ("native", "torch")
    True
    """
    return "native" if _is_on else "torch"


@contextmanager
def torch_formulas_only() -> Iterator[None]:
    """Turn the kernels off in all threads, to compare the two back ends in one process."""
    global _is_on
    was_on, _is_on = _is_on, False
    try:
        yield
    finally:
        _is_on = was_on


def may_run_natively() -> bool:
    """Whether nothing needs to see the operations. The extension refuses other devices and subclasses itself."""
    return _is_on and not (
        is_compiling()
        or _are_functorch_transforms_active()
        or _is_tracing()
        or forward_ad._current_level >= 0
        or _len_torch_dispatch_stack()
        or _is_torch_function_mode_enabled()
    )


class Kernel:
    """A C++ kernel, and the torch formula that has the same arguments: tensors, Python numbers or None."""

    def __init__(self, name: str, formula: Callable[..., Any]) -> None:
        self.name, self.formula, self.number = name, formula, _kernel_number(name)
        KERNELS.append(self)

    def run(self, arguments: tuple[Any, ...], event_dims: int, in_torch: Callable[[], Any]) -> Any:
        """The formula's results, with the last summed over `event_dims`. `in_torch()` gives the same."""
        found = _extension.forward(self.number, event_dims, arguments)
        if found is None:
            return in_torch()
        seen, results = found[0], found[1] if len(found) == 2 else found[1:]
        if seen & _SAW_NOT_FINITE:
            return _completed(results, in_torch())
        if not (seen & _REQUIRES_GRAD and torch.is_grad_enabled()):
            return results
        if not seen & _HAS_NUMBERS:
            return _attach([results, self, event_dims, None], *arguments)
        numbers = [None if isinstance(x, Tensor) else x for x in arguments]
        tensors = [x if number is None else None for x, number in zip(arguments, numbers)]
        return _attach([results, self, event_dims, numbers], *tensors)


KERNELS: list[Kernel] = []


def native(formula: Formula) -> Formula:
    """Run the kernel of this formula's name in its place, where that is possible.

    The kernel takes the positional arguments, and then the keyword-only ones. None may be left to a default.
    """
    parameters = inspect.signature(formula).parameters.values()
    keywords = [parameter.name for parameter in parameters if parameter.kind is parameter.KEYWORD_ONLY]
    count = len(parameters) - len(keywords)
    kernel = Kernel(formula.__name__, lambda *x: formula(*x[:count], **dict(zip(keywords, x[count:]))))

    @functools.wraps(formula)
    def routed(*arguments: Any, **options: Any) -> Any:
        if not may_run_natively() or len(arguments) != count or list(options) != keywords:
            return formula(*arguments, **options)
        return kernel.run((*arguments, *options.values()), 0, lambda: formula(*arguments, **options))

    return cast(Formula, routed)


def native_check(name: str) -> Callable[..., bool]:
    """A function that is True if the kernel `name` has found nothing wrong, and False if torch has to look."""
    number = _kernel_number(name)
    return lambda *arguments: may_run_natively() and _extension.forward(number, 0, arguments) == (0,)


def _kernel_number(name: str) -> int:
    if _extension is not None and name not in _extension.KERNELS:
        raise ImportError(f"tensordist's extension has no kernel {name}; install again to rebuild it")
    return -1 if _extension is None else int(_extension.KERNELS.index(name))


def _completed(results: Any, references: Any) -> Any:
    """The formula's results and derivatives. The kernel's values stay, so that none depends on its neighbours."""
    if isinstance(results, tuple):
        return tuple(map(_completed, results, references))
    completed = references.clone()
    completed.detach().copy_(torch.where(results.isfinite(), results, references.detach()))
    return completed


class _NativeKernel(torch.autograd.Function):
    """Attaches a kernel's backward pass to the results that it has already computed."""

    @staticmethod
    def forward(ctx: Any, call: list[Any], *tensors: Tensor | None) -> Any:
        ctx.call = call
        ctx.save_for_backward(*tensors)
        return call.pop(0)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        (kernel, event_dims, numbers), arguments = ctx.call, ctx.saved_tensors
        if numbers:
            arguments = tuple([number if x is None else x for x, number in zip(arguments, numbers)])
        if not torch.is_grad_enabled() and may_run_natively():
            found = _extension.backward(kernel.number, event_dims, arguments, gradients)
            if found is not None:
                return None, *found
        return None, *_pull_back(kernel.formula, arguments, ctx.needs_input_grad[1:], gradients)


# `Function.apply` first prepares for torch.func, which is known to be off, and that takes as long as a small kernel.
_attach: Callable[..., Any] = super(torch.autograd.Function, _NativeKernel).apply


def _pull_back(
    formula: Callable[..., Any],
    arguments: tuple[Any, ...],
    needed: tuple[bool, ...],
    gradients: tuple[Tensor, ...],
) -> list[Tensor | None]:
    is_differentiated = torch.is_grad_enabled()
    with torch.enable_grad():
        # One argument may have been made from another, and each is owed only its own share.
        aliases = [x.view_as(x) if is_needed else x for x, is_needed in zip(arguments, needed)]
        results = formula(*aliases)
        *others, last = results if isinstance(results, tuple) else (results,)
        if event_dims := last.ndim - gradients[-1].ndim:
            last = last.sum(tuple(range(-event_dims, 0)))
    inputs = [x for x, is_needed in zip(aliases, needed) if is_needed]
    found = iter(
        torch.autograd.grad(
            [*others, last], inputs, gradients, create_graph=is_differentiated, allow_unused=True
        )
    )
    return [next(found) if is_needed else None for is_needed in needed]
