"""Names that the first release left free, and that a user's class may therefore have for something else."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Generic, TypeVar

T = TypeVar("T")


class HideableProperty(Generic[T]):
    """A property that gives way to an instance's attribute, to a mixin's, and to a key that `__getattr__` serves."""

    def __init__(self, read: Callable[[Any], T]) -> None:
        self.read, self.name, self.__doc__ = read, read.__name__, read.__doc__

    def __get__(self, instance: Any, owner: type) -> T:
        if instance is None:
            return self  # type: ignore[return-value]
        if hasattr(owner, "__getattr__") and self.name in instance._data:
            raise AttributeError(self.name)
        return self.read(instance)


def hideable(method: T) -> T:
    """Mark a method that gives way to a mixin's attribute, as any method does to an instance's."""
    method._is_hideable = True  # type: ignore[attr-defined]
    return method


def _is_hideable(member: Any) -> bool:
    return isinstance(member, HideableProperty) or (
        callable(member) and "_is_hideable" in getattr(member, "__dict__", ())
    )


def give_way_to_mixins(cls: type) -> None:
    """In `class Mine(Normal, Mixin)` ours would come first."""
    if len(cls.__bases__) > 1:
        found: dict[str, Any] = {}
        for kind in cls.__mro__:
            for name, member in list(vars(kind).items()):
                if _is_hideable(found.setdefault(name, member)) and not _is_hideable(member):
                    setattr(cls, name, member)
                    found[name] = member
