"""Where a tensor's elements lie in memory."""

import functools
import itertools
import math
import operator
from collections.abc import Iterable, Sequence

import torch
from torch import Tensor

from containers.modes import is_traced

Layout = tuple[tuple[int, ...], tuple[int, ...], int]  # Sizes, strides and an offset.


def is_broadcast(tensor: Tensor) -> bool:
    strides = tensor.stride()
    return 0 in strides and any(step == 0 and n > 1 for step, n in zip(strides, tensor.shape, strict=True))


def unbroadcast(tensor: Tensor, event_rank: int = 0) -> Tensor:
    """The tensor with each broadcast dimension, except the last `event_rank`, cut to size 1.

    It expands to the same values, but all of a gradient would land on the rows that are left.
    """
    strides = tensor.stride()
    if 0 in strides:
        for axis in range(len(strides) - event_rank):
            if strides[axis] == 0 and tensor.shape[axis] > 1:
                tensor = tensor.narrow(axis, 0, 1)
    return tensor


def copy_of(leaf: Tensor) -> Tensor:
    """What is broadcast stays so. If it needs gradients it is shared, which is safe as no write goes to it."""
    if is_traced() or not is_broadcast(leaf):
        return leaf.clone()
    return leaf if leaf.requires_grad else unbroadcast(leaf).clone().expand(leaf.shape)


def same_memory(first: Tensor, second: Tensor) -> bool:
    return first.untyped_storage() is second.untyped_storage()


def start_of(storage: torch.UntypedStorage) -> int:
    """Its address. A wrapper subclass, as on a device written in Python, has none, and gets a range of its own."""
    try:
        return storage.data_ptr()
    except RuntimeError:
        return id(storage) << 64


def address_of(tensor: Tensor) -> int:
    if type(tensor) is Tensor:
        return tensor.data_ptr()
    return start_of(tensor.untyped_storage()) + int(tensor.storage_offset()) * tensor.itemsize


def repeats_elements(tensor: Tensor) -> bool:
    """Whether two elements may have one address, as after `expand` or `unfold`."""
    if tensor.is_contiguous():
        return False
    reach = 0
    for stride, size in sorted(zip(tensor.stride(), tensor.shape, strict=True)):
        if size > 1 and stride <= reach:
            return True
        reach += stride * (size - 1)
    return False


def can_view(sizes: Sequence[int], strides: Sequence[int], shape: Sequence[int]) -> bool:
    """Whether these dimensions take `shape` without a copy: it must divide them wherever memory has a gap."""
    dims = [(size, stride) for size, stride in zip(sizes, strides) if size != 1]
    count, divisions = 1, set(itertools.accumulate(shape, operator.mul))
    for (size, stride), (next_size, next_stride) in itertools.pairwise(dims):
        count *= size
        if stride != next_size * next_stride and count not in divisions:
            return 0 in sizes
    return True


def with_inner(layout: Layout, inner: Sequence[int]) -> Layout:
    """The layout once each of its elements is a contiguous block of shape `inner`."""
    sizes, strides, offset = layout
    block, steps = math.prod(inner), [math.prod(inner[axis + 1 :]) for axis in range(len(inner))]
    return (*sizes, *inner), (*(stride * block for stride in strides), *steps), offset * block


def bytes_of(tensor: Tensor) -> Layout:
    width = tensor.element_size()
    return (*tensor.shape, width), (*(stride * width for stride in tensor.stride()), 1), address_of(tensor)


def span(layouts: Iterable[Layout]) -> range:
    """From the first position that any of the layouts reaches to the last."""
    ends = [
        (offset, offset + 1 + sum((size - 1) * stride for size, stride in zip(sizes, strides, strict=True)))
        for sizes, strides, offset in layouts
        if 0 not in sizes
    ]
    return range(min(start for start, _ in ends), max(stop for _, stop in ends)) if ends else range(0)


def strided(flat: Tensor, layout: Layout, start: int) -> Tensor:
    """The view of a vector that holds the positions from `start` on."""
    sizes, strides, offset = layout
    return flat.as_strided(sizes, strides, 0 if 0 in sizes else offset - start)


def footprint(layouts: Sequence[Layout], within: range) -> Tensor:
    """A mask of the positions that the layouts reach."""
    mask = torch.zeros(len(within), dtype=torch.bool, device="cpu")
    for layout in layouts:
        unbroadcast(strided(mask, layout, within.start)).fill_(True)
    return mask


@functools.lru_cache(maxsize=256)  # Interleaved columns of one buffer would be compared at every write.
def overlap(first: tuple[Layout, ...], second: tuple[Layout, ...]) -> bool:
    mine, theirs = span(first), span(second)
    if mine.stop <= theirs.start or theirs.stop <= mine.start:
        return False
    if mine.start == theirs.start:
        return True
    layouts = first + second
    # Columns of one table overlap only if they do in its first row, which spares a mask of all of it.
    if len({(sizes[:1], strides[:1]) for sizes, strides, _ in layouts}) == 1 and len(first[0][0]) > 1:
        row = tuple((sizes[1:], strides[1:], offset) for sizes, strides, offset in layouts)
        if len(span(row)) <= first[0][1][0]:
            return overlap(row[: len(first)], row[len(first) :])
    both = span(layouts)
    return bool(footprint(first, both).logical_and_(footprint(second, both)).any())
