"""The means of the few functions that log densities are made of, under the families that have them."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from tensordist._families.elementary import Exponential, Pareto, Uniform, Weibull
from tensordist._families.gamma_beta import Gamma
from tensordist._families.gaussian import Normal
from tensordist._kernels.elementary import EULER_GAMMA
from tensordist._kernels.near_zero import expm1_over
from tensordist._kernels.stirling import log1pmx, polynomial

_UNIFORM_GAP_SERIES = tuple(-1 / (2 * n * (2 * n + 1)) for n in range(1, 9))


def uniform_log_gap(low: Tensor, high: Tensor) -> Tensor:
    """The log gap of Uniform(low, high). It is finite, and of no use, if `low` is negative."""
    inside = low >= 0
    low, high = torch.where(inside, low, 1.0), torch.where(inside, high, 2.0)
    mean, spread = (low + high) / 2, (high - low) / (high + low)
    bottom, top = low / mean, high / mean
    wide = (top * top.log() - bottom * bottom.masked_fill(bottom == 0, 1).log()) / (2 * spread) - 1
    narrow = spread.square() * polynomial(spread.square(), _UNIFORM_GAP_SERIES)
    return torch.where(spread < 0.1, narrow, wide)


# E[log x] - log E[x]. A large concentration multiplies it, so it must not be found as that difference.
LOG_GAP: dict[type, Callable[[Any], Tensor | float]] = {
    Exponential: lambda p: -EULER_GAMMA,
    Pareto: lambda p: log1pmx(-1 / p.alpha.masked_fill(p.alpha <= 1, 2)),
    Uniform: lambda p: uniform_log_gap(p.low, p.high),
    Weibull: lambda p: -EULER_GAMMA / p.concentration - torch.lgamma(1 + 1 / p.concentration),
}

# log E[exp(-(x - loc) / scale)]
LOG_MEAN_DECAY: dict[type, Callable[[Any, Tensor, Tensor], Tensor]] = {
    Exponential: lambda p, loc, scale: loc / scale - torch.log1p(1 / (p.rate * scale)),
    Gamma: lambda p, loc, scale: loc / scale - p.concentration * torch.log1p(1 / (p.rate * scale)),
    Normal: lambda p, loc, scale: (loc - p.loc) / scale + (p.scale / scale).square() / 2,
    Uniform: lambda p, loc, scale: (
        (loc - p.low) / scale + (expm1_over(-1 / scale, p._width()) / p._width()).log()
    ),
}
