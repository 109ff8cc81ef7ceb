import math

import torch
from torch import Generator, Size, Tensor
from torch.distributions import constraints
from torch.nn.functional import logsigmoid

from tensordist._core import Parameter, parameter, register_kl
from tensordist._families.elementary._base import InverseCDFSampled
from tensordist._kernels.chunked import in_chunks
from tensordist._kernels.clamping import clamp
from tensordist._kernels.elementary import ONE, log1mexp, straight_through
from tensordist._kernels.elementary_integrals import damped_reciprocal_integral
from tensordist._kernels.log_hazard import generalized_pareto_hazard, largest_growth
from tensordist._kernels.log_probabilities import log_power_of_zero
from tensordist._kernels.near_zero import expm1_over, log1p_over, magnitude, precise_log_ratio
from tensordist._kernels.precision import HALF, in_float64


class GeneralizedPareto(InverseCDFSampled):
    """The distribution whose survival function is (1 + c z)**(-1 / c), with z = (x - loc) / scale >= 0.

    c is `concentration`. At c = 0 the distribution is exponential, and for c < 0 it ends at z = -1 / c. The mean is
    inf unless c < 1, and the variance is NaN unless c < 1/2.

    >>> tensordist.GeneralizedPareto(0.0, 1.0, torch.tensor([-1.0, 0.0, 1.0])).survival(0.5)
    tensor([0.5000, 0.6065, 0.6667])
    """

    loc: Parameter = parameter(constraints.real)
    scale: Parameter = parameter(constraints.positive)
    concentration: Parameter = parameter(constraints.real)
    _log_prob_covers_outside = True

    @property
    def _support(self) -> constraints.Constraint:
        return constraints.interval(self.loc, self._end())

    def _end(self) -> Tensor:
        endless = self.concentration >= 0
        end = self.loc - self.scale / self.concentration.masked_fill(endless, -1)
        return end.masked_fill(endless, math.inf)

    def _end_and_last(self) -> tuple[Tensor, Tensor]:
        """`_end` and the float before it, without gradients and so without the costly masks."""
        end = torch.addcdiv(self.loc, self.scale, clamp(self.concentration.detach(), max=0).abs_()).detach()
        return end, end.nextafter(self.loc.detach())

    def _at_hazard(self, hazard: Tensor) -> Tensor:
        return torch.addcmul(self.loc, expm1_over(self.concentration, hazard), self.scale)

    def _sample(self, shape: Size, generator: Generator | None) -> Tensor:
        # With no gradient to get right, a concentration too small to matter can stand in for 0.
        concentration = self.concentration.abs().clamp_min_(1e-20).copysign(self.concentration)
        growth = (concentration * self._exponential(shape, generator)).clamp_max_(
            largest_growth(concentration)
        )
        samples = torch.addcmul(self.loc, growth.expm1_().div_(concentration), self.scale)
        return torch.minimum(samples, self._end_and_last()[1])

    def _rsample(self, shape: Size, generator: Generator | None) -> Tensor:
        hazard = self._exponential(shape, generator)
        most = largest_growth(hazard) / clamp(self.concentration.detach(), min=1)
        return self._keep_inside(self._at_hazard(torch.minimum(hazard, most)))

    def _keep_inside(self, samples: Tensor) -> Tensor:
        samples = samples.nan_to_num(math.nan)
        end, last = self._end_and_last()
        if samples.dtype in HALF:  # The support is checked in this dtype, and the density found in float32.
            end = torch.minimum(self._end(), self.float()._end().to(samples.dtype)).detach()
            last = end.nextafter(self.loc.detach())
        # A sample that rounds onto the end still moves with the parameters.
        return straight_through(torch.minimum(samples, last), samples)

    def _hazard(self, value: Tensor) -> Tensor:
        return generalized_pareto_hazard(self.loc, self.scale, self.concentration, value)

    def _log_prob(self, value: Tensor) -> Tensor:
        (end, last), loc, power = self._end_and_last(), self.loc, self.concentration + ONE.like(value)
        outside = (value < loc) | (value > last)
        hazard = self._hazard(torch.where(outside, loc, value))
        edge = log_power_of_zero(torch.where(value == end, power, ONE.like(power)) * outside)
        return torch.addcmul(edge - self.scale.log(), power, hazard, value=-1)

    @in_float64
    def _log_cdf(self, value: Tensor) -> Tensor:
        return log1mexp(self._log_survival(value))  # In float32 a tiny hazard has no finite reciprocal.

    def _log_survival(self, value: Tensor) -> Tensor:
        return -self._hazard(value)

    def log_survival_function(self, value: Tensor) -> Tensor:
        """torch's name for `log_survival`."""
        return self.log_survival(value)

    def _icdf(self, value: Tensor) -> Tensor:
        return self._at_hazard(-torch.log1p(-value))

    def _mean(self) -> Tensor:
        diverges = self.concentration >= 1
        mean = self.loc + self.scale / (1 - self.concentration.masked_fill(diverges, 0))
        return mean.masked_fill(diverges, math.inf)

    def _variance(self) -> Tensor:
        diverges = self.concentration >= 0.5
        concentration = self.concentration.masked_fill(diverges, 0)
        variance = (self.scale / (1 - concentration)).square() / (1 - 2 * concentration)
        return variance.masked_fill(diverges, math.nan)

    def _mode(self) -> Tensor:
        return torch.where(self.concentration < -1, self._end(), self.loc)

    def _deterministic_sample(self) -> Tensor:
        return self._median()

    def _entropy(self) -> Tensor:
        return self.scale.log() + self.concentration + 1

    def _quantile_at_logit(self, logit: Tensor) -> Tensor:
        return self._at_hazard(-logsigmoid(-logit))

    def _skewness_and_kurtosis(self) -> tuple[Tensor, Tensor]:
        return pareto_shape(self.concentration)

    def _maximum_likelihood(self, data: Tensor, weights: Tensor, free: set[str]) -> dict[str, Tensor]:
        # For a concentration above -1 the density falls, so it is best to start at the least observation.
        return {"loc": data.amin(0)} if "loc" in free else {}


def pareto_shape(concentration: Tensor) -> tuple[Tensor, Tensor]:
    """The skewness and the excess kurtosis, which are NaN where they do not exist."""
    no_third, no_fourth = concentration >= 1 / 3, concentration >= 1 / 4
    c = concentration.masked_fill(no_third, 0)
    skewness = 2 * (1 + c) * (1 - 2 * c).sqrt() / (1 - 3 * c)
    c = concentration.masked_fill(no_fourth, 0)
    kurtosis = 3 * (1 - 2 * c) * (3 + c * (1 + 2 * c)) / ((1 - 3 * c) * (1 - 4 * c)) - 3
    return skewness.masked_fill(no_third, math.nan), kurtosis.masked_fill(no_fourth, math.nan)


@register_kl(GeneralizedPareto, GeneralizedPareto)
@in_float64
def _generalized_pareto_generalized_pareto(p: GeneralizedPareto, q: GeneralizedPareto) -> Tensor:
    # By parts, the mean of q's cumulative hazard is its value at p.loc plus the integral of p's survival
    # function times q's hazard rate. That is taken over p's own cumulative hazard.
    shift, bounded = p.loc - q.loc, p.concentration < 0
    offset = (q.scale + q.concentration * shift) / p.scale
    slope = q.concentration - offset * torch.where(bounded, p.concentration, 0.0)  # Below 0 if q ends first.
    diverges = (shift < 0) | (slope < 0) | ((slope == 0) & (p.concentration >= 1))
    shift, offset, slope = (
        torch.where(diverges, safe, x) for x, safe in ((shift, 0.0), (offset, 1.0), (slope, 1.0))
    )
    decay = torch.where(bounded, 1.0, 1 - p.concentration)
    integral = in_chunks(
        damped_reciprocal_integral, decay, offset, slope, magnitude(p.concentration), is_wide=True
    )
    hazard = log1p_over(q.concentration, shift / q.scale) + integral
    finite = precise_log_ratio(q.scale, p.scale) + (1 + q.concentration) * hazard - (1 + p.concentration)
    return finite.masked_fill(diverges, math.inf)
