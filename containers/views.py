"""Which containers are views of the same rows, so that a leaf that is stored once can get rows in all of them.

A container and its views are a `Group`. Each has a `Link` that says where its rows lie among the group's, as
sizes, strides and an offset. The leaves that stand for one leaf of the first container are a *column*. Links
are weak and copies have none, so nothing is kept alive.
"""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple, TypeVar
from weakref import ref

import torch
from torch import Size, Tensor
from torch.compiler import is_compiling

from containers.strides import Layout, with_inner

T = TypeVar("T")
TensorFn = Callable[[Tensor], Tensor]

LOCK = threading.RLock()  # Held while a view is taken and while a write is planned.
if hasattr(os, "register_at_fork"):  # A child must not inherit it from another thread.
    os.register_at_fork(before=LOCK.acquire, after_in_parent=LOCK.release, after_in_child=LOCK.release)

_MOST_PENDING = 8
_FEWEST_NEWCOMERS = 32
_OWN_KEYS: dict[str, Hashable] = {}


class Group(set["Link"]):
    __slots__ = ("is_expansion", "is_shared", "newcomers", "room", "root", "shape", "with_rows")

    root: ref[Any]
    shape: Size
    with_rows: tuple[Hashable, ...]  # The columns that are known to have rows of their own.
    is_expansion: bool  # Its memory is that of the container that was expanded.
    is_shared: bool  # With other processes, which would not see a new leaf.
    newcomers: list[ref[Any]]  # Views that have only a note in the place of a link, as most never need one.
    room: int  # How many of those there may be before the freed ones are dropped.

    def links(self) -> list[Link]:
        while self.newcomers:
            if (node := self.newcomers.pop()()) is not None:
                links_of(node)
        return list(self.copy())


class Link(ref[Any]):
    """A container's place in a group. Its first link covers any key that its other links do not name."""

    __slots__ = ("graph", "group", "known", "names", "only_reads", "pending")
    __hash__ = object.__hash__

    group: Group
    known: Layout | None  # None for all of the group's rows.
    pending: tuple[TensorFn, ...]  # Operations since `known`, which are replayed only when it is needed.
    names: dict[str, Hashable]  # The columns of keys, where they differ. It is replaced and never edited.
    only_reads: bool  # An expansion follows its source, until it is written to.
    graph: object  # Views with the same one share their autograd history.

    def layout(self) -> Layout:
        sizes, strides, offset = self.known or with_inner(((), (), 0), self.group.shape)
        if self.pending:
            rows = torch.empty_strided(sizes, strides, dtype=torch.bool, device="meta")
            for step in self.pending:
                rows = step(rows)
            sizes, strides, offset = tuple(rows.shape), rows.stride(), offset + int(rows.storage_offset())
            self.known, self.pending = (sizes, strides, offset), ()
        return sizes, strides, offset

    def passed_to(self, node: Any, step: TensorFn | None = None) -> Link:
        if len(self.pending) == _MOST_PENDING:
            self.layout()
        group = self.group
        new = Link(node, group.discard)
        new.group, new.known, new.names = group, self.known, self.names
        new.only_reads, new.graph = self.only_reads, self.graph
        new.pending = self.pending if step is None else (*self.pending, step)
        group.add(new)
        return new


def _new_group(node: Any, is_expansion: bool = False) -> Link:
    group = Group()
    group.root, group.shape, group.with_rows = ref(node), node._shape, ()
    group.is_expansion, group.is_shared = is_expansion, False
    group.newcomers, group.room = [], _FEWEST_NEWCOMERS
    link = Link(node, group.discard)
    link.group, link.known, link.names, link.pending = group, None, _OWN_KEYS, ()
    link.only_reads, link.graph = False, None
    group.add(link)
    return link


def links_if_any(node: Any) -> list[Link]:
    links = getattr(node, "_links", None)
    if type(links) is not tuple:
        return links or []
    with LOCK:
        if node._links is links:
            source, names, step, graph = links
            link = source.passed_to(node, step)
            link.names, link.graph, node._links = names, graph, [link]
        return node._links  # type: ignore[no-any-return]


def links_of(node: Any) -> list[Link]:
    if not links_if_any(node):
        node._links = [_new_group(node)]
    return node._links  # type: ignore[no-any-return]


def _fitted(link: Link, node: Any) -> Link:
    """The link with a layout for all of the batch dimensions of a node that has more than its source."""
    layout = link.layout()
    link.known = with_inner(layout, node._shape[len(layout[0]) :])
    return link


def link_view(source: Any, view: Any, step: TensorFn | None = None, detached: bool = False) -> None:
    """Record that each node of `view` is `step` of the same node of `source`, or has its very rows."""
    if type(view) is not type(source):  # An item of a NestedBatch.
        return
    links = getattr(source, "_links", None)
    if type(links) is not list:
        links = links_of(source)
    if len(links) == 1:
        link = links[0]
        group, view._links = link.group, (link, link.names, step, object() if detached else link.graph)
        group.newcomers.append(ref(view))
        if len(group.newcomers) > group.room:
            group.newcomers = [other for other in group.newcomers if other() is not None]
            group.room = 2 * len(group.newcomers) + _FEWEST_NEWCOMERS
    else:
        view._links = [link.passed_to(view, step) for link in links]
        for link in view._links if detached else ():
            link.graph = object()
    for key, leaf in source._data.items():
        if not isinstance(leaf, Tensor):
            link_view(leaf, view._data[key], step, detached)


def as_view_of(source: Any, view: T) -> T:
    """Record that `view`, whose batch shape may be longer or shorter, holds the very leaves of `source`."""
    if not is_compiling():
        with LOCK:
            node: Any = view
            node._links = [link.passed_to(node) for link in links_of(source)]
            for link in node._links if len(node._shape) > len(source._shape) else ():
                _fitted(link, node)
    return view


def link_expansion(source: Any, expansion: Any, step: TensorFn) -> None:
    """An expansion starts a group, as its rows are new, and reads from each group that can still be written to."""
    expansion._links = [_new_group(expansion, is_expansion=True)]
    for link in links_of(source):
        if not link.only_reads or any(not other.only_reads for other in link.group.links()):
            follower = link.passed_to(expansion, step)
            if link is source._links[0]:
                follower.names = {key: key for key in source._column_keys()} | link.names
            follower.only_reads = True
            expansion._links.append(follower)
    for key, leaf in source._data.items():
        if not isinstance(leaf, Tensor):
            link_expansion(leaf, expansion._data[key], step)


def _columns(node: Any, key: str) -> list[tuple[Link, Hashable]]:
    """The column that writes to a key go to, and then those that it reads from, the latest first."""
    first, *others = links_of(node)
    named = [(link, link.names[key]) for link in others if key in link.names]
    if named and not named[0][0].only_reads:
        return named
    return [(first, first.names.get(key, key)), *named]


def link_leaf(source: Any, key: str, target: Any, new_key: str) -> None:
    """Record that a leaf of `target` is one of `source`, which may be another node's and under another key."""
    if is_compiling():
        return
    with LOCK:
        unlink(new_key, target)
        links, after = links_of(target), 0
        for link, name in _columns(source, key):
            traits = link.layout(), link.only_reads, link.graph
            for after, known in enumerate(links[after + 1 :], after + 1):  # noqa: B007, B020
                if known.group is link.group and (known.layout(), known.only_reads, known.graph) == traits:
                    break
            else:
                known, after = _fitted(link.passed_to(target), target), len(links)
                known.names = {}
                links.append(known)
            known.names = {**known.names, new_key: name}


def _stop_following(links: list[Link], key: str) -> None:
    for link in links:
        link.names = {other: name for other, name in link.names.items() if other != key}


def unlink(key: str, *nodes: Any) -> None:
    """Start a new column for a key that is given another leaf, in nodes that have one table of leaves."""
    name = None if is_compiling() else object()
    for node in nodes if name else ():
        if getattr(node, "_last_write", None):
            node._last_write = None  # It holds the old leaf.
        if links := links_if_any(node):
            links[0].names = {**links[0].names, key: name}
            _stop_following(links[1:], key)


class Cell(NamedTuple):
    """A column's leaf in one container."""

    node: Any
    key: str
    link: Link

    def settle(self) -> None:
        """Stop following the sources of an expansion, once this leaf has other memory."""
        links = [link for link, _ in _columns(self.node, self.key)]
        _stop_following(links[[link is self.link for link in links].index(True) + 1 :], self.key)


class Column:
    def __init__(self, node: Any, key: str) -> None:
        link, self.name = _columns(node, key)[0]
        self.own, self.group = Cell(node, key, link), link.group

    def _cells_of(self, link: Link) -> list[Cell]:
        node = link()
        if node is None:
            return []
        keys = [key for key, name in link.names.items() if name == self.name]
        if isinstance(self.name, str) and self.name not in link.names:
            keys.append(self.name)
        return [
            Cell(node, key, link)
            for key in keys
            if (key in node._data or key in node._column_keys())
            and any(other is link for other, _ in _columns(node, key))
        ]

    def cells(self) -> list[Cell]:
        """In every live container, the largest first."""
        found = [cell for link in self.group.links() for cell in self._cells_of(link)]
        return sorted(found, key=lambda cell: (cell.link.only_reads, -Size(cell.link.layout()[0]).numel()))

    def root(self) -> Cell | None:
        """The cell of which all others are views, if it is still there."""
        root = self.group.root()
        link = None if root is None else links_of(root)[0]
        cells = self._cells_of(link) if link is not None and link.group is self.group else []
        return cells[0] if cells else None

    def widest(self) -> list[Cell]:
        """Cells that between them hold all the rows that can be written."""
        root = self.root()
        return [root] if root else [cell for cell in self.cells() if not cell.link.only_reads]
