import math

import torch
from torch import Generator, Size, Tensor
from torch.distributions import constraints

from tensordist._core import Parameter, TensorDistribution, parameter, register_kl
from tensordist._kernels.clamping import clamp
from tensordist._kernels.near_zero import precise_log_ratio
from tensordist._kernels.precision import in_float64
from tensordist._kernels.stirling import polynomial

# (x / tanh(x) - 1) / x**2, in powers of x**2.
_COTANGENT_SERIES = (1 / 3, -1 / 45, 2 / 945, -1 / 4725)


class LogUniform(TensorDistribution):
    """The distribution whose log is uniform: the density 1 / (x log(high / low)) from `low` > 0 to `high`.

    >>> tensordist.LogUniform(1e-5, 1e-1).median
    tensor(0.0010)
    """

    low: Parameter = parameter(constraints.positive, trained=True)
    high: Parameter = parameter(constraints.positive, above="low", trained=True)

    def _check_values(self) -> None:
        super()._check_values()
        self._require(self.high < math.inf, "high", "high < inf")

    @property
    def _support(self) -> constraints.Constraint:
        return constraints.interval(self.low, self.high)

    def _log_width(self) -> Tensor:
        return precise_log_ratio(self.high, self.low)

    def _rsample(self, shape: Size, generator: Generator | None) -> Tensor:
        return self._keep_inside(self._icdf(self._uniform(shape, generator)))

    def _log_prob(self, value: Tensor) -> Tensor:
        return -value.log() - self._log_width().log()

    def _cdf(self, value: Tensor) -> Tensor:
        return precise_log_ratio(value, self.low) / self._log_width()

    def _survival(self, value: Tensor) -> Tensor:
        return precise_log_ratio(self.high, value) / self._log_width()

    def _icdf(self, value: Tensor) -> Tensor:
        is_low = value < 0.5
        growth = torch.where(is_low, value, value - 1) * self._log_width()
        return torch.where(is_low, self.low, self.high) * growth.exp()

    def _quantile_at_logit(self, logit: Tensor) -> Tensor:
        return self._icdf(logit.sigmoid())

    def _mean(self) -> Tensor:
        return (self.high - self.low) / self._log_width()

    @in_float64
    def _stddev(self) -> Tensor:
        half = self._log_width() / 2
        narrow, wide = clamp(half, max=0.1), clamp(half, min=0.01)
        series = narrow * polynomial(narrow.square(), _COTANGENT_SERIES).sqrt()
        return self._mean() * torch.where(half < 0.03, series, (wide / wide.tanh() - 1).sqrt())

    def _mode(self) -> Tensor:
        return self.low

    def _entropy(self) -> Tensor:
        return (self.low.log() + self.high.log()) / 2 + self._log_width().log()


@register_kl(LogUniform, LogUniform)
def _log_uniform_log_uniform(p: LogUniform, q: LogUniform) -> Tensor:
    below, above = precise_log_ratio(p.low, q.low), precise_log_ratio(q.high, p.high)
    exceeds = (below < 0) | (above < 0)
    return torch.log1p((below + above).masked_fill(exceeds, 0) / p._log_width()).masked_fill(
        exceeds, math.inf
    )
