"""The moments of exp(U) and symexp(U), for U ~ Normal(loc, scale)."""

import math

import torch
from torch import Tensor

from tensordist._kernels.clamping import clamp
from tensordist._kernels.elementary import capped_exp
from tensordist._kernels.normal import normal_cdf, standardised
from tensordist._kernels.quadrature import gauss_legendre

# The number of nodes, and how many deviations are followed on each side.
_ORDER_AND_REACH = {torch.float32: (32, 6.5), torch.float64: (56, 8.5)}


def _sign(x: Tensor) -> Tensor:
    """Return 1 or -1. The 0 of `torch.sign` and `abs` would make a slope of 0 at the origin."""
    return x.new_ones(()).copysign(x.detach())


def symlog(x: Tensor) -> Tensor:
    """sign(x) log(1 + |x|), whose slope at 0 is 1."""
    sign = _sign(x)
    return sign * (sign * x).log1p()


def symexp(u: Tensor) -> Tensor:
    """sign(u) (exp|u| - 1), the inverse of `symlog`."""
    sign = _sign(u)
    return sign * (sign * u).expm1()


def log_normal_stddev(loc: Tensor, scale: Tensor) -> Tensor:
    # One exponential, as its factors overflow and underflow apart.
    square = scale.square()
    bounded = clamp(square, min=torch.finfo(scale.dtype).eps)
    return torch.exp(loc + square + scale.log() + 0.5 * (-torch.expm1(-bounded) / bounded).log())


def _normal_rule(start: Tensor, end: Tensor) -> tuple[Tensor, Tensor]:
    """Return nodes from `start` to `end`, along their last dimension, and standard normal masses."""
    nodes, weights = gauss_legendre(_ORDER_AND_REACH[start.dtype][0], start)
    z = torch.lerp(start, end, nodes)
    return z, (end - start) * weights * torch.exp(-0.5 * z * z) / math.sqrt(2 * math.pi)


def symexp_mean(loc: Tensor, scale: Tensor) -> Tensor:
    """Return E[symexp U]. The closed form's terms cancel unless `loc` is large."""
    sign, reach = _sign(loc), _ORDER_AND_REACH[loc.dtype][1]
    centre, spread = (sign * loc)[..., None], scale[..., None]
    # Pair u with -u and absorb exp(u) into the normal, which moves it up by its variance.
    depth = standardised(centre, spread)
    start = clamp((-depth - spread).detach(), min=-reach)
    z, masses = _normal_rule(start, torch.full_like(start, reach))
    u = centre + spread * (spread + z)
    share = (masses * torch.expm1(-u) * torch.expm1(-2 * depth * (depth + spread + z))).sum(-1)
    root = capped_exp(0.5 * sign * loc + 0.25 * scale.square())
    return sign * root * share * root


def symexp_stddev(loc: Tensor, scale: Tensor) -> Tensor:
    centre, is_wide = _sign(loc) * loc, scale > 1
    narrow = _narrow_log_stddev(centre[..., None], torch.where(is_wide, 1.0, scale)[..., None])
    return torch.exp(centre + torch.where(is_wide, _wide_log_stddev(centre, clamp(scale, min=1)), narrow))


def _narrow_log_stddev(loc: Tensor, scale: Tensor) -> Tensor:
    """Return log(stddev) - loc from the change in symexp, on each side of its kink at 0."""
    reach = _ORDER_AND_REACH[loc.dtype][1] + 2
    kink = clamp((-loc / scale).detach(), min=-reach)
    end = torch.full_like(kink, reach)
    (z_below, below), (z_above, above) = _normal_rule(-end, kink), _normal_rule(kink, end)
    near = clamp(loc, max=reach * scale.detach())
    change_below = torch.expm1(-near) - torch.exp(-near) * torch.expm1(-near - scale * z_below)
    changes = torch.cat([change_below, torch.expm1(scale * z_above)], -1) / scale
    masses = torch.cat([below, above], -1)
    deviations = changes - (masses * changes).sum(-1, keepdim=True)
    return 0.5 * (masses * deviations.square()).sum(-1).log() + scale[..., 0].log()


def _wide_log_stddev(loc: Tensor, scale: Tensor) -> Tensor:
    """Return log(stddev) - loc in closed form, with the moments in units of exp(loc + scale²)."""
    square, depth = scale.square(), loc / scale
    unit = torch.exp(-loc - square)
    upper = torch.exp(-0.5 * square) * normal_cdf(scale + depth)
    lower = torch.exp(-2 * loc - 0.5 * square) * normal_cdf(scale - depth)
    mean = upper - lower - unit * (2 * normal_cdf(depth) - 1)
    growth = normal_cdf(2 * scale + depth) + torch.exp(-4 * loc) * normal_cdf(2 * scale - depth)
    return square + 0.5 * (growth + unit * (unit - 2 * (upper + lower)) - mean.square()).log()
