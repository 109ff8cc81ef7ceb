"""Quadrature between knots, over panels that may span many decades or end at a singularity."""

import math

import torch
from torch import Tensor

from tensordist._kernels.clamping import clamp
from tensordist._kernels.devices import constant_table
from tensordist._kernels.quadrature import tanh_sinh
from tensordist._kernels.row_chunks import may_occur

PANEL_ORDER = 37
# Further knots of an infinite tail, as logs of multiples of the last one's distance from the centre.
_TAIL_STEPS = (0.7, 2.5, 7.0, 16.0, 35.0, 75.0, 150.0)
_FARTHEST = 1e300


def leading(values: Tensor, ndim: int) -> Tensor:
    """A vector along a dimension in front of `ndim` others."""
    return values.reshape(-1, *[1] * ndim)


def closed_knots(knots: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Sort knots along the first dimension and replace the infinite ones by a run that leaves nothing out.

    It returns them with a centre, and a width within which the integrand is not taken to vary by decades.
    """
    plain, is_finite = knots.detach(), knots.isfinite()
    inner = plain.masked_fill(~is_finite, math.nan)
    centre, place = inner.nanmedian(0)
    middle = knots.gather(0, place[None])
    distances = (inner - centre).abs()
    width = (distances.masked_fill(distances == 0, math.nan).sort(0).values[len(knots) // 8] / 4).nan_to_num(
        1.0
    )
    knots = torch.where(knots.isinf(), middle, knots)
    growth = leading(constant_table(tuple([math.expm1(step) for step in _TAIL_STEPS]), knots), centre.ndim)
    runs = []
    for sign in (-1, 1):
        is_open = (plain == sign * math.inf).any(0)
        if not may_occur(is_open):
            continue
        last = (sign * knots.detach()).amax(0)
        run = clamp(last + (last - sign * centre + width) * growth, max=_FARTHEST)
        runs.append(torch.where(is_open, sign * run, middle))
    return torch.cat([knots, *runs]).sort(dim=0, stable=True).values, centre, width


def panel_rule(knots: Tensor, centre: Tensor, width: Tensor) -> tuple[Tensor, Tensor]:
    """Nodes and weights of shape (panel, node, ...) between sorted, finite knots.

    A panel's nodes are spread by the log of their distance from the centre or from an end, whichever changes
    most across it, since tails and singularities are powers of those.
    """
    low, high, plain = knots[:-1, None], knots[1:, None], knots.detach()
    log_distances = torch.stack([(plain - centre).abs() + width, plain - plain[0], plain[-1] - plain]).log()
    changes = log_distances.diff(dim=1).nan_to_num(0.0, 0.0, 0.0)
    bend = clamp(changes.gather(0, changes.abs().argmax(0, keepdim=True))[0, :, None], -700, 700)
    bend = bend.masked_fill(bend.abs() < 1e-3, 1e-3)
    steps, rests, weights = (leading(x, centre.ndim) for x in tanh_sinh(PANEL_ORDER, knots, 3.1))
    # Each node is measured from the nearer end, where it may need all its digits.
    share, rest = (bend * steps).expm1() / bend.expm1(), (-bend * rests).expm1() / (-bend).expm1()
    length = high - low
    nodes = torch.where(share < 0.5, low + length * share, high - length * rest)
    return nodes, length * (weights * bend * (bend * steps).exp() / bend.expm1())


def knots_within(knots: Tensor, lower: Tensor, upper: Tensor) -> Tensor:
    """`clamp`, where a knot that is on an end moves with that end."""
    return torch.where(knots <= lower, lower, torch.where(knots >= upper, upper, knots))
