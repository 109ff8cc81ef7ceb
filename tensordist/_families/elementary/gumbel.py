import math

import torch
from torch import Generator, Size, Tensor
from torch.distributions import constraints

from tensordist._core import Parameter, parameter, register_kl
from tensordist._families.elementary._base import TransformedInTorch
from tensordist._kernels.broadcast import compact
from tensordist._kernels.clamping import clamp
from tensordist._kernels.elementary import EULER_GAMMA, constant_like, in_units
from tensordist._kernels.log_hazard import (
    log_cdf_at_log_hazard,
    log_hazard_at_logit,
    log_survival_at_log_hazard,
)
from tensordist._kernels.near_zero import expm1mx
from tensordist._kernels.precision import in_float64

_SKEWNESS = 1.1395470994046487  # 12 sqrt(6) zeta(3) / pi**3


class Gumbel(TransformedInTorch):
    """The distribution of maxima, whose cdf is exp(-exp(-z)) with z = (x - loc) / scale.

    >>> tensordist.Gumbel(0.0, 1.0).log_survival(200.0)
    tensor(-200.)
    """

    loc: Parameter = parameter(constraints.real)
    scale: Parameter = parameter(constraints.positive)
    _support = constraints.real
    _log_prob_covers_outside = True

    def _log_hazard(self, value: Tensor) -> Tensor:
        """That of the mirrored variable, for which the two tails change places."""
        return in_units(self.loc - value, self.scale)

    def _rsample(self, shape: Size, generator: Generator | None) -> Tensor:
        return torch.addcmul(self.loc, self._exponential(shape, generator).log(), self.scale, value=-1)

    def _log_prob(self, value: Tensor) -> Tensor:
        log_hazard = clamp(self._log_hazard(value), max=torch.finfo(value.dtype).max)  # Not inf - inf.
        return log_hazard + log_survival_at_log_hazard(log_hazard) - compact(self.scale).log()

    def _log_cdf(self, value: Tensor) -> Tensor:
        return log_survival_at_log_hazard(self._log_hazard(value))

    def _log_survival(self, value: Tensor) -> Tensor:
        return log_cdf_at_log_hazard(self._log_hazard(value))

    def _icdf(self, value: Tensor) -> Tensor:
        return torch.addcmul(self.loc, torch.log(-value.log()), self.scale, value=-1)

    def _mean(self) -> Tensor:
        return self.loc + EULER_GAMMA * self.scale

    def _mode(self) -> Tensor:
        return self.loc

    def _stddev(self) -> Tensor:
        return math.pi / math.sqrt(6) * self.scale

    def _entropy(self) -> Tensor:
        return self.scale.log() + (1 + EULER_GAMMA)

    def _quantile_at_logit(self, logit: Tensor) -> Tensor:
        return torch.addcmul(self.loc, log_hazard_at_logit(-logit), self.scale, value=-1)

    def _skewness_and_kurtosis(self) -> tuple[Tensor, Tensor]:
        return constant_like(self.scale, _SKEWNESS), constant_like(self.scale, 2.4)


def gumbel_divergence(shift: Tensor, ratio: Tensor) -> Tensor:
    """KL(Gumbel(shift, ratio) || Gumbel(0, 1)), as two terms that are never negative."""
    log_gamma = ratio.lgamma()
    return expm1mx(log_gamma + ratio.log() - shift) + (log_gamma + EULER_GAMMA * (ratio - 1))


@register_kl(Gumbel, Gumbel)
@in_float64
def _gumbel_gumbel(p: Gumbel, q: Gumbel) -> Tensor:
    return gumbel_divergence((p.loc - q.loc) / q.scale, p.scale / q.scale)
