import math
from numbers import Integral
from typing import Any

import torch
from torch import Generator, Size, Tensor
from torch.compiler import is_compiling
from torch.distributions import constraints
from typing_extensions import Self

from tensordist._core import Parameter, register_kl, setting, validate_args_of
from tensordist._families.categorical._base import (
    CategoricalBase,
    classes_kl,
    logits_parameter,
    probs_parameter,
    weights_of,
)
from tensordist._kernels.class_tables import complement, draw_along_rows, split_off_infinity
from tensordist._kernels.multinomial import (
    draw_by_halving,
    log_mass_by_deviances,
    log_mass_by_factorials,
    multinomial_entropy,
    multinomial_mode,
)


class _LargeCounts(constraints.multinomial):
    """Counts whose sum in their own dtype could round to more than the bound."""

    def check(self, x: Tensor) -> Tensor:
        return super().check(x.double())  # type: ignore[no-any-return,no-untyped-call]


def _as_count(count: Any) -> int:
    if not isinstance(count, Integral):
        raise TypeError(f"Multinomial: total_count must be one int, got a {type(count).__name__}")
    if not 0 <= int(count) <= 2**53:
        raise ValueError(f"Multinomial: total_count must be from 0 to 2**53, got {count}")
    return int(count)


class Multinomial(CategoricalBase):
    """The counts x of `total_count` categorical draws, with mass `n! * prod(probs**x / x!)`.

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
        probs, trials = self._probs(), self.total_count
        # Single draws are quicker when they are few, and torch.binomial cannot run on the meta device.
        few_draws = probs.is_meta or (not is_compiling() and trials * shape.numel() <= 16384)
        if trials > 4 * probs.shape[-1] + 16 and not few_draws:
            totals = probs.new_full((), trials, dtype=torch.float64).expand(shape)
            return self._keep_inside(draw_by_halving(totals, probs.double(), generator).to(probs.dtype))
        repeats = math.prod(shape[: len(shape) - probs.ndim + 1])
        draws = draw_along_rows(probs, repeats * trials, generator).unflatten(-1, (repeats, trials))
        draws = draws.movedim(-2, 0).reshape(*shape, trials)
        zeros, ones = probs.new_zeros(()).expand(*shape, probs.shape[-1]), probs.new_ones(()).expand_as(draws)
        return zeros.scatter_add(-1, draws, ones)

    def _keep_inside(self, draws: Tensor) -> Tensor:
        limits = torch.finfo(draws.dtype)
        exact = 2 / limits.eps
        if self.total_count <= exact:
            return draws
        # Counts that were rounded up can sum to more than there were trials.
        draws = draws.clamp(max=limits.max)
        excess = draws.sum(-1, keepdim=True, dtype=torch.float64) > self.total_count
        return torch.where(excess & (draws >= exact), draws.nextafter(torch.zeros_like(draws)), draws)

    def _log_prob(self, value: Tensor) -> Tensor:
        self._check_length(value)
        trials, is_single = self.total_count, value.dtype is torch.float32
        most = trials if trials != 1 else 2.0**53
        # Both the factorials and the counts magnify rounding errors, so float32 serves only for a few trials.
        working, counts = (self, value) if most <= 32 else (self.double(), value.double())
        log_probs, possible = split_off_infinity(working._log_probs())
        kept = counts.clamp(0, most)
        outside = ((counts - kept * possible).abs().sum(-1) > 0) | (counts.sum(-1) > most)
        if most <= 4096 or (is_single and trials <= 2**24):
            scores = log_mass_by_factorials(kept, log_probs)
        else:
            scores = log_mass_by_deviances(kept, log_probs - 1000 * (1 - possible))
        return scores.masked_fill(outside, -math.inf).to(value.dtype)

    def _entropy(self) -> Tensor:
        return multinomial_entropy(self.total_count, self.double()._probs()).to(self.dtype)

    def _mean(self) -> Tensor:
        return self.total_count * self._probs()

    def _variance(self) -> Tensor:
        probs = self._probs()
        return self.total_count * probs * complement(probs)

    def _mode(self) -> Tensor:
        counts = multinomial_mode(self.total_count, self.double()._probs().detach())
        return self._keep_inside(counts.to(self.dtype))

    @classmethod
    def _from_torch(cls, theirs: Any) -> Self:
        return cls(theirs.total_count, **weights_of(theirs), validate_args=validate_args_of(theirs))


@register_kl(Multinomial, Multinomial)
def _multinomial_multinomial(p: Multinomial, q: Multinomial) -> Tensor:
    per_trial = classes_kl(p, q)
    if p.total_count != q.total_count:
        return torch.full_like(per_trial, math.inf)
    return p.total_count * per_trial if p.total_count else torch.zeros_like(per_trial)
