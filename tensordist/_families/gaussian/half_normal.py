import math

import torch
from torch import Generator, Size, Tensor
from torch.distributions import AbsTransform, Transform, constraints
from torch.nn.functional import logsigmoid

from tensordist._core import Parameter, TensorDistribution, parameter, register_kl
from tensordist._families.gaussian.normal import Normal
from tensordist._kernels.broadcast import compact
from tensordist._kernels.clamping import clamp
from tensordist._kernels.elementary import constant_like, in_units, log_of_tail
from tensordist._kernels.estimates import normal_estimates
from tensordist._kernels.normal import (
    SQRT_HALF,
    normal_entropy,
    normal_icdf,
    normal_log_cdf,
    normal_log_density,
    normal_quantile_at_logit,
    scale_divergence,
)


class HalfNormal(TensorDistribution):
    """The distribution of |U| for U ~ Normal(0, scale).

    >>> tensordist.HalfNormal(1.0).median
    tensor(0.6745)
    """

    scale: Parameter = parameter(constraints.positive)
    _support = constraints.nonnegative

    @property
    def base_dist(self) -> Normal:
        return Normal(0.0, self.scale, validate_args=self._validate, event_dims=self._event_dims)

    @property
    def transforms(self) -> list[Transform]:
        return [AbsTransform()]

    def _rsample(self, shape: Size, generator: Generator | None) -> Tensor:
        return self._normal(shape, generator).abs() * self.scale

    def _log_prob(self, value: Tensor) -> Tensor:
        scale = compact(self.scale)
        return normal_log_density(value / scale, scale) + math.log(2)

    def _cdf(self, value: Tensor) -> Tensor:
        return torch.erf(in_units(value, self.scale) * SQRT_HALF)

    def _survival(self, value: Tensor) -> Tensor:
        return torch.erfc(in_units(value, self.scale) * SQRT_HALF)

    def _log_cdf(self, value: Tensor) -> Tensor:
        is_tiny = value < 1e-9 * self.scale  # The cdf is then linear, and may underflow.
        rest = torch.where(is_tiny, self.scale, value)
        linear = value.log() - self.scale.log() + 0.5 * math.log(2 / math.pi)
        return torch.where(is_tiny, linear, log_of_tail(self._cdf(rest), self._survival(rest)))

    def _log_survival(self, value: Tensor) -> Tensor:
        z = in_units(value, self.scale)
        near = torch.log1p(-torch.erf(clamp(z, max=1) * SQRT_HALF))
        return torch.where(z < 1, near, normal_log_cdf(-z) + math.log(2))

    def _icdf(self, value: Tensor) -> Tensor:
        # Halving 1 + value would round small probabilities away, and erfinv is coarse near 1.
        near, far = clamp(value, max=0.75).erfinv() / SQRT_HALF, -normal_icdf(0.5 * (1 - value))
        return torch.where(value < 0.5, near, far) * self.scale

    def _mean(self) -> Tensor:
        return self.scale * math.sqrt(2 / math.pi)

    def _stddev(self) -> Tensor:
        return self.scale * math.sqrt(1 - 2 / math.pi)

    def _mode(self) -> Tensor:
        return torch.zeros_like(self.scale)

    def _entropy(self) -> Tensor:
        return normal_entropy(self.scale) - math.log(2)

    def _quantile_at_logit(self, logit: Tensor) -> Tensor:
        near = clamp(logit, max=0).sigmoid().erfinv() / SQRT_HALF
        # Half of the survival has the logit log(1 + 2 exp(logit)), but for the sign.
        far = normal_quantile_at_logit(-logsigmoid(-logit - math.log(2)))
        return torch.where(logit < 0, near, far) * self.scale

    def _skewness_and_kurtosis(self) -> tuple[Tensor, Tensor]:
        gap = math.pi - 2
        skewness, kurtosis = math.sqrt(2) * (4 - math.pi) / gap**1.5, 8 * (math.pi - 3) / gap**2
        return constant_like(self.scale, skewness), constant_like(self.scale, kurtosis)

    def _maximum_likelihood(self, data: Tensor, weights: Tensor, free: set[str]) -> dict[str, Tensor]:
        return normal_estimates(data, weights, torch.zeros_like(self.scale), free)


@register_kl(HalfNormal, HalfNormal)
def _half_normal_half_normal(p: HalfNormal, q: HalfNormal) -> Tensor:
    return scale_divergence(p.scale, q.scale)
