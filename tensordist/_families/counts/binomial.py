import math
from typing import Any

import torch
from torch import Generator, Size, Tensor
from torch.distributions import constraints

from tensordist._core import Parameter, parameter, register_kl
from tensordist._families._trials import Trials, probs_parameter, trial_divergence
from tensordist._families.counts._counts import is_plain_float32, unless_counts_agree
from tensordist._kernels.binomial_sampler import sample_binomial
from tensordist._kernels.chunked import in_chunks
from tensordist._kernels.count_masses import binomial_log_mass
from tensordist._kernels.count_quantiles import binomial_log_tail, count_quantile
from tensordist._kernels.count_scores import binomial_score
from tensordist._kernels.count_sums import count_entropy, count_rule, summed_divergence
from tensordist._kernels.log_probabilities import weighted_log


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

    def _sample(self, shape: Size, generator: Generator | None) -> Tensor:
        # In float32 a probability near 1 rounds to 1, though a large count would still see failures.
        total, success = self.total_count.double().expand(shape), self._success(wide=True).expand(shape)
        return sample_binomial(total, success, generator).to(self.dtype)

    def _log_prob(self, value: Tensor) -> Tensor:
        if is_plain_float32(value) and not self.total_count.requires_grad:
            return binomial_score(value, self.total_count, *self._given())
        count, logs = value.double(), (self._log_success(wide=True), self._log_failure(wide=True))
        return binomial_log_mass(count, self.total_count - count, *logs, self._given_chances()).to(
            value.dtype
        )

    def _log_tail(self, count: Tensor, upper: bool) -> Tensor:
        return binomial_log_tail(count, self.total_count.double(), self._log_odds(wide=True), upper=upper)

    def _icdf(self, value: Tensor) -> Tensor:
        return count_quantile("binomial", value, self.total_count.double(), self._log_odds(wide=True))

    def _mean(self) -> Tensor:
        return self.total_count * self._success()

    def _variance(self) -> Tensor:
        return self._mean() * self._failure()

    def _stddev(self) -> Tensor:
        return self.total_count.sqrt() * self._trial_stddev()

    def _mode(self) -> Tensor:
        total = self.total_count.double()
        return torch.minimum(((total + 1) * self._success(wide=True)).floor(), total).to(self.dtype)

    def _entropy(self) -> Tensor:
        total, success, failure = self.total_count.double(), self._success(True), self._failure(True)
        parameters = (total, *self._log_chances(rarer_fails=success > failure))
        return count_entropy(_masses, parameters, total * success * failure, failure - success).to(self.dtype)

    def _log_chances(self, rarer_fails: Tensor) -> tuple[Tensor, Tensor]:
        """The log chances of the rarer outcome and of the other one."""
        success, failure = self._log_success(wide=True), self._log_failure(wide=True)
        return torch.where(rarer_fails, failure, success), torch.where(rarer_fails, success, failure)

    def _enumerate_support(self) -> Tensor:
        total = self.total_count
        if total.min() != total.max():
            raise self._lacks("list of values for unequal total_count", "log_prob over a range of counts")
        return torch.arange(int(total.max()) + 1, dtype=total.dtype, device=total.device)


def _log_mass(count: Tensor, total: Tensor, log_chance: Tensor, log_other: Tensor) -> Tensor:
    """At the nodes of a sum, which may lie past the total."""
    total, log_chance, log_other = total[..., None], log_chance[..., None], log_other[..., None]
    mass = binomial_log_mass(count, (total - count).clamp(min=0), log_chance, log_other)
    # Where 0 is nearly certain, the entropy needs every digit of how nearly.
    return torch.where(count == 0, weighted_log(total, log_other), mass).masked_fill(count > total, -math.inf)


def _masses(total: Tensor, log_rare: Tensor, log_common: Tensor) -> tuple[Tensor, Tensor]:
    counts, weights = count_rule(total * log_rare.exp())
    return weights, _log_mass(counts, total, log_rare, log_common)


def _unequal_divergence(
    p_total: Tensor,
    p_rare: Tensor,
    p_common: Tensor,
    q_total: Tensor,
    q_rare: Tensor,
    q_common: Tensor,
    shift: Tensor,
) -> Tensor:
    counts, weights = count_rule(p_total * p_rare.exp())
    q_counts = counts + shift[..., None]
    log_q = _log_mass(q_counts.clamp(min=0), q_total, q_rare, q_common).masked_fill(q_counts < 0, -math.inf)
    return summed_divergence(weights, _log_mass(counts, p_total, p_rare, p_common), log_q)


@register_kl(Binomial, Binomial)
def _binomial_binomial(p: Binomial, q: Binomial) -> Tensor:
    p_total, q_total = p.total_count.double(), q.total_count.double()

    def summed() -> Tensor:
        fails = p._log_odds() > 0
        # With the same successes, q has this many more failures.
        shift = torch.where(fails, q_total - p_total, 0.0)
        arguments = (p_total, *p._log_chances(fails), q_total, *q._log_chances(fails), shift)
        overshoots = (p_total > q_total) & (p._log_odds() > -math.inf)
        return in_chunks(_unequal_divergence, *arguments).masked_fill(overshoots, math.inf)

    closed_form = -weighted_log(p_total, -trial_divergence(p, q))
    return unless_counts_agree(p.total_count, q.total_count, closed_form, summed).to(p.dtype)
