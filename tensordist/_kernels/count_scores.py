"""The log masses of `_count_masses` at whole float32 counts, in far fewer operations and with no lgamma.

A mass is split into terms `k log(mean / k)`, taken around the mean so that nothing large cancels, and what is
left of the factorials. The former are in float64, and lean on the room that it has around the range of
float32. The scores are not differentiable in the count.
"""

import math

import torch
from torch import Tensor
from torch.nn.functional import softshrink

from tensordist._kernels.elementary import Constant

# These stand in for a mean and a `total_count` of 0, so that nothing divides by 0 in values or in gradients.
_NO_MEAN, _NO_FAILURES = Constant(1e-130), Constant(1e-100)
# Only a stand-in has a log ratio below this: float32 numbers reach -193, and clamped logits -200.
_IMPOSSIBLE = -215.0
_LARGEST_LOGIT = 200.0
_LARGEST_COUNT = torch.finfo(torch.float32).max
_ONE = Constant(1.0)
# A minimax fit, with y = x + shift: width(x) = 2 pi (x + offset + gain y / (y**2 + damping)).
_SHIFT, _DAMPING, _OFFSET = Constant(0.344141385), Constant(0.192496966), Constant(0.166667047)
_GAIN, _LOG_TWO_PI = 0.0138886, Constant(math.log(2 * math.pi))


def _log_width(x: Tensor) -> Tensor:
    """`2 log(x! exp(x) / x**x)` in float32. It is exact at 0, and the fit is within 4e-8 from 1 on."""
    y = x + _SHIFT.like(x)
    fitted = torch.addcdiv(x, y, (y * y).add_(_DAMPING.like(x)), value=_GAIN).add_(_OFFSET.like(x))
    return torch.threshold_(fitted.log_().add_(_LOG_TWO_PI.like(x)), 0.5, 0.0)


def _log_widths(total: Tensor, successes: Tensor, failures: Tensor) -> Tensor:
    whole, first, second = _log_width(
        torch.stack(torch.broadcast_tensors(total, successes, failures))
    ).unbind()
    return (whole - second).sub_(first)


def _log_mean_over_count(mean: Tensor, excess: Tensor) -> Tensor:
    """From `excess = count - mean`. It is clamped where the count is too small beside the mean to matter."""
    logs = (excess / mean).clamp_min_(2**-53 - 1).log1p_().neg_()
    return torch.threshold_(logs, _IMPOSSIBLE, -math.inf)


def _minus_deviance(count: Tensor, rate: Tensor) -> Tensor:
    mean = rate.double().add_(_NO_MEAN.like(count))
    excess = count - mean
    return torch.addcmul(excess, count, _log_mean_over_count(mean, excess))


def poisson_score(count: Tensor, rate: Tensor) -> Tensor:
    return _minus_deviance(count.double(), rate).float().sub_(_log_width(count), alpha=0.5)


def _tilt(successes: Tensor, failures: Tensor, total: Tensor, given: Tensor, is_logit: bool) -> Tensor:
    """The log chance of a run of trials, less what it would be if the chances were the shares observed."""
    given = given.double()
    if is_logit:
        logit = given.clamp(-_LARGEST_LOGIT, _LARGEST_LOGIT)
        success, failure = logit.sigmoid(), (-logit).sigmoid_()
    else:
        success, failure = given, _ONE.like(given) - given
    excess = torch.addcmul(successes * failure, failures, success, value=-1)
    floor = _NO_MEAN.like(total)
    tilt = successes * _log_mean_over_count((total * success).add_(floor), excess)
    tilt = torch.addcmul(tilt, failures, _log_mean_over_count((total * failure).add_(floor), -excess))
    if not is_logit:
        return tilt
    # Past the clamp, the log chance of the rare outcome goes on as a line.
    beyond = softshrink(given, _LARGEST_LOGIT).clamp(-1e200, 1e200)
    tilt = torch.addcmul(tilt, successes, beyond.clamp_max(0))
    return torch.addcmul(tilt, failures, beyond.clamp_min(0), value=-1)


def binomial_score(count: Tensor, total: Tensor, given: Tensor, is_logit: bool) -> Tensor:
    """`given` is the logit or the chance of a success."""
    successes, trials = count.double(), total.double()
    tilt = _tilt(successes, trials - successes, trials, given, is_logit).float()
    return tilt.add_(_log_widths(total, count, total - count), alpha=0.5)


def negative_binomial_score(count: Tensor, failures: Tensor, given: Tensor, is_logit: bool) -> Tensor:
    """`given` is the logit or the chance of a success. `failures` need not be whole."""
    successes = count.double()
    stops = failures.double().add_(_NO_FAILURES.like(successes))
    trials = successes + stops
    tilt = _tilt(successes, stops, trials, given, is_logit).float()
    last_fails = torch.threshold_((stops / trials).log_(), _IMPOSSIBLE, -math.inf)
    # The fit starts at 1, so the factorial of the failures is taken one step up and brought back down.
    one, total = _ONE.like(count), (count + failures).clamp_max_(_LARGEST_COUNT)
    stepped = torch.addcmul(last_fails, stops, stops.reciprocal().log1p(), value=-1).float().add_(one)
    arrangements = stepped.add_(_log_widths(total, count, failures + one), alpha=0.5)
    return torch.addcmul(tilt, count.sign(), arrangements)
