"""A batch of items of unequal sizes, with no padding."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch
from torch import Tensor
from typing_extensions import Self

from containers.checks import DeviceLike, MismatchError, Path, describe
from containers.functions import refusal
from containers.new_names import HideableProperty, hideable
from containers.node import Node
from containers.non_tensor import NonTensorData
from containers.sequences.arguments import as_axes, as_items
from containers.sequences.fill import Fill
from containers.sequences.layout import Layout
from containers.sequences.nested_tensors import as_nested
from containers.sequences.packed import Packed
from containers.sequences.tensor_set import is_key_list, positional_keys
from containers.sequences.within_items import check_bounds, indexed, reduced
from containers.tensor_dict import Key, TensorDict, _as_path, _is_key


def stack_nt(items: Iterable[Any]) -> NestedBatch:
    """Stack tensors, containers or distributions of unequal sizes into a `NestedBatch`, without padding.

    >>> images = [tensordist.TensorDict({"pixels": torch.ones(3, h, w)}) for h, w in [(2, 5), (4, 3)]]
    >>> tensordist.stack_nt(images).sum((2, 3))["pixels"]
    tensor([[10., 10., 10.],
            [12., 12., 12.]])
    """
    return NestedBatch._of(as_items(items, "stack_nt"))


class NestedBatch(Packed):
    """What `stack_nt` returns: a container of shape `(len(items),)` whose leaves are `torch.nested` tensors.

    An int index gives an item back, and any other row index a smaller batch. For `sum`, `mean` and
    `index_select`, dimension 0 is the items, and theirs follow from 1.

    >>> batch = tensordist.stack_nt([tensordist.TensorSet(reward=torch.ones(n)) for n in (2, 3, 1)])
    >>> batch[1:]
    NestedBatch(
        TensorSet(shape=(2, irregular)),
        reward: Tensor(shape=(2, irregular), dtype=torch.float32),
    )
    >>> batch["reward"].layout, batch.sum(1)["reward"]
    (torch.jagged, tensor([2., 3., 1.]))
    """

    __slots__ = ()

    def __init__(self, items: Iterable[Any]) -> None:
        made = stack_nt(items)
        self._data, self._shape, self._device, self._static = (
            made._data,
            made._shape,
            made._device,
            made._static,
        )
        self._layout, self._values = made._layout, made._values

    # Keys

    def _parts(self) -> dict[str, Self]:
        """The node under each key. A distribution's parameters are packed as it is."""
        if self._is_branch or isinstance(self._values, Tensor):
            return self._data
        lengths, sizes, ndim = self._layout.lengths, self._layout.sizes, self._values.ndim
        return {
            key: self._around(Layout(lengths + tuple(leaf.shape[ndim:]), sizes), leaf, {})
            for key, leaf in self._values._data.items()
        }

    def _find(self, key: Key) -> Self:
        node, path = self, _as_path(key)
        for depth, name in enumerate(path):
            parts = node._parts()
            if name not in parts:
                raise KeyError(f"{describe(path)} is missing: {describe(path[:depth])} has {list(parts)}")
            node = parts[name]
        return node

    def _is_regular(self) -> bool:
        return not self._layout.axes and all(part._is_regular() for part in self._data.values())

    def _entry(self, part: Self) -> Any:
        values, layout = part._values, part._layout
        if not isinstance(values, Tensor):
            return values if isinstance(values, NonTensorData) and not layout.axes else part
        if layout.axes:
            return as_nested(values, layout)
        if self._layout.lengths and self._is_regular():  # Sequences that happen to be equally long.
            sizes = layout.sizes.new_full((len(self), 1), values.shape[1])
            return as_nested(values.flatten(0, 1), Layout((None, *layout.lengths[1:]), sizes))
        return values

    def __getitem__(self, index: Any) -> Any:
        if _is_key(index):
            return self._entry(self._find(index))
        if is_key_list(index):
            return self.select(*index)
        if type(index) is int and -len(self) <= index < len(self):
            return self._item(index % len(self))
        return super().__getitem__(index)

    def __contains__(self, key: Any) -> bool:
        try:
            self._find(key)
        except (KeyError, TypeError):
            return False
        return True

    def keys(self) -> Any:
        return self._parts().keys()

    def values(self) -> list[Any]:
        return [self._entry(part) for part in self._parts().values()]

    def items(self) -> list[tuple[str, Any]]:
        return [(key, self._entry(part)) for key, part in self._parts().items()]

    @property
    def columns(self) -> tuple[Any, ...]:
        """The positional columns of stacked TensorSets."""
        return tuple(self[key] for key in positional_keys(self.keys()))

    @HideableProperty
    def named_columns(self) -> dict[str, Any]:
        return {key: column for key, column in self.items() if not key.isdecimal()}

    @HideableProperty
    def all_columns(self) -> list[Any]:
        return [*self.columns, *self.named_columns.values()]

    @HideableProperty
    def num_columns(self) -> int:
        return len(self.keys())

    @hideable
    def to_device(self, device: DeviceLike, **options: Any) -> Self:
        """As `to(device)`, but in place."""
        moved = self.to(device, **options)
        self._data, self._values, self._device = moved._data, moved._values, moved._device
        return self

    @property
    def iloc(self) -> Self:
        return self

    @property
    def tensor(self) -> Tensor:
        """The nested tensor of a batch of plain tensors."""
        if not isinstance(self._values, Tensor):
            raise TypeError(
                f"the items are no plain tensors; index the batch with one of {list(self.keys())}"
            )
        return self._entry(self)  # type: ignore[no-any-return]

    def select(self, *keys: Key) -> Self:
        """Just these keys of stacked TensorDicts. The tensors are shared."""
        return self._keeping(self._existing(keys), keep=True)

    def exclude(self, *keys: Key) -> Self:
        """All but these keys of stacked TensorDicts. The tensors are shared."""
        return self._keeping(self._existing(keys), keep=False)

    def _existing(self, keys: Sequence[Key]) -> list[Path]:
        for key in keys:
            self._find(key)
        return [_as_path(key) for key in keys]

    def _keeping(self, paths: list[Path], keep: bool) -> Self:
        if not isinstance(self._values, TensorDict):
            raise KeyError(f"cannot take keys out of a {type(self._values).__name__}")
        data = {}
        for name, part in self._data.items():
            inner = [path[1:] for path in paths if path[0] == name]
            if inner and () not in inner:
                data[name] = part._keeping(inner, keep)
            elif bool(inner) == keep:
                data[name] = part
        return self._new(data, self._shape)

    # Dense forms

    def to_padded(self, value: Any = 0) -> Any:
        """A dense batch of the items' type, with each irregular dimension padded to its longest size.

        `value` is as in `tensordist.pad`. A leaf with no irregular dimension needs none, and is shared.
        """
        return self._padded(Fill(value), ())

    def _padded(self, fill: Fill, path: Path) -> Any:
        layout = self._layout
        if not self._is_branch:
            return layout.padded(self._values, fill, path)
        fills = fill.by_key(self, path)
        data = {key: part._padded(fills[key], (*path, key)) for key, part in self._data.items()}
        return self._values._new(data, self._shape + layout.shape(layout.longest))

    def mask(self, key: Key | None = None) -> Tensor:
        """True where `to_padded()`, or its entry at `key`, is real. It has the shape of that result."""
        node = self if key is None else self._find(key)
        if not node._layout.lengths and not node._is_regular():
            raise ValueError(f"the items have no batch dimension to mask; give one of {list(node.keys())}")
        return node._layout.mask(len(node._layout.lengths), node.device)

    # The items' own dimensions

    def sum(self, dim: int | Sequence[int]) -> Any:
        """Each item's sum over `dim`: a dense batch of the items' type once nothing irregular is left."""
        return self._reduce(dim, "sum")

    def mean(self, dim: int | Sequence[int]) -> Any:
        """As `sum`, divided by each item's own count. Integers give floats, and an empty item NaN."""
        return self._reduce(dim, "mean")

    def _reduced(self, function: str, dim: Any, keepdim: bool, dtype: Any, ndim: int, path: Path) -> Any:
        if path or dim is None or keepdim or dtype is not None:
            raise refusal(function, self, path, "call its own method, with the items' dimensions")
        return self._reduce(dim, function)

    def _reduce(self, dim: int | Sequence[int], operation: str) -> Any:
        axes = self._item_axes(dim)
        if axes[0] < 0:
            raise ValueError(
                f"a NestedBatch has no {operation} across its items, which are dimension 0; "
                f"the items' own dimensions start at 1, got {dim}"
            )
        return self._within(axes, None, lambda x, layout, path: reduced(x, layout, axes, operation, path))

    def index_select(self, dim: int, index: Tensor) -> Any:
        """Items, for `dim` 0, or else the same positions of each item, so that `dim` becomes regular."""
        if not isinstance(index, Tensor) or index.dtype not in (torch.int64, torch.int32) or index.ndim > 1:
            got = (
                f"{index.dtype} of shape {tuple(index.shape)}"
                if isinstance(index, Tensor)
                else repr(type(index))
            )
            raise TypeError(f"index_select needs a vector of int64 or int32 as its index, got {got}")
        (axis,), positions = self._item_axes(dim), index.to("cpu", torch.int64).reshape(-1)
        if axis < 0:
            return super().index_select(0, positions)
        if axis < len(self._layout.lengths):  # Items with no leaves have bounds too.
            check_bounds(self._layout, axis, positions, ())
        return self._within(
            [axis], len(positions), lambda x, layout, path: indexed(x, layout, axis, positions, path)
        )

    def _item_axes(self, dim: int | Sequence[int]) -> list[int]:
        return [axis - 1 for axis in as_axes(dim, 1 + len(self._layout.lengths), 1 + self._rank())]

    def _rank(self) -> int:
        return max([len(self._layout.lengths), *(part._rank() for part in self._data.values())])

    def _within(self, axes: list[int], length: int | None, fn: Callable[[Any, Layout, Path], Any]) -> Any:
        """Give `axes` this length, or remove them, in each leaf that has them. `fn` makes its new values."""

        def walk(node: Self, path: Path) -> Self:
            layout, values = node._layout, node._values
            if not node._is_branch:
                if axes[0] >= len(layout.lengths):
                    return node
                if axes[-1] >= len(layout.lengths):
                    raise MismatchError(
                        f"{describe(path)} of shape {node._shape_text()} has only some of the dimensions "
                        f"{tuple(axis + 1 for axis in axes)}; exclude it first"
                    )
                values = fn(values, layout, path)
            data = {key: walk(part, (*path, key)) for key, part in node._data.items()}
            return node._around(layout.replacing(axes, length), values, data)

        result = walk(self, ())
        return result.to_padded() if result._is_regular() else result

    # Text

    def _shape_text(self) -> str:
        lengths = ["irregular" if length is None else str(length) for length in self._layout.lengths]
        return f"({', '.join([str(len(self)), *lengths])}{'' if lengths else ','})"

    def _lines(self) -> list[str]:
        values = self._values
        details = f"shape={self._shape_text()}"
        if not isinstance(values, Node):
            details += f", dtype={values.dtype}" + ("" if values.is_cpu else f", device={values.device}")
            details += ", requires_grad=True" * values.requires_grad
        lines = [f"{'Tensor' if isinstance(values, Tensor) else type(values).__name__}({details}),"]
        for key, part in self._parts().items():
            heading, *rest = part._lines()
            lines += [f"{key}: {heading}", *(f"    {line}" for line in rest)]
        return lines

    def __repr__(self) -> str:
        return "\n    ".join(["NestedBatch(", *self._lines()]) + "\n)"
