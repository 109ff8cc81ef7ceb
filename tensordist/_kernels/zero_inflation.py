"""The log-probability of a mixture of a point mass at zero and another distribution."""

import math

import torch
from torch import Tensor
from torch.nn.functional import hardtanh, logsigmoid, threshold

from containers import needs_gradient
from tensordist._kernels.clamping import clamp
from tensordist._kernels.elementary import safe_log
from tensordist._kernels.log_probabilities import log_complement
from tensordist._kernels.row_chunks import may_occur


def inflated_log_prob(log_prob: Tensor, value: Tensor, logit: Tensor) -> Tensor:
    """log(w [value == 0] + (1 - w) exp(log_prob)), for w = sigmoid(logit).

    It is the larger of the two terms plus what the other adds, so nothing cancels. On a CPU a product with
    0 or 1 is several times faster than `where`, but needs the infinities to be finite for a while.
    """
    gap = logit - log_prob
    if not may_occur(~gap.detach().sum().isfinite()):
        return _finite_log_prob(log_prob, value, logit, gap)
    limit = torch.finfo(log_prob.dtype).max / 2
    log_prob, logit = hardtanh(log_prob, -limit, math.inf), hardtanh(logit, -limit, limit)
    return threshold(_finite_log_prob(log_prob, value, logit, logit - log_prob), -0.99 * limit, -math.inf)


def _finite_log_prob(log_prob: Tensor, value: Tensor, logit: Tensor, gap: Tensor) -> Tensor:
    minus_zero = value.detach().sign().abs_().sub_(1)  # -1 at zero, and 0 elsewhere.
    own_is_larger = (minus_zero * gap.detach()).sign_().clamp_max_(0).add_(1)
    sign = torch.rsub(own_is_larger, 1, alpha=2)
    larger = torch.addcmul(logsigmoid(sign * logit), own_is_larger, log_prob)
    return torch.addcmul(larger, minus_zero, logsigmoid(sign * gap))


def inflated_log_prob_of_weight(log_prob: Tensor, value: Tensor, weight: Tensor) -> Tensor:
    """The same from w itself. At 0 and 1 it has a slope that its logit cannot carry."""
    result = inflated_log_prob(log_prob, value, safe_log(weight) - log_complement(weight))
    is_certain = (weight == 0) | (weight == 1)
    if not needs_gradient(weight) or not may_occur(is_certain):
        return result
    is_certain = is_certain & result.isfinite()
    shift, largest = result.detach().masked_fill(~is_certain, 0), math.log(torch.finfo(result.dtype).max) - 1
    extra, own = (clamp(x - shift, max=largest).exp() for x in (0, log_prob.masked_fill(~is_certain, 0)))
    log_sum = torch.where(is_certain, weight * (value == 0) * extra + (1 - weight) * own, 1.0).log()
    return torch.where(is_certain, shift + (log_sum - log_sum.detach()), result)
