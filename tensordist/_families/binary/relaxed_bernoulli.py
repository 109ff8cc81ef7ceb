import math
from typing import Any

import torch
from torch import Generator, Size, Tensor
from torch.distributions import SigmoidTransform, Transform, constraints, relaxed_bernoulli
from torch.nn.functional import logsigmoid
from typing_extensions import Self

from tensordist._core import Parameter, parameter, register_kl
from tensordist._families._trials import Trials, probs_parameter
from tensordist._kernels.broadcast import compact
from tensordist._kernels.chunked import in_chunks
from tensordist._kernels.clamping import clamp
from tensordist._kernels.elementary import ONE, ZERO, constant_like, safe_sqrt
from tensordist._kernels.log_probabilities import log_power_of_zero
from tensordist._kernels.logistic_integrals import logistic_log_density, logistic_rule, peak_logit
from tensordist._kernels.near_zero import magnitude
from tensordist._kernels.precision import in_float64


class _Relaxed(Trials):
    """A function of y = (noise + logits) / temperature, where the noise is standard logistic."""

    temperature: Parameter = parameter(constraints.positive, trained=False)
    probs: Parameter = probs_parameter()
    logits: Parameter = parameter(constraints.real, default=None)

    def _noise(self, shape: Size, generator: Generator | None) -> Tensor:
        uniform = self._uniform(shape, generator)
        return uniform.logit(torch.finfo(uniform.dtype).eps / 4)

    def _logit_at(self, noise: Tensor) -> Tensor:
        return (noise + self._finite_log_odds()) / self.temperature

    def _noise_at(self, value: Tensor) -> Tensor:
        return self.temperature * value - self._finite_log_odds()

    def _logit_log_prob(self, noise: Tensor) -> Tensor:
        """The log density of y."""
        return logistic_log_density(noise) + self.temperature.log()

    def _log_cdf(self, value: Tensor) -> Tensor:
        return logsigmoid(self._noise_at(value))

    def _log_survival(self, value: Tensor) -> Tensor:
        return logsigmoid(-self._noise_at(value))

    def _temperature_and_logits(self) -> tuple[Tensor, Tensor]:
        return self.temperature, self._finite_log_odds()


class LogitRelaxedBernoulli(_Relaxed):
    """The logit of a `RelaxedBernoulli`: (noise + logits) / temperature, with standard logistic noise.

    Its samples keep their digits where the sigmoid rounds to 0 or 1.

    >>> tensordist.LogitRelaxedBernoulli(0.5, logits=1.0).mean
    tensor(2.)
    """

    _torch_class = relaxed_bernoulli.LogitRelaxedBernoulli
    _support = constraints.real

    def _rsample(self, shape: Size, generator: Generator | None) -> Tensor:
        return self._logit_at(self._noise(shape, generator))

    def _log_prob(self, value: Tensor) -> Tensor:
        return self._logit_log_prob(self._noise_at(value))

    def _icdf(self, value: Tensor) -> Tensor:
        return self._logit_at(value.logit())

    def _mean(self) -> Tensor:
        return self._finite_log_odds() / self.temperature

    _mode = _median = _mean

    def _stddev(self) -> Tensor:
        return math.pi / math.sqrt(3) / self.temperature

    def _entropy(self) -> Tensor:
        return 2 - self.temperature.log()

    def _quantile_at_logit(self, logit: Tensor) -> Tensor:
        return self._logit_at(logit)

    def _skewness_and_kurtosis(self) -> tuple[Tensor, Tensor]:
        return constant_like(self.temperature, 0.0), constant_like(self.temperature, 1.2)


class RelaxedBernoulli(_Relaxed):
    """The binary Concrete distribution: sigmoid((noise + logits) / temperature), with standard logistic noise.

    Samples lie strictly between 0 and 1. A probability of 0 or 1, or an infinite logit, counts as a logit of
    -100 or 100. The mean, variance, entropy and KL are by quadrature.

    >>> tensordist.RelaxedBernoulli(torch.tensor([0.1, 2.0]), probs=0.75).cdf(0.5)
    tensor([0.2500, 0.2500])
    """

    _support = constraints.unit_interval
    _log_prob_covers_outside = True

    @property
    def base_dist(self) -> LogitRelaxedBernoulli:
        return LogitRelaxedBernoulli(**self._data, validate_args=self._validate, event_dims=self._event_dims)

    @property
    def transforms(self) -> list[Transform]:
        return [SigmoidTransform()]

    def _rsample(self, shape: Size, generator: Generator | None) -> Tensor:
        return self._keep_inside(self._logit_at(self._noise(shape, generator)).sigmoid())

    def _rsample_and_log_prob(self, shape: Size, generator: Generator | None) -> tuple[Tensor, Tensor]:
        noise = self._noise(shape, generator)
        logit = self._logit_at(noise)
        return self._keep_inside(logit.sigmoid()), self._logit_log_prob(noise) - logistic_log_density(logit)

    def _noise_at(self, value: Tensor) -> Tensor:
        return super()._noise_at(value.logit())

    def _log_prob(self, value: Tensor) -> Tensor:
        temperature, logits, one = compact(self.temperature), self._finite_log_odds(), ONE.like(value)
        plain = value.detach()
        nearest = clamp(plain, 0, 1)
        is_end = nearest.frac() == ZERO.like(value)
        inner = value.masked_fill(is_end, 0.5)
        log_inner, log_rest = inner.log(), inner.neg().log1p_()
        noise = torch.addcmul(logits, temperature, log_rest - log_inner)
        log_probs = logistic_log_density(noise).sub_(log_inner).sub_(log_rest).add_(temperature.log())
        # Towards an end, the density goes as the distance to the power temperature - 1.
        limit = torch.addcmul(
            log_power_of_zero(temperature.detach() - one), nearest.add(nearest).sub_(one), logits
        )
        return torch.where(is_end, limit.masked_fill(plain != nearest, -math.inf), log_probs)

    def _icdf(self, value: Tensor) -> Tensor:
        return logsigmoid(self._logit_at(value.logit())).exp()

    @in_float64
    def _mean(self) -> Tensor:
        return in_chunks(_mean, *self._temperature_and_logits())

    @in_float64
    def _variance(self) -> Tensor:
        return in_chunks(_variance, *self._temperature_and_logits())

    @in_float64
    def _stddev(self) -> Tensor:
        return safe_sqrt(self._variance())

    def _mode(self) -> Tensor:
        return torch.where(self.temperature > 1, self._keep_inside(self._peak()), self._finite_log_odds() > 0)

    @in_float64
    def _peak(self) -> Tensor:
        temperature, logits = self._temperature_and_logits()
        side = torch.where(logits > 0, 1.0, -1.0)
        return (side * peak_logit(temperature.masked_fill(temperature <= 1, 2), side * logits)).sigmoid()

    def _deterministic_sample(self) -> Tensor:
        return self._keep_inside(self._median())

    @in_float64
    def _entropy(self) -> Tensor:
        return in_chunks(_entropy, *self._temperature_and_logits(), is_wide=True)

    @classmethod
    def _from_torch(cls, theirs: Any) -> Self:
        return super()._from_torch(theirs.base_dist)

    def _quantile_at_logit(self, logit: Tensor) -> Tensor:
        return logsigmoid(self._logit_at(logit)).exp()


def _logits_and_weights(temperature: Tensor, logits: Tensor) -> tuple[Tensor, Tensor]:
    noise, weights = logistic_rule(-logits)
    return (noise + logits[..., None]) / temperature[..., None], weights


def _mean(temperature: Tensor, logits: Tensor) -> Tensor:
    points, weights = _logits_and_weights(temperature, logits)
    return clamp((weights * points.sigmoid()).sum(-1), max=1)


def _variance(temperature: Tensor, logits: Tensor) -> Tensor:
    # The mirror image has the same variance, and floats have their digits near 0.
    points, weights = _logits_and_weights(temperature, -magnitude(logits))
    values = points.sigmoid()
    return (weights * (values - (weights * values).sum(-1, keepdim=True)).square()).sum(-1)


def _entropy(temperature: Tensor, logits: Tensor) -> Tensor:
    points, weights = _logits_and_weights(temperature, logits)
    return 2 - temperature.log() + (weights * logistic_log_density(points)).sum(-1)


def _divergence(p_temperature: Tensor, p_logits: Tensor, q_temperature: Tensor, q_logits: Tensor) -> Tensor:
    ratio = q_temperature / p_temperature
    shift = ratio * p_logits - q_logits
    noise, weights = logistic_rule(-shift / ratio)
    gaps = logistic_log_density(noise) - logistic_log_density(ratio[..., None] * noise + shift[..., None])
    return (weights * gaps).sum(-1) - ratio.log()


@register_kl(LogitRelaxedBernoulli, LogitRelaxedBernoulli)
@register_kl(RelaxedBernoulli, RelaxedBernoulli)
@in_float64
def _relaxed_relaxed(p: _Relaxed, q: _Relaxed) -> Tensor:
    return in_chunks(_divergence, *p._temperature_and_logits(), *q._temperature_and_logits(), is_wide=True)
