"""Python objects as a leaf, one for each batch element.

Either one object is shared by the whole batch, or a tensor of row numbers points into a flat pool of
objects. Batch operations act on that tensor, so the objects follow the law because it does. A view
shares its pool; any other result gets a pool of just its own rows, so nothing else is kept alive.
"""

from __future__ import annotations

import reprlib
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Size, Tensor
from torch.compiler import is_compiling
from typing_extensions import Self

from containers.as_dataclass import expose_as_dataclass
from containers.checks import MismatchError, Path, as_shape, describe
from containers.container import TensorContainer
from containers.conversion import is_array, is_shared_table, plain
from containers.functions import reduced_shape, refusal
from containers.node import NO_STATIC, Node, TensorFn, check_alike
from containers.own_rows import give_rows, lacks_rows
from containers.strides import same_memory, span, strided, unbroadcast
from containers.views import Cell, Column

Pool = np.ndarray[Any, np.dtype[np.object_]]


def _pool_of(objects: Sequence[Any]) -> Pool:
    # np.array would look inside objects that are sequences themselves.
    return np.fromiter(objects, dtype=object, count=len(objects))


def _row_numbers(shape: Size) -> Tensor:
    return torch.arange(shape.numel(), device="cpu").view(shape)


def _is_sequence(value: Any) -> bool:
    return isinstance(value, list) or (isinstance(value, np.ndarray) and value.ndim > 0)


def _as_list(value: Any) -> Any:
    if not isinstance(value, np.ndarray):
        return value
    if value.dtype.kind in "mM":  # `tolist` turns the finer times into ints.
        return list(value) if value.ndim else value[()]
    return value.tolist()


def _as_numpy(value: Any, path: Path = ()) -> Any:
    return plain(value, describe(path)) if is_array(value) else value


def unpack(nested: Any, shape: Size, path: Path = ()) -> NonTensorData:
    """One object for each element of `shape`, from lists or arrays nested at least that deep."""
    nested = _as_numpy(nested, path) if shape else nested
    level = [_as_list(nested) if shape or not _is_sequence(nested) else nested]
    for length in shape:
        for item in level:
            if not _is_sequence(item) or len(item) != length:
                got = f"{len(item)} entries" if _is_sequence(item) else f"a {type(item).__name__}"
                raise MismatchError(
                    f"{describe(path)}: expected one entry for each element of shape {tuple(shape)}, got {got} "
                    f"where {length} were due; to share one object, wrap it in NonTensorData(obj, shape)"
                )
        level = [entry for item in level for entry in _as_list(item)]
    return NonTensorData(None)._pooled(_pool_of(level), shape) if shape else NonTensorData(level[0])


class _Objects:
    """The objects in a pytree context, compared by identity because `==` on them may do anything."""

    def __init__(self, shared: Any, pool: Pool | None, rows: Tensor | None) -> None:
        self.shared, self.pool, self.rows = shared, pool, rows

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, _Objects):
            return False
        if self.pool is None or other.pool is None:
            return self.pool is other.pool and self.shared is other.shared
        mine, theirs = (x.pool[x.rows.reshape(-1).numpy()] for x in (self, other))  # type: ignore[index, union-attr]
        return len(mine) == len(theirs) and all(a is b for a, b in zip(mine, theirs, strict=True))

    def __hash__(self) -> int:
        return 0


@expose_as_dataclass
class NonTensorData(TensorContainer):
    """Python objects that follow batch operations. Their identity is kept, and `==` is never called on them.

    >>> names = tensordist.NonTensorData.from_list(["a", "b"])
    >>> torch.cat([names.flip(0), tensordist.NonTensorData("c", shape=(2,))]).tolist()
    ['b', 'a', 'c', 'c']
    """

    __slots__ = ("_pool", "_rows", "_shared")

    _shared: Any
    _pool: Pool | None
    _rows: Tensor | None

    def __init__(
        self, data: Any, shape: Sequence[int] | None = None, *, batch_size: Sequence[int] | None = None
    ) -> None:
        if shape is not None and batch_size is not None:
            raise TypeError("give shape or its synonym batch_size, not both")
        self._data, self._static, self._device = {}, NO_STATIC, None
        self._shape = as_shape(batch_size if shape is None else shape)
        self._shared, self._pool, self._rows = data, None, None

    @classmethod
    def from_list(cls, nested: Any, ndim: int | None = None) -> NonTensorData:
        """One object per element of nested lists, unpacked `ndim` deep or for as long as they are regular."""
        nested = _as_numpy(nested)
        if not _is_sequence(nested):
            raise TypeError(f"from_list takes a list or a NumPy array, got a {type(nested).__name__}")
        shape, level = [len(nested)], list(nested)
        while (
            len(shape) != ndim and level and all(_is_sequence(x) and len(x) == len(level[0]) for x in level)
        ):
            if len(shape) == 64:
                raise ValueError("from_list takes lists nested at most 64 deep")
            shape.append(len(level[0]))
            level = [entry for item in level for entry in item]
        if ndim is not None and len(shape) != ndim:
            raise ValueError(f"the lists are regular to depth {len(shape)}, but ndim is {ndim}")
        return unpack(nested, Size(shape))

    @property
    def data(self) -> Any:
        """The objects as nested lists of the batch shape, or the bare object if that is `()`."""
        return self.tolist()

    def tolist(self) -> Any:
        if self._pool is None and not self._shape:
            return self._shared
        return self._objects().reshape(self._shape).tolist()

    def item(self) -> Any:
        """The one object that every element is."""
        if self._pool is None:
            return self._shared
        objects = self._objects()
        if len(objects) == 0 or any(other is not objects[0] for other in objects):
            raise ValueError(
                f"item() needs one object in every row of shape {tuple(self._shape)}; use tolist()"
            )
        return objects[0]

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.item()(*args, **kwargs)

    def __repr__(self) -> str:
        if self._pool is None or self._rows is None:
            return f"NonTensorData({reprlib.repr(self._shared)}, shape={tuple(self._shape)})"
        first = [
            self._pool[int(self._rows[np.unravel_index(i, self._shape)])] for i in range(min(self.numel(), 4))
        ]
        shown = ", ".join([reprlib.repr(x) for x in first] + ["..."] * (self.numel() > len(first)))
        return f"NonTensorData([{shown}], shape={tuple(self._shape)})"

    def _objects(self) -> Pool:
        """A fresh flat array of the objects in row order."""
        pool, rows = self._pool_and_rows()
        return pool[rows.reshape(-1).numpy()]  # type: ignore[no-any-return]

    def _pool_and_rows(self) -> tuple[Pool, Tensor]:
        if self._pool is None or self._rows is None:
            return _pool_of([self._shared]), torch.zeros((), dtype=torch.int64, device="cpu").expand(
                self._shape
            )
        return self._pool, self._rows

    def _new(self, data: dict[str, Any], shape: Size) -> Self:
        new = super()._new(data, shape)
        new._shared, new._pool, new._rows = self._shared, self._pool, self._rows
        return new

    def _pooled(self, pool: Pool, shape: Size, rows: Tensor | None = None) -> Self:
        new = self._new({}, shape)
        new._shared, new._pool, new._rows = None, pool, _row_numbers(shape) if rows is None else rows
        return new

    def _with_rows(self, rows: Tensor) -> Self:
        pool, own = self._pool_and_rows()
        if same_memory(rows, own):
            return self._pooled(pool, rows.shape, rows)
        return self._pooled(pool[rows.reshape(-1).numpy()], rows.shape)

    def _move(self, fn: TensorFn, shape: Size, ndim: int) -> Self:
        if self._rows is None:
            return super()._move(fn, shape, ndim)
        return self._with_rows(fn(self._rows))

    def _scatter(self, fn: Callable[[Tensor], Sequence[Tensor]], shapes: list[Size], ndim: int) -> list[Self]:
        if self._rows is None:
            return super()._scatter(fn, shapes, ndim)
        return [self._with_rows(rows) for rows in fn(self._rows)]

    def _join(
        self, fn: Callable[[list[Tensor]], Tensor], items: Sequence[Any], shape: Size, ndim: int, path: Path
    ) -> Self:
        for item in items:
            check_alike(self, ndim, item, ndim, path)
        if all(item._pool is None and item._shared is self._shared for item in items):
            return self._new({}, shape + self._shape[ndim:])
        pool = np.concatenate([item._objects() for item in items])
        numbers = torch.arange(len(pool), device="cpu").split([item.numel() for item in items])
        rows = fn([part.view(item._shape) for part, item in zip(numbers, items, strict=True)])
        return self._pooled(pool[rows.reshape(-1).numpy()], rows.shape)

    def _copy_objects(self) -> None:
        if self._pool is not None and not is_compiling():
            self._pool, self._rows = self._objects(), _row_numbers(self._shape)

    def _as_source(self, value: Any, shape: Size, path: Path = ()) -> Any:
        if isinstance(value, Node):
            return value
        has_rows = _is_sequence(value) or (
            is_array(value) and not isinstance(value, np.ndarray) and not is_shared_table(value, shape)
        )
        return unpack(value, shape, path) if has_rows else NonTensorData(value)

    def _plan_write(self, write: Any, source: Any, path: Path) -> None:
        check_alike(self, write.ndim, source, write.source_ndim, path)
        if self._pool is None and source._pool is None and source._shared is self._shared:
            return
        objects = source.expand(write.rows.shape + self._shape[write.ndim :])._objects()

        def store() -> None:
            column = Column(self, "")
            if self._pool is None or lacks_rows(column):
                give_rows(column)
            pool, rows = self._pool_and_rows()
            pool[write.rows.read(rows).reshape(-1).numpy()] = objects

        write.add_objects(self, store, path)

    # To `views`, the row numbers are the one leaf.

    def _column_keys(self) -> list[str]:
        return [""]

    def _column(self, key: str) -> Any:
        return self._pool_and_rows()[1]

    def _reallocate(self, cells: Sequence[Cell]) -> None:
        extent = span(cell.link.layout() for cell in cells)
        pool, numbers = np.empty(len(extent), dtype=object), torch.arange(len(extent), device="cpu")
        views = [strided(numbers, cell.link.layout(), extent.start) for cell in cells]
        for cell, rows in zip(cells, views, strict=True):
            pool[rows.reshape(-1).numpy()] = cell.node._objects()
            if rows.numel() == len(extent) and not cell.link.only_reads:
                break
        for cell, rows in zip(cells, views, strict=True):
            cell.node._shared, cell.node._pool, cell.node._rows = None, pool, rows

    def _blank(self, function: str, path: Path) -> Any:
        return NonTensorData(None, self._shape) if self._pool is not None else self.clone()

    def _reduced(self, function: str, dim: Any, keepdim: bool, dtype: Any, ndim: int, path: Path) -> Any:
        if self._pool is not None:
            raise refusal(function, self, path, "it has an object for each row, so exclude it first")
        return self._new({}, reduced_shape(self._shape[:ndim], dim, keepdim)[0] + self._shape[ndim:])

    def _has_keys(self) -> bool:
        return False

    def _as_entry(self) -> Any:
        return self if self._shape else self.item()

    def _extra_state(self) -> Any:
        return _Objects(self._shared, self._pool, self._rows)

    def _set_extra_state(self, state: Any) -> None:
        self._shared, self._pool, self._rows = state.shared, state.pool, state.rows
        if state.pool is not None:  # The map may have copied the tensors beside these objects.
            numbers = state.rows.reshape(-1).numpy()
            self._pool, self._rows = state.pool[numbers], _row_numbers(state.rows.shape)

    def _saved_state(self) -> dict[str, Any]:
        if self._pool is None or self._rows is None:
            return {"shared": self._shared}
        rows = unbroadcast(self._rows)
        objects = self._pool[rows.reshape(-1).numpy()]
        identities = np.fromiter(map(id, objects), dtype=np.uint64, count=len(objects))
        _, firsts, groups = np.unique(identities, return_index=True, return_inverse=True)
        if len(firsts) == self._shape.numel():
            return {"objects": objects.tolist()}
        kept = np.sort(firsts)  # In the order of the rows, and not of addresses, which vary.
        numbers = torch.from_numpy(np.searchsorted(kept, firsts)[groups]).view(rows.shape)
        return {"objects": objects[kept].tolist(), "rows": numbers.expand(self._shape)}

    def _restore_state(self, state: dict[str, Any]) -> None:
        if "shared" in state:
            self._shared, self._pool, self._rows = state["shared"], None, None
            return
        pool, shape = _pool_of(state["objects"]), self._shape
        if "rows" in state:
            numbers = unbroadcast(state["rows"]).cpu()
            pool, shape = pool[numbers.reshape(-1).numpy()], numbers.shape
        if len(pool) != shape.numel():
            raise MismatchError(
                f"expected one object for each element of shape {tuple(shape)}, got {len(pool)}"
            )
        self._shared, self._pool, self._rows = None, pool, _row_numbers(shape).expand(self._shape)
