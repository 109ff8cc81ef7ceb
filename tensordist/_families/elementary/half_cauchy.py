import math

import torch
from torch import Generator, Size, Tensor
from torch.distributions import constraints
from torch.nn.functional import logsigmoid

from tensordist._core import Parameter, parameter, register_kl
from tensordist._families.elementary._base import TransformedInTorch
from tensordist._families.elementary.cauchy import (
    angle,
    cauchy_divergence,
    log_angle,
    log_cauchy_kernel,
    quarter_turn_tangent,
)
from tensordist._kernels.clamping import clamp
from tensordist._kernels.elementary import constant_like
from tensordist._kernels.precision import in_float64


class HalfCauchy(TransformedInTorch):
    """The density 2 scale / (pi (scale**2 + x**2)), for x >= 0. Its mean and variance are inf.

    >>> tensordist.HalfCauchy(3.0).median
    tensor(3.)
    """

    scale: Parameter = parameter(constraints.positive)
    _support = constraints.nonnegative
    _log_prob_covers_outside = True

    def _rsample(self, shape: Size, generator: Generator | None) -> Tensor:
        return torch.tan(math.pi / 2 * self._uniform(shape, generator)) * self.scale

    def _log_prob(self, value: Tensor) -> Tensor:
        log_probs = log_cauchy_kernel(clamp(value, min=0), self.scale) + math.log(2 / math.pi)
        return log_probs.masked_fill(value < 0, -math.inf)

    def _cdf(self, value: Tensor) -> Tensor:
        return angle(value, self.scale) / (math.pi / 2)

    def _survival(self, value: Tensor) -> Tensor:
        return angle(self.scale, value) / (math.pi / 2)

    def _log_cdf(self, value: Tensor) -> Tensor:
        return _log_share(value, self.scale)

    def _log_survival(self, value: Tensor) -> Tensor:
        return _log_share(self.scale, value)

    def _icdf(self, value: Tensor) -> Tensor:
        return quarter_turn_tangent(value, 1 - value) * self.scale

    def _mean(self) -> Tensor:
        return torch.full_like(self.scale, math.inf)

    _variance = _mean

    def _mode(self) -> Tensor:
        return torch.zeros_like(self.scale)

    def _median(self) -> Tensor:
        return self.scale

    _deterministic_sample = _median

    def _entropy(self) -> Tensor:
        return self.scale.log() + math.log(2 * math.pi)

    def _quantile_at_logit(self, logit: Tensor) -> Tensor:
        return quarter_turn_tangent(logsigmoid(logit).exp(), logsigmoid(-logit).exp()) * self.scale

    def _skewness_and_kurtosis(self) -> tuple[Tensor, Tensor]:
        return constant_like(self.scale, math.nan), constant_like(self.scale, math.nan)


def _log_share(rise: Tensor, run: Tensor) -> Tensor:
    """The log of an angle's share of a quarter turn."""
    is_small = rise < run
    rest = angle(run, rise).masked_fill(is_small, 0) / (math.pi / 2)
    return torch.where(is_small, log_angle(rise, run) - math.log(math.pi / 2), torch.log1p(-rest))


@register_kl(HalfCauchy, HalfCauchy)
@in_float64
def _half_cauchy_half_cauchy(p: HalfCauchy, q: HalfCauchy) -> Tensor:
    return cauchy_divergence(0.0, p.scale, q.scale)
