"""The tails of a law whose survival function is exp(-hazard), where the hazard may leave the floats."""

import torch
from torch import Tensor

from tensordist.special._elementary import log1mexp

# Below the first, 1 - exp(-hazard) rounds to the hazard. Above the second, exp(-hazard) rounds to 0.
_NEGLIGIBLE, _CERTAIN = -40.0, 8.0


def survival_at_log_hazard(log_hazard: Tensor) -> Tensor:
    """`exp(-exp(log_hazard))`, whose plain form has a NaN gradient once the inner exp overflows."""
    return torch.exp(-log_hazard.clamp(max=_CERTAIN).exp())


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
