"""Log masses of the Poisson, binomial and negative binomial laws, at real counts, in float64."""

import math

import torch
from torch import Tensor

from tensordist._kernels.elementary import HALF_LOG_TWO_PI
from tensordist._kernels.log_probabilities import weighted_log

# Up to here the plain formula is good to 1e-11, and from here on so is one term of Stirling's series.
_LARGE_COUNT = 2000.0

Chances = tuple[Tensor, Tensor] | None


def poisson_log_mass(count: Tensor, mean: Tensor, log_mean: Tensor) -> Tensor:
    """`count log(mean) - mean - lgamma(count + 1)`. The log is apart because the mean may underflow.

    Near a large mean those terms cancel, so there they are expanded around it.
    """
    plain = weighted_log(count, log_mean).sub_(mean).sub_(torch.lgamma(count + 1))
    excess, large = mean - count, count.clamp(min=_LARGE_COUNT)
    saddle = (large * torch.log1p((excess / large).clamp(min=-0.75))).sub_(excess).sub_(_log_width(large))
    return torch.where(count.sub(excess.detach().abs(), alpha=2) > _LARGE_COUNT, saddle, plain)


def _log_width(large: Tensor) -> Tensor:
    """Minus the log mass at a large mean, by Stirling's series."""
    return (0.5 * large.log()).add_(large.reciprocal(), alpha=1 / 12).add_(HALF_LOG_TWO_PI)


def binomial_log_mass(
    successes: Tensor, failures: Tensor, log_success: Tensor, log_failure: Tensor, chances: Chances = None
) -> Tensor:
    """The mass of two Poisson counts given their total, so that nothing large is left to cancel.

    `chances` are those of the two logs. At a chance of 0 only they have a gradient.
    """
    success, failure = (log_success.exp(), log_failure.exp()) if chances is None else chances
    total = successes + failures
    log_total = total.clamp(min=1e-300).log()
    plain = (total * log_total).sub_(total).sub_(torch.lgamma(total + 1))
    both = torch.where(total > _LARGE_COUNT, -_log_width(total.clamp(min=1)), plain)
    first = poisson_log_mass(successes, total * success, log_total + log_success)
    return first + poisson_log_mass(failures, total * failure, log_total + log_failure).sub_(both)


def negative_binomial_log_mass(
    successes: Tensor, failures: Tensor, log_success: Tensor, log_failure: Tensor, chances: Chances = None
) -> Tensor:
    """A binomial mass, times the chance that the last trial is one of the failures."""
    has_none = failures == 0
    failures = failures.masked_fill(has_none, 1)
    last_fails = failures.log() - (successes + failures).log()
    mass = binomial_log_mass(successes, failures, log_success, log_failure, chances) + last_fails
    return torch.where(has_none, torch.where(successes == 0, 0.0, -math.inf), mass)
