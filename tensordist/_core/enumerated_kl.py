"""The KL of a distribution with finitely many values, against any other that gives masses to such values."""

from __future__ import annotations

import math
from typing import Any

from torch import Tensor
from torch.distributions import constraints

from tensordist._core.support import bounds, is_integer_range
from tensordist._kernels.devices import counts_to
from tensordist._kernels.panels import leading
from tensordist._kernels.precision import in_float64
from tensordist._kernels.row_chunks import in_row_chunks


def can_enumerate_kl(p: Any, q: Any) -> bool:
    """A mass cannot be held against a density, nor against a `log_prob` that is neither."""
    have_masses = all(_gives_masses(d) for d in (p, q))
    return have_masses and p.has_enumerate_support and not p.event_dims and p.event_shape == q.event_shape


def _gives_masses(d: Any) -> bool:
    # An enumerable one that has no density, such as TwoHot, interpolates between its values.
    return d.support is not None and d._is_stepped() and (d._has_density or not d.has_enumerate_support)


@in_float64
def enumerated_kl(p: Any, q: Any) -> Tensor:
    p, q = p._unvalidated(), q._unvalidated()
    return in_row_chunks(_summed, len(listed_values(p)) * p.event_shape.numel(), p, q)


def listed_values(p: Any) -> Tensor:
    try:
        return p.enumerate_support(expand=False)  # type: ignore[no-any-return]
    except NotImplementedError:
        if not is_integer_range(p.support):
            raise
    # The rows have different numbers of values. Those past a row's own end have no mass there.
    lower, upper = bounds(p.support)
    return lower + leading(counts_to(upper - lower), p.ndim)  # type: ignore[no-any-return]


def _summed(p: Any, q: Any) -> Tensor:
    values = listed_values(p)
    values = values.reshape(values.shape[0], *[1] * (q.ndim - p.ndim), *values.shape[1:])
    log_p, log_q = p.log_prob(values), q.log_prob(values)
    p_is_zero, q_is_zero = log_p == -math.inf, log_q == -math.inf
    if isinstance(q.support, constraints.multinomial):  # Its log_prob takes fewer trials too.
        q_is_zero = q_is_zero | (values.sum(-1) != q.support.upper_bound)
    gaps = log_p.masked_fill(p_is_zero, 0) - log_q.masked_fill(p_is_zero | q_is_zero, 0)
    return (log_p.exp() * gaps).sum(0).masked_fill((q_is_zero & ~p_is_zero).any(0), math.inf)  # type: ignore[no-any-return]
