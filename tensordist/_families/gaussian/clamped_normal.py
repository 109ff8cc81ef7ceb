import math

import torch
from torch import Tensor
from torch.distributions import constraints

from tensordist._core import IntervalWithAtoms, Parameter, parameter, register_kl
from tensordist._families.gaussian._warped import WarpedNormal
from tensordist._kernels.chunked import in_chunks
from tensordist._kernels.clamped_normal import (
    clamped_divergence,
    clamped_entropy,
    clamped_mean,
    clamped_variance,
)
from tensordist._kernels.clamping import clamp
from tensordist._kernels.elementary import in_units, straight_through
from tensordist._kernels.normal import normal_icdf, normal_log_cdf, normal_log_density


class ClampedNormal(WarpedNormal):
    """The distribution of clamp(U, low, high) for U ~ Normal(loc, scale), which DrQ and Dreamer call truncated.

    `TruncatedNormal` spreads the mass beyond the bounds over the interval; this puts it on the bounds. So
    `log_prob` is the Normal's log density between them and the log of a mass on them. The entropy is the
    mean of `-log_prob`, and the moments and KL are those of the clamped samples too. For the unclamped density
    and entropy that those agents use, call `d.base_dist.log_prob(x)` and `d.base_dist.entropy()`.

    `rsample` passes the gradient straight through the clamp to `loc` and `scale`, and so does
    `deterministic_sample`, the clamped `loc`. `mode` is the point with the highest `log_prob`.

    >>> d = tensordist.ClampedNormal(1.0, 0.1)
    >>> d.log_prob(1.0).exp(), d.base_dist.log_prob(1.0).exp()
    (tensor(0.5000), tensor(3.9894))
    """

    loc: Parameter = parameter(constraints.real)
    scale: Parameter = parameter(constraints.positive)
    low: Parameter = parameter(constraints.real, default=-1.0, trained=False)
    high: Parameter = parameter(constraints.real, default=1.0, above="low", trained=False)
    _log_prob_covers_outside = _cdf_covers_ends = True

    @property
    def _support(self) -> IntervalWithAtoms:
        low, high = self.low, self.high
        return IntervalWithAtoms(low, high, atoms=(low, high))

    def _warp(self, u: Tensor) -> Tensor:
        return clamp(u, self.low, self.high)

    def _warp_inside(self, u: Tensor) -> Tensor:
        return straight_through(self._warp(u), u)

    def _deviations(self, value: Tensor) -> Tensor:
        is_below, is_above = (value < self.low) | value.isneginf(), value >= self.high
        z = in_units((value - self.loc).masked_fill(is_below | is_above, 0), self.scale)
        return z.masked_fill(is_below, -math.inf).masked_fill(is_above, math.inf)

    def _log_prob(self, value: Tensor) -> Tensor:
        low, high = self.low, self.high
        outside, on_low = (value < low) | (value > high) | value.isinf(), value == low
        z = (value - self.loc).masked_fill(outside, 0) / self.scale
        atom = normal_log_cdf(torch.where(on_low, z, -z))
        log_probs = torch.where(on_low | (value == high), atom, normal_log_density(z, self.scale))
        return log_probs.masked_fill(outside, -math.inf)

    def _has_pathwise_gradient(self) -> bool:
        return False  # The straight-through one is biased.

    def _icdf(self, value: Tensor) -> Tensor:
        z = normal_icdf(value)
        is_end = z.isinf()
        return self._warp(
            torch.where(is_end, z, torch.addcmul(self.loc, z.masked_fill(is_end, 0), self.scale))
        )

    def _mean(self) -> Tensor:
        return in_chunks(clamped_mean, self.loc, self.scale, self.low, self.high)

    def _variance(self) -> Tensor:
        return in_chunks(clamped_variance, self.loc, self.scale, self.low, self.high)

    def _mode(self) -> Tensor:
        low, high = self.low.detach(), self.high.detach()
        peak = clamp(self.loc, low.nextafter(high), high.nextafter(low))
        bound = torch.where(self.loc - low < high - self.loc, self.low, self.high)
        return torch.where(self._log_prob(bound) > self._log_prob(peak), bound, peak)

    def _entropy(self) -> Tensor:
        return in_chunks(clamped_entropy, self.loc, self.scale, self.low, self.high)


@register_kl(ClampedNormal, ClampedNormal)
def _clamped_normal_clamped_normal(p: ClampedNormal, q: ClampedNormal) -> Tensor:
    # Unless the bounds agree, p has an atom or an interval where q has no mass.
    divergence = in_chunks(clamped_divergence, p.loc, p.scale, q.loc, q.scale, p.low, p.high)
    return divergence.masked_fill((p.low != q.low) | (p.high != q.high), math.inf)
