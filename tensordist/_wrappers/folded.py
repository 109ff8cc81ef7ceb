from __future__ import annotations

import math
from typing import Any

import torch
from torch import Generator, Size, Tensor

from tensordist._core import log_prob_outside, register_kl
from tensordist._core.quantiles import ends
from tensordist._core.support import atoms_of, bounds, is_atom
from tensordist._kernels.elementary import log_add_exp
from tensordist._wrappers._scalar_base import just_below, larger, log_mass_between, range_like
from tensordist._wrappers._univariate import UnivariateWrapper
from tensordist._wrappers._univariate_kl import can_integrate_kl, integrated_kl
from tensordist._wrappers.jumps import Jumps, jumps_of


class Folded(UnivariateWrapper):
    """The distribution of |x| for x from `base`: the density p(x) + p(-x), for x >= 0.

    >>> tensordist.Folded(tensordist.Normal(1.0, 2.0)).mean
    tensor(1.7912)
    """

    _needs_cdf = False

    @property
    def _support(self) -> Any:
        support = self.base.support
        lower, upper = bounds(support)
        atoms = [abs(atom) for atom in atoms_of(support)]
        return range_like(self.base, larger(larger(lower, -upper), 0), larger(upper, -lower), atoms)

    @property
    def has_rsample(self) -> bool:  # type: ignore[override]
        return self.base.has_rsample

    def _sample(self, shape: Size, generator: Generator | None) -> Tensor:
        return self._base_sample(shape, generator).abs()

    def _rsample(self, shape: Size, generator: Generator | None) -> Tensor:
        return self._base_rsample(shape, generator).abs()

    def _log_prob(self, value: Tensor) -> Tensor:
        support = self.base.support
        lower, upper = bounds(support)
        plus, minus = self._base_log_prob(value), self._base_log_prob(-value)
        on_plus, on_minus = is_atom(support, value), is_atom(support, -value)
        # A density adds nothing to a mass, and 0 is counted twice only if the density lies on both its sides.
        is_once = (value == 0) & (on_plus | (value <= lower) | (value >= upper))
        plus = torch.where(on_minus & ~on_plus, -math.inf, plus)
        minus = torch.where((on_plus & ~on_minus) | is_once, -math.inf, minus)
        return torch.where(value >= 0, log_add_exp(plus, minus), log_prob_outside(value))

    def _log_tails(self, value: Tensor) -> tuple[Tensor, Tensor]:
        base = self.base
        before = just_below(base, -value)
        above = log_add_exp(base.log_cdf(before), base.log_survival(value))
        return log_mass_between(base, before, value), above.masked_fill(value < 0, 0)

    def _density_jumps(self) -> Jumps:
        ends, inner, _ = jumps_of(self.base)
        points = [abs(x) for x in (*ends, *inner)]
        return Jumps([0.0, math.inf], [x for x in points if isinstance(x, Tensor) or 0 < x < math.inf])

    def _knots(self) -> Tensor:
        knots = torch.cat([self.base._knots().abs(), ends(self)[0].expand(1, *self._full_shape)])
        # Folding lays knots on each other. They move as the last does, since ends, with their jumps, come last.
        plain = knots.detach()
        is_tied = torch.isclose(plain[:, None], plain, rtol=1e-12, atol=0)
        last = knots.gather(0, len(knots) - 1 - is_tied.flip(1).byte().argmax(1))
        return plain + (last - last.detach()).nan_to_num(0.0)

    def _quadrature(self) -> tuple[Tensor, Tensor]:
        if self.base.support.is_discrete:
            return super()._quadrature()
        nodes, weights = self._base_rule_with([self._reference().new_zeros(1, *self._full_shape)])
        return nodes.abs(), weights

    def _peaks(self) -> list[Tensor]:
        raise self._lacks("mode", "median, or maximise log_prob")


register_kl(Folded, Folded, applies=can_integrate_kl)(integrated_kl)
