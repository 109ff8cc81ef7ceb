"""What stands between a public method and a family's formula: dtypes, and values outside the support."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Generator, Tensor

from containers import needs_gradient
from tensordist._core.broadcasting import following
from tensordist._core.plain_values import as_point
from tensordist._core.support import (
    NEAR_MISS,
    bounds,
    innermost,
    interior_point,
    is_integer_range,
    is_interval,
    is_real,
    satisfies,
)
from tensordist._kernels.checks import surely_satisfies
from tensordist._kernels.clamping import clamp
from tensordist._kernels.precision import HALF, working_dtype


def operands(d: Any, value: Any) -> tuple[Any, Tensor, torch.dtype]:
    """The distribution and `value` in one dtype of at least 32 bits, and the dtype of the answer."""
    like = d._reference()
    dtype = like.dtype
    if isinstance(value, Tensor) and value.is_cpu is not like.is_cpu:
        d, value = following(d, value.device), following(value, like.device)
    if not isinstance(value, Tensor):
        value = as_point(d, value)
        return d if dtype is value.dtype else d.to(value.dtype), value, dtype
    elif value.dtype is dtype:
        if dtype not in HALF:
            return d, value, dtype
    elif not value.is_floating_point():
        if d._takes_indices:
            return d._widened(torch.float32) if dtype in HALF else d, value.long(), dtype
    elif value.ndim or not like.ndim:
        dtype = torch.promote_types(dtype, value.dtype)
    working = working_dtype(dtype)
    return d if like.dtype is working else d._widened(working), value.to(working), dtype


def real_operands(d: Any, *values: Any) -> tuple[Any, list[Tensor], torch.dtype]:
    """As `operands`, for any number of values, which are never indices."""
    dtype, points = d._reference().dtype, []
    for value in values:
        _, point, own = operands(d, value)
        dtype = torch.promote_types(dtype, own)
        points.append(point)
    # A plain number may have needed float64, which the answer does not.
    is_wide = any(point.dtype is torch.float64 for point in points)
    working = torch.float64 if is_wide else working_dtype(dtype)
    return d if d._reference().dtype is working else d.to(working), [x.to(working) for x in points], dtype


def scalar_rows(d: Any) -> Any:
    """The distribution with its `event_dims` back in the batch."""
    return d._released(d._event_dims) if d._event_dims else d


def is_discrete(d: Any) -> bool:
    return bool(getattr(d._support, "is_discrete", False))


def is_on_integers(d: Any) -> bool:
    return is_discrete(d) and d._has_density and not any(map(has_rounded_points, d._components()))


def has_rounded_points(d: Any) -> bool:
    """Whether its masses lie on computed points, which a wider dtype would move off the caller's values."""
    return not is_on_integers(d) if d._is_stepped() else d._computes_atoms()


def has_density(d: Any) -> bool:
    """Whether its cdf rises smoothly, apart from declared atoms. That of a transformed count does not."""
    return d._has_density and not d._is_stepped()


def summary(d: Any, formula: str) -> Tensor:
    """Call a formula that takes no value, in float32 if the parameters are narrower."""
    dtype = d._reference().dtype
    if dtype not in HALF:
        return getattr(d, formula)()  # type: ignore[no-any-return]
    result: Tensor = getattr(d._widened(torch.float32), formula)()
    return result.to(dtype) if result.is_floating_point() else result


def support_point(d: Any, formula: str, *arguments: Any) -> Tensor:
    """As `summary`, for a formula that gives points of the support, such as a sampler."""
    if d._reference().dtype not in HALF:
        return getattr(d, formula)(*arguments)  # type: ignore[no-any-return]
    return cast_sample(d, getattr(d._widened(torch.float32), formula)(*arguments))


def cast_sample(d: Any, samples: Tensor) -> Tensor:
    """Samples in the half precision of `d`. One that the cast leaves as it is may be an atom, and stays."""
    if not samples.is_floating_point():
        return samples
    largest = torch.finfo(d.dtype).max
    rounded = clamp(samples, -largest, largest).to(d.dtype)
    inside: Tensor = d._keep_inside(rounded)
    support = innermost(d._support)
    if support is None or support.event_dim > 1:
        return inside
    stays = rounded == samples
    return torch.where(stays if support.event_dim else stays & support.check(rounded), rounded, inside)


def call_sampler(method: Callable[..., Any], sample_shape: Sequence[int], generator: Generator | None) -> Any:
    """A sampler in a user's subclass may have torch's signature, with no generator."""
    return method(sample_shape) if generator is None else method(sample_shape, generator=generator)


def sum_last(terms: Tensor, dims: int) -> Tensor:
    if dims <= 0:
        return terms
    return terms.sum(-1) if dims == 1 else terms.sum(tuple(range(-dims, 0)))


def log_prob_anywhere(d: Any, value: Tensor) -> Tensor:
    """-inf outside the support, where the formula gets a point inside instead, so that no NaN arises."""
    support = d._support
    if support is None or is_real(innermost(support)) or surely_satisfies(support, value):
        return d._log_prob(value)  # type: ignore[no-any-return]
    if is_integer_range(support):
        return _log_prob_of_counts(d, value, *bounds(support))
    rank, inside = support.event_dim, satisfies(support, value, NEAR_MISS)
    spread = inside.reshape(inside.shape + (1,) * rank) if rank else inside
    log_probs = d._log_prob(torch.where(spread, value, interior_point(support, value)))
    return torch.where(inside, log_probs, sum_last(log_prob_outside(value), rank))


def own_log_prob(d: Any, value: Tensor) -> Tensor:
    """The family's own formula at any value. A subclass's public `log_prob` may sum it or check the value."""
    d = d._unvalidated()
    if not d._defines("_log_prob"):
        return d.log_prob(value)  # type: ignore[no-any-return]
    return d._log_prob(value) if d._log_prob_covers_outside else log_prob_anywhere(d, value)


def with_own_ends(d: Any, point: Tensor, log_probs: Tensor) -> Tensor:
    """For plain values of which some needed float64. An end may count as the nearest float inside, in d's dtype."""
    narrow = d.float()
    support = narrow._support
    if not is_interval(support):
        return log_probs
    (lower, upper), rounded = bounds(support), point.float()
    on_end = (point == lower) | (point == upper)
    own = own_log_prob(narrow, torch.where(on_end, rounded, interior_point(support, rounded)))
    return torch.where(on_end, own, log_probs)


def _log_prob_of_counts(d: Any, value: Tensor, lower: Any, upper: Any) -> Tensor:
    is_live = needs_gradient(value)
    plain = value.detach() if is_live else value
    if isinstance(lower, Tensor) or isinstance(upper, Tensor):
        nearest = clamp(clamp(plain, min=lower), max=upper).detach().floor()
    else:
        nearest = clamp(plain, lower, min(upper, torch.finfo(value.dtype).max)).floor_()
    is_count = plain == nearest
    log_probs: Tensor = d._log_prob(torch.where(is_count, value, nearest) if is_live else nearest)
    return log_probs + is_count.log()


def log_prob_outside(value: Tensor) -> Tensor:
    """-inf, but NaN stays NaN, so that a fault upstream shows."""
    return clamp(value.detach(), max=-math.inf)
