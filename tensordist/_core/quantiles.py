"""Quantiles from either side and from log levels. All go through the level's logit, which keeps both tails."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

from containers import needs_gradient
from tensordist._core.evaluation import (
    has_density,
    has_rounded_points,
    is_on_integers,
    own_log_prob,
    real_operands,
    scalar_rows,
)
from tensordist._core.far_tails import LOG_FAINT, log_tail
from tensordist._core.support import atoms_of, bounds, interior_point
from tensordist._core.tails import LIMITS, tail
from tensordist._kernels.clamping import clamp
from tensordist._kernels.elementary import log1mexp
from tensordist._kernels.mixing import following_root, least_float_where
from tensordist._kernels.precision import in_float64
from tensordist._kernels.row_chunks import may_occur

# Between these logits a float64 level keeps 13 digits of the smaller tail.
_PLAIN_LEVELS = (-700.0, 7.0)
# Past this one it keeps fewer than 6.
_LAST_LEVEL = 23.0


def side_quantile(d: Any, name: str, value: Any) -> Tensor:
    """`isf`, `isf_of_log` or `icdf_of_log`."""
    working, (level,), dtype = real_operands(d, value)
    log = name.endswith("_of_log")
    if d._validates(level) and not (level <= 0 if log else (level >= 0) & (level <= 1)).all():
        wanted = "log-probabilities, which are at most 0" if log else "probabilities from 0 to 1"
        raise ValueError(f"{type(d).__name__}.{name.removesuffix('_of_log')} takes {wanted}, got {value}")
    return quantile_of_level(working, level, upper=name.startswith("isf"), log=log).to(dtype)


def greatest_isf(d: Any, name: str, value: Any) -> Tensor:
    """As `isf`, but a level that is the height of a step belongs to the next, as a mirror image needs."""
    working, (level,), dtype = real_operands(d, value)
    return quantile_of_level(working, level, upper=True, ties=1).to(dtype)


def quantile_of_level(
    d: Any, level: Tensor, *, upper: bool = False, log: bool = False, ties: int = -1
) -> Tensor:
    # The cdf of a count is rounded down, so that as a level it needs no allowance for its dtype.
    is_exact = not upper and not log and is_on_integers(d) and d._defines("_log_tail")
    rounding = 0.0 if has_density(d) else ties * torch.finfo(torch.float64 if is_exact else level.dtype).eps
    return _through_logit(d, level, partial(_logit, upper=upper, log=log, rounding=rounding))


def _through_logit(d: Any, level: Tensor, logit_of: Callable[[Tensor], Tensor]) -> Tensor:
    if has_rounded_points(d):
        return _with_ends(d, _wide_logit(level, logit_of))
    return _wide_quantile(d, level, logit_of)


@in_float64
def _wide_logit(level: Tensor, logit_of: Callable[[Tensor], Tensor]) -> Tensor:
    return logit_of(level)


@in_float64
def _wide_quantile(d: Any, level: Tensor, logit_of: Callable[[Tensor], Tensor]) -> Tensor:
    return _with_ends(d, logit_of(level))


def _logit(level: Tensor, *, upper: bool, log: bool, rounding: float) -> Tensor:
    """That of the cdf. A level that is the height of a step but for `rounding` is moved to that side of it."""
    none, whole = (-math.inf, 0.0) if log else (0.0, 1.0)
    inside = (level > none) & (level < whole)
    safe = torch.where(inside, level, -1.0 if log else 0.5)
    logit = safe - log1mexp(safe) if log else safe.log() - torch.log1p(-safe)
    end = torch.full_like(logit, math.nan).masked_fill(level == none, -math.inf)
    logit = torch.where(inside, logit, end.masked_fill(level == whole, math.inf))
    logit = -logit if upper else logit
    if not rounding:
        return logit
    plain, size = safe.detach(), 1 + logit.detach().nan_to_num(0, 0, 0).abs()
    of_level = clamp(abs(rounding) * (plain / plain.expm1() if log else 0.5 / (1 - plain)), max=0.5)
    return logit + math.copysign(1, rounding) * (of_level + (2 * abs(rounding) + 2e-13) * size)


def logit_quantile(d: Any, name: str, value: Any) -> Tensor:
    working, (logit,), dtype = real_operands(d, value)
    return _through_logit(working, logit, lambda x: x).to(dtype)


def _with_ends(d: Any, logit: Tensor) -> Tensor:
    d, inside = scalar_rows(d), logit.isfinite()
    result: Tensor = d._quantile_at_logit(torch.where(inside, logit, 0.0))
    if needs_gradient(result) and may_occur(overflows := result.isinf()):
        # Their infinite slopes would spoil the gradients of the others.
        result = torch.where(
            overflows, result.detach(), d._quantile_at_logit(logit.where(inside & ~overflows, 0.0))
        )
    if not may_occur(~inside):
        return result
    lower, upper = ends(d)
    end = torch.where(logit < 0, lower, torch.where(logit > 0, upper, torch.full_like(result, math.nan)))
    return torch.where(inside, result, end)


def ends(d: Any) -> tuple[Tensor, Tensor]:
    """The least and the greatest value. A family may know them better than its support does."""
    zero = d._reference().new_zeros(())
    if d._cdf_covers_ends and d._defines("_icdf"):
        return d._icdf(zero.expand(d._full_shape)), d._icdf((zero + 1).expand(d._full_shape))
    lower, upper = bounds(d._support)
    return zero + lower, zero + upper


def has_tails(d: Any) -> bool:
    return any(d._defines(f"_{name}") for name in (*LIMITS, "log_tail"))


def derived_quantile(d: Any, logit: Tensor) -> Tensor:
    """From `_icdf` where a plain level has the digits, and else by root finding."""
    if not d._defines("_icdf"):
        if not has_tails(d):
            raise d._lacks("quantile function", "torch.quantile of samples")
        return root_of_tail(d, logit)
    last = _PLAIN_LEVELS[1] if has_tails(d) else _LAST_LEVEL
    is_far = (logit < _PLAIN_LEVELS[0]) | (logit > last)
    near: Tensor = d._icdf(logit.masked_fill(is_far, 0).sigmoid().expand(_shape(d, logit)))
    if not may_occur(is_far):
        return near
    return torch.where(is_far, root_of_tail(d, logit) if has_tails(d) else math.nan, near)


def _shape(d: Any, value: Tensor) -> torch.Size:
    return torch.broadcast_shapes(d._full_shape, value.shape)  # type: ignore[no-any-return]


def root_of_tail(d: Any, logit: Tensor) -> Tensor:
    """The least float at which the cdf reaches a level, with the derivatives of the exact root."""
    if d._family_event_shape():
        raise d._lacks("quantile function for events of several elements", "torch.quantile of samples")
    logit = logit.expand(_shape(d, logit))
    is_upper, fixed, plain = logit > 0, d.detach(), logit.detach()
    log_tail_of = log_tail if may_occur(plain.abs() > -LOG_FAINT) else tail
    sides = may_occur(~is_upper) or not is_upper.numel(), may_occur(is_upper)

    def excess(of: Any, x: Tensor, t: Tensor) -> Tensor:
        """How far the log of the smaller tail is past its target. It rises with x."""
        below = log_tail_of(of, "log_cdf", x) - logsigmoid(t) if sides[0] else t
        above = logsigmoid(-t) - log_tail_of(of, "log_survival", x) if sides[1] else t
        return torch.where(is_upper, above, below)

    lower, upper = (end.detach().expand(plain.shape) for end in ends(fixed))
    middle = interior_point(torch.distributions.constraints.interval(lower, upper), plain)

    def is_reached(x: Tensor) -> Tensor:
        gap = excess(fixed, x, plain)
        return torch.where(gap.isnan(), x > middle, gap >= 0)  # A formula may overflow far out.

    root = least_float_where(is_reached, lower, upper, is_on_integers(d))
    gap, *others = excess(fixed, torch.stack([root, root.nextafter(lower), middle.expand_as(root)]), plain)
    root = root.masked_fill(gap.isnan() | others[0].isnan() | others[1].isnan(), math.nan)
    if has_density(d) and not atoms_of(d._support):
        # A tail that falls to 0 inside the support has run out of digits, and cannot tell where the level is.
        leaps = torch.where(
            is_upper, gap.isinf() & (root < upper), others[0].isinf() & (root.nextafter(lower) > lower)
        )
        root = root.masked_fill(leaps & (root.abs() > 1e-290), math.nan)
    if not (torch.is_grad_enabled() or needs_gradient(logit)):
        return root
    if d._is_stepped():
        # A step function has a gradient of zero, and `backward` should find it.
        return root + 0 * clamp(excess(d, middle, logit), -1, 1).nan_to_num(0.0)
    pins = (*atoms_of(d._support), *ends(d))
    is_free = root.isfinite() & (gap.isfinite() if has_density(d) else gap < 1e-9)
    for pin in pins:
        is_free = is_free & (root != pin)
    point = torch.where(is_free, root, middle)
    if d._defines("_log_prob"):
        reached = torch.where(is_upper, logsigmoid(-plain) - gap, logsigmoid(plain) + gap)
        slope = (own_log_prob(fixed, point) - reached).exp()
    else:
        slope = torch.func.grad(lambda x: excess(fixed, x, plain).sum())(point)
    is_free = is_free & (slope > 0)
    slope = torch.where(is_free, slope, 1.0)
    point = following_root(lambda x: torch.where(is_free, excess(d, x, logit), 0.0), point, slope)
    for pin in pins:
        root = torch.where(root == pin, pin, root)
    return torch.where(is_free, point, root)


def central_end(d: Any, name: str, value: Any) -> Tensor:
    """`interval_low` or `interval_high`."""
    working, (mass,), dtype = real_operands(d, value)
    if d._validates(mass) and not ((mass >= 0) & (mass <= 1)).all():
        raise ValueError(f"{type(d).__name__}.interval takes a mass from 0 to 1, got {value}")
    # Half of the rest is exact in any dtype for a mass above a half, and below that it is not small.
    level = ((1 - mass) / 2).masked_fill(mass < 0, math.nan)
    return quantile_of_level(working, level, upper=name == "interval_high").to(dtype)
