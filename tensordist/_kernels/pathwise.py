"""Derivatives for gamma, beta and Dirichlet samples, which move as the quantile of their own level does.

No other pathwise gradient of a scalar has less variance. Each function takes samples that have no gradient yet.
"""

from functools import partial

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

from containers import is_recorded, needs_gradient
from tensordist._kernels.chunked import in_chunks
from tensordist._kernels.clamping import clamp
from tensordist._kernels.elementary import straight_through
from tensordist._kernels.implicit import partial_derivatives, with_slopes
from tensordist._kernels.incomplete import log_beta_tail_at_logit
from tensordist._kernels.incomplete_inverse import gamma_quantile_derivative
from tensordist._kernels.operators import define_elementwise
from tensordist._kernels.precision import in_float64
from tensordist._kernels.row_chunks import may_occur

# Below the exponential of this, a gamma variable's cdf is a pure power.
_LOG_TINY = -40.0


def follow_gamma(a: Tensor, samples: Tensor, order: int = 0) -> Tensor:
    """Samples of Gamma(a, 1), or their derivative of some order. The first is torch's, which has no second."""
    if is_recorded():  # A graph can hold no Python, and has only a first backward pass.
        return torch.addcmul(samples, a - a.detach(), torch._standard_gamma_grad(a.detach(), samples))
    return with_slopes(
        partial(_gamma_derivative, order=order), lambda _, a, x: [follow_gamma(a, x, order + 1)], a, samples
    )


def _gamma_derivative(a: Tensor, samples: Tensor, order: int) -> Tensor:
    if order > 1:
        return in_float64(in_chunks)(partial(gamma_quantile_derivative, order=order), a.detach(), samples)
    return torch._standard_gamma_grad(a, samples) if order else samples.clone()


def follow_log_gamma(a: Tensor, logs: Tensor) -> Tensor:
    """The logs of samples of Gamma(a, 1), which may themselves underflow."""
    if not _moves(a):
        return logs
    log_level = (a * logs - (a + 1).lgamma()).detach()
    moving = follow_gamma(a, clamp(logs, min=_LOG_TINY).exp()).log()
    return straight_through(logs, torch.where(logs < _LOG_TINY, (log_level + (a + 1).lgamma()) / a, moving))


def follow_beta_logit(a: Tensor, b: Tensor, logits: Tensor) -> Tensor:
    """The logits of samples of Beta(a, b). All are float64, of one shape."""
    if not (_moves(a) or _moves(b)):
        return logits
    if not is_recorded():
        return with_slopes(lambda a, b, t: t.clone(), lambda t, a, b, _: _both_slopes(a, b, t), a, b, logits)
    by_a, by_b = _both_slopes(a.detach(), b.detach(), logits)
    return logits + ((a - a.detach()) * by_a + (b - b.detach()) * by_b)


def follow_dirichlet_logs(a: Tensor, logs: Tensor) -> Tensor:
    """The logs of Dirichlet samples, up to a constant. A concentration moves its own part as the marginal does."""
    if not _moves(a) or a.shape[-1] == 1:
        return logs
    if not is_recorded():
        return with_slopes(lambda a, x: x.clone(), lambda x, a, _: [_slope(*_marginals(a, x))], a, logs)
    return torch.addcmul(logs, a - a.detach(), _slope(*_marginals(a.detach(), logs)))


def _moves(parameter: Tensor) -> bool:
    """A compiler does say which tensors need gradients, and would otherwise compute the slopes for nothing."""
    if torch.compiler.is_compiling():
        return parameter.requires_grad and torch.is_grad_enabled()
    return needs_gradient(parameter)


def _marginals(a: Tensor, logs: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Each part's two concentrations and logit. Only the largest cannot be taken from a total."""
    parts = torch.arange(a.shape[-1], device=a.device)
    is_largest, is_top = (parts == x.argmax(-1, keepdim=True) for x in (a, logs))
    rest = torch.where(
        is_largest, a.masked_fill(is_largest, 0).sum(-1, keepdim=True), a.sum(-1, keepdim=True) - a
    )
    shares = logs.log_softmax(-1)
    others = shares.masked_fill(is_top, -torch.inf)
    return a, rest, shares - torch.where(is_top, others.logsumexp(-1, keepdim=True), (-others.exp()).log1p())


def _both_slopes(a: Tensor, b: Tensor, logits: Tensor) -> tuple[Tensor, Tensor]:
    rise, fall = _slope(torch.stack((a, b)), torch.stack((b, a)), torch.stack((logits, -logits))).unbind()
    return rise, -fall


def _slope(a: Tensor, b: Tensor, logits: Tensor) -> Tensor:
    """The derivative in `a` of a beta quantile's logit. Only its own derivatives need the slow, exact form."""
    if is_recorded():
        return torch.ops.tensordist.beta_logit_slope(a, b, logits)  # type: ignore[no-any-return]
    return with_slopes(_quick_slope, lambda _, *at: partial_derivatives(exact_slope, *at), a, b, logits)


def exact_slope(a: Tensor, b: Tensor, logits: Tensor) -> Tensor:
    by_a, _, by_logit = partial_derivatives(partial(log_beta_tail_at_logit, upper=False), a, b, logits)
    return -by_a / by_logit


def _quick_slope(a: Tensor, b: Tensor, logits: Tensor) -> Tensor:
    """torch's approximation, and limiting forms where that fails. It is good to about 1e-3, and 1e-2 at worst."""
    # Near 0 the slope is linear in the logit, and near 1 it is constant.
    inner = clamp(logits, -20 - b.log1p(), 20 + a.log1p())
    x = inner.sigmoid()
    slope = torch._dirichlet_grad(x, a, a + b) / x
    low, high = torch.minimum(a, b), torch.maximum(a, b)
    if may_occur(high > 300):
        # Beside a large b, -log(1 - x) is a gamma variable over `rate`. Beside a large a, -log(x) is.
        rate, size = high + (low - 1) / 2, -logsigmoid(torch.where(a < b, -inner, inner))
        of_small = (torch._standard_gamma_grad(low, rate * size) - size / 2) / x
        lopsided = torch.where(a < b, of_small, size / (-inner).sigmoid()) / rate
        normal = (1 - (inner - (a / b).log()) * b / (2 * (a + b))) / a
        slope = torch.where(low > 1e6, normal, torch.where(high > 30 * clamp(low, min=10), lopsided, slope))
    return slope + clamp(inner - logits, min=0) / a


define_elementwise("beta_logit_slope", _quick_slope)
