"""Giving a leaf one value for each row, in a container and in all of its views."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Size, Tensor

from containers.aliases import note_aliases, restore_aliases
from containers.strides import (
    Layout,
    bytes_of,
    footprint,
    overlap,
    repeats_elements,
    same_memory,
    span,
    strided,
    with_inner,
)
from containers.views import Cell, Column


def _leaf(cell: Cell) -> Tensor:
    return cell.node._column(cell.key)  # type: ignore[no-any-return]


def _elements(cell: Cell, leaf: Tensor) -> Layout:
    """Where the elements of a leaf would lie if its column were dense."""
    rows = cell.link.layout()
    return with_inner(rows, leaf.shape[len(rows[0]) :])


def memory_of(column: Column) -> tuple[Layout, ...]:
    return tuple(bytes_of(_leaf(cell)) for cell in column.widest())


def lacks_rows(column: Column) -> bool:
    """Whether a write in place would reach other rows or other keys, or miss a view."""
    group, leaf = column.group, _leaf(column.own)
    if repeats_elements(leaf):
        return True
    if column.name in group.with_rows or not leaf.numel():
        return False
    cells = column.widest()
    leaves = [_leaf(cell) for cell in cells]
    is_borrowed = group.is_expansion and isinstance(column.name, str)  # A leaf that was put in later is not.
    if is_borrowed or any(repeats_elements(x) or not same_memory(x, leaf) for x in leaves):
        return True
    if leaf.is_meta:
        return False
    siblings = tuple(
        bytes_of(other)
        for cell in cells
        for key, other in cell.node._data.items()
        if key != cell.key and isinstance(other, Tensor) and same_memory(other, leaf)
        # In a view that holds leaves of several containers, a write to both is checked as it is planned.
        if cell.node is group.root() or len(cell.node._links) == 1
    )
    memory = tuple(map(bytes_of, leaves))
    if siblings and overlap(memory, siblings):
        return True
    if column.root():
        return False
    # The views of a freed container no longer show in their strides that it was broadcast.
    dense = [with_inner(_elements(*pair), [leaf.element_size()]) for pair in zip(cells, leaves, strict=True)]
    if leaf.untyped_storage().nbytes() < group.shape.numel() * leaf.element_size():
        return True
    if len(cells) > 1 and footprint(memory, span(memory)).sum() < footprint(dense, span(dense)).sum():
        return True
    group.with_rows += (column.name,)
    return False


def give_rows(column: Column) -> None:
    """Put a view of one new, dense tensor in the place of each of the column's leaves. No value changes."""
    cells = column.cells()
    aliases = note_aliases([cell.node for cell in cells])
    column.own.node._reallocate(cells)
    restore_aliases(aliases)
    for cell in cells:
        cell.settle()
    column.group.with_rows += (column.name,)


def reallocate_tensors(cells: Sequence[Cell]) -> None:
    leaves = [_leaf(cell) for cell in cells]
    layouts = [_elements(*pair) for pair in zip(cells, leaves, strict=True)]
    extent = span(layouts)
    # Whatever mode the write is in, each leaf keeps its history and can be written to later.
    with torch.inference_mode(False), torch.enable_grad():
        memory = torch.empty(len(extent), dtype=leaves[0].dtype, device=leaves[0].device)
        graphs: dict[object, Tensor] = {cell.link.graph: memory.detach() for cell in cells}
        is_filled, recorded = False, set()
        for cell, leaf, layout in zip(cells, leaves, layouts, strict=True):
            graph = cell.link.graph
            if not cell.link.only_reads and (not is_filled or (leaf.requires_grad and graph not in recorded)):
                strided(graphs[graph], layout, extent.start).copy_(leaf)
                if leaf.numel() == len(extent):
                    is_filled = True
                    recorded.add(graph)
            elif not is_filled:  # What only an expansion still shows. Its gradient is not followed.
                rows = strided(memory, layout, extent.start)
                first = tuple(slice(None if stride else 1) for stride in rows.stride())
                rows[first] = leaf.detach()[first]
        for cell, layout in zip(cells, layouts, strict=True):
            cell.node._store_leaf(cell.key, strided(graphs[cell.link.graph], layout, extent.start))


def separate_nested(column: Column) -> None:
    """Replace a nested container that shares rows with another by a copy, which the root's views then show."""
    cells, root = column.cells(), column.own.node
    copy = root._data[column.own.key].clone(memory_format=torch.contiguous_format)
    aliases = note_aliases([cell.node for cell in cells])
    for cell in cells:
        cell.node._data[cell.key] = copy if cell.node is root else _placed(copy, cell, root.ndim)
    restore_aliases(aliases)


def _placed(whole: Any, cell: Cell, ndim: int) -> Any:
    sizes, strides, offset = cell.link.layout()

    def place(leaf: Tensor) -> Tensor:
        return leaf.as_strided(*with_inner((sizes, strides, offset), leaf.shape[ndim:]))

    return whole._view(place, Size(sizes), ndim)
