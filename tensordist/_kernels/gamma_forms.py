"""Log-densities, entropies and divergences of the distributions built from gamma variables.

Each is written around r, a gamma variable over its mean, so that no term is much larger than the result. A
float32 r has too few digits for its spread at a large concentration, so all but the peaks take float64 only.
In return they need far fewer operations than the functions of `stirling`.
"""

import torch
from torch import Tensor

from tensordist._kernels.clamping import clamp
from tensordist._kernels.elementary import HALF_LOG_TWO_PI, ONE_HALF, Constant
from tensordist._kernels.stirling import digamma_remainder, stirling_remainder

# Where a term in 1 / x becomes as exact as differences of lgamma: to 1e-12, or 2e-6 in float32.
SERIES_START = {torch.float32: 10.0, torch.float64: 1000.0}
# Stirling's remainder there.
_REMAINDER = {dtype: Constant(1 / (12 * x) - 1 / (360 * x**3)) for dtype, x in SERIES_START.items()}


def log_peak(a: Tensor) -> Tensor:
    """`a log(a) - a - lgamma(a)`: the highest log-density of the log of a gamma variable."""
    small, remainder = clamp(a, max=SERIES_START[a.dtype]), _REMAINDER[a.dtype]
    share = small / a
    trough = torch.addcmul(small.lgamma().add_(small), small, small.log(), value=-1)
    return remainder.like(a) - trough.add_(share, alpha=remainder.value).add_(share.log(), alpha=0.5)


def log_beta_peak(a: Tensor, b: Tensor) -> Tensor:
    """The highest log-density of the logit of a beta variable."""
    of_a, of_b, of_total = log_peak(torch.stack(torch.broadcast_tensors(a, b, a + b))).unbind()
    return (of_a + of_b).sub_(of_total)


def mean_log_ratio(a: Tensor) -> Tensor:
    """`digamma(a) - log(a)`: the mean of log(r)."""
    return digamma_remainder(a) - 0.5 / a


def fall(log_ratio: Tensor) -> Tensor:
    """`r - 1 - log(r)`: how far the log-density of log(r) is below its peak, per unit of concentration."""
    return log_ratio.expm1() - log_ratio


def logit_fall(a: Tensor, b: Tensor, log_x: Tensor, log_complement: Tensor) -> Tensor:
    """How far the log-density of a beta variable's logit is below its peak, however near an end x is."""
    total = a + b
    return torch.addcmul(a * fall(log_x + (total / a).log()), b, fall(log_complement + (total / b).log()))


def beta_log_prob_of_logs(a: Tensor, b: Tensor, log_x: Tensor, log_complement: Tensor) -> Tensor:
    """The log-density of a beta variable, from the logs of its distances to 0 and 1."""
    return log_beta_peak(a, b) - logit_fall(a, b, log_x, log_complement) - log_x - log_complement


def dirichlet_entropy(concentration: Tensor, dim: int) -> Tensor:
    """The entropy of a Dirichlet whose concentrations lie along `dim`."""
    total = concentration.sum(dim, keepdim=True)
    sizes = torch.cat((concentration, total), dim)
    count = concentration.shape[dim]
    peaks, total_peak = log_peak(sizes).split((count, 1), dim)
    means, total_mean = mean_log_ratio(sizes).split((count, 1), dim)
    terms = (concentration / total).log() - peaks - (concentration - 1) * (means - total_mean)
    return torch.add(terms.sum(dim), total_peak.squeeze(dim))


def shape_divergence(a: Tensor, c: Tensor) -> Tensor:
    """The KL between gamma distributions of equal means and concentrations a and c."""
    step = c - a
    apart = stirling_remainder(c) - stirling_remainder(a) - step * digamma_remainder(a)
    # For close a and c that cancels, and the remainder's curvature a third of the way along gives it instead.
    is_close = step.abs() < 3e-4 * a
    between = a + step / 3
    inverse = between.reciprocal()
    direct = between * (between * torch.polygamma(1, between + 1) - 1) + 0.5
    scaled_curvature = torch.where(
        between < 50, direct, inverse * (1 / 6 - clamp(inverse, max=1.0).square() / 30)
    )
    close = 0.5 * (step * inverse).square() * scaled_curvature
    return 0.5 * fall((c / a).log()) + torch.where(is_close, close, apart)


def gamma_divergence(a: Tensor, c: Tensor, log_rate_ratio: Tensor) -> Tensor:
    """The KL of Gamma(a, 1) against Gamma(c, exp(log_rate_ratio))."""
    return shape_divergence(a, c) + c * fall((a / c).log() + log_rate_ratio)


def dirichlet_divergence(a: Tensor, c: Tensor) -> Tensor:
    """The KL between Dirichlets along the last dimension: their gammas', less their sums'."""
    a = torch.cat((a, a.sum(-1, keepdim=True)), -1)
    c = torch.cat((c, c.sum(-1, keepdim=True)), -1)
    terms = gamma_divergence(a, c, (c[..., -1:] / a[..., -1:]).log())
    return terms[..., :-1].sum(-1) - terms[..., -1]


def log_student_peak(half_df: Tensor) -> Tensor:
    """The log-density of a standard Student's t at 0."""
    start = SERIES_START[half_df.dtype]
    small = clamp(half_df, max=start)
    peak = (small + ONE_HALF.like(small)).lgamma().sub_(small.lgamma()).sub_(small.log(), alpha=0.5)
    remainder = 1 / (8 * start) - 1 / (192 * start**3)
    return peak.sub_(small / half_df, alpha=remainder).add_(remainder - HALF_LOG_TWO_PI)


def log_dirichlet_peak(concentration: Tensor) -> Tensor:
    peaks = log_peak(torch.cat((concentration, concentration.sum(-1, keepdim=True)), -1))
    return torch.sub(peaks.sum(-1), peaks.select(-1, -1), alpha=2)
