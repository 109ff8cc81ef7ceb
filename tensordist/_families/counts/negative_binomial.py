import torch
from torch import Generator, Size, Tensor
from torch.distributions import constraints

from tensordist._core import Parameter, parameter, register_kl
from tensordist._families._trials import Trials, probs_parameter, trial_divergence
from tensordist._families.counts._counts import is_plain_float32, sample_poisson, unless_counts_agree
from tensordist._kernels.chunked import in_chunks
from tensordist._kernels.count_masses import negative_binomial_log_mass
from tensordist._kernels.count_quantiles import count_quantile, negative_binomial_log_tail
from tensordist._kernels.count_scores import negative_binomial_score
from tensordist._kernels.count_sums import count_entropy, count_rule, summed_divergence
from tensordist._kernels.elementary import Constant, safe_log
from tensordist._kernels.log_probabilities import weighted_log

_ONE = Constant(1.0)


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

    def _odds(self, wide: bool = False) -> Tensor:
        given, is_logit = self._given(wide)
        return given.exp() if is_logit else given / (_ONE.like(given) - given)

    def _sample(self, shape: Size, generator: Generator | None) -> Tensor:
        gamma = torch._standard_gamma(self.total_count.expand(shape), generator)
        # torch's draws stop at the smallest normal float, which huge odds would turn into counts.
        rate = (gamma - torch.finfo(gamma.dtype).tiny) * self._odds()
        return sample_poisson(rate.nan_to_num_(0.0), generator)

    def _log_prob(self, value: Tensor) -> Tensor:
        if is_plain_float32(value):
            return negative_binomial_score(value, self.total_count, *self._given())
        scores = negative_binomial_log_mass(value.double(), *self._wide_parameters(), self._given_chances())
        return scores.to(value.dtype)

    def _wide_parameters(self) -> tuple[Tensor, Tensor, Tensor]:
        return self.total_count.double(), self._log_success(wide=True), self._log_failure(wide=True)

    def _log_tail(self, count: Tensor, upper: bool) -> Tensor:
        return negative_binomial_log_tail(count, self.total_count.double(), self._log_odds(True), upper=upper)

    def _icdf(self, value: Tensor) -> Tensor:
        return count_quantile("negative_binomial", value, self.total_count.double(), self._log_odds(True))

    def _mean(self) -> Tensor:
        return (self.total_count * self._odds(wide=True)).to(self.dtype)

    def _variance(self) -> Tensor:
        odds = self._odds(wide=True)
        return (self.total_count * odds * (1 + odds)).to(self.dtype)

    def _stddev(self) -> Tensor:
        log_variance = safe_log(self.total_count.double()) + self._log_odds(True) - self._log_failure(True)
        return (0.5 * log_variance).exp().to(self.dtype)

    def _mode(self) -> Tensor:
        return ((self.total_count.double() - 1) * self._odds(wide=True)).clamp(min=0).floor().to(self.dtype)

    def _entropy(self) -> Tensor:
        odds = self._odds(wide=True)
        variance = self.total_count * odds * (1 + odds)
        return count_entropy(_masses, self._wide_parameters(), variance, 1 + 2 * odds).to(self.dtype)


def _rule(total: Tensor, log_success: Tensor, log_failure: Tensor) -> tuple[Tensor, Tensor]:
    return count_rule(total * (log_success - log_failure).exp(), (-log_failure).exp())


def _log_mass(count: Tensor, total: Tensor, log_success: Tensor, log_failure: Tensor) -> Tensor:
    total, log_success, log_failure = total[..., None], log_success[..., None], log_failure[..., None]
    mass = negative_binomial_log_mass(count, total, log_success, log_failure)
    # Where 0 is nearly certain, the entropy needs every digit of how nearly.
    return torch.where(count == 0, total * log_failure, mass)


def _masses(*parameters: Tensor) -> tuple[Tensor, Tensor]:
    counts, weights = _rule(*parameters)
    return weights, _log_mass(counts, *parameters)


def _unequal_divergence(*parameters: Tensor) -> Tensor:
    p, q = parameters[:3], parameters[3:]
    counts, weights = _rule(*p)
    return summed_divergence(weights, _log_mass(counts, *p), _log_mass(counts, *q))


@register_kl(NegativeBinomial, NegativeBinomial)
def _negative_binomial_negative_binomial(p: NegativeBinomial, q: NegativeBinomial) -> Tensor:
    def summed() -> Tensor:
        return in_chunks(_unequal_divergence, *p._wide_parameters(), *q._wide_parameters())

    mean_trials = p.total_count * (1 + p._odds(wide=True))
    closed_form = -weighted_log(mean_trials, -trial_divergence(p, q))
    return unless_counts_agree(p.total_count, q.total_count, closed_form, summed).to(p.dtype)
