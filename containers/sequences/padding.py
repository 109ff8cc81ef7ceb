"""Padding one container, and padding several to one batch."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Sequence
from typing import Any, TypeVar

from torch import Tensor

from containers.checks import MismatchError
from containers.node import Node
from containers.sequences.arguments import as_axes, as_items, check_item, check_kinds
from containers.sequences.fill import Fill
from containers.sequences.layout import Layout, padded_along

C = TypeVar("C", bound=Node | Tensor)


def pad(container: C, amount: int, dim: int = 0, value: Any = 0) -> C:
    """Append `amount` rows along a batch dimension of a container, a distribution or a tensor.

    `value` is a number or a tensor for every leaf, or a dict of them by key, where a key left out means 0.
    A value that a leaf's dtype cannot hold is an error. Objects are padded with None and distributions with
    valid parameters, unless the dict names the object or the parameter.

    >>> steps = tensordist.TensorSet(id=[7, 8], policy=tensordist.Normal(torch.ones(2), 3.0))
    >>> padded = tensordist.pad(steps, 1, value={"id": -1})
    >>> padded["id"], padded["policy"].scale
    (tensor([ 7,  8, -1]), tensor([3., 3., 1.]))
    """
    check_item(container, "pad")
    if operator.index(amount) < 0:
        raise ValueError(f"pad needs an amount of 0 or more, got {amount}; narrow() removes rows")
    (axis,) = as_axes(operator.index(dim), container.ndim)
    return padded_along(container, amount, axis, Fill(value), ())  # type: ignore[no-any-return]


def pad_sequence(items: Iterable[C], dim: int | Sequence[int] = 0, value: Any = 0) -> tuple[C, Tensor]:
    """Pad items to the longest along `dim`, one dimension or several, and stack them in a new first one.

    Returns the batch and its mask, which is True at real rows and has the batch's shape up to the last padded
    dimension. `value` is as in `pad`.

    >>> tensordist.pad_sequence([torch.tensor([1, 2]), torch.tensor([3])], value=-1)
    (tensor([[ 1,  2],
            [ 3, -1]]), tensor([[ True,  True],
            [ True, False]]))
    """
    listed = as_items(items, "pad_sequence")
    check_kinds(listed, ())
    shapes = [item.shape for item in listed]
    axes = as_axes(dim, len(shapes[0]))
    others = [axis for axis in range(len(shapes[0])) if axis not in axes]
    for number, shape in enumerate(shapes):
        if any(shape[axis] != shapes[0][axis] for axis in others):
            raise MismatchError(
                f"pad_sequence needs shapes that differ only in dim={dim}, but item 0 has {tuple(shapes[0])} "
                f"and item {number} has {tuple(shape)}; give dim every dimension that differs"
            )
    layout = Layout.of(shapes, axes)
    batch = layout.padded(layout.pack(listed), Fill(value), ())
    return batch, layout.mask(axes[-1] + 1, batch.device)
