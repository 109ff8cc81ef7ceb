"""The storage of a container, and the few walks over it from which every operation is made.

A leaf is a tensor or another node. Each walk takes a function of plain tensors that touches only
their first `ndim` dimensions, and the batch shape that those dimensions become.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Size, Tensor
from torch.compiler import is_compiling
from typing_extensions import Self

from containers.checks import MismatchError, Path, describe
from containers.views import TensorFn as TensorFn
from containers.views import origin

NO_STATIC: dict[str, Any] = {}


class Node:
    __slots__ = ("__weakref__", "_data", "_device", "_origin", "_shape", "_static")

    _data: dict[str, Any]
    _shape: Size
    _device: torch.device | None  # The device that was asked for, if one was.
    _origin: Any  # Set on the result of a batch operation; see `views`.
    _static: dict[str, Any]  # Shared between results, so it is replaced and never edited.

    @property
    def shape(self) -> Size:
        """The batch shape, with which every leaf's shape starts."""
        return self._shape

    @property
    def batch_size(self) -> Size:
        return self._shape

    @property
    def ndim(self) -> int:
        return len(self._shape)

    @property
    def device(self) -> torch.device | None:
        """The device that was given, or else the one that all tensors are on, or else None."""
        device = self._device
        if device is None:
            for _, tensor in self._tensors():
                if device is not None and tensor.device != device:
                    return None
                device = tensor.device
        return device

    def _new(self, data: dict[str, Any], shape: Size) -> Self:
        """A node like this one around other leaves, which are trusted to fit."""
        new = object.__new__(type(self))
        new._data = data
        new._shape = shape
        new._device = self._device
        new._static = self._static
        return new

    def _tensors(self, path: Path = ()) -> Iterator[tuple[Path, Tensor]]:
        for key, leaf in self._data.items():
            if isinstance(leaf, Tensor):
                yield (*path, key), leaf
            elif isinstance(leaf, Node):
                yield from leaf._tensors((*path, key))

    def _holds_tensors(self) -> bool:
        for leaf in self._data.values():  # noqa: SIM110 (a generator costs more than the search)
            if not isinstance(leaf, Node) or leaf._holds_tensors():
                return True
        return False

    def _as_entry(self) -> Any:
        """What a user gets on looking this node up in its parent."""
        return self

    def _move(self, fn: TensorFn, shape: Size, ndim: int) -> Self:
        """Rearrange rows."""
        data = {}
        for key, leaf in self._data.items():
            data[key] = fn(leaf) if isinstance(leaf, Tensor) else leaf._move(fn, shape, ndim)
        new = self._new(data, shape if len(self._shape) == ndim else shape + self._shape[ndim:])
        if not is_compiling():
            new._origin = origin(self, fn)
        return new

    def _scatter(self, fn: Callable[[Tensor], Sequence[Tensor]], shapes: list[Size], ndim: int) -> list[Self]:
        """Cut rows into several results."""
        columns = {
            key: fn(leaf) if isinstance(leaf, Tensor) else leaf._scatter(fn, shapes, ndim)
            for key, leaf in self._data.items()
        }
        rest = self._shape[ndim:]
        pieces = [
            self._new({key: column[i] for key, column in columns.items()}, shape + rest if rest else shape)
            for i, shape in enumerate(shapes)
        ]
        for i, piece in enumerate(() if is_compiling() else pieces):
            piece._origin = origin(self, fn, i)
        return pieces

    def _cast(self, fn: TensorFn, device: torch.device | None = None) -> Self:
        """Change tensors and leave rows where they are. `device` is where `fn` moves them, if it does."""
        data = {}
        for key, leaf in self._data.items():
            data[key] = fn(leaf) if isinstance(leaf, Tensor) else leaf._cast(fn, device)
        new = self._new(data, self._shape)
        if device is not None:
            new._device = device
        if not is_compiling():
            new._origin = origin(self, fn)
        return new

    def _part_from_source(self) -> None:
        """Stop sharing what a cast leaves shared, in a result whose tensors were all copied."""
        for leaf in self._data.values():
            if isinstance(leaf, Node):
                leaf._part_from_source()

    def _join(
        self, fn: Callable[[list[Tensor]], Tensor], items: Sequence[Any], shape: Size, ndim: int, path: Path
    ) -> Self:
        """Combine the rows of `items`, of which this node is the first."""
        tables = self._tables(items, ndim, path)
        data = {}
        for key, first in tables[0].items():
            leaves = [table[key] for table in tables]
            if not isinstance(first, Tensor):
                data[key] = first._join(fn, leaves, shape, ndim, (*path, key))
                continue
            try:
                data[key] = fn(leaves)
            except (RuntimeError, TypeError, AttributeError, IndexError) as error:
                for leaf in leaves:
                    check_alike(first, ndim, leaf, ndim, (*path, key))
                raise MismatchError(f"{describe((*path, key))}: {error}") from error
        return self._new(data, shape if len(self._shape) == ndim else shape + self._shape[ndim:])

    def _tables(self, items: Sequence[Any], ndim: int, path: Path) -> list[dict[str, Any]]:
        """The leaves of each item, under one set of keys."""
        kind, static, keys = type(self), self._static, self._data.keys()
        tables, same_keys = [], True
        for item in items:
            if path or type(item) is not kind:
                check_alike(self, ndim, item, ndim, path)
            if item._static is not static:
                self._check_static(item, path)
            if item._data.keys() != keys:
                same_keys = False
            tables.append(item._data)
        return tables if same_keys else self._reconcile(items, path, keep_own=False)

    def _check_static(self, other: Node, path: Path) -> None:
        for name in (*self._static, *other._static):
            mine, theirs = self._static.get(name, "a leaf"), other._static.get(name, "a leaf")
            if mine is not theirs and mine != theirs:
                raise MismatchError(
                    f"{describe((*path, name))} is static and must agree: expected {mine!r}, got {theirs!r}"
                )

    def _reconcile(self, items: Sequence[Any], path: Path, keep_own: bool) -> list[dict[str, Any]]:
        """Bring items whose keys differ to the same keys, which distributions can do.

        With `keep_own`, none of this node's keys may be given up, as it is about to be written to.
        """
        odd = next(item for item in items if item._data.keys() != self._data.keys())
        raise key_mismatch(list(self._data), list(odd._data), path)

    def _plan_write(self, write: Any, source: Any, path: Path) -> None:
        """Check that `source` can be written here, and add the steps to `write`, a `RowWrite`."""
        mine, theirs = self._data, None
        if isinstance(source, Node):
            check_alike(self, write.ndim, source, write.source_ndim, path)
            if source._static is not self._static:
                self._check_static(source, path)
            theirs = source._data
            if theirs.keys() != mine.keys():
                mine, theirs = self._reconcile((self, source), path, keep_own=True)
        elif not self._takes_numbers() or isinstance(source, Tensor):
            raise MismatchError(
                f"{describe(path)}: expected a {type(self).__name__}, got a {type(source).__name__}"
            )
        for key, leaf in mine.items():
            value = source if theirs is None else theirs[key]
            if isinstance(leaf, Tensor):
                write.add_tensor(self, key, leaf, value, (*path, key))
            else:
                write.distinct(self, key, leaf, (*path, key))._plan_write(write, value, (*path, key))

    def _takes_numbers(self) -> bool:
        """Whether one number can stand for every element, as in `c[0] = 0`."""
        return False


def key_mismatch(expected: list[str], got: list[str], path: Path) -> MismatchError:
    missing = [f"{describe((*path, key))} is missing" for key in expected if key not in got]
    extra = [f"{describe((*path, key))} is unexpected" for key in got if key not in expected]
    return MismatchError(f"{', '.join(missing + extra)}: expected keys {expected}, got {got}")


def check_alike(first: Any, ndim: int, other: Any, other_ndim: int, path: Path) -> None:
    """Check that two leaves are of one type and agree past their batch dimensions."""
    if not (isinstance(other, Tensor) if isinstance(first, Tensor) else type(other) is type(first)):
        raise MismatchError(
            f"{describe(path)}: expected a {type(first).__name__}, got a {type(other).__name__}"
        )
    if first.shape[ndim:] != other.shape[other_ndim:]:
        raise MismatchError(
            f"{describe(path)}: expected event shape {tuple(first.shape[ndim:])}, "
            f"got {tuple(other.shape[other_ndim:])}"
        )


def stand_in(shape: Size, device: torch.device | str = "cpu") -> Tensor:
    """A one-byte tensor of the batch shape. An operation on it gives the shape, or the error, of the law."""
    return torch.empty((), dtype=torch.bool, device=device).expand(shape)
