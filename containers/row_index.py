"""An index into batch dimensions, kept away from each leaf's event dimensions."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
from torch import Size, Tensor

from containers.node import stand_in

_TUPLE_LIKE = (Tensor, np.ndarray, list, tuple, slice, type(None), type(...))


def _parts(index: Any) -> tuple[Any, ...]:
    if isinstance(index, tuple):
        return index
    # torch reads a short list that holds more than numbers as a tuple.
    if isinstance(index, list) and len(index) < 32 and any(isinstance(part, _TUPLE_LIKE) for part in index):
        return tuple(index)
    return (index,)


class RowIndex:
    """`index` checked against the batch shape `source`; `shape` is the batch shape that it selects."""

    def __init__(self, index: Any, source: Size) -> None:
        self.ndim = len(source)
        self.parts = _parts(index)
        self.has_ellipsis = False
        self.device = torch.device("cpu")
        for part in self.parts:
            if part is Ellipsis:
                self.has_ellipsis = True
            elif isinstance(part, Tensor) and not part.is_cpu:
                self.device = part.device
            elif isinstance(part, str):
                raise IndexError(
                    f"a key such as {part!r} is no index into batch dimensions; only a TensorDict is assigned by key"
                )
        self.shape: Size = stand_in(source, self.device)[index if type(index) is slice else self.parts].shape
        while self.has_ellipsis and self.parts and self.parts[-1] is Ellipsis:
            self.parts = self.parts[:-1]  # It selects nothing.
            self.has_ellipsis = any(part is Ellipsis for part in self.parts)

    def for_leaf(self, leaf: Tensor) -> tuple[Any, ...]:
        parts = self.parts
        if self.device.type != "cpu" and leaf.device != self.device:
            parts = tuple(part.to(leaf.device) if isinstance(part, Tensor) else part for part in parts)
        return parts + (slice(None),) * (leaf.ndim - self.ndim) if self.has_ellipsis else parts

    def read(self, leaf: Tensor) -> Tensor:
        return leaf[self.for_leaf(leaf)]
