import math

import torch
from torch import Generator, Size, Tensor
from torch.distributions import constraints

from tensordist._core import Parameter, TensorDistribution, log_prob_outside, parameter, register_kl


class Delta(TensorDistribution):
    """All mass at `value`: `log_prob` is 0 there and -inf elsewhere, and `rsample` passes gradients to it.

    >>> tensordist.Delta(2.0).log_prob(torch.tensor([1.0, 2.0]))
    tensor([-inf, 0.])
    """

    value: Parameter = parameter(constraints.real)
    _support = constraints.real
    _log_prob_covers_outside = _cdf_covers_ends = True
    _has_density = False

    def _rsample(self, shape: Size, generator: Generator | None) -> Tensor:
        return self.value.expand(shape).clone()

    def _log_prob(self, value: Tensor) -> Tensor:
        return torch.where(value == self.value, 0.0, log_prob_outside(value))

    def _log_cdf(self, value: Tensor) -> Tensor:
        return torch.where(value >= self.value, 0.0, log_prob_outside(value))

    def _log_survival(self, value: Tensor) -> Tensor:
        return torch.where(value < self.value, 0.0, log_prob_outside(value))

    def _icdf(self, value: Tensor) -> Tensor:
        return torch.where((value >= 0) & (value <= 1), self.value, math.nan)

    def _mean(self) -> Tensor:
        return self.value

    _mode = _median = _mean

    def _entropy(self) -> Tensor:
        return torch.zeros_like(self.value)

    _variance = _entropy

    def _quantile_at_logit(self, logit: Tensor) -> Tensor:
        return self.value + 0 * logit

    def _is_stepped(self) -> bool:
        return True

    def _quadrature(self) -> tuple[Tensor, Tensor]:
        return self.value[None], torch.ones_like(self.value)[None]


@register_kl(Delta, Delta)
def _delta_delta(p: Delta, q: Delta) -> Tensor:
    return q._log_prob(p.value).abs()
