import torch
from torch import Generator, Size, Tensor
from torch.distributions import constraints

from tensordist._core import Parameter, log_prob_outside, parameter, register_kl
from tensordist._families.elementary._base import TransformedInTorch
from tensordist._kernels.broadcast import compact
from tensordist._kernels.chunked import in_chunks
from tensordist._kernels.elementary import EULER_GAMMA, log1mexp
from tensordist._kernels.elementary_integrals import log_moment_ratio, mean_log_power_gap
from tensordist._kernels.log_hazard import log_cdf_at_log_hazard, log_hazard_at_log_cdf, log_hazard_at_logit
from tensordist._kernels.log_probabilities import log_power_of_zero
from tensordist._kernels.near_zero import expm1mx, precise_log_ratio
from tensordist._kernels.precision import in_float64
from tensordist._kernels.stirling import log_beta


class Kumaraswamy(TransformedInTorch):
    """The distribution on [0, 1] whose survival function is (1 - x**concentration1)**concentration0.

    `rsample_and_log_prob` evaluates samples before they are rounded, so it is exact where a small concentration
    puts them closer to an end than a float can be.

    >>> tensordist.Kumaraswamy(2.0, 2.0).survival(0.5)
    tensor(0.5625)
    """

    concentration1: Parameter = parameter(constraints.positive)
    concentration0: Parameter = parameter(constraints.positive)
    _support = constraints.unit_interval
    _log_prob_covers_outside = True

    def _sample_logs(self, shape: Size, generator: Generator | None) -> tuple[Tensor, Tensor]:
        """log(x) and log(1 - x**concentration1)."""
        log_complement = self._open_uniform(shape, generator).log() / self.concentration0
        return log1mexp(log_complement) / self.concentration1, log_complement

    def _rsample(self, shape: Size, generator: Generator | None) -> Tensor:
        return self._keep_inside(self._sample_logs(shape, generator)[0].exp())

    def _rsample_and_log_prob(self, shape: Size, generator: Generator | None) -> tuple[Tensor, Tensor]:
        a, b = compact(self.concentration1), compact(self.concentration0)
        log_samples, log_complement = self._sample_logs(shape, generator)
        log_probs = torch.addcmul((a - 1) * log_samples, b - 1, log_complement) + (a.log() + b.log())
        return self._keep_inside(log_samples.exp()), log_probs

    def _log_prob(self, value: Tensor) -> Tensor:
        a, b = compact(self.concentration1), compact(self.concentration0)
        inside = (value > 0) & (value < 1)
        log_value = torch.where(inside, value, 0.5).log()
        kernel = torch.addcmul((a - 1) * log_value, b - 1, log1mexp(self.concentration1 * log_value))
        upper_edge = torch.where(value == 1, log_power_of_zero(b - 1), log_prob_outside(value))
        edge = torch.where(value == 0, log_power_of_zero(a - 1), upper_edge)
        return torch.where(inside, kernel, edge) + (a.log() + b.log())

    def _log_cdf(self, value: Tensor) -> Tensor:
        log_hazard = self.concentration0.log() + log_hazard_at_log_cdf(self.concentration1 * value.log())
        return log_cdf_at_log_hazard(log_hazard)

    def _log_survival(self, value: Tensor) -> Tensor:
        return self.concentration0 * log1mexp(self.concentration1 * value.log())

    def _icdf(self, value: Tensor) -> Tensor:
        log_hazard = torch.log(-torch.log1p(-value)) - self.concentration0.log()
        return torch.exp(log_cdf_at_log_hazard(log_hazard) / self.concentration1)

    def _log_mean(self) -> Tensor:
        return self.concentration0.log() + log_beta(1 + self.concentration1.reciprocal(), self.concentration0)

    @in_float64
    def _mean(self) -> Tensor:
        return self._log_mean().exp()

    @in_float64
    def _stddev(self) -> Tensor:
        spread = in_chunks(log_moment_ratio, self.concentration1.reciprocal(), self.concentration0)
        return torch.exp(self._log_mean() + spread / 2) * (-torch.expm1(-spread)).sqrt()

    def _mode(self) -> Tensor:
        peaked = (self.concentration1 > 1) & (self.concentration0 > 1)
        a, b = torch.where(peaked, self.concentration1, 2.0), torch.where(peaked, self.concentration0, 2.0)
        higher_end = (self.concentration1 > self.concentration0).to(a.dtype)
        return torch.where(peaked, torch.exp(-torch.log1p(a / (a - 1) * (b - 1)) / a), higher_end)

    def _mean_log(self) -> Tensor:
        """The mean of log(x)."""
        return -(torch.digamma(self.concentration0 + 1) + EULER_GAMMA) / self.concentration1

    @in_float64
    def _entropy(self) -> Tensor:
        a, b = self.concentration1, self.concentration0
        return (b - 1) / b - (a - 1) * self._mean_log() - a.log() - b.log()

    def _quantile_at_logit(self, logit: Tensor) -> Tensor:
        log_hazard = log_hazard_at_logit(logit) - self.concentration0.log()
        return torch.exp(log_cdf_at_log_hazard(log_hazard) / self.concentration1)


@register_kl(Kumaraswamy, Kumaraswamy)
@in_float64
def _kumaraswamy_kumaraswamy(p: Kumaraswamy, q: Kumaraswamy) -> Tensor:
    gap = in_chunks(mean_log_power_gap, q.concentration1 / p.concentration1, p.concentration0, is_wide=True)
    return (
        expm1mx(precise_log_ratio(q.concentration0, p.concentration0))
        + precise_log_ratio(p.concentration1, q.concentration1)
        + (p.concentration1 - q.concentration1) * p._mean_log()
        - (q.concentration0 - 1) * gap
    )
