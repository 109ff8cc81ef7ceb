"""Containers as torch pytrees.

The context holds each leaf's event rank and not the batch shape, which is read back from the leaves.
That is what lets `vmap`, `export` and replay storage add and remove batch dimensions.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any

from torch import Size, SymInt, Tensor
from torch.utils import _pytree

from containers.messages import fields_from_text, fields_to_text
from containers.node import NO_STATIC, Node
from containers.type_names import public_name

# A node whose leaves are not tensors (`in_dims`, say) keeps its context under this static key.
_PLACEHOLDER = "<context>"


class Carried:
    """A part of a context that is needed to rebuild a node but is not structure, so it compares equal."""

    def __init__(self, value: Any) -> None:
        self.value = value

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Carried)

    def __hash__(self) -> int:
        return 0

    def __repr__(self) -> str:
        return repr(self.value)


class _LoadedContext(tuple[Any, ...]):
    """A context from a file. Its objects are copies, so it compares by their stored form, not by identity."""

    owner: type

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, tuple) or len(other) != len(self) or other[-1] is None:
            return False
        try:
            mine, theirs = (
                _context_parts(self.owner, x) | {"shape": None, "device": None} for x in (self, other)
            )
            return fields_to_text(mine) == fields_to_text(theirs)
        except (TypeError, ValueError):
            return False

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __hash__(self) -> int:
        return tuple.__hash__(self)


def _common_start(first: Size, second: Size) -> Size:
    if first == second:
        return first
    agreeing = 0
    while agreeing < min(len(first), len(second)) and first[agreeing] == second[agreeing]:
        agreeing += 1
    return first[:agreeing]


def rebuild(node: Node, event_ranks: Sequence[int]) -> bool:
    """Set the node's batch shape from its leaves. False if they are no tensors and so cannot tell it."""
    shape, followers = None, []
    for (key, leaf), rank in zip(node._data.items(), event_ranks, strict=True):
        if isinstance(leaf, Node) and not leaf._holds_tensors():
            followers.append((key, leaf, len(leaf._shape) - rank))
        elif isinstance(leaf, Tensor) or (isinstance(leaf, Node) and _PLACEHOLDER not in leaf._static):
            start = leaf.shape[: max(len(leaf.shape) - rank, 0)]
            shape = start if shape is None else _common_start(shape, start)
        else:
            node._shape = Size()
            return False
    if shape is not None:
        node._shape = shape
        for key, leaf, ndim in followers:
            # Comparing a symbolic size would fix it to its traced value.
            if any(isinstance(n, SymInt) for n in (*shape, *leaf._shape)) or leaf._shape[:ndim] != shape:
                node._data[key] = leaf._move(partial(_unmoved, shape=shape, ndim=ndim), shape, ndim)
    return True


def _unmoved(rows: Tensor, shape: Size, ndim: int) -> Tensor:
    if rows.shape[:ndim] == shape:
        return rows
    raise RuntimeError(
        "a pytree map changed the batch shape of a container that holds one object per row, which cannot "
        "follow it; use the container's own operations, or exclude the objects first"
    )


def register(cls: Any) -> None:
    _pytree.register_pytree_node(
        cls,
        cls._pytree_flatten,
        cls._pytree_unflatten,
        serialized_type_name=public_name(cls),
        to_dumpable_context=cls._context_to_text,
        from_dumpable_context=cls._context_from_text,
        flatten_with_keys_fn=_flatten_with_keys,
    )


def flatten(node: Any) -> tuple[list[Any], Any]:
    leaves = list(node._data.values())
    if _PLACEHOLDER in node._static:
        return leaves, node._static[_PLACEHOLDER]
    ndim = len(node._shape)
    ranks = tuple(len(leaf.shape) - ndim for leaf in leaves)
    layout = None if node._holds_tensors() else Carried((node._shape, node._device))
    return leaves, (tuple(node._data), ranks, tuple(node._static.items()), node._extra_state(), layout)


def _flatten_with_keys(node: Any) -> tuple[list[tuple[Any, Any]], Any]:
    leaves, context = node._pytree_flatten()
    # A dataclass's fields too: TorchRL names its files after these keys, and knows no attribute keys.
    return list(zip(map(_pytree.MappingKey, node._data), leaves, strict=True)), context


def unflatten(cls: Any, leaves: Iterable[Any], context: Any) -> Any:
    keys, ranks, static, state, layout = context
    new = object.__new__(cls)
    new._data = dict(zip(keys, leaves, strict=True))
    new._shape, new._device = (Size(), None) if layout is None else layout.value
    new._static = dict(static) if static else NO_STATIC
    new._set_extra_state(state)
    if not rebuild(new, ranks):
        new._static = {**new._static, _PLACEHOLDER: context}
    return new


def _context_parts(cls: Any, context: Any) -> dict[str, Any]:
    """A context as named fields. A node with no tensors is all context, and goes as it does in a file."""
    keys, ranks, static, state, layout = context
    parts = {"static": dict(static), "extra": state}
    if layout is not None:
        parts = unflatten(cls, (), ((), (), static, state, layout)).__getstate__()
    return parts | {"entries": dict(zip(keys, ranks, strict=True))}


def context_to_text(cls: Any, context: Any) -> str:
    """For `torch.export.save`. A symbolic size is written as 0, and follows the tensors once loaded."""
    parts = _context_parts(cls, context)
    if "shape" in parts:
        parts["shape"] = [0 if isinstance(length, SymInt) else length for length in parts["shape"]]
    return fields_to_text(parts)


def context_from_text(cls: Any, text: str) -> Any:
    parts = fields_from_text(text)
    start = tuple(parts["entries"]), tuple(parts["entries"].values()), tuple(parts["static"].items())
    if "shape" not in parts:
        return (*start, parts["extra"], None)
    node = object.__new__(cls)
    node.__setstate__(parts | {"entries": {}})
    loaded = _LoadedContext((*start, node._extra_state(), Carried((node._shape, node._device))))
    loaded.owner = cls
    return loaded
