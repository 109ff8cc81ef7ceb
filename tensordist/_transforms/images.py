"""The supports that transforms give, and keeping values inside them."""

from __future__ import annotations

import math
from typing import Any

import torch
from torch import Tensor
from torch.distributions import biject_to, constraints, transform_to

from tensordist._core.clamping import clamp_inside
from tensordist._core.support import (
    NEAR_MISS,
    bounds,
    innermost,
    interior_point,
    is_interval,
    is_real,
    satisfies,
)
from tensordist._kernels.checks import INTERVALS
from tensordist._kernels.open_interval import clamp_between


class Span(constraints.interval):
    """An interval with an end that may be infinite, which only its value can tell."""


INTERVALS[Span] = INTERVALS[constraints.interval]


def _narrowest_kind(span: Span) -> Any:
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
biject_to.register(Span, lambda span: biject_to(_narrowest_kind(span)))
transform_to.register(Span, lambda span: transform_to(_narrowest_kind(span)))


def interval_image(step: Any, support: Any, like: Tensor) -> tuple[Any, bool]:
    """The exact image of an interval under a monotone step, or else the codomain."""
    domain, codomain = innermost(step.transform.domain), innermost(step.transform.codomain)
    if not (is_interval(support) and is_interval(domain) and is_interval(codomain)):
        return codomain, False
    ends, edges = bounds(support), bounds(domain)
    on_edge = [
        end is edge or (not isinstance(end, Tensor) and not isinstance(edge, Tensor) and end == edge)
        for end, edge in zip(ends, edges, strict=True)
    ]
    if all(on_edge) or not step.is_monotone:
        return codomain, all(on_edge)
    sign = step.sign()
    limits = None if isinstance(sign, Tensor) else bounds(codomain)[:: int(sign) or 1]
    mapped = []
    for side, end in enumerate(ends):
        if on_edge[side] and limits is not None:
            mapped.append(limits[side])
            continue
        # By the step's own arithmetic, so that rounding takes no sample past the end.
        point = end.detach() if isinstance(end, Tensor) else like.new_full((), end)
        point = point if is_real(domain) else clamp_between(point, *edges)
        reached = step.forward(point).detach()
        # A step may stop short of its codomain's end, as torch's sigmoid does.
        mapped.append(reached if limits is None else torch.where(point == edges[side], limits[side], reached))
    if limits is None:
        mapped = [torch.minimum(*mapped), torch.maximum(*mapped)]
    lower, upper = mapped if limits is None else mapped[:: int(sign) or 1]
    if not isinstance(upper, Tensor) and upper == math.inf:
        return constraints.greater_than_eq(lower), True
    return Span(lower, upper), True  # type: ignore[no-untyped-call]


def reduced_dims(constraint: Any) -> int:
    """How many dimensions a check or a Jacobian removes. A stack keeps an axis that it counts."""
    if isinstance(constraint, constraints.stack):
        return max(reduced_dims(piece) for piece in constraint.cseq)
    return constraint.event_dim  # type: ignore[no-any-return]


def lies_outside(constraint: Any, value: Tensor) -> Any:
    """The opposite of `satisfies`, except that NaN is not outside an interval, so a fault upstream shows."""
    if type(constraint) is constraints.greater_than:
        return value <= constraint.lower_bound
    if type(constraint) is constraints.greater_than_eq:
        return value < constraint.lower_bound
    if isinstance(constraint, constraints.interval):
        return (value < constraint.lower_bound) | (value > constraint.upper_bound)
    return ~satisfies(constraint, value, NEAR_MISS)


def pulled_inside(constraint: Any, value: Tensor) -> Tensor:
    """`value` moved strictly inside: on an end or past it, an inverse and its gradient are not finite."""
    constraint = innermost(constraint)
    if constraint is None or is_real(constraint) or constraint.is_discrete:
        return value
    if is_interval(constraint):
        return clamp_inside(constraint, value)
    if isinstance(constraint, constraints.cat):
        pieces = zip(constraint.cseq, value.split(list(constraint.lengths), constraint.dim), strict=True)
        return torch.cat([pulled_inside(*pair) for pair in pieces], constraint.dim)
    if isinstance(constraint, constraints.stack):
        pieces = zip(constraint.cseq, value.unbind(constraint.dim), strict=True)
        return torch.stack([pulled_inside(*pair) for pair in pieces], constraint.dim)
    inside = satisfies(constraint, value, NEAR_MISS)
    spread = inside.reshape(*inside.shape, *[1] * constraint.event_dim)
    return torch.where(spread, value, interior_point(constraint, value))
