import math

import torch
from torch import Generator, Size, Tensor
from torch.distributions import constraints

from containers import needs_gradient
from tensordist._core import Parameter, TensorDistribution, log_prob_outside, parameter, register_kl
from tensordist._kernels.elementary import HALF_LOG_TWO_PI
from tensordist._kernels.elementary_integrals import mean_log1p_exponential
from tensordist._kernels.inverse_gaussian import inverse_gaussian_log_tail
from tensordist._kernels.mixing import following_root
from tensordist._kernels.near_zero import expm1mx, precise_log_ratio
from tensordist._kernels.precision import in_float64


class InverseGaussian(TensorDistribution):
    """The time at which a Brownian motion with drift first reaches a level, also called the Wald distribution.

    Its mean is `loc`, and its variance is `loc**3 / concentration`.

    >>> tensordist.InverseGaussian(1.0, 2.0).log_survival(1000.0)
    tensor(-1008.9365)
    """

    loc: Parameter = parameter(constraints.positive)
    concentration: Parameter = parameter(constraints.positive)
    _support = constraints.positive
    _log_prob_covers_outside = True
    _is_location_scale = False

    def _rsample(self, shape: Size, generator: Generator | None) -> Tensor:
        return self._keep_inside(self._unrounded_sample(shape, generator))

    @in_float64
    def _unrounded_sample(self, shape: Size, generator: Generator | None) -> Tensor:
        # One of the two roots that give a normal variable's square (Michael, Schucany and Haas, 1976).
        loc, concentration = self.loc.detach(), self.concentration.detach()
        log_root = 2 * (self._normal(shape, generator).abs() * (loc / concentration).sqrt() / 2).asinh()
        is_less = self._uniform(shape, generator) < log_root.sigmoid()
        samples = loc * torch.where(is_less, -log_root, log_root).exp()
        if not (needs_gradient(self.loc) or needs_gradient(self.concentration)):
            return samples

        def cdf_logit(value: Tensor) -> Tensor:
            return self._log_tail(value, False) - self._log_tail(value, True)

        fixed = self.detach()
        log_slope = (
            fixed._log_prob(samples) - fixed._log_tail(samples, False) - fixed._log_tail(samples, True)
        )
        return following_root(cdf_logit, samples, log_slope.exp())

    def _log_prob(self, value: Tensor) -> Tensor:
        inside = (value > 0) & (value < math.inf)
        x = torch.where(inside, value, self.loc)
        excess = (x - self.loc) / self.loc * (self.concentration.sqrt() / x.sqrt())
        log_probs = (self.concentration.log() - 3 * x.log() - excess.square()) / 2 - HALF_LOG_TWO_PI
        return torch.where(inside, log_probs, log_prob_outside(value))

    def _log_tail(self, value: Tensor, upper: bool) -> Tensor:
        return inverse_gaussian_log_tail(self.loc, self.concentration, value, upper)

    def _mean(self) -> Tensor:
        return self.loc

    def _stddev(self) -> Tensor:
        return self.loc * (self.loc.sqrt() / self.concentration.sqrt())

    def _skewness_and_kurtosis(self) -> tuple[Tensor, Tensor]:
        spread = self.loc / self.concentration
        return 3 * spread.sqrt(), 15 * spread

    def _mode(self) -> Tensor:
        lean = 1.5 * self.loc / self.concentration
        return self.loc / (lean + lean.hypot(torch.ones_like(lean)))

    @in_float64
    def _entropy(self) -> Tensor:
        mean_log = self.loc.log() - mean_log1p_exponential(2 * self.concentration / self.loc)
        return (1 - self.concentration.log() + 3 * mean_log) / 2 + HALF_LOG_TWO_PI


@register_kl(InverseGaussian, InverseGaussian)
def _inverse_gaussian_inverse_gaussian(p: InverseGaussian, q: InverseGaussian) -> Tensor:
    shift = ((p.loc - q.loc) / q.loc).square() * (q.concentration / p.loc)
    return (expm1mx(precise_log_ratio(q.concentration, p.concentration)) + shift) / 2
