import math

import torch
from torch import Generator, Size, Tensor
from torch.distributions import constraints
from torch.nn.functional import logsigmoid

from containers import needs_gradient
from tensordist._core import Parameter, parameter, register_kl
from tensordist._families._trials import Trials, probs_parameter, trial_divergence
from tensordist._kernels.clamping import clamp
from tensordist._kernels.elementary import ONE
from tensordist._kernels.estimates import weighted_mean
from tensordist._kernels.log_probabilities import outcome_entropy, weighted_log
from tensordist._kernels.precision import in_float64


class _Coin(Trials):
    """The distribution of one trial, which `Bernoulli` and `SoftBernoulli` share."""

    probs: Parameter = probs_parameter()
    logits: Parameter = parameter(constraints.real, default=None)
    _cdf_covers_ends = True

    def _sample(self, shape: Size, generator: Generator | None) -> Tensor:
        # Noise of exactly 0 is not so rare, so `noise < probs` would succeed too often at a tiny probs.
        return (self._uniform(shape, generator) + self._success()).floor_().clamp_max_(1)

    def _log_prob(self, value: Tensor) -> Tensor:
        log_probs = weighted_log(value, self._log_success()) + weighted_log(1 - value, self._log_failure())
        return self._with_infinite_slopes(log_probs)

    def _cdf(self, value: Tensor) -> Tensor:
        return _step(value, 0.0, self._failure(), 1.0)

    def _survival(self, value: Tensor) -> Tensor:
        return _step(value, 1.0, self._success(), 0.0)

    def _log_cdf(self, value: Tensor) -> Tensor:
        return _step(value, -math.inf, self._log_failure(), 0.0)

    def _log_survival(self, value: Tensor) -> Tensor:
        return _step(value, 0.0, self._log_success(), -math.inf)

    def _icdf(self, value: Tensor) -> Tensor:
        quantile = ((value > self._failure()) | (value == 1)).to(value.dtype)
        return self._flat(torch.where((value >= 0) & (value <= 1), quantile, math.nan))

    def _mean(self) -> Tensor:
        return self._success()

    def _variance(self) -> Tensor:
        return self._success() * self._failure()

    def _stddev(self) -> Tensor:
        return self._trial_stddev()

    def _mode(self) -> Tensor:
        given, is_logit = self._given()
        return self._flat((given > (0 if is_logit else 0.5)).to(given.dtype))

    _median = _deterministic_sample = _mode

    def _entropy(self) -> Tensor:
        return outcome_entropy(self._log_success()) + outcome_entropy(self._log_failure())

    def _enumerate_support(self) -> Tensor:
        return torch.arange(2, dtype=self.dtype, device=self._reference().device)

    def _quantile_at_logit(self, logit: Tensor) -> Tensor:
        return self._flat((logit > -self._log_odds()).to(logit.dtype))

    def _skewness_and_kurtosis(self) -> tuple[Tensor, Tensor]:
        variance = self._variance()
        return (self._failure() - self._success()) / variance.sqrt(), 1 / variance - 6


def _step(value: Tensor, below: float, between: Tensor, above: float) -> Tensor:
    steps = torch.where(value < 0, below, torch.where(value < 1, between, above))
    return torch.where(value.isnan(), value, steps)


class Bernoulli(_Coin):
    """1 with probability `probs`, and otherwise 0. Nothing is clamped, so certain outcomes are exact.

    >>> tensordist.Bernoulli(probs=torch.tensor([0.0, 1e-20])).log_prob(1.0)
    tensor([    -inf, -46.0517])
    """

    _support = constraints.boolean

    def _log_prob(self, value: Tensor) -> Tensor:
        given, is_logit = self._given()
        # A straight-through value gets the gradient of the line between the two outcomes.
        if needs_gradient(value) or (not is_logit and needs_gradient(given)):
            return super()._log_prob(value)
        miss = value - ONE.like(value)
        if is_logit:
            return logsigmoid(miss.add_(value) * given)
        return (value * given).sub_(miss).log_().add_((miss * given).log1p_())

    def _maximum_likelihood(self, data: Tensor, weights: Tensor, free: set[str]) -> dict[str, Tensor]:
        return {"probs": clamp(weighted_mean(data, weights), 0, 1)}


class SoftBernoulli(_Coin):
    """A Bernoulli that also takes a target t between 0 and 1, with log-probability t log(p) + (1 - t) log(1 - p).

    That is minus the binary cross-entropy, and no density over [0, 1]: `ContinuousBernoulli` has one.

    >>> tensordist.SoftBernoulli(logits=0.0).log_prob(0.25)
    tensor(-0.6931)
    """

    _support = constraints.unit_interval
    _has_density = False

    def _maximum_likelihood(self, data: Tensor, weights: Tensor, free: set[str]) -> dict[str, Tensor]:
        return {"probs": clamp(weighted_mean(data, weights), 0, 1)}


@register_kl(Bernoulli, Bernoulli)
@register_kl(Bernoulli, SoftBernoulli)
@register_kl(SoftBernoulli, Bernoulli)
@register_kl(SoftBernoulli, SoftBernoulli)
@in_float64
def _bernoulli_bernoulli(p: _Coin, q: _Coin) -> Tensor:
    return trial_divergence(p, q)
