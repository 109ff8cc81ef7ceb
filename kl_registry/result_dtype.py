"""The dtype of a log-probability, an entropy or a divergence, which the caller or autocast may choose."""

import torch
from torch import Tensor

_HALF = (torch.float16, torch.bfloat16)


def may_autocast() -> bool:
    return torch._C._is_any_autocast_enabled() or torch.is_autocast_enabled("mps")


def autocast_dtype(device: torch.device) -> torch.dtype | None:
    """That of products of matrices on this device, if autocast is on for it."""
    if may_autocast() and device.type != "meta" and torch.is_autocast_enabled(device.type):
        return torch.get_autocast_dtype(device.type)
    return None


def check_dtype(dtype: object) -> None:
    if dtype not in (None, torch.float32, torch.float64, *_HALF):
        raise TypeError(f"dtype must be torch.float64, float32, float16 or bfloat16, got {dtype!r}")


def result_dtype(own: torch.dtype, like: Tensor) -> torch.dtype:
    """Autocast keeps a loss on the device of `like` out of half precision."""
    return torch.float32 if own in _HALF and autocast_dtype(like.device) else own
