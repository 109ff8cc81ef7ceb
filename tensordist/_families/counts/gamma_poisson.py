from typing import Any

import torch
from torch import Generator, Size, Tensor
from torch.distributions import constraints

from tensordist._core import Parameter, TensorDistribution, kl_divergence, parameter, register_kl
from tensordist._families.counts.negative_binomial import NegativeBinomial
from tensordist._kernels.clamping import clamp
from tensordist._kernels.count_log_probs import negative_binomial_log_prob
from tensordist._kernels.precision import in_float64


class _MixedPoisson(TensorDistribution):
    """Another form of the negative binomial. Its logits are found in float64, as large counts magnify their error."""

    concentration: Tensor
    _support = constraints.nonnegative_integer

    def _log_odds(self) -> Tensor:
        raise NotImplementedError

    def _plain(self) -> NegativeBinomial:
        return NegativeBinomial(self.concentration, logits=self._log_odds(), validate_args=False)

    def _unwrapped(self) -> Any:
        return self._plain().to_event(self.event_dims)

    def _sample(self, shape: Size, generator: Generator | None) -> Tensor:
        return self._plain()._sample(shape, generator)

    @in_float64
    def _log_prob(self, value: Tensor) -> Tensor:
        return negative_binomial_log_prob(self.concentration, self._log_odds(), value, True)

    def _log_tail(self, count: Tensor, upper: bool) -> Tensor:
        return self._plain()._log_tail(count, upper)

    def _icdf(self, value: Tensor) -> Tensor:
        return self._quantile(value, value.dtype)

    @in_float64
    def _quantile(self, level: Tensor, dtype: torch.dtype) -> Tensor:
        return self._plain()._quantile(level, dtype)

    def _stddev(self) -> Tensor:
        return self.mean.sqrt() * (1 + self.mean / self.concentration).sqrt()

    @in_float64
    def _mode(self) -> Tensor:
        return (clamp(self.concentration - 1, min=0) * self.mean / self.concentration).floor()

    def _skewness_and_kurtosis(self) -> tuple[Tensor, Tensor]:
        return self._plain()._skewness_and_kurtosis()

    @in_float64
    def _entropy(self) -> Tensor:
        return self._plain()._entropy()

    def _to_torch(self) -> torch.distributions.NegativeBinomial:
        logits = self._log_odds()
        return torch.distributions.NegativeBinomial(
            self.concentration, logits=logits, validate_args=self._validate
        )


class GammaPoisson(_MixedPoisson):
    """A Poisson count whose rate comes from `Gamma(concentration, rate)`, which makes it negative binomial.

    >>> tensordist.GammaPoisson(3.0, 0.5).variance
    tensor(18.0000)
    """

    concentration: Parameter = parameter(constraints.positive)
    rate: Parameter = parameter(constraints.positive)

    def _log_odds(self) -> Tensor:
        return -self.rate.log()

    def _mean(self) -> Tensor:
        return self.concentration / self.rate


class NegativeBinomial2(_MixedPoisson):
    """The negative binomial of count regression, whose variance is `mean + mean**2 / concentration`.

    It becomes the Poisson as the concentration grows, and keeps its digits all the way.

    >>> tensordist.NegativeBinomial2(2.0, 1e12).log_prob(3.0), tensordist.Poisson(2.0).log_prob(3.0)
    (tensor(-1.7123), tensor(-1.7123))
    """

    mean: Parameter = parameter(constraints.positive)
    concentration: Parameter = parameter(constraints.positive)

    def _log_odds(self) -> Tensor:
        return (self.mean / self.concentration).log()

    def _mean(self) -> Tensor:
        return self.mean


@register_kl(_MixedPoisson, _MixedPoisson)
@in_float64
def _mixed_mixed(p: _MixedPoisson, q: _MixedPoisson) -> Tensor:
    return kl_divergence(p._plain(), q._plain())
