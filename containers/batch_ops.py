"""Operations on the batch dimensions, each with the meaning and the errors that it has for a tensor."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from operator import itemgetter, methodcaller
from typing import Any

import torch
from torch import Size, Tensor
from torch.compiler import is_compiling
from typing_extensions import Self

from containers.checks import describe
from containers.modes import is_traced
from containers.node import Node, TensorFn, stand_in
from containers.relayout import first_obstacle, is_in_order, relaid, rows_fit, with_own_rows
from containers.row_index import RowIndex
from containers.row_write import write_rows
from containers.strides import can_view
from containers.views import LOCK, link_expansion, link_view

Ints = int | Sequence[int]


def _unpack(values: tuple[Any, ...], named: Sequence[int] | None = None) -> tuple[int, ...]:
    """Read `f(2, 3)`, `f((2, 3))`, `f([2, 3])` and `f(size=(2, 3))` alike."""
    if named is not None:
        return tuple(named)
    if len(values) == 1 and isinstance(values[0], (tuple, list)):
        return tuple(values[0])
    return values


def _reshaping(method: Callable[..., Tensor], shape: Size, ndim: int) -> TensorFn:
    if not shape:
        return lambda leaf: method(leaf, leaf.shape[ndim:])
    if method is Tensor.reshape and len(shape) == 1 and ndim:
        return lambda leaf: leaf.flatten(0, ndim - 1)  # It need not read each leaf's shape.
    sizes = tuple(shape)  # Tuples slice and unpack faster than a Size does.
    return lambda leaf: method(leaf, *sizes, *tuple(leaf.shape)[ndim:])


class BatchOps(Node):
    __slots__ = ()

    def dim(self) -> int:
        return len(self._shape)

    def size(self, dim: int | None = None) -> Any:
        return self._shape if dim is None else stand_in(self._shape).size(dim)

    def numel(self) -> int:
        """The number of batch elements."""
        return math.prod(self._shape)

    def __len__(self) -> int:
        if not self._shape:
            raise TypeError(f"len() of a {type(self).__name__} with no batch dimension")
        return self._shape[0]

    def __iter__(self) -> Iterator[Self]:
        if not self._shape:
            raise TypeError(f"iteration over a {type(self).__name__} with no batch dimension")
        return iter(self.unbind(0))

    def __bool__(self) -> bool:
        return True

    def __contains__(self, key: object) -> bool:
        # Python would compare it with each row, and always answer False.
        raise TypeError(f"`in` is not defined for a {type(self).__name__}; for objects, search tolist()")

    def __getitem__(self, index: Any) -> Self:
        shape, kind = self._shape, type(index)
        if shape and not is_compiling():
            # The three commonest indices need no stand-in to tell their shape.
            if kind is int and -shape[0] <= index < shape[0]:
                return self._view(itemgetter(index), shape[1:], len(shape))
            if kind is slice and index.step is None:
                start, stop, _ = index.indices(shape[0])
                sizes = Size((stop - start if stop > start else 0, *tuple(shape)[1:]))
                return self._view(itemgetter(slice(start, stop)), sizes, len(shape))
            if kind is Tensor and index.ndim == 1 and index.dtype is torch.int64 and index.is_cpu:
                taken = self._take(index)
                if taken is not None:
                    return taken
        rows = RowIndex(index, shape)
        is_view = rows.is_view or (is_compiling() and rows.is_basic())
        return (self._view if is_view else self._move)(rows.read, rows.shape, len(shape))

    def _take(self, index: Tensor) -> Self | None:
        """Rows by `index_select`, which is faster than indexing but refuses negative positions."""
        if not self._holds_tensors() or 0 in self._shape or is_traced():
            return None
        try:
            return self._move(
                lambda leaf: torch.index_select(leaf, 0, index) if leaf.is_cpu else leaf[index],
                index.shape,
                1,
            )
        except (IndexError, RuntimeError):
            return None

    def __setitem__(self, index: Any, value: Any) -> None:
        write_rows(self, index, value)

    def _as_source(self, value: Any, shape: Size) -> Any:
        """Turn what a user assigns to rows of this `shape` into a node or a number."""
        return value

    def _axis(self, dim: int) -> int:
        """A valid `dim` counted from the left, which is how it stays off the event dimensions."""
        return dim + len(self._shape) if dim < 0 else dim

    def _resolve(self, sizes: tuple[int, ...]) -> Size:
        if not is_compiling():
            count, known = self._shape.numel(), math.prod(sizes)
            if known == count and (not sizes or min(sizes) >= 0):
                return Size(sizes)
        return stand_in(self._shape).reshape(sizes).shape

    def _reshape(self, shape: Size, fn: TensorFn | None = None) -> Self:
        fn = fn or _reshaping(Tensor.reshape, shape, len(self._shape))
        return relaid(self, fn, shape, lambda sizes, strides, ndim: can_view(sizes[:ndim], strides, shape))

    def reshape(self, *sizes: Ints, shape: Sequence[int] | None = None) -> Self:
        return self._reshape(self._resolve(_unpack(sizes, shape)))

    def view(self, *sizes: Ints, size: Sequence[int] | None = None) -> Self:
        """Reshape without copying. A leaf that is broadcast against its siblings is copied if it must be."""
        shape = self._resolve(_unpack(sizes, size))
        ndim = len(self._shape)
        if is_compiling():
            for _, leaf in with_own_rows(self):
                _reshaping(Tensor.view, shape, ndim)(leaf)  # It raises where eager code does.
            return self._reshape(shape)
        if is_in_order(self):
            return self._view(
                _reshaping(Tensor.reshape if len(shape) == 1 else Tensor.view, shape, ndim), shape, ndim
            )

        def fits(sizes: Sequence[int], strides: Sequence[int], ndim: int) -> bool:
            return can_view(sizes[:ndim], strides, shape)

        try:
            if rows_fit(self, fits):
                return self._view(_reshaping(Tensor.view, shape, ndim), shape, ndim)
        except RuntimeError:
            pass
        if (path := first_obstacle(self, fits)) is not None:
            raise RuntimeError(
                f"{describe(path)}: view size is not compatible with its size and stride; use reshape instead"
            )
        return self._reshape(shape)

    def flatten(self, start_dim: int = 0, end_dim: int = -1) -> Self:
        shape = stand_in(self._shape).flatten(start_dim, end_dim).shape
        first, last = self._axis(start_dim), self._axis(end_dim)
        return self._reshape(shape, (lambda leaf: leaf.flatten(first, last)) if self._shape else None)

    def unflatten(self, dim: int, sizes: Sequence[int]) -> Self:
        return self._reshape(stand_in(self._shape).unflatten(dim, sizes).shape)

    def squeeze(self, *dims: Ints, dim: Ints | None = None) -> Self:
        rows = stand_in(self._shape)
        chosen = dims if dim is None else (dim,)
        return self._reshape((rows.squeeze(_unpack(chosen)) if chosen else rows.squeeze()).shape)

    def unsqueeze(self, dim: int) -> Self:
        shape, ndim = stand_in(self._shape).unsqueeze(dim).shape, len(self._shape)
        axis = dim % (ndim + 1)
        return self._view(lambda leaf: leaf.unsqueeze(axis), shape, ndim)

    def permute(self, *order: Ints, dims: Sequence[int] | None = None) -> Self:
        given = _unpack(order, dims)
        shape, ndim = stand_in(self._shape).permute(given).shape, len(self._shape)
        axes = [self._axis(dim) for dim in given]
        return self._view(lambda leaf: leaf.permute([*axes, *range(ndim, leaf.ndim)]), shape, ndim)

    def transpose(self, dim0: int, dim1: int) -> Self:
        shape = stand_in(self._shape).transpose(dim0, dim1).shape
        if not shape:
            return self._reshape(shape)
        first, second = self._axis(dim0), self._axis(dim1)
        return self._view(lambda leaf: leaf.transpose(first, second), shape, len(shape))

    def t(self) -> Self:
        stand_in(self._shape).t()
        return self.transpose(0, -1)

    def movedim(self, source: Ints, destination: Ints) -> Self:
        shape = stand_in(self._shape).movedim(source, destination).shape  # type: ignore[arg-type]
        if not shape:
            return self._reshape(shape)
        old, new = ([self._axis(dim) for dim in _unpack((dims,))] for dims in (source, destination))
        return self._view(lambda leaf: leaf.movedim(old, new), shape, len(shape))

    def expand(self, *sizes: Ints, size: Sequence[int] | None = None) -> Self:
        shape, ndim = stand_in(self._shape).expand(_unpack(sizes, size)).shape, len(self._shape)

        def spread(leaf: Tensor) -> Tensor:
            return leaf.expand(shape + leaf.shape[ndim:])

        if is_compiling() or math.prod(shape) <= self.numel():
            return self._view(spread, shape, ndim)
        with LOCK:
            expansion = self._move(spread, shape, ndim)
            link_expansion(self, expansion, spread)
        return expansion

    def repeat(self, *counts: Ints, repeats: Sequence[int] | None = None) -> Self:
        times, ndim = _unpack(counts, repeats), len(self._shape)
        if len(times) < ndim or any(count < 0 for count in times):
            raise RuntimeError(
                f"repeat needs a count of 0 or more for each dimension of {tuple(self._shape)}, got {times}"
            )
        lengths = (1,) * (len(times) - ndim) + tuple(self._shape)
        shape = Size([count * length for count, length in zip(times, lengths, strict=True)])
        return self._move(lambda leaf: leaf.repeat(times + (1,) * (leaf.ndim - ndim)), shape, ndim)

    def narrow(self, dim: int, start: int, length: int) -> Self:
        shape, axis = stand_in(self._shape).narrow(dim, start, length).shape, self._axis(dim)
        first = int(start) if isinstance(start, Tensor) else start
        return self._view(lambda leaf: leaf.narrow(axis, first, shape[axis]), shape, len(shape))

    def index_select(self, dim: int, index: Tensor) -> Self:
        shape = stand_in(self._shape, index.device).index_select(dim, index).shape
        if not shape:
            return self._move(torch.clone, shape, 0)
        axis = self._axis(dim)
        return self._move(lambda leaf: leaf.index_select(axis, index.to(leaf.device)), shape, len(shape))

    def gather(self, dim: int, index: Tensor) -> Self:
        shape, ndim = stand_in(self._shape, index.device).gather(dim, index).shape, len(self._shape)
        if index.numel() == 0:  # torch asks nothing of an empty index, not even its rank.
            return self.flatten().narrow(0, 0, 0)._reshape(shape)
        if not ndim or not shape:
            return self.flatten().index_select(0, index.flatten())._reshape(shape)
        axis = self._axis(dim)

        def pick(leaf: Tensor) -> Tensor:
            spread = index.to(leaf.device).reshape(shape + (1,) * (leaf.ndim - ndim))
            return leaf.gather(axis, spread.expand(shape + leaf.shape[ndim:]))

        return self._move(pick, shape, ndim)

    def flip(self, *axes: Ints, dims: Sequence[int] | None = None) -> Self:
        given, ndim = _unpack(axes, dims), len(self._shape)
        stand_in(Size([1] * ndim)).flip(given)
        flipped = [self._axis(dim) for dim in given] if ndim else []
        return self._move(lambda leaf: leaf.flip(flipped), self._shape, ndim)

    def roll(self, shifts: Ints, dims: Ints | None = None) -> Self:
        given, ndim = () if dims is None else _unpack((dims,)), len(self._shape)
        stand_in(Size([min(length, 1) for length in self._shape])).roll(shifts, given)
        if self.numel() == 0:
            return self._move(torch.clone, self._shape, ndim)
        if not given:
            return self.flatten().roll(shifts, 0)._reshape(self._shape)
        axes = [self._axis(dim) for dim in given]
        return self._move(lambda leaf: leaf.roll(shifts, axes), self._shape, ndim)

    def unbind(self, dim: int = 0) -> tuple[Self, ...]:
        count, axis = stand_in(self._shape).size(dim), self._axis(dim)
        shapes = [self._shape[:axis] + self._shape[axis + 1 :]] * count
        return self._pieces(lambda leaf: leaf.unbind(axis), shapes, lambda i: methodcaller("select", axis, i))

    def _cut(self, pieces: Sequence[Tensor], dim: int) -> tuple[Self, ...]:
        axis, shapes = self._axis(dim), [piece.shape for piece in pieces]
        lengths = [shape[axis] for shape in shapes]
        starts = [] if is_compiling() else [0, *itertools.accumulate(lengths)]
        return self._pieces(
            lambda leaf: leaf.split(lengths, axis),
            shapes,
            lambda i: methodcaller("narrow", axis, starts[i], lengths[i]),
        )

    def _pieces(
        self, fn: Callable[[Tensor], Sequence[Tensor]], shapes: list[Size], step: Callable[[int], TensorFn]
    ) -> tuple[Self, ...]:
        """Views by one cut of each leaf. `step(i)` takes the i-th alone."""
        if is_compiling():
            pieces = self._scatter(fn, shapes, len(self._shape))
            for piece in pieces:
                piece._is_untracked_view = True
            return tuple(pieces)
        with LOCK:
            pieces = self._scatter(fn, shapes, len(self._shape))
            for i, piece in enumerate(pieces):
                link_view(self, piece, step(i))
        return tuple(pieces)

    def split(self, split_size: Ints, dim: int = 0) -> tuple[Self, ...]:
        return self._cut(stand_in(self._shape).split(split_size, dim), dim)

    def chunk(self, chunks: int, dim: int = 0) -> tuple[Self, ...]:
        return self._cut(stand_in(self._shape).chunk(chunks, dim), dim)
