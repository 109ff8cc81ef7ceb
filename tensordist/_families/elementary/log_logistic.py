import math

import torch
from torch import Generator, Size, Tensor
from torch.distributions import constraints
from torch.nn.functional import logsigmoid

from tensordist._core import Parameter, kl_divergence, log_prob_outside, parameter, register_kl
from tensordist._families.elementary._base import InverseCDFSampled
from tensordist._families.elementary.logistic import Logistic
from tensordist._kernels.clamping import clamp
from tensordist._kernels.elementary import capped_exp
from tensordist._kernels.log_probabilities import log_power_of_zero
from tensordist._kernels.logistic_integrals import logistic_log_density
from tensordist._kernels.near_zero import precise_log_ratio
from tensordist._kernels.precision import in_float64
from tensordist._kernels.stirling import polynomial

# (tan(x) / x - 1) / x**2, in powers of x**2.
_TANGENT_SERIES = (1 / 3, 2 / 15, 17 / 315, 62 / 2835, 1382 / 155925)


class LogLogistic(InverseCDFSampled):
    """The distribution whose odds of being at most x are (x / scale)**concentration, for x >= 0. SciPy's `fisk`.

    The mean is inf unless the concentration exceeds 1, and the variance unless it exceeds 2.

    >>> tensordist.LogLogistic(2.0, 3.0).cdf(4.0)
    tensor(0.8889)
    """

    scale: Parameter = parameter(constraints.positive)
    concentration: Parameter = parameter(constraints.positive)
    _support = constraints.nonnegative
    _log_prob_covers_outside = True

    def _rsample(self, shape: Size, generator: Generator | None) -> Tensor:
        logit = self._open_uniform(shape, generator).logit()
        return self._keep_inside(self.scale * capped_exp(logit / self.concentration))

    def _log_prob(self, value: Tensor) -> Tensor:
        inside = (value > 0) & (value < math.inf)
        growth = precise_log_ratio(torch.where(inside, value, self.scale), self.scale)
        edge = torch.where(value == 0, log_power_of_zero(self.concentration - 1), log_prob_outside(value))
        kernel = torch.where(inside, logistic_log_density(self.concentration * growth) - growth, edge)
        return kernel + (self.concentration.log() - self.scale.log())

    def _log_tail(self, value: Tensor, upper: bool) -> Tensor:
        logit = self.concentration * precise_log_ratio(value, self.scale)
        return logsigmoid(-logit if upper else logit)

    def _quantile_at_logit(self, logit: Tensor) -> Tensor:
        return self.scale * (logit / self.concentration).exp()

    def _median(self) -> Tensor:
        return self.scale

    _deterministic_sample = _median

    def _angle(self, least: float) -> tuple[Tensor, Tensor]:
        """pi / concentration, and where the concentration is too small for a moment."""
        diverges = self.concentration <= least
        return math.pi / self.concentration.masked_fill(diverges, 3), diverges

    @in_float64
    def _mean(self) -> Tensor:
        angle, diverges = self._angle(1)
        return (self.scale * angle / angle.sin()).masked_fill(diverges, math.inf)

    @in_float64
    def _stddev(self) -> Tensor:
        angle, diverges = self._angle(2)
        wide = clamp(angle, min=0.01)
        series = angle * polynomial(angle.square(), _TANGENT_SERIES).sqrt()
        variation = torch.where(angle < 0.05, series, (wide.tan() / wide - 1).sqrt())
        return (self.scale * angle / angle.sin() * variation).masked_fill(diverges, math.inf)

    def _mode(self) -> Tensor:
        falls = self.concentration <= 1
        power = self.concentration.masked_fill(falls, 2)
        return (self.scale * ((power - 1) / (power + 1)) ** power.reciprocal()).masked_fill(falls, 0)

    def _entropy(self) -> Tensor:
        return self.scale.log() - self.concentration.log() + 2


@register_kl(LogLogistic, LogLogistic)
@in_float64
def _log_logistic_log_logistic(p: LogLogistic, q: LogLogistic) -> Tensor:
    of_p = Logistic(precise_log_ratio(p.scale, q.scale), 1 / p.concentration, validate_args=False)
    return kl_divergence(of_p, Logistic(0.0, 1 / q.concentration, validate_args=False))
