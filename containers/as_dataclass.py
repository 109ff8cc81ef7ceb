"""Containers as dataclasses, since DDP and FSDP look for tensors only in lists, tuples, dicts and dataclasses.

FSDP also puts other tensors in, with `dataclasses.replace`. That calls the class with the fields as keywords, so
every constructor, a user's too, must know such a call.
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, TypeVar

from torch import Tensor

from containers.aliases import note_aliases, restore_aliases
from containers.views import as_view_of

T = TypeVar("T", bound=type)
F = TypeVar("F", bound=Callable[..., None])

ORIGIN = "_replaced"


@dataclasses.dataclass
class _Fields:
    _data: dict[str, Any]
    _beside_leaves: list[Any]
    _replaced: _Origin


class _Origin:
    """The container that is being replaced, where no host will look into it."""

    def __init__(self, node: Any) -> None:
        self.node = node

    def __deepcopy__(self, memo: Any) -> _Origin:
        return self


def expose_as_dataclass(cls: T) -> T:
    for name in ("__dataclass_fields__", "__dataclass_params__"):
        setattr(cls, name, getattr(_Fields, name))
    # Some hosts copy a dataclass and then assign to each field.
    setattr(cls, ORIGIN, property(_Origin, lambda self, value: None))
    cls._beside_leaves = property(lambda self: self._held(), lambda self, held: self._set_held(held))  # type: ignore[attr-defined]
    teach_constructor(cls)
    return cls


def knows_replace(constructor: F) -> F:
    """Mark a constructor that calls `fill_replacement` itself, which is faster than a wrapper."""
    constructor._knows_replace = True  # type: ignore[attr-defined]
    return constructor


def teach_constructor(cls: Any) -> None:
    constructor = cls.__init__
    if hasattr(cls, ORIGIN) and not hasattr(constructor, "_knows_replace"):

        @functools.wraps(constructor)
        def construct(self: Any, /, *args: Any, **options: Any) -> None:
            if ORIGIN in options:
                fill_replacement(self, options)
            else:
                constructor(self, *args, **options)

        cls.__init__ = knows_replace(construct)


def fill_replacement(new: Any, fields: dict[str, Any]) -> None:
    """Make `new` the container that `fields` came from, around their tensors."""
    if others := [name for name in fields if name not in _Fields.__dataclass_fields__]:
        raise TypeError(
            f"dataclasses.replace cannot change {others} of a {type(new).__name__}; copy() and assign"
        )
    origin = fields[ORIGIN].node
    twin = origin._new(dict(origin._data), origin._shape)
    for kind in type(twin).__mro__:
        for name in vars(kind).get("__slots__", ()):
            if not name.startswith("__") and hasattr(twin, name):
                object.__setattr__(new, name, getattr(twin, name))
    if hasattr(twin, "__dict__"):
        vars(new).update(vars(twin))
    aliases = note_aliases([new])
    new._data = dict(fields["_data"])
    new._set_held(fields["_beside_leaves"])
    restore_aliases(aliases)
    if all(leaf is origin._data[key] for key, leaf in new._data.items() if isinstance(leaf, Tensor)):
        as_view_of(origin, new)
    new._device = None if new._device is None else new._device_of_leaves(new._device)
