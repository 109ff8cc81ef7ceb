import math
from collections.abc import Callable

import torch
from torch import Generator, Size, Tensor
from torch.distributions import constraints
from torch.nn.functional import softplus

from tensordist._core import Parameter, TensorDistribution, parameter, register_kl
from tensordist._families.elementary.uniform import Uniform
from tensordist._families.gaussian.normal import Normal
from tensordist._kernels.broadcast import compact
from tensordist._kernels.chunked import in_chunks
from tensordist._kernels.clamping import clamp
from tensordist._kernels.near_zero import magnitude
from tensordist._kernels.row_chunks import may_occur
from tensordist._kernels.truncated_normal import Truncation
from tensordist._kernels.truncated_normal_integrals import (
    Grid,
    Parameters,
    divergence,
    divergence_from_uniform,
    log_odds,
    quantile,
)


class TruncatedNormal(TensorDistribution):
    """Normal(loc, scale) given that it lies in [low, high]: its density there, divided by its mass there.

    A bound may be infinite, and the interval may be narrow or far from `loc`. Samples are differentiable in
    all four parameters. For a Normal whose samples are clamped to the bounds, see `ClampedNormal`.

    >>> tensordist.TruncatedNormal(3.0, 0.25, -1.0, 1.0).mean
    tensor(0.9697)
    """

    loc: Parameter = parameter(constraints.real)
    scale: Parameter = parameter(constraints.positive)
    low: Parameter = parameter(constraints.real, trained=False)
    high: Parameter = parameter(constraints.real, above="low", trained=False)
    _log_prob_covers_outside = _cdf_covers_ends = True
    _is_location_scale = False

    @property
    def _support(self) -> constraints.Constraint:
        return constraints.interval(self.low, self.high)

    def _as_tuple(self) -> Parameters:
        return Parameters(self.loc, self.scale, self.low, self.high)

    def _truncation(self) -> Truncation:
        return Truncation(self.loc, compact(self.scale), compact(self.low), compact(self.high))

    def _integral(self, formula: Callable[..., Tensor], *others: Tensor) -> Tensor:
        """`formula(normal, *others)`, for a formula that spreads each element over quadrature nodes."""
        return in_chunks(
            lambda *parts: formula(Parameters(*parts[:4]), *parts[4:]), *self._as_tuple(), *others
        )

    def _rsample(self, shape: Size, generator: Generator | None) -> Tensor:
        return self._truncation().sample(self._uniform(shape, generator))

    def _rsample_and_log_prob(self, shape: Size, generator: Generator | None) -> tuple[Tensor, Tensor]:
        truncation = self._truncation()
        samples = truncation.sample(self._uniform(shape, generator))
        return samples, truncation.log_density(samples)

    def _log_prob(self, value: Tensor) -> Tensor:
        return self._truncation().log_density(value)

    def _log_cdf(self, value: Tensor) -> Tensor:
        return -softplus(-self._integral(log_odds, value), threshold=40)

    def _log_survival(self, value: Tensor) -> Tensor:
        return -softplus(self._integral(log_odds, value), threshold=40)

    def _icdf(self, value: Tensor) -> Tensor:
        return self._integral(quantile, value)

    def _quantile_at_logit(self, logit: Tensor) -> Tensor:
        # An upper quantile is a lower one of the mirror image. Beside a bound, root finding has noisy derivatives.
        is_upper, is_far = logit > 0, logit.abs() > 70
        sign, level = torch.where(is_upper, -1, 1), (-magnitude(logit.masked_fill(is_far, 0))).sigmoid()
        low, high = torch.where(is_upper, -self.high, self.low), torch.where(is_upper, -self.low, self.high)
        near = sign * TruncatedNormal(sign * self.loc, self.scale, low, high, validate_args=False)._icdf(
            level
        )
        return torch.where(is_far, super()._quantile_at_logit(logit), near) if may_occur(is_far) else near

    def _mean(self) -> Tensor:
        return self._integral(lambda normal: Grid(normal).mean())

    def _stddev(self) -> Tensor:
        return self._integral(lambda normal: Grid(normal).stddev())

    def _mode(self) -> Tensor:
        return clamp(self.loc, self.low, self.high)

    def _entropy(self) -> Tensor:
        return self._integral(lambda normal: Grid(normal).entropy())


@register_kl(TruncatedNormal, TruncatedNormal)
def _truncated_normal_truncated_normal(p: TruncatedNormal, q: TruncatedNormal) -> Tensor:
    return p._integral(lambda normal, *other: divergence(normal, Parameters(*other)), *q._as_tuple())


@register_kl(TruncatedNormal, Normal)
def _truncated_normal_normal(p: TruncatedNormal, q: Normal) -> Tensor:
    whole = TruncatedNormal(q.loc, q.scale, -math.inf, math.inf, validate_args=False)
    return _truncated_normal_truncated_normal(p, whole)


@register_kl(TruncatedNormal, Uniform)
def _truncated_normal_uniform(p: TruncatedNormal, q: Uniform) -> Tensor:
    return p._integral(divergence_from_uniform, q.low, q.high)
