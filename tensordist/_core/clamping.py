"""Keeping samples inside their support, off the ends onto which they round. It follows from the constraint."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor
from torch.distributions import constraints

from tensordist._core.support import bounds, innermost, is_interval
from tensordist._kernels.elementary import least_positive
from tensordist._kernels.open_interval import clamp_strictly


def clamp_inside(constraint: Any, value: Tensor) -> Tensor:
    """`value` finite and strictly inside. One that is moved off a bound still follows it in gradients."""
    constraint = innermost(constraint)
    if is_interval(constraint):
        return clamp_strictly(value, *bounds(constraint))
    if isinstance(constraint, type(constraints.simplex)):
        return value.clamp(min=least_positive(value))
    if isinstance(constraint, (type(constraints.corr_cholesky), type(constraints.lower_cholesky))):
        diagonal = value.diagonal(0, -2, -1).clamp(min=torch.finfo(value.dtype).tiny)
        return value.diagonal_scatter(diagonal, 0, -2, -1)
    return value
