"""A container as text: its tree, with shapes and dtypes."""

from __future__ import annotations

import reprlib
from typing import Any

from torch import Tensor

from containers.node import Node


def tensor_summary(tensor: Tensor) -> str:
    device = "" if tensor.is_cpu else f", device={tensor.device}"
    grad = ", requires_grad=True" if tensor.requires_grad else ""
    return f"Tensor(shape={tuple(tensor.shape)}, dtype={tensor.dtype}{device}{grad})"


def _summary(leaf: Any) -> str:
    return tensor_summary(leaf) if isinstance(leaf, Tensor) else repr(leaf)


def tree_repr(node: Node) -> str:
    heading = f"shape={tuple(node._shape)}" + ("" if node._device is None else f", device={node._device}")
    if getattr(node, "event_dims", 0):
        heading += f", event_dims={node.event_dims}"  # type: ignore[attr-defined]
    lines = [f"{name}={reprlib.repr(value)}" for name, value in node._static.items()]
    lines += [f"{key}: {_summary(leaf)}" for key, leaf in node._data.items()]
    if not lines:
        return f"{type(node).__name__}({heading})"
    body = "".join(f"\n{line}," for line in (heading, *lines)).replace("\n", "\n    ")
    return f"{type(node).__name__}({body}\n)"
