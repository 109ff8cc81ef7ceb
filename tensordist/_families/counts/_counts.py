"""What the families of counts share."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Generator, Tensor

from tensordist._core import TensorDistribution
from tensordist._kernels.count_quantiles import rounded_cdf
from tensordist._kernels.known_equal import known_equal
from tensordist._kernels.log_probabilities import score_counts

# torch's sampler overflows its integers above this on some devices, and its acceptance test loses its digits.
_LARGEST_RATE = 2.0**30


class Counts(TensorDistribution):
    """A family writes `_log_tail`, and the four distribution functions follow."""

    def _log_prob_anywhere(self, value: Tensor, given: Any) -> Tensor:
        return score_counts(self._log_prob, value, torch.finfo(value.dtype).max)

    def _log_tail(self, count: Tensor, upper: bool) -> Tensor:
        """log P(X > count) if `upper`, and otherwise log P(X <= count), in float64."""
        raise self._lacks("cdf", "the share of samples at or below the value")

    def _cdf(self, value: Tensor) -> Tensor:
        return rounded_cdf(self._log_tail(value.double(), upper=False), value.dtype)

    def _survival(self, value: Tensor) -> Tensor:
        return self._log_tail(value.double(), upper=True).exp().to(value.dtype)

    def _log_cdf(self, value: Tensor) -> Tensor:
        return self._log_tail(value.double(), upper=False).to(value.dtype)

    def _log_survival(self, value: Tensor) -> Tensor:
        return self._log_tail(value.double(), upper=True).to(value.dtype)

    def _keep_inside(self, draws: Tensor) -> Tensor:
        return draws.clamp(max=torch.finfo(draws.dtype).max)


def sample_poisson(rate: Tensor, generator: Generator | None) -> Tensor:
    """Past `_LARGEST_RATE`, a draw at that rate is stretched, which puts the skewness off by under 4e-5."""
    capped, spread = rate.clamp_max(_LARGEST_RATE), rate.clamp_min(_LARGEST_RATE).sqrt_()
    noise = torch.poisson(capped, generator).sub_(capped)
    return torch.addcmul(rate, noise, spread, value=_LARGEST_RATE**-0.5).round_()


def is_plain_float32(count: Tensor) -> bool:
    """Whether the quick formulas of `_count_scores` serve at this count."""
    return count.dtype is torch.float32 and not count.requires_grad


def unless_counts_agree(
    first: Tensor, second: Tensor, closed_form: Tensor, summed: Callable[[], Tensor]
) -> Tensor:
    """A KL that has a closed form where two total counts are equal, and is a long sum elsewhere."""
    agree = first == second
    if torch.is_grad_enabled() and (first.requires_grad or second.requires_grad):
        # The closed form does not know how the KL changes as the counts part.
        total = summed()
        finite = total.nan_to_num(0.0, 0.0)
        return torch.where(agree, closed_form.detach() + (finite - finite.detach()), total)
    if known_equal(first, second):
        return closed_form
    return torch.where(agree, closed_form, summed())
