from typing import Any

import torch
from torch import Generator, Size, Tensor
from torch.distributions import constraints
from torch.nn.functional import logsigmoid

from tensordist._core import Parameter, TensorDistribution, parameter, register_kl
from tensordist._core.quantiles import root_of_tail
from tensordist._families.counts._counts import counts_between
from tensordist._kernels import beta_binomial as sums
from tensordist._kernels.clamping import clamp
from tensordist._kernels.count_samplers import sample_binomial
from tensordist._kernels.elementary import safe_sqrt
from tensordist._kernels.gamma_sampler import sample_beta_logit
from tensordist._kernels.precision import in_float64
from tensordist._kernels.row_chunks import in_row_chunks


class BetaBinomial(TensorDistribution):
    """The successes in `total_count` trials that share a probability from `Beta(concentration1, concentration0)`.

    >>> tensordist.BetaBinomial(1.0, 1.0, 9).cdf(torch.tensor([0.0, 4.0]))
    tensor([0.1000, 0.5000])
    """

    concentration1: Parameter = parameter(constraints.positive)
    concentration0: Parameter = parameter(constraints.positive)
    total_count: Parameter = parameter(constraints.nonnegative_integer, default=1)

    @property
    def _support(self) -> Any:
        return constraints.integer_interval(0, self.total_count)

    def _parameters(self) -> tuple[Tensor, Tensor, Tensor]:
        return self.concentration1, self.concentration0, self.total_count

    @in_float64
    def _sample(self, shape: Size, generator: Generator | None) -> Tensor:
        a, b, total = self._parameters()
        return sample_binomial(
            total.expand(shape), sample_beta_logit(a, b, shape, generator).sigmoid(), generator
        )

    def _log_prob(self, value: Tensor) -> Tensor:
        return sums.beta_binomial_log_prob(*self._parameters(), value)

    def _log_tail(self, count: Tensor, upper: bool) -> Tensor:
        logit = in_row_chunks(sums.beta_binomial_cdf_logit, 2 * sums.SUM_POINTS, *self._parameters(), count)
        return logsigmoid(-logit if upper else logit)

    @in_float64
    def _icdf(self, value: Tensor) -> Tensor:
        return super()._icdf(
            value
        )  # The cdf is rounded down, so a level needs no slack for its own rounding.

    def _quantile_at_logit(self, logit: Tensor) -> Tensor:
        return root_of_tail(self, logit)

    def _mean(self) -> Tensor:
        a, b, total = self._parameters()
        return total * (a / (a + b))

    def _variance(self) -> Tensor:
        a, b, total = self._parameters()
        return self._mean() * (b / (a + b)) * ((a + b + total) / (a + b + 1))

    def _stddev(self) -> Tensor:
        return safe_sqrt(self._variance())

    @in_float64
    def _mode(self) -> Tensor:
        a, b, total = self._parameters()
        rise, fall = clamp(a - 1, min=0), clamp(b - 1, min=0)
        is_flat = rise + fall == 0  # Then no count is likelier than the better end.
        share = torch.where(is_flat, a > b, rise / (rise + fall).masked_fill(is_flat, 1))
        return torch.minimum(((total + 1) * share).floor(), total)

    def _skewness_and_kurtosis(self) -> tuple[Tensor, Tensor]:
        a, b, n = self._parameters()
        size, variance = a + b, self._variance()
        product, reach = a / size * (b / size), size + n
        skewness = (b - a) / size * (size + 2 * n) / (size + 2) / variance.sqrt()
        excess = (
            size * (size - 1) + 6 * n * reach - 6 * product * (size**2 + n * reach * (5 + 1 / (size + 1)))
        )
        return skewness, excess / ((size + 2) * (size + 3) * variance)

    @in_float64
    def _entropy(self) -> Tensor:
        return in_row_chunks(sums.beta_binomial_entropy, sums.SUM_POINTS, *self._parameters())

    def _enumerate_support(self) -> Tensor:
        return counts_between(self, torch.zeros_like(self.total_count), self.total_count, "total_count")


@register_kl(BetaBinomial, BetaBinomial)
@in_float64
def _beta_binomial_beta_binomial(p: BetaBinomial, q: BetaBinomial) -> Tensor:
    return in_row_chunks(
        sums.beta_binomial_divergence, 2 * sums.SUM_POINTS, *p._parameters(), *q._parameters()
    )
