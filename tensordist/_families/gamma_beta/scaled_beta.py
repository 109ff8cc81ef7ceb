from typing import Any

import torch
from torch import Generator, Size, Tensor
from torch.distributions import AffineTransform, Distribution, TransformedDistribution, constraints
from torch.nn.functional import logsigmoid

from kl_registry import kl_divergence, register_kl
from tensordist._core import Parameter, TensorDistribution, finite, parameter
from tensordist._families._interval import divergence_by_bounds, share_bounds
from tensordist._families.gamma_beta.beta import Beta
from tensordist._kernels.broadcast import compact
from tensordist._kernels.chunked import in_chunks
from tensordist._kernels.clamping import clamp
from tensordist._kernels.elementary import straight_through
from tensordist._kernels.gamma_forms import beta_log_prob_of_logs
from tensordist._kernels.gamma_sampler import sample_beta_logit
from tensordist._kernels.incomplete_inverse import beta_logit_at_logit, beta_quantile_logit
from tensordist._kernels.open_interval import with_sigmoid_slope
from tensordist._kernels.precision import in_float64
from tensordist._kernels.ratio_divergences import nested_beta_divergence
from tensordist._kernels.regularised import log_betainc, log_betaincc


class ScaledBeta(TensorDistribution):
    """`low + (high - low) * x` for x ~ Beta(concentration1, concentration0): a policy over bounded actions.

    Samples are strictly inside, and a stored action exactly on a bound counts as the nearest float inside.
    `rsample_and_log_prob` evaluates samples before they are rounded. The KL is a closed form between equal
    bounds, and a quadrature against wider ones.

    >>> tensordist.ScaledBeta(3.0, 1.0, low=-2.0, high=2.0).mean
    tensor(1.)
    """

    concentration1: Parameter = parameter(constraints.positive)
    concentration0: Parameter = parameter(constraints.positive)
    low: Parameter = parameter(constraints.real, default=-1.0, requires=finite, trained=False)
    high: Parameter = parameter(constraints.real, default=1.0, requires=finite, above="low", trained=False)

    @property
    def _support(self) -> Any:
        return constraints.interval(self.low, self.high)

    def _unit(self) -> Beta:
        return Beta(self.concentration1, self.concentration0, validate_args=False)

    def _width(self) -> Tensor:
        return self.high - self.low

    def _at_logit(self, logit: Tensor) -> Tensor:
        return torch.addcmul(self.low * (-logit).sigmoid(), self.high, logit.sigmoid())

    @in_float64
    def _sample_before_rounding(
        self, shape: Size, generator: Generator | None, with_log_prob: bool
    ) -> tuple[Tensor, ...]:
        logits = sample_beta_logit(self.concentration1, self.concentration0, shape, generator)
        if not with_log_prob:
            return (self._at_logit(logits),)
        return self._at_logit(logits), self._log_prob_of_logs(logsigmoid(logits), logsigmoid(-logits))

    def _rsample(self, shape: Size, generator: Generator | None) -> Tensor:
        return self._keep_inside(self._sample_before_rounding(shape, generator, with_log_prob=False)[0])

    def _rsample_and_log_prob(self, shape: Size, generator: Generator | None) -> tuple[Tensor, Tensor]:
        samples, log_probs = self._sample_before_rounding(shape, generator, with_log_prob=True)
        return self._keep_inside(samples), log_probs

    def _keep_inside(self, samples: Tensor) -> Tensor:
        # At a large concentration most samples round onto an end, and must still have their gradients.
        return straight_through(super()._keep_inside(samples), samples)

    def _log_prob(self, value: Tensor) -> Tensor:
        low, high = self.low.detach(), self.high.detach()
        return self._log_prob_off_bounds(value, low.nextafter(high) - low, high - high.nextafter(low))

    @in_float64
    def _log_prob_off_bounds(self, value: Tensor, low_step: Tensor, high_step: Tensor) -> Tensor:
        above_low = torch.where(value == self.low, low_step, value - self.low)
        below_high = torch.where(value == self.high, high_step, self.high - value)
        log_width = self._width().log()
        return self._log_prob_of_logs(above_low.log() - log_width, below_high.log() - log_width)

    def _log_prob_of_logs(self, log_x: Tensor, log_complement: Tensor) -> Tensor:
        a, b = compact(self.concentration1), compact(self.concentration0)
        return beta_log_prob_of_logs(a, b, log_x, log_complement) - self._width().log()

    def _log_tail(self, value: Tensor, upper: bool) -> Tensor:
        shares = (value - self.low) / self._width(), (self.high - value) / self._width()
        return (log_betaincc if upper else log_betainc)(self.concentration1, self.concentration0, *shares)

    @in_float64
    def _icdf(self, value: Tensor) -> Tensor:
        a, b, level = torch.broadcast_tensors(self.concentration1, self.concentration0, value)
        return self._quantile(beta_quantile_logit(a, b, level, upper=False))

    def _quantile(self, logit: Tensor) -> Tensor:
        return with_sigmoid_slope(
            clamp(self._at_logit(logit), self.low, self.high), logit, self.low, self.high
        )

    @in_float64
    def _mean(self) -> Tensor:
        return torch.lerp(self.low, self.high, self._unit()._mean())

    @in_float64
    def _mode(self) -> Tensor:
        return torch.lerp(self.low, self.high, self._unit()._mode())

    @in_float64
    def _variance(self) -> Tensor:
        return self._width().square() * self._unit()._variance()

    @in_float64
    def _entropy(self) -> Tensor:
        return self._unit()._entropy() + self._width().log()

    def _to_torch(self) -> Distribution:
        unit = torch.distributions.Beta(self.concentration1, self.concentration0, self._validate)
        return TransformedDistribution(unit, AffineTransform(self.low, self.high - self.low), self._validate)

    def _quantile_at_logit(self, logit: Tensor) -> Tensor:
        return self._quantile(beta_logit_at_logit(self.concentration1, self.concentration0, logit))

    def _skewness_and_kurtosis(self) -> tuple[Tensor, Tensor]:
        return self._unit()._skewness_and_kurtosis()


@register_kl(ScaledBeta, ScaledBeta)
def _scaled_beta_scaled_beta(p: ScaledBeta, q: ScaledBeta) -> Tensor:
    # Copies in float64 would no longer show that the bounds are shared.
    return kl_divergence(p._unit(), q._unit()) if share_bounds(p, q) else _nested_divergence(p, q)


@in_float64
def _nested_divergence(p: ScaledBeta, q: ScaledBeta) -> Tensor:
    own, other = p._unit(), q._unit()
    sizes = own.concentration1, own.concentration0, other.concentration1, other.concentration0
    return divergence_by_bounds(
        p, q, kl_divergence(own, other), lambda *margins: in_chunks(nested_beta_divergence, *sizes, *margins)
    )
