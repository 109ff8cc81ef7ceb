"""Items of unequal shapes laid end to end.

The packed `values` are a tensor or a container. Their first dimension runs over the irregular dimensions of
each item in turn, and the regular dimensions follow, so items of shape (3, H, W) pack as (sum of H * W, 3).
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import torch
from torch import Size, Tensor

from containers.checks import Path
from containers.joining import cat
from containers.sequences.fill import Fill, padding_row

Lengths = tuple[int | None, ...]


def _moved(item: Any, source: Sequence[int], destination: Sequence[int]) -> Any:
    return item if list(source) == list(destination) else item.movedim(tuple(source), tuple(destination))


def padded_along(leaf: Any, amount: int, axis: int, fill: Fill, path: Path) -> Any:
    row = padding_row(leaf, axis + 1, fill, path)
    return cat([leaf, row.expand((*leaf.shape[:axis], amount, *row.shape))], axis)


def selected(values: Any, positions: Tensor) -> Any:
    """`values[positions]`, by the faster `index_select`."""
    flat = positions.flatten()
    rows = values.index_select(0, flat.to(values.device) if isinstance(values, Tensor) else flat)
    return rows if positions.ndim == 1 else rows.reshape(positions.shape + values.shape[1:])


class Layout:
    """`lengths` is the items' shape, with None where it is irregular. `sizes` has each item's sizes there."""

    def __init__(self, lengths: Lengths, sizes: Tensor) -> None:
        self.lengths, self.sizes = lengths, sizes
        self.axes = [axis for axis, length in enumerate(lengths) if length is None]
        self.regular = [length for length in lengths if length is not None]

    @staticmethod
    def of(shapes: Sequence[Size], axes: Sequence[int]) -> Layout:
        lengths = tuple(None if axis in axes else length for axis, length in enumerate(shapes[0]))
        sizes = [[shape[axis] for axis in axes] for shape in shapes]
        return Layout(lengths, torch.tensor(sizes, dtype=torch.int64, device="cpu"))

    @cached_property
    def counts(self) -> Tensor:
        return self.sizes.prod(1)

    @cached_property
    def offsets(self) -> Tensor:
        return torch.cat([self.counts.new_zeros(1), self.counts.cumsum(0)])

    @property
    def longest(self) -> list[int]:
        return self.sizes.amax(0).tolist() if len(self.sizes) else [0] * len(self.axes)

    def shape(self, sizes: Sequence[int]) -> Size:
        """The shape of an item whose irregular dimensions have these sizes."""
        remaining = iter(sizes)
        return Size([next(remaining) if length is None else length for length in self.lengths])

    def packed_dim(self, axis: int) -> int:
        """Where a regular dimension of the items is in the values."""
        return 1 + sum(length is not None for length in self.lengths[:axis])

    def replacing(self, axes: Sequence[int], length: int | None) -> Layout:
        """The layout in which `axes` have this length, or with None are gone."""
        lengths = [
            length if axis in axes else old
            for axis, old in enumerate(self.lengths)
            if axis not in axes or length is not None
        ]
        kept = [column for column, axis in enumerate(self.axes) if axis not in axes]
        return Layout(tuple(lengths), self.sizes[:, kept])

    def positions(self, rows: Tensor) -> Tensor:
        """Where the values of these items are."""
        counts = self.counts[rows]
        shifts = (self.offsets[rows] - (counts.cumsum(0) - counts)).repeat_interleave(counts)
        return shifts + torch.arange(len(shifts), device="cpu")

    def pack(self, items: Sequence[Any]) -> Any:
        pieces = [_moved(item, self.axes, range(len(self.axes))) for item in items]
        if len(self.axes) != 1:
            pieces = [x.reshape((math.prod(x.shape[: len(self.axes)]), *self.regular)) for x in pieces]
        # An empty list became a float tensor, whatever the other items hold.
        return cat([piece for piece in pieces if len(piece)] or pieces)

    def item(self, piece: Any, sizes: Sequence[int]) -> Any:
        """One item as a view of its piece of the values."""
        if len(sizes) != 1:
            piece = piece.reshape((*sizes, *self.regular))
        return _moved(piece, range(len(self.axes)), self.axes)

    def pieces(self, values: Any) -> list[tuple[Any, list[int]]]:
        """Each item's piece of the values, with its sizes."""
        pieces = values.split(self.counts.tolist()) if len(self.sizes) else ()
        return list(zip(pieces, self.sizes.tolist(), strict=True))

    def _occupied(self) -> Tensor:
        """Which places hold values, over the items and the longest size of each irregular dimension."""
        occupied = torch.ones(len(self.sizes), dtype=torch.bool, device="cpu")
        for column, longest in enumerate(self.longest):
            within = torch.arange(longest, device="cpu") < self.sizes[:, column, None]
            occupied = occupied[..., None] & within.view(len(within), *[1] * column, longest)
        return occupied

    def mask(self, ndim: int, device: torch.device | None) -> Tensor:
        """True at real values, over the items and their first `ndim` dimensions, with all irregular ones."""
        shape = self.shape(self.longest)[:ndim]
        thin = [length if axis in self.axes else 1 for axis, length in enumerate(shape)]
        count = len(self.sizes)
        return self._occupied().to(device).view(count, *thin).expand(count, *shape).contiguous()

    def padded(self, values: Any, fill: Fill, path: Path) -> Any:
        if not self.axes:
            return values
        occupied = self._occupied()
        numbers = occupied.flatten().cumsum(0).view(occupied.shape) - 1
        rows = selected(padded_along(values, 1, 0, fill, path), torch.where(occupied, numbers, len(values)))
        places = [axis + 1 for axis in self.axes]
        if places[-1] == len(places):
            return rows
        return rows.movedim(tuple(range(1, len(places) + 1)), tuple(places)).contiguous()
