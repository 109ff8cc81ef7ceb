"""The mass of an interval and the hazard, whose plain formulas subtract nearly equal numbers."""

from __future__ import annotations

import math
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

from tensordist._core.evaluation import has_density, is_discrete, is_on_integers, own_log_prob
from tensordist._core.far_tails import log_tail
from tensordist._core.support import atoms_of, bounds
from tensordist._kernels.elementary import log1mexp
from tensordist._kernels.mixing import log_sum_exp
from tensordist._kernels.panels import leading
from tensordist._kernels.quadrature import gauss_legendre
from tensordist._kernels.row_chunks import may_occur

# An interval that holds less than this share of its tail is narrow, and is summed over a few points.
_NARROW, _POINTS = 1e-4, 4
# The relative error of a tail function in float64.
_TAIL_ERROR = 2e-13
# Past this size, the log of a tail has fewer than 11 decimals.
_FAR = 1e5


def derived_log_mass(d: Any, low: Tensor, high: Tensor) -> Tensor:
    """The difference of the two smaller tails, or where that cancels, a sum of densities or masses."""
    below_high, above_low = log_tail(d, "log_cdf", high), log_tail(d, "log_survival", low)
    is_lower = below_high < above_low
    outer = torch.where(is_lower, below_high, above_low)
    inner = torch.where(is_lower, log_tail(d, "log_cdf", low), log_tail(d, "log_survival", high))
    is_empty = (low >= high) | (outer == -math.inf)
    outer = outer.masked_fill(is_empty, 0)
    gap = inner.masked_fill(is_empty, -1) - outer
    is_lost = gap >= 0
    log_mass = (outer + log1mexp(gap.masked_fill(is_lost, -1))).masked_fill(is_empty | is_lost, -math.inf)
    is_narrow = (gap > -_NARROW) & (high - low).isfinite()
    is_summable = is_on_integers(d) or has_density(d)
    if not (is_summable and d._defines("_log_prob")) or d._family_event_shape() or not may_occur(is_narrow):
        return log_mass
    low, high = torch.where(is_narrow, low, 0.0), torch.where(is_narrow, high, 1.0)
    if is_discrete(d):
        summed, is_better = _summed_masses(d, low, high, is_narrow), high.floor() - low.floor() <= _POINTS
    else:
        summed = _summed_density(d, low, high, is_narrow)
        # A density that jumps, or rises steeply from a valley, fools the quadrature. The difference shows it.
        is_better = ((summed - outer).exp() + gap.expm1()).abs() <= _TAIL_ERROR * (1 - outer)
        for atom in atoms_of(d._support):
            is_better = is_better & ((atom <= low) | (atom > high))
    return torch.where(is_narrow & is_better, summed, log_mass)


def _log_probs(d: Any, points: Tensor, is_wanted: Tensor) -> Tensor:
    # -inf is outside every support, but a formula that covers the outside need not expect it.
    stand_in = points.detach().masked_fill(~is_wanted, 0)
    log_probs: Tensor = own_log_prob(d, torch.where(is_wanted, points, stand_in))
    return log_probs.masked_fill(~is_wanted, -math.inf)


def _summed_masses(d: Any, low: Tensor, high: Tensor, is_wanted: Tensor) -> Tensor:
    counts = high.detach().floor() - leading(torch.arange(_POINTS, device=high.device), high.ndim)
    return log_sum_exp(_log_probs(d, counts, is_wanted & (counts > low)), 0)


def _summed_density(d: Any, low: Tensor, high: Tensor, is_wanted: Tensor) -> Tensor:
    shares, weights = (leading(x, low.ndim) for x in gauss_legendre(_POINTS, low))
    log_probs = _log_probs(d, low + (high - low) * shares, is_wanted)
    return log_sum_exp(log_probs + weights.log(), 0) + (high - low).log()


def derived_log_hazard(d: Any, value: Tensor, on_mass: Tensor | bool = False) -> Tensor:
    if d._family_event_shape():
        raise d._lacks("hazard for events of several elements", "log_prob and log_survival")
    log_prob, log_survival = own_log_prob(d, value), log_tail(d, "log_survival", value)
    is_impossible, is_last = log_prob == -math.inf, log_survival == -math.inf
    ratio = log_prob.masked_fill(is_impossible, 0) - log_survival.masked_fill(is_last, 0)
    ratio = ratio.masked_fill(is_last, math.inf).masked_fill(is_impossible, -math.inf)
    # A mass is a share of all that is left, itself included.
    is_mass = torch.full_like(is_last, int(d._is_stepped() or on_mass is True))
    if isinstance(on_mass, Tensor):
        is_mass = is_mass | on_mass
    for atom in atoms_of(d._support):
        is_mass = is_mass | (value == atom)
    hazard = torch.where(is_mass, logsigmoid(ratio), ratio)
    is_far = (log_survival < -_FAR) & ~is_last & ~is_impossible
    is_far = is_far if is_on_integers(d) else is_far & ~is_mass
    if may_occur(is_far):
        hazard = _with_far_hazard(d, value, -log_survival.detach(), hazard, is_far)
    return hazard.masked_fill(is_impossible & is_last, math.nan)


def _with_far_hazard(d: Any, value: Tensor, depth: Tensor, hazard: Tensor, is_far: Tensor) -> Tensor:
    """Where the logs of the density and the survival are huge, their difference is noise.

    There the hazard is the slope of `depth`, minus the log survival, which a difference quotient has to 11 digits.
    """
    fixed, point, is_count = d.detach(), value.detach(), is_discrete(d)
    # The distance over which the depth grows by a factor of e.
    probe = 1e-7 * torch.minimum(point.abs(), bounds(fixed._support)[1] - point)
    reach = probe * depth / (depth + log_tail(fixed, "log_survival", point - probe))
    if not is_count:
        reach = torch.where(depth < 1e14, depth * (-hazard.detach()).exp(), reach)
    step = (point + 1e-3 * reach) - point
    step = step.floor() if is_count else step
    is_far = is_far & (step > (1e3 if is_count else 1e-13 * point.abs())) & step.isfinite()
    is_far = is_far & log_tail(fixed, "log_survival", point + 2 * step.nan_to_num(0, 0, 0)).isfinite()
    step = step.masked_fill(~is_far, 1)
    points = value + leading(torch.arange(-2, 3, device=value.device), step.ndim) * step * is_far
    depths = -log_tail(d, "log_survival", points).masked_fill(~is_far, -1)
    near, wide = (depths[3] - depths[1]) / step, (depths[4] - depths[0]) / step
    slope = (near * (2 / 3) - wide / 12).masked_fill(~is_far, 1)
    if not is_count:
        return torch.where(is_far, slope.log(), hazard)
    # The hazard of a count is the fall in the survival since the count before.
    bend = ((depths[3] - depths[2]) - (depths[2] - depths[1])) / step / step
    return torch.where(is_far, log1mexp(bend / 2 - slope), hazard)
