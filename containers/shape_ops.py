"""Operations on the batch dimensions, each with the meaning and the errors that it has for a tensor."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Size, Tensor
from torch.compiler import is_compiling
from typing_extensions import Self

from containers.checks import describe
from containers.node import Node, stand_in

Ints = int | Sequence[int]


def _unpack(values: tuple[Any, ...], named: Sequence[int] | None = None) -> tuple[int, ...]:
    """Read `f(2, 3)`, `f((2, 3))`, `f([2, 3])` and `f(size=(2, 3))` alike."""
    if named is not None:
        return tuple(named)
    if len(values) == 1 and isinstance(values[0], (tuple, list)):
        return tuple(values[0])
    return values


class ShapeOps(Node):
    __slots__ = ()

    def dim(self) -> int:
        return len(self._shape)

    def size(self, dim: int | None = None) -> Any:
        return self._shape if dim is None else stand_in(self._shape).size(dim)

    def numel(self) -> int:
        """The number of batch elements."""
        return math.prod(self._shape)

    def _axis(self, dim: int) -> int:
        """A valid `dim` counted from the left, which is how it stays off the event dimensions."""
        return dim + len(self._shape) if dim < 0 else dim

    def _resolve(self, sizes: tuple[int, ...]) -> Size:
        if not is_compiling():
            count, known = self._shape.numel(), math.prod(sizes)
            if known == count and (not sizes or min(sizes) >= 0):
                return Size(sizes)
        return stand_in(self._shape).reshape(sizes).shape

    def _reshape(self, shape: Size) -> Self:
        ndim, sizes = len(self._shape), tuple(shape)  # Tuples slice and unpack faster than a Size does.
        if not sizes:
            return self._move(lambda leaf: leaf.reshape(leaf.shape[ndim:]), shape, ndim)
        return self._move(lambda leaf: leaf.reshape(*sizes, *tuple(leaf.shape)[ndim:]), shape, ndim)

    def reshape(self, *sizes: Ints, shape: Sequence[int] | None = None) -> Self:
        return self._reshape(self._resolve(_unpack(sizes, shape)))

    def view(self, *sizes: Ints, size: Sequence[int] | None = None) -> Self:
        """Reshape without copying. A leaf that is broadcast against its siblings is copied if it must be."""
        shape = self._resolve(_unpack(sizes, size))
        if is_compiling() or not shape:
            return self._reshape(shape)
        ndim, lengths = len(self._shape), tuple(shape)
        try:
            return self._move(lambda leaf: leaf.view(*lengths, *tuple(leaf.shape)[ndim:]), shape, ndim)
        except RuntimeError:
            self._check_viewable(shape)
        return self._reshape(shape)

    def _check_viewable(self, shape: Size) -> None:
        ndim, tensors = len(self._shape), list(self._tensors())
        varying = [d for d in range(ndim) if self._shape[d] > 1 and any(t.stride(d) for _, t in tensors)]
        for path, tensor in tensors:
            if all(tensor.stride(d) for d in varying):
                try:
                    tensor.view(shape + tensor.shape[ndim:])
                except RuntimeError as error:
                    raise RuntimeError(f"{describe(path)}: {error}") from None

    def flatten(self, start_dim: int = 0, end_dim: int = -1) -> Self:
        return self._reshape(stand_in(self._shape).flatten(start_dim, end_dim).shape)

    def unflatten(self, dim: int, sizes: Sequence[int]) -> Self:
        return self._reshape(stand_in(self._shape).unflatten(dim, sizes).shape)

    def squeeze(self, *dims: Ints, dim: Ints | None = None) -> Self:
        rows = stand_in(self._shape)
        chosen = dims if dim is None else (dim,)
        return self._reshape((rows.squeeze(_unpack(chosen)) if chosen else rows.squeeze()).shape)

    def unsqueeze(self, dim: int) -> Self:
        shape, ndim = stand_in(self._shape).unsqueeze(dim).shape, len(self._shape)
        axis = dim % (ndim + 1)
        return self._move(lambda leaf: leaf.unsqueeze(axis), shape, ndim)

    def permute(self, *order: Ints, dims: Sequence[int] | None = None) -> Self:
        given = _unpack(order, dims)
        shape, ndim = stand_in(self._shape).permute(given).shape, len(self._shape)
        axes = [self._axis(dim) for dim in given]
        return self._move(lambda leaf: leaf.permute([*axes, *range(ndim, leaf.ndim)]), shape, ndim)

    def transpose(self, dim0: int, dim1: int) -> Self:
        shape = stand_in(self._shape).transpose(dim0, dim1).shape
        if not shape:
            return self._reshape(shape)
        first, second = self._axis(dim0), self._axis(dim1)
        return self._move(lambda leaf: leaf.transpose(first, second), shape, len(shape))

    def t(self) -> Self:
        stand_in(self._shape).t()
        return self.transpose(0, -1)

    def movedim(self, source: Ints, destination: Ints) -> Self:
        shape = stand_in(self._shape).movedim(source, destination).shape  # type: ignore[arg-type]
        if not shape:
            return self._reshape(shape)
        old, new = ([self._axis(dim) for dim in _unpack((dims,))] for dims in (source, destination))
        return self._move(lambda leaf: leaf.movedim(old, new), shape, len(shape))

    def expand(self, *sizes: Ints, size: Sequence[int] | None = None) -> Self:
        shape, ndim = stand_in(self._shape).expand(_unpack(sizes, size)).shape, len(self._shape)
        return self._move(lambda leaf: leaf.expand(shape + leaf.shape[ndim:]), shape, ndim)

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
        return self._move(lambda leaf: leaf.narrow(axis, start, length), shape, len(shape))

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
        return tuple(self._scatter(lambda leaf: leaf.unbind(axis), shapes, len(self._shape)))

    def _cut(self, pieces: Sequence[Tensor], dim: int) -> tuple[Self, ...]:
        axis, shapes = self._axis(dim), [piece.shape for piece in pieces]
        lengths = [shape[axis] for shape in shapes]
        return tuple(self._scatter(lambda leaf: leaf.split(lengths, axis), shapes, len(self._shape)))

    def split(self, split_size: Ints, dim: int = 0) -> tuple[Self, ...]:
        return self._cut(stand_in(self._shape).split(split_size, dim), dim)

    def chunk(self, chunks: int, dim: int = 0) -> tuple[Self, ...]:
        return self._cut(stand_in(self._shape).chunk(chunks, dim), dim)
