"""What the families of counts share."""

from collections.abc import Callable

import torch
from torch import Tensor

from containers import needs_gradient
from tensordist._core import TensorDistribution
from tensordist._kernels.broadcast import known_equal
from tensordist._kernels.devices import counts_to
from tensordist._kernels.elementary import straight_through


def counts_between(d: TensorDistribution, low: Tensor, high: Tensor, ends: str) -> Tensor:
    """The values of `d`, if all its rows have the same."""
    if low.min() != low.max() or high.min() != high.max():
        raise d._lacks(f"list of values for unequal {ends}", "log_prob over a range of counts")
    return low.detach().max() + counts_to(high - low, high.dtype)


def unless_counts_agree(
    first: Tensor, second: Tensor, closed_form: Tensor, summed: Callable[[], Tensor]
) -> Tensor:
    """A KL that has a closed form where two total counts are equal, and is a long sum elsewhere."""
    agree = first == second
    if needs_gradient(first) or needs_gradient(second):
        # The closed form does not know how the KL changes as the counts part.
        total = summed()
        return torch.where(agree, straight_through(closed_form, total.nan_to_num(0.0, 0.0)), total)
    if known_equal(first, second):
        return closed_form
    return torch.where(agree, closed_form, summed())
