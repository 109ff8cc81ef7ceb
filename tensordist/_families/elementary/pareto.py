import math

import torch
from torch import Generator, Size, Tensor
from torch.distributions import constraints
from torch.nn.functional import logsigmoid

from tensordist._core import Parameter, parameter, register_kl
from tensordist._families.elementary._base import TransformedInTorch
from tensordist._families.elementary.generalized_pareto import pareto_shape
from tensordist._kernels.broadcast import compact
from tensordist._kernels.clamping import clamp
from tensordist._kernels.elementary import capped_exp
from tensordist._kernels.near_zero import expm1mx, precise_log_ratio


class Pareto(TransformedInTorch):
    """The distribution whose survival function is (scale / x)**alpha, for x >= scale.

    The mean is inf unless alpha > 1, and the variance unless alpha > 2.

    >>> tensordist.Pareto(1.0, 2.0).survival(10.0)
    tensor(0.0100)
    """

    scale: Parameter = parameter(constraints.positive)
    alpha: Parameter = parameter(constraints.positive)
    _log_prob_covers_outside = True

    @property
    def _support(self) -> constraints.Constraint:
        return constraints.greater_than_eq(self.scale)

    def _rsample(self, shape: Size, generator: Generator | None) -> Tensor:
        growth = self._exponential(shape, generator) / self.alpha
        return self._keep_inside(self.scale * capped_exp(growth))

    def _log_prob(self, value: Tensor) -> Tensor:
        alpha, scale, below = compact(self.alpha), compact(self.scale), value < self.scale
        growth = precise_log_ratio(torch.where(below, scale, value), scale)
        return torch.addcmul(alpha.log() - scale.log(), alpha + 1, growth, value=-1).masked_fill(
            below, -math.inf
        )

    def _log_survival(self, value: Tensor) -> Tensor:
        return -self.alpha * precise_log_ratio(value, self.scale)

    def _icdf(self, value: Tensor) -> Tensor:
        return self.scale * torch.exp(-torch.log1p(-value) / self.alpha)

    def _mean(self) -> Tensor:
        diverges = self.alpha <= 1
        alpha = self.alpha.masked_fill(diverges, 2)
        return (self.scale * (alpha / (alpha - 1))).masked_fill(diverges, math.inf)

    def _stddev(self) -> Tensor:
        diverges = self.alpha <= 2
        alpha = self.alpha.masked_fill(diverges, 3)
        return (self.scale / (alpha - 1) * (alpha / (alpha - 2)).sqrt()).masked_fill(diverges, math.inf)

    def _variance(self) -> Tensor:
        diverges = self.alpha <= 2
        return self._stddev().masked_fill(diverges, 0).square().masked_fill(diverges, math.inf)

    def _mode(self) -> Tensor:
        return self.scale

    def _deterministic_sample(self) -> Tensor:
        return self._median()

    def _entropy(self) -> Tensor:
        return self.scale.log() - self.alpha.log() + self.alpha.reciprocal() + 1

    def _quantile_at_logit(self, logit: Tensor) -> Tensor:
        return self.scale * torch.exp(-logsigmoid(-logit) / self.alpha)

    def _skewness_and_kurtosis(self) -> tuple[Tensor, Tensor]:
        return pareto_shape(1 / self.alpha)

    def _maximum_likelihood(self, data: Tensor, weights: Tensor, free: set[str]) -> dict[str, Tensor]:
        scale = clamp(data.amin(0), min=torch.finfo(data.dtype).tiny) if "scale" in free else self.scale
        estimates = {"scale": scale, "alpha": 1 / (weights * precise_log_ratio(data, scale)).sum(0)}
        return {name: estimates[name] for name in free}


@register_kl(Pareto, Pareto)
def _pareto_pareto(p: Pareto, q: Pareto) -> Tensor:
    finite = expm1mx(precise_log_ratio(q.alpha, p.alpha)) + q.alpha * precise_log_ratio(p.scale, q.scale)
    return finite.masked_fill(p.scale < q.scale, math.inf)
