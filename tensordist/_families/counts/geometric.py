import math

import torch
from torch import Generator, Size, Tensor
from torch.distributions import constraints
from torch.nn.functional import logsigmoid

from containers import needs_gradient
from tensordist._core import Parameter, parameter, register_kl
from tensordist._families._trials import Trials, probs_parameter
from tensordist._kernels.clamping import clamp
from tensordist._kernels.count_quantiles import count_quantile, geometric_log_tail
from tensordist._kernels.estimates import weighted_mean
from tensordist._kernels.log_probabilities import outcome_divergence, outcome_entropy, weighted_log
from tensordist._kernels.near_zero import expm1mx
from tensordist._kernels.precision import in_float64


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
        if needs_gradient(self._given()[0]):
            return self._with_infinite_slopes(self._differentiable_log_prob(value))
        return weighted_log(value, self._log_failure()) + self._log_success()

    @in_float64
    def _differentiable_log_prob(self, value: Tensor) -> Tensor:
        # A huge wait times a slope that has underflowed would be inf * 0 in the gradient.
        given, is_logit = self._given()
        log_failure = (
            logsigmoid(-torch.threshold(given, -740, -math.inf)) if is_logit else self._log_failure()
        )
        return weighted_log(value, log_failure) + self._log_success()

    def _log_tail(self, count: Tensor, upper: bool) -> Tensor:
        return geometric_log_tail(count, self._log_failure(), upper=upper)

    def _icdf(self, value: Tensor) -> Tensor:
        return self._quantile(value, value.dtype)

    @in_float64
    def _quantile(self, level: Tensor, dtype: torch.dtype) -> Tensor:
        return count_quantile("geometric", level.to(dtype), self._log_failure())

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

    @in_float64
    def _entropy(self) -> Tensor:
        log_success = self._log_success()
        # The first term is within rounding of 1 long before its numerator and denominator underflow.
        ratio = outcome_entropy(self._log_failure()) / clamp(log_success, min=-50).exp()
        return ratio.masked_fill(log_success < -40, 1) - log_success

    def _quantile_at_logit(self, logit: Tensor) -> Tensor:
        return count_quantile("geometric", logit, self._log_failure(), logit=True)

    def _skewness_and_kurtosis(self) -> tuple[Tensor, Tensor]:
        failure = self._failure()
        return (1 + failure) / failure.sqrt(), 6 + self._success().square() / failure

    def _ranked_probability_score(self, value: Tensor) -> Tensor:
        # The sums of the survival below the value, and of its square over all counts, are geometric series.
        success, failure, distance = self._success(), self._failure(), clamp(value, min=0)
        whole = distance.detach().floor()
        log_left = weighted_log(whole, self._log_failure())
        passed = failure * ((distance - whole) * log_left.exp() - log_left.expm1() / success)
        return value.abs() - 2 * passed + failure.square() / (success * (1 + failure))

    def _maximum_likelihood(self, data: Tensor, weights: Tensor, free: set[str]) -> dict[str, Tensor]:
        return {"logits": -weighted_mean(data, weights).log()}


@register_kl(Geometric, Geometric)
@in_float64
def _geometric_geometric(p: Geometric, q: Geometric) -> Tensor:
    # The KL of a trial times the mean number of trials, which cancels in the first term before it overflows.
    log_success = p._log_success()
    last = expm1mx(q._log_success() - log_success)
    failures = q._with_slope_at_ends(outcome_divergence(p._log_failure(), q._log_failure()))
    return last + failures / clamp(log_success, min=-700).exp()
