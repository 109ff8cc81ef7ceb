"""The container half of a NestedBatch: how it holds its items, and how batch operations move them.

A node stands for one place in the items' tree. Where they have a TensorDict or a TensorDataClass, it has a
node for each key, and an emptied copy of the container as its values. Anything else is packed whole.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NoReturn

import torch
from torch import Size, Tensor
from typing_extensions import Self

from containers.arithmetic import Arithmetic
from containers.as_dataclass import expose_as_dataclass
from containers.checks import MismatchError, Path, describe
from containers.container import TensorContainer
from containers.node import NO_STATIC, Node, TensorFn
from containers.non_tensor import NonTensorData
from containers.sequences.arguments import check_kinds
from containers.sequences.layout import Layout, selected
from containers.sequences.tensor_set import TensorSet


def refuse(what: str, path: Path = ()) -> NoReturn:
    place = f"{describe(path)}: " if path else ""
    raise TypeError(
        f"{place}a NestedBatch has irregular dimensions and cannot {what}; call to_padded() first"
    )


@expose_as_dataclass
class Packed(TensorContainer):
    __slots__ = ("_layout", "_values")

    _layout: Layout
    _values: Any

    @classmethod
    def _of(cls, items: Sequence[Any], path: Path = (), inferred: bool = False) -> Self:
        first = items[0]
        if isinstance(first, Packed):
            refuse("be an item of another", path)
        # A TensorSet gains a batch dimension when two columns happen to be equally long in it.
        inferred = isinstance(first, TensorSet) or (inferred and isinstance(first, Arithmetic))
        check_kinds(items, path, same_rank=not inferred)
        ndim = min(item.ndim for item in items)
        shapes = [item.shape[:ndim] for item in items]
        axes = [axis for axis in range(ndim) if any(shape[axis] != shapes[0][axis] for shape in shapes)]
        new = object.__new__(cls)
        new._data, new._shape, new._device, new._static = {}, Size([len(items)]), None, NO_STATIC
        new._layout = Layout.of(shapes, axes)
        if isinstance(first, Arithmetic):
            rank = max(item.ndim for item in items)
            tables, is_cut = [item._data for item in first._alike(items, rank, path)], rank > ndim
            for key in tables[0]:
                leaves = [table[key] for table in tables]
                if is_cut and all(isinstance(x, NonTensorData) and x._pool is None for x in leaves):
                    leaves = [NonTensorData(x.item(), shape) for x, shape in zip(leaves, shapes, strict=True)]
                new._data[key] = cls._of(leaves, (*path, key), inferred)
            new._values, new._device = first._new({}, Size()), first._device
            return new
        try:
            new._values = new._layout.pack(items)
        except RuntimeError as error:
            raise MismatchError(f"in {describe(path)}: {error}" if path else str(error)) from error
        return new

    @property
    def _is_branch(self) -> bool:
        return not self._values.shape  # Packed values have a first dimension.

    def _new(self, data: dict[str, Any], shape: Size) -> Self:
        new = super()._new(data, shape)
        new._layout, new._values = self._layout, self._values
        return new

    def _around(self, layout: Layout, values: Any, data: dict[str, Any]) -> Self:
        new = self._new(data, layout.sizes.shape[:1])
        new._layout, new._values = layout, values
        return new

    def _item(self, row: int) -> Any:
        layout = self._layout
        sizes = layout.sizes[row].tolist()
        if self._is_branch:
            data = {key: leaf._item(row) for key, leaf in self._data.items()}
            return self._values._new(data, layout.shape(sizes))
        return layout.item(self._values.narrow(0, int(layout.offsets[row]), int(layout.counts[row])), sizes)

    def _items(self) -> list[Any]:
        """All items by one split, whose backward pass is linear where that of each `_item` would add up."""
        layout = self._layout
        if not self._is_branch:
            return [layout.item(piece, sizes) for piece, sizes in layout.pieces(self._values)]
        columns = {key: leaf._items() for key, leaf in self._data.items()}
        return [
            self._values._new({key: column[row] for key, column in columns.items()}, layout.shape(sizes))
            for row, sizes in enumerate(layout.sizes.tolist())
        ]

    def _rows(self, rows: Tensor) -> Any:
        if rows.ndim == 0:
            return self._item(int(rows))
        _check_flat(rows.shape)
        layout = self._layout
        values = self._values if self._is_branch else selected(self._values, layout.positions(rows))
        data = {key: leaf._rows(rows) for key, leaf in self._data.items()}
        return self._around(Layout(layout.lengths, layout.sizes[rows]), values, data)

    def _move(self, fn: TensorFn, shape: Size, ndim: int) -> Any:
        return self._rows(fn(torch.arange(len(self), device="cpu")))

    def _scatter(self, fn: Callable[[Tensor], Sequence[Tensor]], shapes: list[Size], ndim: int) -> list[Any]:
        pieces = fn(torch.arange(len(self), device="cpu"))
        if pieces and pieces[0].ndim == 0:
            return self._items()
        return [self._rows(rows) for rows in pieces]

    def _join(
        self, fn: Callable[[list[Tensor]], Tensor], items: Sequence[Any], shape: Size, ndim: int, path: Path
    ) -> Any:
        check_kinds(items, path)
        pool = [row for batch in items for row in batch._items()]
        rows = fn(list(torch.arange(len(pool), device="cpu").split([len(batch) for batch in items])))
        _check_flat(rows.shape)
        return self._of([pool[row] for row in rows.tolist()], path) if len(rows) else self._rows(rows)

    def _cast(self, fn: TensorFn, device: torch.device | None = None) -> Self:
        new, values = super()._cast(fn, device), self._values
        new._values = fn(values) if isinstance(values, Tensor) else values._cast(fn, device)
        return new

    def _tensors(self, path: Path = ()) -> Iterator[tuple[Path, Tensor]]:
        if isinstance(self._values, Tensor):
            yield path, self._values
        else:
            yield from super()._tensors(path) if self._is_branch else self._values._tensors(path)

    def _held(self) -> list[Any]:
        return [self._values]

    def _set_held(self, held: list[Any]) -> None:
        (self._values,) = held

    def _any_tensor(self, test: Callable[[Tensor], bool]) -> bool:
        return any(test(tensor) for _, tensor in self._tensors())

    def _holds_tensors(self) -> bool:
        return any(True for _ in self._tensors())

    def _check_castable(self, dtype: torch.dtype) -> None:
        super()._check_castable(dtype)
        if isinstance(self._values, TensorContainer):
            self._values._check_castable(dtype)

    def _saved_state(self) -> dict[str, Any]:
        return {"lengths": self._layout.lengths, "sizes": self._layout.sizes.tolist(), "values": self._values}

    def _restore_state(self, state: dict[str, Any]) -> None:
        sizes = torch.tensor(state["sizes"], dtype=torch.int64, device="cpu")
        self._layout = Layout(state["lengths"], sizes.view(len(sizes), state["lengths"].count(None)))
        self._values = state["values"]
        if self._device is not None:
            self._device = self._device_of_leaves(self._device)

    # What treats each leaf as one dense tensor would pass the packed values by, so it is refused.

    def __setitem__(self, index: Any, value: Any) -> None:
        refuse("be written to")

    def _plan_write(self, write: Any, source: Any, path: Path) -> None:
        refuse("be written to", path)

    def _apply(self, fn: Any, others: Sequence[Any], path: Path, keep_shape: bool) -> Self:
        refuse("be mapped over", path)

    def _pytree_flatten(self) -> tuple[list[Any], Any]:
        refuse("be flattened as a pytree")

    def _padding_row(self, ndim: int, fill: Any, path: Path) -> Node:
        refuse("be padded with more items", path)

    def __getstate__(self) -> dict[str, Any]:
        # As state, the parts stay out of `save`'s walk, which then names the batch's key and not a part's.
        parts = super().__getstate__()
        return parts | {"entries": {}, "state": parts["state"] | {"parts": self._data}}

    def __setstate__(self, parts: dict[str, Any]) -> None:
        super().__setstate__(parts | {"entries": parts["state"]["parts"]})

    def _check_stored(self, path: Path) -> None:
        refuse("be stored", path)


def _check_flat(shape: Size) -> None:
    if len(shape) != 1:
        refuse(f"take the shape {tuple(shape)}, as its items lie along one dimension")
