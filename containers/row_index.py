"""An index into batch dimensions, kept away from each leaf's event dimensions."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Size, Tensor
from torch.compiler import is_compiling

from containers.conversion import is_array, plain
from containers.modes import is_traced
from containers.node import Node, stand_in
from containers.strides import same_memory

_TUPLE_LIKE = (Tensor, np.ndarray, list, tuple, slice, type(None), type(...))
_CPU = torch.device("cpu")
# torch cannot write to these by an index tensor.
_SIGNED = {torch.uint16: torch.int16, torch.uint32: torch.int32, torch.uint64: torch.int64}


def _parts(index: tuple[Any, ...] | list[Any]) -> tuple[Any, ...]:
    if isinstance(index, tuple):
        return index
    # torch reads a short list that holds more than numbers as a tuple.
    if len(index) < 32 and any(isinstance(part, _TUPLE_LIKE) or is_array(part) for part in index):
        return tuple(index)
    return (index,)


def _as_ints(part: Any) -> Any:
    """A part of a view's index without tensors, which might change before the view's layout is worked out."""
    if isinstance(part, slice):
        return slice(_as_ints(part.start), _as_ints(part.stop), _as_ints(part.step))
    return operator.index(part) if isinstance(part, (Tensor, np.ndarray)) else part


def _extremes(index: Tensor) -> tuple[Any, ...]:
    if index.numel() > 64:
        return tuple(map(Tensor.item, index.aminmax()))
    numbers = index.tolist()  # Python is quicker on a few.
    return min(numbers), max(numbers)


class RowIndex:
    """`index` checked against the batch shape `source`; `shape` is the batch shape that it selects."""

    def __init__(self, index: Any, source: Size) -> None:
        self.ndim = len(source)
        self.parts = _parts(index) if isinstance(index, (tuple, list)) else (index,)
        self.has_ellipsis = False
        self.device = _CPU
        self.is_view, self.is_row_numbers = True, False  # The latter are a vector with no negative one.
        # The commonest indices need no stand-in to tell their shape.
        if source and not is_compiling():
            if type(index) is int and -source[0] <= index < source[0]:
                self.shape = source[1:]
                return
            if type(index) is slice and index.step is None:
                start, stop, _ = index.indices(source[0])
                self.parts, self.shape = (slice(start, stop),), Size((max(stop - start, 0), *source[1:]))
                return
            if (
                type(index) is Tensor
                and index.ndim == 1
                and index.dtype is torch.int64
                and index.is_cpu
                and index.numel()
                and not is_traced()
            ):
                lowest, highest = _extremes(index)
                if -source[0] <= lowest and highest < source[0]:
                    self.shape, self.is_view = index.shape + source[1:], False
                    self.is_row_numbers = lowest >= 0
                    return
        self.parts = tuple([plain(part, "the index") if is_array(part) else part for part in self.parts])
        for part in self.parts:
            if part is Ellipsis:
                self.has_ellipsis = True
            elif isinstance(part, Tensor) and not part.is_cpu:
                self.device = part.device
            elif isinstance(part, str):
                raise IndexError(
                    f"a key such as {part!r} is no index into batch dimensions; only a TensorDict is assigned by key"
                )
            elif isinstance(part, Node):
                raise TypeError(
                    f"a {type(part).__name__} is no index; iterating over a container gives its rows, "
                    "so use keys() for its keys"
                )
        rows = stand_in(source, self.device)
        selected = rows[index if type(index) is slice else self.parts]
        self.shape = selected.shape
        self.is_view = not is_traced() and same_memory(selected, rows)
        if self.is_view:
            self.parts = tuple(map(_as_ints, self.parts))
        while self.has_ellipsis and self.parts and self.parts[-1] is Ellipsis:
            self.parts = self.parts[:-1]  # It selects nothing.
            self.has_ellipsis = any(part is Ellipsis for part in self.parts)

    def copy_tensors(self, chosen: Callable[[Tensor], bool]) -> None:
        self.parts = tuple([x.clone() if isinstance(x, Tensor) and chosen(x) else x for x in self.parts])

    def is_basic(self) -> bool:
        """Whether it is made of integers and slices alone, and so gives a view."""
        return all(part is None or part is Ellipsis or type(part) in (int, slice) for part in self.parts)

    def assign(self, leaves: list[Tensor], values: list[Tensor]) -> None:
        if self.is_view and not self.has_ellipsis:
            index = self.parts[0] if len(self.parts) == 1 else self.parts
            for leaf, value in zip(leaves, values):
                leaf[index] = value
            return
        for leaf, value in zip(leaves, values):
            if leaf.dtype in _SIGNED:
                leaf, value = leaf.view(_SIGNED[leaf.dtype]), value.view(_SIGNED[leaf.dtype])
            leaf[self.parts if self.device is _CPU and not self.has_ellipsis else self.for_leaf(leaf)] = value

    def for_leaf(self, leaf: Tensor) -> tuple[Any, ...]:
        parts = self.parts
        if self.device is not _CPU and leaf.device != self.device and not self.is_view:
            parts = tuple(part.to(leaf.device) if isinstance(part, Tensor) else part for part in parts)
        return parts + (slice(None),) * (leaf.ndim - self.ndim) if self.has_ellipsis else parts

    def read(self, leaf: Tensor) -> Tensor:
        return leaf[self.for_leaf(leaf)]
