import torch
from torch import Generator, Size, Tensor
from torch.distributions import constraints

from tensordist._core import Parameter, parameter, register_kl
from tensordist._families._trials import Trials, probs_parameter, trial_divergence
from tensordist._families.counts._counts import unless_counts_agree
from tensordist._kernels.chunked import in_chunks
from tensordist._kernels.clamping import clamp
from tensordist._kernels.count_log_probs import log_prob_of_wait, negative_binomial_log_prob
from tensordist._kernels.count_quantiles import count_quantile, negative_binomial_log_tail
from tensordist._kernels.count_samplers import sample_poisson
from tensordist._kernels.count_sums import count_entropy, count_rule, summed_divergence
from tensordist._kernels.elementary import ONE, log_add_exp, safe_log
from tensordist._kernels.estimates import weighted_mean
from tensordist._kernels.log_probabilities import weighted_log, with_infinite_slope
from tensordist._kernels.precision import in_float64


class NegativeBinomial(Trials):
    """The number of successes before r = `total_count` failures: the mass C(k + r - 1, k) p**k (1 - p)**r.

    r need not be whole. SciPy's `nbinom` takes 1 - p.

    >>> tensordist.NegativeBinomial(3.0, 0.75).median
    tensor(8.)
    """

    total_count: Parameter = parameter(constraints.nonnegative)
    probs: Parameter = probs_parameter(constraints.half_open_interval(0.0, 1.0))
    logits: Parameter = parameter(constraints.real, default=None)
    _support = constraints.nonnegative_integer

    def _check_values(self) -> None:
        super()._check_values()
        if "logits" in self._data:
            self._require(self.logits < torch.inf, "logits", "LessThan(upper_bound=inf)")

    def _odds(self) -> Tensor:
        given, is_logit = self._given()
        return given.exp() if is_logit else given / (ONE.like(given) - given)

    def _sample(self, shape: Size, generator: Generator | None) -> Tensor:
        gamma = torch._standard_gamma(self.total_count.expand(shape), generator)
        # torch's samples stop at the smallest normal float, which huge odds would turn into counts.
        rate = (gamma - torch.finfo(gamma.dtype).tiny) * self._odds()
        return sample_poisson(rate.nan_to_num_(0.0), generator)

    def _log_prob(self, value: Tensor) -> Tensor:
        given, is_logit = self._given()
        log_probs = negative_binomial_log_prob(self.total_count, given, value, is_logit)
        return with_infinite_slope(self._with_infinite_slopes(log_probs), self.total_count)

    def _count_and_logs(self) -> tuple[Tensor, Tensor, Tensor]:
        given, is_logit = self._given()
        # A large count would magnify the rounding in the second derivative of torch's logsigmoid.
        log_failure = -log_add_exp(given, torch.zeros_like(given)) if is_logit else self._log_failure()
        return self.total_count, self._log_success(), log_failure

    def _log_tail(self, count: Tensor, upper: bool) -> Tensor:
        return negative_binomial_log_tail(count, self.total_count, self._log_odds(), upper=upper)

    def _icdf(self, value: Tensor) -> Tensor:
        return self._quantile(value, value.dtype)

    @in_float64
    def _quantile(self, level: Tensor, dtype: torch.dtype) -> Tensor:
        return count_quantile("negative_binomial", level.to(dtype), self.total_count, self._log_odds())

    @in_float64
    def _mean(self) -> Tensor:
        return self.total_count * self._odds()

    @in_float64
    def _variance(self) -> Tensor:
        odds = self._odds()
        return self.total_count * odds * (1 + odds)

    @in_float64
    def _stddev(self) -> Tensor:
        log_variance = safe_log(self.total_count) + self._log_odds() - self._log_failure()
        return (0.5 * log_variance).exp()

    @in_float64
    def _mode(self) -> Tensor:
        return clamp((self.total_count - 1) * self._odds(), min=0).floor()

    @in_float64
    def _entropy(self) -> Tensor:
        odds = self._odds()
        variance = self.total_count * odds * (1 + odds)
        return count_entropy(_masses, self._count_and_logs(), variance, 1 + 2 * odds)

    def _quantile_at_logit(self, logit: Tensor) -> Tensor:
        return count_quantile("negative_binomial", logit, self.total_count, self._log_odds(), logit=True)

    def _skewness_and_kurtosis(self) -> tuple[Tensor, Tensor]:
        success = self._success()
        skewness = (1 + success) / (self.total_count * success).sqrt()
        return skewness, (6 + self._failure().square() / success) / self.total_count

    def _maximum_likelihood(self, data: Tensor, weights: Tensor, free: set[str]) -> dict[str, Tensor]:
        return (
            {"logits": (weighted_mean(data, weights) / self.total_count).log()} if free == {"logits"} else {}
        )


def _rule(total: Tensor, log_success: Tensor, log_failure: Tensor) -> tuple[Tensor, Tensor]:
    return count_rule(total * (log_success - log_failure).exp(), (-log_failure).exp())


def _log_prob_at_nodes(count: Tensor, *parameters: Tensor) -> Tensor:
    total, log_success, log_failure = (x[..., None] for x in parameters)
    return log_prob_of_wait(count, total, log_success, log_failure)


def _masses(*parameters: Tensor) -> tuple[Tensor, Tensor]:
    counts, weights = _rule(*parameters)
    return weights, _log_prob_at_nodes(counts, *parameters)


def _unequal_divergence(*parameters: Tensor) -> Tensor:
    p, q = parameters[:3], parameters[3:]
    counts, weights = _rule(*p)
    return summed_divergence(weights, _log_prob_at_nodes(counts, *p), _log_prob_at_nodes(counts, *q))


@register_kl(NegativeBinomial, NegativeBinomial)
@in_float64
def _negative_binomial_negative_binomial(p: NegativeBinomial, q: NegativeBinomial) -> Tensor:
    def summed() -> Tensor:
        return in_chunks(_unequal_divergence, *p._count_and_logs(), *q._count_and_logs(), is_wide=True)

    mean_trials = p.total_count * (1 + p._odds())
    closed_form = -weighted_log(mean_trials, -trial_divergence(p, q))
    return unless_counts_agree(p.total_count, q.total_count, closed_form, summed)
