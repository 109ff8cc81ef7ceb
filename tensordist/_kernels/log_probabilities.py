"""Sums over outcomes that may be impossible, where 0 * log(0) must be 0 in values and in gradients."""

import math

import torch
from torch import Tensor

from containers import needs_gradient
from tensordist._kernels.clamping import clamp
from tensordist._kernels.elementary import Constant
from tensordist._kernels.row_chunks import may_occur

_MINUS_INFINITY = Constant(-math.inf)


def log_complement(probability: Tensor) -> Tensor:
    """log(1 - probability), with a zero gradient at 1."""
    if not needs_gradient(probability):
        return probability.neg().log1p_()
    certain = probability == 1
    return torch.log1p(-probability.masked_fill(certain, 0)).masked_fill(certain, -math.inf)


def log_power_of_zero(exponent: Tensor) -> Tensor:
    """`log(0 ** exponent)`, which is -inf, 0 or inf. It is several times faster than a mask."""
    return (exponent.detach() * _MINUS_INFINITY.like(exponent)).nan_to_num_(0.0, math.inf, -math.inf)


def weighted_log(weight: Tensor, log_prob: Tensor) -> Tensor:
    """`weight * log_prob` for weights >= 0, which is 0 where an impossible outcome has no weight."""
    if not needs_gradient(weight):
        return weight * torch.maximum(log_prob, log_power_of_zero(weight))
    impossible = log_prob == -math.inf
    return (weight * log_prob.masked_fill(impossible, 0)).masked_fill(impossible & (weight > 0), -math.inf)


def with_infinite_slope(log_probs: Tensor, factor: Tensor) -> Tensor:
    """`log_probs`, with the slope of `log(factor)` where it is -inf and that factor of the mass is 0.

    A gradient of 0 that arrives there, as from behind a mask, stays 0.
    """
    if not needs_gradient(factor) or not may_occur(is_impossible := log_probs == -math.inf):
        return log_probs
    step = torch.where(is_impossible & (factor == 0), factor, 0.0)
    largest = factor.new_full((), torch.finfo(factor.dtype).max)
    return log_probs + step * largest * largest * largest  # A factor of inf would turn 0 into NaN.


def outcome_entropy(log_prob: Tensor) -> Tensor:
    """-p log(p), from log(p)."""
    # Far below where the exponential is 0, and small enough for a product with any gradient.
    finite = clamp(log_prob, min=-1e4)
    return finite.exp() * -finite


def where_zero(probs: Tensor) -> Tensor:
    """Zeros, with the slope of each probability that is 0. Its log cannot carry that into the term q of a KL."""
    return torch.where(probs == 0, probs, 0.0)


def outcome_divergence(log_p: Tensor, log_q: Tensor) -> Tensor:
    """`p log(p / q) + q - p`. These add up to a KL, and none is negative, so a small KL keeps its digits."""
    p_is_zero, q_is_zero = log_p == -math.inf, log_q == -math.inf
    has_zero = p_is_zero | q_is_zero
    p, gap = log_p.exp(), (log_q - log_p).masked_fill(has_zero, 0)
    growth = torch.where(has_zero | (gap > 1), log_q.exp() - p, p * clamp(gap, max=2).expm1())
    return torch.addcmul(growth, p, gap, value=-1).masked_fill(q_is_zero & ~p_is_zero, math.inf)


def outcome_js_share(log_p: Tensor, log_q: Tensor) -> Tensor:
    """An outcome adds `p + q` times this to a Jensen-Shannon divergence. It is never negative."""
    gap = clamp(log_p, min=-1e4) - clamp(log_q, min=-1e4)
    half, size = clamp(gap, -2, 2) / 2, gap.abs()
    near = half * half.tanh() - torch.log1p(2 * (half / 2).sinh().square())
    far = math.log(2) - torch.log1p((-size).exp()) - size * (-size).sigmoid()
    return torch.where(size < 1, near, far) / 2
