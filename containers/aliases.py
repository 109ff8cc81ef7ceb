"""Attributes of a user's subclass that are also leaves, and must follow when a write gives those new memory."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any
from weakref import WeakValueDictionary

from torch.compiler import is_compiling

Noted = list[tuple[Any, Any]]


def watch(holder: Any, nested: Iterable[Any]) -> None:
    """Record that `holder` may have aliases of the leaves of these nodes, which know no parent."""
    for node in () if is_compiling() else nested:
        if not hasattr(node, "_holders"):
            node._holders = WeakValueDictionary()
        node._holders[id(holder)] = holder


def note_aliases(nodes: list[Any]) -> Noted:
    """Call it before leaves of these nodes are replaced, and `restore_aliases` afterwards."""
    if not is_compiling():
        holders = [x for node in nodes if hasattr(node, "_holders") for x in node._holders.values()]
        nodes = list({id(node): node for node in nodes + holders}.values())
    return [(node, node._aliases()) for node in nodes]


def restore_aliases(noted: Noted) -> None:
    for node, aliases in noted:
        node._follow_aliases(aliases)
