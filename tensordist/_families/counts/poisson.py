import math

import torch
from torch import Generator, Size, Tensor
from torch.distributions import constraints

from tensordist._core import Parameter, TensorDistribution, parameter, register_kl
from tensordist._families.binary.bernoulli import Bernoulli
from tensordist._families.counts._counts import is_plain_float32, sample_poisson
from tensordist._families.counts.binomial import Binomial
from tensordist._kernels.count_masses import poisson_log_mass
from tensordist._kernels.count_quantiles import count_quantile, poisson_log_tail
from tensordist._kernels.count_scores import poisson_score
from tensordist._kernels.count_sums import count_entropy, count_rule
from tensordist._kernels.elementary import safe_log
from tensordist._kernels.log_probabilities import log_of, outcome_divergence, outcome_entropy, weighted_log
from tensordist._kernels.stirling import deviance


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
        if is_plain_float32(value):
            return poisson_score(value, self.rate)
        rate = self.rate.double()
        return poisson_log_mass(value.double(), rate, log_of(rate)).to(value.dtype)

    def _log_tail(self, count: Tensor, upper: bool) -> Tensor:
        return poisson_log_tail(count, self.rate.double(), upper=upper)

    def _icdf(self, value: Tensor) -> Tensor:
        return count_quantile("poisson", value, self.rate.double())

    def _mean(self) -> Tensor:
        return self.rate

    _variance = _mean

    def _mode(self) -> Tensor:
        return self.rate.floor()

    def _entropy(self) -> Tensor:
        rate = self.rate.double()
        return count_entropy(_masses, (rate,), rate, torch.ones_like(rate)).to(self.dtype)


def _masses(rate: Tensor) -> tuple[Tensor, Tensor]:
    counts, weights = count_rule(rate)
    return weights, poisson_log_mass(counts, rate[..., None], safe_log(rate)[..., None])


@register_kl(Poisson, Poisson)
def _poisson_poisson(p: Poisson, q: Poisson) -> Tensor:
    return deviance(p.rate, q.rate)


@register_kl(Bernoulli, Poisson)
def _bernoulli_poisson(p: Bernoulli, q: Poisson) -> Tensor:
    at_one = outcome_divergence(p._log_success(wide=True), safe_log(q.rate.double()))
    return (at_one + p._success(wide=True) - outcome_entropy(p._log_failure(wide=True))).to(p.dtype)


# A Poisson count has no upper end unless its rate is 0.


@register_kl(Poisson, Bernoulli)
def _poisson_bernoulli(p: Poisson, q: Bernoulli) -> Tensor:
    return torch.where(p.rate == 0, -q._log_failure(), math.inf)


@register_kl(Poisson, Binomial)
def _poisson_binomial(p: Poisson, q: Binomial) -> Tensor:
    return torch.where(p.rate == 0, -weighted_log(q.total_count, q._log_failure()), math.inf)
