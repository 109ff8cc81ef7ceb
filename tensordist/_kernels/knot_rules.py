"""Quadrature rules for integrands whose peaks and kinks are known. Nodes lie along a new last dimension."""

from collections.abc import Sequence

import torch
from torch import Tensor

from tensordist._kernels.devices import constant_table
from tensordist._kernels.quadrature import gauss_legendre, tanh_sinh

KNOT_ORDER = 41
_PANEL_ORDER = 16
# Values of a standard Gumbel variable. The short tail is followed far, as an integrand may peak there.
_GUMBEL_KNOTS = (
    *(step / 2 for step in range(-23, -5)),
    *(-2, -1, 0, 1.5, 3, 5, 8, 12, 18, 26, 40, 60, 90, 140, 220, 350, 700),
)
GUMBEL_POINTS = (len(_GUMBEL_KNOTS) - 1) * _PANEL_ORDER


def rule_between(knots: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
    """Nodes and weights from the least knot to the greatest. The integrand may be singular at any of them."""
    ordered = torch.stack(torch.broadcast_tensors(*knots), -1).sort(stable=True, dim=-1).values.unsqueeze(-1)
    low, high = ordered[..., :-1, :], ordered[..., 1:, :]
    shares, _, weights = tanh_sinh(KNOT_ORDER, ordered, 2.95)
    return torch.lerp(low, high, shares).flatten(-2), ((high - low) * weights).flatten(-2)


def smooth_rule(start: Tensor, stop: Tensor, order: int) -> tuple[Tensor, Tensor]:
    """Gauss-Legendre nodes and weights for an integrand that is smooth from `start` to `stop`."""
    shares, weights = gauss_legendre(order, start)
    length = (stop - start).unsqueeze(-1)
    return start.unsqueeze(-1) + length * shares, length * weights


def gumbel_rule(reach: Tensor) -> tuple[Tensor, Tensor]:
    """Nodes and log weights for a mean over a standard Gumbel variable, up to `reach`, which is at most 700.

    `exp(-node)` is a standard exponential variable.
    """
    knots = torch.minimum(constant_table(_GUMBEL_KNOTS, reach), reach.unsqueeze(-1))
    nodes, lengths = (x.flatten(-2) for x in smooth_rule(knots[..., :-1], knots[..., 1:], _PANEL_ORDER))
    return nodes, lengths.log() - nodes - (-nodes).exp()
