"""A user's own transform or distribution, held whole because nobody has declared its parameters."""

from __future__ import annotations

import copy
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Size, Tensor, nn
from torch.distributions import Distribution, Transform
from typing_extensions import Self

from containers import Node, Path, TensorFn
from tensordist._wrappers.composite import Composite

_CACHES = ("_cache_size", "_cached_x_y", "_inv")


def _contents(value: Any, seen: set[int]) -> list[Any]:
    """`value` and all that can be reached from it through attributes and collections."""
    if id(value) in seen:
        return []
    seen.add(id(value))
    inner: Any = ()
    if isinstance(value, Node):
        inner = value._data.values()
    elif isinstance(value, (Transform, Distribution, nn.Module)):
        inner = [item for name, item in vars(value).items() if name != "_cached_x_y"]
    elif isinstance(value, (dict, list, tuple)):
        inner = value.values() if isinstance(value, dict) else value
    return [value, *(found for item in inner for found in _contents(item, seen))]


class Opaque:
    """It is a static field, so it compares equal to what it can be stacked with."""

    def __init__(self, value: Any, origin: Any = None) -> None:
        self.value = value
        self.origin = value if origin is None else origin  # What it is a detached or cast copy of.

    def tensors(self) -> list[Tensor]:
        return [item for item in _contents(self.value, set()) if isinstance(item, Tensor)]

    def cast(self, fn: TensorFn) -> Opaque:
        """A copy around `fn` of each tensor, unless that changes none. The user's object is left alone."""
        contents = _contents(self.value, set())
        pairs = [(item, fn(item)) for item in contents if isinstance(item, Tensor)]
        if all(_traits(old) == _traits(new) for old, new in pairs):
            return self
        replacements: dict[int, Any] = {id(old): new for old, new in pairs}
        for item in contents:
            if isinstance(item, Transform) and "_cached_x_y" in vars(item):
                replacements[id(item._cached_x_y)] = (None, None)
        return Opaque(copy.deepcopy(self.value, replacements), self.origin)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Opaque) or type(self.origin) is not type(other.origin):
            return False
        mine, theirs = self.origin, other.origin
        stateless = all(name in _CACHES for name in (*vars(mine), *vars(theirs)))
        return mine is theirs or stateless or bool(mine == theirs)

    def __hash__(self) -> int:
        return hash(type(self.origin))

    def __repr__(self) -> str:
        return f"<{type(self.value).__name__} at {id(self.origin):#x}>"


def _traits(tensor: Tensor) -> tuple[Any, ...]:
    return tensor.dtype, tensor.device, tensor.requires_grad


def _only_broadcasts(fn: TensorFn, old: Size, ndim: int) -> bool:
    """Whether `fn` leaves each row where broadcasting would, as `expand` and `clone` do."""
    rows = torch.arange(old[:ndim].numel(), device="cpu").view(old[:ndim])
    moved = fn(rows)
    fits = moved.ndim >= ndim and all(n in (1, m) for n, m in zip(rows.shape[::-1], moved.shape[::-1]))
    return fits and bool((moved == rows).all())


class HoldsOpaque(Composite):
    """Casts reach the objects among its static fields, and no batch operation leaves their rows behind."""

    def _check_rows_can_move(self, ndim: int) -> None:
        """Raise if a held object tells the rows of the first `ndim` dimensions apart."""

    def _move(self, fn: TensorFn, shape: Size, ndim: int) -> Self:
        try:
            self._check_rows_can_move(ndim)
        except TypeError:
            if not _only_broadcasts(fn, self._shape, ndim):
                raise
        return super()._move(fn, shape, ndim)

    def _scatter(self, fn: Callable[[Tensor], Sequence[Tensor]], shapes: list[Size], ndim: int) -> list[Self]:
        self._check_rows_can_move(ndim)
        return super()._scatter(fn, shapes, ndim)

    def _tables(self, items: Sequence[Any], ndim: int, path: Path) -> list[dict[str, Any]]:
        self._check_rows_can_move(ndim)
        return super()._tables(items, ndim, path)

    def _plan_write(self, write: Any, source: Any, path: Path) -> None:
        self._check_rows_can_move(write.ndim)
        super()._plan_write(write, source, path)

    def _cast(self, fn: TensorFn, device: torch.device | None = None) -> Self:
        new = super()._cast(fn, device)
        new._static = {
            name: value.cast(fn) if isinstance(value, Opaque) else value
            for name, value in self._static.items()
        }
        return new
