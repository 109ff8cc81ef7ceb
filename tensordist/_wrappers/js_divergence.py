"""The Jensen-Shannon divergence. It is no sum over independent parts, so it needs a list of all values."""

import math
from typing import Any

import torch
from torch import Tensor
from torch.distributions import Distribution

from kl_registry import check_comparable, check_dtype, result_dtype
from tensordist._core.components import as_component
from tensordist._core.enumerated_kl import listed_values
from tensordist._core.support import is_integer_range
from tensordist._families.categorical import Categorical, LinearCategorical
from tensordist._kernels.class_tables import search
from tensordist._kernels.log_probabilities import outcome_js_share
from tensordist._kernels.row_chunks import in_row_chunks
from tensordist._wrappers.masked import Masked


def js_divergence(p: Distribution, q: Distribution, *, dtype: torch.dtype | None = None) -> Tensor:
    """The exact mean of KL(p || m) and KL(q || m), where m is the even mixture of the two. It is at most log 2.

    Both must have `enumerate_support`, and may have different values. `dtype` is as for `kl_divergence`.

    >>> tensordist.js_divergence(tensordist.Bernoulli(0.0), tensordist.Binomial(2, 1.0))
    tensor(0.6931)
    """
    check_dtype(dtype)
    left, right = as_component(p, "js_divergence", "p"), as_component(q, "js_divergence", "q")
    check_comparable(left, right)
    for given, d in ((p, left), (q, right)):
        if not d.has_enumerate_support or d.event_dims:
            raise NotImplementedError(
                f"no exact JS divergence: this {type(given).__name__} cannot list its values; average "
                "estimate_kl(p, m) and estimate_kl(q, m) for a Mixture m of the two"
            )
    own = torch.promote_types(left.dtype, right.dtype)
    working = torch.float64 if torch.float64 in (own, dtype) else torch.float32
    divergence = _divergence(left._widened(working)._unvalidated(), right._widened(working)._unvalidated())
    return divergence.to(dtype or result_dtype(own, divergence))


def _divergence(p: Any, q: Any) -> Tensor:
    if isinstance(p, Masked):
        return torch.where(p.mask, _divergence(p._guarded(), Masked(q, p.mask, False)._guarded()), 0.0)
    if isinstance(q, Masked):
        return _divergence(q, p)
    if all(type(d) in (Categorical, LinearCategorical) for d in (p, q)) and p._num_events == q._num_events:
        points = min(d._points_per_row if type(d) is LinearCategorical else d._num_events for d in (p, q))
        return in_row_chunks(_of_tables, points, p, q)
    points = (len(listed_values(p)) + len(listed_values(q))) * p.event_shape.numel()
    return in_row_chunks(lambda p, q: _half(p, q) + _half(q, p), points, p, q)


def _of_tables(p: Any, q: Any) -> Tensor:
    log_p, log_q = p._log_probs(), q._log_probs()
    return ((log_p.exp() + log_q.exp()) * outcome_js_share(log_p, log_q)).sum(-1)  # type: ignore[no-any-return]


def _half(p: Any, q: Any) -> Tensor:
    """The part that is weighted by the mass of `p`. A value that both have is then in both parts, as it should be."""
    values = listed_values(p)
    values = values.reshape(len(values), *[1] * (q.ndim - p.ndim), *values.shape[1:])
    log_p, log_q = p.log_prob(values), q.log_prob(values)
    if isinstance(values, Tensor) and not q.event_shape and not is_integer_range(q.support):
        # Between its values, a `log_prob` such as a two-hot loss is no mass.
        own = listed_values(q).detach().movedim(0, -1).to(log_q.dtype).sort().values
        points = values.detach().to(log_q.dtype)
        log_q = log_q.masked_fill(search(own, points) == search(own, points, right=True), -math.inf)
    return (log_p.exp() * outcome_js_share(log_p, log_q)).sum(0)  # type: ignore[no-any-return]
