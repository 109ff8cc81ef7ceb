"""What goes into a padded row: the user's value for each key, checked against that key's leaf."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Size, Tensor

from containers.checks import MismatchError, Path, describe
from containers.conversion import as_tensor, is_array
from containers.node import Node
from containers.non_tensor import NonTensorData
from containers.tensor_dict import _as_path

_NUMBERS = (bool, int, float, complex)


class Fill:
    """The pad value at one place. It is `named` if its key is that of this place, not of a parent."""

    def __init__(self, value: Any = 0, named: bool = False, deeper: dict[Path, Any] | None = None) -> None:
        self.value, self.named, self._deeper = value, named, deeper or {}

    def by_key(self, node: Node, path: Path) -> dict[str, Fill]:
        """The fill of each of the node's leaves. The longest key wins, and a leaf with none gets 0."""
        shared, entries = self.value, self._deeper
        if isinstance(shared, Node) and not isinstance(shared, NonTensorData):
            shared = shared._data
        if isinstance(shared, Mapping):
            own = {_as_path(str(key) if type(key) is int else key): x for key, x in shared.items()}
            shared, entries = 0, {**own, **entries}
        for key in entries:
            if key[0] not in node._data:
                raise KeyError(
                    f"a pad value is given for {describe(path + key)}, "
                    f"but {describe(path)} has {list(node._data)}"
                )
        return {
            name: Fill(
                entries.get((name,), shared),
                (name,) in entries,
                {key[1:]: x for key, x in entries.items() if key[0] == name and len(key) > 1},
            )
            for name in node._data
        }

    def at_leaf(self, path: Path) -> Any:
        for key in self._deeper:
            raise KeyError(
                f"a pad value is given for {describe(path + key)}, but {describe(path)} has no keys"
            )
        return self.value.item() if isinstance(self.value, np.generic) else self.value


def padding_row(leaf: Any, ndim: int, fill: Fill, path: Path) -> Any:
    """One row to pad with: a tensor or a node like `leaf`, without its first `ndim` dimensions."""
    shape = leaf.shape[ndim:]
    if isinstance(leaf, Tensor):
        return _tensor_row(leaf, shape, fill.at_leaf(path), path)
    if isinstance(leaf, NonTensorData):
        value = fill.at_leaf(path)
        if not fill.named and isinstance(value, (*_NUMBERS, Tensor)):
            value = None
        return NonTensorData(value.item() if isinstance(value, NonTensorData) else value, shape)
    if hasattr(leaf, "_padding_row"):  # It knows which rows are valid, as a distribution does.
        return leaf._padding_row(ndim, fill, path)
    fills = fill.by_key(leaf, path)
    data = {key: padding_row(inner, ndim, fills[key], (*path, key)) for key, inner in leaf._data.items()}
    return leaf._new(data, shape)


def _tensor_row(leaf: Tensor, shape: Size, value: Any, path: Path) -> Tensor:
    place = describe(path) if path else "the tensor"
    if isinstance(value, _NUMBERS):
        return leaf.new_full((), _held(value, leaf.dtype, place)).expand(shape)
    if is_array(value):
        value = as_tensor(value, place)
    if not isinstance(value, Tensor):
        raise TypeError(
            f"{place}: a tensor is padded with a number or a tensor, got a {type(value).__name__}"
        )
    if value.dtype != leaf.dtype:
        for number in value.flatten().tolist():
            _held(number, leaf.dtype, place)
    try:
        return value.to(leaf.device, leaf.dtype).expand(shape)
    except RuntimeError:
        raise MismatchError(
            f"{place}: expected a pad value that broadcasts to {tuple(shape)}, got shape {tuple(value.shape)}"
        ) from None


def _held(number: Any, dtype: torch.dtype, place: str) -> Any:
    """The number as `dtype` takes it. A float may be rounded, but not to zero or to infinity."""
    real, imaginary = (number.real, number.imag) if isinstance(number, complex) else (number, 0)
    if dtype.is_complex:
        if _is_in_range(real, dtype) and _is_in_range(imaginary, dtype):
            return complex(number)
    elif imaginary == 0:
        if dtype.is_floating_point:
            if _is_in_range(real, dtype):
                return float(real)
        else:
            low, high = (0, 1) if dtype is torch.bool else (torch.iinfo(dtype).min, torch.iinfo(dtype).max)
            if low <= real <= high and real == int(real):
                return int(real)
    raise MismatchError(f"{place}: {dtype} cannot hold the pad value {number}")


def _is_in_range(number: float, dtype: torch.dtype) -> bool:
    if number == 0 or number != number or abs(number) == math.inf:
        return True
    limits = torch.finfo(dtype)
    return limits.smallest_normal * limits.eps <= abs(number) <= limits.max
