"""Validation in one pass. Each function is True if all is well, and False if torch has to look."""

import math
from collections.abc import Callable
from typing import Any

from torch import Tensor
from torch.distributions import constraints

from tensordist._kernels.native import may_run_natively, native_check

surely_is_within, _are_logits = native_check("is_within"), native_check("are_logits")
_is_on_simplex = native_check("is_on_simplex")

# The ends of each kind of constraint, whether a value may lie on each, and whether it must be whole.
INTERVALS: dict[type, Callable[[Any], tuple[Any, Any, bool, bool, bool]]] = {
    type(constraints.real): lambda c: (-math.inf, math.inf, True, True, False),
    type(constraints.boolean): lambda c: (0, 1, True, True, True),
    type(constraints.nonnegative_integer): lambda c: (c.lower_bound, math.inf, True, False, True),
    constraints.integer_interval: lambda c: (c.lower_bound, c.upper_bound, True, True, True),
    constraints.greater_than: lambda c: (c.lower_bound, math.inf, False, True, False),
    constraints.greater_than_eq: lambda c: (c.lower_bound, math.inf, True, True, False),
    constraints.less_than: lambda c: (-math.inf, c.upper_bound, True, False, False),
    constraints.interval: lambda c: (c.lower_bound, c.upper_bound, True, True, False),
    constraints.half_open_interval: lambda c: (c.lower_bound, c.upper_bound, True, False, False),
}


def interval_of(constraint: Any) -> tuple[Any, ...] | None:
    """The arguments of `surely_is_within`, after the value, that test a constraint. Most constraints have none."""
    while type(constraint) is constraints.independent:
        constraint = constraint.base_constraint
    interval = INTERVALS.get(type(constraint))
    return None if interval is None else interval(constraint)


def surely_satisfies(constraint: Any, value: Tensor) -> bool:
    if not may_run_natively():
        return False
    if constraint is constraints.simplex:
        return _is_on_simplex(value)
    interval = interval_of(constraint)
    return interval is not None and surely_is_within(value, *interval)


def surely_are_logits(logits: Tensor, mask: Tensor | None) -> bool:
    """No logit is NaN, and in each row the largest that is allowed is finite."""
    is_finite = mask is None and surely_is_within(logits, -math.inf, math.inf, False, False, False)
    return is_finite or _are_logits(logits, mask)


def surely_are_weights(probs: Tensor) -> bool:
    return surely_is_within(probs, 0.0, math.inf, False, False, False)
