"""The normal distribution's cdf and its inverse, and the formulas that the families made from it share."""

import math

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

from containers import needs_gradient
from tensordist._kernels.broadcast import compact
from tensordist._kernels.clamping import clamp
from tensordist._kernels.elementary import HALF_LOG_TWO_PI, ONE, Constant, straight_through
from tensordist._kernels.native import native
from tensordist._kernels.precision import has_float64, uses_float64
from tensordist._kernels.row_chunks import may_occur
from tensordist._kernels.stirling import polynomial

# Minus the log of about the least probability that float64 holds.
_DEEPEST = 700.0
SQRT_HALF = math.sqrt(0.5)
# Beyond this many deviations from loc, a point is as good as infinitely far.
OUT_OF_REACH = 40.0
# log(sqrt(π) x erfcx(x)) in powers of 1 / x².
_LOG_ERFCX_SERIES = (0.0, -1 / 2, 5 / 8, -37 / 24, 353 / 64)
_ERFCX_SERIES_START = {torch.float32: 5.0, torch.float64: 30.0}
_LOG_PEAK, _UNIT_ENTROPY = Constant(-HALF_LOG_TWO_PI), Constant(0.5 + HALF_LOG_TWO_PI)


def normal_cdf(z: Tensor) -> Tensor:
    """Return Φ(z), to full relative precision in the lower tail.

    >>> f"{normal_cdf(torch.tensor(-8.0)):.3e}"
    '6.221e-16'
    """
    # torch.special.ndtr forms 1 + erf, which is 0 from z = -6 in float32.
    return 0.5 * torch.erfc(z * -SQRT_HALF)


def normal_log_cdf(z: Tensor) -> Tensor:
    """Return log Φ(z). The gradient is right in both tails, and zero at an infinite `z`.

    >>> normal_log_cdf(torch.tensor(-200.0))
    tensor(-20006.2168)
    """
    if z.dtype in (torch.float16, torch.bfloat16):
        return normal_log_cdf(z.float()).to(z.dtype)
    # torch.special.log_ndtr has the right value, but its gradient subtracts z² / 2 from that value
    # inside an exponential, and is noise or infinite a few thousand deviations out.
    square_overflows = 2 * math.sqrt(torch.finfo(z.dtype).max)
    is_lower = z < 0
    depth = clamp(torch.where(is_lower, z, 0.0) * -SQRT_HALF, max=square_overflows)
    lower = _log_half_erfcx(depth) - depth * depth
    upper = torch.log1p(-0.5 * torch.erfc(torch.where(is_lower, 0.0, z) * SQRT_HALF))
    return torch.where(is_lower, lower, upper)


def _log_half_erfcx(x: Tensor) -> Tensor:
    plain = torch.log(0.5 * torch.special.erfcx(x))
    if not needs_gradient(x):
        return plain
    # torch's derivatives of erfcx lose a factor of x² in each order. Far out they come from its series instead.
    start = _ERFCX_SERIES_START[x.dtype]
    far = clamp(x, min=start / 2)
    series = polynomial(far.reciprocal().square(), _LOG_ERFCX_SERIES) - far.log()
    return torch.where(x < start, plain, straight_through(plain, series))


def normal_icdf(p: Tensor) -> Tensor:
    """Return Φ⁻¹(p). It is infinite, with a zero gradient, at 0 and 1.

    >>> normal_icdf(torch.tensor([0.0, 1e-30, 0.5]))
    tensor([    -inf, -11.4640,   0.0000])
    """
    if p.dtype in (torch.float16, torch.bfloat16):
        return normal_icdf(p.float()).to(p.dtype)
    # erfinv(2p - 1) rounds every p below the machine epsilon to the same quantile.
    return ndtri(torch.where((p > 0) & (p < 1), p, p.detach()))


@uses_float64
def ndtri(p: Tensor) -> Tensor:
    """The plain Φ⁻¹. MPS lacks it, as it does float64, so the CPU stands in for both."""
    return torch.special.ndtri(p)  # type: ignore[no-any-return]


def normal_quantile_at_logit(logit: Tensor) -> Tensor:
    """Return Φ⁻¹(sigmoid(logit)) for any finite float64 logit."""
    is_upper = logit > 0
    depth = -logsigmoid(torch.where(is_upper, -logit, logit))
    z = -ndtri((-clamp(depth, max=_DEEPEST)).exp())
    if may_occur(depth > _DEEPEST):
        # The tail is exp(-w²) erfcx(w) / 2 at w = z / √2, and out here the second factor hardly changes.
        far = clamp(depth, min=_DEEPEST)
        w = far.sqrt()
        for _ in range(5):
            w = (far + (0.5 * torch.special.erfcx(w)).log()).sqrt()
        z = torch.where(depth > _DEEPEST, w / SQRT_HALF, z)
    return torch.where(is_upper, z, -z)


def normal_log_hazard(z: Tensor) -> Tensor:
    """Return log(φ(z) / Φ(-z)) in float64. Far out, only the series has the digits of the gradient."""
    lower, middle, far = clamp(z, -1e150, 0), clamp(z, 0, 100), clamp(z, min=100)
    below = -0.5 * lower.square() - HALF_LOG_TWO_PI - normal_log_cdf(-lower)
    above = 0.5 * math.log(2 / math.pi) - torch.special.erfcx(middle * SQRT_HALF).log()
    r = far.reciprocal().square()
    beyond = far.log() + torch.log1p(r * (1 - r * (2 - r * (10 - 74 * r))))
    return torch.where(z < 0, below, torch.where(z <= 100, above, beyond))


def normal_log_density(z: Tensor, scale: Tensor) -> Tensor:
    """Return the log density at `z` deviations from the mean."""
    return torch.addcmul(torch.sub(_LOG_PEAK.like(scale), scale.log()), z, z, value=-0.5)


def normal_log_prob(loc: Tensor, scale: Tensor, value: Tensor) -> Tensor:
    scale = compact(scale)
    return normal_log_density((value - loc) / scale, scale)


def normal_entropy(scale: Tensor) -> Tensor:
    return scale.log().add_(_UNIT_ENTROPY.like(scale))


def standardised(offset: Tensor, scale: Tensor) -> Tensor:
    """Return `offset / scale` within reach. A quotient that overflows sends 0 * inf into a gradient."""
    reach = scale.detach() * OUT_OF_REACH
    return clamp(offset, -reach, reach) / scale


def folded_mean(loc: Tensor, scale: Tensor) -> Tensor:
    """Return E|U| for U ~ Normal(loc, scale)."""
    ratio = standardised(loc, scale) * SQRT_HALF
    return loc * torch.erf(ratio) + math.sqrt(2 / math.pi) * scale * torch.exp(-ratio.square())


def scale_divergence(p_scale: Tensor, q_scale: Tensor) -> Tensor:
    """Return the KL between two normals with one mean. Its terms cancel as the scales meet."""
    if p_scale.dtype is torch.float32 and has_float64(p_scale.device):
        # Float64 holds any ratio of two float32s, with digits to spare for what cancels.
        ratio = p_scale.double() / q_scale
        excess = ratio - ONE.like(ratio)
        return torch.addcmul(excess - ratio.log(), excess, excess, value=0.5).float()
    # The plain ratio can underflow, and two logarithms can cancel. This is as if a scale were off by 4 ulp.
    half_log = (p_scale.sqrt() / q_scale.sqrt()).log_()
    log_ratio = half_log + half_log
    excess = log_ratio.expm1()
    return torch.addcmul(excess - log_ratio, excess, excess, value=0.5)


@native
def normal_divergence(p_loc: Tensor, p_scale: Tensor, q_loc: Tensor, q_scale: Tensor) -> Tensor:
    shift = (p_loc - q_loc) / q_scale
    return torch.addcmul(scale_divergence(p_scale, q_scale), shift, shift, value=0.5)
