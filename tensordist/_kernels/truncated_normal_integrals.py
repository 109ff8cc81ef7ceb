"""The truncated normal's moments, entropy, cdf and divergences, by Gauss-Legendre quadrature.

Their closed forms cancel to nothing on far or narrow intervals: the variance 100 deviations out
is a difference of terms 1e8 times its size. Sums of positive terms over the part of the interval
that has mass are right everywhere, and so are their gradients.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import softplus

from tensordist._kernels.clamping import clamp
from tensordist._kernels.elementary import straight_through
from tensordist._kernels.normal import OUT_OF_REACH
from tensordist._kernels.quadrature import gauss_legendre
from tensordist._kernels.stirling import log_ratio
from tensordist._kernels.truncated_normal import Truncation

# The number of nodes, and how far below its peak the log density is followed.
_ORDER_AND_DROP = {torch.float32: (32, 24.0), torch.float64: (56, 40.0)}
_NEWTON_STEPS = 3
# Below this, a divergence is smaller than the rounding of its terms allows for.
_SMALL_DIVERGENCE = 0.02


class Parameters(NamedTuple):
    """The parameters of a truncated normal."""

    loc: Tensor
    scale: Tensor
    low: Tensor
    high: Tensor


class Grid:
    """Quadrature nodes over the window `mode + [start, end]` that holds a truncated normal's mass."""

    def __init__(self, normal: Parameters) -> None:
        loc, scale, low, high = self.normal = normal
        order, drop = _ORDER_AND_DROP[loc.dtype]
        self.nodes, self.weights = gauss_legendre(order, loc)
        # Any origin gives the same integrals. One that follows loc makes its gradient cancel when narrow.
        self.mode = clamp(loc.detach(), low, high)
        self.depth = (self.mode - loc) / scale
        depth = self.depth.detach().abs()
        reach = scale.detach() * (2 * drop / (depth + depth.hypot(depth.new_full((), math.sqrt(2 * drop)))))
        reach = clamp(reach, min=torch.finfo(loc.dtype).tiny)
        self.start, self.end = clamp(low - self.mode, min=-reach), clamp(high - self.mode, max=reach)
        self.span = self.end - self.start
        self.offsets = torch.addcmul(self.start[..., None], self.span[..., None], self.nodes)
        self.energies = self.energies_at(self.offsets)
        masses = torch.exp(-self.energies) * self.weights
        self.mean_height = masses.sum(-1)
        self.probs = masses / self.mean_height[..., None]

    def energies_at(self, offsets: Tensor) -> Tensor:
        """Return how far the log density is below its peak, at a last dimension of offsets from the mode."""
        steps = offsets / self.normal.scale[..., None]
        return steps * torch.add(self.depth[..., None], steps, alpha=0.5)

    def expect(self, values: Tensor) -> Tensor:
        return (self.probs * values).sum(-1)

    def log_mass(self) -> Tensor:
        """Return minus the log density at the mode."""
        return self.span.log() + self.mean_height.log()

    def mean(self) -> Tensor:
        # From the middle of the window, so that a nearly uniform distribution keeps its small mean.
        middle = torch.add(self.mode, self.start + self.end, alpha=0.5)
        return torch.addcmul(middle, self.span, self.expect(self.nodes - 0.5))

    def stddev(self) -> Tensor:
        deviations = self.nodes - self.expect(self.nodes)[..., None]
        return self.span * self.expect(deviations.square()).sqrt()

    def entropy(self) -> Tensor:
        return self.log_mass() + self.expect(self.energies)


def log_odds(normal: Parameters, value: Tensor) -> Tensor:
    """Return log(cdf / survival), from which each of those and its logarithm follows without loss."""
    loc, scale, low, high = normal
    at_bottom, at_top = value <= low, value >= high
    is_outside = at_bottom | at_top
    # Outside, the answer is known, so split a harmless interval.
    low, high = torch.where(is_outside, -math.inf, low), torch.where(is_outside, math.inf, high)
    value = torch.where(is_outside, loc, value)
    left, right = Grid(Parameters(loc, scale, low, value)), Grid(Parameters(loc, scale, value, high))
    between_modes = (right.mode - left.mode) / scale * (left.depth + right.depth)
    odds = torch.add(left.log_mass() - right.log_mass(), between_modes, alpha=0.5)
    return odds.masked_fill(at_bottom, -math.inf).masked_fill(at_top, math.inf)


def quantile(normal: Parameters, probability: Tensor) -> Tensor:
    """Return the inverse cdf, to full precision even next to a bound. It is NaN outside [0, 1]."""
    is_inside = (probability > 0) & (probability < 1)
    below = torch.where(is_inside, probability, 0.5)
    estimate = Truncation(*normal).quantile(below, 1 - below)

    loc, scale, low, high = (parameter.detach() for parameter in normal)
    is_lower = below <= 0.5
    sign = torch.where(is_lower, 1, -1)
    mirrored = Parameters(
        sign * loc, scale, torch.where(is_lower, low, -high), torch.where(is_lower, high, -low)
    )
    log_tail = torch.minimum(below, 1 - below).detach().log()
    polished = sign * _polish_lower_quantile(mirrored, log_tail, sign * estimate.detach())

    end = torch.where(probability == 0, normal.low, torch.where(probability == 1, normal.high, math.nan))
    return torch.where(is_inside, straight_through(polished, estimate), end)


def _polish_lower_quantile(normal: Parameters, log_probability: Tensor, value: Tensor) -> Tensor:
    """Take Newton steps on the log cdf, which is concave, so that they close in from below."""
    loc, scale, low, high = normal
    truncation = Truncation(*normal)
    # The log density lies under its tangent at the bound. That gives a floor for the quantile, which
    # catches an overshoot, and is the answer when the quantile is so near the bound that Newton crawls.
    edge = torch.maximum(low, clamp(loc, low, high) - 2 * OUT_OF_REACH * scale)
    steepness = clamp((loc - edge) / scale, min=1)
    log_rise = log_probability - truncation.log_density(edge) + steepness.log() - scale.log()
    floor = torch.minimum(edge + scale * softplus(log_rise, threshold=40) / steepness, high)
    value = torch.maximum(value, floor)
    for _ in range(_NEWTON_STEPS):
        log_cdf = -softplus(-log_odds(normal, value), threshold=40)
        step = (log_probability - log_cdf) * torch.exp(log_cdf - truncation.log_density(value))
        value = clamp(torch.where(value > low, value + step, value), floor, high)
    return value


def divergence(p: Parameters, q: Parameters) -> Tensor:
    """Return KL(p ‖ q), which is infinite unless q's interval holds p's."""
    is_uncovered = (p.low < q.low) | (p.high > q.high)
    p_grid, q_grid = Grid(p), Grid(q)
    q_energies = q_grid.energies_at((p_grid.mode - q_grid.mode)[..., None] + p_grid.offsets)
    log_ratios = q_energies - p_grid.energies
    mean_log_ratio = p_grid.expect(log_ratios)
    direct = mean_log_ratio + log_ratio(q_grid.span, p_grid.span)
    direct = direct + (q_grid.mean_height / p_grid.mean_height).log()

    # When q is close to p, p's nodes serve for both, and the normalisers cancel by algebra.
    is_small = (direct < _SMALL_DIVERGENCE) & ~is_uncovered
    spread = torch.where(is_small[..., None], mean_log_ratio[..., None] - log_ratios, 0.0)
    within = p_grid.expect(spread.expm1() - spread).log1p()
    spill = log_odds(q, p.low).sigmoid() + (-log_odds(q, p.high)).sigmoid()
    small = within - torch.log1p(-torch.where(is_small, spill, 0.0))
    return torch.where(is_small, small, direct).masked_fill(is_uncovered, math.inf)


def divergence_from_uniform(p: Parameters, low: Tensor, high: Tensor) -> Tensor:
    """Return KL(p ‖ Uniform(low, high)), which is infinite unless that interval holds p's."""
    grid = Grid(p)
    is_uncovered = (p.low < low) | (p.high > high)
    margin = ((high - grid.mode) - grid.end) + (grid.start - (low - grid.mode))
    log_heights = -grid.energies - grid.mean_height.log()[..., None]
    # f log f - f + 1 is never negative, and does not feel the rounding of f's normaliser.
    within = ((log_heights * log_heights.exp() - log_heights.expm1()) * grid.weights).sum(-1)
    return (within + torch.log1p(clamp(margin, min=0) / grid.span)).masked_fill(is_uncovered, math.inf)
