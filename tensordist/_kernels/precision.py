"""The precision policy: a formula says that it needs float64, and this decides how it gets it.

A device that has no float64, such as Apple's MPS, lends the work to the CPU. That is slow, but float32 would be
silently wrong just where these formulas are needed.
"""

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

import torch
from torch import Generator, Tensor
from torch.compiler import is_compiling

from containers import Node
from tensordist._kernels.broadcast import compact

Formula = TypeVar("Formula", bound=Callable[..., Any])

HALF = (torch.float16, torch.bfloat16)
_CPU = torch.device("cpu")


def working_dtype(dtype: torch.dtype) -> torch.dtype:
    """Formulas never see half precision."""
    return torch.float32 if dtype in HALF else dtype


def has_float64(device: torch.device) -> bool:
    if device.type in ("cpu", "cuda", "meta", "mps") or is_compiling():
        return device.type != "mps"
    try:
        torch.zeros((), dtype=torch.float64, device=device)
    except (TypeError, RuntimeError):
        return False
    return True


def in_float64(formula: Formula) -> Formula:
    """Run a formula on float64 copies of its tensors and distributions, and answer in the dtype of the first."""

    @functools.wraps(formula)
    def widened(*arguments: Any, **options: Any) -> Any:
        dtype = first_tensor(arguments).dtype
        result = formula(*[_converted(argument, _wide) for argument in arguments], **options)
        return _converted(result, lambda x: x.to(dtype) if x.is_floating_point() else x)

    return uses_float64(cast(Formula, widened))


def uses_float64(kernel: Formula) -> Formula:
    """For a kernel that takes only some of its steps in float64, and gets its arguments as they are."""

    @functools.wraps(kernel)
    def placed(*arguments: Any, **options: Any) -> Any:
        like = first_tensor(arguments)
        if like.is_cpu or has_float64(like.device):
            return kernel(*arguments, **options)
        result = kernel(*[_on_cpu(argument) for argument in arguments], **options)
        return _converted(result, lambda x: x.to(like.device))

    return cast(Formula, placed)


def matmul(first: Tensor, second: Tensor) -> Tensor:
    """`first @ second` with all the digits of its dtype, even where TF32 is allowed, which would keep three."""
    if first.dtype is torch.float32 and _rounds_products(first.is_cpu) and has_float64(first.device):
        return (_wide(first) @ _wide(second)).float()
    return first @ second


def _rounds_products(on_cpu: bool) -> bool:
    if not hasattr(torch._C, "_get_fp32_precision_getter"):  # Before torch 2.9.
        return torch.get_float32_matmul_precision() != "highest"
    return torch._C._get_fp32_precision_getter("mkldnn" if on_cpu else "cuda", "matmul") in ("tf32", "bf16")


_rounds_products._dynamo_marked_constant = True  # type: ignore[attr-defined]  # The compiler guards on TF32.


def first_tensor(arguments: tuple[Any, ...]) -> Tensor:
    for argument in arguments:
        if isinstance(argument, Tensor):
            return argument
        if isinstance(argument, Node):
            return argument._reference()  # type: ignore[attr-defined, no-any-return]
    raise TypeError("a formula that needs float64 takes a tensor or a distribution as a positional argument")


def _converted(value: Any, convert: Callable[[Tensor], Tensor], device: torch.device | None = None) -> Any:
    if isinstance(value, Tensor):
        return convert(value)
    if isinstance(value, Node):
        return value._cast(convert, device)
    return tuple(_converted(item, convert, device) for item in value) if type(value) is tuple else value


def _wide(tensor: Tensor) -> Tensor:
    if tensor.dtype is torch.float64 or not tensor.is_floating_point():
        return tensor
    values = compact(tensor)
    return tensor.double() if values is tensor else values.double().expand(tensor.shape)


def _on_cpu(value: Any) -> Any:
    if isinstance(value, Generator) and value.device != _CPU:
        seed = torch.randint(2**62, (), generator=value, device=value.device)
        return Generator().manual_seed(int(seed))
    return _converted(value, Tensor.cpu, _CPU)
