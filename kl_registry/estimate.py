"""A Monte Carlo estimate of a divergence, for the pairs that have no exact one."""

from typing import Any

import torch
from torch import Tensor

from containers import needs_gradient
from kl_registry.compute import check_comparable
from kl_registry.operand import LOG_RATIO_CHECKS, SAMPLE_MOVERS, Operand, simplified


def estimate_kl(p: Any, q: Any, num_samples: int, generator: torch.Generator | None = None) -> Tensor:
    """The mean of `log p(x) - log q(x)` over samples from `p`. It is unbiased, so it can fall below zero.

    Its gradient is unbiased too: pathwise where `p` has `rsample`, and by the score function otherwise or
    where a density jumps. If a jump moves with a parameter and cannot be followed, it raises.
    A sample outside the support of `q` makes it infinite. Unlike sample spaces, such as counts and reals, are refused.
    """
    if isinstance(num_samples, bool) or not isinstance(num_samples, int) or num_samples < 1:
        raise ValueError(f"num_samples must be a positive integer, got {num_samples!r}")
    check_comparable(p, q)
    p, q = simplified(p), simplified(q)
    p, q = _restricted(p, by=q), _restricted(q, by=p)
    if generator is not None and not isinstance(p, Operand):
        raise TypeError(f"{type(p).__name__} cannot sample from a generator")
    if isinstance(p, Operand) and (terms := p._kl_terms(q)):
        return sum(estimate_kl(*pair, num_samples, generator) for pair in terms)  # type: ignore[return-value]
    q = q._unvalidated() if hasattr(q, "_unvalidated") else q
    if p.batch_shape != q.batch_shape:
        p = p.expand(torch.broadcast_shapes(p.batch_shape, q.batch_shape))

    pathwise = p._has_pathwise_gradient() if hasattr(p, "_has_pathwise_gradient") else p.has_rsample
    move = next(filter(None, (find(p, q, pathwise) for find in SAMPLE_MOVERS)), None)
    pathwise = pathwise and move is None
    options = {} if generator is None else {"generator": generator}
    samples = (p.rsample if pathwise else p.sample)((num_samples,), **options)
    samples, log_jacobian = (samples, 0.0) if move is None else move(samples)
    log_p, log_q = p.log_prob(samples), q.log_prob(samples)
    log_ratio: Tensor = log_p - log_q
    for check in LOG_RATIO_CHECKS:
        log_ratio = check(p, q, samples, log_ratio)
    if not pathwise and needs_gradient(log_weight := log_p + log_jacobian):
        log_ratio = log_ratio + _centred(log_ratio.detach()) * (log_weight - log_weight.detach())
    return log_ratio.mean(0)


def _restricted(d: Any, by: Any) -> Any:
    return by._restricted(d) if isinstance(by, Operand) else d


def _centred(log_ratio: Tensor) -> Tensor:
    """Less the mean of the other samples, which lowers the gradient's variance and adds no bias."""
    finite, count = log_ratio.nan_to_num(0.0, 0.0, 0.0), log_ratio.shape[0]
    return finite if count == 1 else (finite - finite.mean(0)) * (count / (count - 1))
