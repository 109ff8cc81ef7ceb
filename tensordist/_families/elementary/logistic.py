import math

import torch
from torch import Generator, Size, Tensor
from torch.nn.functional import logsigmoid

from tensordist._core import register_kl
from tensordist._families.elementary._base import Symmetric
from tensordist._kernels.broadcast import compact
from tensordist._kernels.chunked import in_chunks
from tensordist._kernels.elementary import constant_like, in_units
from tensordist._kernels.elementary_integrals import mean_logistic_distance
from tensordist._kernels.logistic_integrals import logistic_log_density
from tensordist._kernels.near_zero import precise_log_ratio
from tensordist._kernels.precision import in_float64


class Logistic(Symmetric):
    """The distribution whose cdf is sigmoid((x - loc) / scale).

    >>> tensordist.Logistic(0.0, 1.0).icdf(0.75)
    tensor(1.0986)
    """

    def _rsample(self, shape: Size, generator: Generator | None) -> Tensor:
        noise = self._open_uniform(shape, generator)
        return torch.addcmul(self.loc, torch.log(noise / (1 - noise)), self.scale)

    def _log_prob(self, value: Tensor) -> Tensor:
        scale = compact(self.scale)
        return logistic_log_density((value - self.loc) / scale) - scale.log()

    def _log_tail_beyond(self, distance: Tensor) -> Tensor:
        return logsigmoid(-in_units(distance, self.scale))

    def _distance_at(self, tail: Tensor) -> Tensor:
        return torch.log1p(1 - 2 * tail) - torch.log(2 * tail)

    def _stddev(self) -> Tensor:
        return math.pi / math.sqrt(3) * self.scale

    def _entropy(self) -> Tensor:
        return self.scale.log() + 2

    def _quantile_at_logit(self, logit: Tensor) -> Tensor:
        return torch.addcmul(self.loc, logit, self.scale)

    def _log_hazard_rate(self, value: Tensor) -> Tensor:
        return logsigmoid((value - self.loc) / self.scale) - self.scale.log()

    def _skewness_and_kurtosis(self) -> tuple[Tensor, Tensor]:
        return constant_like(self.scale, 0.0), constant_like(self.scale, 1.2)

    def _ranked_probability_score(self, value: Tensor) -> Tensor:
        return -self.scale * (logistic_log_density((value - self.loc) / self.scale) + 1)


@register_kl(Logistic, Logistic)
@in_float64
def _logistic_logistic(p: Logistic, q: Logistic) -> Tensor:
    # The mean of -log q is log(q.scale) + E|X - Y| / q.scale, with X from p and Y from q. That is symmetric
    # in the two, so the integral runs over the narrower, on whose scale the other is smooth.
    p_is_wider = p.scale > q.scale
    wide, narrow = torch.where(p_is_wider, p.scale, q.scale), torch.where(p_is_wider, q.scale, p.scale)
    excess = in_chunks(mean_logistic_distance, (p.loc - q.loc) / wide, narrow / wide)
    return (wide * excess + 2 * (wide - q.scale)) / q.scale + precise_log_ratio(q.scale, p.scale)
