import math

import torch
from torch import Generator, Size, Tensor
from torch.distributions import constraints

from tensordist._core import Parameter, TensorDistribution, parameter, register_kl
from tensordist._kernels.elementary import constant_like, in_units
from tensordist._kernels.estimates import normal_estimates
from tensordist._kernels.normal import (
    folded_mean,
    normal_cdf,
    normal_divergence,
    normal_entropy,
    normal_icdf,
    normal_log_cdf,
    normal_log_hazard,
    normal_log_prob,
    normal_quantile_at_logit,
)


class Normal(TensorDistribution):
    """The density exp(-z**2 / 2) / (scale * sqrt(2 pi)), with z = (x - loc) / scale.

    >>> tensordist.Normal(0.0, 1.0).log_cdf(-200.0)
    tensor(-20006.2168)
    """

    loc: Parameter = parameter(constraints.real)
    scale: Parameter = parameter(constraints.positive)
    _support = constraints.real
    _log_prob_covers_outside = _is_symmetric = True

    def _rsample(self, shape: Size, generator: Generator | None) -> Tensor:
        return torch.addcmul(self.loc, self._normal(shape, generator), self.scale)

    def _log_prob(self, value: Tensor) -> Tensor:
        return normal_log_prob(self.loc, self.scale, value)

    def _cdf(self, value: Tensor) -> Tensor:
        return normal_cdf(in_units(value - self.loc, self.scale))

    def _survival(self, value: Tensor) -> Tensor:
        return normal_cdf(in_units(self.loc - value, self.scale))

    def _log_cdf(self, value: Tensor) -> Tensor:
        return normal_log_cdf(in_units(value - self.loc, self.scale))

    def _log_survival(self, value: Tensor) -> Tensor:
        return normal_log_cdf(in_units(self.loc - value, self.scale))

    def _icdf(self, value: Tensor) -> Tensor:
        return torch.addcmul(self.loc, normal_icdf(value), self.scale)

    def _mean(self) -> Tensor:
        return self.loc

    _mode = _median = _mean

    def _stddev(self) -> Tensor:
        return self.scale

    def _variance(self) -> Tensor:
        return self.scale.square()

    def _entropy(self) -> Tensor:
        return normal_entropy(self.scale)

    def _quantile_at_logit(self, logit: Tensor) -> Tensor:
        return torch.addcmul(self.loc, normal_quantile_at_logit(logit), self.scale)

    def _log_hazard_rate(self, value: Tensor) -> Tensor:
        return normal_log_hazard((value - self.loc) / self.scale) - self.scale.log()

    def _skewness_and_kurtosis(self) -> tuple[Tensor, Tensor]:
        return constant_like(self.scale, 0.0), constant_like(self.scale, 0.0)

    def _ranked_probability_score(self, value: Tensor) -> Tensor:
        return folded_mean(value - self.loc, self.scale) - self.scale / math.sqrt(math.pi)

    def _maximum_likelihood(self, data: Tensor, weights: Tensor, free: set[str]) -> dict[str, Tensor]:
        return normal_estimates(data, weights, self.loc, free)


@register_kl(Normal, Normal)
def _normal_normal(p: Normal, q: Normal) -> Tensor:
    return normal_divergence(p.loc, p.scale, q.loc, q.scale)
