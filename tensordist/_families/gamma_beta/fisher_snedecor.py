import math

import torch
from torch import Generator, Size, Tensor
from torch.distributions import constraints

from tensordist._core import Parameter, TensorDistribution, parameter, register_kl
from tensordist._kernels.chunked import in_chunks
from tensordist._kernels.gamma_forms import log_beta_peak, mean_log_ratio
from tensordist._kernels.gamma_log_probs import fisher_log_prob
from tensordist._kernels.gamma_sampler import sample_fisher
from tensordist._kernels.incomplete import log_beta_tail_at_logit
from tensordist._kernels.incomplete_inverse import beta_logit_at_logit, beta_quantile_logit
from tensordist._kernels.precision import in_float64
from tensordist._kernels.ratio_divergences import fisher_divergence


class FisherSnedecor(TensorDistribution):
    """The F distribution: that of (Chi2(df1) / df1) / (Chi2(df2) / df2).

    `deterministic_sample` is the mean where that is finite, and otherwise 1.

    >>> tensordist.FisherSnedecor(2.0, 2.0).survival(3.0)
    tensor(0.2500)
    """

    df1: Parameter = parameter(constraints.positive)
    df2: Parameter = parameter(constraints.positive)
    _support = constraints.positive
    _log_prob_covers_outside = True

    def _halves(self) -> tuple[Tensor, Tensor]:
        return self.df1 / 2, self.df2 / 2

    def _rsample(self, shape: Size, generator: Generator | None) -> Tensor:
        return self._keep_inside(sample_fisher(self.df1, self.df2, shape, generator))

    def _log_prob(self, value: Tensor) -> Tensor:
        return fisher_log_prob(self.df1, self.df2, value)

    def _log_tail(self, value: Tensor, upper: bool) -> Tensor:
        a, b = self._halves()
        return log_beta_tail_at_logit(a, b, value.log() + (a / b).log(), upper=upper)

    @in_float64
    def _icdf(self, value: Tensor) -> Tensor:
        a, b, level = torch.broadcast_tensors(*self._halves(), value)
        return torch.exp(beta_quantile_logit(a, b, level, upper=False) + (b / a).log())

    def _mean(self) -> Tensor:
        exists = self.df2 > 2
        return torch.where(exists, self.df2 / torch.where(exists, self.df2 - 2, 1.0), math.inf)

    def _variance(self) -> Tensor:
        exists = self.df2 > 4
        df2 = torch.where(exists, self.df2, 5.0)
        variance = 2 * (df2 / (df2 - 2)).square() * (1 + (df2 - 2) / self.df1) / (df2 - 4)
        return torch.where(exists, variance, math.inf)

    def _mode(self) -> Tensor:
        # Up to df1 = 2 the density is highest towards 0, which is not in the support.
        return self._keep_inside((self.df1 - 2) / self.df1 * (self.df2 / (self.df2 + 2)))

    def _deterministic_sample(self) -> Tensor:
        return torch.where(self.df2 > 2, self._mean(), 1.0)

    @in_float64
    def _entropy(self) -> Tensor:
        a, b = self._halves()
        of_a, of_b, of_total = mean_log_ratio(torch.stack((a, b, a + b))).unbind()
        mean_fall = a * (of_total - of_a) + b * (of_total - of_b)
        return mean_fall - log_beta_peak(a, b) + (of_a - of_b)

    def _quantile_at_logit(self, logit: Tensor) -> Tensor:
        a, b = self._halves()
        return torch.exp(beta_logit_at_logit(a, b, logit) + (b / a).log())

    def _skewness_and_kurtosis(self) -> tuple[Tensor, Tensor]:
        m, no_third, no_fourth = self.df1, self.df2 <= 6, self.df2 <= 8
        n = self.df2.masked_fill(no_third, 9)
        skewness = (2 * m + n - 2) / (n - 6) * (8 * (n - 4) / (m * (m + n - 2))).sqrt()
        kurtosis = (12 + 1.5 * skewness.square() * (n - 6)) / (n - 8).masked_fill(no_fourth, 1)
        return skewness.masked_fill(no_third, math.nan), kurtosis.masked_fill(no_fourth, math.nan)


@register_kl(FisherSnedecor, FisherSnedecor)
@in_float64
def _fisher_snedecor_fisher_snedecor(p: FisherSnedecor, q: FisherSnedecor) -> Tensor:
    return in_chunks(fisher_divergence, *torch.broadcast_tensors(*p._halves(), *q._halves()), is_wide=True)
