import math

import torch
from torch import Generator, Size, Tensor
from torch.distributions import constraints

from tensordist._core import Parameter, TensorDistribution, parameter, register_kl
from tensordist._families.binary.bernoulli import Bernoulli
from tensordist._families.counts.binomial import Binomial
from tensordist._kernels.clamping import clamp
from tensordist._kernels.count_log_probs import poisson_log_prob
from tensordist._kernels.count_quantiles import count_quantile, poisson_log_tail
from tensordist._kernels.count_samplers import sample_poisson
from tensordist._kernels.count_sums import count_entropy, count_rule
from tensordist._kernels.elementary import safe_log, safe_sqrt
from tensordist._kernels.estimates import weighted_mean
from tensordist._kernels.log_probabilities import (
    outcome_divergence,
    outcome_entropy,
    weighted_log,
    with_infinite_slope,
)
from tensordist._kernels.precision import in_float64
from tensordist._kernels.stirling import deviance, polynomial


class Poisson(TensorDistribution):
    """The mass rate**k exp(-rate) / k! at k = 0, 1, 2, ...

    >>> tensordist.Poisson(1e7).log_prob(1e7)
    tensor(-8.9780)
    """

    rate: Parameter = parameter(constraints.nonnegative)
    _support = constraints.nonnegative_integer

    def _sample(self, shape: Size, generator: Generator | None) -> Tensor:
        return sample_poisson(self.rate.expand(shape), generator)

    def _log_prob(self, value: Tensor) -> Tensor:
        return with_infinite_slope(poisson_log_prob(self.rate, value), self.rate)

    def _log_tail(self, count: Tensor, upper: bool) -> Tensor:
        return poisson_log_tail(count, self.rate, upper=upper)

    def _icdf(self, value: Tensor) -> Tensor:
        return count_quantile("poisson", value, self.rate)

    def _mean(self) -> Tensor:
        return self.rate

    _variance = _mean

    def _stddev(self) -> Tensor:
        return safe_sqrt(self.rate)

    def _mode(self) -> Tensor:
        return self.rate.floor()

    @in_float64
    def _entropy(self) -> Tensor:
        return count_entropy(_masses, (self.rate,), self.rate, torch.ones_like(self.rate))

    def _quantile_at_logit(self, logit: Tensor) -> Tensor:
        return count_quantile("poisson", logit, self.rate, logit=True)

    def _skewness_and_kurtosis(self) -> tuple[Tensor, Tensor]:
        return self.rate.rsqrt(), self.rate.reciprocal()

    def _ranked_probability_score(self, value: Tensor) -> Tensor:
        rate, count = self.rate, value.detach().floor()
        side = self.cdf(value) - self.survival(value)
        mass = self._log_prob(clamp(count, min=0)).exp().masked_fill(count < 0, 0)
        # The score at 0 is kept apart, since at a small rate it is far below the terms that would cancel.
        bessel = 1 - torch.special.i0e(2 * rate) - torch.special.i1e(2 * rate)
        small = clamp(rate, max=1e-3)
        at_zero = torch.where(rate < 1e-3, small * polynomial(small, (1, -1, 5 / 6, -7 / 12, 7 / 20)), bessel)
        return value * side + rate * (at_zero + (2 * mass - 1 - side).masked_fill(count <= 0, 0))

    def _maximum_likelihood(self, data: Tensor, weights: Tensor, free: set[str]) -> dict[str, Tensor]:
        return {"rate": weighted_mean(data, weights)}


def _masses(rate: Tensor) -> tuple[Tensor, Tensor]:
    counts, weights = count_rule(rate)
    return weights, poisson_log_prob(rate[..., None], counts)


@register_kl(Poisson, Poisson)
def _poisson_poisson(p: Poisson, q: Poisson) -> Tensor:
    return deviance(p.rate, q.rate)


@register_kl(Bernoulli, Poisson)
@in_float64
def _bernoulli_poisson(p: Bernoulli, q: Poisson) -> Tensor:
    at_one = outcome_divergence(p._log_success(), safe_log(q.rate))
    return at_one + p._success() - outcome_entropy(p._log_failure())


# A Poisson count has no upper end unless its rate is 0.


@register_kl(Poisson, Bernoulli)
def _poisson_bernoulli(p: Poisson, q: Bernoulli) -> Tensor:
    return torch.where(p.rate == 0, -q._log_failure(), math.inf)


@register_kl(Poisson, Binomial)
def _poisson_binomial(p: Poisson, q: Binomial) -> Tensor:
    return torch.where(p.rate == 0, -weighted_log(q.total_count, q._log_failure()), math.inf)
