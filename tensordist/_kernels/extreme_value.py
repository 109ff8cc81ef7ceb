"""The moments and the KL of `expm1(c * G) / c` for a standard Gumbel G, which are smooth through c = 0."""

import math

import torch
from torch import Tensor

from tensordist._kernels.clamping import clamp
from tensordist._kernels.elementary import EULER_GAMMA
from tensordist._kernels.knot_rules import gumbel_rule
from tensordist._kernels.near_zero import expm1_over, log1p_over
from tensordist._kernels.stirling import polynomial

_SERIES_END = 0.04


def _zeta(s: int, cut: int = 200) -> float:
    """By Euler and Maclaurin's formula."""
    rest: float = cut ** (1 - s) / (s - 1) + cut**-s / 2 + s * cut ** (-s - 1) / 12
    rest -= s * (s + 1) * (s + 2) * cut ** (-s - 3) / 720
    return float(rest + math.fsum(math.pow(n, -s) for n in range(1, cut)))


# lgamma(1 - c) / c, and (lgamma(1 - 2 c) - 2 lgamma(1 - c)) / c**2, in powers of c.
_MEAN_SERIES = (EULER_GAMMA, *(_zeta(k) / k for k in range(2, 17)))
_SPREAD_SERIES = tuple((2**k - 2) * term for k, term in enumerate(_MEAN_SERIES[1:], 2))


def _regimes(c: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    is_small = c.abs() < _SERIES_END
    return is_small, torch.where(is_small, c, 0.0), torch.where(is_small, -1.0, c)


def _log_moment(c: Tensor) -> Tensor:
    is_small, small, large = _regimes(c)
    return torch.where(is_small, polynomial(small, _MEAN_SERIES), (1 - large).lgamma() / large)


def standard_mean(c: Tensor) -> Tensor:
    """For c < 1."""
    return expm1_over(c, _log_moment(c))


def standard_stddev(c: Tensor) -> Tensor:
    """For c < 1/2."""
    is_small, small, large = _regimes(c)
    direct = ((1 - 2 * large).lgamma() - 2 * (1 - large).lgamma()) / large.square()
    spread = torch.where(is_small, polynomial(small, _SPREAD_SERIES), direct)
    return (c * _log_moment(c)).exp() * expm1_over(c.square(), spread).sqrt()


def extreme_value_divergence(c: Tensor, other_c: Tensor, shift: Tensor, ratio: Tensor) -> Tensor:
    """The KL of the member (shift, ratio, c) against (0, 1, other_c), as a mean over the first one's G."""
    # The second one's 1 + c z is margin + gain * exp(c G).
    has_end, ends_alike = other_c != 0, c * other_c > 0
    gain = torch.where(ends_alike, other_c * ratio, 1.0) / torch.where(ends_alike, c, 1.0)
    margin = 1 - gain + other_c * shift
    outgrows = (c >= 1) | (c < -1) | ((c == -1) & (ratio >= 1))
    diverges = torch.where(has_end, ~ends_alike | (margin < 0), outgrows)
    c, other_c, shift, margin = (
        x.masked_fill(diverges, 0).unsqueeze(-1) for x in (c, other_c, shift, margin)
    )
    ratio, gain = (x.masked_fill(diverges, 1).unsqueeze(-1) for x in (ratio, gain))

    reach = 600 / clamp(c.detach(), min=1)
    own, log_weights = gumbel_rule(reach.squeeze(-1))
    growth = clamp(c * own, max=600)
    z = shift + ratio * expm1_over(c, torch.where(growth < 600, own, 600 / c.detach().masked_fill(c == 0, 1)))
    is_near_end = other_c * z < -0.5
    near_end = clamp(margin + gain * growth.exp(), min=1e-300).log() / torch.where(is_near_end, other_c, 1.0)
    other = torch.where(is_near_end, near_end, log1p_over(other_c, z.masked_fill(is_near_end, 0)))
    gaps = (1 + other_c) * other - (1 + c) * own - (-own).exp()
    terms = log_weights.exp() * gaps + (log_weights - other).exp()
    # Against a Gumbel, a tail that only just has a mean still adds something past the last node.
    beyond = clamp((c - 1) * reach, max=0).exp() * ratio / clamp(c * (1 - c), min=1e-300)
    total = terms.sum(-1, keepdim=True) + torch.where((other_c == 0) & (c > 0.5), beyond, 0.0) - ratio.log()
    return total.squeeze(-1).masked_fill(diverges, math.inf)
