"""The continuous ranked probability score: the integral of cdf**2 below a value and survival**2 above it."""

from __future__ import annotations

import math
from typing import Any

import torch
from torch import Tensor

from tensordist._core.expectations import by_rows, guarded_tail, quadrature
from tensordist._core.quantiles import has_tails
from tensordist._kernels.clamping import clamp
from tensordist._kernels.panels import closed_knots, panel_rule


def derived_crps(d: Any, value: Tensor) -> Tensor:
    if not d._is_stepped() and not has_tails(d):
        raise d._lacks("CRPS without a cdf", "that of an Empirical of its samples")
    return by_rows(d, _of_steps if d._is_stepped() else _between_knots, value)


def _of_steps(d: Any, value: Tensor) -> Tensor:
    nodes, weights = quadrature(d, value.ndim)
    nodes, order = nodes.sort(dim=0, stable=True)
    weights = weights.gather(0, order)
    below, above = weights.cumsum(0)[:-1], weights.flip(0).cumsum(0).flip(0)[1:]
    # A value on a step counts as above it, so that it is in one gap only and has one slope.
    low, high = nodes[:-1], nodes[1:]
    cut = torch.where(value < low, low, torch.where(value < high, value, high))
    inside = (below.square() * (cut - low) + above.square() * (high - cut)).sum(0)
    before = torch.where(value < nodes[0], nodes[0] - value, 0.0)
    return inside + before + torch.where(value >= nodes[-1], value - nodes[-1], 0.0)


def _between_knots(d: Any, value: Tensor) -> Tensor:
    knots, centre, width = closed_knots(d._knots())
    shape = torch.broadcast_shapes(centre.shape, value.shape)
    knots = knots.reshape(len(knots), *[1] * (len(shape) - centre.ndim), *centre.shape)
    centre = centre.reshape(knots.shape[1:])
    # Whole panels serve every value of a row. Only the one that a value cuts is integrated for each.
    nodes, lengths = panel_rule(knots, centre, width)
    below, above = (_integral(d, name, nodes, lengths, centre) for name in ("cdf", "survival"))
    is_passed = knots <= value
    whole = torch.where(is_passed[1:], below, torch.where(is_passed[:-1], 0.0, above)).sum(0)
    passed, spread = is_passed.sum(0, keepdim=True), knots.expand(-1, *shape)
    start = torch.where(passed == 0, value, spread.gather(0, clamp(passed - 1, min=0)))
    stop = torch.where(passed == len(knots), value, spread.gather(0, clamp(passed, max=len(knots) - 1)))
    nodes, lengths = panel_rule(torch.cat([start, value.expand_as(start), stop]), centre, width)
    cut = _integral(d, "cdf", nodes[:1], lengths[:1], centre)
    cut = cut + _integral(d, "survival", nodes[1:], lengths[1:], centre)
    # A tail that is too heavy still adds much in the last of the panels that stand for an infinite end.
    outer, fixed = torch.stack([knots[0], knots[-1]]).detach(), d.detach()
    far = clamp(1e50 * width, max=1e299)
    # What lies at a finite end, such as an atom, is no tail.
    is_closed = (outer - centre).abs() < far / 2
    beyond = torch.stack(
        [guarded_tail(fixed, name, x, centre) for name, x in zip(("cdf", "survival"), outer)]
    )
    last = torch.stack([below[0], above[-1]]).detach() + beyond.square() * (outer[1] - outer[0])
    last = last.masked_fill(is_closed, 0).sum(0)
    is_open = knots[-1] - knots[0] > far
    total = torch.where(knots[1:] <= centre, below, above).sum(0).detach()
    limit = torch.where(last > 0.1 * total, math.inf, math.nan).to(last.dtype)
    return whole + cut[0] + torch.where(is_open & (last > 1e-3 * total), limit, 0.0)


def _integral(d: Any, name: str, nodes: Tensor, lengths: Tensor, centre: Tensor) -> Tensor:
    """Of the square of a tail function over each panel."""
    return (guarded_tail(d, name, nodes, centre).square() * lengths).sum(1)
