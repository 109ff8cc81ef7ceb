"""Keeping samples inside their support, off the ends onto which they round. It follows from the constraint."""

from __future__ import annotations

import math
from typing import Any

import torch
from torch import Tensor
from torch.distributions import constraints

from tensordist._core.support import bounds, innermost, is_interval
from tensordist._kernels.broadcast import compact
from tensordist._kernels.elementary import least_positive


def clamp_inside(constraint: Any, value: Tensor) -> Tensor:
    """`value` finite and strictly inside. One that is moved off a bound still follows it in gradients."""
    constraint = innermost(constraint)
    if is_interval(constraint):
        lower, upper = bounds(constraint)
        return clamp_between(value, _next_inside(lower, 1, value), _next_inside(upper, -1, value))
    if isinstance(constraint, type(constraints.simplex)):
        return value.clamp(min=least_positive(value))
    if isinstance(constraint, (type(constraints.corr_cholesky), type(constraints.lower_cholesky))):
        diagonal = value.diagonal(0, -2, -1).clamp(min=torch.finfo(value.dtype).tiny)
        return value.diagonal_scatter(diagonal, 0, -2, -1)
    return value


def clamp_between(value: Tensor, lower: Any, upper: Any) -> Tensor:
    """`clamp`, where one end may be a number and the other a tensor."""
    if isinstance(lower, Tensor) == isinstance(upper, Tensor):
        return value.clamp(lower, upper)
    return value.clamp(min=lower).clamp(max=upper)


def _next_inside(end: Any, way: int, like: Tensor) -> Any:
    """The next float from `end`. Beside 0 it is a normal one, or the gradient of a log would overflow."""
    info, least = torch.finfo(like.dtype), least_positive(like)
    if not isinstance(end, Tensor):
        return (
            math.copysign(info.max, end)
            if math.isinf(end)
            else end + way * max(abs(end) * 0.51 * info.eps, least)
        )
    end = compact(end).to(like.dtype)
    step = (end.detach().abs() * (0.51 * info.eps)).clamp(least, info.max)
    return torch.add(end, step, alpha=way).clamp(-info.max, info.max)
