"""How the values that users put in a container become leaves."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Size, Tensor
from torch.distributions import Distribution

from containers.checks import MismatchError, Path, describe
from containers.conversion import as_tensor, is_array, is_shared_table, plain
from containers.joining import stack
from containers.node import Node
from containers.non_tensor import NonTensorData, unpack

_NUMBERS = (bool, int, float, complex, np.number, np.bool_)


def _is_numeric(value: Any) -> bool:
    if isinstance(value, np.ndarray):
        return value.dtype.kind in "biufc"
    if isinstance(value, list):
        return all(isinstance(item, (Tensor, *_NUMBERS)) or _is_numeric(item) for item in value)
    return isinstance(value, _NUMBERS)


def is_list_of_containers(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(x, Node) or is_list_of_containers(x) for x in value)


def _stacked(value: Any) -> Any:
    return stack([_stacked(item) for item in value]) if isinstance(value, list) else value


def _numeric_leaf(numbers: Any, place: str, device: torch.device | None, into: torch.dtype | None) -> Tensor:
    if into is not None and not into.is_floating_point and not into.is_complex:
        tensor = as_tensor(numbers, place, device=device)
        if not torch.can_cast(tensor.dtype, into):
            return tensor  # The write decides.
    return as_tensor(numbers, place, into, device)


def as_leaf(
    value: Any, shape: Size, device: torch.device | None, path: Path, into: torch.dtype | None = None
) -> Any:
    """A tensor or a container for `value`, which is not a mapping. Its fit is not checked.

    Numbers that will be written `into` a dtype take it, unless that would make integers of floats.
    """
    if isinstance(value, NonTensorData) and shape and not value.shape:
        return NonTensorData(value.item(), shape)
    if isinstance(value, (Tensor, Node)):
        return value
    if is_shared_table(value, shape) and into is None:
        return NonTensorData(value, shape)
    place = describe(path)
    try:
        # A list of tables or columns has one object for each row.
        numbers = plain(value, place) if is_array(value) or into is not None else value
        if _is_numeric(numbers):
            return _numeric_leaf(numbers, place, device, into)
        if is_list_of_containers(value):
            return _stacked(value)
    except (ValueError, TypeError, RuntimeError, RecursionError) as error:
        if str(error).startswith(f"{place}: "):
            raise
        raise MismatchError(
            f"{place}: cannot make one tensor of this {type(value).__name__} ({error.__cause__ or error}); "
            "NonTensorData.from_list keeps entries of unequal sizes as objects"
        ) from None
    if isinstance(value, list) or is_array(value):
        return unpack(value, shape, path)
    if shape and isinstance(value, Distribution) and value.batch_shape:
        raise TypeError(
            f"{describe(path)}: the rows of torch's {type(value).__name__} cannot follow the batch; convert it "
            "with tensordist.from_torch, or share it as NonTensorData(d)"
        )
    return NonTensorData(value, shape)


def as_source(target: Node, value: Mapping[str, Any], shape: Size, ndim: int, path: Path = ()) -> Any:
    """A dict that is assigned to rows of `shape`, as a container like `target`, whose first `ndim` it indexes."""
    shape, data = shape + target._shape[ndim:], {}
    for key, entry in _nested(value).items():
        leaf, place = target._data.get(key), (*path, key)
        if isinstance(leaf, NonTensorData) and not isinstance(entry, Node):
            data[key] = leaf._as_source(entry, shape, place).expand(shape)
        elif isinstance(leaf, Node) and isinstance(entry, Mapping):
            data[key] = as_source(leaf, entry, shape, len(target._shape), place)
        else:
            data[key] = _spread(entry, leaf, shape, len(target._shape), place)
    return target._new(data, shape)


def _nested(table: Mapping[Any, Any]) -> Mapping[str, Any]:
    """With the first name of each tuple key as a dict of the rest."""
    if not any(isinstance(key, tuple) for key in table):
        return table
    nested = {key: entry for key, entry in table.items() if not isinstance(key, tuple)}
    for key, entry in table.items():
        if isinstance(key, tuple):
            nested[key[0]] = {**nested.get(key[0], {}), key[1:]: entry} if key[1:] else entry
    return nested


def _spread(entry: Any, leaf: Any, shape: Size, ndim: int, path: Path) -> Any:
    """Broadcast an entry over the rows of `leaf`, as tensor assignment does."""
    made = as_leaf(entry, shape, None, path, leaf.dtype if isinstance(leaf, Tensor) else None)
    if leaf is None:
        return made
    full = shape + leaf.shape[ndim:]
    try:
        return made if made.shape == full else made.expand(full)
    except RuntimeError:
        raise MismatchError(
            f"{describe(path)}: expected shape {tuple(full)}, got {tuple(made.shape)}"
        ) from None
