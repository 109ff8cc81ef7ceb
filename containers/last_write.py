"""A buffer is written again and again with rows that look alike, and checking them costs more than copying them."""

from __future__ import annotations

from operator import attrgetter, is_
from typing import Any

import torch
from torch import Tensor

from containers.node import Node

_TRAITS = attrgetter("shape", "dtype", "is_cpu", "requires_grad")
_REQUIRES_GRAD = attrgetter("requires_grad")
_PLAIN = {Tensor}
# `index_copy_`, which is faster than indexing, takes these.
_USUAL = {
    torch.float64,
    torch.float32,
    torch.float16,
    torch.bfloat16,
    torch.int64,
    torch.int32,
    torch.uint8,
    torch.bool,
}


def _flatten(node: Node, tensors: list[Tensor]) -> list[Any]:
    """Collect the tensors, and return the rest of the tree in a form that compares."""
    outline, leaves = [type(node), node._shape, node._static, *node._data], node._data.values()
    if _PLAIN.issuperset(map(type, leaves)):
        tensors += leaves
        return outline
    for leaf in leaves:
        if isinstance(leaf, Tensor):
            tensors.append(leaf)
        else:
            outline.append((len(tensors), _flatten(leaf, tensors)))
    return outline


def is_direct(target: Node, source: Node, leaves: list[Tensor], values: list[Tensor]) -> bool:
    """Whether a write of `values` to `leaves` put each tensor of `source`, as it is, into that of `target`."""
    mine, theirs = dict(target._tensors()), dict(source._tensors())
    return (
        list(mine) == list(theirs)
        and list(map(id, (*mine.values(), *theirs.values()))) == list(map(id, leaves + values))
        and all(node._holds_tensors() for node in target._nodes())
        and not any(map(_REQUIRES_GRAD, values))
        and all(leaf.is_cpu and not leaf.is_inference() for leaf in leaves)
        # Memory that torch does not own, such as an array's, can lie in several storages.
        and all(leaf.untyped_storage().resizable() or leaf.is_shared() for leaf in leaves)
    )


class LastWrite:
    """What a direct write looked like."""

    def __init__(self, target: Node, source: Node) -> None:
        values: list[Tensor] = []
        self.leaves: list[Tensor] = []
        self.outlines = _flatten(target, self.leaves), _flatten(source, values)
        self.traits = list(map(_TRAITS, values))
        self.memory = {leaf.untyped_storage() for leaf in self.leaves}
        self.has_usual_dtypes = all(leaf.dtype in _USUAL for leaf in self.leaves)

    def values_of(self, target: Node, source: Node) -> list[Tensor] | None:
        """The tensors of `source`, if every check would pass as it did then."""
        leaves: list[Tensor] = []
        values: list[Tensor] = []
        is_alike = (
            (_flatten(target, leaves), _flatten(source, values)) == self.outlines
            and all(map(is_, leaves, self.leaves))
            and list(map(_TRAITS, values)) == self.traits
            and not any(map(_REQUIRES_GRAD, leaves))
            and self.memory.isdisjoint(map(Tensor.untyped_storage, values))
        )
        return values if is_alike else None
