import math

import torch
from torch import Generator, Size, Tensor
from torch.distributions import constraints
from torch.nn.functional import logsigmoid

from containers import needs_gradient
from tensordist._core import Parameter, parameter, register_kl
from tensordist._families._trials import Trials, probs_parameter
from tensordist._kernels.count_quantiles import count_quantile, geometric_log_cdf
from tensordist._kernels.log_probabilities import (
    log_complement,
    log_of,
    outcome_divergence,
    outcome_entropy,
    weighted_log,
)
from tensordist._kernels.near_zero import expm1mx


class Geometric(Trials):
    """The number of failures before the first success: the mass (1 - p)**k p at k = 0, 1, 2, ...

    SciPy's `geom` counts the success too.

    >>> tensordist.Geometric(0.5).cdf(2.0)
    tensor(0.8750)
    """

    probs: Parameter = probs_parameter()
    logits: Parameter = parameter(constraints.real, default=None)
    _support = constraints.nonnegative_integer

    def _check_values(self) -> None:
        super()._check_values()
        given, is_logit = self._given()
        least = -torch.inf if is_logit else 0.0
        self._require(given > least, "logits" if is_logit else "probs", constraints.greater_than(least))

    def _sample(self, shape: Size, generator: Generator | None) -> Tensor:
        waits = self._uniform(shape, generator).neg_().log1p_() / self._log_failure()
        return waits.abs_().floor_().nan_to_num_(0.0)  # A wait that overflows becomes the largest float.

    def _log_prob(self, value: Tensor) -> Tensor:
        given, is_logit = self._given()
        if not needs_gradient(given):
            return weighted_log(value, self._log_failure()) + self._log_success()
        # A huge wait times a slope that has underflowed would be inf * 0 in the gradient.
        wide = given.double()
        if is_logit:
            log_success, log_failure = logsigmoid(wide), logsigmoid(-torch.threshold(wide, -740, -math.inf))
        else:
            log_success, log_failure = log_of(wide), log_complement(wide)
        return (weighted_log(value.double(), log_failure) + log_success).to(value.dtype)

    def _log_tail(self, count: Tensor, upper: bool) -> Tensor:
        log_failure = self._log_failure(wide=True)
        return weighted_log(count + 1, log_failure) if upper else geometric_log_cdf(count, log_failure)

    def _icdf(self, value: Tensor) -> Tensor:
        return count_quantile("geometric", value, self._log_failure(wide=True))

    def _mean(self) -> Tensor:
        given, is_logit = self._given()
        return (-given).exp() if is_logit else (1 - given) / given

    def _variance(self) -> Tensor:
        mean = self._mean()
        return mean * (1 + mean)

    def _stddev(self) -> Tensor:
        return (-0.5 * (self._log_odds() + self._log_success())).exp()

    def _mode(self) -> Tensor:
        return self._flat(torch.zeros_like(self._reference()))

    def _entropy(self) -> Tensor:
        log_success = self._log_success(wide=True)
        # The first term is within rounding of 1 long before its numerator and denominator underflow.
        ratio = outcome_entropy(self._log_failure(wide=True)) / log_success.clamp(min=-50).exp()
        return (ratio.masked_fill(log_success < -40, 1) - log_success).to(self.dtype)


@register_kl(Geometric, Geometric)
def _geometric_geometric(p: Geometric, q: Geometric) -> Tensor:
    # The KL of a trial times the mean number of trials, which cancels in the first term before it overflows.
    log_success = p._log_success(wide=True)
    last = expm1mx(q._log_success(wide=True) - log_success)
    failures = outcome_divergence(p._log_failure(wide=True), q._log_failure(wide=True))
    return (last + failures / log_success.clamp(min=-700).exp()).to(p.dtype)
