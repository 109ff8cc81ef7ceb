"""What a mixture needs: a sum of probabilities in log space, and a root search."""

import math
from collections.abc import Callable

import torch
from torch import Tensor
from torch.compiler import is_compiling
from torch.nn.functional import pad

from containers import is_free_to_read, is_traced, needs_gradient
from tensordist._kernels.chunked import chunk_size
from tensordist._kernels.clamping import clamp


def log_sum_exp(terms: Tensor, dim: int) -> Tensor:
    """`torch.logsumexp`, whose own gradient is NaN where every term is -inf."""
    top = terms.detach().amax(dim, keepdim=True)
    total = (terms - top.nan_to_num(0.0, 0.0, 0.0)).exp().sum(dim)
    return clamp(total, min=0.5).log() + top.squeeze(dim)


def least_float_where(holds: Callable[[Tensor], Tensor], lower: Tensor, upper: Tensor, whole: bool) -> Tensor:
    """The least float from `lower` to `upper` at which a monotone condition holds, or else `upper`.

    Searching floats by their rank takes at most one step for each bit, however far apart the ends are.
    `holds` must broadcast over a leading dimension. `whole` says that it changes only at integers.
    """
    low, high = (_rank(end.nan_to_num(0.0, math.inf, -math.inf)) for end in (lower, upper))
    if not is_free_to_read(lower):
        return _ranked(_digit_by_digit(holds, low, high))
    for _ in range(torch.iinfo(low.dtype).bits):
        middle = (low & high) + ((low ^ high) >> 1)  # Their sum could overflow.
        reached = holds(_ranked(middle))
        low, high = (
            torch.where(reached, low, torch.minimum(middle + 1, high)),
            torch.where(reached, middle, high),
        )
        if whole:
            low, high = _rank(_ranked(low).ceil()), _rank(_ranked(high).floor())
        if (low >= high).all():
            break
    return _ranked(high)


def _digit_by_digit(holds: Callable[[Tensor], Tensor], low: Tensor, high: Tensor) -> Tensor:
    """The search in a fixed number of steps. Each tries every value of the rank's next few bits at once."""
    info, width = torch.iinfo(low.dtype), 2
    if not is_traced():  # A small batch leaves room for wider digits.
        width = next((bits for bits in (4, 2) if low.numel() << bits <= chunk_size(low.device)), 1)
    digits = torch.arange(2**width - 1, dtype=low.dtype, device=low.device).view(-1, *(1,) * low.ndim)
    found = torch.full_like(low, info.min)
    for shift in range(info.bits - width, -1, -width):
        last = (found ^ (digits << shift)) | (2**shift - 1)  # The highest rank that has each digit.
        reached = holds(_ranked(clamp(last, low, high))) & (last >= low) | (last >= high)
        found = found ^ ((reached.cumsum(0) == 0).sum(0, dtype=low.dtype) << shift)
    return found


def _rank(x: Tensor) -> Tensor:
    magnitude = _reinterpreted(x.abs(), torch.int64 if x.dtype is torch.float64 else torch.int32)
    return torch.where(x < 0, -magnitude, magnitude)


def _ranked(rank: Tensor) -> Tensor:
    magnitude = _reinterpreted(rank.abs(), torch.float64 if rank.dtype is torch.int64 else torch.float32)
    return torch.where(rank < 0, -magnitude, magnitude)


def _reinterpreted(x: Tensor, dtype: torch.dtype) -> Tensor:
    # `jit.trace` takes the dtype of a view for a size.
    return torch.view_copy(x, dtype) if not is_compiling() and torch._C._is_tracing() else x.view(dtype)


def following_root(
    function: Callable[[Tensor], Tensor], root: Tensor, slope: Tensor, is_lost: Tensor | None = None
) -> Tensor:
    """`root`, with the first two derivatives that keep `function` constant there. They are NaN where it `is_lost`."""
    # Newton steps of length zero. Each makes one more order of derivatives right.
    for _ in range(2):
        level = function(root)
        if not needs_gradient(level):
            return root
        step = (level - level.detach()) / slope
        root = root - step
    if is_lost is None:
        return root
    return root + torch.where(is_lost, torch.where(is_lost, 0 * step, 1.0).sqrt(), 0.0)


def bounded_exp(x: Tensor) -> Tensor:
    """`exp`, with room below overflow for the products of a backward pass, and with 0 for NaN."""
    return clamp(x.nan_to_num(-math.inf), max=0.75 * math.log(torch.finfo(x.dtype).max)).exp()


def log_sum_of_runs(keys: Tensor, terms: Tensor) -> Tensor:
    """For each of the sorted `keys`, the log of the sum of `exp(terms)` over those that equal it."""
    run = pad(keys[..., 1:] != keys[..., :-1], (1, 0)).cumsum(-1)
    top = torch.full_like(terms, -math.inf).scatter_reduce(-1, run, terms.detach(), "amax").gather(-1, run)
    total = torch.zeros_like(terms).scatter_add(-1, run, (terms - top.nan_to_num(0.0, 0.0, 0.0)).exp())
    return clamp(total.gather(-1, run), min=0.5).log() + top
