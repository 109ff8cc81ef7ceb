"""A TensorDict that is written as a row of columns, and finds its own shape."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import reduce
from typing import Any

from torch import Size, Tensor
from typing_extensions import Self

from containers.checks import DeviceLike, MismatchError, Path, as_device, describe
from containers.conversion import is_array, plain
from containers.entries import _is_numeric, as_leaf, is_list_of_containers
from containers.new_names import HideableProperty, hideable
from containers.node import Node
from containers.non_tensor import NonTensorData, _is_sequence
from containers.pytree import _common_start
from containers.sequences.padding import pad
from containers.tensor_dict import TensorDict, _is_key


def is_key_list(index: Any) -> bool:
    return isinstance(index, list) and len(index) > 0 and all(_is_key(key) for key in index)


def positional_keys(keys: Any) -> list[str]:
    return sorted((key for key in keys if key.isdecimal()), key=int)


def _measured(value: Any, device: Any, path: Path, shapes: list[Size]) -> Any:
    """The value with its numbers as tensors. The shapes of its columns that have rows go into `shapes`."""
    if isinstance(value, Mapping):
        if len(path) > 64:
            raise ValueError(f"{describe(path[:1])}: dicts may nest at most 64 deep")
        return {key: _measured(entry, device, (*path, key), shapes) for key, entry in value.items()}
    if isinstance(value, Tensor) and value.is_nested:
        raise TypeError(f"{describe(path)} is a nested tensor; use stack_nt for items of unequal sizes")
    value = plain(value, describe(path)) if is_array(value) else value
    if _is_numeric(value) or is_list_of_containers(value):
        value = as_leaf(value, Size(), device, path)
    if _is_sequence(value):
        shapes.append(NonTensorData.from_list(value).shape)
    elif isinstance(value, (Tensor, Node)) and (value.shape or not isinstance(value, NonTensorData)):
        shapes.append(value.shape)
    return value


class TensorSet(TensorDict):
    """A TensorDict whose shape is the leading dimensions that its columns share, unless `shape` is given.

    Positional columns have the keys "0", "1" and so on. A list of keys picks columns.

    >>> s = tensordist.TensorSet(torch.zeros(8, 5, 16), ids=torch.ones(8, 5), done=torch.zeros(8, 5))
    >>> s.shape, s.iloc[0, :2].columns[0].shape, list(s[["ids"]].keys())
    (torch.Size([8, 5]), torch.Size([2, 16]), ['ids'])
    """

    __slots__ = ()

    def __init__(
        self,
        /,
        *columns: Any,
        shape: Sequence[int] | None = None,
        device: DeviceLike | None = None,
        batch_size: Sequence[int] | None = None,
        **named: Any,
    ) -> None:
        if any(isinstance(option, Tensor) or is_array(option) for option in (shape, device, batch_size)):
            raise TypeError(
                "shape, batch_size and device are no column names here; add such a column with s[name] = ..."
            )
        data = {str(position): column for position, column in enumerate(columns)}
        for name in named:
            if name in data:
                raise KeyError(f"{describe((name,))} is given twice: it is also a positional column's")
        data.update(named)
        if shape is None and batch_size is None:
            shapes: list[Size] = []
            data = _measured(data, None if device is None else as_device(device), (), shapes)
            shape = reduce(_common_start, shapes) if shapes else ()
        super().__init__(data, shape, device, batch_size=batch_size)

    @property
    def columns(self) -> tuple[Any, ...]:
        """The positional columns, in order."""
        return tuple(self[key] for key in positional_keys(self._data))

    @property
    def named_columns(self) -> dict[str, Any]:
        return {key: column for key, column in self.items() if not key.isdecimal()}

    @HideableProperty
    def all_columns(self) -> list[Any]:
        """The positional columns, and then the named ones."""
        return [*self.columns, *self.named_columns.values()]

    @HideableProperty
    def num_columns(self) -> int:
        return len(self._data)

    @hideable
    def to_device(self, device: DeviceLike, **options: Any) -> Self:
        """As `to(device)`, but in place."""
        moved = self.to(device, **options)
        self._device = moved._device
        for key, leaf in moved._data.items():
            self._insert((key,), leaf, (), replace=True)
        return self

    @property
    def iloc(self) -> Self:
        """The set itself, so that `s.iloc[...]` is `s[...]`."""
        return self

    def __getitem__(self, index: Any) -> Any:
        return self.select(*index) if is_key_list(index) else super().__getitem__(index)

    def __setitem__(self, index: Any, value: Any) -> None:
        if not is_key_list(index):
            super().__setitem__(index, value)
        elif isinstance(value, (TensorDict, Mapping)):
            self.update({key: value[key] for key in index})
        else:
            raise TypeError(f"columns {index} take a TensorDict or a dict, got a {type(value).__name__}")

    def pad(
        self, amount: int, dim: int = 0, value: Any = 0, value_dict: Mapping[Any, Any] | None = None
    ) -> Self:
        """Append `amount` rows along `dim`, as `tensordist.pad` does. An int key is a column's position.

        `value_dict` is a dict as `value` may be, but it must name every tensor column, and may name absent ones.
        """
        if value_dict is not None:
            if value is not None and not (type(value) is int and value == 0):
                raise TypeError("pad takes value or value_dict, not both")
            named = {str(key): entry for key, entry in value_dict.items()}
            for key, leaf in self._data.items():
                if key not in named and isinstance(leaf, Tensor):
                    raise MismatchError(f"value_dict has no pad value for {describe((key,))}")
            value = {key: entry for key, entry in named.items() if key in self._data}
        return pad(self, amount, dim, value)
