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
from containers.own_rows import reallocate_tensors
from containers.strides import copy_of
from containers.views import LOCK, Cell, link_view
from containers.views import TensorFn as TensorFn

NO_STATIC: dict[str, Any] = {}


class Node:
    __slots__ = (
        "__weakref__",
        "_data",
        "_device",
        "_holders",
        "_is_untracked_view",
        "_last_write",
        "_links",
        "_shape",
        "_static",
    )

    _data: dict[str, Any]
    _shape: Size
    _is_untracked_view: bool  # Set only in compiled code, which keeps no links.
    _device: torch.device | None  # The device that was asked for, if one was.
    _holders: Any  # Unset, or the nodes above it that may have aliases of its leaves.
    _last_write: Any  # Unset, None or a `LastWrite`.
    _links: Any  # Unset or None until it is a view or has one; see `views`.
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

    def _nodes(self) -> list[Node]:
        nodes = [self]
        for node in nodes:
            nodes += [leaf for leaf in node._data.values() if not isinstance(leaf, Tensor)]
        return nodes

    def _any_tensor(self, test: Callable[[Tensor], bool]) -> bool:
        for leaf in self._data.values():  # noqa: SIM110 (a generator costs more than the search)
            if test(leaf) if isinstance(leaf, Tensor) else leaf._any_tensor(test):
                return True
        return False

    def _holds_tensors(self) -> bool:
        for leaf in self._data.values():  # noqa: SIM110 (a generator costs more than the search)
            if not isinstance(leaf, Node) or leaf._holds_tensors():
                return True
        return False

    def _has_keys(self) -> bool:
        return True

    def _shown(self, table: dict[str, Any]) -> dict[str, Any]:
        """Those of its leaves or static fields that text and HTML show."""
        return table

    def _as_entry(self) -> Any:
        """What a user gets on looking this node up in its parent."""
        return self

    def _move(self, fn: TensorFn, shape: Size, ndim: int) -> Self:
        """Rearrange rows into a copy."""
        data = {}
        for key, leaf in self._data.items():
            data[key] = fn(leaf) if isinstance(leaf, Tensor) else leaf._move(fn, shape, ndim)
        return self._new(data, shape if len(self._shape) == ndim else shape + self._shape[ndim:])

    def _view(self, fn: TensorFn, shape: Size, ndim: int) -> Self:
        """Rearrange rows by a function that gives a view of any tensor, and repeats no row."""
        if is_compiling():
            view = self._move(fn, shape, ndim)
            view._is_untracked_view = True
            return view
        LOCK.acquire()  # `with` takes twice as long.
        try:
            view = self._move(fn, shape, ndim)
            link_view(self, view, fn)
        finally:
            LOCK.release()
        return view

    def _scatter(self, fn: Callable[[Tensor], Sequence[Tensor]], shapes: list[Size], ndim: int) -> list[Self]:
        """Cut rows into several results."""
        columns = {
            key: fn(leaf) if isinstance(leaf, Tensor) else leaf._scatter(fn, shapes, ndim)
            for key, leaf in self._data.items()
        }
        rest = self._shape[ndim:]
        return [
            self._new({key: column[i] for key, column in columns.items()}, shape + rest if rest else shape)
            for i, shape in enumerate(shapes)
        ]

    def _cast(self, fn: TensorFn, device: torch.device | None = None) -> Self:
        """Change tensors and leave rows where they are. `device` is where `fn` moves them, if it does."""
        data = {}
        for key, leaf in self._data.items():
            data[key] = fn(leaf) if isinstance(leaf, Tensor) else leaf._cast(fn, device)
        new = self._new(data, self._shape)
        if device is not None:
            new._device = device
        return new

    def _alias(self, fn: TensorFn, device: torch.device | None = None, detached: bool = False) -> Self:
        """A cast that leaves every tensor in its memory."""
        if is_compiling():
            return self._cast(fn, device)
        with LOCK:
            view = self._cast(fn, device)
            link_view(self, view, None, detached)
        return view

    def _part_from(self, source: Node) -> None:
        """Copy what a cast left shared, or a write to its result would reach a part of `source`."""
        for key, leaf in source._data.items():
            if not isinstance(leaf, Tensor):
                self._data[key]._part_from(leaf)
            elif self._data[key] is leaf:
                self._data[key] = copy_of(leaf)
        self._copy_objects()

    def _copy_objects(self) -> None:
        """Stop sharing what this node holds beside its leaves."""

    def _clone_shared(self) -> None:
        """Take copies of the tensors that are the same for all rows, which row operations only pass on."""

    def _join(
        self, fn: Callable[[list[Tensor]], Tensor], items: Sequence[Any], shape: Size, ndim: int, path: Path
    ) -> Self:
        """Combine the rows of `items`, of which this node is the first."""
        items = self._alike(items, ndim, path)
        tables, data = [item._data for item in items], {}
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
        like: Self = self if self._static is items[0]._static else items[0]
        return like._new(data, shape if len(self._shape) == ndim else shape + self._shape[ndim:])

    def _alike(self, items: Sequence[Any], ndim: int, path: Path) -> Sequence[Any]:
        """Check that `items` can be joined, and return them with the same keys and static fields."""
        kind, static, keys = type(self), self._static, self._data.keys()
        agree = True
        for item in items:
            if path or type(item) is not kind:
                check_alike(self, ndim, item, ndim, path)
            if item._data.keys() != keys or (item._static is not static and _differences(self, item)):
                agree = False
        return items if agree else _completed(self._in_one_form(items, path, keep_own=False), path)

    def _plan_write(self, write: Any, source: Any, path: Path) -> None:
        """Check that `source` can be written here, and add the leaves to `write`, a `RowWrite`."""
        if not isinstance(source, Node):
            if not self._takes_numbers() or isinstance(source, Tensor):
                raise MismatchError(
                    f"{describe(path)}: expected a {type(self).__name__}, got a {type(source).__name__}"
                )
            write.add(self, self._data, dict.fromkeys(self._data, source), path)
            return
        if path or type(source) is not type(self):
            check_alike(self, write.ndim, source, write.source_ndim, path)
        target = self
        if source._data.keys() != self._data.keys() or (
            source._static is not self._static and _differences(self, source)
        ):
            target, source = _completed(self._in_one_form((self, source), path, keep_own=True), path)
        write.add(self, target._data, source._data, path)

    def _implied_keys(self) -> list[str]:
        """The keys of `_implied`, without making the tensors."""
        return []

    def _implied(self) -> dict[str, Any]:
        """Leaves that are not stored until rows differ in them, such as defaults, broadcast to full shape."""
        return {}

    def _store_leaf(self, key: str, leaf: Any) -> None:
        """Put an equal leaf in the place of a stored or an implied one. `_data` is edited, and not replaced."""
        self._data[key] = leaf

    def _aliases(self) -> dict[str, Path]:
        """Its plain attributes that are leaves too, with the path to each leaf."""
        return {}

    def _follow_aliases(self, aliases: dict[str, Path]) -> None:
        """Set each of those attributes to the leaf that is now at its path."""

    def _held(self) -> list[Any]:
        """The tensors and nodes that it holds beside its leaves."""
        return []

    def _set_held(self, held: list[Any]) -> None:
        """Take others in the place of `_held()`."""

    def _in_one_form(self, items: Sequence[Any], path: Path, keep_own: bool) -> Sequence[Any]:
        """Convert items that store one thing under different keys, to this node's keys if `keep_own`."""
        return items

    def _column_keys(self) -> list[str]:
        return [*self._data, *self._implied_keys()]

    def _column(self, key: str) -> Any:
        return self._data[key] if key in self._data else self._implied()[key]

    def _reallocate(self, cells: Sequence[Cell]) -> None:
        reallocate_tensors(cells)

    def _takes_numbers(self) -> bool:
        """Whether one number can stand for every element, as in `c[0] = 0`."""
        return False


def _differences(first: Node, second: Node) -> dict[str, tuple[Any, Any]]:
    """The static fields on which two nodes disagree."""
    pairs = {
        name: (first._static.get(name, "a leaf"), second._static.get(name, "a leaf"))
        for name in (*first._static, *second._static)
    }
    return {
        name: (mine, theirs)
        for name, (mine, theirs) in pairs.items()
        if mine is not theirs and mine != theirs
    }


def _completed(items: Sequence[Any], path: Path) -> list[Any]:
    """The items, or copies that store each implied leaf that another stores, or has another value for."""
    wanted = {key for item in items for key in (*item._data, *_differences(items[0], item))}
    completed: list[Any] = []
    for item in items:
        new = item
        if missing := [key for key in item._implied_keys() if key in wanted]:
            new, implied = item._new(dict(item._data), item._shape), item._implied()
            for key in missing:
                new._store_leaf(key, implied[key])
        completed.append(new)
        for name, (mine, theirs) in _differences(completed[0], new).items():
            raise MismatchError(
                f"{describe((*path, name))} is static and must agree: expected {mine!r}, got {theirs!r}"
            )
        if new._data.keys() != completed[0]._data.keys():
            raise key_mismatch(list(completed[0]._data), list(new._data), path)
    return completed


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
    return torch.empty_strided(shape, [0] * len(shape), dtype=torch.bool, device=device)
