"""The KL of two like wrappers of scalar distributions, by a sum or a quadrature."""

import math

import torch
from torch import Tensor

from kl_registry import has_kl, kl_divergence
from tensordist._core.evaluation import is_discrete
from tensordist._core.expectations import by_rows, weighted_sum
from tensordist._core.quantiles import ends
from tensordist._core.support import is_atom
from tensordist._kernels.clamping import clamp
from tensordist._kernels.row_chunks import may_occur
from tensordist._wrappers._scalar_base import just_below
from tensordist._wrappers._univariate import UnivariateWrapper


def bases_have_kl(p: UnivariateWrapper, q: UnivariateWrapper) -> bool:
    is_scalar = not p.event_dims and not q.event_dims
    return is_scalar and is_discrete(p) == is_discrete(q) and has_kl(p.base, q.base)


def can_integrate_kl(p: UnivariateWrapper, q: UnivariateWrapper) -> bool:
    """A sum needs no more than masses, but only the KL of the bases can tell if an integral diverges."""
    is_scalar = not p.event_dims and not q.event_dims
    return (is_scalar and is_discrete(p) and is_discrete(q)) or bases_have_kl(p, q)


def integrated_kl(p: UnivariateWrapper, q: UnivariateWrapper) -> Tensor:
    """The mean of the log ratio under p."""
    shape = torch.broadcast_shapes(p.shape, q.shape)
    return by_rows(p.expand(shape), _kl_of_rows, q.expand(shape)._unvalidated())


def _kl_of_rows(p: UnivariateWrapper, q: UnivariateWrapper) -> Tensor:
    nodes, weights = p._rule_with([] if is_discrete(q) else [q._knots().detach()])
    log_p, log_q = p._log_prob(nodes), q._log_prob(nodes)
    # A mass against a density is as infinite as one against nothing.
    is_missed = (log_q == -math.inf) | (is_atom(p._support, nodes) & ~is_atom(q._support, nodes))
    ratios = (log_p - log_q).masked_fill(is_missed | (log_p == -math.inf), 0)
    is_infinite = (is_missed & (weights > 0) & (log_p > -math.inf)).any(0) | _overhangs(
        p.detach(), q.detach()
    )
    if not is_discrete(p):
        is_infinite = is_infinite | _diverges(p.detach(), q.detach(), weights.detach(), ratios.detach())
    return weighted_sum(weights, ratios).masked_fill(is_infinite, math.inf)


def _overhangs(p: UnivariateWrapper, q: UnivariateWrapper) -> Tensor:
    """Where p has mass past the ends of q, however little."""
    lower, upper = ends(q)
    return (p.log_cdf(just_below(p, lower)) > -math.inf) | (p.log_survival(upper) > -math.inf)


def _diverges(p: UnivariateWrapper, q: UnivariateWrapper, weights: Tensor, ratios: Tensor) -> Tensor:
    """Where the bases' KL is infinite, and p keeps the end of its base from which that comes."""
    terms, (lower, upper), (first, last) = (weights * ratios).abs(), ends(p), ends(p.base)
    is_slow = terms.masked_fill(weights > 1e-12, 0).sum(0) > 1e-3 * clamp(terms.sum(0), min=1e-6)
    is_slow = is_slow & ((lower <= first) | (upper >= last))
    if not may_occur(is_slow) or not has_kl(p.base, q.base):
        return torch.zeros_like(is_slow)
    return is_slow & (kl_divergence(p.base, q.base) == math.inf)
