"""Constraints that torch lacks, and the maps onto them."""

import math
from typing import Any

import torch
from torch import Tensor
from torch.distributions import Transform, biject_to, constraints, transform_to


class _Sphere(constraints.Constraint):
    """Vectors of length 1, within the rounding of their dtype or of float32."""

    event_dim = 1

    def check(self, value: Tensor) -> Tensor:
        slack = max(1e-5, 2 * torch.finfo(value.dtype).eps) if value.is_floating_point() else 0
        length = torch.linalg.vector_norm(
            value.detach().to(torch.promote_types(value.dtype, torch.float32)), dim=-1
        )
        return (length - 1).abs() <= slack  # type: ignore[no-any-return]


class _OrderedVector(constraints.Constraint):
    """Vectors of finite numbers that rise."""

    event_dim = 1

    def check(self, value: Tensor) -> Tensor:
        return (value[..., 1:] > value[..., :-1]).all(-1) & value.isfinite().all(-1)


class Rankings(constraints.Constraint):
    """Vectors of distinct integers from 0 to `upper_bound`."""

    is_discrete, event_dim, lower_bound = True, 1, 0

    def __init__(self, upper_bound: int) -> None:
        self.upper_bound = upper_bound

    def check(self, value: Tensor) -> Tensor:
        ordered = value.sort(-1).values
        is_class = (value >= 0) & (value <= self.upper_bound) & (value % 1 == 0)
        return is_class.all(-1) & (ordered[..., 1:] > ordered[..., :-1]).all(-1)

    def __repr__(self) -> str:
        return f"Rankings(upper_bound={self.upper_bound})"


sphere, ordered_vector = _Sphere(), _OrderedVector()
integer: Any = type(constraints.nonnegative_integer)(-math.inf)


class _Normalise(Transform):
    domain, codomain = constraints.real_vector, sphere

    def _call(self, x: Tensor) -> Tensor:
        return x / torch.linalg.vector_norm(x, dim=-1, keepdim=True)  # type: ignore[no-any-return]

    def _inverse(self, y: Tensor) -> Tensor:
        return y


class _Accumulate(Transform):
    """From the first entry and the logs of the steps."""

    domain, codomain, bijective = constraints.real_vector, ordered_vector, True

    def _call(self, x: Tensor) -> Tensor:
        return torch.cat((x[..., :1], x[..., 1:].exp()), -1).cumsum(-1)

    def _inverse(self, y: Tensor) -> Tensor:
        return torch.cat((y[..., :1], y.diff(dim=-1).log()), -1)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return x[..., 1:].sum(-1)


transform_to.register(sphere, lambda _: _Normalise())
for _registry in (biject_to, transform_to):
    _registry.register(ordered_vector, lambda _: _Accumulate())
