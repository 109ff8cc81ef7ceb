"""Quantiles of the gamma and beta distributions in float64, with implicit gradients.

The log of either tail is concave in log(x), or logit(x), so Newton's method closes in from one side when it
starts beyond the root. The iteration is a torch operator: a compiler sees one call, not the unrolled loop.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from tensordist._kernels.chunked import in_chunks
from tensordist._kernels.clamping import clamp
from tensordist._kernels.incomplete import interior_beta_tail, interior_gamma_tail, is_positive_and_finite
from tensordist._kernels.native import native
from tensordist._kernels.operators import define_elementwise
from tensordist._kernels.stirling import log_beta_kernel, log_gamma_kernel, log_ratio

_MOST_STEPS = 12
# The exponential of this, or of half of it, is out of float64's range.
_LOG_LIMIT = 2000.0
# Below this, a density is a pure power of x. Much further down, its second derivatives would overflow.
_LOG_TINY = -200.0


class _Tail(NamedTuple):
    """The log of a tail at a point, its derivative there, and the derivative of the log-density."""

    log_mass: Tensor
    slope: Tensor
    density_slope: Tensor


def _gamma_tail(a: Tensor, upper: Tensor, t: Tensor, may_look: bool = False) -> _Tail:
    """At x = a exp(t): a plain log(x) would have too few digits for the spread at a huge `a`."""
    x, log_x = a * t.exp(), a.log() + t
    log_mass = in_chunks(partial(interior_gamma_tail, may_look=may_look), a, x, log_x, upper)
    at_tiny = log_gamma_kernel(a, torch.where(log_x < _LOG_TINY, math.exp(_LOG_TINY), x))
    log_density = at_tiny + a * clamp(log_x - _LOG_TINY, max=0.0)
    return _Tail(log_mass, (1 - 2 * upper) * torch.exp(log_density - log_mass), a - x)


def _beta_tail(a: Tensor, b: Tensor, logit: Tensor, may_look: bool = False) -> _Tail:
    """The lower tail."""
    is_mirrored = logit > 0
    a, b = torch.where(is_mirrored, b, a), torch.where(is_mirrored, a, b)
    log_x = torch.nn.functional.logsigmoid(torch.where(is_mirrored, -logit, logit))
    log_mass = in_chunks(
        partial(interior_beta_tail, may_look=may_look), a, b, log_x.exp(), log_x, is_mirrored.to(a.dtype)
    )
    x = clamp(log_x, min=_LOG_TINY).exp()
    log_density = log_beta_kernel(a, b, x, 1 - x) + a * clamp(log_x - _LOG_TINY, max=0.0)
    return _Tail(
        log_mass, torch.exp(log_density - log_mass), torch.where(is_mirrored, -1, 1) * (a - (a + b) * x)
    )


def _gamma_bounds(a: Tensor, log_p: Tensor) -> tuple[Tensor, Tensor]:
    """Values of log(x / a) beyond which each tail holds less than p, by Chernoff's bound."""
    depth = -log_p / a
    distance = (2 * depth).sqrt() + depth
    return -distance, distance.log1p()


def _newton(
    tail_at: Callable[[Tensor], _Tail], log_p: Tensor, t: Tensor, low: Tensor, high: Tensor
) -> Tensor:
    low, high = clamp(low, min=-_LOG_LIMIT), clamp(high, max=_LOG_LIMIT)
    t = clamp(t, low, high)
    is_done = torch.zeros_like(t, dtype=torch.bool)
    for _ in range(_MOST_STEPS):
        log_mass, slope, density_slope = tail_at(t)
        step = (log_p - log_mass) / slope
        # Halley's correction, limited to where it can be trusted.
        bend = step * (density_slope - slope)
        moved = clamp(t + (step / clamp(1 + bend / 2, 0.5, 2.0)).nan_to_num(0.0), low, high)
        is_close = (bend.abs() < 1e-6) & ((log_p - log_mass).abs() < 1e-6)
        is_last = is_close | ((moved - t).abs() <= 1e-15 * clamp(t.abs(), min=1.0))
        # An element that is done stays put, so that its result does not depend on its neighbours.
        t, is_done = torch.where(is_done, t, moved), is_done | is_last
        # Only on the CPU is it free to look.
        if t.is_cpu and is_done.all():
            break
    return t


def _gamma_root(a: Tensor, upper: Tensor, log_p: Tensor) -> Tensor:
    low, high = _gamma_bounds(a, log_p)
    # P(a, x) < x^a / Gamma(a + 1), which is nearly an equality where x is small.
    log_lower_mass = torch.where(upper > 0, torch.log1p(-log_p.exp()), log_p)
    log_x = (log_lower_mass + torch.lgamma(a + 1)) / a
    near_origin = torch.maximum(low, log_x - a.log())
    start = torch.where((upper > 0) & (log_x > -1), high, near_origin)
    return _newton(lambda t: _gamma_tail(a, upper, t, t.is_cpu), log_p, start, low, high)


def _beta_root(a: Tensor, b: Tensor, log_p: Tensor) -> Tensor:
    # The logit is the difference of the logs of two gamma variables: allow each of them half of p.
    low_a, high_a = _gamma_bounds(a, log_p - math.log(2))
    low_b, high_b = _gamma_bounds(b, log_p - math.log(2))
    centre = log_ratio(a, b)
    low, high = centre + low_a - high_b, centre + high_a - low_b
    return _newton(lambda t: _beta_tail(a, b, t, t.is_cpu), log_p, low, low, high)


define_elementwise("gamma_root", _gamma_root)
define_elementwise("beta_root", _beta_root)


def _with_implicit_gradient(root: Tensor, tail: _Tail, log_p: Tensor) -> Tensor:
    """Add a Halley step of length zero, whose first and second derivatives are those of the root."""
    gap = log_p - tail.log_mass
    step = (gap - gap.detach()) / tail.slope
    return root + step - step * step * (tail.density_slope - tail.slope).detach() / 2


def _smaller_tail(p: Tensor, is_inside: Tensor, upper: bool) -> tuple[Tensor, Tensor]:
    """The log of the mass of the smaller tail, and whether that is the upper one."""
    p = torch.where(is_inside, p, 0.5)
    return torch.where(p > 0.5, 1 - p, p).log(), p <= 0.5 if upper else p > 0.5


def _with_ends(root: Tensor, p: Tensor, is_valid: Tensor, upper: bool) -> Tensor:
    root = torch.where(p == int(upper), -math.inf, torch.where(p == int(not upper), math.inf, root))
    return torch.where(is_valid & (p >= 0) & (p <= 1), root, math.nan)


@native
def gamma_quantile_log_ratio(a: Tensor, p: Tensor, *, upper: bool) -> Tensor:
    """`log(x / a)`, within +-2000, for the x at which P(a, x), or Q(a, x), is p. Float64, of one shape."""
    is_valid = is_positive_and_finite(a)
    a = torch.where(is_valid, a, 1.0)
    log_p, is_upper = _smaller_tail(p, (p > 0) & (p < 1), upper)
    side = is_upper.to(a.dtype)
    root = torch.ops.tensordist.gamma_root(a.detach(), side, log_p.detach())
    return _with_ends(_with_implicit_gradient(root, _gamma_tail(a, side, root), log_p), p, is_valid, upper)


@native
def beta_quantile_logit(a: Tensor, b: Tensor, p: Tensor, *, upper: bool) -> Tensor:
    """`logit(x)`, within +-2000, for the x at which I_x(a, b), or 1 - I, is p. Float64, of one shape."""
    is_valid = is_positive_and_finite(a) & is_positive_and_finite(b)
    a, b = torch.where(is_valid, a, 1.0), torch.where(is_valid, b, 1.0)
    log_p, is_upper = _smaller_tail(p, (p > 0) & (p < 1), upper)
    a, b = torch.where(is_upper, b, a), torch.where(is_upper, a, b)
    root = torch.ops.tensordist.beta_root(a.detach(), b.detach(), log_p.detach())
    logit = _with_implicit_gradient(root, _beta_tail(a, b, root), log_p)
    return _with_ends(torch.where(is_upper, -logit, logit), p, is_valid, upper)


def gamma_log_ratio_at_logit(a: Tensor, logit: Tensor) -> Tensor:
    """`gamma_quantile_log_ratio` at the lower level `sigmoid(logit)`, for a finite logit."""
    is_valid, side = is_positive_and_finite(a), (logit > 0).to(a.dtype)
    a, side, log_p = torch.broadcast_tensors(torch.where(is_valid, a, 1.0), side, _log_smaller_tail(logit))
    root = torch.ops.tensordist.gamma_root(a.detach(), side, log_p.detach())
    return _with_implicit_gradient(root, _gamma_tail(a, side, root), log_p).masked_fill(~is_valid, math.nan)


def beta_logit_at_logit(a: Tensor, b: Tensor, logit: Tensor) -> Tensor:
    """`beta_quantile_logit` at the lower level `sigmoid(logit)`, for a finite logit."""
    is_valid, is_upper = is_positive_and_finite(a) & is_positive_and_finite(b), logit > 0
    a, b = torch.where(is_valid, a, 1.0), torch.where(is_valid, b, 1.0)
    a, b = torch.where(is_upper, b, a), torch.where(is_upper, a, b)
    log_p = _log_smaller_tail(logit).expand_as(a)
    root = torch.ops.tensordist.beta_root(a.detach(), b.detach(), log_p.detach())
    lower = _with_implicit_gradient(root, _beta_tail(a, b, root), log_p)
    return torch.where(is_upper, -lower, lower).masked_fill(~is_valid, math.nan)


def _log_smaller_tail(logit: Tensor) -> Tensor:
    return torch.nn.functional.logsigmoid(torch.where(logit > 0, -logit, logit))


def gamma_quantile_derivative(a: Tensor, x: Tensor, order: int) -> Tensor:
    """The derivative of that order, in `a`, of the quantile that is at x. Float64, of one shape."""
    with torch.enable_grad():
        moved, upper, t = a.detach().requires_grad_(), (x > a).to(a.dtype), log_ratio(x, a)
        start = _gamma_tail(a, upper, t)
        for _ in range(order):  # Each step back to the same level makes one more derivative right.
            t = t - (_gamma_tail(moved, upper, t).log_mass - start.log_mass) / start.slope
        derivative = moved * t.exp()
        for _ in range(order):
            (derivative,) = torch.autograd.grad(derivative.sum(), moved, create_graph=True)
    return derivative.detach()
