"""The standard skew normal distribution, whose density is 2 φ(z) Φ(skew z). All of it takes float64."""

import math

import torch
from torch import Tensor

from tensordist._kernels.clamping import clamp
from tensordist._kernels.elementary import HALF_LOG_TWO_PI, log1mexp, safe_log
from tensordist._kernels.knot_rules import KNOT_ORDER, rule_between, smooth_rule
from tensordist._kernels.near_zero import magnitude
from tensordist._kernels.normal import SQRT_HALF, normal_log_cdf

_TAIL_POINTS = 32
MEAN_POINTS = 18 * KNOT_ORDER
_DEPTH, _REACH, _NEWTON_STEPS = 38.0, 12.0, 10


def log_density(z: Tensor, skew: Tensor) -> Tensor:
    return normal_log_cdf(skew * z) - z.square() / 2 + (math.log(2) - HALF_LOG_TWO_PI)


def stretch(skew: Tensor) -> Tensor:
    """sqrt(1 + skew**2): how many times narrower the short tail is than the long one."""
    return skew.hypot(torch.ones_like(skew))


def _log_short_tail(distance: Tensor, skew: Tensor) -> Tensor:
    """log P(Z < -distance), for both >= 0. Taken as Φ less twice Owen's T, it would cancel entirely."""
    start = clamp(distance * stretch(skew), max=1e150)
    length = 2 * _DEPTH / (start + (start.square() + 2 * _DEPTH).sqrt()).detach()
    steps, weights = smooth_rule(torch.zeros_like(length), length, _TAIL_POINTS)
    points, share = start.unsqueeze(-1) + steps, (SQRT_HALF * skew / stretch(skew)).unsqueeze(-1)
    heights = torch.special.erfcx(share * points) * (-steps * (start.unsqueeze(-1) + steps / 2)).exp()
    return (weights * heights).sum(-1).log() - start.square() / 2 - HALF_LOG_TWO_PI - stretch(skew).log()  # type: ignore[no-any-return]


def log_cdf(z: Tensor, skew: Tensor) -> Tensor:
    distance = magnitude(z)
    short, both = _log_short_tail(distance, magnitude(skew)), normal_log_cdf(-distance) + math.log(2)
    long = both + torch.log1p(-clamp((short - both).nan_to_num(-math.inf), max=-0.5).exp())
    outer = torch.where((z < 0) == (skew < 0), long, short)
    # Just past the centre of a strong skew, the mass below is still too small to be a complement.
    is_small = (skew > 1) & (distance < 0.5)
    inner = torch.where(is_small, safe_log(torch.erf(distance * SQRT_HALF) + short.exp()), log1mexp(outer))
    return torch.where(z < 0, outer, inner)


def mode(skew: Tensor) -> Tensor:
    """It is `skew * exp(w)`, where w = log(φ(y) / Φ(y)) at y = skew * mode. Newton's steps descend to that."""
    square = skew.square()
    w = clamp((1 + (2 * square.log1p()).sqrt()) / square, max=0.8).log().detach()
    for _ in range(_NEWTON_STEPS):
        y = square * w.exp()
        log_ratio = -y.square() / 2 - HALF_LOG_TWO_PI - normal_log_cdf(y)
        w = w - (w - log_ratio) / (1 + y * (y + log_ratio.exp()))
    return skew * w.exp()


def _rule(skew: Tensor, other_skew: Tensor, shift: Tensor, ratio: Tensor) -> tuple[Tensor, Tensor]:
    """Each density bends sharply about its own centre."""
    bend, width, other_width = -shift / ratio, 1 / stretch(skew), 1 / (ratio * stretch(other_skew))
    knots = [torch.zeros_like(bend), bend]
    for sign in (-1, 1):
        knots += [sign * x * unit for x in (2.5, 6, _REACH) for unit in (width, torch.ones_like(width))]
        knots += [bend + sign * x * other_width for x in (2.5, 8)]
    return rule_between([clamp(knot, -_REACH, _REACH) for knot in knots])


def cross_entropy(skew: Tensor, other_skew: Tensor, shift: Tensor, ratio: Tensor) -> Tensor:
    """The mean of `-log_density(shift + ratio * Z, other_skew)`."""
    z, weights = _rule(*(x.detach() for x in (skew, other_skew, shift, ratio)))
    masses = weights * log_density(z, skew[..., None]).exp()
    return -(masses * log_density(shift[..., None] + ratio[..., None] * z, other_skew[..., None])).sum(-1)
