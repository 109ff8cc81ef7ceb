import math

import torch
from torch import Generator, Size, Tensor
from torch.distributions import constraints

from tensordist._core import Parameter, log_prob_outside, parameter, register_kl
from tensordist._families.elementary._base import InverseCDFSampled
from tensordist._kernels.clamping import clamp
from tensordist._kernels.elementary import EULER_GAMMA
from tensordist._kernels.extreme_value import extreme_value_divergence, standard_mean, standard_stddev
from tensordist._kernels.knot_rules import GUMBEL_POINTS
from tensordist._kernels.log_hazard import (
    largest_growth,
    log_cdf_at_log_hazard,
    log_hazard_at_logit,
    log_survival_at_log_hazard,
)
from tensordist._kernels.log_probabilities import log_power_of_zero
from tensordist._kernels.near_zero import expm1_over, log1p_over
from tensordist._kernels.precision import in_float64
from tensordist._kernels.row_chunks import in_row_chunks


class GeneralizedExtremeValue(InverseCDFSampled):
    """The distribution of maxima, whose cdf is exp(-(1 + c z)**(-1 / c)) with z = (x - loc) / scale.

    c is `concentration`, and SciPy's `genextreme` takes -c. At 0 it is the Gumbel; otherwise it ends at
    z = -1 / c. As in SciPy, the mean is NaN unless c < 1, and the variance unless c < 1/2.

    >>> tensordist.GeneralizedExtremeValue(0.0, 1.0, torch.tensor([-0.5, 0.0, 0.5])).isf(0.01)
    tensor([ 1.7995,  4.6001, 17.9499])
    """

    loc: Parameter = parameter(constraints.real)
    scale: Parameter = parameter(constraints.positive)
    concentration: Parameter = parameter(constraints.real)
    _log_prob_covers_outside = True

    @property
    def _support(self) -> constraints.Constraint:
        return constraints.interval(*self._ends())

    @in_float64
    def _ends(self) -> tuple[Tensor, Tensor]:
        starts, stops = self.concentration > 1e-100, self.concentration < -1e-100
        end = self.loc - self.scale / torch.where(starts | stops, self.concentration, 1.0)
        return torch.where(starts, end, -math.inf), torch.where(stops, end, math.inf)

    def _from_gumbel(self, gumbel: Tensor) -> Tensor:
        return torch.addcmul(self.loc, expm1_over(self.concentration, gumbel), self.scale)

    def _to_gumbel(self, value: Tensor) -> Tensor:
        return log1p_over(self.concentration, (value - self.loc) / self.scale)

    def _rsample(self, shape: Size, generator: Generator | None) -> Tensor:
        gumbel = -self._exponential(shape, generator).log()
        most = largest_growth(gumbel) / clamp(self.concentration.detach().abs(), min=1)
        return self._keep_inside(self._from_gumbel(clamp(gumbel, -most, most)))

    @in_float64
    def _log_prob(self, value: Tensor) -> Tensor:
        (lower, upper), power = self._ends(), 1 + self.concentration
        inside = (value > lower) & (value < upper)
        gumbel = self._to_gumbel(torch.where(inside, value, self.loc))
        is_last = (value == upper) & value.isfinite()
        edge = torch.where(is_last, log_power_of_zero(power), log_prob_outside(value))
        return (
            torch.where(inside, log_survival_at_log_hazard(-gumbel) - power * gumbel, edge) - self.scale.log()
        )

    def _log_tail(self, value: Tensor, upper: bool) -> Tensor:
        return (log_cdf_at_log_hazard if upper else log_survival_at_log_hazard)(-self._to_gumbel(value))

    def _quantile_at_logit(self, logit: Tensor) -> Tensor:
        return self._from_gumbel(-log_hazard_at_logit(-logit))

    @in_float64
    def _mean(self) -> Tensor:
        diverges = self.concentration >= 1
        mean = self.loc + self.scale * standard_mean(self.concentration.masked_fill(diverges, 0))
        return mean.masked_fill(diverges, math.nan)

    @in_float64
    def _stddev(self) -> Tensor:
        diverges = self.concentration >= 0.5
        stddev = self.scale * standard_stddev(self.concentration.masked_fill(diverges, 0))
        return stddev.masked_fill(diverges, math.nan)

    def _mode(self) -> Tensor:
        is_at_end = self.concentration <= -1
        inside = self._from_gumbel(-self.concentration.masked_fill(is_at_end, 0).log1p())
        return torch.where(is_at_end, self._ends()[1], inside)

    def _deterministic_sample(self) -> Tensor:
        return self._median()

    def _entropy(self) -> Tensor:
        return self.scale.log() + EULER_GAMMA * (1 + self.concentration) + 1


@register_kl(GeneralizedExtremeValue, GeneralizedExtremeValue)
@in_float64
def _extreme_value_extreme_value(p: GeneralizedExtremeValue, q: GeneralizedExtremeValue) -> Tensor:
    arguments = p.concentration, q.concentration, (p.loc - q.loc) / q.scale, p.scale / q.scale
    return in_row_chunks(extreme_value_divergence, GUMBEL_POINTS, *arguments)
