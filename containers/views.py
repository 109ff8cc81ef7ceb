"""Keeping a view joined to its parent when a write needs rows that the parent stores only once.

A broadcast parameter, a default and a shared object each stand for many rows with one value. Before such a row
is written through a view, the parent gets one value per row, and the view is taken again. Otherwise the write
would miss the parent, or change all of its rows.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, TypeVar
from weakref import ref

import torch
from torch import Size, Tensor
from torch.compiler import is_compiling
from torch.multiprocessing.reductions import StorageWeakRef
from torch.utils.weak import WeakIdKeyDictionary

from containers.strides import is_broadcast

if TYPE_CHECKING:
    from containers.node import Node

N = TypeVar("N", bound="Node")
TensorFn = Callable[[Tensor], Tensor]
# A container, or None once it is freed, its batch shape, and the operation that was applied to it.
Step = tuple[Any, Size, TensorFn]

_LONGEST_CHAIN = 16  # `x = x[1:]` in a loop must not pile up history.
# For each leaf that a write gave rows of its own, the memory that it had before, where older views still look.
_EARLIER_MEMORY = WeakIdKeyDictionary()


def origin(parent: Any, fn: Any, piece: int | None = None) -> Any:
    """The record that a result of `fn` keeps. It holds no container alive."""
    earlier = getattr(parent, "_origin", None)
    if earlier is None or earlier[5] == _LONGEST_CHAIN:
        return ref(parent), fn, piece, parent._shape, None, 1
    return ref(parent), fn, piece, parent._shape, earlier, earlier[5] + 1


def unchanged(tensor: Tensor) -> Tensor:
    return tensor


def as_view_of(parent: Any, node: N) -> N:
    """Record that `node` holds the very tensors of `parent`."""
    if not is_compiling():
        node._origin = origin(parent, unchanged)
    return node


def _memory(tensor: Tensor) -> int:
    return int(tensor.untyped_storage()._cdata)


def same_memory(first: Tensor, second: Tensor) -> bool:
    return _memory(first) == _memory(second)


def with_own_rows(leaf: Tensor) -> Tensor:
    """A copy that is to take the place of `leaf` in its container."""
    fresh = leaf.clone(memory_format=torch.contiguous_format)
    if not is_compiling() and not torch._C._are_functorch_transforms_active():
        _EARLIER_MEMORY[fresh] = StorageWeakRef(leaf.untyped_storage())  # It keeps the address from reuse.
    return fresh


def has_moved_on(theirs: Tensor, mine: Tensor | None) -> bool:
    """Whether a parent's leaf got its own rows after a view took `mine` from it, or took the default."""
    return theirs in _EARLIER_MEMORY and (mine is None or _EARLIER_MEMORY[theirs].cdata == _memory(mine))


def _steps(node: Any) -> list[Step]:
    steps: list[Step] = []
    record = getattr(node, "_origin", None)
    while record is not None:
        parent, fn, piece, shape, record, _ = record
        steps.append((parent(), shape, fn if piece is None else lambda rows, fn=fn, i=piece: fn(rows)[i]))  # type: ignore[misc]
    return steps[::-1]


def parent_of(node: Any) -> Any:
    record = getattr(node, "_origin", None)
    return None if record is None else record[0]()


def _replayed(rows: Tensor, steps: list[Step], node: Any) -> Iterator[tuple[Any, Tensor]]:
    for container, _, fn in steps:
        if container is not None:
            yield container, rows
        rows = fn(rows)
    yield node, rows


def _gives_view(steps: list[Step]) -> bool:
    """Whether the steps give a view of a plain tensor, with no row repeated."""
    rows = torch.empty(steps[0][1], dtype=torch.bool, device="cpu")
    try:
        for _, _, fn in steps:
            rows, before = fn(rows), rows
            if not same_memory(rows, before) or is_broadcast(rows):
                return False
    except (RuntimeError, IndexError):
        return False
    return True


def is_view(node: Any) -> bool:
    """Whether the last operation that made `node` shares rows with its parent, which is alive."""
    parent = parent_of(node)
    return parent is not None and _gives_view(_steps(node)[-1:]) and _shares_tensors(node, parent)


def _shares_tensors(node: Any, parent: Any) -> bool:
    """Whether `reshape` or `contiguous` copies depends on the strides of the real tensors."""
    theirs = dict(parent._tensors())
    pairs = [(theirs[path], mine) for path, mine in node._tensors() if path in theirs]
    varying = [pair for pair in pairs if not is_broadcast(pair[0]) and not has_moved_on(*pair)] or pairs
    return not varying or any(same_memory(*pair) or has_moved_on(*pair) for pair in varying)


def views_of_fresh_rows(
    node: Any, whole: Any, needs_rows: Callable[[Any], bool], fresh: Callable[[Any], Tensor]
) -> list[Any]:
    """Each container from the oldest parent that `needs_rows` down to `node`, with its view of `fresh(parent)`.

    `node` is a part of `whole`, the container that is written to.
    """
    if is_compiling() or getattr(node, "_origin", None) is None:
        return []
    steps, outer = _steps(node), _steps(whole)
    for back in range(len(steps), 0, -1):
        parent = steps[-back][0]
        if parent is not None and needs_rows(parent) and _gives_view(steps[-back:]):
            outer_parent = outer[-back][0] if back <= len(outer) else None
            if _shares_tensors(node, parent) and (
                outer_parent is None or _shares_tensors(whole, outer_parent)
            ):
                return list(_replayed(fresh(parent), steps[-back:], node))
    return []


def serves_other_views(node: Any, leaf: Tensor) -> bool:
    """Whether a leaf has too little memory for the rows of a freed parent, whose other views then share it."""
    if getattr(node, "_origin", None) is None or leaf._base is None:
        return False
    steps = _steps(node)
    capacity = leaf.untyped_storage().nbytes() // leaf.element_size()
    per_row = leaf.shape[len(node._shape) :].numel()
    return any(
        parent is None and capacity < shape.numel() * per_row and _gives_view(steps[start:])
        for start, (parent, shape, _) in enumerate(steps)
    )
