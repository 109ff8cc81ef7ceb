"""Calling a function on each leaf, with the matching leaves of other containers."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from containers.checks import Path, check_fit
from containers.node import Node, key_mismatch
from containers.pytree import rebuild

LeafFn = Callable[..., Any]


def _is_tree(value: Any) -> bool:
    return isinstance(value, Mapping) or (isinstance(value, Node) and value._has_keys())


def _matched(node: Node, other: Any, path: Path) -> Mapping[str, Any]:
    """What `other` holds for each key here. Anything that is no tree stands at every key."""
    if not _is_tree(other):
        return dict.fromkeys(node._data, other)
    table: Mapping[str, Any] = other if isinstance(other, Mapping) else other._data
    if table.keys() != node._data.keys():
        needed = [key for key, leaf in node._data.items() if key in table or _needs_match(leaf)]
        if set(needed) != set(table):
            raise key_mismatch(needed, list(table), path)
    return table


def applied(node: Any, fn: LeafFn, others: Sequence[Any], path: Path, keep_shape: bool) -> Any:
    tables = [_matched(node, other, path) for other in others]
    data = {}
    for key, leaf in node._data.items():
        place, matches = (*path, key), [table.get(key) for table in tables]
        if _is_tree(leaf):
            data[key] = leaf._apply(fn, matches, place, keep_shape)
        elif isinstance(leaf, Tensor) or any(isinstance(match, Tensor) for match in matches):
            entries = [x._as_entry() if isinstance(x, Node) else x for x in (leaf, *matches)]
            data[key] = fn(place, *entries)
            if keep_shape:
                data[key] = node._convert(data[key], place)
                check_fit(data[key], node._shape, None, place)
        else:
            data[key] = leaf._move(torch.clone, leaf._shape, len(leaf._shape))
    new = node._new(data, node._shape)
    if not keep_shape:
        rebuild(new, [len(leaf.shape) - len(node._shape) for leaf in node._data.values()])
    if node._device is not None and any(tensor.device != node._device for _, tensor in new._tensors()):
        new._device = None
    return new


def _needs_match(leaf: Any) -> bool:
    return isinstance(leaf, Tensor) or bool(leaf._holds_tensors())
