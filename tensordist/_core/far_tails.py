"""Tails from the density, for a family whose one plain tail function has no digits left far out."""

from __future__ import annotations

import math
from typing import Any

import torch
from torch import Tensor

from tensordist._core.evaluation import has_density, own_log_prob
from tensordist._core.support import atoms_of, bounds
from tensordist._core.tails import LIMITS, tail
from tensordist._kernels.clamping import clamp
from tensordist._kernels.mixing import log_sum_exp
from tensordist._kernels.panels import leading
from tensordist._kernels.row_chunks import may_occur

# Below this, a tail that is the complement of the other has fewer than 11 digits.
LOG_FAINT = math.log(1e-5)
_ORDER, _REACH = 129, 4.0


def log_tail(d: Any, name: str, value: Tensor) -> Tensor:
    """`log_cdf` or `log_survival` in float64. Where it is all rounding, the density is integrated instead."""
    plain = tail(d, name, value)
    if [other for other in LIMITS if d._defines(f"_{other}")] not in (["cdf"], ["survival"]):
        return plain
    if not (has_density(d) and d._defines("_log_prob")) or d._family_event_shape() or atoms_of(d._support):
        return plain
    lower, upper = bounds(d._support)
    # What is left of a subtraction from 1 is a whole number of half epsilons.
    steps = plain.detach().exp() * 2.0**54
    is_faint = (
        (plain < LOG_FAINT)
        & ((steps - steps.round()).abs() <= 1e-14 * steps)
        & (value > lower)
        & (value < upper)
    )
    if not may_occur(is_faint):
        return plain
    sign = 1 if name == "log_survival" else -1
    summed = _log_integral(d, value.expand_as(plain), sign, upper if sign > 0 else lower, is_faint)
    # A kink or a further mode would fool the quadrature.
    agrees = (summed.exp() - plain.exp()).abs() <= 1e-15 + 1e-9 * plain.exp()
    return torch.where(is_faint & agrees, summed, plain)


def _log_integral(d: Any, start: Tensor, sign: int, end: Any, is_wanted: Tensor) -> Tensor:
    """Of the density from `start` to `end`, by a double exponential rule in units of its own rate of decay."""
    fixed, point = d.detach(), start.detach().masked_fill(~is_wanted, 0)
    room = (sign * (end - torch.where(is_wanted, start, point))).masked_fill(~is_wanted, 1)
    probe = torch.minimum(1e-7 * point.abs().masked_fill(point == 0, 1), 1e-3 * room.detach())
    fall = own_log_prob(fixed, point) - own_log_prob(fixed, point + sign * probe)
    unit = clamp(torch.minimum(probe / fall.abs(), 1e9 * probe).nan_to_num(1.0), min=1e-300)
    steps = leading(
        torch.linspace(-_REACH, _REACH + 1, _ORDER, dtype=point.dtype, device=point.device), point.ndim
    )
    distances = unit * (math.pi / 2 * steps.sinh()).exp()
    squeeze = 1 + distances / room  # It is 1 unless the support ends.
    log_weights = distances.log() + (steps.cosh() * (math.pi / 2 * (2 * _REACH + 1) / (_ORDER - 1))).log()
    log_weights, nodes = log_weights - 2 * squeeze.log(), start + sign * distances / squeeze
    terms = (own_log_prob(fixed, nodes.detach()) + log_weights.detach()).nan_to_num(
        -math.inf, -math.inf, -math.inf
    )
    is_used = is_wanted & (terms > terms.amax(0) - 60)
    log_probs = own_log_prob(d, torch.where(is_used, nodes, point))
    return log_sum_exp((log_probs + log_weights).masked_fill(~is_used, -math.inf), 0)
