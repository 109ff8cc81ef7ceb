import math

import torch
from torch import Generator, Size, Tensor
from torch.distributions import constraints
from torch.nn.functional import logsigmoid

from tensordist._core import Parameter, TensorDistribution, parameter, register_kl
from tensordist._families.gamma_beta._base import (
    log_gamma_ratio,
    wide,
)
from tensordist._families.gamma_beta.gamma import Gamma
from tensordist._kernels.broadcast import compact
from tensordist._kernels.elementary import ONE, ZERO
from tensordist._kernels.gamma_forms import (
    beta_score_of_logs,
    dirichlet_divergence,
    dirichlet_entropy,
    fall,
    gamma_score_less_peak,
    log_beta_peak,
    log_peak,
    mean_log_ratio,
)
from tensordist._kernels.regularised import betaincinv, log_betainc, log_betaincc


class Beta(TensorDistribution):
    """The density that is proportional to x**(concentration1 - 1) * (1 - x)**(concentration0 - 1).

    Draws are strictly between 0 and 1. `rsample_and_log_prob` scores them before they are rounded, so it is
    exact where a small concentration puts them closer to an end than a float can be.

    >>> tensordist.Beta(2.0, 3.0).cdf(0.25)
    tensor(0.2617)
    """

    concentration1: Parameter = parameter(constraints.positive)
    concentration0: Parameter = parameter(constraints.positive)
    _support = constraints.unit_interval
    _log_prob_covers_outside = True

    def _rsample(self, shape: Size, generator: Generator | None) -> Tensor:
        logits = log_gamma_ratio(self.concentration1, self.concentration0, shape, generator)
        return self._keep_inside(logits.sigmoid().type_as(self.concentration1))

    def _rsample_and_log_prob(self, shape: Size, generator: Generator | None) -> tuple[Tensor, Tensor]:
        logits = log_gamma_ratio(self.concentration1, self.concentration0, shape, generator)
        scores = self._score_of_logs(logsigmoid(logits), logsigmoid(-logits))
        return self._keep_inside(logits.sigmoid().to(self.dtype)), scores.to(self.dtype)

    def _score_of_logs(self, log_x: Tensor, log_complement: Tensor) -> Tensor:
        return beta_score_of_logs(wide(self.concentration1), wide(self.concentration0), log_x, log_complement)

    def _log_prob(self, value: Tensor) -> Tensor:
        a, b, x = self.concentration1.double(), self.concentration0.double(), value.double()
        total, y = a + b, ONE.like(x) - x
        scores = gamma_score_less_peak(a, total / a, x).add_(gamma_score_less_peak(b, total / b, y))
        peak = log_beta_peak(compact(self.concentration1), compact(self.concentration0))
        return scores.type_as(value).add_(peak).masked_fill_(x * y < ZERO.like(x), -math.inf)

    def _log_tail(self, value: Tensor, upper: bool) -> Tensor:
        tail = log_betaincc if upper else log_betainc
        return tail(self.concentration1.double(), self.concentration0.double(), value)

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

    def _entropy(self) -> Tensor:
        return dirichlet_entropy(self._concentrations(0), 0).to(self.dtype)

    def _concentrations(self, dim: int) -> Tensor:
        return torch.stack((self.concentration1, self.concentration0), dim).double()


@register_kl(Beta, Beta)
def _beta_beta(p: Beta, q: Beta) -> Tensor:
    return dirichlet_divergence(p._concentrations(-1), q._concentrations(-1)).to(p.dtype)


@register_kl(Beta, Gamma)
def _beta_gamma(p: Beta, q: Gamma) -> Tensor:
    concentrations = p._concentrations(0)
    a, b = concentrations.unbind()
    c, log_mean = q.concentration.double(), -(b / a).log1p()
    gap = mean_log_ratio(a) - mean_log_ratio(a + b)
    cross = c * fall(log_mean + (q.rate.double() / c).log()) - (c - 1) * gap + log_mean - log_peak(c)
    return (cross - dirichlet_entropy(concentrations, 0)).to(p.dtype)


@register_kl(Gamma, Beta)
def _gamma_beta(p: Gamma, q: Beta) -> Tensor:
    return torch.full_like(p.rate + q.concentration1, math.inf)
