"""The KL between two Student's t, F or nested beta distributions, by the trapezoid rule in float64.

The nodes lie along a new first dimension. Their places are constants to autograd, as the integral does not
depend on them.
"""

import math

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

from tensordist._kernels.clamping import clamp
from tensordist._kernels.gamma_forms import (
    beta_log_prob_of_logs,
    dirichlet_entropy,
    log_beta_peak,
    log_student_peak,
    logit_fall,
    mean_log_ratio,
)
from tensordist._kernels.linalg import (
    cholesky,
    diagonal,
    identity_like,
    invert_tril,
    solve_rows,
    sum_of_squares,
)
from tensordist._kernels.stirling import log1pmx

# Integrands are followed until they have fallen by the exponential of this.
_DEPTH = 40.0
FRULLANI_POINTS = 192


def _grid(start: Tensor, end: Tensor, count: int) -> tuple[Tensor, Tensor]:
    step = (end - start) / (count - 1)
    index = torch.arange(count, dtype=start.dtype, device=start.device).view(-1, *(1,) * start.ndim)
    return torch.addcmul(start, index, step), step


def _spreading_grid(low: Tensor, high: Tensor, decay: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """Nodes and weights for an integrand that bends from `low` to `high`, then falls at the rate `decay`."""
    u, step = _grid(low - 2 * math.log(_DEPTH / 2), high + 2 * (1 + _DEPTH / 2 / decay).log(), count)
    below, above = ((low - u) / 2).exp(), ((u - high) / 2).exp()
    return u + 2 * (above - below), step * (1 + below + above)


def _mean_log1p_square(half_df: Tensor, shift: Tensor, log_spread: Tensor) -> Tensor:
    """The mean of log(1 + y^2), y = shift + exp(log_spread / 2) n / sqrt(2 g), n normal, g ~ Gamma(half_df).

    A direct rule would need nodes around both 0 and `shift`, at any distance. Instead this is the mean of
    log(g + g y^2) - log(g), which Frullani's integral gives from the two Laplace transforms. They have closed
    forms that are smooth in the log of their argument.
    """
    square = shift.square()
    h, log_square, spread = half_df.detach(), square.detach().log1p(), log_spread.detach()
    low = -torch.logaddexp(spread, h.log1p() + log_square) - 1
    high = torch.minimum(clamp(log_square - spread, min=0) + 2, (_DEPTH / h).expm1().log())
    log_s, weights = _spreading_grid(low, high, h, FRULLANI_POINTS)

    log_damping, log_widening = logsigmoid(-log_s), logsigmoid(-log_s - log_spread)
    log_quotient = 0.5 * log_widening - half_df * torch.log1p(
        square * (logsigmoid(log_s) + log_widening).exp()
    )
    return -((half_df * log_damping).exp() * log_quotient.expm1() * weights).sum(0)


def mean_log1p_norm(half_df: Tensor, shift: Tensor, factor: Tensor) -> Tensor:
    """The same for a vector y = shift + factor n / sqrt(g), with a lower triangular factor."""
    h, log_square, plain = half_df.detach(), shift.detach().square().sum(-1).log1p(), factor.detach()
    widest, sharpest = sum_of_squares(plain).log(), sum_of_squares(invert_tril(plain)).log()
    low = -torch.logaddexp(widest, h.log1p() + log_square) - 1
    high = torch.minimum(clamp(log_square + sharpest, min=0) + 2, (_DEPTH / h).expm1().log())
    low, high = torch.broadcast_tensors(low, high)
    log_s, weights = _spreading_grid(low, high, h, FRULLANI_POINTS)

    capped = torch.minimum(log_s, 500 - widest)  # Past this the log determinant grows in a line.
    spread = capped.exp()[..., None, None] * (factor @ factor.mT)
    tril = cholesky(spread + identity_like(spread))
    log_det = (diagonal(spread) - tril.tril(-1).square().sum(-1)).log1p().sum(-1)
    log_det = log_det + shift.shape[-1] * (log_s - capped)
    distance = sum_of_squares(solve_rows(tril, shift.unsqueeze(-2).expand(*tril.shape[:-2], 1, -1)))
    log_quotient = -0.5 * log_det - half_df * torch.log1p(distance * log_s.sigmoid())
    return -((half_df * logsigmoid(-log_s)).exp() * log_quotient.expm1() * weights).sum(0)


def student_divergence(h: Tensor, other_h: Tensor, shift: Tensor, log_scale_ratio: Tensor) -> Tensor:
    """The KL of StudentT(2 h, shift, exp(log_scale_ratio)) against StudentT(2 other_h), all of one shape."""
    cross = _mean_log1p_square(h, shift / (2 * other_h).sqrt(), 2 * log_scale_ratio + (h / other_h).log())
    # By the same rule rather than in closed form, so that its error cancels between close distributions.
    own = _mean_log1p_square(h, torch.zeros_like(h), torch.zeros_like(h))
    peaks = log_student_peak(h) - log_student_peak(other_h)
    return peaks - log_scale_ratio + ((other_h + 0.5) * cross - (h + 0.5) * own)


def _fisher_fall(a: Tensor, b: Tensor, log_x: Tensor) -> Tensor:
    """How far the log-density of log(x), for x ~ F(2 a, 2 b), is below its peak, which is at 0."""
    logit = log_x + (a / b).log()
    return logit_fall(a, b, logsigmoid(logit), logsigmoid(-logit))


def fisher_divergence(a: Tensor, b: Tensor, other_a: Tensor, other_b: Tensor) -> Tensor:
    """The KL of F(2 a, 2 b) against F(2 other_a, 2 other_b), all of one shape."""
    variance = (1 / a + 1 / b).detach()
    width = clamp(variance.sqrt(), max=1.0)
    # Where the other log-density falls exponentially, it holds the integrand up for longer.
    depth = _DEPTH + (other_a / other_b).detach().log().abs()
    bulk = (2 * depth * variance).sqrt()
    u, step = _grid(
        -((bulk + depth / a.detach()) / width).asinh(), ((bulk + depth / b.detach()) / width).asinh(), 256
    )
    log_x = width * u.sinh()
    own = log_beta_peak(a, b) - _fisher_fall(a, b, log_x)
    other = log_beta_peak(other_a, other_b) - _fisher_fall(other_a, other_b, log_x)
    return width * step * (u.cosh() * own.exp() * (own - other)).sum(0)


def _beta_jensen_gap(a: Tensor, b: Tensor, margin: Tensor) -> Tensor:
    """log E[y] - E[log y] for y = margin + x and x ~ Beta(a, b).

    y over its mean is a weighted sum of two gamma variables over their plain sum. Frullani's integral gives
    the mean log of each sum from its Laplace transform, however sharply the log bends next to x = 0.
    """
    total, touches = a + b, margin == 0
    margin = margin.masked_fill(touches, 1.0)
    mean = margin + a / total
    log_heavy, log_light = margin.log1p() - mean.log(), (margin / mean).log()
    heavy, light, h, k = log_heavy.detach(), log_light.detach(), a.detach(), b.detach()
    fades = torch.minimum((_DEPTH / h).expm1().log() - heavy, (_DEPTH / k).expm1().log() - light)
    low = -torch.logaddexp(heavy, (h + k).log()) - 1
    log_s, weights = _spreading_grid(low, torch.minimum(2 - light, fades), h + k, 256)

    log_heavy_damping, log_light_damping = logsigmoid(-log_s - log_heavy), logsigmoid(-log_s - log_light)
    # The log of the quotient of the transforms, less its first-order terms, which cancel.
    reach = log_s.sigmoid() / (total * mean)
    rise, drop = b * reach, a * reach
    steep = logsigmoid(-log_s) - log_light_damping + drop
    log_quotient = a * log1pmx(rise) + b * torch.where(drop < 0.5, log1pmx(-clamp(drop, max=0.5)), steep)
    transform = (a * log_heavy_damping + b * log_light_damping).exp()
    gap = -(transform * log_quotient.expm1() * weights).sum(0)
    return torch.where(touches, mean_log_ratio(total) - mean_log_ratio(a), gap)


def nested_beta_divergence(
    a: Tensor, b: Tensor, c: Tensor, d: Tensor, below: Tensor, above: Tensor
) -> Tensor:
    """The KL of Beta(a, b) against Beta(c, d) stretched to (-below, 1 + above)."""
    a, b, below, above = torch.broadcast_tensors(a, b, below, above, c, d)[:4]
    total, log_width = a + b, (below + above).log1p()
    log_gaps = (below + a / total).log() - log_width, (above + b / total).log() - log_width
    at_mean = beta_log_prob_of_logs(c, d, *log_gaps) - log_width
    spread = (c - 1) * _beta_jensen_gap(a, b, below) + (d - 1) * _beta_jensen_gap(b, a, above)
    return spread - at_mean - dirichlet_entropy(torch.stack((a, b)), 0)
