"""The names under which classes are stored, and the way back to the classes, which imports nothing."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from enum import Enum
from typing import Any

from torch import serialization

_CONTAINERS: dict[str, type] = {}


def is_ours(cls: type) -> bool:
    return cls.__module__.partition(".")[0] in ("tensordist", "containers")


def public_name(cls: type) -> str:
    if is_ours(cls):
        return f"tensordist.{cls.__name__}"
    # A spawned process runs the main script under another name.
    module = "__main__" if cls.__module__ == "__mp_main__" else cls.__module__
    return f"{module}.{cls.__qualname__}"


def register(cls: type) -> None:
    """Let `load` and a plain `torch.load` build this class. It replaces an earlier one of its name."""
    name = public_name(cls)
    earlier, _CONTAINERS[name] = _CONTAINERS.get(name), cls
    allowed: list[Any] = [(cls, name)]
    if earlier is not None:  # torch would pick either of the two.
        allowed += [entry for entry in serialization.get_safe_globals() if entry != (earlier, name)]
        serialization.clear_safe_globals()
    serialization.add_safe_globals(allowed)


def _subclasses(cls: type[Enum]) -> Iterator[type[Enum]]:
    for subclass in cls.__subclasses__():
        yield subclass
        yield from _subclasses(subclass)


def _find(name: str, defined: Mapping[str, type]) -> Any:
    if name in defined:
        return defined[name]
    if name.startswith("tensordist."):
        raise ValueError(f"this release of tensordist has no {name}; a newer one may")
    # A class of a script has another module when the script is imported.
    twins = [
        cls
        for known, cls in defined.items()
        if not is_ours(cls)
        and (name == f"__main__.{cls.__qualname__}" or known == f"__main__.{name.rpartition('.')[2]}")
    ]
    if len(twins) != 1:
        raise ValueError(f"the class {name} is not defined; import or define it first")
    return twins[0]


def find_container(name: str) -> Any:
    return _find(name, _CONTAINERS)


def find_enum(name: str) -> Any:
    return _find(name, {public_name(cls): cls for cls in _subclasses(Enum)})
