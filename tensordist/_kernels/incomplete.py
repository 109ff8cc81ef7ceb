"""The regularised incomplete gamma and beta functions, by 32-node Gauss-Legendre quadrature in float64.

The work is the same at every parameter, and autograd differentiates the rule itself. There are two regimes:

- Near the origin, the lower tail is its leading power of x times a correction close to 1. Its log has full
  relative accuracy, so the upper tail follows even where a tiny shape leaves almost nothing in it.
- Elsewhere, the log-density of log(x), or of logit(x), is concave. The tail that leads away from its peak is
  integrated up to where the density has fallen by a factor of exp(36).
"""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from tensordist._kernels.chunked import in_chunks
from tensordist._kernels.clamping import clamp
from tensordist._kernels.devices import constant_table
from tensordist._kernels.elementary import log1mexp, safe_log
from tensordist._kernels.native import native
from tensordist._kernels.quadrature import gauss_legendre
from tensordist._kernels.stirling import STIRLING_SERIES, log_beta_kernel, log_gamma_kernel, polynomial

_NEAR_ORIGIN = 3.0
_DEPTH = 36.0


def _rule(like: Tensor) -> tuple[Tensor, Tensor]:
    """Nodes and weights on [0, 1], along a new first dimension."""
    nodes, weights = gauss_legendre(32, like)
    return nodes.view(-1, *(1,) * like.ndim), weights.view(-1, *(1,) * like.ndim)


def _log_rising(x: Tensor, step: Tensor) -> Tensor:
    """`lgamma(x + step) - lgamma(x)`, with an error that shrinks with the step, however tiny that is."""
    index = torch.arange(10, dtype=x.dtype, device=x.device).view(-1, *(1,) * x.ndim)
    shifted = x + 10
    growth = torch.log1p(step / shifted)
    series = constant_table(STIRLING_SERIES, x).view(-1, *(1,) * x.ndim)
    powers = -2 * index[: len(STIRLING_SERIES)] - 1
    remainder = (series * torch.exp(powers * shifted.log()) * torch.expm1(powers * growth)).sum(0)
    stirling = (shifted - 0.5) * growth + step * (torch.log(shifted + step) - 1) + remainder
    return stirling - torch.log1p(step / (x + index)).sum(0)


def _log_origin_correction(a: Tensor, log_factor: Callable[[Tensor], Tensor]) -> Tensor:
    """The log of the mean of `exp(log_factor(u))` for u ~ Beta(a, 1), where `log_factor(0)` is 0."""
    nodes, weights = _rule(a)
    # With u^(a + 1) = node^6, the power of u leaves the integrand, which is then smooth at 0 for every a.
    u = torch.exp(6 * nodes.log() / (a + 1))
    return torch.log1p(a / (a + 1) * (6 * nodes**5 * weights * torch.expm1(log_factor(u)) / u).sum(0))


def _log_outward_integral(
    slope: Tensor,
    curvature: Tensor,
    bend: Callable[[Tensor], Tensor],
    bend_slope: Callable[[Tensor], Tensor],
) -> Tensor:
    """The log of the integral of `exp(slope * s - bend(s))` from 0 to the side on which it falls.

    `bend` is convex and starts as `curvature * s^2 / 2`.
    """
    nodes, weights = _rule(slope)
    # The end of a parabola's fall, drawn in because the bend may be exponential, and then one Newton step.
    reach = _DEPTH / (slope.abs() + torch.hypot(slope, math.sqrt(2 * _DEPTH) * curvature.sqrt()))
    end = torch.where(slope > 0, -2, 2) * reach.asinh()
    end = (end - (slope * end - bend(end) + _DEPTH) / (slope - bend_slope(end))).detach()
    s = end * nodes
    return end.abs().log() + (weights * torch.exp(slope * s - bend(s))).sum(0).log()


def _choose_tail(log_tail: Tensor, is_wanted: Tensor) -> Tensor:
    # A tail that is all of the mass, to the last bit, would give its complement an infinite gradient.
    return torch.where(is_wanted, log_tail, log1mexp(clamp(log_tail, max=-1e-307)))


def _in_regime(
    is_near: Tensor, near: Callable[[], Tensor], far: Callable[[], Tensor], may_look: bool
) -> Tensor:
    """Where Python `may_look` at the values, a regime that no element is in is not computed."""
    if may_look and (is_near.all() or not is_near.any()):
        return near() if is_near.all() else far()
    return torch.where(is_near, near(), far())


def interior_gamma_tail(a: Tensor, x: Tensor, log_x: Tensor, upper: Tensor, may_look: bool = False) -> Tensor:
    """log Q(a, x) where `upper` is 1 and log P(a, x) where it is 0, for finite `a > 0` and finite `log_x`."""
    is_near = x <= _NEAR_ORIGIN
    log_tail = _in_regime(
        is_near,
        lambda: _near_gamma_tail(a, torch.where(is_near, x, 0.0), log_x),
        lambda: _far_gamma_tail(a, torch.where(is_near, _NEAR_ORIGIN, x)),
        may_look,
    )
    return _choose_tail(log_tail, (~is_near & (a <= x)) == (upper > 0))


def _near_gamma_tail(a: Tensor, x: Tensor, log_x: Tensor) -> Tensor:
    return a * log_x - _log_rising(torch.ones_like(a), a) + _log_origin_correction(a, lambda u: -x * u)


def _far_gamma_tail(a: Tensor, x: Tensor) -> Tensor:
    slope = a - x

    def bend(s: Tensor) -> Tensor:
        series = s * s * polynomial(s, (1 / 2, 1 / 6, 1 / 24, 1 / 120))
        return x * torch.where(s.abs() < 1e-3, series, s.expm1() - s)

    return log_gamma_kernel(a, x) + _log_outward_integral(slope, x, bend, lambda s: x * s.expm1())


def interior_beta_tail(
    a: Tensor, b: Tensor, x: Tensor, log_x: Tensor, upper: Tensor, may_look: bool = False
) -> Tensor:
    """The same for the beta function, with x <= 1/2."""
    is_near = b * x <= _NEAR_ORIGIN
    far_b, far_x = torch.where(is_near, 2 * _NEAR_ORIGIN, b), torch.where(is_near, 0.5, x)
    slope = a * (1 - far_x) - far_b * far_x
    log_tail = _in_regime(
        is_near,
        lambda: _near_beta_tail(a, b, torch.where(is_near, x, 0.0), log_x),
        lambda: _far_beta_tail(a, far_b, far_x, slope),
        may_look,
    )
    return _choose_tail(log_tail, (~is_near & (slope <= 0)) == (upper > 0))


def _near_beta_tail(a: Tensor, b: Tensor, x: Tensor, log_x: Tensor) -> Tensor:
    from_b, from_one = _log_rising(torch.stack((b, torch.ones_like(b))), a).unbind()
    return (
        a * log_x + (from_b - from_one) + _log_origin_correction(a, lambda u: (b - 1) * torch.log1p(-x * u))
    )


def _far_beta_tail(a: Tensor, b: Tensor, x: Tensor, slope: Tensor) -> Tensor:
    y, total = 1 - x, a + b
    curvature = total * x * y
    cubic, quartic, quintic = (y - x) / 6, (1 - 6 * x * y) / 24, (y - x) * (1 - 12 * x * y) / 120

    def bend(s: Tensor) -> Tensor:
        series = curvature * (s * s * (0.5 + s * (cubic + s * (quartic + s * quintic))))
        return torch.where(s.abs() < 1e-3, series, total * (torch.log1p(x * s.expm1()) - x * s))

    def bend_slope(s: Tensor) -> Tensor:
        return curvature * s.expm1() / (1 + x * s.expm1())

    return log_beta_kernel(a, b, x, y) + _log_outward_integral(slope, curvature, bend, bend_slope)


def is_positive_and_finite(x: Tensor) -> Tensor:
    return (x > 0) & (x < math.inf)


def _with_ends(log_tail: Tensor, is_empty: Tensor, is_full: Tensor, is_valid: Tensor) -> Tensor:
    log_tail = torch.where(is_empty, -math.inf, torch.where(is_full, 0.0, log_tail))
    return torch.where(is_valid & ~(is_empty & is_full), log_tail, math.nan)


@native
def log_gamma_tail(a: Tensor, x: Tensor, *, upper: bool) -> Tensor:
    """log P(a, x) or log Q(a, x) of float64 tensors."""
    is_inside = is_positive_and_finite(a) & is_positive_and_finite(x)
    inner_a, inner_x = torch.where(is_inside, a, 1.0), torch.where(is_inside, x, 1.0)
    log_tail = in_chunks(interior_gamma_tail, inner_a, inner_x, inner_x.log(), torch.full_like(a, int(upper)))
    is_below, is_above = (x == 0) | (a == math.inf), (x == math.inf) | (a == 0)
    is_empty, is_full = (is_above, is_below) if upper else (is_below, is_above)
    return _with_ends(log_tail, is_empty, is_full, (a >= 0) & (x >= 0))


def _log_beta_tail(
    a: Tensor, b: Tensor, x: Tensor, log_x: Tensor, is_mirrored: Tensor, upper: bool
) -> Tensor:
    """`x` is the distance to the nearer end of the unit interval, which is 1 where `is_mirrored`."""
    a, b = torch.where(is_mirrored, b, a), torch.where(is_mirrored, a, b)
    is_upper = ~is_mirrored if upper else is_mirrored
    is_inside = is_positive_and_finite(a) & is_positive_and_finite(b) & (log_x > -math.inf)
    inner = [torch.where(is_inside, argument, 0.5) for argument in (a, b, x)]
    log_tail = in_chunks(
        interior_beta_tail, *inner, torch.where(is_inside, log_x, -1.0), is_upper.to(a.dtype)
    )
    is_below, is_above = (log_x == -math.inf) | (a == math.inf) | (b == 0), (a == 0) | (b == math.inf)
    is_above = is_above & (log_x > -math.inf)
    is_empty, is_full = torch.where(is_upper, is_above, is_below), torch.where(is_upper, is_below, is_above)
    return _with_ends(log_tail, is_empty, is_full, (a >= 0) & (b >= 0) & (x >= 0))


@native
def log_beta_tail(a: Tensor, b: Tensor, x: Tensor, y: Tensor, *, upper: bool) -> Tensor:
    """log I_x(a, b), or the log of its complement, of float64 tensors with y = 1 - x."""
    is_mirrored = y < x
    nearer = torch.where(is_mirrored, y, x)
    return _log_beta_tail(a, b, nearer, safe_log(torch.where(nearer > 0, nearer, 0.0)), is_mirrored, upper)


@native
def log_beta_tail_at_logit(a: Tensor, b: Tensor, logit: Tensor, *, upper: bool) -> Tensor:
    """The same at `x = sigmoid(logit)`, which may be closer to an end than float64 can say."""
    is_mirrored = logit > 0
    log_nearer = torch.nn.functional.logsigmoid(torch.where(is_mirrored, -logit, logit))
    return _log_beta_tail(a, b, log_nearer.exp(), log_nearer, is_mirrored, upper)
