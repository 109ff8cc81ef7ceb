from __future__ import annotations

import math
from typing import Any

import torch
from torch import Generator, Size, Tensor
from torch.nn.functional import logsigmoid

from kl_registry import kl_divergence
from tensordist._core import TensorDistribution, elementwise, log_prob_outside, register_kl
from tensordist._core.quantiles import ends, root_of_tail
from tensordist._core.support import atoms_of, bounds, is_atom
from tensordist._families.gaussian import Normal, TruncatedNormal
from tensordist._kernels.clamping import clamp
from tensordist._kernels.elementary import log_add_exp
from tensordist._kernels.panels import knots_within
from tensordist._kernels.precision import in_float64
from tensordist._kernels.row_chunks import is_seen, may_occur
from tensordist._wrappers._bounded import Bounded
from tensordist._wrappers._scalar_base import (
    just_below,
    larger,
    log_mass_between,
    name_of,
    range_like,
    smaller,
)
from tensordist._wrappers._univariate_kl import can_integrate_kl, integrated_kl

# A log density is the difference of two numbers of this size at most, which leaves five decimals in float64.
_LEAST_LOG_MASS = -1e10
# With less than these shares of the base's tail, a level of the base has lost 5 digits of it, and 9.
_BLURRED, _LOST = math.log(1e-5), math.log(1e-9)


class Truncated(Bounded):
    """`base` given that it lies in [low, high]: its density or masses there, divided by its mass there.

    The interval may be narrow or far in a tail. Over a continuous base, `rsample` is differentiable in the
    bounds and in the base's parameters. For a base whose samples are clamped to the bounds, see `Censored`.

    >>> tensordist.Truncated(tensordist.Poisson(0.5), low=1).mean
    tensor(1.2707)
    >>> tensordist.Truncated(tensordist.Logistic(0.0, 1.0), 500.0, 501.0).log_prob(500.25)
    tensor(0.2087)
    """

    @property
    def _support(self) -> Any:
        (low, high), support = self._limits(), self.base.support
        lower, upper = bounds(support)
        return range_like(self.base, larger(low, lower), smaller(high, upper), atoms_of(support))

    @property
    def has_rsample(self) -> bool:  # type: ignore[override]
        return not self._on_integers() and not atoms_of(self.base.support)

    def _has_pathwise_gradient(self) -> bool:
        return self.has_rsample

    def _closed_form(self) -> TensorDistribution | None:
        """The family that it is, whose formulas are quicker and hold at any depth."""
        base = self.base
        if type(base) is not Normal:
            return None
        closed = TruncatedNormal(base.loc, base.scale, self.low, self.high, validate_args=False)
        closed._validate_args = self._validate_args  # For its arguments; these parameters have been checked.
        return closed

    def _check_values(self) -> None:
        super()._check_values()
        has_mass = self.detach()._has_mass() if self._closed_form() is None else self.low < self.high
        self._require(has_mass, "low", f"'[low, high] is not empty: {name_of(self.base)} has mass there'")

    def _interval(self) -> tuple[Tensor, Tensor]:
        """The ends of (before, high], which holds what [low, high] does."""
        return just_below(self.base, self.low), self.high

    def _log_mass(self) -> Tensor:
        log_mass = log_mass_between(self.base, *self._interval())
        if self._validates(log_mass):
            condition = f"'the log of the mass in [low, high] is above {_LEAST_LOG_MASS:g}'"
            self._require(~(log_mass < _LEAST_LOG_MASS), "low", condition)
        return log_mass.masked_fill(log_mass < _LEAST_LOG_MASS, math.nan)

    @in_float64
    def _has_mass(self) -> Tensor:
        before, high = self._interval()
        is_empty = log_mass_between(self.base, before, high) == -math.inf
        if not may_occur(is_empty):
            return ~is_empty
        # Too deep in a tail the mass is lost to rounding, which is an error only once it is needed.
        log_tail = torch.minimum(self.base.log_cdf(high), self.base.log_survival(before))
        return ~is_empty | ((before < high) & (log_tail < _LEAST_LOG_MASS) & (log_tail > -math.inf))

    def _sample(self, shape: Size, generator: Generator | None) -> Tensor:
        if (closed := self._closed_form()) is not None:
            return closed._rsample(shape, generator)
        return self._keep_inside(in_float64(Truncated._inverted_noise)(self, shape, generator))

    def _rsample(self, shape: Size, generator: Generator | None) -> Tensor:
        if not self.has_rsample:
            raise self._lacks(f"reparameterised sampler over the masses of {name_of(self.base)}", "sample()")
        return self._sample(shape, generator)

    def _keep_inside(self, samples: Tensor) -> Tensor:
        # The bounds themselves are in the support, and only the ends of the base's may not be.
        inside = torch.where(is_atom(self.base.support, samples), samples, self.base._keep_inside(samples))
        return clamp(inside, *ends(self))

    def _log_prob(self, value: Tensor) -> Tensor:
        closed = self._closed_form()
        return self._renormalised(value) if closed is None else closed._log_prob(value)

    @in_float64
    def _renormalised(self, value: Tensor) -> Tensor:
        is_inside = (value >= self.low) & (value <= self.high)
        nearest = clamp(value.detach(), self.low.detach(), self.high.detach())
        log_probs = self._base_log_prob(torch.where(is_inside, value, nearest)) - self._log_mass()
        return torch.where(is_inside, log_probs, log_prob_outside(value))

    def _elementwise(self, method: str, *value: Any) -> Tensor:
        closed = self._closed_form()
        return super()._elementwise(method, *value) if closed is None else elementwise(closed, method, *value)

    def _entropy(self) -> Tensor:
        closed = self._closed_form()
        return super()._entropy() if closed is None else closed._entropy()

    def _log_mass_between(self, low: Tensor, high: Tensor) -> Tensor:
        before, last = self._interval()
        log_mass = log_mass_between(self.base, clamp(low, min=before), clamp(high, max=last))
        return log_mass - self._log_mass()

    def _log_tails(self, value: Tensor) -> tuple[Tensor, Tensor]:
        (before, high), log_mass = self._interval(), self._log_mass()
        cut = clamp(value, before, high)
        below, above = log_mass_between(self.base, before, cut), log_mass_between(self.base, cut, high)
        return below - log_mass, above - log_mass

    def _quantile_at_logit(self, logit: Tensor) -> Tensor:
        base, (before, high), log_mass = self.base, self._interval(), self._log_mass()
        outer = base.log_cdf(before), base.log_survival(high)
        inner = log_mass + logsigmoid(logit), log_mass + logsigmoid(-logit)
        level = log_add_exp(outer[0], inner[0]) - log_add_exp(outer[1], inner[1])
        if not self.has_rsample:  # Rounding must not lift a level that is the height of a step.
            level = level - 1e-13 * (1 + level.detach().abs())
        quantile: Tensor = elementwise(base, "quantile_at_logit", level)
        near, far = torch.where(logit < 0, *outer), torch.where(logit < 0, outer[1], outer[0])
        log_tail = torch.minimum(near, log_add_exp(far, log_mass))  # The smaller one at the nearer bound.
        best, is_sharp = self.detach()._sharpened(
            *(x.detach() for x in (quantile, logit, log_mass, log_tail))
        )
        quantile = best + (quantile - quantile.detach()).nan_to_num(0.0)
        # In a valley between two peaks the base's cdf is flat, and only the interval's own tails tell.
        is_lost = (log_mass - log_tail < _LOST) & ~is_sharp
        return torch.where(is_lost, root_of_tail(self, logit) if is_seen(is_lost) else math.nan, quantile)

    def _sharpened(
        self, quantile: Tensor, logit: Tensor, log_mass: Tensor, log_tail: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Just off a bound, the distance is the mass between them over the density halfway."""
        lower, upper = ends(self)
        quantile, log_part = clamp(quantile, lower, upper), log_mass + logsigmoid(-logit.abs())
        bound, way = torch.where(logit < 0, lower, upper), torch.where(logit < 0, 1, -1)
        is_near = (log_part - log_tail < _BLURRED) & bound.isfinite()
        if self._on_integers() or not may_occur(is_near):
            return quantile, torch.zeros_like(is_near)
        at_bound = self._base_log_prob(bound)
        halfway = self._base_log_prob(bound + way * (log_part - at_bound).exp() / 2)
        point = clamp(bound + way * (log_part - halfway).exp(), lower, upper)
        is_near = is_near & ((halfway - at_bound).abs() < 1e-3)
        for atom in atoms_of(self.base.support):
            is_near = is_near & ~((way * (atom - bound) >= 0) & (way * (point - atom) >= 0))
        return torch.where(is_near, point, quantile), is_near

    def _knots(self) -> Tensor:
        return torch.cat([super()._knots(), knots_within(self.base._knots(), *ends(self))])


@register_kl(Truncated, Truncated, applies=can_integrate_kl)
def _truncated_truncated(p: Truncated, q: Truncated) -> Tensor:
    closed = p._closed_form(), q._closed_form()
    return integrated_kl(p, q) if closed[0] is None or closed[1] is None else kl_divergence(*closed)
