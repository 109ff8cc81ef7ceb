import math

import torch
from torch import Generator, Size, Tensor
from torch.nn.functional import logsigmoid

from tensordist._core import register_kl
from tensordist._families.elementary._base import Symmetric
from tensordist._kernels.broadcast import compact
from tensordist._kernels.elementary import constant_like, in_units
from tensordist._kernels.estimates import weighted_median
from tensordist._kernels.near_zero import expm1mx, magnitude, precise_log_ratio
from tensordist._kernels.precision import in_float64


class Laplace(Symmetric):
    """The density exp(-|x - loc| / scale) / (2 scale).

    >>> tensordist.Laplace(0.0, 1.0).cdf(-40.0)
    tensor(2.1242e-18)
    """

    def _rsample(self, shape: Size, generator: Generator | None) -> Tensor:
        noise = self._centred_uniform(shape, generator)
        return torch.addcmul(self.loc, torch.rsub(noise.abs(), 1, alpha=2).log().copysign(noise), self.scale)

    def _log_prob(self, value: Tensor) -> Tensor:
        scale = compact(self.scale)
        return torch.addcdiv(-math.log(2) - scale.log(), (value - self.loc).abs(), scale, value=-1)

    def _log_tail_beyond(self, distance: Tensor) -> Tensor:
        return -math.log(2) - in_units(distance, self.scale)

    def _distance_at(self, tail: Tensor) -> Tensor:
        return -torch.log(2 * tail)

    def _stddev(self) -> Tensor:
        return math.sqrt(2) * self.scale

    def _entropy(self) -> Tensor:
        return self.scale.log() + (1 + math.log(2))

    def _quantile_at_logit(self, logit: Tensor) -> Tensor:
        distance = -math.log(2) - logsigmoid(-magnitude(logit))
        return torch.addcmul(self.loc, torch.where(logit < 0, -distance, distance), self.scale)

    def _skewness_and_kurtosis(self) -> tuple[Tensor, Tensor]:
        return constant_like(self.scale, 0.0), constant_like(self.scale, 3.0)

    def _ranked_probability_score(self, value: Tensor) -> Tensor:
        distance = magnitude(value - self.loc)
        return distance + self.scale * ((-distance / self.scale).exp() - 0.75)

    def _maximum_likelihood(self, data: Tensor, weights: Tensor, free: set[str]) -> dict[str, Tensor]:
        loc = weighted_median(data, weights) if "loc" in free else self.loc
        estimates = {"loc": loc, "scale": (weights * (data - loc).abs()).sum(0)}
        return {name: estimates[name] for name in free}


@register_kl(Laplace, Laplace)
@in_float64
def _laplace_laplace(p: Laplace, q: Laplace) -> Tensor:
    distance = magnitude(p.loc - q.loc) / p.scale
    return expm1mx(precise_log_ratio(p.scale, q.scale)) + expm1mx(-distance) * p.scale / q.scale
