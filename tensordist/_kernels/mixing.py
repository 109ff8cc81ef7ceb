"""What a mixture needs: a sum of probabilities in log space, and a root search."""

import math
from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn.functional import pad

from containers import needs_gradient


def log_sum_exp(terms: Tensor, dim: int) -> Tensor:
    """`torch.logsumexp`, whose own gradient is NaN where every term is -inf."""
    top = terms.detach().amax(dim, keepdim=True)
    total = (terms - top.nan_to_num(0.0, 0.0, 0.0)).exp().sum(dim)
    return total.clamp(min=0.5).log() + top.squeeze(dim)


def least_float_where(
    holds: Callable[[Tensor], Tensor], lower: Tensor, upper: Tensor, whole: bool, may_stop: bool
) -> Tensor:
    """The least float from `lower` to `upper` at which a monotone condition holds, or else `upper`.

    Bisecting floats by their rank takes at most one step for each bit, however far apart the ends are.
    `whole` says that the condition changes only at integers, and `may_stop` that values may be read.
    """
    info = torch.finfo(lower.dtype)
    integer = torch.int64 if info.bits == 64 else torch.int32

    def rank(x: Tensor) -> Tensor:
        magnitude = x.abs().view(integer)
        return torch.where(x < 0, -magnitude, magnitude)

    def ranked(position: Tensor) -> Tensor:
        magnitude = position.abs().view(lower.dtype)
        return torch.where(position < 0, -magnitude, magnitude)

    low, high = (rank(end.nan_to_num(0.0, math.inf, -math.inf)) for end in (lower, upper))
    for _ in range(info.bits):
        middle = (low & high) + ((low ^ high) >> 1)  # Their sum could overflow.
        reached = holds(ranked(middle))
        low, high = (
            torch.where(reached, low, torch.minimum(middle + 1, high)),
            torch.where(reached, middle, high),
        )
        if whole:
            low, high = rank(ranked(low).ceil()), rank(ranked(high).floor())
        if may_stop and bool((low >= high).all()):
            break
    return ranked(high)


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
    return x.nan_to_num(-math.inf).clamp(max=0.75 * math.log(torch.finfo(x.dtype).max)).exp()


def log_sum_of_runs(keys: Tensor, terms: Tensor) -> Tensor:
    """For each of the sorted `keys`, the log of the sum of `exp(terms)` over those that equal it."""
    run = pad(keys[..., 1:] != keys[..., :-1], (1, 0)).cumsum(-1)
    top = torch.full_like(terms, -math.inf).scatter_reduce(-1, run, terms.detach(), "amax").gather(-1, run)
    total = torch.zeros_like(terms).scatter_add(-1, run, (terms - top.nan_to_num(0.0, 0.0, 0.0)).exp())
    return total.gather(-1, run).clamp(min=0.5).log() + top
