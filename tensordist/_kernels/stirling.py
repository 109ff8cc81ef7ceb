"""The pieces that are left of lgamma and digamma once their large terms have cancelled on paper.

A log-probability such as `k * log(rate) - rate - lgamma(k + 1)` is a small difference of terms of size `k log k`, so
float32 has no digit of it left at k = 1e7. Written with these functions, every term is of the size of the
result. All of them compute in the dtype they are given, which must be float32 or float64.
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from tensordist._kernels.clamping import clamp
from tensordist._kernels.elementary import HALF_LOG_TWO_PI

# Stirling's series: the coefficients of 1/x, 1/x^3, 1/x^5, ...
STIRLING_SERIES = (1 / 12, -1 / 360, 1 / 1260, -1 / 1680, 1 / 1188, -691 / 360360, 1 / 156)
_DIGAMMA_SERIES = tuple(-(2 * k + 1) * c for k, c in enumerate(STIRLING_SERIES))
# 2 (atanh(v) - v) / v^3, in powers of v^2.
_ATANH_SERIES = tuple(2 / (2 * k + 3) for k in range(10))


def polynomial(x: Tensor, coefficients: Sequence[float]) -> Tensor:
    """`c[0] + c[1] x + c[2] x^2 + ...`, of degree one or more."""
    total = (x * coefficients[-1]).add_(coefficients[-2])
    for coefficient in coefficients[-3::-1]:
        total = (total * x).add_(coefficient)
    return total


def _series_start_and_length(x: Tensor) -> tuple[float, int]:
    return (10.0, 7) if x.dtype == torch.float64 else (4.0, 3)


def stirling_remainder(x: Tensor) -> Tensor:
    """`lgamma(x) - ((x - 1/2) log(x) - x + log(2 pi) / 2)` for x > 0, which falls like `1 / (12 x)`.

    It is also what `lgamma(x + 1)` has beyond `x log(x) - x + log(2 pi x) / 2`.
    """
    start, length = _series_start_and_length(x)
    is_small = x < start
    small, inverse = clamp(x, max=start + 1), clamp(x, min=start - 1).reciprocal()
    direct = torch.addcmul(small.lgamma() + small, small - 0.5, small.log(), value=-1) - HALF_LOG_TWO_PI
    return torch.where(is_small, direct, inverse * polynomial(inverse * inverse, STIRLING_SERIES[:length]))


def digamma_remainder(x: Tensor) -> Tensor:
    """`digamma(x) - log(x) + 1 / (2 x)` for x > 0: the derivative of `stirling_remainder`."""
    start, length = _series_start_and_length(x)
    inverse = x.reciprocal()
    direct = torch.add(x.digamma() - x.log(), inverse, alpha=0.5)
    square = clamp(inverse, max=1.0).square()
    return torch.where(x < start, direct, square * polynomial(square, _DIGAMMA_SERIES[: length + 1]))


def log1pmx(x: Tensor) -> Tensor:
    """`log1p(x) - x` for x >= -1, with full relative accuracy near 0."""
    near = clamp(x, -0.2, 0.2)
    v = near / (near + 2)
    square = v * v
    series = v * (square * polynomial(square, _ATANH_SERIES[: 5 if x.dtype == torch.float64 else 2]) - near)
    return torch.where(x.abs() < 0.1, series, x.log1p() - x)


def log_ratio(x: Tensor, y: Tensor) -> Tensor:
    """`log(x / y)` for positive x and y. The ratio can overflow, and the two logs can cancel."""
    return 2 * torch.log(x.sqrt() / y.sqrt())


def deviance(x: Tensor, mean: Tensor, difference: Tensor | None = None) -> Tensor:
    """`x log(x / mean) + mean - x` for finite x, mean >= 0: never negative, and accurate where they meet.

    It is `mean` at x = 0, and infinite where only `mean` is 0; gradients are finite at both. Pass
    `difference` where `x - mean` is known better than the subtraction gives it.
    """
    if difference is None:
        difference = x - mean
    has_zero = torch.minimum(x, mean) == 0
    at_zero = torch.where(x == 0, mean, math.inf)
    x, mean = torch.where(has_zero, 1.0, x), torch.where(has_zero, 1.0, mean)
    v = torch.where(has_zero, 0.0, difference) / (x + mean)
    square = v * v
    odd_terms = square * polynomial(square, _ATANH_SERIES[: 10 if v.dtype == torch.float64 else 4])
    near = v * torch.addcmul(difference, x, odd_terms)
    far = x * log_ratio(x, mean) - difference
    return torch.where(has_zero, at_zero, torch.where(square < 0.0625, near, far))


def beta_remainder(a: Tensor, b: Tensor) -> Tensor:
    """`log B(a, b) - a log(a / n) - b log(b / n)` with n = a + b, which is only of the size of `log(n)`."""
    sizes = torch.stack(torch.broadcast_tensors(a, b, a + b))
    of_a, of_b, of_total = torch.add(stirling_remainder(sizes), sizes.log(), alpha=-0.5).unbind()
    return of_a + of_b - of_total + HALF_LOG_TWO_PI


def log_beta(a: Tensor, b: Tensor) -> Tensor:
    """`lgamma(a) + lgamma(b) - lgamma(a + b)` for a, b > 0, however unequal."""
    is_ordered = a < b
    low, high = torch.where(is_ordered, a, b), torch.where(is_ordered, b, a)
    return beta_remainder(a, b) + low * log_ratio(low, high) - (a + b) * torch.log1p(low / high)


def log_gamma_kernel(a: Tensor, x: Tensor) -> Tensor:
    """`log(x^a exp(-x) / Gamma(a))` for a > 0 and finite x >= 0: the density of a gamma variable's log."""
    return 0.5 * a.log() - HALF_LOG_TWO_PI - stirling_remainder(a) - deviance(a, x)


def log_beta_kernel(a: Tensor, b: Tensor, x: Tensor, y: Tensor) -> Tensor:
    """`log(x^a y^b / B(a, b))` for a, b > 0 and y = 1 - x: the density of the logit of a beta variable."""
    total, excess = a + b, a * y - b * x
    return -(deviance(a, total * x, excess) + deviance(b, total * y, -excess) + beta_remainder(a, b))
