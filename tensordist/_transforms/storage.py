"""A chain of transforms as plain records and named values, which is how a container holds it.

A record is `(name, cache size, options, records of the transforms inside)`. A transform's place is a key such
as "0.1", and its values are under "0.1.loc", or under "0.1" if it is stored whole.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from torch import Size
from torch.distributions import Transform

from tensordist._core.declarations import Declaration
from tensordist._transforms.steps import BY_NAME, Step, as_step

Record = tuple[str, int, tuple[Any, ...], tuple[Any, ...]]
Values = dict[str, tuple[Any, Size]]  # Each with the shape that it broadcasts to.

_WHOLE = Declaration("component", trained=True, group="transforms")


def recorded(parts: Sequence[tuple[Transform, Size]], ndim: int, prefix: str = "") -> tuple[Any, Values]:
    """The records and values of transforms with these inputs, whose first `ndim` dimensions are the batch."""
    records, values = [], {}
    for position, (transform, shape) in enumerate(parts):
        step, place = as_step(transform), f"{prefix}{position}"
        step = Step(transform) if step.mixes_rows(shape, ndim) else step
        own = step.values(shape)
        inner, inner_values = recorded(step.parts(shape), ndim, f"{place}.")
        records.append((step.name, 0 if "" in own else transform._cache_size, step.options(shape), inner))
        values.update({_key(place, name): value for name, value in own.items()} | inner_values)
    return tuple(records), values


def rebuilt(records: Sequence[Record], values: dict[str, Any], prefix: str = "") -> list[Transform]:
    """The transforms again, around the leaves and static fields in `values`."""
    chain = []
    for position, (name, cache_size, options, inner) in enumerate(records):
        if name not in BY_NAME:
            raise ValueError(f"TransformedDistribution: {name!r} is not one of torch's transforms")
        converter, place = BY_NAME[name], f"{prefix}{position}"
        own = {part: values.get(_key(place, part)) for part in ("", *converter.parameters)}
        chain.append(converter.build(options, rebuilt(inner, values, f"{place}."), own, cache_size))
    return chain


def declaration_at(records: Sequence[Record], key: str) -> Declaration:
    position, _, rest = key.partition(".")
    name, _, _, inner = records[int(position)]
    if not rest:
        return _WHOLE
    return declaration_at(inner, rest) if inner else BY_NAME[name].parameters[rest]


def are_verbatim(records: Sequence[Record]) -> bool:
    return all(BY_NAME[name].is_verbatim and are_verbatim(inner) for name, _, _, inner in records)


def without_caches(records: Sequence[Record]) -> tuple[Record, ...]:
    return tuple((name, 0, options, without_caches(inner)) for name, _, options, inner in records)


def _key(place: str, name: str) -> str:
    return f"{place}.{name}" if name else place
