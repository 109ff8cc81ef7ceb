import math

import torch
from torch import Tensor
from torch.distributions import ExpTransform, Transform, constraints

from tensordist._core import Parameter, parameter, register_kl
from tensordist._families.gaussian._warped import WarpedNormal
from tensordist._kernels.clamping import clamp
from tensordist._kernels.elementary import capped_exp
from tensordist._kernels.estimates import normal_estimates
from tensordist._kernels.normal import (
    SQRT_HALF,
    normal_divergence,
    normal_entropy,
    normal_log_cdf,
    normal_log_prob,
)
from tensordist._kernels.warped_normal import log_normal_stddev


class LogNormal(WarpedNormal):
    """The distribution of exp(U) for U ~ Normal(loc, scale). `deterministic_sample` is the median, exp(loc).

    >>> tensordist.LogNormal(0.0, 1.0).mean
    tensor(1.6487)
    """

    loc: Parameter = parameter(constraints.real)
    scale: Parameter = parameter(constraints.positive)
    _support = constraints.positive

    @property
    def transforms(self) -> list[Transform]:
        return [ExpTransform()]

    def _warp(self, u: Tensor) -> Tensor:
        return u.exp()

    def _warp_inside(self, u: Tensor) -> Tensor:
        return self._keep_inside(capped_exp(u))

    def _unwarp(self, value: Tensor) -> Tensor:
        return value.log()

    def _log_prob(self, value: Tensor) -> Tensor:
        u = value.log()
        return normal_log_prob(self.loc, self.scale, u) - u

    def _mean(self) -> Tensor:
        return torch.addcmul(self.loc, self.scale, self.scale, value=0.5).exp()

    def _stddev(self) -> Tensor:
        return log_normal_stddev(self.loc, self.scale)

    def _mode(self) -> Tensor:
        return self._warp_inside(self.loc - self.scale.square())

    def _entropy(self) -> Tensor:
        return normal_entropy(self.scale) + self.loc

    def _skewness_and_kurtosis(self) -> tuple[Tensor, Tensor]:
        excess = self.scale.square().expm1()
        return (excess + 3) * excess.sqrt(), excess * (16 + excess * (15 + excess * (6 + excess)))

    def _ranked_probability_score(self, value: Tensor) -> Tensor:
        is_positive, scale = value > 0, self.scale
        z = self._deviations(torch.where(is_positive, value, 1.0)).masked_fill(~is_positive, -math.inf)
        # The mean may overflow where these shares of it do not.
        log_mean = self.loc + scale.square() / 2
        passed, spread = ((log_mean + normal_log_cdf(x)).exp() for x in (z - scale, -SQRT_HALF * scale))
        return value * torch.erf(SQRT_HALF * clamp(z, -40, 40)) + 2 * (spread - passed)

    def _maximum_likelihood(self, data: Tensor, weights: Tensor, free: set[str]) -> dict[str, Tensor]:
        return normal_estimates(self._unwarp(data), weights, self.loc, free)


@register_kl(LogNormal, LogNormal)
def _log_normal_log_normal(p: LogNormal, q: LogNormal) -> Tensor:
    return normal_divergence(p.loc, p.scale, q.loc, q.scale)
