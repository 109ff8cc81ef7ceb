"""Operations that take rows from several containers."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypeVar

import torch
from torch import Size, Tensor

from containers.batch_ops import BatchOps
from containers.checks import MismatchError, Path, as_element
from containers.node import Node

C = TypeVar("C", bound=Node | Tensor)


def _first(items: Sequence[Any], operation: str) -> Any:
    if isinstance(items, Node):
        raise TypeError(f"{operation} takes a list or tuple of containers, got one {type(items).__name__}")
    if len(items) == 0:
        raise MismatchError(f"{operation} needs at least one container")
    first = items[0]
    for item in items:
        if type(item) is not type(first) and (isinstance(first, Node) or isinstance(item, Node)):
            raise MismatchError(f"cannot {operation} a {type(first).__name__} with a {type(item).__name__}")
    return first


def _axis(dim: int, ndim: int) -> int:
    if not -ndim <= dim < ndim:
        raise IndexError(f"dimension out of range (expected {-ndim} to {ndim - 1}, got {dim})")
    return dim % ndim


def stack(tensors: Sequence[C], dim: int = 0) -> C:
    """Join like containers along a new batch dimension. `torch.stack` does the same."""
    first = _first(tensors, "stack")
    items: Any = tensors
    if not isinstance(first, Node):
        return torch.stack(items, dim)  # type: ignore[return-value]
    shape = first._shape
    axis = _axis(dim, len(shape) + 1)
    for item in items:
        if item._shape != shape:
            raise MismatchError(
                f"stack needs equal batch shapes, got {tuple(shape)} and {tuple(item._shape)}"
            )
    stacked = Size((*shape[:axis], len(items), *shape[axis:]))
    return first._join(lambda leaves: torch.stack(leaves, axis), items, stacked, len(shape), ())  # type: ignore[return-value]


def cat(tensors: Sequence[C], dim: int = 0) -> C:
    """Join like containers along an existing batch dimension. `torch.cat` does the same."""
    first = _first(tensors, "cat")
    items: Any = tensors
    if not isinstance(first, Node):
        return torch.cat(items, dim)  # type: ignore[return-value]
    if any(len(item._shape) == 0 for item in items):
        raise MismatchError("cannot cat containers with no batch dimension; stack them instead")
    if any(len(item._shape) > 1 for item in items):
        items = [item for item in items if item._shape != (0,)]  # torch.cat skips these, whatever the rank.
    shape = items[0]._shape
    axis = 0 if all(item._shape == (0,) for item in items) else _axis(dim, len(shape))
    before, after = shape[:axis], shape[axis + 1 :]
    for item in items:
        if len(item._shape) != len(shape) or item._shape[:axis] != before or item._shape[axis + 1 :] != after:
            raise MismatchError(
                f"cat needs batch shapes that differ only in dimension {axis}, "
                f"got {tuple(shape)} and {tuple(item._shape)}"
            )

    def join(leaves: list[Tensor]) -> Tensor:
        if any(leaf.ndim != leaves[0].ndim for leaf in leaves):
            raise RuntimeError("the leaves differ in rank")
        return torch.cat(leaves, axis)

    joined = Size((*before, sum(item._shape[axis] for item in items), *after))
    return items[0]._join(join, items, joined, len(shape), ())  # type: ignore[no-any-return]


def _filled_like(container: Node, number: Any, path: Path = ()) -> Any:
    if not isinstance(number, (bool, int, float)) or not container._takes_numbers():
        raise MismatchError(
            f"cannot choose between a {type(container).__name__} and a {type(number).__name__}"
        )
    data = {
        key: as_element(number, leaf, (*path, key)).expand(leaf.shape)
        if isinstance(leaf, Tensor)
        else _filled_like(leaf, number, (*path, key))
        for key, leaf in container._data.items()
    }
    return container._new(data, container._shape)


def where(condition: Tensor, input: Any, other: Any) -> Any:
    """Choose each row from `input` or `other`. The condition broadcasts against the batch shape."""
    if not isinstance(condition, Tensor) or condition.dtype != torch.bool:
        got = condition.dtype if isinstance(condition, Tensor) else type(condition).__name__
        raise MismatchError(f"where needs a bool tensor as its condition, got {got}")
    if not isinstance(input, BatchOps):
        input = _filled_like(other, input)
    if not isinstance(other, BatchOps):
        other = _filled_like(input, other)
    shape = input._shape
    if other._shape != shape or condition.shape != shape:
        sides = (condition.new_empty(()).expand(side._shape) for side in (input, other))
        shape = torch.broadcast_tensors(condition, *sides)[0].shape
        input, other = input.expand(shape), other.expand(shape)

    def choose(leaves: list[Tensor]) -> Tensor:
        first, second = leaves
        if first.shape != second.shape:
            raise RuntimeError("the leaves differ in shape")
        chosen = condition.to(first.device).reshape(condition.shape + (1,) * (first.ndim - len(shape)))
        return torch.where(chosen, first, second)

    return input._join(choose, (input, other), shape, len(shape), ())
