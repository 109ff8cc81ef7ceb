"""A container as a collapsible tree in HTML, whose size is bounded whatever the container holds.

There is no script and no style sheet, which notebooks strip, and no colour but the page's own.
"""

from __future__ import annotations

import itertools
import reprlib
from html import escape
from typing import Any

from torch import Tensor

from containers.display import is_plain, node_facts, tensor_facts
from containers.node import Node

MOST_ENTRIES = 400
MOST_ENTRIES_OF_A_NODE = 50
DEEPEST = 24
_MOST_IN_AN_OPEN_BRANCH = 8
_LONGEST_TEXT = 160
_VALUES_SHOWN = 6

# The classes stop Jupyter from typesetting what lies between two dollar signs in a key.
_FRAME = (
    '<div class="tex2jax_ignore mathjax_ignore" '
    'style="font-family:monospace;line-height:1.5;text-align:left">{}</div>'
)
_BRANCH = (
    '<details{}><summary style="cursor:pointer;display:list-item">{}</summary>'
    '<div style="margin-left:.3em;padding-left:1.2em;border-left:1px solid #8886">{}</div></details>'
)


def tree_html(node: Node, plain_repr: object) -> str:
    """A node whose class has another repr than `plain_repr` knows best what it holds, so that is shown."""
    return _FRAME.format(_entry(node, "", MOST_ENTRIES, 0, plain_repr))


def _text(value: object) -> str:
    text = str(value)
    if len(text) > _LONGEST_TEXT:
        text = text[:_LONGEST_TEXT] + "…"
    # Control characters are invisible, and a lone surrogate cannot be saved in a notebook.
    return escape("".join(c if c.isprintable() else ascii(c)[1:-1] for c in text))


def _line(key: str, kind: str, facts: str, values: str = "") -> str:
    line = f'{key}{_text(kind)} <span style="opacity:.7">{_text(facts)}</span>'
    return f"{line} {_text(values)}" if values else line


def _branch(title: str, rows: list[str], total: int, depth: int) -> str:
    if not total:
        return f"<div>{title}</div>"
    rest = f'<div style="opacity:.7">… {total - len(rows):,} more</div>' if total > len(rows) else ""
    is_open = depth == 0 or (depth == 1 and total <= _MOST_IN_AN_OPEN_BRANCH)
    return _BRANCH.format(' open="open"' * is_open, title, "".join(rows) + rest)


def _room(budget: int, depth: int) -> int:
    return min(budget, MOST_ENTRIES_OF_A_NODE) if depth < DEEPEST else 0


def _entry(value: Any, key: str, budget: int, depth: int, plain_repr: object) -> str:
    """`budget` is how many entries may be shown, at any depth, below this one."""
    if isinstance(value, Tensor):
        return f"<div>{_line(key, 'Tensor', tensor_facts(value), _first_values(value))}</div>"
    if not isinstance(value, Node):
        return f"<div>{key}{_text(reprlib.repr(value))}</div>"
    if type(value).__repr__ is not plain_repr:
        return _folded(repr(value).removesuffix("\n)").split("\n"), key, budget, depth)
    room, static, data = _room(budget, depth), value._shown(value._static), value._shown(value._data)
    settings = list(itertools.islice(static.items(), room))
    leaves = list(itertools.islice(data.items(), room - len(settings)))
    branches = sum(isinstance(leaf, Node) for _, leaf in leaves)
    share = (budget - len(settings) - len(leaves)) // max(branches, 1)
    rows = [f"<div><b>{_text(name)}</b> = {_text(reprlib.repr(item))}</div>" for name, item in settings]
    rows += [_entry(leaf, f"<b>{_text(name)}</b>: ", share, depth + 1, plain_repr) for name, leaf in leaves]
    title = _line(key, type(value).__name__, node_facts(value))
    return _branch(title, rows, len(static) + len(data), depth)


def _folded(lines: list[str], key: str, budget: int, depth: int) -> str:
    """Text as a tree, in which each line holds those after it that are indented further."""
    groups: list[list[str]] = []
    for line in lines[1:]:
        if groups and _indent(line) > _indent(groups[-1][0]):
            groups[-1].append(line)
        else:
            groups.append([line])
    shown = groups[: _room(budget, depth)]
    share = (budget - len(shown)) // max(sum(len(group) > 1 for group in shown), 1)
    rows = [_folded(group, "", share, depth + 1) for group in shown]
    return _branch(key + _text(lines[0].strip().rstrip("(,")), rows, len(groups), depth)


def _indent(line: str) -> int:
    return len(line) - len(line.lstrip(" "))


def _first_values(tensor: Tensor) -> str:
    """In row order, without a copy of the rest. Nothing if the elements cannot be read one by one."""
    if not is_plain(tensor):
        return ""
    corner = itertools.product(*(range(min(size, _VALUES_SHOWN)) for size in tensor.shape))
    values = [tensor.detach()[index].item() for index in itertools.islice(corner, _VALUES_SHOWN)]
    shown = [str(value) if isinstance(value, int) else f"{value:.4g}" for value in values]
    listed = ", ".join(shown + ["..."] * (tensor.numel() > len(shown)))
    return f"[{listed}]" if tensor.ndim else listed
