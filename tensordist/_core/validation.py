"""The checks that `validate_args` turns on. Each names the first value that fails, and its index."""

from __future__ import annotations

import math
from typing import Any

from torch import Tensor
from torch.distributions import constraints

from containers import unbroadcast
from tensordist._core.support import finite, innermost, satisfies
from tensordist._kernels.checks import surely_is_within, surely_satisfies


def refusal(family: str, expectation: str, holds: Tensor, values: Tensor) -> ValueError:
    place = tuple((~holds).nonzero()[0].tolist())
    return ValueError(
        f"{family}: expected {expectation}, got {values.detach()[place]}"
        + (f" at index {place}" if place else "")
    )


def check_parameters(owner: Any) -> None:
    """Hold the stored parameters against their declarations. A broadcast one is checked once."""
    declared, data = owner._declared, owner._data
    for name, values in data.items():
        interval = declared[name].interval if name in declared else None
        if interval is None or not surely_is_within(values, *interval):
            break
    else:
        return
    for name, declaration in declared.items():
        if name in data and declaration.kind == "parameter":
            required = declaration.required_of(owner)
            constraint = required or declaration.accepts
            if not (surely_satisfies(constraint, data[name]) or constraints.is_dependent(constraint)):
                values = unbroadcast(data[name], declaration.event_rank)
                condition = _in_symbols(required, name) if required else constraint
                owner._require(satisfies(constraint, values), name, condition)
        floor = declaration.floor
        if declaration.relation and (name in data or floor in data):
            low, high = getattr(owner, floor), getattr(owner, name)
            if surely_is_within(high, low, math.inf, declaration.relation == "<=", True, False):
                continue
            holds = low < high if declaration.relation == "<" else low <= high
            owner._require(holds, floor, f"{floor} {declaration.relation} {name}")


def _in_symbols(constraint: Any, name: str) -> object:
    if constraint is finite:
        return f"-inf < {name} < inf"
    return (
        f"{name} > {constraint.lower_bound}" if type(constraint) is constraints.greater_than else constraint
    )


def check_event_shape(d: Any, value: Tensor) -> None:
    event, given = d.event_shape, value.shape
    if given == d._shape + event:
        return
    if given[len(given) - len(event) :] != event or any(
        n != m and n != 1 and m != 1 for n, m in zip(given[::-1], (d._shape + event)[::-1])
    ):
        raise ValueError(
            f"{type(d).__name__}: expected a value that ends with the event shape {tuple(event)} and "
            f"broadcasts with the batch shape {tuple(d._shape)}, got shape {tuple(given)}"
        )


def check_support(d: Any, value: Tensor) -> None:
    support = innermost(d.support)
    if support is not None and not surely_satisfies(support, value):
        inside = satisfies(support, value)
        if not inside.all():
            values = value.expand(inside.shape + value.shape[value.ndim - support.event_dim :])
            raise refusal(type(d).__name__, f"a value within the support {support}", inside, values)
