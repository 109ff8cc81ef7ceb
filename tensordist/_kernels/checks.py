"""Validation in one pass. Each function is True if all is well, and False if torch has to look."""

import math
from collections.abc import Callable
from typing import Any

from torch import Tensor
from torch.distributions import constraints

from tensordist._kernels.native import native_check

_is_within = native_check("is_within")
# Of logits and a mask or None: no logit is NaN, and in each row the largest that is allowed is finite.
surely_are_logits = native_check("are_logits")

# The ends of each kind of constraint, whether a value may lie on each, and whether it must be whole.
_INTERVALS: dict[type, Callable[[Any], tuple[Any, Any, bool, bool, bool]]] = {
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


def surely_satisfies(constraint: Any, value: Tensor) -> bool:
    while type(constraint) is constraints.independent:
        constraint = constraint.base_constraint
    interval = _INTERVALS.get(type(constraint))
    return interval is not None and _is_within(value, *interval(constraint))
