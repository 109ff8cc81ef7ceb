"""Supports as Pyro's automatic guides and samplers need them: with a bijection, or an error."""

from __future__ import annotations

import copy
from typing import Any

import torch
from torch import Tensor
from torch.distributions import Transform, biject_to, constraints, transform_to
from torch.nn.functional import logsigmoid

from tensordist._core import IntervalWithAtoms, TensorDistribution
from tensordist._core.broadcasting import unexpanded
from tensordist._core.support import bounds, innermost
from tensordist._kernels.clamping import clamp


class _NoDensity(constraints.Constraint):
    def __init__(self, support: Any, family: str) -> None:
        self.support, self.family, self.event_dim = support, family, support.event_dim

    def check(self, value: Tensor) -> Any:
        return self.support.check(value)

    def __repr__(self) -> str:
        return repr(self.support)


class _Range(constraints.interval):
    """An interval whose ends may be infinite in some rows."""


class _OntoRange(Transform):
    """A sigmoid between two finite ends, an exponential away from one, and otherwise the identity."""

    domain = constraints.real
    bijective = True
    sign = 1

    def __init__(self, ends: _Range, lower: Tensor, upper: Tensor) -> None:
        super().__init__()
        self.codomain = ends
        self.has_lower, self.has_upper = lower.isfinite(), upper.isfinite()
        self.closed, self.half_open = self.has_lower & self.has_upper, self.has_lower ^ self.has_upper
        self.lower, self.upper = lower.where(self.has_lower, 0.0), upper.where(self.has_upper, 0.0)
        self.width = torch.where(self.closed, self.upper - self.lower, 1.0)

    def with_cache(self, cache_size: int = 1) -> Transform:
        """Pyro's messenger guides ask for this."""
        cached = copy.copy(self)
        Transform.__init__(cached, cache_size)
        return cached

    def _exponent(self, x: Tensor) -> Tensor:
        return torch.where(self.half_open, torch.where(self.has_lower, x, -x), 0.0)

    def _call(self, x: Tensor) -> Tensor:
        gap, between = self._exponent(x).exp(), (self.lower + self.width * x.sigmoid()).minimum(self.upper)
        one_sided = torch.where(self.has_lower, self.lower + gap, self.upper - gap)
        return torch.where(self.closed, between, torch.where(self.half_open, one_sided, x))

    def _inverse(self, y: Tensor) -> Tensor:
        tiny = torch.finfo(y.dtype).tiny
        above = clamp(torch.where(self.has_lower, y - self.lower, 1.0), min=tiny).log()
        below = clamp(torch.where(self.has_upper, self.upper - y, 1.0), min=tiny).log()
        return torch.where(self.has_lower | self.has_upper, above - below, y)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return torch.where(self.closed, self.width.log() + logsigmoid(x) + logsigmoid(-x), self._exponent(x))


def _onto_range(ends: _Range) -> Transform:
    lower, upper = ends.lower_bound, ends.upper_bound
    like = lower if isinstance(lower, Tensor) else torch.as_tensor(upper)
    return _OntoRange(
        ends, *(torch.as_tensor(x, dtype=like.dtype, device=like.device) for x in (lower, upper))
    )


def _refuse(support: _NoDensity) -> Transform:
    raise NotImplementedError(
        f"{support.family} has no density over its support, so automatic guides and HMC cannot infer a "
        "latent site of it; write a guide for the site, or observe it"
    )


for _registry in (biject_to, transform_to):
    _registry.register(_Range, _onto_range)
    _registry.register(_NoDensity, _refuse)


def _family_without_density(distribution: TensorDistribution) -> str | None:
    """A sampler would explore another distribution in its place, without noticing."""
    if inner := next(filter(None, map(_family_without_density, distribution._components())), None):
        return inner
    is_lacking = not distribution._has_density or isinstance(distribution._support, IntervalWithAtoms)
    return type(distribution).__name__ if is_lacking else None


def support_for_pyro(distribution: TensorDistribution) -> Any:
    support = distribution.support
    if support is None or support.is_discrete:
        return support
    if family := _family_without_density(distribution):
        return _NoDensity(support, family)
    ends = bounds(innermost(support))
    if not any(isinstance(end, Tensor) for end in ends):
        return support
    # A guide keeps the first support that it sees, so bounds expanded by a plate would fix its size.
    lower, upper = (unexpanded(end) if isinstance(end, Tensor) else end for end in ends)
    scalar = _Range(lower, upper)  # type: ignore[no-untyped-call]
    return constraints.independent(scalar, support.event_dim) if support.event_dim else scalar
