import math
from typing import Any

import torch
from torch import Generator, Size, Tensor
from torch.distributions import constraints

from tensordist._core import Parameter, parameter, register_kl
from tensordist._families._trials import Trials, probs_parameter, trial_divergence
from tensordist._families.counts._counts import counts_between, unless_counts_agree
from tensordist._kernels.chunked import in_chunks
from tensordist._kernels.clamping import clamp
from tensordist._kernels.count_log_probs import binomial_log_prob, log_prob_of_trials
from tensordist._kernels.count_quantiles import binomial_log_tail, count_quantile
from tensordist._kernels.count_samplers import sample_binomial
from tensordist._kernels.count_sums import (
    FEW_TRIALS,
    count_entropy,
    count_rule,
    few_trials_entropy,
    summed_divergence,
)
from tensordist._kernels.estimates import weighted_mean
from tensordist._kernels.log_probabilities import weighted_log
from tensordist._kernels.precision import in_float64
from tensordist._kernels.row_chunks import may_occur


class Binomial(Trials):
    """The number of successes in n = `total_count` trials: the mass C(n, k) p**k (1 - p)**(n - k).

    >>> tensordist.Binomial(1e7, 0.5).log_prob(5e6)
    tensor(-8.2848)
    """

    total_count: Parameter = parameter(constraints.nonnegative_integer, default=1)
    probs: Parameter = probs_parameter()
    logits: Parameter = parameter(constraints.real, default=None)

    @property
    def _support(self) -> Any:
        return constraints.integer_interval(0, self.total_count)

    @in_float64
    def _sample(self, shape: Size, generator: Generator | None) -> Tensor:
        # In float32 a probability near 1 rounds to 1, though a large count would still see failures.
        total, success = self.total_count.expand(shape), self._success().expand(shape)
        return sample_binomial(total, success, generator)

    def _log_prob(self, value: Tensor) -> Tensor:
        given, is_logit = self._given()
        return self._with_infinite_slopes(binomial_log_prob(self.total_count, given, value, is_logit))

    def _log_tail(self, count: Tensor, upper: bool) -> Tensor:
        return binomial_log_tail(count, self.total_count, self._log_odds(), upper=upper)

    def _icdf(self, value: Tensor) -> Tensor:
        return self._quantile(value, value.dtype)

    @in_float64
    def _quantile(self, level: Tensor, dtype: torch.dtype) -> Tensor:
        return count_quantile("binomial", level.to(dtype), self.total_count, self._log_odds())

    def _mean(self) -> Tensor:
        return self.total_count * self._success()

    def _variance(self) -> Tensor:
        return self._mean() * self._failure()

    def _stddev(self) -> Tensor:
        return self.total_count.sqrt() * self._trial_stddev()

    @in_float64
    def _mode(self) -> Tensor:
        total = self.total_count
        return torch.minimum(((total + 1) * self._success()).floor(), total)

    @in_float64
    def _entropy(self) -> Tensor:
        total, success, failure = self.total_count, self._success(), self._failure()
        logs = self._outcome_log_probs(rarer_fails=success > failure)
        are_few = (total >= 0) & (total <= FEW_TRIALS)
        of_few = few_trials_entropy(torch.where(are_few, total, 0.0), *logs)
        if not may_occur(~are_few):
            return of_few
        of_many = count_entropy(_masses, (total, *logs), total * success * failure, failure - success)
        return torch.where(are_few, of_few, of_many)

    def _outcome_log_probs(self, rarer_fails: Tensor) -> tuple[Tensor, Tensor]:
        """The log-probabilities of the rarer outcome and of the other one."""
        success, failure = self._log_success(), self._log_failure()
        return torch.where(rarer_fails, failure, success), torch.where(rarer_fails, success, failure)

    def _enumerate_support(self) -> Tensor:
        return counts_between(self, torch.zeros_like(self.total_count), self.total_count, "total_count")

    def _quantile_at_logit(self, logit: Tensor) -> Tensor:
        return count_quantile("binomial", logit, self.total_count, self._log_odds(), logit=True)

    def _skewness_and_kurtosis(self) -> tuple[Tensor, Tensor]:
        variance = self._variance()
        return (self._failure() - self._success()) / variance.sqrt(), 1 / variance - 6 / self.total_count

    def _maximum_likelihood(self, data: Tensor, weights: Tensor, free: set[str]) -> dict[str, Tensor]:
        failures = weighted_mean(self.total_count - data, weights)
        return {
            "logits": (weighted_mean(data, weights) / failures).log().masked_fill(self.total_count == 0, 0)
        }


def _log_prob_at_nodes(count: Tensor, total: Tensor, log_rare: Tensor, log_common: Tensor) -> Tensor:
    """At the nodes of a sum, which may lie past the total."""
    total, log_rare, log_common = total[..., None], log_rare[..., None], log_common[..., None]
    log_probs = log_prob_of_trials(count, clamp(total - count, min=0), log_rare, log_common)
    return log_probs.masked_fill(count > total, -math.inf)


def _masses(total: Tensor, log_rare: Tensor, log_common: Tensor) -> tuple[Tensor, Tensor]:
    counts, weights = count_rule(total * log_rare.exp(), last=total)
    return weights, _log_prob_at_nodes(counts, total, log_rare, log_common)


def _unequal_divergence(
    p_total: Tensor,
    p_rare: Tensor,
    p_common: Tensor,
    q_total: Tensor,
    q_rare: Tensor,
    q_common: Tensor,
    shift: Tensor,
) -> Tensor:
    counts, weights = count_rule(p_total * p_rare.exp(), last=p_total)
    q_counts = counts + shift[..., None]
    log_q = _log_prob_at_nodes(clamp(q_counts, min=0), q_total, q_rare, q_common).masked_fill(
        q_counts < 0, -math.inf
    )
    return summed_divergence(weights, _log_prob_at_nodes(counts, p_total, p_rare, p_common), log_q)


@register_kl(Binomial, Binomial)
@in_float64
def _binomial_binomial(p: Binomial, q: Binomial) -> Tensor:
    p_total, q_total = p.total_count, q.total_count

    def summed() -> Tensor:
        fails = p._log_odds() > 0
        # With the same successes, q has this many more failures.
        shift = torch.where(fails, q_total - p_total, 0.0)
        arguments = (p_total, *p._outcome_log_probs(fails), q_total, *q._outcome_log_probs(fails), shift)
        overshoots = (p_total > q_total) & (p._log_odds() > -math.inf)
        return in_chunks(_unequal_divergence, *arguments, is_wide=True).masked_fill(overshoots, math.inf)

    closed_form = -weighted_log(p_total, -trial_divergence(p, q))
    return unless_counts_agree(p.total_count, q.total_count, closed_form, summed)
