"""A Monte Carlo estimate of a divergence, for the pairs that have no exact one."""

from typing import Any

import torch
from torch import Tensor

from kl_registry.compute import check_comparable
from kl_registry.operand import Operand, simplified


def estimate_kl(p: Any, q: Any, num_samples: int, generator: torch.Generator | None = None) -> Tensor:
    """The mean of `log p(x) - log q(x)` over draws from `p`. It is unbiased, so it can fall below zero.

    Its gradient is unbiased too: pathwise where `p` has `rsample`, and by the score function otherwise.
    A draw outside the support of `q` makes it infinite.
    """
    if isinstance(num_samples, bool) or not isinstance(num_samples, int) or num_samples < 1:
        raise ValueError(f"num_samples must be a positive integer, got {num_samples!r}")
    check_comparable(p, q)
    p, q = simplified(p), simplified(q)
    if isinstance(q, Operand):
        q = q._unvalidated()
    if generator is not None and not isinstance(p, Operand):
        raise TypeError(f"{type(p).__name__} cannot sample from a generator")
    if p.batch_shape != q.batch_shape:
        p = p.expand(torch.broadcast_shapes(p.batch_shape, q.batch_shape))

    if isinstance(p, Operand):
        pathwise, log_p, log_q = p._paired_scores(q, num_samples, generator)
    else:
        pathwise = p.has_rsample
        draws = p.rsample((num_samples,)) if pathwise else p.sample((num_samples,))
        log_p, log_q = p.log_prob(draws), q.log_prob(draws)
    log_ratio: Tensor = log_p - log_q
    if not pathwise and log_p.requires_grad:
        log_ratio = log_ratio + _centred(log_ratio.detach()) * (log_p - log_p.detach())
    return log_ratio.mean(0)


def _centred(log_ratio: Tensor) -> Tensor:
    """Less the mean of the other draws, which lowers the gradient's variance and adds no bias."""
    finite, count = log_ratio.nan_to_num(0.0, 0.0, 0.0), log_ratio.shape[0]
    return finite if count == 1 else (finite - finite.mean(0)) * (count / (count - 1))
