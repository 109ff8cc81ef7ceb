"""The log-probabilities of the families built from gamma variables: a peak, less a fall taken in float64."""

import math

import torch
from torch import Tensor
from torch.nn.functional import hardtanh

from tensordist._kernels.broadcast import compact
from tensordist._kernels.clamping import clamp
from tensordist._kernels.elementary import HALF_LOG_TWO_PI, ONE, ONE_HALF, ZERO, xlogy
from tensordist._kernels.gamma_forms import (
    fall,
    log_beta_peak,
    log_dirichlet_peak,
    log_peak,
    log_student_peak,
)
from tensordist._kernels.native import native
from tensordist._kernels.precision import uses_float64

_LARGEST = torch.finfo(torch.float64).max
# Past this, an infinite df included, Student's t is a Normal to every digit.
LARGEST_DF = 1e30


def _log_density_less_peak(a: Tensor, inverse_mean: Tensor, x: Tensor) -> Tensor:
    """The log-density of a gamma variable at x from 0 to infinity, less `log_peak(a)`."""
    one, ratio = ONE.like(inverse_mean), x.double() * inverse_mean
    # Unlike a clamp, hardtanh stops the gradient on the ends themselves, where that of the log is not finite.
    power = xlogy(a - one, hardtanh(ratio, 0.0, _LARGEST))
    return power.add_(inverse_mean.log()).sub_((ratio - one).mul_(a))


@uses_float64
def gamma_log_prob(concentration: Tensor, rate: Tensor, value: Tensor) -> Tensor:
    concentration = compact(concentration)
    a = concentration.double()
    log_probs = _log_density_less_peak(a, rate.double() / a, value).type_as(value)
    return log_probs.add_(log_peak(concentration)).masked_fill_(value < ZERO.like(value), -math.inf)


@uses_float64
def inverse_gamma_log_prob(concentration: Tensor, rate: Tensor, value: Tensor) -> Tensor:
    concentration = compact(concentration)
    a, log_x = concentration.double(), value.double().log()
    falls = fall((rate.double() / a).log() - log_x)
    return log_peak(concentration) - torch.addcmul(log_x, a, falls).type_as(value)


@uses_float64
def beta_log_prob(concentration1: Tensor, concentration0: Tensor, value: Tensor) -> Tensor:
    a, b, x = concentration1.double(), concentration0.double(), value.double()
    total, y = a + b, ONE.like(x) - x
    log_probs = _log_density_less_peak(a, total / a, x).add_(_log_density_less_peak(b, total / b, y))
    peak = log_beta_peak(compact(concentration1), compact(concentration0))
    return log_probs.type_as(value).add_(peak).masked_fill_(x * y < ZERO.like(x), -math.inf)


@uses_float64
def dirichlet_log_prob(concentration: Tensor, value: Tensor) -> Tensor:
    """Off the simplex this is flat to first order, so the rounding of a value's sum is not scaled up."""
    a = concentration.double()
    terms = _log_density_less_peak(a, a.sum(-1, keepdim=True) / a, value)
    return terms.sum(-1).type_as(value).add_(log_dirichlet_peak(compact(concentration, 1)))


def _fall_at(ratio: Tensor) -> Tensor:
    return (ratio - ONE.like(ratio)).sub_(ratio.log())


@uses_float64
def fisher_log_prob(df1: Tensor, df2: Tensor, value: Tensor) -> Tensor:
    # Outside the support the log is infinite, and the rest sees a point that leaves its gradients finite.
    log_x = torch.threshold(value, 0.0, math.inf).log_()
    x = clamp(torch.threshold(value, 0.0, 1.0), max=torch.finfo(value.dtype).max).double()
    m, n, half = df1.double(), df2.double(), ONE_HALF.like(value)
    total = m + n
    blend = torch.addcmul(n / total, m / total, x)
    falls = _fall_at(x / blend).mul_(m).add_(_fall_at(blend.reciprocal()).mul_(n)).mul_(0.5).type_as(value)
    return log_beta_peak(compact(df1) * half, compact(df2) * half) - falls.add_(log_x)


@uses_float64
def student_t_log_prob(df: Tensor, loc: Tensor, scale: Tensor, value: Tensor) -> Tensor:
    df, scale, half = clamp(compact(df), max=LARGEST_DF), compact(scale), ONE_HALF.like(df)
    offset, width = value.double() - loc, scale.double() * df.sqrt()
    if value.dtype is torch.float64:  # Only then can the square overflow.
        cap = 1e100 * width.detach()
        excess = offset.abs().maximum(cap).log() - cap.log()
        decay = (clamp(offset, -cap, cap) / width).square().log1p() + 2 * excess
    else:
        decay = (offset / width).square().log1p_()
    half_df = df * half
    return torch.addcmul(log_student_peak(half_df) - scale.log(), half_df + half, decay.type_as(df), value=-1)


def log_student_vector_peak(half_df: Tensor, half_size: float) -> Tensor:
    """The log-density of a standard multivariate Student's t at 0."""
    own, whole = log_peak(torch.stack((half_df, half_df + half_size))).unbind()
    growth = (half_df + half_size) * (half_size / half_df).log1p()
    return growth + (own - whole) - half_size * (1 + 2 * HALF_LOG_TWO_PI)


@native
def student_vector_log_prob(df: Tensor, value: Tensor) -> Tensor:
    """That at any vector. One that is far out is scaled down before it is squared."""
    df, half_size = clamp(df, max=LARGEST_DF), value.shape[-1] / 2
    shrink = clamp(value.detach().abs().amax(-1) / 1e15, min=1)
    decay = ((value / shrink.unsqueeze(-1)).square().sum(-1) / df).log1p() + 2 * shrink.log()
    return log_student_vector_peak(df / 2, half_size) - (df / 2 + half_size) * decay
