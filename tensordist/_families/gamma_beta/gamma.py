import torch
from torch import Generator, Size, Tensor
from torch.distributions import constraints

from tensordist._core import Parameter, TensorDistribution, parameter, register_kl
from tensordist._kernels.broadcast import compact
from tensordist._kernels.clamping import clamp
from tensordist._kernels.estimates import gamma_estimates
from tensordist._kernels.gamma_forms import gamma_divergence, log_peak, log_student_peak, mean_log_ratio
from tensordist._kernels.gamma_log_probs import gamma_log_prob
from tensordist._kernels.gamma_sampler import sample_gamma
from tensordist._kernels.incomplete_inverse import gamma_log_ratio_at_logit
from tensordist._kernels.precision import in_float64
from tensordist._kernels.regularised import gammaincinv, log_gammainc, log_gammaincc


class Gamma(TensorDistribution):
    """The density rate**concentration * x**(concentration - 1) * exp(-rate * x) / Γ(concentration).

    >>> tensordist.Gamma(2.0, 1.0).icdf(0.5)
    tensor(1.6783)
    """

    concentration: Parameter = parameter(constraints.positive)
    rate: Parameter = parameter(constraints.positive)
    _support = constraints.nonnegative
    _log_prob_covers_outside = True

    def _rsample(self, shape: Size, generator: Generator | None) -> Tensor:
        return self._keep_inside(sample_gamma(self.concentration, self.rate, shape, generator))

    def _log_prob(self, value: Tensor) -> Tensor:
        return gamma_log_prob(self.concentration, self.rate, value)

    def _log_tail(self, value: Tensor, upper: bool) -> Tensor:
        return (log_gammaincc if upper else log_gammainc)(self.concentration, value * self.rate)

    @in_float64
    def _icdf(self, value: Tensor) -> Tensor:
        return gammaincinv(self.concentration, value) / self.rate

    def _mean(self) -> Tensor:
        return self.concentration / self.rate

    def _mode(self) -> Tensor:
        return clamp(self.concentration - 1, min=0) / self.rate

    def _stddev(self) -> Tensor:
        return self.concentration.sqrt() / self.rate

    def _variance(self) -> Tensor:
        return self._mean() / self.rate

    @in_float64
    def _entropy(self) -> Tensor:
        a = compact(self.concentration)
        return a.log() - log_peak(a) - (a - 1) * mean_log_ratio(a) - self.rate.log()

    def _quantile_at_logit(self, logit: Tensor) -> Tensor:
        return self._mean() * gamma_log_ratio_at_logit(self.concentration, logit).exp()

    def _skewness_and_kurtosis(self) -> tuple[Tensor, Tensor]:
        return 2 * self.concentration.rsqrt(), 6 / self.concentration

    def _ranked_probability_score(self, value: Tensor) -> Tensor:
        a, is_positive = self.concentration, value > 0
        side = self.cdf(value) - self.survival(value)
        inside = torch.where(is_positive, value, self._mean().detach())
        moment = (self._log_prob(inside) + inside.log()).exp().masked_fill(~is_positive, 0)
        half_gap = (2 * a).sqrt() * log_student_peak(a).exp()
        return (value - self._mean()) * side + (2 * moment - half_gap) / self.rate

    def _maximum_likelihood(self, data: Tensor, weights: Tensor, free: set[str]) -> dict[str, Tensor]:
        return gamma_estimates(data, weights, self.concentration, free)


@register_kl(Gamma, Gamma)
@in_float64
def _gamma_gamma(p: Gamma, q: Gamma) -> Tensor:
    log_rate_ratio = (q.rate / p.rate).log()
    return gamma_divergence(compact(p.concentration), compact(q.concentration), log_rate_ratio)
