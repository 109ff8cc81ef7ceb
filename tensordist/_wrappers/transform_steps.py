"""The mathematics of a chain of transforms, one step at a time: shapes, Jacobians, direction and image."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Size, Tensor
from torch.distributions import Transform, biject_to, constraints, transform_to, transforms
from torch.nn.functional import logsigmoid

from tensordist._core.broadcasting import _broadcast_pair, compact
from tensordist._core.support import bounds, innermost, interior_point, satisfies
from tensordist._wrappers.composite import sum_last

_Inverse = transforms._InverseTransform
_INCREASING = (
    transforms.ExpTransform,
    transforms.SigmoidTransform,
    transforms.SoftplusTransform,
    transforms.TanhTransform,
)
_MONOTONE = (
    *_INCREASING,
    transforms.AffineTransform,
    transforms.PowerTransform,
    transforms.CumulativeDistributionTransform,
)


def flattened(chain: Sequence[Any]) -> list[Any]:
    """The steps that do the work, without the wrappers that group them or widen their events."""
    steps = []
    for transform in chain:
        kind = type(transform)
        if kind is transforms.ComposeTransform:
            steps += flattened(transform.parts)
        elif kind is transforms.IndependentTransform:
            steps += flattened([transform.base_transform])
        elif kind is _Inverse and type(transform.inv) is transforms.IndependentTransform:
            steps += [step.inv for step in reversed(flattened([transform.inv]))]
        else:
            steps.append(transform)
    return steps


def upright(step: Any) -> Any:
    return step.inv if type(step) is _Inverse else step


def shape_after(steps: Sequence[Any], shape: Size, backward: bool = False) -> Size:
    for step in reversed(steps) if backward else steps:
        core = upright(step)
        kind = type(core)
        if kind is transforms.AffineTransform:
            given = {"loc": core.loc, "scale": core.scale}
        elif kind is transforms.PowerTransform:
            given = {"exponent": core.exponent}
        elif kind is transforms.CumulativeDistributionTransform:
            given = {"distribution": core.distribution}
        else:
            shape = Size(step.inverse_shape(shape) if backward else step.forward_shape(shape))
            continue
        for name, value in given.items():
            if not isinstance(value, (int, float)):
                own = value.batch_shape if name == "distribution" else Size(value.shape)
                shape = _broadcast_pair(shape, own, kind.__name__, name)
    return shape


def call_uncached(step: Any, x: Tensor) -> Any:
    """`step(x)`, leaving the latest draw in its cache."""
    if not step._cache_size:
        return step(x)
    return step.inv._inverse(x) if type(step) is _Inverse else step._call(x)


def remembers(step: Any, y: Tensor) -> bool:
    """Whether the step's cache holds the exact preimage of `y`."""
    if not step._cache_size:
        return False
    return y is (step.inv._cached_x_y[0] if type(step) is _Inverse else step._cached_x_y[1])


def log_jacobian(step: Any, x: Tensor, y: Tensor, rank: int) -> Any:
    """log |det dy/dx| over the last `rank` dimensions of x. It broadcasts to the other dimensions."""
    kind = type(step)
    if kind is transforms.AffineTransform:
        # torch's own misses the event dimensions along which the scale is broadcast.
        if not isinstance(step.scale, Tensor):
            return math.log(abs(step.scale)) * math.prod(x.shape[x.ndim - rank :])
        terms = compact(step.scale).abs().log()
        return (
            sum_last(terms.expand(*terms.shape[: -rank or None], *x.shape[x.ndim - rank :]), rank)
            if rank
            else terms
        )
    if kind is transforms.PowerTransform:
        # torch's own takes the log of y / x, which overflows.
        return sum_last(torch.xlogy(step.exponent - 1, x) + compact(step.exponent).abs().log(), rank)
    if kind is transforms.SigmoidTransform:
        return sum_last(x.sub(logsigmoid(x), alpha=2).neg_(), rank)  # Half the work of torch's own.
    if kind is _Inverse:
        return -log_jacobian(step.inv, y, x, rank + step.codomain.event_dim - step.domain.event_dim)
    return sum_last(step.log_abs_det_jacobian(x, y), rank - reduced_dims(step.domain))


def reduced_dims(constraint: Any) -> int:
    """How many dimensions a check or a Jacobian removes. A stack keeps an axis that it counts."""
    if isinstance(constraint, constraints.stack):
        return max(reduced_dims(piece) for piece in constraint.cseq)
    return constraint.event_dim  # type: ignore[no-any-return]


def direction(step: Any) -> Any:
    """1 or -1, as a number or tensor. NotImplementedError if the step is not monotone."""
    core = upright(step)
    # torch remembers the first sign of an exponent, whatever is written to it later.
    return core.exponent.sign() if type(core) is transforms.PowerTransform else step.sign


def is_real(constraint: Any) -> bool:
    return isinstance(constraint, type(constraints.real))


def is_interval(constraint: Any) -> bool:
    bounded = hasattr(constraint, "lower_bound") or hasattr(constraint, "upper_bound")
    return is_real(constraint) or (bounded and not constraint.is_discrete)


def image(step: Any, support: Any, like: Tensor) -> tuple[Any, bool]:
    """Where the step sends an elementwise `support`, and whether that is exact and not just its codomain."""
    domain, codomain = innermost(step.domain), innermost(step.codomain)
    if not (is_interval(support) and is_interval(domain) and is_interval(codomain)):
        return codomain, False
    ends = bounds(support)
    if type(upright(step)) is transforms.ReshapeTransform and not any(isinstance(x, Tensor) for x in ends):
        return support, True
    open_ended = [
        end is limit or (not isinstance(end, Tensor) and not isinstance(limit, Tensor) and end == limit)
        for end, limit in zip(ends, bounds(domain), strict=True)
    ]
    if all(open_ended):
        return codomain, True
    if type(upright(step)) not in _MONOTONE:
        return codomain, False
    if type(step) is transforms.AffineTransform and isinstance(step.scale, Tensor) and _are_units(ends):
        # Such an end multiplies the scale exactly, so this rounds as the step does.
        loc, scale = (compact(x.detach()) if isinstance(x, Tensor) else x for x in (step.loc, step.scale))
        first, second = (torch.add(loc, scale, alpha=end) for end in ends)
        return constraints.interval(torch.minimum(first, second), torch.maximum(first, second)), True
    sign = direction(step)
    limits = None if isinstance(sign, Tensor) else bounds(codomain)[:: sign or 1]
    mapped = []
    for side, end in enumerate(ends):
        if open_ended[side] and limits is not None:
            mapped.append(limits[side])
            continue
        # By the step's own arithmetic, so that rounding takes no draw past the end.
        point = end.detach() if isinstance(end, Tensor) else like.new_full((), end)
        point = point if is_real(domain) else _clamped(point, *bounds(domain))
        reached = call_uncached(step, point).detach()
        if type(upright(step)) is transforms.SigmoidTransform:  # torch's stops short of 0, 1 and infinity.
            reached = reached.masked_fill(point == bounds(domain)[side], bounds(codomain)[side])
        mapped.append(reached)
    lower, upper = (
        (torch.minimum(*mapped), torch.maximum(*mapped)) if limits is None else mapped[:: sign or 1]
    )
    if not isinstance(upper, Tensor) and upper == math.inf:
        return constraints.greater_than_eq(lower), True
    return _Span(lower, upper), True  # type: ignore[no-untyped-call]


def _are_units(ends: tuple[Any, Any]) -> bool:
    return all(not isinstance(end, Tensor) and end in (-1, 0, 1) for end in ends)


def middle(interval: Any, like: Tensor) -> Any:
    """`interior_point`, by a shorter way where both ends are tensors that are known to be finite."""
    lower, upper = bounds(interval)
    if type(interval) is constraints.interval and isinstance(lower, Tensor) and isinstance(upper, Tensor):
        return torch.lerp(lower.detach(), upper.detach(), 0.5)
    return interior_point(interval, like)


class _Span(constraints.interval):
    """An interval with an end that may be infinite, which only its value can tell."""


def _narrowest_kind(span: _Span) -> Any:
    lower, upper = span.lower_bound, span.upper_bound
    endless_below, endless_above = (torch.as_tensor(end).isinf() for end in (lower, upper))
    if not endless_below.any():
        if endless_above.all():
            return constraints.greater_than(lower)
        if not endless_above.any():
            return constraints.interval(lower, upper)
    elif endless_below.all() and not endless_above.any():
        return constraints.less_than(upper)
    return constraints.real  # The rows differ in kind, and this holds them all.


# torch's bijection onto an interval is NaN or infinite unless both ends are finite.
biject_to.register(_Span, lambda span: biject_to(_narrowest_kind(span)))
transform_to.register(_Span, lambda span: transform_to(_narrowest_kind(span)))


def _clamped(value: Tensor, lower: Any, upper: Any) -> Tensor:
    if isinstance(lower, Tensor) == isinstance(upper, Tensor):
        return value.clamp(lower, upper)
    return value.clamp(min=lower).clamp(max=upper)


def _next_float(end: Any, way: int, dtype: torch.dtype) -> Any:
    info = torch.finfo(dtype)
    if isinstance(end, Tensor):
        end = compact(end.detach()).to(dtype)
        step = (end.abs() * (0.51 * info.eps)).clamp(min=info.tiny)
        return (end + way * step.nan_to_num(posinf=0.0)).clamp(-info.max, info.max)
    if math.isinf(end):
        return math.copysign(info.max, end)
    return end + way * max(
        abs(end) * 0.51 * info.eps, info.tiny * (info.eps if dtype is torch.float16 else 1)
    )


def lies_outside(constraint: Any, value: Tensor) -> Any:
    """The opposite of `satisfies`, except that NaN is not outside an interval, so a fault upstream shows."""
    if type(constraint) is constraints.greater_than:
        return value <= constraint.lower_bound
    if type(constraint) is constraints.greater_than_eq:
        return value < constraint.lower_bound
    if isinstance(constraint, constraints.interval):
        lower, upper = constraint.lower_bound, constraint.upper_bound
        if isinstance(lower, float) and isinstance(upper, float) and lower == -upper:
            return value.abs() > upper
        return (value < lower) | (value > upper)
    return ~satisfies(constraint, value)


def pulled_inside(constraint: Any, value: Tensor, given: Tensor | None = None) -> Tensor:
    """`value` moved strictly inside: on an end or past it, an inverse and its gradient are not finite.

    `given` is the value before it was widened, whose dtype tells how much rounding to allow.
    """
    constraint = innermost(constraint)
    if constraint is None or is_real(constraint) or constraint.is_discrete:
        return value
    if is_interval(constraint):
        lower, upper = bounds(constraint)
        return _clamped(value, _next_float(lower, 1, value.dtype), _next_float(upper, -1, value.dtype))
    if isinstance(constraint, constraints.cat):
        pieces = value.split(list(constraint.lengths), constraint.dim)
        return torch.cat(
            [pulled_inside(*pair) for pair in zip(constraint.cseq, pieces, strict=True)], constraint.dim
        )
    if isinstance(constraint, constraints.stack):
        pieces = value.unbind(constraint.dim)
        return torch.stack(
            [pulled_inside(*pair) for pair in zip(constraint.cseq, pieces, strict=True)], constraint.dim
        )
    inside = satisfies(constraint, value if given is None else given)
    return torch.where(
        inside.reshape(*inside.shape, *[1] * constraint.event_dim), value, interior_point(constraint, value)
    )


def input_rank(chain: Sequence[Transform]) -> int:
    """The fewest event dimensions that the chain's input must have."""
    rank = 0
    for transform in reversed(chain):
        needs = transform.domain.event_dim
        rank = max(rank + needs - transform.codomain.event_dim, needs)
    return rank
