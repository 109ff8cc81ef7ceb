"""Classes that stand for increasing numbers, for any family that gives their probabilities."""

import math
from typing import Any

import torch
from torch import Generator, Size, Tensor
from torch.distributions import constraints
from torch.nn.functional import pad

from tensordist._families.categorical._base import CategoricalBase
from tensordist._kernels.categorical import categorical_log_prob, sample_logits
from tensordist._kernels.clamping import clamp
from tensordist._kernels.class_tables import (
    pick,
    sample_classes,
    search,
    table_log_prob,
)
from tensordist._kernels.elementary import log_cumsum_exp
from tensordist._kernels.mixing import log_sum_exp
from tensordist._kernels.row_chunks import in_row_chunks


class OrderedClasses(CategoricalBase):
    """The numbers are the int64 indices from 0, unless a family says otherwise."""

    _log_prob_covers_outside = _cdf_covers_ends = _takes_indices = True

    @property
    def _support(self) -> Any:
        return constraints.integer_interval(0, self._num_events - 1)

    def _sample(self, shape: Size, generator: Generator | None) -> Tensor:
        logits = self._plain_logits()
        if logits is None:
            return sample_classes(self._probs(), shape, generator)
        return sample_logits(*logits, shape, generator)

    def _log_prob(self, value: Tensor) -> Tensor:
        logits = self._plain_logits()
        return (
            self._with_infinite_slopes(table_log_prob(self._log_probs(), value), value)
            if logits is None
            else categorical_log_prob(*logits, value)
        )

    def _count_up_to(self, value: Tensor) -> Tensor:
        """How many classes stand for a number that is at most `value`."""
        return clamp(value.nan_to_num(0.0), -1, self._num_events - 1).floor().long() + 1

    def _number_of(self, index: Tensor) -> Tensor:
        """The numbers that classes stand for."""
        return index.to(self.dtype)

    def _enumerate_support(self) -> Tensor:
        return torch.arange(self._num_events, device=self._table.device)

    def _mode(self) -> Tensor:
        return self._probs().argmax(-1)

    def _mean(self) -> Tensor:
        return (self._probs() * self._enumerate_support()).sum(-1)

    def _variance(self) -> Tensor:
        probs = self._probs()
        # Measured from the mode, a small spread about a large index keeps its digits.
        offsets = self._enumerate_support() - probs.argmax(-1, keepdim=True)
        return (probs * (offsets - (probs * offsets).sum(-1, keepdim=True)).square()).sum(-1)

    def _tail_tables(self) -> tuple[Tensor, Tensor]:
        """The mass of the first n classes and that of the rest, for n from 0 to their number."""
        probs = self._probs()
        below, above = pad(probs.cumsum(-1), (1, 0)), pad(probs.flip(-1).cumsum(-1).flip(-1), (0, 1))
        return below / below[..., -1:], above / above[..., :1]

    def _at(self, table: Tensor, value: Tensor) -> Tensor:
        return pick(table, self._count_up_to(value)).masked_fill(value.isnan(), math.nan)

    def _cdf(self, value: Tensor) -> Tensor:
        return self._at(self._tail_tables()[0], value)

    def _survival(self, value: Tensor) -> Tensor:
        return self._at(self._tail_tables()[1], value)

    def _log_cdf(self, value: Tensor) -> Tensor:
        return self._at(_log_running_sum(self._log_probs(), *self._tail_tables()), value)

    def _log_survival(self, value: Tensor) -> Tensor:
        below, above = self._tail_tables()
        backwards = _log_running_sum(self._log_probs().flip(-1), above.flip(-1), below.flip(-1))
        return self._at(backwards.flip(-1), value)

    def _icdf(self, value: Tensor) -> Tensor:
        below = self._tail_tables()[0][..., 1:].detach()
        # The ends are the first and last classes that can be sampled, however rarely.
        possible = (self._log_probs() > -math.inf).cumsum(-1)
        first, last = (possible == 0).sum(-1), (possible < possible[..., -1:]).sum(-1)
        index = torch.where(value == 1, last, clamp(search(below, value.to(below.dtype)), first, last))
        return self._number_of(index).masked_fill(~((value >= 0) & (value <= 1)), math.nan)

    def _quantile_at_logit(self, logit: Tensor) -> Tensor:
        fixed = self.detach()
        log_probs, (below, above) = fixed._log_probs(), fixed._tail_tables()
        log_above = _log_running_sum(log_probs.flip(-1), above.flip(-1), below.flip(-1)).flip(-1)
        steps = (_log_running_sum(log_probs, below, above) - log_above)[..., 1:]
        return self._number_of(clamp(search(steps.detach(), logit.detach()), max=self._num_events - 1))

    def _log_mass_between(self, low: Tensor, high: Tensor) -> Tensor:
        # A rare class between two common ones is lost in the difference of two tails.
        def summed(d: Any, low: Tensor, high: Tensor) -> Tensor:
            index = torch.arange(d._num_events, device=low.device)
            is_outside = (index < d._count_up_to(low)[..., None]) | (index >= d._count_up_to(high)[..., None])
            return log_sum_exp(d._log_probs().masked_fill(is_outside, -math.inf), -1)

        log_mass = in_row_chunks(summed, self._num_events, self, low, high)
        return clamp(log_mass, max=0).masked_fill(low.isnan() | high.isnan(), math.nan)


def _log_running_sum(log_probs: Tensor, mass: Tensor, rest: Tensor) -> Tensor:
    """The log of the `mass` of the first n classes. Near 0 only `log_probs` has the digits, and near 1 the `rest`."""
    log_probs = pad(log_probs, (1, 0), value=-math.inf)
    least = torch.finfo(log_probs.dtype).min
    # A run of -inf at the start would give NaN gradients.
    sums = log_cumsum_exp(clamp(log_probs, min=least))
    sums = sums.masked_fill((log_probs != -math.inf).cumsum(-1) == 0, -math.inf)
    # Only the plain sum has a slope in a probability of 0.
    sums = torch.where(mass > 1e-12, clamp(mass, min=1e-13).log(), sums)
    return torch.where(rest < 0.5, torch.log1p(-clamp(rest, max=0.75)), sums)
