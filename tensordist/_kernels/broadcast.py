"""Saving work on parameters that are broadcast or shared."""

import torch
from torch import Tensor

from containers import is_free_to_read, is_traced, needs_gradient, unbroadcast


def compact(tensor: Tensor, event_rank: int = 0) -> Tensor:
    """A large broadcast parameter cut back to the values that it really has, unless its rows need gradients."""
    if is_traced() or tensor.numel() < 4096 or needs_gradient(tensor):
        return tensor
    return unbroadcast(tensor, event_rank)


def known_equal(first: Tensor, second: Tensor) -> bool:
    """Whether two tensors are equal throughout, as far as that shows without waiting for a device."""
    if first is second:
        return True
    if is_traced():
        return False
    if first.shape != second.shape:
        first, second = torch.broadcast_tensors(first, second)
    if first.untyped_storage() is second.untyped_storage() and _layout(first) == _layout(second):
        return True
    return is_free_to_read(first) and torch.equal(first, second)


def _layout(tensor: Tensor) -> tuple[int, list[int]]:
    strides = [stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True) if size > 1]
    return int(tensor.storage_offset()), strides
