"""The KL between two Student's t laws, or two F laws, by the trapezoid rule in float64.

The nodes lie along a new first dimension. Their places are constants to autograd, as the integral does not
depend on them.
"""

import math

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

from ._gamma_forms import log_beta_peak, log_student_peak, logit_fall

# Integrands are followed until they have fallen by the exponential of this.
_DEPTH = 40.0


def _grid(start: Tensor, end: Tensor, count: int) -> tuple[Tensor, Tensor]:
    step = (end - start) / (count - 1)
    index = torch.arange(count, dtype=start.dtype, device=start.device).view(-1, *(1,) * start.ndim)
    return torch.addcmul(start, index, step), step


def _mean_log1p_square(half_df: Tensor, shift: Tensor, log_spread: Tensor) -> Tensor:
    """The mean of log(1 + y^2), y = shift + exp(log_spread / 2) n / sqrt(2 g), n normal, g ~ Gamma(half_df).

    A direct rule would need nodes around both 0 and `shift`, at any distance. Instead this is the mean of
    log(g + g y^2) - log(g), which Frullani's integral gives from the two Laplace transforms. They have closed
    forms that are smooth in the log of their argument.
    """
    square = shift.square()
    h, log_square, spread = half_df.detach(), square.detach().log1p(), log_spread.detach()
    # The integrand bends only between `low` and `high`, so the nodes spread out fast beyond them.
    low = -torch.logaddexp(spread, h.log1p() + log_square) - 1
    high = torch.minimum((log_square - spread).clamp(min=0) + 2, (_DEPTH / h).expm1().log())
    u, step = _grid(low - 2 * math.log(_DEPTH / 2), high + 2 * (1 + _DEPTH / 2 / h).log(), 192)
    below, above = ((low - u) / 2).exp(), ((u - high) / 2).exp()
    log_s = u + 2 * (above - below)

    log_damping, log_widening = logsigmoid(-log_s), logsigmoid(-log_s - log_spread)
    log_quotient = 0.5 * log_widening - half_df * torch.log1p(
        square * (logsigmoid(log_s) + log_widening).exp()
    )
    return -step * ((half_df * log_damping).exp() * log_quotient.expm1() * (1 + below + above)).sum(0)


def student_divergence(h: Tensor, other_h: Tensor, shift: Tensor, log_scale_ratio: Tensor) -> Tensor:
    """The KL of StudentT(2 h, shift, exp(log_scale_ratio)) against StudentT(2 other_h), all of one shape."""
    cross = _mean_log1p_square(h, shift / (2 * other_h).sqrt(), 2 * log_scale_ratio + (h / other_h).log())
    # By the same rule rather than in closed form, so that its error cancels between close laws.
    own = _mean_log1p_square(h, torch.zeros_like(h), torch.zeros_like(h))
    peaks = log_student_peak(h) - log_student_peak(other_h)
    return peaks - log_scale_ratio + ((other_h + 0.5) * cross - (h + 0.5) * own)


def fisher_fall(a: Tensor, b: Tensor, log_x: Tensor) -> Tensor:
    """How far the log-density of log(x), for x ~ F(2 a, 2 b), is below its peak, which is at 0."""
    logit = log_x + (a / b).log()
    return logit_fall(a, b, logsigmoid(logit), logsigmoid(-logit))


def fisher_divergence(a: Tensor, b: Tensor, other_a: Tensor, other_b: Tensor) -> Tensor:
    """The KL of F(2 a, 2 b) against F(2 other_a, 2 other_b), all of one shape."""
    variance = (1 / a + 1 / b).detach()
    width = variance.sqrt().clamp(max=1.0)
    # Where the other score falls exponentially, it holds the integrand up for longer.
    depth = _DEPTH + (other_a / other_b).detach().log().abs()
    bulk = (2 * depth * variance).sqrt()
    u, step = _grid(
        -((bulk + depth / a.detach()) / width).asinh(), ((bulk + depth / b.detach()) / width).asinh(), 256
    )
    log_x = width * u.sinh()
    own = log_beta_peak(a, b) - fisher_fall(a, b, log_x)
    other = log_beta_peak(other_a, other_b) - fisher_fall(other_a, other_b, log_x)
    return width * step * (u.cosh() * own.exp() * (own - other)).sum(0)
