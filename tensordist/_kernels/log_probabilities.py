"""Sums over outcomes that may be impossible, where 0 * log(0) must be 0 in values and in gradients."""

import math

import torch
from torch import Tensor

from containers import needs_gradient
from tensordist._kernels.elementary import Constant, safe_log

_MINUS_INFINITY = Constant(-math.inf)


def log_of(chance: Tensor) -> Tensor:
    """log(chance), with a zero gradient at 0."""
    return safe_log(chance) if needs_gradient(chance) else chance.log()


def log_complement(chance: Tensor) -> Tensor:
    """log(1 - chance), with a zero gradient at 1."""
    if not needs_gradient(chance):
        return chance.neg().log1p_()
    certain = chance == 1
    return torch.log1p(-chance.masked_fill(certain, 0)).masked_fill(certain, -math.inf)


def barrier(distance: Tensor) -> Tensor:
    """`distance * -inf`, which is 0 at a distance of 0. It is several times faster than a mask."""
    return (distance * _MINUS_INFINITY.like(distance)).nan_to_num_(0.0, math.inf, -math.inf)


def weighted_log(weight: Tensor, log_chance: Tensor) -> Tensor:
    """`weight * log_chance` for weights >= 0, which is 0 where an impossible outcome has no weight."""
    if not weight.requires_grad:
        return weight * torch.maximum(log_chance, barrier(weight))
    impossible = log_chance == -math.inf
    return (weight * log_chance.masked_fill(impossible, 0)).masked_fill(impossible & (weight > 0), -math.inf)


def outcome_entropy(log_chance: Tensor) -> Tensor:
    """-p log(p), from log(p)."""
    # Far below where the exponential is 0, and small enough for a product with any gradient.
    finite = log_chance.clamp(min=-1e4)
    return finite.exp() * -finite


def outcome_divergence(log_p: Tensor, log_q: Tensor) -> Tensor:
    """`p log(p / q) + q - p`. These add up to a KL, and none is negative, so a small KL keeps its digits."""
    p_is_zero, q_is_zero = log_p == -math.inf, log_q == -math.inf
    has_zero = p_is_zero | q_is_zero
    p, gap = log_p.exp(), (log_q - log_p).masked_fill(has_zero, 0)
    growth = torch.where(has_zero | (gap > 1), log_q.exp() - p, p * gap.clamp(max=2).expm1())
    return torch.addcmul(growth, p, gap, value=-1).masked_fill(q_is_zero & ~p_is_zero, math.inf)
