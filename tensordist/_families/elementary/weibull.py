import math

import torch
from torch import Generator, Size, Tensor
from torch.distributions import constraints

from tensordist._core import Parameter, log_prob_outside, parameter, register_kl
from tensordist._families.elementary._base import TransformedInTorch
from tensordist._families.elementary.gumbel import gumbel_divergence
from tensordist._kernels.broadcast import compact
from tensordist._kernels.chunked import in_chunks
from tensordist._kernels.clamping import clamp
from tensordist._kernels.elementary import EULER_GAMMA, capped_exp
from tensordist._kernels.elementary_integrals import log_moment_ratio
from tensordist._kernels.estimates import weibull_estimates
from tensordist._kernels.log_hazard import (
    log_cdf_at_log_hazard,
    log_hazard_at_logit,
    log_survival_at_log_hazard,
)
from tensordist._kernels.log_probabilities import log_power_of_zero
from tensordist._kernels.near_zero import precise_log_ratio
from tensordist._kernels.precision import in_float64
from tensordist._kernels.row_chunks import may_occur


class Weibull(TransformedInTorch):
    """The distribution whose survival function is exp(-(x / scale)**concentration), for x >= 0.

    >>> tensordist.Weibull(1.0, 2.0).cdf(1e-10)
    tensor(1.0000e-20)
    """

    scale: Parameter = parameter(constraints.positive)
    concentration: Parameter = parameter(constraints.positive)
    _support = constraints.nonnegative
    _log_prob_covers_outside = True

    @property
    def concentration_reciprocal(self) -> Tensor:
        return self.concentration.reciprocal()

    def _log_hazard(self, value: Tensor) -> Tensor:
        return self.concentration * precise_log_ratio(value, self.scale)

    def _rsample(self, shape: Size, generator: Generator | None) -> Tensor:
        growth = self._exponential(shape, generator).log() / self.concentration
        return self._keep_inside(self.scale * capped_exp(growth))

    def _log_prob(self, value: Tensor) -> Tensor:
        concentration, scale = compact(self.concentration), compact(self.scale)
        inside, power = (value > 0) & (value < math.inf), concentration - 1
        growth = precise_log_ratio(torch.where(inside, value, self.scale), scale)
        kernel = power * growth + log_survival_at_log_hazard(concentration * growth)
        edge = torch.where(value == 0, log_power_of_zero(power), log_prob_outside(value))
        return torch.where(inside, kernel, edge) + (concentration.log() - scale.log())

    def _log_cdf(self, value: Tensor) -> Tensor:
        return log_cdf_at_log_hazard(self._log_hazard(value))

    def _log_survival(self, value: Tensor) -> Tensor:
        return log_survival_at_log_hazard(self._log_hazard(value))

    def _icdf(self, value: Tensor) -> Tensor:
        return self.scale * torch.exp(torch.log(-torch.log1p(-value)) / self.concentration)

    def _mean(self) -> Tensor:
        return torch.exp(self.scale.log() + torch.lgamma(1 + self.concentration_reciprocal))

    @in_float64
    def _stddev(self) -> Tensor:
        return self._mean() * in_chunks(log_moment_ratio, self.concentration_reciprocal).expm1().sqrt()

    def _mode(self) -> Tensor:
        falls = self.concentration <= 1
        concentration = self.concentration.masked_fill(falls, 2)
        return (self.scale * ((concentration - 1) / concentration) ** concentration.reciprocal()).masked_fill(
            falls, 0
        )

    def _entropy(self) -> Tensor:
        return (
            self.scale.log()
            - self.concentration.log()
            + EULER_GAMMA * (1 - self.concentration_reciprocal)
            + 1
        )

    def _quantile_at_logit(self, logit: Tensor) -> Tensor:
        return self.scale * torch.exp(log_hazard_at_logit(logit) / self.concentration)

    def _log_hazard_rate(self, value: Tensor) -> Tensor:
        inside, power = value > 0, self.concentration - 1
        growth = power * precise_log_ratio(torch.where(inside, value, self.scale), self.scale)
        edge = torch.where(value == 0, log_power_of_zero(power), log_prob_outside(value))
        return torch.where(inside, growth, edge) + (self.concentration / self.scale).log()

    def _skewness_and_kurtosis(self) -> tuple[Tensor, Tensor]:
        # The moments of a narrow one cancel, and a quadrature does better.
        is_narrow = self.concentration > 10
        power = 1 / clamp(self.concentration, max=10)
        logs = (torch.lgamma(1 + n * power) - n * torch.lgamma(1 + power) for n in (2, 3, 4))
        second, third, fourth = (x.expm1() for x in logs)
        skewness, kurtosis = (
            (third - 3 * second) / second**1.5,
            (fourth - 4 * third + 6 * second) / second**2 - 3,
        )
        if not may_occur(is_narrow):
            return skewness, kurtosis
        narrow = Weibull(1.0, clamp(self.concentration, min=10), validate_args=False)
        summed = super(Weibull, narrow)._skewness_and_kurtosis()
        return torch.where(is_narrow, summed[0], skewness), torch.where(is_narrow, summed[1], kurtosis)

    def _maximum_likelihood(self, data: Tensor, weights: Tensor, free: set[str]) -> dict[str, Tensor]:
        return weibull_estimates(data, weights, self.concentration, free)


@register_kl(Weibull, Weibull)
@in_float64
def _weibull_weibull(p: Weibull, q: Weibull) -> Tensor:
    # Minus the log of a Weibull variable is a Gumbel one.
    return gumbel_divergence(-q._log_hazard(p.scale), q.concentration / p.concentration)
