"""What the families of counts share."""

from collections.abc import Callable

import torch
from torch import Generator, Tensor

from tensordist._kernels.broadcast import known_equal

# torch's sampler overflows its integers above this on some devices, and its acceptance test loses its digits.
_LARGEST_RATE = 2.0**30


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
