"""The plain attributes that a user's subclass sets, as those written for torch do.

One that holds a tensor must be an alias, such as a `self.loc` that is also the base's `loc`. It then follows
that leaf through batch operations.
"""

from __future__ import annotations

import functools
from collections.abc import Iterable, Iterator
from typing import Any

import torch
from torch import Tensor, nn
from torch.compiler import is_compiling
from torch.distributions import Distribution

from containers import ORIGIN, Node, Path, is_readable, is_traced, watch

_CAN_TRACE_ATTRIBUTES = torch.__version__ >= "2.13"  # An older compiler cannot read `__dict__` beside slots.


def attributes_of(node: Node) -> dict[str, Any]:
    return node.__dict__ if _CAN_TRACE_ATTRIBUTES or not is_compiling() else {}


def split_attributes(node: Node) -> tuple[dict[str, Any], dict[str, Path]]:
    """The attributes that are no aliases, and the path to the leaf of each one that is."""
    plain, aliases = {}, {}
    for name, value in attributes_of(node).items():
        leaves = _descendants(node, ()) if isinstance(value, (Tensor, Node)) else ()
        paths = [path for path, leaf in leaves if leaf is value or _is_expansion(leaf, value)]
        if paths:
            # One tensor may be two parameters, which a write then parts.
            aliases[name] = ([path for path in paths if path[-1] == name] or paths)[0]
        else:
            plain[name] = value
    return plain, aliases


def follow_aliases(node: Node, aliases: Iterable[tuple[str, Path]]) -> None:
    for name, path in aliases:
        leaf: Any = node
        for key in path:
            leaf = leaf._data[key] if isinstance(leaf, Node) else leaf
        setattr(node, name, leaf)
        if len(path) > 1:
            watch_nested(node)


def watch_nested(node: Node) -> None:
    """Have writes to its components, by whatever route, keep its aliases."""
    watch(node, (leaf for _, leaf in _descendants(node, ()) if isinstance(leaf, Node)))


def check_writable(node: Node, source: Any) -> None:
    """Refuse a write that a tensor among the plain attributes would miss."""
    for name, value in split_attributes(node)[0].items():
        if isinstance(value, (Tensor, Node, Distribution)):
            other = getattr(source, name, None)
            are_numbers = all(isinstance(x, Tensor) and not x.ndim and is_readable(x) for x in (value, other))
            if not (are_numbers and value == other):
                raise _cannot_follow(node, name)


def _cannot_follow(node: Node, name: str) -> TypeError:
    return TypeError(
        f"{type(node).__name__}.{name} is a plain attribute, which batch operations cannot follow; "
        "declare it with tensordist.parameter, or make it a property"
    )


def pass_attributes(old: Any, new: Any) -> None:
    """Hand the attributes on to the result of an operation, unless that would leave rows behind."""
    plain, aliases = split_attributes(old)
    is_cast = bool(new._data) and new.dtype is not old.dtype
    has_moved = not is_cast and any(leaf is not old._data.get(key) for key, leaf in new._data.items())
    for name, value in plain.items():
        if has_moved and isinstance(value, (Tensor, Node, Distribution)):
            raise _cannot_follow(old, name)
        setattr(new, name, value)
    follow_aliases(new, aliases.items())
    if aliases:
        watch_nested(old)


def check_module_after(constructor: Any, cls: Any) -> Any:
    """For a subclass that is a module too, and would not know that a leaf is an `nn.Parameter`."""

    @functools.wraps(constructor)
    def construct(self: Any, /, *args: Any, **options: Any) -> None:
        constructor(self, *args, **options)
        if type(self) is not cls or ORIGIN in options:
            return
        known = {id(x) for x in self.parameters()} if "_parameters" in vars(self) else ()
        for path, leaf in self._tensors() if hasattr(self, "_shape") else ():
            given = leaf if leaf._base is None else leaf._base
            if isinstance(given, nn.Parameter) and id(given) not in known:
                raise TypeError(
                    f"{cls.__name__} is an nn.Module whose parameters() would lack the nn.Parameter given as "
                    f"{'.'.join(path)}; use tensordist.DistributionModule, or first make it an attribute"
                )

    return construct


def overridable_accessor(name: str, declared: property) -> property:
    """A subclass written for torch often keeps a `self.mask` that it has applied itself, with its own meaning.

    So unless it passed the name to the constructor, that stays a plain attribute.
    """

    def read(self: Any) -> Any:
        own = attributes_of(self)
        return own[name] if name in own else declared.__get__(self)

    def assign(self: Any, value: Any) -> None:
        if name in getattr(self, "_data", ()):
            self._assign(name, value)
        else:
            self.__dict__[name] = value

    return property(read, assign)


def _descendants(node: Node, path: Path) -> Iterator[tuple[Path, Any]]:
    for key, leaf in node._data.items():
        yield (*path, key), leaf
        if isinstance(leaf, Node):
            yield from _descendants(leaf, (*path, key))


def _is_expansion(leaf: Any, value: Any) -> bool:
    if not (isinstance(leaf, Tensor) and isinstance(value, Tensor)) or is_traced() or leaf.is_meta:
        return False
    if value.ndim > leaf.ndim or leaf.data_ptr() != value.data_ptr():
        return False
    sizes = zip(value.shape[::-1], leaf.shape[::-1])
    return all(n in (1, m) for n, m in sizes) and value.expand(leaf.shape).is_set_to(leaf)
