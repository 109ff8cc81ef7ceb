"""A container as text: its tree, with shapes and dtypes."""

from __future__ import annotations

import itertools
import reprlib
from typing import Any

import torch
from torch import Tensor

from containers.modes import is_readable
from containers.node import Node

MOST_KEYS = 200  # A notebook stores the text beside the HTML, so it must be small too.
_MOST_VALUES = 8


def tensor_facts(tensor: Tensor) -> str:
    device = "" if tensor.is_cpu else f", device={tensor.device}"
    grad = ", requires_grad=True" if tensor.requires_grad else ""
    return f"shape={tuple(tensor.shape)}, dtype={tensor.dtype}{device}{grad}"


def node_facts(node: Node) -> str:
    device = "" if node._device is None else f", device={node._device}"
    event_dims = getattr(node, "event_dims", 0)
    return f"shape={tuple(node._shape)}{device}" + (f", event_dims={event_dims}" if event_dims else "")


def _summary(leaf: Any) -> str:
    return f"Tensor({tensor_facts(leaf)})" if isinstance(leaf, Tensor) else repr(leaf)


def is_plain(tensor: Tensor) -> bool:
    """Whether its elements can be read one by one."""
    is_dense = type(tensor) in (Tensor, torch.nn.Parameter) and tensor.layout is torch.strided
    return is_dense and not tensor.is_nested and is_readable(tensor)


def values_repr(node: Node) -> str:
    """One line with the values, for a class that asks for it, if all of its leaves are small. Or else the tree."""
    leaves = node._data.values()
    if not all(
        isinstance(x, Tensor) and x.ndim < 3 and x.numel() <= _MOST_VALUES and is_plain(x) for x in leaves
    ):
        return tree_repr(node)
    parts = [
        f"{key}: {' '.join(repr(leaf).removeprefix('Parameter containing:').split())}"
        for key, leaf in node._data.items()
    ]
    parts += [f"{name}={reprlib.repr(value)}" for name, value in node._static.items()]
    if event_dims := getattr(node, "event_dims", 0):
        parts.append(f"event_dims={event_dims}")
    return f"{type(node).__name__}({', '.join(parts)})"


def tree_repr(node: Node) -> str:
    leaves = node._shown(node._data)
    lines = [f"{name}={reprlib.repr(value)}" for name, value in node._shown(node._static).items()]
    lines += [f"{key}: {_summary(leaf)}" for key, leaf in itertools.islice(leaves.items(), MOST_KEYS)]
    if len(leaves) > MOST_KEYS:
        lines.append(f"... {len(leaves) - MOST_KEYS:,} more")
    if not lines:
        return f"{type(node).__name__}({node_facts(node)})"
    body = "".join(f"\n{line}," for line in (node_facts(node), *lines)).replace("\n", "\n    ")
    return f"{type(node).__name__}({body}\n)"
