"""Leafwise arithmetic, for containers of plain data."""

from __future__ import annotations

import builtins
import operator
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Size, Tensor
from typing_extensions import Self

from containers.checks import MismatchError, Path, describe
from containers.container import TensorContainer
from containers.conversion import as_tensor, is_array
from containers.entries import as_source
from containers.functions import FUNCTIONS
from containers.node import Node, key_mismatch, stand_in
from containers.non_tensor import NonTensorData


def _lined_up(operand: Any, leaf: Tensor, ndim: int) -> Any:
    """A tensor's first `ndim` dimensions meet the batch, and the rest broadcast against the leaf's event."""
    if not isinstance(operand, Tensor) or operand.ndim == 0:
        return operand
    split = min(operand.ndim, ndim)
    gap = (leaf.ndim - ndim) - (operand.ndim - split)
    return operand.reshape(operand.shape[:split] + (1,) * gap + operand.shape[split:]) if gap > 0 else operand


class Arithmetic(TensorContainer):
    """The other operand is a number, a like container, or a tensor, whose leading dimensions are batch."""

    __slots__ = ()

    def _takes_numbers(self) -> bool:
        return True

    def _as_source(self, value: Any, shape: Size) -> Any:
        return as_source(self, value, shape, len(self._shape)) if isinstance(value, Mapping) else value

    def _compute(self, fn: Callable[..., Tensor], *operands: Any) -> Self:
        return _computed(self, fn, *operands)  # type: ignore[no-any-return]

    def add(self, other: Any, *, alpha: Any = 1) -> Self:
        return self._compute(lambda a, b: torch.add(a, b, alpha=alpha), other)

    def sub(self, other: Any, *, alpha: Any = 1) -> Self:
        return self._compute(lambda a, b: torch.sub(a, b, alpha=alpha), other)

    def mul(self, other: Any) -> Self:
        return self._compute(operator.mul, other)

    def div(self, other: Any, *, rounding_mode: str | None = None) -> Self:
        return self._compute(lambda a, b: torch.div(a, b, rounding_mode=rounding_mode), other)

    def pow(self, exponent: Any) -> Self:
        return self._compute(operator.pow, exponent)

    def clamp(self, min: Any = None, max: Any = None) -> Self:
        if min is None and max is None:
            raise TypeError("clamp needs min, max or both")
        raised = self if min is None else self._compute(torch.clamp_min, min)
        return raised if max is None else raised._compute(torch.clamp_max, max)

    def abs(self) -> Self:
        return self._compute(torch.abs)

    def neg(self) -> Self:
        return self._compute(torch.neg)

    def sqrt(self) -> Self:
        return self._compute(torch.sqrt)

    def log(self) -> Self:
        return self._compute(torch.log)

    def long(self) -> Self:
        return self.to(torch.int64)

    def int(self) -> Self:
        return self.to(torch.int32)

    def __add__(self, other: Any) -> Self:
        return self._compute(operator.add, other)

    def __sub__(self, other: Any) -> Self:
        return self._compute(operator.sub, other)

    def __truediv__(self, other: Any) -> Self:
        return self._compute(operator.truediv, other)

    def __rsub__(self, other: Any) -> Self:
        return self._compute(lambda a, b: b - a, other)

    def __rtruediv__(self, other: Any) -> Self:
        return self._compute(lambda a, b: b / a, other)

    def __rpow__(self, other: Any) -> Self:
        return self._compute(lambda a, b: b**a, other)

    __radd__ = __add__
    __mul__ = __rmul__ = mul
    __pow__ = pow
    __abs__ = abs
    __neg__ = neg


def _computed(node: Node, fn: Callable[..., Tensor], *operands: Any) -> Any:
    operands = tuple(as_tensor(x, "the operand") if is_array(x) else x for x in operands)
    shape = node._shape
    for operand in operands:
        if isinstance(operand, (Node, Tensor)):
            batch = operand.shape[: len(node._shape)] if isinstance(operand, Tensor) else operand.shape
            if batch != shape:
                shape = torch.broadcast_tensors(stand_in(shape), stand_in(batch))[0].shape
    subject, *rest = (
        x.expand(shape) if isinstance(x, TensorContainer) and x.shape != shape else x
        for x in (node, *operands)
    )
    return _leafwise(subject, fn, rest, len(shape), ())


def _lerp(start: Tensor, end: Any, weight: Any) -> Tensor:
    return torch.lerp(start, end, weight.to(start.dtype) if isinstance(weight, Tensor) else weight)


def lerp_leaf(start: Tensor, end: Tensor, weight: Any, ndim: builtins.int) -> Tensor:
    return _lerp(start, end, _lined_up(weight, start, ndim))


FUNCTIONS[torch.lerp] = lambda input, end, weight: _computed(input, _lerp, end, weight)


def _leafwise(
    node: Any, fn: Callable[..., Tensor], operands: list[Any], ndim: builtins.int, path: Path
) -> Any:
    if isinstance(node, NonTensorData):
        return node.clone()
    if not isinstance(node, Arithmetic):
        if fn is _lerp:
            return node._interpolated(*operands, ndim, path)
        raise TypeError(f"{describe(path)}: a {type(node).__name__} has no arithmetic; exclude it first")
    for operand in operands:
        if isinstance(operand, Node):
            if not isinstance(operand, Arithmetic):
                raise TypeError(f"{describe(path)}: a {type(operand).__name__} has no arithmetic")
            if operand._data.keys() != node._data.keys():
                raise key_mismatch(list(node._data), list(operand._data), path)
    data = {}
    for key, leaf in node._data.items():
        place, matches = (*path, key), [x._data[key] if isinstance(x, Node) else x for x in operands]
        if not isinstance(leaf, Tensor):
            data[key] = _leafwise(leaf, fn, matches, ndim, place)
            continue
        try:
            rank = max([leaf.ndim, *(x.ndim for x in matches if isinstance(x, Tensor))])
            leaf = leaf.reshape(leaf.shape[:ndim] + (1,) * (rank - leaf.ndim) + leaf.shape[ndim:])
            data[key] = fn(leaf, *(_lined_up(x, leaf, ndim) for x in matches))
        except (RuntimeError, TypeError) as error:
            raise MismatchError(f"{describe(place)}: {error}") from error
    return node._new(data, node._shape)
