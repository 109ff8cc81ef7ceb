"""Keeping values off the ends of an interval, where a log-probability is not finite."""

import math
from typing import Any

import torch
from torch import Tensor

from containers import needs_gradient
from tensordist._kernels.broadcast import compact
from tensordist._kernels.clamping import clamp
from tensordist._kernels.elementary import least_positive, straight_through


def clamp_strictly(value: Tensor, lower: Any, upper: Any) -> Tensor:
    """`value` finite and strictly inside. One that is moved off a bound still follows it in gradients."""
    return clamp_between(value, _next_inside(lower, 1, value), _next_inside(upper, -1, value))


def clamp_between(value: Tensor, lower: Any, upper: Any) -> Tensor:
    """`clamp`, where one end may be a number and the other a tensor."""
    if isinstance(lower, Tensor) == isinstance(upper, Tensor):
        return clamp(value, lower, upper)
    return clamp(clamp(value, min=lower), max=upper)


def with_sigmoid_slope(point: Tensor, logit: Tensor, low: Tensor | float, high: Tensor | float) -> Tensor:
    """`point`, which is `sigmoid(logit)` of the way from low to high, with the derivatives of that.

    torch's sigmoid and tanh lose their slopes as they round to 1. The gap to the nearer end keeps it.
    """
    if not needs_gradient(point):
        return point
    is_low = logit < 0
    gap = (high - low) * torch.where(is_low, logit, -logit).sigmoid()
    return straight_through(point, torch.where(is_low, low + gap, high - gap))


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
    step = clamp(end.detach().abs() * (0.51 * info.eps), least, info.max)
    return clamp(torch.add(end, step, alpha=way), -info.max, info.max)
