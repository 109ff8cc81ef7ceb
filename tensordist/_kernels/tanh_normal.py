"""The density, moments, entropy and mode of tanh(U), for U ~ Normal(loc, scale).

Integrals use the trapezoid rule, which converges geometrically on the real line. Gauss-Hermite
nodes, like any in units of `scale`, step over the bend of tanh once `scale` is large. So a wide
normal is integrated by parts, against sech², which leaves only smooth normal integrals at the nodes.
"""

import math

import torch
from torch import Tensor
from torch.nn.functional import softplus

from tensordist._kernels.broadcast import compact
from tensordist._kernels.chunked import in_chunks
from tensordist._kernels.clamping import clamp
from tensordist._kernels.elementary import HALF_LOG_TWO_PI, Constant
from tensordist._kernels.near_zero import magnitude
from tensordist._kernels.normal import SQRT_HALF, folded_mean, normal_cdf, normal_log_prob
from tensordist._kernels.open_interval import clamp_strictly

_WIDE_SCALE = 1.0
# The spacing of nodes, and how far below its peak the log of an integrand is followed.
_STEP_AND_DROP = {torch.float32: (0.45, 18.0), torch.float64: (0.28, 32.0)}
_MODE_STEPS = 8
_LOG_PROB_OFFSET = Constant(-HALF_LOG_TWO_PI - math.log(4))


def log_two_cosh(u: Tensor) -> Tensor:
    """Return log(2 cosh u). `log(1 - tanh(u)²)`, the usual route to it, is -inf from u = 9 in float32."""
    return torch.add(-u, softplus(u, 2, 40), alpha=2)


def squash(u: Tensor, low: Tensor | None = None, high: Tensor | None = None) -> Tensor:
    """Return tanh u, strictly inside (low, high). Here and below, no bounds stand for (-1, 1).

    It is measured from the nearest of low, the middle and high: any of them may be 0, where floats are dense.
    """
    squashed = u.tanh()
    if low is None or high is None:
        return clamp_strictly(squashed, -1.0, 1.0)
    anchor = squashed.detach().round()
    outward = anchor * -2
    rest = torch.lerp(squashed, outward * (outward * u).sigmoid(), anchor.abs())
    stretched = torch.addcmul(torch.lerp(low, high, anchor.add(1).mul_(0.5)), high - low, rest, value=0.5)
    return clamp_strictly(stretched, low, high)


def unsquash(value: Tensor, low: Tensor | None = None, high: Tensor | None = None) -> tuple[Tensor, Tensor]:
    """Return the inverse of `squash`, and the log of the slope of `squash` there."""
    if low is None or high is None:
        value = clamp_strictly(value, -1.0, 1.0)
        log_below, log_above = value.log1p(), (-value).log1p()
        return 0.5 * (log_below - log_above), log_below + log_above
    # The gaps to the bounds are exact, where a value rescaled to (-1, 1) would round onto an end.
    value, tiny = clamp_strictly(value, low, high), torch.finfo(value.dtype).tiny
    mean_gap = clamp(value - low, min=tiny).sqrt() * clamp(high - value, min=tiny).sqrt()
    u = torch.asinh(torch.sub(value, low + high, alpha=0.5) / mean_gap)
    return u, torch.add(-(0.5 * (high - low)).log(), mean_gap.log(), alpha=2)


def tanh_normal_log_prob(
    loc: Tensor, scale: Tensor, value: Tensor, low: Tensor | None = None, high: Tensor | None = None
) -> Tensor:
    u, log_slope = unsquash(value, low, high)
    outside = value.abs() > 1 if low is None or high is None else (value < low) | (value > high)
    return (normal_log_prob(loc, scale, u) - log_slope).masked_fill(outside, -math.inf)


def tanh_normal_sample_and_log_prob(
    loc: Tensor, scale: Tensor, noise: Tensor, low: Tensor | None = None, high: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    u = torch.addcmul(loc, noise, scale)
    # -log(1 - tanh(u)²) is 4 softplus(u) - 2 u - log 4, which stays finite where tanh(u) rounds to 1.
    log_probs = torch.sub(_LOG_PROB_OFFSET.like(u) - compact(scale).log(), u, alpha=2)
    log_probs = log_probs.add_(softplus(u, 2, 40), alpha=4).addcmul(noise, noise, value=-0.5)
    if low is not None and high is not None:
        log_probs = log_probs - (0.5 * (high - low)).log()
    return squash(u, low, high), log_probs


def tanh_normal_mean(loc: Tensor, scale: Tensor) -> Tensor:
    """Return E[tanh U]."""
    is_wide, centre, narrow_scale, wide_scale = _split(loc, scale)
    z, normal_weights = _half_normal_rule(loc)
    v, sech_weights = _half_sech_rule(loc)
    step = narrow_scale * z
    narrow = (torch.tanh(centre + step) + torch.tanh(centre - step)) * normal_weights
    unit = SQRT_HALF / wide_scale
    wide = (torch.erf((centre + v) * unit) + torch.erf((centre - v) * unit)) * sech_weights
    return torch.where(is_wide, wide.sum(-1), narrow.sum(-1))


def tanh_normal_entropy(loc: Tensor, scale: Tensor) -> Tensor:
    """Return the entropy of tanh U: that of U, less 2 E[log cosh U]."""
    return in_chunks(_entropy, loc, scale)


def _entropy(loc: Tensor, scale: Tensor) -> Tensor:
    is_wide, centre, narrow_scale, wide_scale = _split(loc, scale)
    z, normal_weights = _half_normal_rule(loc)
    v, sech_weights = _half_sech_rule(loc)
    step = narrow_scale * z
    narrow = (log_two_cosh(centre + step) + log_two_cosh(centre - step)) * normal_weights
    # log(2 cosh u) is the mean of |u - V| for V with density sech² / 2.
    wide = (folded_mean(centre + v, wide_scale) + folded_mean(centre - v, wide_scale)) * sech_weights
    mean_log_two_cosh = torch.where(is_wide, wide.sum(-1), narrow.sum(-1))
    return scale.log() - 2 * mean_log_two_cosh + 0.5 * math.log(32 * math.pi * math.e)


def tanh_normal_variance(loc: Tensor, scale: Tensor) -> Tensor:
    """Return Var[tanh U], to full relative precision even when tanh U is all but constant."""
    is_wide, centre, narrow_scale, wide_scale = _split(magnitude(loc), scale)
    return torch.where(is_wide, _wide_variance(centre, wide_scale), _narrow_variance(centre, narrow_scale))


def tanh_normal_peak(loc: Tensor, scale: Tensor) -> Tensor:
    """Return the u whose tanh is the mode: the root of u = loc + 2 scale² tanh u on loc's side."""
    saturated = 1e3
    shift = clamp(magnitude(loc), max=saturated)
    gain = 2 * clamp(scale, max=math.sqrt(saturated)).square()
    # The equation is convex, and this start is close to its root even at gain 1, where that is triple.
    u = ((3 * gain * (gain - 1).relu()).sqrt() + (3 * shift).pow(1 / 3)).detach()
    for _ in range(_MODE_STEPS):
        squashed = u.tanh()
        slope = clamp(1 - gain + gain * squashed.square(), min=torch.finfo(loc.dtype).eps)
        u = u - (u - gain * squashed - shift) / slope
    return torch.where(loc < 0, -u, u)


def _split(loc: Tensor, scale: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Return where the normal is wide; then loc and each rule's scale, with a dimension for nodes."""
    is_wide = scale > _WIDE_SCALE
    narrow, wide = torch.where(is_wide, _WIDE_SCALE, scale), torch.where(is_wide, scale, _WIDE_SCALE)
    return is_wide, loc[..., None], narrow[..., None], wide[..., None]


def _midpoints(start: float, end: float, like: Tensor) -> Tensor:
    step = _STEP_AND_DROP[like.dtype][0]
    count = math.ceil((end - start) / step)
    first = start + step / 2
    return torch.linspace(first, first + (count - 1) * step, count, dtype=like.dtype, device=like.device)


def _half_normal_rule(like: Tensor) -> tuple[Tensor, Tensor]:
    """Return the positive half of a symmetric rule for the standard normal."""
    z = _midpoints(0.0, math.sqrt(2 * _STEP_AND_DROP[like.dtype][1]), like)
    return z, 0.5 * torch.softmax(-0.5 * z.square(), -1)


def _half_sech_rule(like: Tensor) -> tuple[Tensor, Tensor]:
    """Return the positive half of a symmetric rule for the density sech² / 2."""
    v = _midpoints(0.0, _STEP_AND_DROP[like.dtype][1] / 2, like)
    return v, 0.5 * torch.softmax(-2 * v.cosh().log(), -1)


def _narrow_variance(loc: Tensor, scale: Tensor) -> Tensor:
    # In saturation the square of 1 - tanh moves the integrand's peak by 4 scale deviations towards zero.
    reach = math.sqrt(2 * _STEP_AND_DROP[loc.dtype][1])
    z = _midpoints(-reach - 4 * _WIDE_SCALE, reach, loc)
    weights = torch.softmax(-0.5 * z.square(), -1)
    step = scale * z
    # tanh(loc + step) - tanh(loc), as a product.
    change = -2 * torch.sigmoid(-2 * loc) * torch.sigmoid(2 * (loc + step)) * torch.expm1(-2 * step)
    return ((change - (change * weights).sum(-1, keepdim=True)).square() * weights).sum(-1)


def _wide_variance(loc: Tensor, scale: Tensor) -> Tensor:
    """Return the variance from the moments of 1 - tanh U, which are small when it is."""
    step, drop = _STEP_AND_DROP[loc.dtype]
    centre, spread = loc.detach(), scale.detach()
    # The integrands peak at the bend of tanh or, in deep saturation, 4 and 2 variances short of loc.
    reach = math.sqrt(2 * drop)
    start = clamp(centre - spread * (4 * spread + reach), -drop / 2, 400)
    end = clamp(centre - spread.square() + drop / 2, drop / 2, 450)
    # Nodes spread out away from the bend, since only the normal's own width matters there.
    bend = 4.0
    first, last = torch.asinh(start / bend), torch.asinh(end / bend)
    count = math.ceil(drop / step)
    angles = torch.lerp(first, last, torch.linspace(0, 1, count, dtype=loc.dtype, device=loc.device))
    u = bend * angles.sinh()
    gap = 2 * torch.sigmoid(-2 * u)
    weights = gap * 2 * torch.sigmoid(2 * u) * angles.cosh() * (bend * (last - first) / (count - 1))
    masses = weights * normal_cdf((u - loc) / scale)
    return 2 * (gap * masses).sum(-1) - masses.sum(-1).square()
