"""Operations on packed values along the items' own dimensions."""

from __future__ import annotations

import math
from typing import Any

import torch
from torch import Tensor

from containers.checks import Path, describe
from containers.non_tensor import NonTensorData
from containers.sequences.layout import Layout, selected


def reduced(values: Any, layout: Layout, axes: list[int], operation: str, path: Path) -> Any:
    """The values of each item's "sum" or "mean" over `axes`."""
    if isinstance(values, NonTensorData):
        return _one_object_each(values, layout, axes, operation, path)
    if not isinstance(values, Tensor):
        raise TypeError(
            f"{describe(path)}: a {type(values).__name__} has no {operation} over rows; exclude it first"
        )
    if operation == "mean" and not (values.is_floating_point() or values.is_complex()):
        values = values.to(torch.get_default_dtype())
    reduce, irregular = getattr(torch, operation), len(layout.axes)
    regular = [layout.packed_dim(axis) for axis in axes if axis not in layout.axes]
    columns = [column for column, axis in enumerate(layout.axes) if axis in axes]
    if not columns:
        return reduce(values, regular)
    after, dims = layout.replacing(axes, None), columns + [dim - 1 + irregular for dim in regular]
    # Item by item, since a scatter-add sums in sequence and loses digits that torch's own sum keeps.
    results = [reduce(piece.reshape(*sizes, *layout.regular), dims) for piece, sizes in layout.pieces(values)]
    if not results:
        return reduce(values.unsqueeze(-1), [*regular, -1])
    if not after.axes:
        return torch.stack(results)
    return torch.cat([result.flatten(0, len(after.axes) - 1) for result in results])


def _one_object_each(values: Any, layout: Layout, axes: list[int], operation: str, path: Path) -> Any:
    """An item keeps an object that all of its rows hold, such as an episode's name."""
    objects = []
    for number, (piece, _) in enumerate(layout.pieces(values)):
        try:
            objects.append(piece.item() if piece.numel() else None)
        except ValueError:
            raise TypeError(
                f"{describe(path)}: item {number} holds several objects, which have no {operation}; "
                "exclude it first"
            ) from None
    after = layout.replacing(axes, None)
    owners = torch.arange(len(objects), device="cpu").repeat_interleave(after.counts)
    kept = NonTensorData.from_list(objects, ndim=1)[owners]
    return kept.reshape(len(kept), *[1] * len(after.regular)).expand(len(kept), *after.regular)


def indexed(values: Any, layout: Layout, axis: int, index: Tensor, path: Path) -> Any:
    """The values of each item's `index_select(axis, index)`. The index is on the CPU."""
    check_bounds(layout, axis, index, path)
    after = layout.replacing([axis], len(index))
    if axis not in layout.axes:
        return values.index_select(
            layout.packed_dim(axis), index.to(values.device) if isinstance(values, Tensor) else index
        )
    column, positions = layout.axes.index(axis), [index.new_empty((0, len(index)))]
    for numbers, sizes in layout.pieces(torch.arange(len(values), device="cpu")):
        others = math.prod(sizes[:column] + sizes[column + 1 :])
        positions.append(numbers.view(sizes).movedim(column, -1)[..., index].reshape(others, len(index)))
    return selected(values, torch.cat(positions)).movedim(1, after.packed_dim(axis))


def check_bounds(layout: Layout, axis: int, index: Tensor, path: Path) -> None:
    if not len(index) or not len(layout.sizes):
        return
    number, length = 0, layout.lengths[axis]
    if length is None:
        length, number = (int(x) for x in layout.sizes[:, layout.axes.index(axis)].min(0))
    for position in (int(index.min()), int(index.max())):
        if not 0 <= position < length:
            raise IndexError(
                f"{describe(path)}: index {position} is out of range for item {number}, "
                f"which has size {length} in dimension {axis + 1}"
            )
