"""Objects that are the same for all rows, such as a network or its weights."""

from __future__ import annotations

import copy
import functools
import operator
from collections.abc import Callable
from types import CellType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import torch
from torch import Tensor, nn
from torch.distributions import Transform
from torch.distributions.transforms import _InverseTransform

from containers import Node, TensorFn, is_readable
from tensordist._core.declarations import REQUIRED, Declaration

_CACHES = {"_cache_size", "_cached_x_y", "_inv"}


def shared(*, default: Any = REQUIRED, kw_only: bool = False, trained: bool = True) -> Any:
    """Declare a tensor, an `nn.Module` or a function that is the same for all rows.

    Row operations pass it on, and joining needs the same object. `detach`, `clone` and `to` act on a copy, so
    yours is never changed. `trained` is as for a parameter.
    """
    return Declaration("shared", default, kw_only, trained=trained, convert=_share, read=_unshare)


def _share(value: Any, family: str, name: str) -> Shared | None:
    if value is not None and not isinstance(value, Tensor) and not callable(value):
        raise TypeError(
            f"{family}: {name} must be a tensor, a module or a function, got a {type(value).__name__}"
        )
    return None if value is None else Shared(value)


def _unshare(held: Shared | None) -> Any:
    return None if held is None else held.value


class Shared:
    """It is a static field, so it compares equal to what it can be joined with."""

    def __init__(self, value: Any, origin: Any = None) -> None:
        self.value = value
        self.origin = value if origin is None else origin  # What it is a detached or cast copy of.

    def tensors(self) -> list[Tensor]:
        if isinstance(self.value, Tensor):
            return [self.value]
        return [item for item in _contents(self.value, set()) if isinstance(item, Tensor)]

    def traits(self) -> set[tuple[Any, ...]]:
        return {_traits(tensor) for tensor in self.tensors()}

    def cast(self, fn: TensorFn) -> Shared:
        """A copy around `fn` of each tensor, unless that changes none. The user's object is left alone."""
        return self._around(fn, lambda old, new: _traits(old) != _traits(new))

    def cloned(self) -> Shared:
        """A copy that an optimiser's steps do not reach."""
        if self.value is self.origin and isinstance(self.value, Transform):
            return self  # Programs rely on a clone's having the very transform that they gave.
        return self._around(Tensor.clone, operator.is_not)

    def _around(self, fn: TensorFn, differs: Callable[[Tensor, Tensor], bool]) -> Shared:
        pairs = [(tensor, fn(tensor)) for tensor in self.tensors()]
        replaced = {id(old) for old, new in pairs if differs(old, new)}
        if not replaced:
            return self
        if isinstance(self.value, Tensor):
            return Shared(pairs[0][1], self.origin)
        replacements: dict[int, Any] = {id(old): new for old, new in pairs}
        for item in _contents(self.value, set()):
            if isinstance(item, Transform) and "_cached_x_y" in vars(item):
                replacements[id(item._cached_x_y)] = (None, None)
        _copy_functions(self.value, replaced, replacements)
        copied = Shared(copy.deepcopy(self.value, replacements), self.origin)
        for item in _contents(self.value, set()):
            # A copy of a transform forgets `_inv`, which is all that torch's inverse of one consists of.
            if isinstance(item, _InverseTransform) and id(item) in replacements:
                replacements[id(item)]._inv = copy.deepcopy(item._inv, replacements)
        if any(id(tensor) in replaced for tensor in copied.tensors()):
            raise TypeError(
                f"cannot detach, clone or cast the tensors that {self!r} holds, as a copy of it still has them; "
                "make them attributes of an nn.Module"
            )
        return copied

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Shared) or not self._has_origin_of(other):
            return False
        # The origin may have been trained between two copies.
        is_copy = self.value is not other.value and self.origin is other.origin
        return not is_copy or all(map(_agree, self.tensors(), other.tensors()))

    def _has_origin_of(self, other: Shared) -> bool:
        mine, theirs = self.origin, other.origin
        if mine is theirs or isinstance(mine, Tensor) or type(mine) is not type(theirs):
            return mine is theirs
        is_stateless = isinstance(mine, Transform) and all(x in _CACHES for x in (*vars(mine), *vars(theirs)))
        return is_stateless or bool(mine == theirs)

    def __hash__(self) -> int:
        return 0

    def __repr__(self) -> str:
        name = f"{type(self.value).__name__} at {id(self.origin):#x}"
        return (
            f"<{name}>" if self.value is self.origin else f"<{name}, with the values of when it was copied>"
        )


def _agree(first: Tensor, second: Tensor) -> bool:
    """In the narrower dtype, as far as Python can see."""
    if (
        not (is_readable(first) and is_readable(second))
        or first.untyped_storage() is second.untyped_storage()
    ):
        return True
    wide, narrow = sorted((first, second), key=lambda tensor: -tensor.dtype.itemsize)
    return torch.equal(wide.detach().to(narrow), narrow.detach())


def _traits(tensor: Tensor) -> tuple[Any, ...]:
    return tensor.dtype, tensor.device, tensor.requires_grad


def _contents(value: Any, seen: set[int]) -> list[Any]:
    """`value` and all that can be reached from it through attributes, collections and bound arguments."""
    if id(value) in seen:
        return []
    seen.add(id(value))
    return [value, *(found for item in _members(value) for found in _contents(item, seen))]


def _members(value: Any) -> list[Any]:
    if isinstance(value, (Tensor, type, ModuleType)):
        return []
    if isinstance(value, (dict, list, tuple)):
        return list(value.values() if isinstance(value, dict) else value)
    if isinstance(value, Node):
        return [*value._data.values(), *(x.value for x in value._static.values() if isinstance(x, Shared))]
    if isinstance(value, functools.partial):
        return [value.func, value.args, value.keywords]
    if isinstance(value, MethodType):
        return [value.__self__]
    if isinstance(value, FunctionType):
        held = [x for cell in value.__closure__ or () for x in _in_cell(cell)]
        return [*held, *_globals_of(value).values(), value.__defaults__, value.__kwdefaults__]
    return [item for name, item in getattr(value, "__dict__", {}).items() if name != "_cached_x_y"]


def _in_cell(cell: CellType) -> list[Any]:
    try:
        return [cell.cell_contents]
    except ValueError:  # The variable is not assigned yet.
        return []


def _names(code: CodeType) -> list[str]:
    return [*code.co_names, *(name for x in code.co_consts if isinstance(x, CodeType) for name in _names(x))]


def _globals_of(function: FunctionType) -> dict[str, Any]:
    """The globals that it names and that may lead to weights: not the functions of other libraries."""
    scope = function.__globals__
    kinds = (Tensor, nn.Module, Transform, list, tuple, dict, functools.partial, MethodType)
    return {
        name: scope[name]
        for name in _names(function.__code__)
        if isinstance(scope.get(name), kinds) or getattr(scope.get(name), "__globals__", None) is scope
    }


def _copy_functions(value: Any, replaced: set[int], memo: dict[int, Any]) -> None:
    """Give `memo` a copy of each function that can reach a replaced tensor, which `deepcopy` would share."""

    def reaches(item: Any) -> bool:
        return any(id(x) in replaced for x in _contents(item, set()))

    def copied(item: Any) -> Any:
        return copy.deepcopy(item, memo) if reaches(item) else item

    functions = [x for x in _contents(value, set()) if isinstance(x, FunctionType) and reaches(x)]
    for old in functions:  # All exist before any is filled, since they may refer to each other.
        cells = tuple(CellType() for _ in old.__closure__ or ())
        memo[id(old)] = FunctionType(old.__code__, dict(old.__globals__), old.__name__, None, cells)
    for old in functions:
        new = memo[id(old)]
        for cell, source in zip(new.__closure__ or (), old.__closure__ or ()):
            for item in _in_cell(source):
                cell.cell_contents = copied(item)
        new.__globals__.update({name: copied(item) for name, item in _globals_of(old).items()})
        new.__defaults__, new.__kwdefaults__ = copied(old.__defaults__), copied(old.__kwdefaults__)
