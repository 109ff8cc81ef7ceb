from typing import Any

import torch
from torch import Generator, Size, Tensor
from torch.distributions import AffineTransform, Distribution, TransformedDistribution, constraints
from torch.nn.functional import logsigmoid

from kl_registry import kl_divergence, register_kl
from tensordist._core import Parameter, TensorDistribution, finite, parameter
from tensordist._families._interval import divergence_by_bounds
from tensordist._families.gamma_beta._base import (
    log_gamma_ratio,
)
from tensordist._families.gamma_beta.beta import Beta
from tensordist._kernels.chunked import in_chunks
from tensordist._kernels.incomplete_inverse import beta_quantile_logit
from tensordist._kernels.ratio_divergences import nested_beta_divergence
from tensordist._kernels.regularised import log_betainc, log_betaincc


class ScaledBeta(TensorDistribution):
    """`low + (high - low) * x` for x ~ Beta(concentration1, concentration0): a policy over bounded actions.

    Draws are strictly inside, and a stored action exactly on a bound scores as the nearest float inside.
    `rsample_and_log_prob` scores draws before they are rounded. The KL is a closed form between equal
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
        """The law before scaling, in float64."""
        return Beta(self.concentration1.double(), self.concentration0.double(), validate_args=False)

    def _width(self) -> Tensor:
        return self.high.double() - self.low.double()

    def _at_logit(self, logit: Tensor) -> Tensor:
        return torch.addcmul(self.low * (-logit).sigmoid(), self.high, logit.sigmoid()).to(self.dtype)

    def _at_share(self, share: Tensor) -> Tensor:
        return torch.lerp(self.low.double(), self.high.double(), share).to(self.dtype)

    def _inner_bounds(self) -> tuple[Tensor, Tensor]:
        low, high = self.low.detach(), self.high.detach()
        return torch.nextafter(low, high), torch.nextafter(high, low)

    def _rsample(self, shape: Size, generator: Generator | None) -> Tensor:
        logits = log_gamma_ratio(self.concentration1, self.concentration0, shape, generator)
        return self._keep_inside(self._at_logit(logits))

    def _rsample_and_log_prob(self, shape: Size, generator: Generator | None) -> tuple[Tensor, Tensor]:
        logits = log_gamma_ratio(self.concentration1, self.concentration0, shape, generator)
        scores = self._unit()._score_of_logs(logsigmoid(logits), logsigmoid(-logits)) - self._width().log()
        return self._keep_inside(self._at_logit(logits)), scores.to(self.dtype)

    def _log_prob(self, value: Tensor) -> Tensor:
        low, high, point = self.low, self.high, value.double()
        inner_low, inner_high = self._inner_bounds()
        above_low = torch.where(value == low, inner_low - low.detach(), point - low.double())
        below_high = torch.where(value == high, high.detach() - inner_high, high.double() - point)
        log_width = self._width().log()
        scores = self._unit()._score_of_logs(above_low.log() - log_width, below_high.log() - log_width)
        return (scores - log_width).to(value.dtype)

    def _log_tail(self, value: Tensor, upper: bool) -> Tensor:
        unit, width = self._unit(), self._width()
        shares = (value - self.low.double()) / width, (self.high.double() - value) / width
        return (log_betaincc if upper else log_betainc)(unit.concentration1, unit.concentration0, *shares)

    def _icdf(self, value: Tensor) -> Tensor:
        a, b, level = torch.broadcast_tensors(*self._unit()._concentrations(0), value.double())
        return self._at_logit(beta_quantile_logit(a, b, level, upper=False)).clamp(self.low, self.high)

    def _mean(self) -> Tensor:
        return self._at_share(self._unit()._mean())

    def _mode(self) -> Tensor:
        return self._at_share(self._unit()._mode())

    def _variance(self) -> Tensor:
        return (self._width().square() * self._unit()._variance()).to(self.dtype)

    def _entropy(self) -> Tensor:
        return (self._unit()._entropy() + self._width().log()).to(self.dtype)

    def _to_torch(self) -> Distribution:
        unit = torch.distributions.Beta(self.concentration1, self.concentration0, self._validate)
        return TransformedDistribution(unit, AffineTransform(self.low, self.high - self.low), self._validate)


@register_kl(ScaledBeta, ScaledBeta)
def _scaled_beta_scaled_beta(p: ScaledBeta, q: ScaledBeta) -> Tensor:
    own, other = p._unit(), q._unit()
    sizes = own.concentration1, own.concentration0, other.concentration1, other.concentration0
    return divergence_by_bounds(
        p, q, kl_divergence(own, other), lambda *margins: in_chunks(nested_beta_divergence, *sizes, *margins)
    ).to(p.dtype)
