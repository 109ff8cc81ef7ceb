"""The choice between a torch formula and the C++ kernel of the same name.

The formula is the reference. A kernel gives NaN wherever an input is out of the ordinary, and the formula then
supplies those elements. It also supplies every gradient that is not finite, and every higher derivative.
"""

import functools
import importlib
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar, cast

import torch
from torch import Tensor
from torch.autograd import forward_ad
from torch.compiler import is_compiling

Formula = TypeVar("Formula", bound=Callable[..., Any])

# The flags of native/kernel.h and native/binding/call.h.
_SAW_NOT_FINITE, _REQUIRES_GRAD = 3, 4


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
            raise ImportError("TENSORDIST_NATIVE is 1, but tensordist was installed without a compiler") from None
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


def _may_run_natively() -> bool:
    """Whether nothing needs to see the operations. The extension refuses other devices and subclasses itself."""
    return (
        not is_compiling()
        and _is_on
        and forward_ad._current_level < 0
        and not torch._C._are_functorch_transforms_active()
        and not torch._C._len_torch_dispatch_stack()
        and not torch._C._is_torch_function_mode_enabled()
        and not torch._C._is_tracing()
    )


def _kernel_number(name: str) -> int:
    if _extension is not None and name not in _extension.KERNELS:
        raise ImportError(f"tensordist's extension has no kernel {name}; install again to rebuild it")
    return -1 if _extension is None else int(_extension.KERNELS.index(name))


def native(formula: Formula) -> Formula:
    """Run the kernel of this formula's name in its place, where that is possible.

    Arguments are positional: tensors, Python numbers or None. If the formula takes the keyword `event_dims`, it
    sums its last result over that many dimensions.
    """
    kernel = _kernel_number(formula.__name__)

    @functools.wraps(formula)
    def routed(*arguments: Any, **options: Any) -> Any:
        if not _may_run_natively():
            return formula(*arguments, **options)
        found = _extension.forward(kernel, options.get("event_dims", 0), arguments)
        if found is None:
            return formula(*arguments, **options)
        results = found[1] if len(found) == 2 else found[1:]
        if found[0] & _SAW_NOT_FINITE:
            return _completed(results, formula(*arguments, **options))
        if found[0] & _REQUIRES_GRAD and torch.is_grad_enabled():
            return _Kernel.apply((results, kernel, formula, options), *arguments)
        return results

    return cast(Formula, routed)


def native_check(name: str) -> Callable[..., bool]:
    """A function that is True if the kernel `name` has found nothing wrong, and False if torch has to look."""
    kernel = _kernel_number(name)
    return lambda *arguments: _may_run_natively() and _extension.forward(kernel, 0, arguments) == (0,)


def _completed(results: Any, references: Any) -> Any:
    """The formula's results and derivatives. The kernel's values stay, so that none depends on its neighbours."""
    if isinstance(results, tuple):
        return tuple(map(_completed, results, references))
    completed = references.clone()
    completed.detach().copy_(torch.where(results.isfinite(), results, references.detach()))
    return completed


class _Kernel(torch.autograd.Function):
    """Attaches a kernel's backward pass to the results that it has already computed."""

    @staticmethod
    def forward(ctx: Any, call: tuple[Any, ...], *arguments: Any) -> Any:
        ctx.call = call[1:]
        ctx.constants = [None if isinstance(x, Tensor) else x for x in arguments]
        ctx.save_for_backward(*[x if isinstance(x, Tensor) else None for x in arguments])
        return call[0]

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        kernel, formula, options = ctx.call
        arguments = tuple([c if x is None else x for x, c in zip(ctx.saved_tensors, ctx.constants)])
        if not torch.is_grad_enabled() and _may_run_natively():
            found = _extension.backward(kernel, options.get("event_dims", 0), arguments, gradients)
            if found is not None:
                return None, *found
        needed = ctx.needs_input_grad[1:]
        return None, *_pull_back(functools.partial(formula, **options), arguments, needed, gradients)


def _pull_back(
    formula: Callable[..., Any], arguments: tuple[Any, ...], needed: tuple[bool, ...], gradients: tuple[Tensor, ...]
) -> list[Tensor | None]:
    is_differentiated = torch.is_grad_enabled()
    with torch.enable_grad():
        # One argument may have been made from another, and each is owed only its own share.
        aliases = [x.view_as(x) if is_needed else x for x, is_needed in zip(arguments, needed)]
        results = formula(*aliases)
    inputs = [x for x, is_needed in zip(aliases, needed) if is_needed]
    found = iter(torch.autograd.grad(results, inputs, gradients, create_graph=is_differentiated, allow_unused=True))
    return [next(found) if is_needed else None for is_needed in needed]
