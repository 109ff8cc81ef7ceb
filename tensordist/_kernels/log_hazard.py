"""The tails of a distribution whose survival function is exp(-hazard), where the hazard may leave the floats."""

import math

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

from tensordist._kernels.clamping import clamp
from tensordist._kernels.elementary import capped_exp, largest_exponent, log1mexp
from tensordist._kernels.near_zero import log1p_over
from tensordist._kernels.precision import uses_float64

# Below the first, 1 - exp(-hazard) rounds to the hazard. Above the second, exp(-hazard) rounds to 0.
_NEGLIGIBLE, _CERTAIN = -40.0, 8.0


def largest_growth(like: Tensor) -> float:
    """A cap for the argument of expm1, such that log1p undoes it: torch 2.6's is infinite from 1e38 or 1e307."""
    return largest_exponent(like.dtype) - 3


def log_survival_at_log_hazard(log_hazard: Tensor) -> Tensor:
    """`-exp(log_hazard)`, with a zero gradient where it overflows."""
    return -capped_exp(log_hazard).masked_fill(log_hazard > largest_exponent(log_hazard.dtype), math.inf)


def log_cdf_at_log_hazard(log_hazard: Tensor, hazard: Tensor | None = None) -> Tensor:
    """`log(1 - exp(-hazard))`, finite after the hazard underflows. Pass `hazard` if it has more digits."""
    negligible = log_hazard < _NEGLIGIBLE
    if hazard is None:
        hazard = clamp(log_hazard, max=_CERTAIN).exp()
    return torch.where(negligible, log_hazard, log1mexp(-hazard.masked_fill(negligible, 1)))


def log_hazard_at_log_cdf(log_cdf: Tensor) -> Tensor:
    """`log(-log(1 - exp(log_cdf)))` for a cdf below 1: the inverse of `log_cdf_at_log_hazard`."""
    negligible = log_cdf < _NEGLIGIBLE
    return torch.where(negligible, log_cdf, torch.log(-log1mexp(log_cdf.masked_fill(negligible, -1))))


def log_hazard_at_logit(logit: Tensor) -> Tensor:
    """The same from the logit of the cdf, which keeps the upper tail too."""
    return torch.where(logit < _NEGLIGIBLE, logit, torch.log(-logsigmoid(-clamp(logit, min=_NEGLIGIBLE))))


@uses_float64
def generalized_pareto_hazard(loc: Tensor, scale: Tensor, concentration: Tensor, value: Tensor) -> Tensor:
    return log1p_over(concentration, (value.double() - loc) / scale)
