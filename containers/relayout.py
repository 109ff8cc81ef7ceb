"""Operations that copy a tensor or not by its layout. A container's result is all view or all copy."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from torch import Size, Tensor
from torch.compiler import is_compiling

from containers.checks import Path
from containers.modes import is_traced
from containers.node import Node, TensorFn
from containers.strides import copy_of, is_broadcast, same_memory, with_inner
from containers.views import links_if_any

N = TypeVar("N", bound=Node)
# Whether the operation gives a view of a tensor with these sizes, strides and number of batch dimensions.
Fits = Callable[[Sequence[int], Sequence[int], int], bool]


def is_contiguous(sizes: Sequence[int], strides: Sequence[int], ndim: int) -> bool:
    dense = with_inner(((), (), 0), sizes)[1]
    return 0 in sizes or all(size == 1 or a == b for size, a, b in zip(sizes, strides, dense, strict=True))


def with_own_rows(node: Node) -> list[tuple[Path, Tensor]]:
    """The leaves that vary wherever a sibling does."""
    ndim, tensors = len(node._shape), list(node._tensors())
    varying = [d for d in range(ndim) if node._shape[d] > 1 and any(t.stride(d) != 0 for _, t in tensors)]
    return [(path, tensor) for path, tensor in tensors if all(tensor.stride(d) != 0 for d in varying)]


def first_obstacle(node: Node, fits: Fits) -> Path | None:
    """A leaf that would be copied although it has rows of its own."""
    for path, tensor in with_own_rows(node):
        if not fits(tensor.shape, tensor.stride(), len(node._shape)):
            return path
    return None


def is_in_order(node: Any) -> bool:
    """The usual case, which is quick to tell: it is no view, and its leaves are contiguous or constant."""
    links, is_first = links_if_any(node), True
    if links and (len(links) > 1 or links[0].pending or links[0].known):
        return False
    for leaf in node._data.values():
        if not isinstance(leaf, Tensor):
            if not is_in_order(leaf):
                return False
        elif leaf.is_contiguous():
            is_first = False
        elif is_first or any(leaf.stride()):
            return False
    return True


def rows_fit(node: Any, fits: Fits, ndim: int | None = None) -> bool:
    """Whether the operation would give a view of the leaves that are stored once, if they had rows."""
    ndim = len(node._shape) if ndim is None else ndim
    for link in links_if_any(node):
        if (link.pending or link.known) and not fits(link.layout()[0], link.layout()[1], ndim):
            if not link.only_reads or link.names:
                return False
            node._links = [other for other in node._links if other is not link]  # It follows nothing now.
    for leaf in node._data.values():  # noqa: SIM110 (a generator costs more than the search)
        if not isinstance(leaf, Tensor) and not rows_fit(leaf, fits, ndim):
            return False
    return True


def relaid(node: N, fn: TensorFn, shape: Size, fits: Fits) -> N:
    ndim = len(node._shape)
    if is_compiling() or is_in_order(node):
        return node._view(fn, shape, ndim)
    if is_traced():
        return node._move(fn, shape, ndim)
    if first_obstacle(node, fits) is None:
        if rows_fit(node, fits):
            return node._view(fn, shape, ndim)
        # Tensors that were permuted before they were put in can be viewed where the links cannot.
        if all(_is_dense(part) for part in node._nodes()):
            return node._move(fn, shape, ndim)
    return node._move(lambda leaf: copy_of(new) if same_memory(new := fn(leaf), leaf) else new, shape, ndim)


def _is_dense(node: Node) -> bool:
    leaves = [node._column(key) for key in node._column_keys()]
    return set(node._column_keys()) == set(node._data) and not any(
        isinstance(leaf, Tensor) and is_broadcast(leaf) for leaf in leaves
    )
