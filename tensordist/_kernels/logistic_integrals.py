"""Means over standard logistic noise, and the peak of the density of its sigmoid. All in float64."""

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

from tensordist._kernels.clamping import clamp
from tensordist._kernels.quadrature import tanh_sinh

_ORDER = 129
_TAIL = 40.0


def logistic_log_density(z: Tensor) -> Tensor:
    return logsigmoid(z) + logsigmoid(-z)


def logistic_rule(bend: Tensor) -> tuple[Tensor, Tensor]:
    """Nodes and weights, along a new last dimension, for the mean of a function that turns sharply at `bend`.

    The three panels meet at the bend and at 0, where their nodes crowd, so any sharpness is resolved.
    """
    points, _, shares = tanh_sinh(_ORDER, bend)
    bend = clamp(bend.detach(), -750, 750).unsqueeze(-1)
    low, high = clamp(bend, max=0), clamp(bend, min=0)
    nodes = torch.cat((low - _TAIL * points, bend * points, high + _TAIL * points), -1)
    outer = (_TAIL * shares).expand(*bend.shape[:-1], -1)
    return nodes, torch.cat((outer, bend.abs() * shares, outer), -1) * logistic_log_density(nodes).exp()


def peak_logit(temperature: Tensor, logit: Tensor) -> Tensor:
    """The logit y of the mode of sigmoid((noise + logit) / T), for T > 1 and logit >= 0.

    It solves `T y - 2 atanh(tanh(y / 2) / T) = logit`. The left side is convex, so Newton's steps close in
    from above, slowly only while T is near 1.
    """

    def improved(y: Tensor, temperature: Tensor, logit: Tensor) -> Tensor:
        # T - tanh(y / 2), without the cancellation.
        tanh, gap = torch.tanh(y / 2), (temperature - 1) + 2 * torch.sigmoid(-y)
        slope = temperature * ((temperature - 1) / gap) * ((temperature + 1) / (temperature + tanh))
        return y - (temperature * y - torch.log1p(2 * tanh / gap) - logit) / slope

    fixed_temperature, fixed_logit = temperature.detach(), logit.detach()
    y = (fixed_logit + torch.log1p(2 / (fixed_temperature - 1))) / fixed_temperature
    y = torch.minimum(y, fixed_logit / (fixed_temperature - 1 / fixed_temperature))
    for _ in range(24):
        y = improved(y, fixed_temperature, fixed_logit)
    # A Newton step from the root has its first derivative, and a second step the next two.
    return improved(improved(y, temperature, logit), temperature, logit)
