"""The KL of two families with the parameters `low` and `high`."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from tensordist._core import TensorDistribution
from tensordist._kernels.broadcast import known_equal


def divergence_by_bounds(
    p: TensorDistribution, q: TensorDistribution, on_equal: Tensor, nested: Callable[[Tensor, Tensor], Tensor]
) -> Tensor:
    """A KL that is `on_equal` for equal bounds, and infinite where p's interval overhangs q's.

    Elsewhere it is `nested(below, above)`: q's interval reaches that many widths of p's beyond it.
    """
    if share_bounds(p, q):
        return on_equal
    low, high, outer_low, outer_high = (getattr(d, name) for d in (p, q) for name in ("low", "high"))
    below, above = (low - outer_low) / (high - low), (outer_high - high) / (high - low)
    divergence = torch.where((below == 0) & (above == 0), on_equal, nested(below.relu(), above.relu()))
    return divergence.masked_fill((below < 0) | (above < 0), math.inf)


def share_bounds(p: TensorDistribution, q: TensorDistribution) -> bool:
    given = [name for name in ("low", "high") if name in p._data or name in q._data]
    return all(known_equal(getattr(p, name), getattr(q, name)) for name in given)
