"""A base whose mass at zero is changed, and whose other values are all scaled by one weight."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.distributions import constraints
from torch.nn.functional import logsigmoid

from kl_registry import kl_divergence
from tensordist._core import Parameter, elementwise, parameter, register_kl
from tensordist._core.evaluation import is_discrete
from tensordist._core.support import atoms_of, bounds, interior_point, is_atom
from tensordist._families._trials import Trials, probs_parameter
from tensordist._kernels.clamping import clamp
from tensordist._kernels.elementary import log1mexp, log_add_exp
from tensordist._kernels.log_probabilities import outcome_divergence, outcome_entropy
from tensordist._kernels.precision import in_float64
from tensordist._kernels.row_chunks import is_seen
from tensordist._wrappers._scalar_base import (
    has_cdf,
    just_below,
    larger,
    log_mass_between,
    range_like,
    smaller,
)
from tensordist._wrappers._univariate import UnivariateWrapper
from tensordist._wrappers._univariate_kl import bases_have_kl, integrated_kl
from tensordist._wrappers.jumps import Jumps, jumps_of


class ZeroModified(UnivariateWrapper, Trials):
    """A subclass says how it divides the mass, in `_log_weight` and `_log_zero`."""

    probs: Parameter = probs_parameter()
    logits: Parameter = parameter(constraints.real, default=None)
    _needs_cdf = False

    def _log_weight(self) -> Tensor:
        """The log of the factor on the base's probabilities away from zero."""
        raise NotImplementedError

    def _log_zero(self) -> Tensor:
        raise NotImplementedError

    @property
    def _support(self) -> Any:
        support = self.base.support
        lower, upper = bounds(support)
        return range_like(self.base, smaller(lower, 0), larger(upper, 0), [0.0, *atoms_of(support)])

    def _zero(self) -> Tensor:
        return self._reference().new_zeros(())

    def _has_own_zeros(self) -> bool:
        return is_discrete(self) or bool(atoms_of(self.base.support))

    def _base_log_term(self, value: Tensor) -> Tensor:
        """The base's log-probability, but -inf at a zero where it has only a density, which may be infinite."""
        support = self.base.support
        if support.is_discrete:
            return self._base_log_prob(value)
        is_void = (value == 0) & ~is_atom(support, value)
        stand_in = interior_point(support, value)
        return torch.where(is_void, -math.inf, self._base_log_prob(torch.where(is_void, stand_in, value)))

    def _base_log_masses(self) -> tuple[Tensor, Tensor]:
        """The logs of the base's mass at zero, and of the rest."""
        base, zero = self.base, self._zero()
        if not self._has_own_zeros():
            return (zero - math.inf).expand(self._full_shape), zero.expand(self._full_shape)
        at_zero = self._base_log_term(zero)
        rest, is_nearly_all = log1mexp(clamp(at_zero, max=0)), at_zero > -1e-6
        if has_cdf(base) and is_seen(is_nearly_all):  # The log of a mass near 1 may have few digits.
            tails = log_add_exp(base.log_cdf(just_below(base, zero)), base.log_survival(zero))
            rest = torch.where(is_nearly_all, tails, rest)
            at_zero = torch.where(is_nearly_all, log1mexp(rest.masked_fill(~is_nearly_all, -1)), at_zero)
        return at_zero, rest

    def _base_log_sides(self) -> tuple[Tensor, Tensor]:
        """The logs of the base's masses below zero and above it."""
        base, zero, lower = self.base, self._zero(), bounds(self.base.support)[0]
        if not isinstance(lower, Tensor) and lower >= 0:
            return zero - math.inf, self._base_log_masses()[1]
        return base.log_cdf(just_below(base, zero)), base.log_survival(zero)

    def _log_masses(self) -> tuple[Tensor, Tensor]:
        """The logs of its own mass at zero, and of the rest."""
        at_zero, rest = self._log_zero(), self._log_weight() + self._base_log_masses()[1]
        return torch.where(rest < -1, log1mexp(clamp(rest, max=-1)), at_zero), rest

    def _log_tails(self, value: Tensor) -> tuple[Tensor, Tensor]:
        base, zero, log_weight = self.base, self._zero(), self._log_weight()
        before, is_negative = just_below(base, zero), value < 0
        negative, positive = base.log_cdf(clamp(value, max=before)), base.log_survival(clamp(value, min=0))
        # From the value to zero, and on past zero.
        towards = log_mass_between(base, clamp(value, max=0), torch.where(is_negative, before, value))
        across = log_add_exp(
            log_weight + log_add_exp(towards, torch.where(is_negative, positive, negative)), self._log_zero()
        )
        below = torch.where(is_negative, log_weight + negative, across)
        return below, torch.where(is_negative, across, log_weight + positive)

    def _log_mass_between(self, low: Tensor, high: Tensor) -> Tensor:
        base, zero = self.base, self._zero()
        negative = log_mass_between(base, low, clamp(high, max=just_below(base, zero)))
        others = self._log_weight() + log_add_exp(negative, log_mass_between(base, clamp(low, min=0), high))
        return log_add_exp(others, torch.where((low < 0) & (high >= 0), self._log_zero(), -math.inf))

    def _quantile_at_logit(self, logit: Tensor) -> Tensor:
        base, zero, log_weight = self.base, self._zero(), self._log_weight()
        before, below, above = just_below(base, zero), logsigmoid(logit), logsigmoid(-logit)
        sides = self._base_log_sides()
        is_negative = below <= log_weight + sides[0]
        is_positive = above < (log_weight + sides[1]) * (1 + 1e-14)  # A tie belongs to zero.
        log_tail = (torch.where(is_negative, below, above) - log_weight).masked_fill(
            ~(is_negative | is_positive), -1
        )
        log_tail = clamp(log_tail, max=-torch.finfo(logit.dtype).tiny)
        level = log_tail - log1mexp(log_tail)
        quantile = elementwise(base, "quantile_at_logit", torch.where(is_negative, level, -level))
        positive = torch.where(is_positive, clamp(quantile, min=int(is_discrete(self))), 0 * log_tail)
        return torch.where(is_negative, clamp(quantile, max=before), positive)

    def _density_jumps(self) -> Jumps:
        return jumps_of(self.base)

    def _knots(self) -> Tensor:
        return torch.cat([self.base._knots(), self._zero().expand(1, *self._full_shape)])

    def _rule_with(self, kinks: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        base = self.base
        if is_discrete(self):
            return super()._rule_with(kinks)
        nodes, weights = self._base_rule_with(kinks)
        weights = (
            weights.masked_fill((nodes == 0) & is_atom(base.support, nodes), 0) * self._log_weight().exp()
        )
        at_zero = self._log_zero().exp()[None]
        return torch.cat([torch.zeros_like(at_zero), nodes]), torch.cat([at_zero, weights])

    def _weighted(self, weight: Tensor, moment: Tensor) -> Tensor:
        """A moment that does not exist adds nothing if it has no weight."""
        return weight * moment.masked_fill((weight == 0) & ~moment.isfinite(), 0)

    @in_float64
    def _mean(self) -> Tensor:
        try:
            return self._weighted(self._log_weight().exp(), self.base.mean)
        except NotImplementedError:
            return super()._mean()

    @in_float64
    def _variance(self) -> Tensor:
        try:
            mean, variance = self.base.mean, self.base.variance
        except NotImplementedError:
            return super()._variance()
        log_weight = self._log_weight()
        spread = variance - log_weight.expm1() * mean.nan_to_num(0.0, 0.0, 0.0).square()
        return self._weighted(log_weight.exp(), clamp(spread, min=0))

    @in_float64
    def _entropy(self) -> Tensor:
        try:
            of_base = self.base.entropy()
        except NotImplementedError:
            return super()._entropy()
        log_weight, (at_zero, rest) = self._log_weight(), self._log_masses()
        others = self._weighted(log_weight.exp(), of_base - outcome_entropy(self._base_log_masses()[0]))
        return outcome_entropy(at_zero) + others - self._weighted(rest.exp(), log_weight)

    def _peaks(self) -> list[Tensor]:
        return [*super()._peaks(), self._zero()]

    def _deterministic_sample(self) -> Tensor:
        if has_cdf(self.base):
            return super()._deterministic_sample()
        return self.base.deterministic_sample.to(self.dtype).masked_fill(self._log_zero() > -math.log(2), 0)


@register_kl(ZeroModified, ZeroModified, applies=bases_have_kl)
@in_float64
def _zero_modified_zero_modified(p: ZeroModified, q: ZeroModified) -> Tensor:
    """That of being zero or not, and that of the other values, which is what is left of the bases' KL."""
    at_zero, rest = map(outcome_divergence, p._log_masses(), q._log_masses())
    base_zero, base_rest = map(outcome_divergence, p._base_log_masses(), q._base_log_masses())
    others = kl_divergence(p.base, q.base) - base_zero - base_rest
    others = others.masked_fill((base_zero == math.inf) | (base_rest == math.inf), 0)
    is_infinite, weight = others == math.inf, p._log_weight().exp()
    total = at_zero + rest + weight * others.masked_fill(is_infinite, 0)
    total = total.masked_fill(is_infinite & (weight > 0), math.inf)
    # If p's base is nearly always zero, or q's never, that is all of the bases' KL and hides the rest.
    hiding = weight * (base_zero + base_rest.nan_to_num(math.nan, 0.0)) / (1 + at_zero + rest)
    if is_seen(hiding > 1e5):
        return torch.where(hiding > 1e5, integrated_kl(p, q), total)
    return total.masked_fill(hiding > 1e11, math.nan)
