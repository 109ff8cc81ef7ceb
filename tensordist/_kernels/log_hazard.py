"""The tails of a law whose survival function is exp(-hazard), where the hazard may leave the floats."""

import math

import torch
from torch import Tensor

from tensordist._kernels.elementary import log1mexp

# Below the first, 1 - exp(-hazard) rounds to the hazard. Above the second, exp(-hazard) rounds to 0.
_NEGLIGIBLE, _CERTAIN = -40.0, 8.0


def largest_exponent(like: Tensor) -> float:
    """A cap for the argument of exp. Clamping after an overflow is too late: the gradient is already NaN."""
    return math.log(torch.finfo(like.dtype).max) - 1e-3


def largest_growth(like: Tensor) -> float:
    """A cap for the argument of expm1, such that log1p undoes it: torch 2.6's is infinite from 1e38 or 1e307."""
    return largest_exponent(like) - 3


def log_survival_at_log_hazard(log_hazard: Tensor) -> Tensor:
    """`-exp(log_hazard)`, with a zero gradient where it overflows."""
    cap = largest_exponent(log_hazard)
    return -log_hazard.clamp(max=cap).exp().masked_fill(log_hazard > cap, math.inf)


def log_cdf_at_log_hazard(log_hazard: Tensor, hazard: Tensor | None = None) -> Tensor:
    """`log(1 - exp(-hazard))`, finite after the hazard underflows. Pass `hazard` if it has more digits."""
    negligible = log_hazard < _NEGLIGIBLE
    if hazard is None:
        hazard = log_hazard.clamp(max=_CERTAIN).exp()
    return torch.where(negligible, log_hazard, log1mexp(-hazard.masked_fill(negligible, 1)))


def log_hazard_at_log_cdf(log_cdf: Tensor) -> Tensor:
    """`log(-log(1 - exp(log_cdf)))` for a cdf below 1: the inverse of `log_cdf_at_log_hazard`."""
    negligible = log_cdf < _NEGLIGIBLE
    return torch.where(negligible, log_cdf, torch.log(-log1mexp(log_cdf.masked_fill(negligible, -1))))
