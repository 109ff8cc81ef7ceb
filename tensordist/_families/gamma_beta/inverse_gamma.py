import math

import torch
from torch import Generator, Size, Tensor
from torch.distributions import PowerTransform, Transform, constraints

from kl_registry import kl_divergence, register_kl
from tensordist._core import Parameter, TensorDistribution, parameter
from tensordist._families.gamma_beta.gamma import Gamma
from tensordist._kernels.broadcast import compact
from tensordist._kernels.estimates import gamma_estimates
from tensordist._kernels.gamma_forms import log_peak, mean_log_ratio
from tensordist._kernels.gamma_log_probs import inverse_gamma_log_prob
from tensordist._kernels.gamma_sampler import sample_inverse_gamma
from tensordist._kernels.incomplete_inverse import gamma_log_ratio_at_logit, gamma_quantile_log_ratio
from tensordist._kernels.precision import in_float64
from tensordist._kernels.regularised import log_gammainc, log_gammaincc


class InverseGamma(TensorDistribution):
    """The reciprocal of a Gamma(concentration, rate) variable.

    `deterministic_sample` is the mean where that is finite, and otherwise the mode.

    >>> tensordist.InverseGamma(3.0, 4.0).mean
    tensor(2.)
    """

    concentration: Parameter = parameter(constraints.positive)
    rate: Parameter = parameter(constraints.positive)
    _support = constraints.positive

    @property
    def base_dist(self) -> Gamma:
        return Gamma(self.concentration, self.rate, validate_args=False, event_dims=self._event_dims)

    @property
    def transforms(self) -> list[Transform]:
        return [PowerTransform(self.rate.new_full((), -1.0))]

    def _rsample(self, shape: Size, generator: Generator | None) -> Tensor:
        return self._keep_inside(sample_inverse_gamma(self.concentration, self.rate, shape, generator))

    def _log_prob(self, value: Tensor) -> Tensor:
        return inverse_gamma_log_prob(self.concentration, self.rate, value)

    def _log_tail(self, value: Tensor, upper: bool) -> Tensor:
        return (log_gammainc if upper else log_gammaincc)(self.concentration, self.rate / value)

    @in_float64
    def _icdf(self, value: Tensor) -> Tensor:
        a, level = torch.broadcast_tensors(self.concentration, value)
        return torch.exp((self.rate / a).log() - gamma_quantile_log_ratio(a, level, upper=True))

    def _mean(self) -> Tensor:
        exists = self.concentration > 1
        return torch.where(exists, self.rate / torch.where(exists, self.concentration - 1, 1.0), math.inf)

    def _stddev(self) -> Tensor:
        exists = self.concentration > 2
        a = torch.where(exists, self.concentration, 3.0)
        return torch.where(exists, self.rate / (a - 1) / (a - 2).sqrt(), math.inf)

    def _variance(self) -> Tensor:
        exists = self.concentration > 2
        return torch.where(exists, torch.where(exists, self._stddev(), 1.0).square(), math.inf)

    def _mode(self) -> Tensor:
        return self.rate / (self.concentration + 1)

    def _deterministic_sample(self) -> Tensor:
        return torch.where(self.concentration > 1, self._mean(), self._mode())

    @in_float64
    def _entropy(self) -> Tensor:
        a = compact(self.concentration)
        return (self.rate / a).log() - log_peak(a) - (a + 1) * mean_log_ratio(a)

    def _quantile_at_logit(self, logit: Tensor) -> Tensor:
        return self.rate / self.concentration * (-gamma_log_ratio_at_logit(self.concentration, -logit)).exp()

    def _skewness_and_kurtosis(self) -> tuple[Tensor, Tensor]:
        no_third, no_fourth = self.concentration <= 3, self.concentration <= 4
        a, b = self.concentration.masked_fill(no_third, 4), self.concentration.masked_fill(no_fourth, 5)
        skewness, kurtosis = 4 * (a - 2).sqrt() / (a - 3), 6 * (5 * b - 11) / (b - 3) / (b - 4)
        return skewness.masked_fill(no_third, math.nan), kurtosis.masked_fill(no_fourth, math.nan)

    def _maximum_likelihood(self, data: Tensor, weights: Tensor, free: set[str]) -> dict[str, Tensor]:
        return gamma_estimates(1 / data, weights, self.concentration, free)


@register_kl(InverseGamma, InverseGamma)
def _inverse_gamma_inverse_gamma(p: InverseGamma, q: InverseGamma) -> Tensor:
    return kl_divergence(p.base_dist, q.base_dist)
