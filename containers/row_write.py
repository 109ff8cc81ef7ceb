"""A write to some rows: every leaf is checked first, and only then is any changed."""

from __future__ import annotations

from bisect import bisect
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Size, Tensor

from containers.aliases import note_aliases, restore_aliases
from containers.checks import MismatchError, Path, as_element, describe
from containers.last_write import LastWrite, is_direct
from containers.modes import is_traced
from containers.node import Node, check_alike
from containers.own_rows import give_rows, lacks_rows, memory_of, separate_nested
from containers.row_index import RowIndex
from containers.strides import address_of, is_broadcast, overlap, repeats_elements, start_of
from containers.views import LOCK, Column, links_if_any, links_of, unlink

Step = tuple[Node, str, Tensor, Tensor, Path]  # A node, its key, leaf and new value, and the node's path.


def _check_writable(leaf: Tensor, value: Tensor, path: Path) -> None:
    if leaf.is_inference() and not torch.is_inference_mode_enabled():
        raise RuntimeError(f"{describe(path)} was made in inference mode and cannot be written outside it")
    if torch.is_grad_enabled() and (leaf.requires_grad or value.requires_grad):
        base = leaf._base
        if leaf.requires_grad and (leaf if base is None else base).is_leaf:
            raise RuntimeError(
                f"{describe(path)} is a leaf that requires grad, or a view of one; write under torch.no_grad()"
            )
        autograd = torch._C._autograd  # Nothing public tells, and the write would fail half done.
        if base is not None and autograd._get_creation_meta(leaf) != autograd.CreationMeta.DEFAULT:
            raise RuntimeError(f"{describe(path)} is a view that autograd forbids writing to; clone it first")


def _converted(value: Tensor, leaf: Tensor, path: Path) -> Tensor:
    try:
        if (value.is_floating_point() or value.is_complex()) and not torch.can_cast(value.dtype, leaf.dtype):
            raise RuntimeError(f"expected dtype {leaf.dtype}, got {value.dtype}; cast it first")
        return value.to(leaf.device, leaf.dtype)
    except RuntimeError as error:
        raise MismatchError(f"{describe(path)}: {error}") from None


def _fitted(source: Any, target: Size) -> Any:
    """Check that `source` broadcasts to the rows, and drop its surplus leading dimensions of size 1."""
    if not isinstance(source, Node):
        if not isinstance(source, (bool, int, float, complex, np.number, np.bool_)):
            raise TypeError(f"rows take a container like this one, got a {type(source).__name__}")
        return source.item() if isinstance(source, np.generic) else source
    given = source._shape
    surplus = max(len(given) - len(target), 0)
    if any(n != 1 for n in given[:surplus]) or any(
        n != 1 and n != m for n, m in zip(given[::-1], target[::-1])
    ):
        raise MismatchError(f"cannot write batch shape {tuple(given)} to rows of shape {tuple(target)}")
    return source._move(lambda leaf: leaf[(0,) * surplus], given[surplus:], len(given)) if surplus else source


def write_rows(target: Any, index: Any, value: Any) -> None:
    rows = RowIndex(index, target._shape)
    source = value
    if not isinstance(value, Node) or value._shape != rows.shape:
        source = _fitted(target._as_source(value, rows.shape), rows.shape)
    if is_traced():
        write = RowWrite(rows, source, is_traced=True)
        target._plan_write(write, source, ())
        aliases = note_aliases(target._nodes())
        write.prepare_traced(getattr(target, "_is_untracked_view", False))
        restore_aliases(aliases)
        return rows.assign(*write.tensors())
    last = getattr(target, "_last_write", None)
    if last and isinstance(source, Node) and (values := last.values_of(target, source)):
        if not rows.is_view:
            rows.copy_tensors(lambda part: part.untyped_storage() in last.memory)
        if not (rows.is_row_numbers and last.has_usual_dtypes and source._shape == rows.shape):
            return rows.assign(last.leaves, values)
        for leaf, row in zip(last.leaves, values):
            leaf.index_copy_(0, rows.parts[0], row)
        return
    with LOCK:
        while True:
            write = RowWrite(rows, source)
            target._plan_write(write, source, ())
            write.prepare()
            if not write.separate_twins():
                break
        write.store_objects()
        leaves, values = write.tensors()
        # Most views are written to once, so a first write is not noted.
        is_noted = hasattr(target, "_last_write") and isinstance(source, Node)
        target._last_write = (
            LastWrite(target, source) if is_noted and is_direct(target, source, leaves, values) else None
        )
    rows.assign(leaves, values)


def share_rows(target: Any) -> None:
    """Give each tensor rows of its own, as a write would, and mark the tree as one that other processes see."""
    with LOCK:
        write = RowWrite(RowIndex(..., target._shape), target)
        write.add_all(target, ())
        if write.separate_twins():
            return share_rows(target)
        write.reallocate(write.lacking_rows()[0])
        for node in target._nodes():
            for link in links_of(node):
                link.group.is_shared |= not link.only_reads


class RowWrite:
    def __init__(self, rows: RowIndex, source: Any, is_traced: bool = False) -> None:
        self.rows, self.ndim = rows, rows.ndim
        self.source_ndim = len(source._shape) if isinstance(source, Node) else 0
        self.is_traced = is_traced
        self._tensors: list[Step] = []
        self._objects: list[tuple[Node, Callable[[], None], Path]] = []
        self._nested: dict[int, list[Node]] = {}  # By the group that they are in.
        self._twins: list[Column] = []

    def add(self, owner: Node, leaves: dict[str, Any], values: dict[str, Any], path: Path) -> None:
        """Check and note the leaves of one node, of which some may be only implied so far."""
        ndim, source_ndim, tensors = self.ndim, self.source_ndim, self._tensors
        for key, leaf in leaves.items():
            value = values[key]
            if not isinstance(leaf, Tensor):
                self._distinct(owner, key, path)._plan_write(self, value, (*path, key))
                continue
            if not isinstance(value, Tensor):
                if isinstance(value, Node):
                    check_alike(leaf, ndim, value, source_ndim, (*path, key))
                value = as_element(value, leaf, (*path, key))
            elif tuple(value.shape)[source_ndim:] != tuple(leaf.shape)[ndim:]:
                check_alike(leaf, ndim, value, source_ndim, (*path, key))
            if value.dtype is not leaf.dtype or not (value.is_cpu and leaf.is_cpu):
                value = _converted(value, leaf, (*path, key))
            tensors.append((owner, key, leaf, value, path))

    def add_objects(self, owner: Node, store: Callable[[], None], path: Path) -> None:
        self._objects.append((owner, store, path))

    def add_all(self, owner: Node, path: Path) -> None:
        for key, leaf in owner._data.items():
            if isinstance(leaf, Tensor):
                self._tensors.append((owner, key, leaf, leaf, path))
            else:
                self.add_all(self._distinct(owner, key, path), (*path, key))

    def _distinct(self, owner: Node, key: str, path: Path) -> Any:
        """A nested container. One that shares rows with another that is written to will be replaced by a copy."""
        node = owner._data[key]
        if self.is_traced:
            return node
        column = Column(owner, key) if links_if_any(owner) else None
        root = column and column.root()
        whole = root.node._data[root.key] if root else node
        links = links_if_any(whole)
        relatives = self._nested.setdefault(id(links[0].group if links else whole), [])
        if not any(_share_rows(whole, other) for other in relatives):
            relatives.append(whole)
            return node
        if column and column.group.root() is not owner:
            raise MismatchError(
                f"{describe((*path, key))}: the parent of this view holds the same rows under two keys, so one "
                "write would undo the other; index once, as in c[0, 1] = x, or store a clone"
            )
        self._twins.append(Column(owner, key))
        return node.clone()  # To check the write against.

    def lacking_rows(self) -> tuple[list[int], list[int]]:
        """The tensors that need rows of their own, and the edges of the memory that all of them lie in."""
        lacking, extents, node, is_view = [], [], None, False
        for position, (owner, key, leaf, _, _) in enumerate(self._tensors):
            if owner is not node:
                node, is_view = owner, _is_view(owner)
            if (
                (not leaf.is_contiguous() and repeats_elements(leaf))
                or key not in owner._data
                or (is_view and lacks_rows(Column(owner, key)))
            ):
                lacking.append(position)
                continue
            storage = leaf.untyped_storage()
            if start := start_of(storage):
                extents.append((start, start + storage.nbytes(), position))
        extents.sort()
        edges: list[int] = []
        for start, stop, position in extents:
            if not edges or start >= edges[-1]:
                edges += (start, stop)
                neighbours = [position]
                continue
            # As in `Beta(c, c)`, where one write would undo the other.
            edges[-1] = max(edges[-1], stop)
            memory = memory_of(Column(*self._tensors[position][:2]))
            if any(overlap(memory, memory_of(Column(*self._tensors[other][:2]))) for other in neighbours):
                lacking.append(position)
            else:
                neighbours.append(position)
        return lacking, edges

    def reallocate(self, lacking: list[int]) -> None:
        for position in lacking:
            give_rows(Column(*self._tensors[position][:2]))
        self._tensors = [(owner, key, owner._data[key], *rest) for owner, key, _, *rest in self._tensors]  # type: ignore[misc]

    def prepare(self) -> None:
        lacking, edges = self.lacking_rows()
        tensors = self._tensors
        for position, (owner, key, leaf, value, path) in enumerate(tensors):
            if (leaf.requires_grad or value.requires_grad or leaf.is_inference()) and position not in lacking:
                _check_writable(leaf, value, (*path, key))
            # In `c[1:] = c[:-1]` and `c[c["done"]] = 0`, the write would change what it is reading.
            if bisect(edges, address_of(value)) % 2:
                tensors[position] = owner, key, leaf, value.clone(), path
        self.rows.copy_tensors(lambda part: bisect(edges, address_of(part)) % 2 == 1)
        if lacking or self._objects:
            unseen = [(tensors[i][0], (*tensors[i][4], tensors[i][1])) for i in lacking]
            for owner, path in unseen + [(owner, path) for owner, _, path in self._objects]:
                if links_of(owner)[0].group.is_shared and any(step[2].is_shared() for step in tensors):
                    raise MismatchError(
                        f"{describe(path)} is not in shared memory, so other processes would see only a part of "
                        "this write; objects cannot be shared, and a default must be given before share_memory_()"
                    )
            self.reallocate(lacking)

    def separate_twins(self) -> bool:
        """Whether there were any, in which case the write must be planned again."""
        for column in self._twins:
            separate_nested(column)
        return bool(self._twins)

    def store_objects(self) -> None:
        for _, store, _ in self._objects:
            store()

    def prepare_traced(self, is_view: bool) -> None:
        """With no addresses to compare, any value may be a view of a leaf, and views cannot be found."""
        for owner, key, leaf, _, path in self._tensors if is_view else ():
            if is_broadcast(leaf) or key not in owner._data:
                raise MismatchError(
                    f"{describe((*path, key))} is stored once, so compiled code cannot write to it through a view; "
                    "index once, as in c[0, 1] = x, or clone the container first"
                )
        self.rows.copy_tensors(lambda part: True)
        for position, (owner, key, leaf, value, path) in enumerate(self._tensors):
            if is_broadcast(leaf) or key not in owner._data:
                leaf = leaf.clone(memory_format=torch.contiguous_format)
                owner._store_leaf(key, leaf)
                unlink(key, owner)
            self._tensors[position] = owner, key, leaf, value.clone(), path
        self.store_objects()

    def tensors(self) -> tuple[list[Tensor], list[Tensor]]:
        return [step[2] for step in self._tensors], [step[3] for step in self._tensors]


def _is_view(node: Node) -> bool:
    links = links_if_any(node)
    return bool(links) and (len(links) > 1 or links[0].group.root() is not node)


def _share_rows(first: Node, second: Node) -> bool:
    if first is second:
        return True
    keys = set(first._column_keys()) & set(second._column_keys())
    return bool(keys) and overlap((links_of(first)[0].layout(),), (links_of(second)[0].layout(),))
