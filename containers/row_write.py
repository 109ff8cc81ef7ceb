"""A write to some rows: every leaf is checked first, and only then is any changed."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.compiler import is_compiling

from containers.checks import MismatchError, Path, as_element, describe
from containers.node import Node, check_alike
from containers.row_index import RowIndex
from containers.shape_ops import ShapeOps
from containers.strides import is_broadcast
from containers.views import (
    has_moved_on,
    is_view,
    parent_of,
    same_memory,
    serves_other_views,
    views_of_fresh_rows,
    with_own_rows,
)

# torch cannot write to these by an index tensor.
_SIGNED = {torch.uint16: torch.int16, torch.uint32: torch.int32, torch.uint64: torch.int64}


def _has_address() -> bool:
    return not is_compiling() and not torch._C._are_functorch_transforms_active()


def _check_writable(leaf: Tensor, value: Any, path: Path) -> None:
    if leaf.is_inference() and not torch.is_inference_mode_enabled():
        raise RuntimeError(f"{describe(path)} was made in inference mode and cannot be written outside it")
    if torch.is_grad_enabled() and (leaf.requires_grad or getattr(value, "requires_grad", False)):
        base = leaf._base
        if leaf.requires_grad and (leaf if base is None else base).is_leaf:
            raise RuntimeError(
                f"{describe(path)} is a leaf that requires grad, or a view of one; write under torch.no_grad()"
            )
        autograd = torch._C._autograd
        if base is not None and autograd._get_creation_meta(leaf) != autograd.CreationMeta.DEFAULT:
            raise RuntimeError(f"{describe(path)} is a view that autograd forbids writing to; clone it first")


def _converted(value: Any, leaf: Tensor, path: Path) -> Tensor:
    if not isinstance(value, Tensor):
        return as_element(value, leaf, path)
    if value.dtype == leaf.dtype and value.device == leaf.device:
        return value
    try:
        if (value.is_floating_point() or value.is_complex()) and not torch.can_cast(value.dtype, leaf.dtype):
            raise RuntimeError(f"expected dtype {leaf.dtype}, got {value.dtype}; cast it first")
        return value.to(leaf.device, leaf.dtype)
    except RuntimeError as error:
        raise MismatchError(f"{describe(path)}: {error}") from None


def _rows_for_parents(whole: Node, owner: Node, key: str, leaf: Tensor, is_twin: bool) -> list[Any]:
    """The parents of a view that store the leaf's rows once, or did when it was taken, each with its rows."""
    mine, is_stale = owner._data.get(key), False

    def needs_rows(parent: Node) -> bool:
        theirs = parent._data.get(key)
        if not isinstance(theirs, Tensor):
            return theirs is None and mine is None  # A default, which neither stores.
        return is_broadcast(theirs) or has_moved_on(theirs, mine) or (is_twin and same_memory(theirs, leaf))

    def fresh(parent: Any) -> Tensor:
        nonlocal is_stale
        theirs: Tensor = parent._data[key] if key in parent._data else parent._stored_form(key)
        is_stale = has_moved_on(theirs, mine)
        return theirs if is_stale else with_own_rows(theirs)

    views = views_of_fresh_rows(owner, whole, needs_rows, fresh)
    if not views or is_stale or has_moved_on(views[0][1], leaf) or leaf.is_meta:
        return views
    # Either `view` had to copy the broadcast leaf, or the user has put another in its place.
    return views if torch.equal(views[-1][1], leaf) else []


class RowWrite:
    def __init__(self, index: Any, whole: Node) -> None:
        self.whole = whole
        self.rows = RowIndex(index, whole._shape)
        self.ndim = len(whole._shape)
        self.source_ndim = 0
        self._tensor_steps: list[tuple[Node, str, Tensor, Any]] = []
        self._other_steps: list[Callable[[], object]] = []
        self._addresses: set[int] = set()

    def fit(self, source: Any) -> Any:
        """Check that `source` broadcasts to the rows, and drop its surplus leading dimensions of size 1."""
        if not isinstance(source, ShapeOps):
            if not isinstance(source, (bool, int, float, complex, np.number, np.bool_)):
                raise TypeError(f"rows take a container like this one, got a {type(source).__name__}")
            return source.item() if isinstance(source, np.generic) else source
        target, given = self.rows.shape, source.shape
        surplus = max(len(given) - len(target), 0)
        if given != target and (
            any(length != 1 for length in given[:surplus])
            or any(n != 1 and n != m for n, m in zip(given[::-1], target[::-1]))
        ):
            raise MismatchError(f"cannot write batch shape {tuple(given)} to rows of shape {tuple(target)}")
        self.source_ndim = len(given) - surplus
        return source._reshape(given[surplus:]) if surplus else source

    def add_step(self, step: Callable[[], object]) -> None:
        """Add a change that cannot fail. It runs before any tensor is written."""
        self._other_steps.append(step)

    def add_tensor(self, owner: Node, key: str, leaf: Tensor, value: Any, path: Path) -> None:
        if isinstance(value, (Tensor, Node)):
            check_alike(leaf, self.ndim, value, self.source_ndim, path)
        value = _converted(value, leaf, path)
        if not _has_address():
            leaf = with_own_rows(leaf) if is_broadcast(leaf) else leaf
        else:
            # As in `Beta(c, c)`, where one write would undo the other.
            is_twin = self.seen_before(leaf.data_ptr())
            if views := _rows_for_parents(self.whole, owner, key, leaf, is_twin):
                leaf = views.pop()[1]
                self.add_step(lambda: [parent._data.update({key: rows}) for parent, rows in views])
            elif is_twin or is_broadcast(leaf) or serves_other_views(owner, leaf):
                leaf = with_own_rows(leaf)
        if not is_compiling():
            _check_writable(leaf, value, path)
        self._tensor_steps.append((owner, key, leaf, value))

    def distinct(self, owner: Node, key: str, leaf: Any, path: Path) -> Any:
        """A nested container, or a copy in its place if another key holds the same one."""
        if not _has_address():
            return leaf
        if self.seen_before(id(leaf)):
            twin = leaf.clone()
            self.add_step(lambda: owner._data.update({key: twin}))
            return twin
        parent = parent_of(leaf) if parent_of(owner) is not None else None
        is_taken_whole = parent is not None and parent_of(owner)._data.get(key) is parent
        if is_taken_whole and self.seen_before(id(parent)) and is_view(self.whole):
            raise MismatchError(
                f"{describe(path)}: the parent of this view holds one container under two keys, so one write "
                "would undo the other; index once, as in c[0, 1] = x, or store a clone"
            )
        return leaf

    def seen_before(self, address: int) -> bool:
        seen = address in self._addresses
        if address:
            self._addresses.add(address)
        return seen

    def commit(self) -> None:
        steps, rows = self._tensor_steps, self.rows
        written = {leaf.untyped_storage().data_ptr() for _, _, leaf, _ in steps} if _has_address() else None

        def snapshot(tensor: Any) -> Any:
            # In `c[1:] = c[:-1]` and `c[c["done"]] = 0`, the write would change what it is reading.
            if isinstance(tensor, Tensor) and (
                written is None or tensor.untyped_storage().data_ptr() in written
            ):
                return tensor.clone()
            return tensor

        rows.parts = tuple(snapshot(part) for part in rows.parts)
        values = [snapshot(value) for _, _, _, value in steps]
        for step in self._other_steps:
            step()
        for (owner, key, leaf, _), value in zip(steps, values, strict=True):
            if leaf.dtype in _SIGNED:
                leaf.view(_SIGNED[leaf.dtype])[rows.for_leaf(leaf)] = value.view(_SIGNED[leaf.dtype])
            else:
                leaf[rows.for_leaf(leaf)] = value
            if owner._data.get(key) is not leaf:
                owner._data[key] = leaf
