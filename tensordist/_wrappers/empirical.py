from __future__ import annotations

import math
from typing import Any

import torch
from torch import Generator, Size, Tensor
from torch.distributions import constraints
from torch.nn.functional import pad

from containers import MismatchError
from tensordist._core import Parameter, TensorDistribution, finite, log_prob_outside, parameter, register_kl
from tensordist._families.categorical import Categorical
from tensordist._kernels.clamping import clamp
from tensordist._kernels.class_tables import pick, search
from tensordist._kernels.mixing import log_sum_of_runs


class Empirical(TensorDistribution):
    """Masses in proportion to `exp(log_weights)` on the `samples`, which lie along the last dimension.

    Equal samples add up, and without weights all count alike. Quantiles are samples, and
    `deterministic_sample` is the median.

    >>> d = tensordist.Empirical(torch.tensor([3.0, 1.0, 3.0, 8.0]))
    >>> d.log_prob(3.0).exp(), d.mean, d.icdf(0.8)
    (tensor(0.5000), tensor(3.7500), tensor(8.))
    """

    samples: Parameter = parameter(constraints.real_vector, 1, accepts=constraints.independent(finite, 1))
    log_weights: Parameter = parameter(constraints.real_vector, 1, default=None)
    _support = constraints.real
    _log_prob_covers_outside = _cdf_covers_ends = True
    _has_density = False

    def _derive(self, name: str) -> Any:
        return self.samples.new_zeros(()).expand(self.samples.shape)

    def _check_shapes(self) -> None:
        if not self.samples.shape[-1]:
            raise MismatchError(f"Empirical needs at least one sample, got shape {tuple(self.samples.shape)}")

    def _check_values(self) -> None:
        super()._check_values()
        if "log_weights" in self._data:
            holds = self.log_weights.detach().amax(-1).isfinite()
            self._require(holds, "log_weights", "'one is above -inf, and none is inf'")

    def _index(self, log_weights: Tensor | None = None) -> Categorical:
        """The distribution of a sample's position."""
        return Categorical(
            logits=self.log_weights if log_weights is None else log_weights, validate_args=False
        )

    def _sorted(self) -> tuple[Tensor, Tensor]:
        """The samples in rising order, with their log weights."""
        points, order = self.samples.sort(dim=-1, stable=True)
        return points, self.log_weights.gather(-1, order)

    def _masses(self) -> tuple[Tensor, Tensor, Tensor]:
        """The sorted samples, the log of each one's share, and the log mass of all that equal it."""
        points, log_weights = self._sorted()
        log_shares = self._index(log_weights).logits
        return points, log_shares, log_sum_of_runs(points, log_shares)

    def _sample(self, shape: Size, generator: Generator | None) -> Tensor:
        return pick(self.samples, self._index().sample(self._sample_shape(shape), generator))

    def _log_prob(self, value: Tensor) -> Tensor:
        points, _, log_masses = self._masses()
        index = clamp(search(points.detach(), value.detach()), max=points.shape[-1] - 1)
        return torch.where(pick(points, index) == value, pick(log_masses, index), log_prob_outside(value))

    def _tail(self, name: str, value: Tensor) -> Tensor:
        points, log_weights = self._sorted()
        count = search(points.detach(), value.detach(), right=True)
        if name.startswith("log_"):
            tail = getattr(self._index(log_weights), name)(count - 1)
        elif name == "cdf":
            tail = pick(_shares_up_to(log_weights), count)
        else:
            tail = pick(_shares_up_to(log_weights.flip(-1)).flip(-1), count)
        return tail.masked_fill(value.isnan(), math.nan)  # type: ignore[no-any-return]

    def _cdf(self, value: Tensor) -> Tensor:
        return self._tail("cdf", value)

    def _survival(self, value: Tensor) -> Tensor:
        return self._tail("survival", value)

    def _log_cdf(self, value: Tensor) -> Tensor:
        return self._tail("log_cdf", value)

    def _log_survival(self, value: Tensor) -> Tensor:
        return self._tail("log_survival", value)

    def _icdf(self, value: Tensor) -> Tensor:
        points, log_weights = self._sorted()
        # The ends are the first and last samples that have any weight.
        possible = (log_weights > -math.inf).cumsum(-1)
        first, last = (possible == 0).sum(-1), (possible < possible[..., -1:]).sum(-1)
        index = clamp(search(_shares_up_to(log_weights.detach())[..., 1:], value.detach()), first, last)
        quantile = pick(points, torch.where(value == 1, last, index))
        return quantile.masked_fill(~((value >= 0) & (value <= 1)), math.nan)

    def _is_stepped(self) -> bool:
        return True

    def _quadrature(self) -> tuple[Tensor, Tensor]:
        return self.samples.movedim(-1, 0), self._index().probs.movedim(-1, 0)

    def _quantile_at_logit(self, logit: Tensor) -> Tensor:
        points, log_weights = self._sorted()
        return pick(points, self._index(log_weights)._quantile_at_logit(logit).long())

    def _log_mass_between(self, low: Tensor, high: Tensor) -> Tensor:
        points, log_weights = self._sorted()
        ends = (search(points.detach(), end.detach(), right=True) - 1 for end in (low, high))
        log_mass = self._index(log_weights)._log_mass_between(*ends)
        return log_mass.masked_fill(low.isnan() | high.isnan(), math.nan)

    def _offsets(self) -> tuple[Tensor, Tensor, Tensor]:
        """The shares, the mean, and the samples less the mean, which keep their digits far from 0."""
        shares = self._index().probs
        origin = self.samples.detach().gather(-1, shares.argmax(-1, keepdim=True))
        offsets = self.samples - origin
        shift = (shares * offsets).sum(-1, keepdim=True)
        return shares, (origin + shift).squeeze(-1), offsets - shift

    def _mean(self) -> Tensor:
        return (self._index().probs * self.samples).sum(-1)

    def _variance(self) -> Tensor:
        shares, _, offsets = self._offsets()
        return (shares * offsets * offsets).sum(-1)

    def _stddev(self) -> Tensor:
        variance = self._variance()
        certain = variance == 0  # There a square root has no finite gradient.
        return variance.masked_fill(certain, 1).sqrt().masked_fill(certain, 0)

    def _mode(self) -> Tensor:
        points, _, log_masses = self._masses()
        return pick(points, log_masses.argmax(-1))

    def _deterministic_sample(self) -> Tensor:
        return self._median()

    def _entropy(self) -> Tensor:
        _, log_shares, log_masses = self._masses()
        return -(log_shares.exp() * log_masses.masked_fill(log_shares == -math.inf, 0)).sum(-1)


def _shares_up_to(log_weights: Tensor) -> Tensor:
    """The share of the first n, for n from 0. Equal weights are 1 here, so their sums are exact."""
    sums = pad((log_weights - log_weights.detach().amax(-1, keepdim=True)).exp().cumsum(-1), (1, 0))
    return sums / sums[..., -1:]


@register_kl(Empirical, Empirical)
def _empirical_empirical(p: Empirical, q: Empirical) -> Tensor:
    points, log_shares, log_masses = p._masses()
    points = points.expand(*torch.broadcast_shapes(p.shape, q.shape), -1)
    rivals = q._log_prob(points.movedim(-1, 0)).movedim(0, -1)
    is_absent, is_missed = log_shares == -math.inf, rivals == -math.inf
    divergence = (log_shares.exp() * (log_masses - rivals).masked_fill(is_absent | is_missed, 0)).sum(-1)
    return divergence.masked_fill((is_missed & ~is_absent).any(-1), math.inf)
