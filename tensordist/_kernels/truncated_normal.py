"""The truncated normal's density and quantiles, in few enough operations for a policy head.

Differences of Φ fail in two places: they underflow when the interval is far from `loc`, and they
cancel when it is narrow. In both, the normal's hazard is almost a straight line over the part of
the interval that has mass, and a linear hazard has a normaliser and a quantile in closed form.
So there are two regimes, and each is used where its error is the smaller: at worst about 2e-5
in float32 and 2e-10 in float64, where they meet.
"""

import math

import torch
from torch import Tensor

from tensordist._kernels.clamping import clamp
from tensordist._kernels.elementary import straight_through
from tensordist._kernels.normal import OUT_OF_REACH, SQRT_HALF, ndtri

# The linear hazard is used beyond this depth, or where it grows by less than this factor.
_FAR_AND_NARROW = {torch.float32: (6.0, 0.02), torch.float64: (35.0, 3e-5)}


class Truncation:
    """A normal distribution on `[low, high]`, measured in deviations from the bound that is nearer to `loc`.

    The interval is `[depth, depth + width]`, mirrored if need be so that `depth >= -width / 2`.
    The hazard at a distance `t` into it is taken as `hazard * (1 + growth * t)`.
    """

    def __init__(self, loc: Tensor, scale: Tensor, low: Tensor, high: Tensor) -> None:
        self.loc, self.scale, self.low, self.high = loc, scale, low, high
        far, narrow = _FAR_AND_NARROW[loc.dtype]
        # 1 where high is the nearer bound, else -1. On a CPU, `where` costs ten times a product with it.
        one = loc.new_ones(())
        self.side = one.copysign(torch.sub(loc, low + high, alpha=0.5).detach())
        near = clamp(self.side * math.inf, low, high)
        # Clamp before dividing: an infinite quotient sends 0 * inf into the gradient of scale.
        reach = scale.detach() * OUT_OF_REACH
        depth = clamp((loc - near) * self.side, min=-reach) / scale
        width = clamp(high - low, max=reach + reach) / scale

        self.growth, self.hazard = _linear_hazard(clamp(depth, min=-0.1), one)
        total_growth, flat_exposure = self.growth * width, self.hazard * width
        self.exposure = torch.addcmul(flat_exposure, flat_exposure, total_growth, value=0.5)
        self.is_linear = (depth > far) | (total_growth < narrow)
        self.origin = torch.where(self.is_linear, near, loc)

        self.near_edge = clamp(depth, max=far) * SQRT_HALF
        self.near_tail = torch.erfc(self.near_edge)
        self.far_tail = torch.erfc(torch.add(self.near_edge, width, alpha=SQRT_HALF))
        self.width = width
        self.minus_share = torch.expm1(-self.exposure)

    def log_density(self, value: Tensor) -> Tensor:
        """Return the log density, which is -inf outside the bounds."""
        # Both this mass and the exponent are relative to the origin, so a large depth² never has to cancel.
        minus_mass = torch.where(
            self.is_linear,
            self.minus_share / self.hazard,
            (self.far_tail - self.near_tail).mul_(math.sqrt(math.pi / 2)),
        )
        # One comparison finds the infinite values too, and lets NaN through.
        outside = (clamp(value, self.low, self.high).nan_to_num() - value).abs() > 0
        step = (value - self.origin).masked_fill(outside, 0) / self.scale
        slope = torch.add((self.origin - self.loc) / self.scale, step, alpha=0.5)
        surprise = torch.addcmul(minus_mass.neg_().log() + self.scale.log(), step, slope)
        return surprise.masked_fill(outside, math.inf).neg_()

    def sample(self, uniform: Tensor) -> Tensor:
        """Return the quantile of uniform noise, whose own resolution limits how far into a tail it goes."""
        eps = torch.finfo(uniform.dtype).eps
        nearer = clamp(torch.addcmul(self.side.relu(), self.side, uniform, value=-1), eps, 1 - eps)
        z = ndtri(torch.lerp(self.near_tail, self.far_tail, nearer) * 0.5)
        return clamp(self._place(z, torch.log1p(nearer * self.minus_share)), self.low, self.high)

    def quantile(self, below: Tensor, above: Tensor) -> Tensor:
        """Return the point with these positive masses on its two sides, however small either is."""
        tiny = torch.finfo(below.dtype).tiny
        mirrored = self.side > 0
        nearer, farther = torch.where(mirrored, above, below), torch.where(mirrored, below, above)
        far_edge = torch.add(self.near_edge, self.width, alpha=SQRT_HALF)
        upper = farther * self.near_tail + nearer * self.far_tail
        lower = farther * torch.erfc(-self.near_edge) + nearer * torch.erfc(-far_edge)
        is_upper = upper < lower
        z = ndtri(clamp(0.5 * torch.where(is_upper, upper, lower), min=tiny))
        lost = nearer * self.minus_share
        log_survival = torch.where(
            lost > -0.5,
            clamp(lost, min=-0.5).log1p(),
            clamp(farther + nearer * torch.exp(-self.exposure), min=tiny).log(),
        )
        value = self._place(torch.where(is_upper, z, -z), log_survival)
        return straight_through(
            clamp(value, self.low, self.high), value
        )  # Rounding may take it past a bound.

    def _place(self, minus_z: Tensor, log_survival: Tensor) -> Tensor:
        """Return the value at a standard normal quantile or, where the hazard is linear, at a log survival."""
        flat = log_survival / self.hazard
        # The root of a quadratic, in the form that does not cancel.
        half_root = torch.rsub(flat * self.growth, 0.25, alpha=0.5).sqrt()
        step = torch.where(self.is_linear, flat / (half_root + 0.5), minus_z)
        return torch.addcmul(self.origin, self.side * self.scale, step)


def _linear_hazard(depth: Tensor, one: Tensor) -> tuple[Tensor, Tensor]:
    """Return the relative slope and the value of the normal's hazard at `depth`.

    This is Laplace's continued fraction, whose gradient does not cancel as that of erfcx does. It is
    exact in the far tail. Elsewhere, `hazard = depth + growth` alone makes the slope of the log
    density exact, and the closing constant brings its curvature close: all a narrow interval needs.
    """
    fraction = depth + 1.9
    for numerator in (4, 3, 2):
        fraction = torch.addcdiv(depth, one, fraction, value=numerator)
    growth = fraction.reciprocal()
    return growth, depth + growth
