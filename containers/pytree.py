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
from containers.storable import Storable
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

    owner: type[PytreeNode]

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, tuple) or len(other) != len(self) or other[-1] is None:
            return False
        try:
            mine, theirs = (
                self.owner._context_parts(x) | {"shape": None, "device": None} for x in (self, other)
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


class PytreeNode(Storable):
    __slots__ = ()

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        _pytree.register_pytree_node(
            cls,
            cls._pytree_flatten,
            cls._pytree_unflatten,
            serialized_type_name=public_name(cls),
            to_dumpable_context=cls._context_to_text,
            from_dumpable_context=cls._context_from_text,
            flatten_with_keys_fn=cls._pytree_flatten_with_keys,
        )

    def _extra_state(self) -> Any:
        """Whatever a subclass keeps beside leaves and static fields. It is compared with `==`."""
        return None

    def _set_extra_state(self, state: Any) -> None:
        pass

    def _pytree_flatten(self) -> tuple[list[Any], Any]:
        leaves = list(self._data.values())
        if _PLACEHOLDER in self._static:
            return leaves, self._static[_PLACEHOLDER]
        ndim = len(self._shape)
        ranks = tuple(len(leaf.shape) - ndim for leaf in leaves)
        layout = None if self._holds_tensors() else Carried((self._shape, self._device))
        return leaves, (tuple(self._data), ranks, tuple(self._static.items()), self._extra_state(), layout)

    def _pytree_flatten_with_keys(self) -> tuple[list[tuple[Any, Any]], Any]:
        leaves, context = self._pytree_flatten()
        # A dataclass's fields too: TorchRL names its files after these keys, and knows no attribute keys.
        return list(zip(map(_pytree.MappingKey, self._data), leaves, strict=True)), context

    @classmethod
    def _pytree_unflatten(cls, leaves: Iterable[Any], context: Any) -> Any:
        keys, ranks, static, state, layout = context
        new = object.__new__(cls)
        new._data = dict(zip(keys, leaves, strict=True))
        new._shape, new._device = (Size(), None) if layout is None else layout.value
        new._static = dict(static) if static else NO_STATIC
        new._set_extra_state(state)
        if not rebuild(new, ranks):
            new._static = {**new._static, _PLACEHOLDER: context}
        return new

    @classmethod
    def _context_parts(cls, context: Any) -> dict[str, Any]:
        """A context as named fields. A node with no tensors is all context, and goes as it does in a file."""
        keys, ranks, static, state, layout = context
        parts = {"static": dict(static), "extra": state}
        if layout is not None:
            parts = cls._pytree_unflatten((), ((), (), static, state, layout)).__getstate__()
        return parts | {"entries": dict(zip(keys, ranks, strict=True))}

    @classmethod
    def _context_to_text(cls, context: Any) -> str:
        """For `torch.export.save`. A symbolic size is written as 0, and follows the tensors once loaded."""
        parts = cls._context_parts(context)
        if "shape" in parts:
            parts["shape"] = [0 if isinstance(length, SymInt) else length for length in parts["shape"]]
        return fields_to_text(parts)

    @classmethod
    def _context_from_text(cls, text: str) -> Any:
        parts = fields_from_text(text)
        start = tuple(parts["entries"]), tuple(parts["entries"].values()), tuple(parts["static"].items())
        if "shape" not in parts:
            return (*start, parts["extra"], None)
        node = object.__new__(cls)
        node.__setstate__(parts | {"entries": {}})
        loaded = _LoadedContext((*start, node._extra_state(), Carried((node._shape, node._device))))
        loaded.owner = cls
        return loaded
