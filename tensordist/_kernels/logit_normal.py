"""The distribution of sigmoid(u) for a normal u: its moments by quadrature, and the peak of a tilted density."""

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

from tensordist._kernels.chunked import in_chunks
from tensordist._kernels.clamping import clamp
from tensordist._kernels.devices import constant_table
from tensordist._kernels.elementary import HALF_LOG_TWO_PI
from tensordist._kernels.quadrature import gauss_legendre

_REACH = 9.0  # Standard deviations beyond which a normal density adds nothing in float64.


def _rule(loc: Tensor, scale: Tensor) -> tuple[Tensor, Tensor]:
    """Values of u and their weights along a new last dimension, for loc <= 0.

    The panels follow the sigmoid's bend and the peaks of sigmoid(u)**k times the density for k = 0, 1, 2,
    which can be far from loc. A rule centred on loc misses them when the scale is large.
    """
    loc, scale = loc.unsqueeze(-1), scale.unsqueeze(-1)
    spread = scale.detach()
    bend = -loc.detach() / spread
    around = torch.linspace(-_REACH, _REACH, 5, dtype=loc.dtype, device=loc.device)
    peaks = [torch.minimum(bend, k * spread) + around for k in range(3)]
    at_bend = bend + constant_table((-40, -12, -4, 0, 4, 12, 40), loc) / spread
    at_bend = torch.minimum(clamp(at_bend, min=-_REACH), peaks[2][..., -1:])
    edges = torch.cat([*peaks, at_bend], -1).sort(-1).values.unsqueeze(-1)
    nodes, weights = gauss_legendre(16, loc)
    widths = edges.diff(dim=-2)
    z = (edges[..., :-1, :] + widths * nodes).flatten(-2)
    return loc + scale * z, (widths * weights).flatten(-2) * (-z * z / 2 - HALF_LOG_TWO_PI).exp()


def _mean(loc: Tensor, scale: Tensor) -> Tensor:
    u, weights = _rule(loc, scale)
    return (weights * u.sigmoid()).sum(-1)


def _variance(loc: Tensor, scale: Tensor, mean: Tensor) -> Tensor:
    u, weights = _rule(loc, scale)
    return (weights * (u.sigmoid() - mean.unsqueeze(-1)).square()).sum(-1)


def _mean_log_complement(loc: Tensor, scale: Tensor) -> Tensor:
    u, weights = _rule(loc, scale)
    return (weights * logsigmoid(-u)).sum(-1)


def sigmoid_moments(loc: Tensor, scale: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The means of sigmoid(u) and of sigmoid(-u), and the variance of either, for float64 arguments."""
    is_low = loc < 0
    low_loc = torch.where(is_low, loc, -loc)
    mean = in_chunks(_mean, low_loc, scale)
    variance = in_chunks(_variance, low_loc, scale, mean)
    return torch.where(is_low, mean, 1 - mean), torch.where(is_low, 1 - mean, mean), variance


def mean_log_sigmoids(loc: Tensor, scale: Tensor) -> tuple[Tensor, Tensor]:
    """The means of log sigmoid(u) and of log sigmoid(-u), for float64 arguments."""
    is_low = loc < 0
    of_larger = in_chunks(_mean_log_complement, torch.where(is_low, loc, -loc), scale)
    return torch.where(is_low, of_larger + loc, of_larger), torch.where(is_low, of_larger, of_larger - loc)


def tilted_peak(loc: Tensor, scale: Tensor, power: Tensor) -> Tensor:
    """Where the density of u over `sigmoid(u) sigmoid(-u)**power` is highest. It can have two peaks."""
    peak = _highest_peak(loc.detach(), scale.detach(), power)
    fall = clamp(1 - scale.detach().square() * (1 + power) * peak.sigmoid() * (-peak).sigmoid(), min=1e-10)
    for _ in range(3):  # Newton's steps, each of which also makes one more derivative right.
        peak = peak + _slope(peak, loc, scale, power) / fall
    return peak


def _slope(u: Tensor, loc: Tensor, scale: Tensor, power: Tensor) -> Tensor:
    return loc - u + scale.square() * (power * u.sigmoid() - (-u).sigmoid())


def _highest_peak(loc: Tensor, scale: Tensor, power: Tensor) -> Tensor:
    # The slope falls on each side of (-turn, turn), so each side has at most one peak.
    variance, turn = scale.square(), 2 * torch.acosh(clamp(scale * (1 + power).sqrt() / 2, min=1))
    low = torch.stack([torch.minimum(loc - variance, -turn), turn])
    high = torch.stack([-turn, torch.maximum(loc + power * variance, turn)])
    for _ in range(50):
        middle = (low + high) / 2
        rises = _slope(middle, loc, scale, power) > 0
        low, high = torch.where(rises, middle, low), torch.where(rises, high, middle)
    heights = -((low - loc) / scale).square() / 2 - logsigmoid(low) - power * logsigmoid(-low)
    return torch.where(heights[0] > heights[1], low[0], low[1])
