"""Wrappers against the formulas that they replace, with the backward pass."""

from collections.abc import Iterator

import torch
from torch import Tensor, lgamma
from torch.nn.functional import softplus

import tensordist
from benchmarks.timing import OURS, Work
from benchmarks.training_works import with_backward

CELLS, GENES = 128, 2000


def _by_hand(counts: Tensor, total_count: Tensor, logits: Tensor, gate: Tensor) -> Tensor:
    log_failure = -softplus(logits)
    at_zero = total_count * log_failure
    arrangements = lgamma(counts + total_count) - lgamma(total_count) - lgamma(counts + 1)
    positive = at_zero + counts * (logits + log_failure) + arrangements
    return torch.where(counts == 0, gate + softplus(at_zero - gate), positive) - softplus(gate)


def _wrapped(total_count: Tensor, logits: Tensor, gate: Tensor) -> tensordist.ZeroInflated:
    return tensordist.ZeroInflated(tensordist.NegativeBinomial(total_count, logits=logits), logits=gate)


def zero_inflated_counts(device: torch.device) -> Iterator[Work]:
    """Construct, `log_prob` and backward, as in a model of single-cell counts."""
    logits, gate = (torch.randn(CELLS, GENES, device=device, requires_grad=True) for _ in range(2))
    for each, shape in (("column", (GENES,)), ("element", (CELLS, GENES))):
        parameters = (0.5 + 4.5 * torch.rand(shape, device=device)).requires_grad_(), logits, gate
        counts = _wrapped(*parameters).sample()
        torch.testing.assert_close(
            _wrapped(*parameters).log_prob(counts), _by_hand(counts, *parameters), rtol=1e-3, atol=1e-3
        )
        runners = {
            OURS: with_backward(lambda x=counts, given=parameters: (_wrapped(*given).log_prob(x),)),
            "by hand": with_backward(lambda x=counts, given=parameters: (_by_hand(x, *given),)),
        }
        yield Work(
            f"zero-inflated negative binomial, a count for each {each}", f"{CELLS}x{GENES}", 1, runners
        )
