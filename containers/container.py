"""The base class of every container, with the operations that leave rows where they are."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils.data._utils.collate import default_collate_fn_map
from typing_extensions import Self

from containers import joining, pytree
from containers.applying import LeafFn, applied
from containers.as_dataclass import teach_constructor
from containers.batch_ops import BatchOps
from containers.checks import DeviceLike, Path, as_device, describe, unsafe_construction
from containers.display import tree_repr, values_repr
from containers.functions import FUNCTIONS, refusal
from containers.html import tree_html
from containers.new_names import give_way_to_mixins
from containers.node import Node
from containers.relayout import is_contiguous, relaid
from containers.row_write import share_rows
from containers.storable import Storable

_SAME_FORMAT = (None, torch.preserve_format)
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


class TensorContainer(BatchOps, Storable):
    """A tree of tensors whose shapes all start with one batch `shape`.

    Any batch operation moves its rows exactly as it moves the elements of a tensor of that shape, and
    fails where that tensor would. Subclass `TensorDict`, `TensorDataClass` or `TensorDistribution`.
    """

    __slots__ = ()
    __array_ufunc__ = None  # Or NumPy would unpack the rows in `array * container`.
    _shows_values = False  # Whether `repr` has the values of small leaves.

    unsafe_construction = staticmethod(unsafe_construction)

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        pytree.register(cls)
        give_way_to_mixins(cls)
        teach_constructor(cls)

    _pytree_flatten = pytree.flatten
    _pytree_unflatten: Any = classmethod(pytree.unflatten)
    _context_to_text: Any = classmethod(pytree.context_to_text)

    @classmethod
    def _context_from_text(cls, text: str) -> Any:
        return pytree.context_from_text(cls, text)

    @classmethod
    def __torch_function__(
        cls, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        options = dict(kwargs) if kwargs else {}
        if "axis" in options:
            options["dim"] = options.pop("axis")
        if "keepdims" in options:
            options["keepdim"] = options.pop("keepdims")
        if func in _JOINS:
            return _JOINS[func](*args, **options)
        subject = args[0] if args else options.pop("input", None)
        if func in FUNCTIONS and isinstance(subject, TensorContainer):
            return FUNCTIONS[func](subject, *args[1:], **options)
        if func in _METHODS and isinstance(subject, TensorContainer) and hasattr(subject, _METHODS[func]):
            return getattr(subject, _METHODS[func])(*args[1:], **options)
        if any(not issubclass(kind, (TensorContainer, Tensor)) for kind in types):
            return NotImplemented  # Another library may know what to do.
        raise TypeError(
            f"{getattr(func, '__name__', func)}() is not defined for a {cls.__name__}, which has many tensors in "
            "each row; call it on a leaf, or on each leaf with apply()"
        )

    # For the function forms, where a container is not plain data.

    def _blank(self, function: str, path: Path) -> Any:
        """What `zeros_like` or one of its kin gives."""
        raise refusal(function, self, path, "exclude it first")

    def _reduced(self, function: str, dim: Any, keepdim: bool, dtype: Any, ndim: int, path: Path) -> Any:
        raise refusal(function, self, path, "exclude it first, or reduce what it computes")

    def _interpolated(self, end: Any, weight: Any, ndim: int, path: Path) -> Any:
        raise refusal("lerp", self, path, "exclude it first")

    def where(self, condition: torch.Tensor, other: Any) -> Any:
        """Keep the rows where `condition` holds, and take the rest from `other`."""
        return joining.where(condition, self, other)

    def __getitems__(self, indices: Sequence[Any]) -> Self:
        """A whole batch by one indexing operation. To a `collate_fn` it is also the sequence of its rows."""
        if any(isinstance(index, (tuple, list, slice)) or getattr(index, "ndim", 0) for index in indices):
            return joining.stack([self[index] for index in indices])  # The sampler gives windows, not rows.
        return self[torch.as_tensor(indices, device="cpu")]

    def apply(self, fn: LeafFn, *others: Any) -> Self:
        """Replace each tensor by `fn(tensor, *leaves of others at its key)`, keeping the batch shape.

        Objects pass through untouched, unless one of `others` has a tensor at their key.

        >>> x = tensordist.TensorDict({"u": torch.ones(2), "v": {"w": torch.ones(2)}}, shape=(2,))
        >>> rules = tensordist.TensorDict({"u": torch.add, "v": {"w": torch.mul}})
        >>> x.apply(lambda a, f, b: f(a, b), rules, x)["u"]
        tensor([2., 2.])
        """
        return self._apply(lambda _, *leaves: fn(*leaves), others, (), keep_shape=True)

    def named_apply(self, fn: LeafFn, *others: Any) -> Self:
        """As `apply`, with the key first: a string, or a tuple of strings for a nested leaf."""
        return self._apply(
            lambda path, *leaves: fn(path[0] if len(path) == 1 else path, *leaves),
            others,
            (),
            keep_shape=True,
        )

    @staticmethod
    def _tree_map(fn: LeafFn, tree: Any, *rest: Any) -> Any:
        """As `apply`, but the batch shape follows the results, as it does in a pytree map."""
        return tree._apply(lambda _, *leaves: fn(*leaves), rest, (), keep_shape=False)

    def _apply(self, fn: LeafFn, others: Sequence[Any], path: Path, keep_shape: bool) -> Self:
        return applied(self, fn, others, path, keep_shape)  # type: ignore[no-any-return]

    def _convert(self, value: Any, path: Path) -> Any:
        """Make a leaf of what a user gave."""
        if not isinstance(value, (Tensor, Node)):
            raise TypeError(
                f"{describe(path)}: expected a tensor or a container, got a {type(value).__name__}"
            )
        return value

    def to(
        self,
        *targets: DeviceLike | torch.dtype | Tensor | None,
        device: DeviceLike | None = None,
        dtype: torch.dtype | None = None,
        **options: Any,
    ) -> Self:
        """Move or cast every tensor. A cast to a floating type leaves integer and bool tensors alone."""
        for target in targets:
            if isinstance(target, Tensor):
                device, dtype = target.device, target.dtype
            elif isinstance(target, torch.dtype):
                dtype = target
            elif isinstance(target, bool):
                options["copy" if "non_blocking" in options else "non_blocking"] = target
            elif target is not None:
                device = target
        place = None if device is None else as_device(device)
        floats_only = dtype is not None and dtype.is_floating_point
        always = bool(options) and (options.get("copy") or options.get("memory_format") not in _SAME_FORMAT)

        def changes(leaf: Tensor) -> bool:
            is_cast = (
                dtype is not None
                and leaf.dtype is not dtype
                and (not floats_only or leaf.is_floating_point())
            )
            return is_cast or always or (place is not None and leaf.device != place)

        def convert(leaf: Tensor) -> Tensor:
            if not changes(leaf):
                return leaf
            skip = floats_only and not leaf.is_floating_point()
            return leaf.to(place, None if skip else dtype, **options)

        if dtype is not None and not floats_only:
            self._check_castable(dtype)
        if always or self._any_tensor(changes):
            new = self._cast(convert, place)
            new._part_from(self)
            if options.get("copy"):
                for node in new._nodes():
                    node._clone_shared()
            return new
        return self._alias(convert, place)

    def _check_castable(self, dtype: torch.dtype) -> None:
        """Refuse a type that is not floating if any part, such as a distribution, needs one."""
        for leaf in self._data.values():
            if isinstance(leaf, TensorContainer):
                leaf._check_castable(dtype)

    def cpu(self) -> Self:
        return self.to("cpu")

    def cuda(self, device: DeviceLike | None = None, non_blocking: bool = False) -> Self:
        place = torch.empty(0).cuda(device).device
        return self.to(place, non_blocking=non_blocking)

    def detach(self) -> Self:
        return self._alias(Tensor.detach, None, detached=True)

    def clone(self, *, memory_format: torch.memory_format = torch.preserve_format) -> Self:
        """A container with its own copy of every tensor."""
        new = self._move(lambda leaf: leaf.clone(memory_format=memory_format), self._shape, len(self._shape))
        for node in new._nodes():
            node._clone_shared()
        return new

    def copy(self) -> Self:
        """A new tree around the same tensors."""
        return self._alias(lambda leaf: leaf)

    def __copy__(self) -> Self:
        return self.copy()

    def contiguous(self) -> Self:
        return relaid(self, lambda leaf: leaf.contiguous(), self._shape, is_contiguous)

    def pin_memory(self) -> Self:
        new = self._cast(lambda leaf: (leaf.clone() if leaf.is_pinned() else leaf).contiguous().pin_memory())
        for node in new._nodes():
            node._copy_objects()
        return new

    def share_memory_(self) -> Self:
        """Move every tensor to shared memory. A broadcast one gets its own rows, so that writes stay shared."""
        share_rows(self)
        for _, tensor in self._tensors():
            tensor.share_memory_()
        return self

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        """Set `requires_grad` on every floating tensor."""
        for _, tensor in self._tensors():
            if tensor.is_floating_point() or tensor.is_complex():
                tensor.requires_grad_(requires_grad)
        return self

    def double(self) -> Self:
        return self.to(torch.float64)

    def half(self) -> Self:
        return self.to(torch.float16)

    def bfloat16(self) -> Self:
        return self.to(torch.bfloat16)

    def float(self) -> Self:
        return self.to(torch.float32)

    def __repr__(self) -> str:
        return values_repr(self) if self._shows_values else tree_repr(self)

    def _repr_html_(self) -> str:
        return tree_html(self, TensorContainer.__repr__)


def _collate(samples: Any, *, collate_fn_map: Any = None) -> Any:
    return samples if isinstance(samples, TensorContainer) else joining.stack(samples)


default_collate_fn_map[TensorContainer] = _collate
