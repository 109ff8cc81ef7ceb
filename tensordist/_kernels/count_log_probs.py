"""The log-probabilities of the Poisson, binomial and negative binomial distributions, at real counts.

Each is split into terms `k log(mean / (k + 1))`, in float64, and what is left of the factorials, which is only
of the size of `log(k)`. With k + 1 in place of k, both are smooth at a count of 0, and exact there.
"""

import math

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

from containers import needs_gradient
from tensordist._kernels.clamping import clamp
from tensordist._kernels.elementary import HALF_LOG_TWO_PI, ONE, Constant, safe_log
from tensordist._kernels.gamma_forms import SERIES_START
from tensordist._kernels.log_probabilities import log_complement, weighted_log
from tensordist._kernels.precision import uses_float64

_LARGEST = torch.finfo(torch.float64).max
# A least-squares fit of a continued fraction to what Stirling's remainder loses from 1 to k + 1, within 2e-9.
_SHIFTS, _NUMERATORS = (
    (Constant(1.02802784), Constant(1.14745657), Constant(1.65323317)),
    (0.0287706212, 0.287058678),
)


def _factorial_rest(count: Tensor) -> Tensor:
    """`k log(k + 1) - k - log(k!)`. Past the count at which those terms cancel, Stirling's series goes on."""
    if count.dtype is torch.float32:  # Here lgamma would take longer than all the rest.
        one, (first, second, third) = count.new_ones(()), [count + shift.like(count) for shift in _SHIFTS]
        fraction = torch.addcdiv(
            first, one, torch.addcdiv(second, one, third, value=_NUMERATORS[1]), value=_NUMERATORS[0]
        )
        return torch.addcdiv(count.log1p().mul_(-0.5), count, fraction, value=1 - HALF_LOG_TWO_PI)
    start = SERIES_START[count.dtype]
    small = clamp(count, max=start - 1)
    size = small + ONE.like(count)
    share, remainder = size / (count + ONE.like(count)), 1 / (12 * start) - 1 / (360 * start**3)
    rest = (small * size.log()).sub_(small).sub_(size.lgamma())
    return rest.add_(share.log(), alpha=0.5).sub_(share - ONE.like(count), alpha=remainder)


@uses_float64
def poisson_log_prob(rate: Tensor, value: Tensor) -> Tensor:
    count = value.double()
    ratio = rate.double() / (count + ONE.like(count))
    inner = clamp(ratio, max=_LARGEST)
    terms = weighted_log(count, (ONE.like(count) - inner).add_(safe_log(inner))).sub_(ratio)
    return terms.type_as(value).add_(_factorial_rest(value))


def log_prob_of_trials(
    successes: Tensor,
    failures: Tensor,
    log_success: Tensor,
    log_failure: Tensor,
    dtype: torch.dtype = torch.float64,
) -> Tensor:
    """The binomial log-probability of float64 arguments, in `dtype`."""
    one, total = ONE.like(successes), successes + failures
    first_size, second_size = successes + one, failures + one
    first, second = (
        (failures / first_size).log1p_() + log_success,
        (successes / second_size).log1p_() + log_failure,
    )
    terms = weighted_log(successes, first).add_(weighted_log(failures, second))
    # This sum is 0 but for the rounding of the two logs, which large counts magnify.
    drift = torch.addcmul(first_size * first.expm1(), second_size, second.expm1()).detach().add_(one)
    terms = torch.addcmul(terms, drift, torch.minimum(successes, failures).detach().sign(), value=-1)
    counts = torch.stack(torch.broadcast_tensors(successes, failures, total)).to(dtype)
    of_successes, of_failures, of_total = _factorial_rest(clamp(counts, max=torch.finfo(dtype).max)).unbind()
    return terms.to(dtype) + (of_failures - of_total).add_(of_successes)


def log_prob_of_wait(
    successes: Tensor,
    failures: Tensor,
    log_success: Tensor,
    log_failure: Tensor,
    dtype: torch.dtype = torch.float64,
) -> Tensor:
    """The negative binomial one, in which the last of the trials must also be a failure."""
    has_none = failures == 0
    stops = failures + has_none
    last_fails = (stops.log() - (successes + stops).log_()).masked_fill_(
        has_none & (successes > 0), -math.inf
    )
    return log_prob_of_trials(successes, failures, log_success, log_failure, dtype) + last_fails.to(dtype)


def _outcome_logs(given: Tensor, is_logit: bool) -> tuple[Tensor, Tensor]:
    given = given.double()
    if not is_logit:
        return safe_log(given), log_complement(given)
    if needs_gradient(given):
        return logsigmoid(given), logsigmoid(-given)
    shared = given.abs().neg_().exp_().log1p_()  # The two share their slow part, but it has a kink at 0.
    return clamp(given, max=0).sub_(shared), clamp(given, min=0).add_(shared).neg_()


@uses_float64
def binomial_log_prob(total_count: Tensor, given: Tensor, value: Tensor, is_logit: bool) -> Tensor:
    """`given` is the logit or the probability of a success."""
    count = value.double()
    return log_prob_of_trials(
        count, total_count.double() - count, *_outcome_logs(given, is_logit), value.dtype
    )


@uses_float64
def negative_binomial_log_prob(total_count: Tensor, given: Tensor, value: Tensor, is_logit: bool) -> Tensor:
    return log_prob_of_wait(
        value.double(), total_count.double(), *_outcome_logs(given, is_logit), value.dtype
    )
