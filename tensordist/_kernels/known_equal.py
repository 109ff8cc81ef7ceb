"""When a KL may skip the long route that it needs only for unequal bounds or counts."""

import torch
from torch import Tensor
from torch.compiler import is_compiling

from tensordist._core.parameterized import values_are_readable


def known_equal(first: Tensor, second: Tensor) -> bool:
    """Whether two tensors are equal throughout, as far as that shows without waiting for a device."""
    if first is second:
        return True
    if is_compiling() or torch._C._are_functorch_transforms_active():
        return False
    if first.shape != second.shape:
        first, second = torch.broadcast_tensors(first, second)
    if torch._C._is_alias_of(first, second) and _layout(first) == _layout(second):  # type: ignore[attr-defined]
        return True
    return first.is_cpu and values_are_readable(first) and torch.equal(first, second)


def _layout(tensor: Tensor) -> tuple[int, list[int]]:
    strides = [stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True) if size > 1]
    return int(tensor.storage_offset()), strides
