import math

import torch
from torch import Generator, Size, Tensor
from torch.distributions import constraints

from tensordist._core import Parameter, TensorDistribution, parameter, register_kl
from tensordist._families.gamma_beta._base import spread, wide
from tensordist._kernels.broadcast import compact
from tensordist._kernels.elementary import ZERO
from tensordist._kernels.gamma_forms import gamma_divergence, gamma_score_less_peak, log_peak, mean_log_ratio
from tensordist._kernels.regularised import gammaincinv, log_gammainc, log_gammaincc


class Gamma(TensorDistribution):
    """The density rate**concentration * x**(concentration - 1) * exp(-rate * x) / Γ(concentration).

    >>> tensordist.Gamma(2.0, 1.0).icdf(0.5)
    tensor(1.6783)
    """

    concentration: Parameter = parameter(constraints.positive)
    rate: Parameter = parameter(constraints.positive)
    _support = constraints.nonnegative
    _log_prob_covers_outside = True

    def _rsample(self, shape: Size, generator: Generator | None) -> Tensor:
        # In float32 the draws would pile up on the least float before a small rate has scaled them.
        rate = self.rate
        draws = torch._standard_gamma(spread(self.concentration.double(), shape), generator) / rate
        return self._keep_inside(draws.type_as(rate))

    def _log_prob(self, value: Tensor) -> Tensor:
        a = compact(self.concentration)
        wide_a = a.double()
        scores = gamma_score_less_peak(wide_a, self.rate / wide_a, value).type_as(value)
        return scores.add_(log_peak(a)).masked_fill_(value < ZERO.like(value), -math.inf)

    def _log_tail(self, value: Tensor, upper: bool) -> Tensor:
        return (log_gammaincc if upper else log_gammainc)(
            self.concentration.double(), value * self.rate.double()
        )

    def _icdf(self, value: Tensor) -> Tensor:
        return (gammaincinv(self.concentration.double(), value.double()) / self.rate).to(value.dtype)

    def _mean(self) -> Tensor:
        return self.concentration / self.rate

    def _mode(self) -> Tensor:
        return (self.concentration - 1).clamp(min=0) / self.rate

    def _stddev(self) -> Tensor:
        return self.concentration.sqrt() / self.rate

    def _variance(self) -> Tensor:
        return self._mean() / self.rate

    def _entropy(self) -> Tensor:
        a = wide(self.concentration)
        return (a.log() - log_peak(a) - (a - 1) * mean_log_ratio(a) - self.rate.double().log()).to(self.dtype)


@register_kl(Gamma, Gamma)
def _gamma_gamma(p: Gamma, q: Gamma) -> Tensor:
    log_rate_ratio = (q.rate.double() / p.rate.double()).log()
    return gamma_divergence(wide(p.concentration), wide(q.concentration), log_rate_ratio).to(p.dtype)
