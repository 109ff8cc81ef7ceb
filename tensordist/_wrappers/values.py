"""What a wrapper asks of any component about a value, which is a tensor or a record of named ones.

A wrapper whose support cannot answer has its own `_in_support(value)` or `_count_atoms(value)`.
"""

from __future__ import annotations

import functools
import operator
from typing import Any

import torch
from torch import Tensor

from tensordist._core import TensorDistribution, sum_last
from tensordist._core.broadcasting import following
from tensordist._core.plain_values import as_point
from tensordist._core.support import innermost, satisfies
from tensordist._core.validation import check_event_shape, refusal
from tensordist._wrappers.independent import Independent
from tensordist._wrappers.joint import NamedParts


def without_independent(d: TensorDistribution) -> TensorDistribution:
    while isinstance(d, Independent):
        d = d._unwrapped()
    return d


def draws_records(d: TensorDistribution) -> bool:
    """Whether its samples are TensorDicts."""
    return isinstance(d, NamedParts) or any(draws_records(part) for part in d._components())


def _own_answer(d: Any, hook: str, ask: Any, join: Any, value: Any) -> Any:
    """What a wrapper says before `event_dims`, or None if the support must tell."""
    if not isinstance(d, NamedParts):
        return getattr(d, hook)(value) if hasattr(d, hook) else None
    entries = d._entries((), value)
    return functools.reduce(join, [ask(part, *entries[name]) for name, part in d._judges(entries).items()])


def in_support(d: Any, value: Any) -> Tensor:
    """Whether validation would accept the value. It broadcasts with the rows."""
    d = without_independent(d)
    inside: Tensor | None = _own_answer(d, "_in_support", in_support, operator.and_, value)
    if inside is not None:
        return inside.flatten(-d._event_dims).all(-1) if d._event_dims else inside
    value = as_value(d, value)
    support = d.support
    if support is None:
        return torch.ones(d._shape, dtype=torch.bool, device=value.device)
    return satisfies(support, value)


def as_value(d: TensorDistribution, value: Any) -> Tensor:
    like = d._reference()
    if isinstance(value, Tensor):
        return value if like.is_cpu else following(value, like.device)
    return as_point(d, value)


def check_in_support(d: Any, value: Tensor) -> None:
    """Validate a tensor by the wrapper's own `_in_support`."""
    check_event_shape(d, value)
    inside = d._in_support(value)
    if not inside.all():
        values = value.expand(inside.shape + d._family_event_shape())
        raise refusal(type(d).__name__, f"a value within the support {innermost(d.support)}", inside, values)


def count_atoms(d: Any, value: Any) -> Tensor | int:
    """For how many elements of the value `log_prob` is a log mass, and not a log density."""
    d = without_independent(d)
    count = _own_answer(d, "_count_atoms", count_atoms, operator.add, value)
    if isinstance(count, Tensor):
        return sum_last(count, d._event_dims)
    if count is not None:
        return count * d._full_shape[len(d._shape) :].numel()  # type: ignore[no-any-return]
    support = innermost(d.support)
    if not d._has_density or getattr(support, "is_discrete", False):
        return d.event_shape.numel()  # type: ignore[no-any-return]
    if not getattr(support, "atoms", ()):
        return 0
    value = as_value(d, value)
    on_atom = functools.reduce(operator.or_, [value == atom for atom in support.atoms])
    return sum_last(on_atom.long(), len(d.event_shape))
