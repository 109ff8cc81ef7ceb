import math

import torch
from torch import Generator, Size, Tensor
from torch.nn.functional import logsigmoid

from tensordist._core import register_kl
from tensordist._families.elementary._base import Symmetric
from tensordist._kernels.broadcast import compact
from tensordist._kernels.elementary import constant_like
from tensordist._kernels.near_zero import magnitude
from tensordist._kernels.precision import in_float64


class Cauchy(Symmetric):
    """The density scale / (pi (scale**2 + (x - loc)**2)). Its mean and variance are NaN.

    >>> tensordist.Cauchy(0.0, 1.0).icdf(torch.tensor([0.0, 1e-10]))
    tensor([       -inf, -3.1831e+09])
    """

    def _rsample(self, shape: Size, generator: Generator | None) -> Tensor:
        return torch.addcmul(
            self.loc, torch.tan(math.pi * self._centred_uniform(shape, generator)), self.scale
        )

    def _log_prob(self, value: Tensor) -> Tensor:
        return log_cauchy_kernel(value - self.loc, self.scale) - math.log(math.pi)

    def _tail_beyond(self, distance: Tensor) -> Tensor:
        return angle(self.scale, distance) / math.pi

    def _log_tail_beyond(self, distance: Tensor) -> Tensor:
        return log_angle(self.scale, distance) - math.log(math.pi)

    def _distance_at(self, tail: Tensor) -> Tensor:
        return quarter_turn_tangent(1 - 2 * tail, 2 * tail)

    def _mean(self) -> Tensor:
        return torch.full_like(self.loc, math.nan)

    _stddev = _mean

    def _entropy(self) -> Tensor:
        return self.scale.log() + math.log(4 * math.pi)

    def _quantile_at_logit(self, logit: Tensor) -> Tensor:
        return torch.addcmul(self.loc, _standard_quantile(logit), self.scale)

    def _skewness_and_kurtosis(self) -> tuple[Tensor, Tensor]:
        return constant_like(self.scale, math.nan), constant_like(self.scale, math.nan)


def _standard_quantile(logit: Tensor) -> Tensor:
    size = magnitude(logit)
    distance = quarter_turn_tangent((size / 2).tanh(), 2 * logsigmoid(-size).exp())
    return torch.where(logit < 0, -distance, distance)


def log_cauchy_kernel(offset: Tensor, scale: Tensor) -> Tensor:
    """`log(scale / (scale**2 + offset**2))`, without the squares, which overflow."""
    return torch.add(compact(scale).log(), torch.hypot(scale, offset).log(), alpha=-2)


def angle(rise: Tensor, run: Tensor) -> Tensor:
    """`atan2` of positive sides. They are scaled first, because its gradient squares them."""
    size = torch.maximum(rise, run).detach()
    return torch.atan2(rise / size, run / size)


def log_angle(rise: Tensor, run: Tensor) -> Tensor:
    """The log of `angle`, and its gradient, after the angle itself has underflowed."""
    is_flat = rise < 1e-9 * run
    flat = rise.log() - torch.where(is_flat, run, 1.0).log()
    return torch.where(is_flat, flat, angle(torch.where(is_flat, run, rise), run).log())


def quarter_turn_tangent(share: Tensor, rest: Tensor) -> Tensor:
    """`tan(share * pi / 2)`, given `rest = 1 - share` too: near the pole only that has the digits."""
    return torch.sin(math.pi / 2 * share) / torch.sin(math.pi / 2 * rest)


def cauchy_divergence(shift: Tensor | float, p_scale: Tensor, q_scale: Tensor) -> Tensor:
    unit = 2 * p_scale.sqrt() * q_scale.sqrt()
    return torch.log1p(((p_scale - q_scale) / unit).square() + (shift / unit).square())


@register_kl(Cauchy, Cauchy)
@in_float64
def _cauchy_cauchy(p: Cauchy, q: Cauchy) -> Tensor:
    return cauchy_divergence(p.loc - q.loc, p.scale, q.scale)
