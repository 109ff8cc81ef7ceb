import math
from typing import Any

import torch
from torch import Generator, Size, Tensor
from torch.distributions import constraints

from tensordist._core import Parameter, TensorDistribution, integer, parameter, register_kl
from tensordist._families.counts._counts import counts_between
from tensordist._kernels.clamping import clamp
from tensordist._kernels.elementary import safe_sqrt
from tensordist._kernels.precision import in_float64


class DiscreteUniform(TensorDistribution):
    """Each integer from `low` to `high`, both included, with the same probability. Samples are floats, as counts are.

    >>> die = tensordist.DiscreteUniform(1, 6)
    >>> die.mean, die.cdf(3.0)
    (tensor(3.5000), tensor(0.5000))
    """

    low: Parameter = parameter(integer, default=0)
    high: Parameter = parameter(integer, default=1, at_least="low")

    @property
    def _support(self) -> Any:
        return constraints.integer_interval(self.low, self.high)

    def _size(self) -> Tensor:
        return self.high - self.low + 1

    @in_float64
    def _sample(self, shape: Size, generator: Generator | None) -> Tensor:
        return self.low + (self._uniform(shape, generator) * self._size()).floor()

    def _log_prob(self, value: Tensor) -> Tensor:
        return torch.zeros_like(value) - self._size().log()

    @in_float64
    def _cdf(self, value: Tensor) -> Tensor:
        return (value - self.low + 1) / self._size()

    @in_float64
    def _survival(self, value: Tensor) -> Tensor:
        return (self.high - value) / self._size()

    def _icdf(self, value: Tensor) -> Tensor:
        # The float nearest to 0.1 is above a tenth, so the rounded cdf settles which step a level is on.
        point = self._near_quantile(value)
        is_short, is_past = self._cdf(point) < value, self._cdf(point - 1) >= value
        return torch.where(is_short, point + 1, torch.where(is_past & (point > self.low), point - 1, point))

    @in_float64
    def _near_quantile(self, level: Tensor) -> Tensor:
        return self.low + (clamp((level * self._size()).ceil(), min=1) - 1)

    def _mean(self) -> Tensor:
        return 0.5 * self.low + 0.5 * self.high

    def _mode(self) -> Tensor:
        return self._mean().floor()

    _median = _mode

    def _variance(self) -> Tensor:
        return (self._size() - 1) * (self._size() + 1) / 12

    def _stddev(self) -> Tensor:
        return safe_sqrt(self._variance())

    def _skewness_and_kurtosis(self) -> tuple[Tensor, Tensor]:
        inverse = (1 / self._variance()).nan_to_num(posinf=math.nan)
        return 0 * inverse, -1.2 - inverse / 5

    def _entropy(self) -> Tensor:
        return self._size().log()

    def _enumerate_support(self) -> Tensor:
        return counts_between(self, self.low, self.high, "bounds")


@register_kl(DiscreteUniform, DiscreteUniform)
def _discrete_uniform_discrete_uniform(p: DiscreteUniform, q: DiscreteUniform) -> Tensor:
    below, above = p.low - q.low, q.high - p.high
    exceeds = (below < 0) | (above < 0)
    return torch.log1p((below + above).masked_fill(exceeds, 0) / p._size()).masked_fill(exceeds, math.inf)
