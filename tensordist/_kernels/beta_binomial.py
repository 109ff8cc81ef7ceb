"""Trials whose probabilities come from a beta or a Dirichlet distribution.

Their counts are independent negative binomial ones, given the sum. That holds for any logit that those share,
and at the one that makes the sum typical no large terms are left to cancel.
"""

import math

import torch
from torch import Tensor

from tensordist._kernels.clamping import clamp
from tensordist._kernels.count_log_probs import negative_binomial_log_prob
from tensordist._kernels.count_sums import HEAD, HEAD_WEIGHTS
from tensordist._kernels.devices import constant_table
from tensordist._kernels.knot_rules import smooth_rule
from tensordist._kernels.log_probabilities import outcome_entropy
from tensordist._kernels.mixing import log_sum_exp
from tensordist._kernels.row_chunks import may_occur

_PANEL_ORDER = 48
SUM_POINTS = 2 * (len(HEAD_WEIGHTS) + _PANEL_ORDER)


def _log_waits(concentration: Tensor, count: Tensor, whole: Tensor, total: Tensor) -> Tensor:
    """The negative binomial log-probability of a share of `total` trials and of a `whole` concentration."""
    logit = (total.detach() + 0.5).log() - whole.detach().log()
    return negative_binomial_log_prob(concentration, logit, count, True)


def beta_binomial_log_prob(a: Tensor, b: Tensor, total: Tensor, count: Tensor) -> Tensor:
    whole = a + b
    parts = _log_waits(a, count, whole, total) + _log_waits(b, total - count, whole, total)
    return (parts - _log_waits(whole, total, whole, total)) * (total != 0)  # Exactly 0 with no trials.


def dirichlet_multinomial_log_prob(concentration: Tensor, counts: Tensor) -> Tensor:
    whole, total = concentration.sum(-1, keepdim=True), counts.sum(-1, keepdim=True)
    parts = _log_waits(concentration, counts, whole, total).sum(-1)
    return (parts - _log_waits(whole, total, whole, total).squeeze(-1)) * (total.squeeze(-1) != 0)


def _rule(a: Tensor, b: Tensor, total: Tensor, first: Tensor, last: Tensor) -> tuple[Tensor, Tensor]:
    """Nodes and weights, along a new last dimension, for a sum over the counts from `first` to `last`.

    The counts next to either end are taken one by one. Between them the masses vary slowly, so their sum is an
    integral, which is taken outwards from their peak in the logit of the count's share.
    """
    a, b, total, first, last = (x.detach() for x in torch.broadcast_tensors(a, b, total, first, last))
    steps = torch.arange(len(HEAD_WEIGHTS), dtype=a.dtype, device=a.device)
    if a.numel() and not may_occur(~((last >= first) & (last - first < HEAD))):
        counts = first.unsqueeze(-1) + steps[: int((last - first).max()) + 1]
        return clamp(counts, max=last.unsqueeze(-1)), (counts <= last.unsqueeze(-1)).to(a.dtype)
    is_short, length = last - first < 2 * len(steps), (last - first).unsqueeze(-1)
    up, down = first.unsqueeze(-1) + steps, last.unsqueeze(-1) - steps
    is_listed = torch.cat((steps <= length, steps + len(steps) <= length), -1)
    head_weights = torch.where(is_short.unsqueeze(-1), is_listed, constant_table(HEAD_WEIGHTS * 2, a))

    def logit(count: Tensor) -> Tensor:
        return ((count + 1) / (total - count + 1)).log()

    start, stop = (logit(torch.where(is_short, first, end)) for end in (first + HEAD, last - HEAD))
    centre = clamp(((a + 0.5) / (b + 0.5)).log(), start, stop)
    above, below = (total + 2) * centre.sigmoid(), (total + 2) * (-centre).sigmoid()
    width = clamp((1 / (a + 0.5) + 1 / (b + 0.5) + 1 / above + 1 / below).sqrt(), max=1)
    growth = ((a - 1) / clamp(above, min=2)).log1p() - ((b - 1) / clamp(below, min=2)).log1p()
    scale = 1 / (1 / width + growth.abs() * above * below / (total + 2))
    reaches = clamp((torch.stack((start - centre, stop - centre), -1) / scale.unsqueeze(-1)).asinh(), -5, 5)
    angles, lengths = (x.flatten(-2) for x in smooth_rule(torch.zeros_like(reaches), reaches, _PANEL_ORDER))
    logits, size = centre.unsqueeze(-1) + scale.unsqueeze(-1) * angles.sinh(), total.unsqueeze(-1) + 2
    weights = (
        lengths.abs() * scale.unsqueeze(-1) * angles.cosh() * size * logits.sigmoid() * (-logits).sigmoid()
    )
    nodes = torch.cat((up, down, size * logits.sigmoid() - 1), -1)
    return clamp(nodes, first.unsqueeze(-1), last.unsqueeze(-1)), torch.cat((head_weights, weights), -1)


def _masses(
    a: Tensor, b: Tensor, total: Tensor, first: Tensor, last: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """The nodes and weights of `_rule`, and the log-probabilities there."""
    counts, weights = _rule(a, b, total, first, last)
    return counts, weights, beta_binomial_log_prob(a[..., None], b[..., None], total[..., None], counts)


def _all_masses(a: Tensor, b: Tensor, total: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    return _masses(a, b, total, torch.zeros_like(total), total)


def beta_binomial_cdf_logit(a: Tensor, b: Tensor, total: Tensor, count: Tensor) -> Tensor:
    """log P(X <= count) - log P(X > count), for a count below the total. Each is summed by itself."""
    log_tails = []
    for first, last in ((torch.zeros_like(count), count), (torch.minimum(count + 1, total), total)):
        _, weights, log_probs = _masses(a, b, total, first, last)
        top = log_sum_exp(log_probs.detach(), -1)
        log_tails.append((weights * (log_probs - top.unsqueeze(-1)).exp()).sum(-1).log() + top)
    return log_tails[0] - log_tails[1]


def beta_binomial_entropy(a: Tensor, b: Tensor, total: Tensor) -> Tensor:
    _, weights, log_probs = _all_masses(a, b, total)
    return (weights * outcome_entropy(log_probs)).sum(-1)


def beta_binomial_divergence(
    a: Tensor, b: Tensor, total: Tensor, other_a: Tensor, other_b: Tensor, other_total: Tensor
) -> Tensor:
    counts, weights, log_p = _all_masses(a, b, total)
    reach = torch.maximum(total, other_total)
    log_q = beta_binomial_log_prob(other_a[..., None], other_b[..., None], reach[..., None], counts)
    return (weights * log_p.exp() * (log_p - log_q)).sum(-1).masked_fill(total > other_total, math.inf)


def dirichlet_multinomial_cross_entropy(
    concentration: Tensor, others: Tensor, total: Tensor, rival: Tensor
) -> Tensor:
    """The mean of `-dirichlet_multinomial_log_prob(rival, counts)`, whose terms each depend on one count.

    `others` is the sum of the concentrations of the other classes, and `total` has a last dimension of 1.
    """
    counts, weights, log_probs = _all_masses(concentration, others, total)
    whole = rival.sum(-1, keepdim=True)
    terms = _log_waits(rival[..., None], counts, whole[..., None], total[..., None])
    mean = (weights * log_probs.exp() * terms).sum((-2, -1))
    return _log_waits(whole, total, whole, total).squeeze(-1) - mean
