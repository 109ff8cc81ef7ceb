import math

import torch
from torch import Generator, Size, Tensor
from torch.distributions import constraints
from torch.nn.functional import logsigmoid

from tensordist._core import Parameter, TensorDistribution, parameter, register_kl
from tensordist._families.gamma_beta.gamma import Gamma
from tensordist._kernels.broadcast import compact
from tensordist._kernels.elementary import straight_through
from tensordist._kernels.gamma_forms import (
    beta_log_prob_of_logs,
    dirichlet_divergence,
    dirichlet_entropy,
    fall,
    log_peak,
    mean_log_ratio,
)
from tensordist._kernels.gamma_log_probs import beta_log_prob
from tensordist._kernels.gamma_sampler import sample_beta, sample_beta_logit
from tensordist._kernels.incomplete_inverse import beta_logit_at_logit
from tensordist._kernels.precision import in_float64
from tensordist._kernels.regularised import betaincinv, log_betainc, log_betaincc


class Beta(TensorDistribution):
    """The density that is proportional to x**(concentration1 - 1) * (1 - x)**(concentration0 - 1).

    Samples are strictly between 0 and 1. `rsample_and_log_prob` evaluates them before they are rounded, so it
    is exact where a small concentration puts them closer to an end than a float can be.

    >>> tensordist.Beta(2.0, 3.0).cdf(0.25)
    tensor(0.2617)
    """

    concentration1: Parameter = parameter(constraints.positive)
    concentration0: Parameter = parameter(constraints.positive)
    _support = constraints.unit_interval
    _log_prob_covers_outside = True

    def _rsample(self, shape: Size, generator: Generator | None) -> Tensor:
        return self._keep_inside(sample_beta(self.concentration1, self.concentration0, shape, generator))

    def _rsample_and_log_prob(self, shape: Size, generator: Generator | None) -> tuple[Tensor, Tensor]:
        samples, log_probs = self._sample_before_rounding(shape, generator)
        return self._keep_inside(samples), log_probs

    @in_float64
    def _sample_before_rounding(self, shape: Size, generator: Generator | None) -> tuple[Tensor, Tensor]:
        a, b = compact(self.concentration1), compact(self.concentration0)
        logits = sample_beta_logit(a, b, shape, generator)
        return logits.sigmoid(), beta_log_prob_of_logs(a, b, logsigmoid(logits), logsigmoid(-logits))

    def _keep_inside(self, samples: Tensor) -> Tensor:
        # At a large concentration most samples round onto an end, and must still have their gradients.
        return straight_through(super()._keep_inside(samples), samples)

    def _log_prob(self, value: Tensor) -> Tensor:
        return beta_log_prob(self.concentration1, self.concentration0, value)

    def _log_tail(self, value: Tensor, upper: bool) -> Tensor:
        tail = log_betaincc if upper else log_betainc
        return tail(self.concentration1, self.concentration0, value)

    def _icdf(self, value: Tensor) -> Tensor:
        return betaincinv(self.concentration1, self.concentration0, value)

    def _mean(self) -> Tensor:
        return self.concentration1 / (self.concentration1 + self.concentration0)

    def _variance(self) -> Tensor:
        total = self.concentration1 + self.concentration0
        return (self.concentration1 / total) * (self.concentration0 / total) / (total + 1)

    def _mode(self) -> Tensor:
        a, b = self.concentration1, self.concentration0
        has_peak = (a > 1) & (b > 1)
        peak = (a - 1) / torch.where(has_peak, (a - 1) + (b - 1), 1.0)
        end = (a >= b).to(a.dtype).masked_fill((a == 1) & (b == 1), 0.5)
        return torch.where(has_peak, peak, end)

    @in_float64
    def _entropy(self) -> Tensor:
        return dirichlet_entropy(self._concentrations(0), 0)

    def _concentrations(self, dim: int) -> Tensor:
        return torch.stack((self.concentration1, self.concentration0), dim)

    def _quantile_at_logit(self, logit: Tensor) -> Tensor:
        return logsigmoid(beta_logit_at_logit(self.concentration1, self.concentration0, logit)).exp()

    def _skewness_and_kurtosis(self) -> tuple[Tensor, Tensor]:
        a, b = self.concentration1, self.concentration0
        total, tilt = a + b, (b - a) / (a.sqrt() * b.sqrt())
        kurtosis = 6 * (tilt.square() * (total + 1) / (total + 2) - 1) / (total + 3)
        return 2 * tilt * (total + 1).sqrt() / (total + 2), kurtosis


@register_kl(Beta, Beta)
@in_float64
def _beta_beta(p: Beta, q: Beta) -> Tensor:
    return dirichlet_divergence(p._concentrations(-1), q._concentrations(-1))


@register_kl(Beta, Gamma)
@in_float64
def _beta_gamma(p: Beta, q: Gamma) -> Tensor:
    concentrations = p._concentrations(0)
    a, b = concentrations.unbind()
    c, log_mean = q.concentration, -(b / a).log1p()
    gap = mean_log_ratio(a) - mean_log_ratio(a + b)
    cross = c * fall(log_mean + (q.rate / c).log()) - (c - 1) * gap + log_mean - log_peak(c)
    return cross - dirichlet_entropy(concentrations, 0)


@register_kl(Gamma, Beta)
def _gamma_beta(p: Gamma, q: Beta) -> Tensor:
    return torch.full_like(p.rate + q.concentration1, math.inf)
