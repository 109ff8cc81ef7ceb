"""Values that are no tensors, which have 16 digits whatever the distribution's dtype."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_compiling

from containers import as_tensor, is_free_to_read, is_readable, unbroadcast
from tensordist._kernels.devices import moved, tensor_on
from tensordist._kernels.precision import has_float64, working_dtype


def as_point(d: Any, value: Any) -> Tensor:
    """`value` in the working dtype of `d`, or in float64 if that dtype would spoil it.

    What spoils a value is overflow, or losing its distance to a whole number, as 1 - 1e-10 and 1e-60 would.
    """
    like = d._reference()
    dtype = working_dtype(like.dtype)
    device = like.device
    if is_compiling() or _is_safe_number(value):
        return tensor_on(device, value, dtype)
    wide = as_tensor(value, f"{type(d).__name__}: the value", torch.float64, torch.device("cpu"))
    narrow = wide.to(dtype, copy=True)
    if dtype is torch.float64 or not is_readable(wide) or not has_float64(device):
        return moved(narrow, device)
    error = (wide - narrow).abs()
    spoiled = error > torch.maximum(1e-5 * (wide - wide.round()).abs(), 3e-16 * wide.abs())
    if not spoiled.any():
        return moved(narrow, device)
    spoiled, wide, narrow = (moved(x, device) for x in (spoiled, wide, narrow))
    # A bound such as 0.999 was rounded too, and a value on it must stay there.
    for _, tensor in d._tensors():
        if tensor.dtype is dtype:
            spoiled = spoiled & ~(
                torch.isin(narrow, unbroadcast(tensor.detach())) & (narrow != narrow.round())
            )
    return narrow if is_free_to_read(spoiled) and not spoiled.any() else torch.where(spoiled, wide, narrow)


def _is_safe_number(value: Any) -> bool:
    return type(value) in (int, float) and (
        1e-30 < abs(value) < 0.99 or (abs(value) < 2**20 and not value % 0.5)
    )
