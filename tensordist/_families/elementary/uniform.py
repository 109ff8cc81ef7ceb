import math

import torch
from torch import Generator, Size, Tensor
from torch.distributions import constraints
from torch.nn.functional import logsigmoid

from tensordist._core import Parameter, TensorDistribution, finite, log_prob_outside, parameter, register_kl
from tensordist._kernels.broadcast import compact
from tensordist._kernels.clamping import clamp
from tensordist._kernels.elementary import constant_like
from tensordist._kernels.near_zero import magnitude

_BOUND = constraints.dependent(is_discrete=False, event_dim=0)


class Uniform(TensorDistribution):
    """The density 1 / (high - low) from `low` to `high`, both included.

    >>> tensordist.Uniform(1.0, 5.0).cdf(2.0)
    tensor(0.2500)
    """

    low: Parameter = parameter(_BOUND, requires=finite, trained=True)
    high: Parameter = parameter(_BOUND, requires=finite, above="low", trained=True)
    _log_prob_covers_outside = True

    @property
    def _support(self) -> constraints.Constraint:
        return constraints.interval(self.low, self.high)

    def _width(self) -> Tensor:
        return self.high - self.low

    def _rsample(self, shape: Size, generator: Generator | None) -> Tensor:
        return self._icdf(self._uniform(shape, generator))

    def _log_prob(self, value: Tensor) -> Tensor:
        low, high = compact(self.low), compact(self.high)
        inside = clamp(value, self.low, self.high) == value
        return torch.where(inside, -(high - low).log(), log_prob_outside(value))

    def _cdf(self, value: Tensor) -> Tensor:
        return (value - self.low) / self._width()

    def _survival(self, value: Tensor) -> Tensor:
        return (self.high - value) / self._width()

    def _icdf(self, value: Tensor) -> Tensor:
        return torch.lerp(self.low, self.high, value)

    def _mean(self) -> Tensor:
        return 0.5 * self.low + 0.5 * self.high

    _mode = _median = _mean

    def _stddev(self) -> Tensor:
        return self._width() / math.sqrt(12)

    def _entropy(self) -> Tensor:
        return self._width().log()

    def _quantile_at_logit(self, logit: Tensor) -> Tensor:
        inset = self._width() * logsigmoid(-magnitude(logit)).exp()
        return torch.where(logit < 0, self.low + inset, self.high - inset)

    def _skewness_and_kurtosis(self) -> tuple[Tensor, Tensor]:
        return constant_like(self.low, 0.0), constant_like(self.low, -1.2)

    def _ranked_probability_score(self, value: Tensor) -> Tensor:
        inside = torch.where(value < self.low, self.low, torch.where(value > self.high, self.high, value))
        return (value - inside).abs() + (inside - self._mean()).square() / self._width() + self._width() / 12

    def _maximum_likelihood(self, data: Tensor, weights: Tensor, free: set[str]) -> dict[str, Tensor]:
        ends = {"low": data.amin(0), "high": data.amax(0)}
        return {name: ends[name] for name in free}


@register_kl(Uniform, Uniform)
def _uniform_uniform(p: Uniform, q: Uniform) -> Tensor:
    # The margins keep their digits where the two widths round to the same number.
    below, above = p.low - q.low, q.high - p.high
    exceeds = (below < 0) | (above < 0)
    return torch.log1p((below + above).masked_fill(exceeds, 0) / p._width()).masked_fill(exceeds, math.inf)
