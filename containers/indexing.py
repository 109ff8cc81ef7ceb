"""Reading and writing rows with any index that a tensor takes."""

from __future__ import annotations

from collections.abc import Iterator
from operator import itemgetter
from typing import Any

import torch
from torch import Size, Tensor
from torch.compiler import is_compiling
from typing_extensions import Self

from containers.row_index import RowIndex
from containers.row_write import RowWrite
from containers.shape_ops import ShapeOps


class Indexing(ShapeOps):
    __slots__ = ()

    def __len__(self) -> int:
        if not self._shape:
            raise TypeError(f"len() of a {type(self).__name__} with no batch dimension")
        return self._shape[0]

    def __iter__(self) -> Iterator[Self]:
        if not self._shape:
            raise TypeError(f"iteration over a {type(self).__name__} with no batch dimension")
        return iter(self.unbind(0))

    def __bool__(self) -> bool:
        return True

    def __contains__(self, key: object) -> bool:
        # Python would compare it with each row, and always answer False.
        raise TypeError(f"`in` is not defined for a {type(self).__name__}; for objects, search tolist()")

    def __getitem__(self, index: Any) -> Self:
        shape, kind = self._shape, type(index)
        if shape and not is_compiling():
            # The three commonest indices need no stand-in to tell their shape.
            if kind is int and -shape[0] <= index < shape[0]:
                return self._move(itemgetter(index), shape[1:], len(shape))
            if kind is slice and index.step is None:
                length = len(range(*index.indices(shape[0])))
                return self._move(itemgetter(index), Size((length,)), 1)
            if kind is Tensor and index.ndim == 1 and index.dtype is torch.int64 and index.is_cpu:
                taken = self._take(index)
                if taken is not None:
                    return taken
        rows = RowIndex(index, shape)
        return self._move(rows.read, rows.shape, len(shape))

    def _take(self, index: Tensor) -> Self | None:
        """Rows by `index_select`, which is faster than indexing but refuses negative positions."""
        if not self._holds_tensors() or 0 in self._shape:
            return None
        try:
            return self._move(
                lambda leaf: torch.index_select(leaf, 0, index) if leaf.is_cpu else leaf[index],
                index.shape,
                1,
            )
        except (IndexError, RuntimeError):
            return None

    def __setitem__(self, index: Any, value: Any) -> None:
        write = RowWrite(index, self)
        self._plan_write(write, write.fit(self._as_source(value, write.rows.shape)), ())
        write.commit()

    def _as_source(self, value: Any, shape: Size) -> Any:
        """Turn what a user assigns to rows of this `shape` into a node or a number."""
        return value
