"""Checks of the items and dimensions that the functions over sequences are given."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Sequence
from typing import Any

from torch import Tensor

from containers.checks import MismatchError, Path, describe
from containers.node import Node


def check_item(item: Any, operation: str) -> None:
    if not isinstance(item, (Tensor, Node)):
        raise TypeError(
            f"{operation} takes tensors, containers and tensordist distributions, got a {type(item).__name__}"
        )
    for path, tensor in [((), item)] if isinstance(item, Tensor) else item._tensors():
        if tensor.is_nested:
            place = f" at {describe(path)}" if path else ""
            raise TypeError(f"{operation} takes dense tensors, got a nested one{place}; unbind it first")


def as_items(items: Iterable[Any], operation: str) -> list[Any]:
    if isinstance(items, (Tensor, Node)) and not getattr(items, "is_nested", False) and not items.shape:
        raise TypeError(f"{operation} takes a list of items, got one {type(items).__name__}")
    listed = list(items.unbind() if isinstance(items, Tensor) else items)
    if not listed:
        raise MismatchError(f"{operation} needs at least one item")
    for item in listed:
        check_item(item, operation)
    return listed


def check_kinds(items: Sequence[Any], path: Path, same_rank: bool = True) -> None:
    first, place = items[0], f"{describe(path)}: " if path else ""
    for number, item in enumerate(items):
        if not (isinstance(item, Tensor) if isinstance(first, Tensor) else type(item) is type(first)):
            raise MismatchError(
                f"{place}item 0 is a {type(first).__name__}, but item {number} is a {type(item).__name__}"
            )
        if same_rank and item.ndim != first.ndim:
            raise MismatchError(
                f"{place}the items must have one rank, but item 0 has shape {tuple(first.shape)} "
                f"and item {number} has {tuple(item.shape)}"
            )


def as_axes(dim: int | Sequence[int], ndim: int, limit: int | None = None) -> list[int]:
    """Distinct dimensions in ascending order. Negative ones count from `ndim`, and all are below `limit`."""
    dims = [operator.index(x) for x in (dim if isinstance(dim, (tuple, list)) else [dim])]  # type: ignore[arg-type]
    limit = ndim if limit is None else limit
    for given in dims:
        if not -ndim <= given < limit:
            expected = f"expected {-ndim} to {limit - 1}" if limit else "the batch shape is ()"
            raise IndexError(f"dimension out of range ({expected}, got {given})")
    axes = sorted(given + ndim if given < 0 else given for given in dims)
    if not axes or len(set(axes)) != len(axes):
        raise ValueError(f"expected one or more distinct dimensions, got {dim}")
    return axes
