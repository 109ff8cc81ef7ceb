"""The tails of the inverse Gaussian distribution, through Mills' ratio R(u) = Φ(-u) / φ(u), in float64."""

import math

import torch
from torch import Tensor

from tensordist._kernels.clamping import clamp
from tensordist._kernels.elementary import HALF_LOG_TWO_PI, log1mexp
from tensordist._kernels.normal import SQRT_HALF
from tensordist._kernels.quadrature import gauss_legendre
from tensordist._kernels.stirling import polynomial

# u**2 (1 - u R(u)), in powers of 1 / u**2.
_SLOPE_SERIES = tuple((-1) ** n * math.prod(range(1, 2 * n + 2, 2)) for n in range(9))
_SERIES_START, _CLOSE = 25.0, 0.02


def _mills_ratio(u: Tensor) -> Tensor:
    return math.sqrt(math.pi / 2) * torch.special.erfcx(u * SQRT_HALF)  # type: ignore[no-any-return]


def _log_fall(start: Tensor, gap: Tensor) -> Tensor:
    """`log(R(start) - R(start + gap))`. Where the two are close, it is the integral of 1 - u R(u)."""
    unit = clamp(start, min=1)
    is_close = gap < _CLOSE * unit
    nodes, weights = gauss_legendre(4, start)
    u = start.unsqueeze(-1) + torch.where(is_close, gap, 0.0).unsqueeze(-1) * nodes
    near, far, size = clamp(u, max=2 * _SERIES_START), clamp(u, min=_SERIES_START / 2), unit.unsqueeze(-1)
    series = polynomial(far**-2, _SLOPE_SERIES) * (size / far).square()
    slopes = torch.where(
        u < _SERIES_START, (1 - near * _mills_ratio(near)) * clamp(size, max=50).square(), series
    )
    close = (slopes * weights).sum(-1).log() + gap.log() - 2 * unit.log()
    apart = _mills_ratio(start) - _mills_ratio(start + torch.where(is_close, unit, gap))
    return torch.where(is_close, close, apart.log())


def inverse_gaussian_log_tail(loc: Tensor, concentration: Tensor, value: Tensor, upper: bool) -> Tensor:
    root = concentration.sqrt() / value.sqrt()
    excess = clamp((value - loc) / loc * root, -1e150, 1e150)
    log_height, is_above = -excess.square() / 2 - HALF_LOG_TWO_PI, excess > -_CLOSE / 2
    above = _log_fall(torch.where(is_above, excess, 0.0), 2 * root)
    start = torch.where(is_above, 0.0, excess)
    below = (_mills_ratio(-start) + _mills_ratio(start + 2 * root)).log()
    log_tail = log_height + torch.where(is_above, above, below)
    return torch.where(is_above if upper else ~is_above, log_tail, log1mexp(log_tail))
