"""The base class of every container, put together from its groups of operations."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from typing import Any, TypeVar

import torch

from containers import joining
from containers.applying import Applying
from containers.batching import Batching
from containers.casting import Casting
from containers.checks import unsafe_construction
from containers.display import tree_repr
from containers.html import tree_html
from containers.pytree import PytreeNode

T = TypeVar("T", bound=type)

_JOINS: dict[Any, Callable[..., Any]] = {
    torch.stack: joining.stack,
    torch.cat: joining.cat,
    torch.concat: joining.cat,
    torch.where: joining.where,
}
_METHODS = {
    getattr(torch, name): name
    for name in (
        *("reshape", "flatten", "unflatten", "permute", "transpose", "t", "movedim", "squeeze", "unsqueeze"),
        *("narrow", "index_select", "gather", "unbind", "split", "chunk", "flip", "roll"),
        *("clone", "detach", "numel"),
        *("abs", "neg", "sqrt", "log", "clamp", "add", "sub", "mul", "div", "pow"),
    )
} | {torch.moveaxis: "movedim", torch.swapaxes: "transpose", torch.broadcast_to: "expand"}


class TensorContainer(Batching, Casting, Applying, PytreeNode):
    """A tree of tensors whose shapes all start with one batch `shape`.

    Any batch operation moves its rows exactly as it moves the elements of a tensor of that shape, and
    fails where that tensor would. Subclass `TensorDict`, `TensorDataClass` or `TensorDistribution`.
    """

    __slots__ = ()
    __array_ufunc__ = None  # Or NumPy would unpack the rows in `array * container`.

    unsafe_construction = staticmethod(unsafe_construction)

    @classmethod
    def __torch_function__(
        cls, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        options = dict(kwargs) if kwargs else {}
        if "axis" in options:
            options["dim"] = options.pop("axis")
        if func in _JOINS:
            return _JOINS[func](*args, **options)
        subject = args[0] if args else options.pop("input", None)
        if func in _METHODS and isinstance(subject, TensorContainer) and hasattr(subject, _METHODS[func]):
            return getattr(subject, _METHODS[func])(*args[1:], **options)
        return NotImplemented

    def where(self, condition: torch.Tensor, other: Any) -> Any:
        """Keep the rows where `condition` holds, and take the rest from `other`."""
        return joining.where(condition, self, other)

    def __repr__(self) -> str:
        return tree_repr(self)

    def _repr_html_(self) -> str:
        return tree_html(self, TensorContainer.__repr__)


@dataclasses.dataclass
class _Leaves:
    _data: dict[str, Any]


def expose_to_ddp(cls: T) -> T:
    """Let DistributedDataParallel find the tensors: it looks only in lists, tuples, dicts and dataclasses."""
    for name in ("__dataclass_fields__", "__dataclass_params__"):
        setattr(cls, name, getattr(_Leaves, name))
    return cls
