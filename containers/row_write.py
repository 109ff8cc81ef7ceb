"""A write to some rows: every leaf is checked first, and only then is any changed."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.compiler import is_compiling

from containers.checks import MismatchError, Path, describe
from containers.node import Node, check_alike
from containers.row_index import RowIndex
from containers.shape_ops import ShapeOps
from containers.views import is_broadcast, views_of_fresh_rows


def _has_address() -> bool:
    return not is_compiling() and not torch._C._are_functorch_transforms_active()


def _check_writable(leaf: Tensor, value: Any, path: Path) -> None:
    if leaf.is_inference() and not torch.is_inference_mode_enabled():
        raise RuntimeError(f"{describe(path)} was made in inference mode and cannot be written outside it")
    if torch.is_grad_enabled() and (leaf.requires_grad or getattr(value, "requires_grad", False)):
        base = leaf._base
        if leaf.requires_grad and (leaf if base is None else base).is_leaf:
            raise RuntimeError(
                f"{describe(path)} is a leaf that requires grad, or a view of one; write under torch.no_grad()"
            )
        autograd = torch._C._autograd
        if base is not None and autograd._get_creation_meta(leaf) != autograd.CreationMeta.DEFAULT:
            raise RuntimeError(f"{describe(path)} is a view that autograd forbids writing to; clone it first")


class RowWrite:
    def __init__(self, index: Any, whole: Node) -> None:
        self.whole = whole
        self.rows = RowIndex(index, whole._shape)
        self.ndim = len(whole._shape)
        self.source_ndim = 0
        self._tensor_steps: list[tuple[Node, str, Tensor, Any]] = []
        self._other_steps: list[Callable[[], object]] = []
        self._addresses: set[int] = set()

    def fit(self, source: Any) -> Any:
        """Check that `source` broadcasts to the rows, and drop its surplus leading dimensions of size 1."""
        if not isinstance(source, ShapeOps):
            if not isinstance(source, (bool, int, float, complex, np.number, np.bool_)):
                raise TypeError(f"rows take a container like this one, got a {type(source).__name__}")
            return source.item() if isinstance(source, np.generic) else source
        target, given = self.rows.shape, source.shape
        surplus = max(len(given) - len(target), 0)
        if given != target and (
            any(length != 1 for length in given[:surplus])
            or any(n != 1 and n != m for n, m in zip(given[::-1], target[::-1], strict=False))
        ):
            raise MismatchError(f"cannot write batch shape {tuple(given)} to rows of shape {tuple(target)}")
        self.source_ndim = len(given) - surplus
        return source._reshape(given[surplus:]) if surplus else source

    def add_step(self, step: Callable[[], object]) -> None:
        """Add a change that cannot fail. It runs before any tensor is written."""
        self._other_steps.append(step)

    def add_tensor(self, owner: Node, key: str, leaf: Tensor, value: Any, path: Path) -> None:
        if isinstance(value, (Tensor, Node)):
            check_alike(leaf, self.ndim, value, self.source_ndim, path)
        value = self._converted(value, leaf, path)
        if views := self._rows_for_parents(owner, key, leaf):
            leaf = views.pop()[1]
            self.add_step(lambda: [parent._data.update({key: rows}) for parent, rows in views])
        elif is_broadcast(leaf) or self._seen_before(leaf):
            leaf = leaf.clone(memory_format=torch.contiguous_format)
        if not is_compiling():
            _check_writable(leaf, value, path)
        self._tensor_steps.append((owner, key, leaf, value))

    def _rows_for_parents(self, owner: Node, key: str, leaf: Tensor) -> list[tuple[Node, Tensor]]:
        if not _has_address():
            return []

        def lacks_rows(parent: Node) -> bool:
            theirs = parent._data.get(key)
            if theirs is None:  # A default, which neither stores.
                return key not in owner._data
            return isinstance(theirs, Tensor) and is_broadcast(theirs)

        def fresh(parent: Any) -> Tensor:
            rows: Tensor = parent._data[key] if key in parent._data else parent._stored_form(key)
            return rows.clone(memory_format=torch.contiguous_format)

        views = views_of_fresh_rows(owner, self.whole, lacks_rows, fresh)
        # The view may have been given another leaf since it was taken.
        return views if views and (leaf.is_meta or torch.equal(views[-1][1], leaf)) else []

    def _seen_before(self, leaf: Tensor) -> bool:
        """Whether another key holds the same memory, as in `Beta(c, c)`, so one write would undo the other."""
        address = leaf.data_ptr() if _has_address() else 0
        seen = address in self._addresses
        if address:
            self._addresses.add(address)
        return seen

    @staticmethod
    def _converted(value: Any, leaf: Tensor, path: Path) -> Tensor:
        try:
            if not isinstance(value, Tensor):
                if isinstance(value, float) and not (leaf.is_floating_point() or leaf.is_complex()):
                    if not value.is_integer():
                        raise RuntimeError(f"{leaf.dtype} cannot hold {value}")
                    value = int(value)
                return leaf.new_full((), value)
            if value.dtype != leaf.dtype:
                fractional = value.is_floating_point() or value.is_complex()
                if fractional and not torch.can_cast(value.dtype, leaf.dtype):
                    raise RuntimeError(f"expected dtype {leaf.dtype}, got {value.dtype}; cast it first")
            elif value.device == leaf.device:
                return value
            return value.to(leaf.device, leaf.dtype)
        except (RuntimeError, OverflowError) as error:
            raise MismatchError(f"{describe(path)}: {error}") from None

    def commit(self) -> None:
        steps, rows = self._tensor_steps, self.rows
        written = {leaf.untyped_storage().data_ptr() for _, _, leaf, _ in steps} if _has_address() else None

        def snapshot(tensor: Any) -> Any:
            # In `c[1:] = c[:-1]` and `c[c["done"]] = 0`, the write would change what it is reading.
            if isinstance(tensor, Tensor) and (
                written is None or tensor.untyped_storage().data_ptr() in written
            ):
                return tensor.clone()
            return tensor

        rows.parts = tuple(snapshot(part) for part in rows.parts)
        values = [snapshot(value) for _, _, _, value in steps]
        for step in self._other_steps:
            step()
        for (owner, key, leaf, _), value in zip(steps, values, strict=True):
            leaf[rows.for_leaf(leaf)] = value
            if owner._data.get(key) is not leaf:
                owner._data[key] = leaf
