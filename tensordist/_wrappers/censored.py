from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Generator, Size, Tensor

from containers import needs_gradient
from tensordist._core import TensorDistribution, log_prob_outside, register_kl
from tensordist._core.quantiles import ends
from tensordist._core.support import atoms_of, bounds
from tensordist._kernels.panels import knots_within
from tensordist._wrappers._bounded import Clamped
from tensordist._wrappers._scalar_base import just_below, log_mass_between, range_like
from tensordist._wrappers._univariate_kl import can_integrate_kl, integrated_kl
from tensordist._wrappers.truncated import Truncated


class Censored(Clamped):
    """The distribution of clamp(x, low, high) for x from `base`: each bound takes the mass that lies beyond it.

    So `log_prob` is the base's between the bounds, and the log of a tail on them. With a bound for each row,
    that is a survival likelihood. `rsample` has the true gradient, which for a clamped sample is its bound's.

    >>> time, event = torch.tensor([2.0, 3.0]), torch.tensor([True, False])
    >>> tensordist.Censored(tensordist.Exponential(0.5), high=time.masked_fill(event, torch.inf)).log_prob(time)
    tensor([-1.6931, -1.5000])
    """

    @property
    def _support(self) -> Any:
        support = self.base.support
        lower, upper = bounds(support)
        # A bound that cuts nothing off is no atom.
        atoms = [self.low.masked_fill(self.low <= lower, math.inf)] if "low" in self._data else []
        atoms += [self.high.masked_fill(self.high >= upper, math.inf)] if "high" in self._data else []
        return range_like(self.base, self._image(lower), self._image(upper), [*atoms, *atoms_of(support)])

    @property
    def has_rsample(self) -> bool:  # type: ignore[override]
        return self.base.has_rsample

    def _has_pathwise_gradient(self) -> bool:
        return not learns_atoms(self) and super()._has_pathwise_gradient()

    def _check_values(self) -> None:
        super()._check_values()
        for name in ("low", "high") if self._on_integers() else ():
            bound = getattr(self, name)
            self._require(bound == bound.floor(), name, "'a whole number, as the base is discrete'")

    def _rsample(self, shape: Size, generator: Generator | None) -> Tensor:
        return self._image(self._base_rsample(shape, generator))  # type: ignore[no-any-return]

    def _log_prob(self, value: Tensor) -> Tensor:
        base, (low, high) = self.base, self._limits()
        lower, upper = bounds(base.support)
        log_probs = self._base_log_prob(value)
        if "low" in self._data:
            # Where the bounds meet, their atom has all the mass.
            atom = base.log_cdf(low).masked_fill(low == high, 0)
            log_probs = torch.where((value == low) & (low > lower), atom, log_probs)
        if "high" in self._data:
            atom = base.log_survival(just_below(base, high)).masked_fill(high == low, 0)
            log_probs = torch.where((value == high) & (high < upper), atom, log_probs)
        return torch.where((value >= low) & (value <= high), log_probs, log_prob_outside(value))

    def _between(self) -> tuple[Truncated, Tensor]:
        """The part that is not clamped, and its mass. Where that is 0, the whole base stands in for it."""
        mass = log_mass_between(self.base, just_below(self.base, self.low), self.high).exp()
        low, high = self.low.masked_fill(mass == 0, -math.inf), self.high.masked_fill(mass == 0, math.inf)
        return Truncated(self.base, low, high, validate_args=False), mass

    def _knots(self) -> Tensor:
        lower, upper = (end.expand(self._full_shape) for end in ends(self))
        return torch.cat(
            [knots_within(self._between()[0]._knots(), lower, upper), torch.stack([lower, upper])]
        )

    def _rule_with(self, kinks: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        # Each part is weighed apart, since a mass that is lost beside 1 may lie far enough out to matter.
        between, mass = self._between()
        nodes, weights = between._rule_with(kinks)
        nodes, (low, high) = self._image(nodes).expand_as(weights), (self.low, self.high)
        atoms = torch.stack([low, high])
        masses = torch.stack([self.base.cdf(just_below(self.base, low)), self.base.survival(high)])
        atoms = torch.where(masses == 0, nodes[0].detach(), atoms)
        return torch.cat([atoms, nodes]), torch.cat([masses, weights * mass])


def learns_atoms(d: TensorDistribution) -> bool:
    """Whether a gradient is wanted of a `Censored` in it.

    `log_prob` jumps as a sample reaches an atom, so a pathwise gradient of its mean would be biased.
    """
    if isinstance(d, Censored):
        return any(needs_gradient(leaf) for _, leaf in d._tensors())
    return any(map(learns_atoms, d._components()))


register_kl(Censored, Censored, applies=can_integrate_kl)(integrated_kl)
