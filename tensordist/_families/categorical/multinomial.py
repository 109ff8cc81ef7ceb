import math
from numbers import Integral
from typing import Any

import torch
from torch import Generator, Size, Tensor
from torch.distributions import constraints
from typing_extensions import Self

from containers import needs_gradient
from tensordist._core import Parameter, register_kl, setting, validate_args_of
from tensordist._families.categorical._base import (
    CategoricalBase,
    classes_kl,
    logits_parameter,
    probs_parameter,
    weights_of,
)
from tensordist._kernels.clamping import clamp
from tensordist._kernels.class_tables import complement, split_off_infinity
from tensordist._kernels.log_probabilities import with_infinite_slope
from tensordist._kernels.multinomial import (
    log_prob_by_factorials,
    log_prob_by_poissons,
    multinomial_entropy,
    multinomial_mode,
    sample_multinomial,
)
from tensordist._kernels.precision import in_float64


class _LargeCounts(constraints.multinomial):
    """Counts whose sum in their own dtype could round to more than the bound."""

    @in_float64
    def check(self, x: Tensor) -> Tensor:
        return super().check(x)  # type: ignore[no-any-return,no-untyped-call]


def _as_count(count: Any) -> int:
    if not isinstance(count, Integral):
        raise TypeError(f"Multinomial: total_count must be one int, got a {type(count).__name__}")
    if not 0 <= int(count) <= 2**53:
        raise ValueError(f"Multinomial: total_count must be from 0 to 2**53, got {count}")
    return int(count)


class Multinomial(CategoricalBase):
    """The counts x of `total_count` categorical samples, with mass `n! * prod(probs**x / x!)`.

    As in torch, `log_prob` takes n from the value, which may sum to less than `total_count`. With validation
    off and `total_count` left at 1, it may sum to anything.

    >>> tensordist.Multinomial(10**7, torch.ones(2)).log_prob(torch.tensor([5e6, 5e6]))
    tensor(-8.2848)
    """

    total_count: int = setting(default=1, convert=_as_count)
    probs: Parameter = probs_parameter()
    logits: Parameter = logits_parameter()
    _log_prob_covers_outside = True

    @property
    def _support(self) -> Any:
        exact = self.total_count <= 2 / torch.finfo(self.dtype).eps
        constraint: Any = constraints.multinomial if exact else _LargeCounts
        return constraint(self.total_count)

    def _family_event_shape(self) -> Size:
        return self._table.shape[-1:]

    def _sample(self, shape: Size, generator: Generator | None) -> Tensor:
        return self._keep_inside(sample_multinomial(self._probs(), self.total_count, shape, generator))

    def _keep_inside(self, samples: Tensor) -> Tensor:
        limits = torch.finfo(samples.dtype)
        exact = 2 / limits.eps
        if self.total_count <= exact:
            return samples
        # Counts that were rounded up can sum to more than there were trials.
        samples = clamp(samples, max=limits.max)
        excess = ~self._support.check(samples).unsqueeze(-1)
        return torch.where(excess & (samples >= exact), samples.nextafter(torch.zeros_like(samples)), samples)

    def _log_prob(self, value: Tensor) -> Tensor:
        self._check_length(value)
        most = self.total_count if self.total_count != 1 else 2.0**53
        are_few = most <= 4096 or (value.dtype is torch.float32 and self.total_count <= 2**24)
        # Both the factorials and the counts magnify rounding errors, so float32 serves only for a few trials.
        formula = _log_prob if most <= 32 else _log_prob_in_float64
        log_probs = formula(self, value, most, by_factorials=are_few)
        if "probs" not in self._data or not needs_gradient(self._table):
            return log_probs
        return with_infinite_slope(log_probs, torch.where(value > 0, self._table, 1.0).amin(-1))

    @in_float64
    def _entropy(self) -> Tensor:
        return multinomial_entropy(self.total_count, self._probs())

    def _mean(self) -> Tensor:
        return self.total_count * self._probs()

    def _variance(self) -> Tensor:
        probs = self._probs()
        return self.total_count * probs * complement(probs)

    def _mode(self) -> Tensor:
        return self._keep_inside(self._unrounded_mode())

    @in_float64
    def _unrounded_mode(self) -> Tensor:
        return multinomial_mode(self.total_count, self._probs().detach())

    @classmethod
    def _from_torch(cls, theirs: Any) -> Self:
        return cls(theirs.total_count, **weights_of(theirs), validate_args=validate_args_of(theirs))

    @classmethod
    def _initial_parameters(cls, data: Tensor, fixed: dict[str, Any]) -> dict[str, Any]:
        return {"total_count": max(int(data.sum(-1).max()), 1)}

    def _maximum_likelihood(self, data: Tensor, weights: Tensor, free: set[str]) -> dict[str, Tensor]:
        counts = (weights * data).sum(0)
        return {"probs": counts / counts.sum(-1, keepdim=True)}


def _log_prob(d: Multinomial, counts: Tensor, most: float, by_factorials: bool) -> Tensor:
    log_probs, possible = split_off_infinity(d._log_probs())
    kept = clamp(counts, 0, most)
    outside = ((counts - kept * possible).abs().sum(-1) > 0) | (counts.sum(-1) > most)
    if by_factorials:
        return log_prob_by_factorials(kept, log_probs).masked_fill(outside, -math.inf)
    return log_prob_by_poissons(kept, log_probs - 1000 * (1 - possible)).masked_fill(outside, -math.inf)


_log_prob_in_float64 = in_float64(_log_prob)


@register_kl(Multinomial, Multinomial)
def _multinomial_multinomial(p: Multinomial, q: Multinomial) -> Tensor:
    per_trial = classes_kl(p, q)
    if p.total_count != q.total_count:
        return torch.full_like(per_trial, math.inf)
    return p.total_count * per_trial if p.total_count else torch.zeros_like(per_trial)
