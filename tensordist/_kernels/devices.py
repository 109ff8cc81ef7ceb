"""Getting numbers onto a device without a copy, for which the host would wait, and which no CUDA graph takes."""

import functools
from typing import Any

import torch
from torch import Tensor

from containers import is_recorded, is_traced
from tensordist._kernels.precision import has_float64


def moved(tensor: Tensor, device: torch.device) -> Tensor:
    """`tensor.to(device)`. A 0-d CPU tensor travels as the argument of a kernel."""
    if tensor.ndim or not tensor.is_cpu or device.type == "cpu":
        return tensor.to(device)
    if tensor.dtype is torch.float64 and not has_float64(device):
        tensor = tensor.float()
    return torch.ones((), dtype=tensor.dtype, device=device) * tensor


def tensor_on(device: torch.device, numbers: Any, dtype: torch.dtype | None = None) -> Tensor:
    """`torch.tensor(numbers)` on the device, where a single number needs no copy."""
    if device.type == "cpu" or is_recorded():
        return torch.tensor(numbers, dtype=dtype, device=device)
    return moved(torch.tensor(numbers, dtype=dtype, device="cpu"), device)


def constant_table(values: tuple[float, ...], like: Tensor, dtype: torch.dtype | None = None) -> Tensor:
    """`values` on the device of `like`, and by default in its dtype. Only the first call copies them there.

    The tensor is shared between calls, so do not write to it.
    """
    if is_traced():  # A tracer's tensors must not outlive it, and a fake one does not mix with real ones.
        return torch.tensor(values, dtype=dtype or like.dtype, device=like.device)
    return _kept_table(values, dtype or like.dtype, like.device)


@functools.cache  # None is ever dropped, as a CUDA graph may hold its address.
def _kept_table(values: tuple[float, ...], dtype: torch.dtype, device: torch.device) -> Tensor:
    with torch.inference_mode(False):  # Autograd could not save a tensor that was made under that mode.
        return torch.tensor(values, dtype=dtype, device=device)


def counts_to(last: Tensor, dtype: torch.dtype | None = None) -> Tensor:
    """0, 1, ... up to the largest of `last`. It does wait for the device, but a trace follows its values."""
    stop: Any = last.detach().max().long() + 1
    return torch.arange(stop, dtype=dtype, device=last.device)
