"""The moments and divergences of elementary families that have no closed form, or one that cancels.

All take and return float64. Each integral is put in a variable in which its integrand is smooth at every
value of the parameters, so that a fixed rule has about ten digits or more.
"""

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

from tensordist._kernels.chunked import in_chunks
from tensordist._kernels.clamping import clamp
from tensordist._kernels.log_hazard import log_cdf_at_log_hazard, log_hazard_at_log_cdf
from tensordist._kernels.logistic_integrals import logistic_log_density
from tensordist._kernels.near_zero import expm1_over
from tensordist._kernels.quadrature import tanh_sinh


def _real_line(start: Tensor, stop: Tensor, order: int) -> tuple[Tensor, Tensor]:
    """Nodes and weights for an integrand that falls at least as exp(-distance) outside [start, stop]."""
    start, stop = start.detach(), stop.detach()
    step = (stop - start + 7) / (order - 1)
    even = start - 3.5 + step * torch.arange(order, dtype=start.dtype, device=start.device)
    below, above = (start - even).exp(), (even - stop).exp()
    return even - below + above, step * (1 + below + above)


def log_moment_ratio(power: Tensor, b: Tensor | None = None) -> Tensor:
    """`log(E[Y^2] / E[Y]^2)` for Y = X^power, where X is Beta(1, b), or exponential if there is no b.

    This second difference of lgamma is of the size of power^2, so its terms would cancel. The integrand of
    Malmstén's formula for it is positive.
    """
    power = power[..., None]
    start = -power.log1p() - 2
    if b is not None:
        start = start - clamp(b[..., None].log1p(), max=25)
    log_t, weights = _real_line(start, torch.full_like(start, 5.0), 128)
    t = clamp(log_t, max=6).exp()
    terms = weights * torch.expm1(-power * t).square() / t.expm1()
    return (terms if b is None else -terms * torch.expm1(-b[..., None] * t)).sum(-1)


def mean_log_power_gap(power: Tensor, b: Tensor) -> Tensor:
    """`E[log((1 - Y^power) / (1 - Y))]` for Y from Beta(1, b), integrated over the logit of Y."""
    log_power, each_b = power.log()[..., None], b[..., None]
    logit, weights = _real_line(-each_b.log1p() - 2, power[..., None].log1p() + 3, 192)
    log_y, log_complement = logsigmoid(logit), logsigmoid(-logit)
    gap = log_cdf_at_log_hazard(log_power + log_hazard_at_log_cdf(log_complement)) - log_complement
    # A small b leaves a long tail in which the gap is log(power). Less y log(power), of known mean, it ends.
    terms = weights * torch.exp(log_y + each_b * log_complement) * (gap - log_y.exp() * log_power)
    return b * terms.sum(-1) + power.log() / (1 + b)


def mean_logistic_distance(shift: Tensor, scale: Tensor) -> Tensor:
    """`E|shift + scale X + Y| - 2` for standard logistic X and Y, and a scale of at most 1."""
    x = torch.linspace(-40, 40, 161, dtype=shift.dtype, device=shift.device)
    log_density = logistic_log_density(x)
    moved = torch.addcmul(shift[..., None], scale[..., None], x)
    # The mean of |z + Y| is minus the log density at z, and the entropy is 2.
    return 0.5 * (log_density.exp() * (log_density - logistic_log_density(moved))).sum(-1)


def mean_log1p_exponential(scale: Tensor) -> Tensor:
    """`E[log(1 + X / scale)]` for a standard exponential X, which is `exp(scale) E1(scale)`."""

    def integral(scale: Tensor) -> Tensor:
        # By parts it is the mean of 1 / (scale + X), taken here over log(X).
        logs, weights = _real_line(clamp(scale.log(), max=0) - 1, torch.full_like(scale, 2.0), 384)
        return (weights * (logs - scale.log()).sigmoid() * (-logs.exp()).exp()).sum(-1)

    return in_chunks(lambda scale: integral(scale.unsqueeze(-1)), scale)


def damped_reciprocal_integral(decay: Tensor, offset: Tensor, slope: Tensor, growth: Tensor) -> Tensor:
    """The integral over t > 0 of `exp(-decay t) / (offset + slope * expm1(growth t) / growth)`.

    It must converge, with offset > 0, slope >= 0, growth >= 0 and decay + growth >= 1. It is split at the
    knee where the two terms of the denominator are equal, since the rule resolves only the ends of a range.
    """
    decay, offset, slope, growth = (
        x[..., None] for x in torch.broadcast_tensors(decay, offset, slope, growth)
    )
    rate = clamp(growth, min=1e-30)
    knee = torch.minimum(torch.log1p(rate * offset / slope) / rate, 40 / clamp(decay, min=1e-30)).detach()
    nodes, _, weights = tanh_sinh(161, knee, reach=3.4)
    t = torch.cat((knee * nodes, knee + 40 * nodes), -1)
    weights = torch.cat((knee * weights, 40 * weights.expand_as(knee * weights)), -1)
    # Past the knee both sides of the fraction are scaled down, or they would overflow.
    shrink = torch.where(slope > 0, growth * clamp(t - knee, min=0), 0.0).detach()
    rising = expm1_over(-growth, t) * clamp(growth * t - shrink, max=300).exp()
    return (weights * torch.exp(-decay * t - shrink) / (offset * torch.exp(-shrink) + slope * rising)).sum(-1)
