"""Keeping a view joined to its parent when a write needs rows that the parent stores only once.

A broadcast parameter, a default and a shared object each stand for many rows with one value. Before such a row
is written through a view, the parent gets one value per row, and the view is taken again. Otherwise the write
would miss the parent, or change all of its rows.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any
from weakref import ref

import torch
from torch import Tensor
from torch.compiler import is_compiling

TensorFn = Callable[[Tensor], Tensor]
# A container, or None once it is freed, and the operation that was applied to it.
Step = tuple[Any, TensorFn]

_LONGEST_CHAIN = 16  # `x = x[1:]` in a loop must not pile up history.


def origin(parent: Any, fn: Any, piece: int | None = None) -> Any:
    """The record that a result of `fn` keeps. It holds no container alive."""
    earlier = getattr(parent, "_origin", None)
    if earlier is None or earlier[4] == _LONGEST_CHAIN:
        return ref(parent), fn, piece, None, 1
    return ref(parent), fn, piece, earlier, earlier[4] + 1


def is_broadcast(tensor: Tensor) -> bool:
    strides = tensor.stride()
    return 0 in strides and any(step == 0 and n > 1 for step, n in zip(strides, tensor.shape, strict=True))


def same_memory(first: Tensor, second: Tensor) -> bool:
    return bool(first.untyped_storage()._cdata == second.untyped_storage()._cdata)


def _steps(node: Any) -> list[Step]:
    steps: list[Step] = []
    record = getattr(node, "_origin", None)
    while record is not None:
        parent, fn, piece, record, _ = record
        steps.append((parent(), fn if piece is None else lambda rows, fn=fn, piece=piece: fn(rows)[piece]))  # type: ignore[misc]
    return steps[::-1]


def _replayed(rows: Tensor, steps: list[Step], node: Any) -> Iterator[tuple[Any, Tensor]]:
    for container, fn in steps:
        if container is not None:
            yield container, rows
        rows = fn(rows)
    yield node, rows


def _gives_view(steps: list[Step]) -> bool:
    """Whether the steps give a view of a plain tensor, with no row repeated."""
    rows = torch.empty(steps[0][0]._shape, dtype=torch.bool, device="cpu")
    try:
        for _, fn in steps:
            rows, before = fn(rows), rows
            if not same_memory(rows, before) or is_broadcast(rows):
                return False
    except RuntimeError:
        return False
    return True


def _shares_tensors(node: Any, parent: Any) -> bool:
    """Whether `reshape` or `contiguous` copies depends on the strides of the real tensors."""
    theirs = dict(parent._tensors())
    pairs = [(tensor, theirs[path]) for path, tensor in node._tensors() if path in theirs]
    varying = [pair for pair in pairs if not is_broadcast(pair[1])] or pairs
    return not varying or any(same_memory(*pair) for pair in varying)


def views_of_fresh_rows(
    node: Any, whole: Any, lacks_rows: Callable[[Any], bool], fresh: Callable[[Any], Tensor]
) -> list[Any]:
    """Each container from the oldest parent that `lacks_rows` down to `node`, with its view of `fresh(parent)`.

    `node` is a part of `whole`, the container that is written to.
    """
    if is_compiling() or getattr(node, "_origin", None) is None:
        return []
    steps, outer = _steps(node), _steps(whole)
    for back in range(len(steps), 0, -1):
        parent = steps[-back][0]
        if parent is not None and lacks_rows(parent) and _gives_view(steps[-back:]):
            outer_parent = outer[-back][0] if back <= len(outer) else None
            if _shares_tensors(node, parent) and (
                outer_parent is None or _shares_tensors(whole, outer_parent)
            ):
                return list(_replayed(fresh(parent), steps[-back:], node))
    return []
