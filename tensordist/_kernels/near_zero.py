"""Elementary functions near a point where their plain forms cancel, in value or in gradient."""

import math

import torch
from torch import Tensor

from tensordist._kernels.clamping import clamp
from tensordist._kernels.stirling import log_ratio, polynomial

_EXPREL_SERIES = tuple(1 / math.factorial(n + 1) for n in range(12))
_LOG1P_SERIES = tuple((-1) ** n / (n + 1) for n in range(9))


def precise_log_ratio(x: Tensor, y: Tensor) -> Tensor:
    """`log(x / y)` for positive x and y, with all its digits however close they are."""
    near = clamp(x.detach(), 0.5 * y.detach(), 2 * y.detach())  # It cancels, so it needs no gradient.
    return torch.log1p((near - y) / y) + log_ratio(x, near)


def expm1mx(x: Tensor) -> Tensor:
    """`exp(x) - 1 - x`, which is never negative."""
    near = clamp(x, -0.2, 0.2)
    series = near * near * polynomial(near, _EXPREL_SERIES[1 : 12 if x.dtype == torch.float64 else 6])
    return torch.where(x.abs() < 0.1, series, x.expm1() - x)


def expm1_over(factor: Tensor, x: Tensor) -> Tensor:
    """`expm1(factor * x) / factor`. It is x at factor 0, and its gradient in the factor is smooth there."""
    product = factor * x
    is_small = product.abs() < 0.01
    series = polynomial(clamp(product, -1, 1), _EXPREL_SERIES[: 8 if x.dtype == torch.float64 else 4])
    return torch.where(is_small, x * series, product.expm1() / torch.where(is_small, 1.0, factor))


def log1p_over(factor: Tensor, x: Tensor) -> Tensor:
    """`log1p(factor * x) / factor`, the inverse of `expm1_over`, in the factor's dtype.

    The product is kept above -1. Near there only the digits that x has to spare are left, so it may be wider.
    """
    product = (factor * x).clamp_min_(torch.finfo(x.dtype).eps / 2 - 1)
    near = clamp(product.type_as(factor), max=1)
    is_small = near.abs() < 0.01
    series = polynomial(near, _LOG1P_SERIES[: 9 if factor.dtype == torch.float64 else 4])
    direct = product.log1p().type_as(factor) / torch.where(is_small, 1.0, factor)
    return torch.where(is_small, x.type_as(factor) * series, direct)


def magnitude(x: Tensor) -> Tensor:
    """`abs(x)` with slope 1 at 0, so that a smooth function built from it keeps its derivatives there."""
    return torch.where(x < 0, -x, x)
