import math

import torch
from torch import Generator, Size, Tensor
from torch.distributions import constraints
from torch.nn.functional import logsigmoid

from tensordist._core import Parameter, log_prob_outside, parameter, register_kl
from tensordist._families.elementary._base import InverseCDFSampled
from tensordist._kernels.broadcast import compact
from tensordist._kernels.clamping import clamp
from tensordist._kernels.elementary import constant_like, one_minus_exp
from tensordist._kernels.estimates import weighted_mean
from tensordist._kernels.log_hazard import log_cdf_at_log_hazard
from tensordist._kernels.near_zero import expm1mx, magnitude, precise_log_ratio


class Exponential(InverseCDFSampled):
    """The density rate * exp(-rate * x), for x >= 0.

    >>> tensordist.Exponential(2.0).log_survival(100.0)
    tensor(-200.)
    """

    rate: Parameter = parameter(constraints.positive)
    _support = constraints.nonnegative
    _log_prob_covers_outside = True

    def _rsample(self, shape: Size, generator: Generator | None) -> Tensor:
        return self._exponential(shape, generator) / self.rate

    def _log_prob(self, value: Tensor) -> Tensor:
        rate, inside = self.rate, clamp(value, min=0)
        log_probs = torch.addcmul(compact(rate).log(), rate, inside, value=-1)
        return log_probs.masked_fill_(value < inside, -math.inf)

    def _cdf(self, value: Tensor) -> Tensor:
        return one_minus_exp(self._log_survival(value))

    def _log_cdf(self, value: Tensor) -> Tensor:
        return log_cdf_at_log_hazard(self.rate.log() + value.log(), self.rate * value)

    def _log_survival(self, value: Tensor) -> Tensor:
        return -self.rate * value

    def _icdf(self, value: Tensor) -> Tensor:
        return -torch.log1p(-value) / self.rate

    def _mean(self) -> Tensor:
        return self.rate.reciprocal()

    _stddev = _mean

    def _variance(self) -> Tensor:
        return self._mean().square()

    def _mode(self) -> Tensor:
        return torch.zeros_like(self.rate)

    def _entropy(self) -> Tensor:
        return 1 - self.rate.log()

    def _quantile_at_logit(self, logit: Tensor) -> Tensor:
        return -logsigmoid(-logit) / self.rate

    def _log_hazard_rate(self, value: Tensor) -> Tensor:
        return torch.where(value >= 0, self.rate.log(), log_prob_outside(value))

    def _skewness_and_kurtosis(self) -> tuple[Tensor, Tensor]:
        return constant_like(self.rate, 2.0), constant_like(self.rate, 6.0)

    def _ranked_probability_score(self, value: Tensor) -> Tensor:
        return magnitude(value) + (2 * torch.expm1(-self.rate * clamp(value, min=0)) + 0.5) / self.rate

    def _maximum_likelihood(self, data: Tensor, weights: Tensor, free: set[str]) -> dict[str, Tensor]:
        return {"rate": 1 / weighted_mean(data, weights)}


@register_kl(Exponential, Exponential)
def _exponential_exponential(p: Exponential, q: Exponential) -> Tensor:
    return expm1mx(precise_log_ratio(q.rate, p.rate))
