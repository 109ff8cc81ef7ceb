"""The distribution on [0, 1] whose density falls like exp(-rate * y), for rates >= 0.

Every closed form is 0 / 0 at rate 0, and has lost its digits well before, so small rates take a series.
"""

import torch
from torch import Tensor

from tensordist._kernels.clamping import clamp
from tensordist._kernels.elementary import log_add_exp, safe_log, straight_through
from tensordist._kernels.stirling import polynomial

_SERIES_END = 0.5
# log(sinh(rate / 2) / (rate / 2)) / rate^2, in powers of rate^2, and what its two derivatives have instead.
_SERIES = (
    1 / 24,
    -1 / 2880,
    1 / 181440,
    -1 / 9676800,
    1 / 479001600,
    -691 / 15692092416000,
    1 / 1046139494400,
)
_FIRST = tuple((2 * n + 2) * c for n, c in enumerate(_SERIES))
_SECOND = tuple((2 * n + 1) * c for n, c in enumerate(_FIRST))


def _series(rate: Tensor, coefficients: tuple[float, ...]) -> Tensor:
    return polynomial(rate * rate, coefficients if rate.dtype == torch.float64 else coefficients[:4])


def _regimes(rate: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    return rate < _SERIES_END, clamp(rate, max=2 * _SERIES_END), clamp(rate, min=_SERIES_END / 2)


def log_peak(rate: Tensor) -> Tensor:
    """The log density at 0, `log(rate / (1 - exp(-rate)))`."""
    is_small, small, large = _regimes(rate)
    series = small * (0.5 - small * _series(small, _SERIES))
    return torch.where(is_small, series, torch.log(large / (1 - torch.exp(-large))))


def mean(rate: Tensor) -> Tensor:
    is_small, small, large = _regimes(rate)
    closed = large.reciprocal() + torch.exp(-large) / torch.expm1(-large)
    return torch.where(is_small, 0.5 - small * _series(small, _FIRST), closed)


def stddev(rate: Tensor) -> Tensor:
    is_small, small, large = _regimes(rate)
    cut = large * torch.exp(-large / 2) / torch.expm1(-large)
    return torch.where(is_small, _series(small, _SECOND).sqrt(), (1 - cut * cut).sqrt() / large)


def entropy(rate: Tensor) -> Tensor:
    is_small, small, large = _regimes(rate)
    series = small * small * (_series(small, _SERIES) - _series(small, _FIRST))
    return torch.where(is_small, series, large * mean(large) - log_peak(large))


def quantile(slope: Tensor, level: Tensor) -> Tensor:
    """`log1p(level * expm1(slope)) / slope`: the quantile of the density exp(slope * x), rising or not."""
    is_small = slope.abs() < (2e-3 if slope.dtype == torch.float64 else 0.1)
    small, large = clamp(slope, -1, 1), slope.masked_fill(is_small, 1)
    spread = level * (1 - level)
    series = level + spread * small * (0.5 + small * ((1 - 2 * level) / 6 + small * (1 - 6 * spread) / 24))
    closed = log_add_exp(torch.log1p(-level), safe_log(level) + large) / large
    value = torch.where(is_small, series, closed)
    return straight_through(clamp(value, 0, 1), value)
