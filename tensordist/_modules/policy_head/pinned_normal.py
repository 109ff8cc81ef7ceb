import math

import torch
from torch import Generator, Size, Tensor
from torch.distributions import constraints

from kl_registry import kl_divergence, register_kl
from tensordist._core import Parameter, TensorDistribution, log_prob_outside, parameter
from tensordist._families.gaussian import TruncatedNormal
from tensordist._kernels.clamping import clamp


class PinnedNormal(TensorDistribution):
    """A `TruncatedNormal` whose elements with `low == high` are certain, and add 0 to log-probabilities and entropy."""

    loc: Parameter = parameter(constraints.real)
    scale: Parameter = parameter(constraints.positive)
    low: Parameter = parameter(constraints.real, trained=False)
    high: Parameter = parameter(constraints.real, at_least="low", trained=False)
    _log_prob_covers_outside = _cdf_covers_ends = True

    @property
    def _support(self) -> constraints.Constraint:
        return constraints.interval(self.low, self.high)

    def _pinned(self) -> Tensor:
        return self.low == self.high

    def _free(self) -> TruncatedNormal:
        """The other elements' distribution. A harmless one stands in at the pins, so that no NaN reaches a gradient."""
        pinned = self._pinned()
        loc, low = self.loc.masked_fill(pinned, 0), self.low.masked_fill(pinned, -1)
        scale, high = self.scale.masked_fill(pinned, 1), self.high.masked_fill(pinned, 1)
        return TruncatedNormal(loc, scale, low, high, validate_args=False)

    def _with_pins(self, points: Tensor) -> Tensor:
        return torch.where(self._pinned(), self.low, points)

    def _rsample(self, shape: Size, generator: Generator | None) -> Tensor:
        return self._with_pins(self._free()._rsample(shape, generator))

    def _log_prob(self, value: Tensor) -> Tensor:
        pinned, certain = self._pinned(), torch.where(value == self.low, 0.0, log_prob_outside(value))
        return torch.where(pinned, certain, self._free()._log_prob(torch.where(pinned, 0.0, value)))

    def _log_cdf(self, value: Tensor) -> Tensor:
        certain = torch.where(value >= self.low, 0.0, log_prob_outside(value))
        return torch.where(self._pinned(), certain, self._free()._log_cdf(value))

    def _icdf(self, value: Tensor) -> Tensor:
        return self._with_pins(self._free()._icdf(value))

    def _quantile_at_logit(self, logit: Tensor) -> Tensor:
        return self._with_pins(self._free()._quantile_at_logit(logit))

    def _mean(self) -> Tensor:
        return self._with_pins(self._free()._mean())

    def _stddev(self) -> Tensor:
        return self._free()._stddev().masked_fill(self._pinned(), 0)

    def _mode(self) -> Tensor:
        return clamp(self.loc, self.low, self.high)

    def _entropy(self) -> Tensor:
        return self._free()._entropy().masked_fill(self._pinned(), 0)


@register_kl(PinnedNormal, PinnedNormal)
def _pinned_normal_pinned_normal(p: PinnedNormal, q: PinnedNormal) -> Tensor:
    has_pin, same_pin = p._pinned() | q._pinned(), (p.low == q.low) & (p.high == q.high)
    free = kl_divergence(p._free(), q._free())
    return free.masked_fill(has_pin, 0).masked_fill(has_pin & ~same_pin, math.inf)
