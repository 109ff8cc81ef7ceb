"""What buffer code asks of `torch`, as function forms alone, so that no field or parameter loses its name."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Size, Tensor

from containers.checks import MismatchError, Path, describe
from containers.node import Node, stand_in


def _each_leaf(
    node: Any, name: str, fn: Callable[[Tensor], Tensor], other: Any, shape: Size, ndim: int, path: Path
) -> Any:
    """`fn` of each tensor of plain data, and `other(node, path)` of the nodes that are none."""
    if not node._takes_numbers():
        return other(node, path)
    data = {}
    for key, leaf in node._data.items():
        if not isinstance(leaf, Tensor):
            data[key] = _each_leaf(leaf, name, fn, other, shape, ndim, (*path, key))
            continue
        try:
            data[key] = fn(leaf)
        except RuntimeError as error:
            raise MismatchError(f"torch.{name} of {describe((*path, key))}: {error}") from error
    return node._new(data, shape + node._shape[ndim:])


def refusal(name: str, node: Node, path: Path, advice: str) -> TypeError:
    place = f"{describe(path)}: " if path else ""
    return TypeError(f"{place}torch.{name} is not defined for a {type(node).__name__}; {advice}")


def _like(name: str) -> Callable[..., Any]:
    def make(
        input: Any,
        *value: Any,
        dtype: Any = None,
        device: Any = None,
        requires_grad: bool = False,
        **options: Any,
    ) -> Any:
        def fresh(leaf: Tensor) -> Any:
            is_kept = dtype is None or (dtype.is_floating_point and not leaf.is_floating_point())
            return getattr(torch, name)(
                leaf, *value, dtype=None if is_kept else dtype, device=device, **options
            )

        def other(node: Any, path: Path) -> Any:
            return node._blank(name, path).to(device=device, dtype=dtype)

        new = _each_leaf(input, name, fresh, other, Size(), 0, ())
        if device is not None:
            new = new._cast(lambda leaf: leaf, torch.empty(0, device=device).device)
        return new.requires_grad_() if requires_grad else new

    return make


def _reduction(name: str) -> Callable[..., Any]:
    def reduce(
        input: Any, dim: int | Sequence[int] | None = None, keepdim: bool = False, *, dtype: Any = None
    ) -> Any:
        ndim = input.ndim
        if not input._takes_numbers():
            return input._reduced(name, dim, keepdim, dtype, ndim, ())
        shape, axes = reduced_shape(input._shape, dim, keepdim)

        def fn(leaf: Tensor) -> Any:
            if name == "mean" and dtype is None and not (leaf.is_floating_point() or leaf.is_complex()):
                leaf = leaf.to(torch.get_default_dtype())
            if not axes:  # torch would take that for all dimensions.
                return getattr(torch, name)(leaf[None], 0, dtype=dtype)
            return getattr(torch, name)(leaf, axes, keepdim, dtype=dtype)

        def other(node: Any, path: Path) -> Any:
            return node._reduced(name, axes, keepdim, dtype, ndim, path)

        return _each_leaf(input, name, fn, other, shape, ndim, ())

    return reduce


def reduced_shape(shape: Size, dim: int | Sequence[int] | None, keepdim: bool) -> tuple[Size, list[int]]:
    """The shape after a reduction, and its dimensions counted from the left. Bad ones fail as for a tensor."""
    stand_in(Size([1] * len(shape))).sum(dim)  # type: ignore[arg-type]
    dims = [dim] if isinstance(dim, int) else dim or range(len(shape))
    axes = [axis % len(shape) for axis in dims] if shape else []
    return Size([1 if i in axes else n for i, n in enumerate(shape) if keepdim or i not in axes]), axes


def repeat_interleave(
    input: Any, repeats: Tensor | int, dim: int | None = None, *, output_size: int | None = None
) -> Any:
    if dim is None:
        input, dim = input.flatten(), 0
    rows = stand_in(input._shape, repeats.device if isinstance(repeats, Tensor) else "cpu")
    shape, axis = rows.repeat_interleave(repeats, dim, output_size=output_size).shape, input._axis(dim)

    def repeat(leaf: Tensor) -> Tensor:
        counts = repeats.to(leaf.device) if isinstance(repeats, Tensor) else repeats
        return leaf.repeat_interleave(counts, axis, output_size=shape[axis])

    return input._move(repeat, shape, len(shape))


FUNCTIONS: dict[Any, Callable[..., Any]] = {
    **{getattr(torch, name): _like(name) for name in ("zeros_like", "ones_like", "full_like", "empty_like")},
    **{getattr(torch, name): _reduction(name) for name in ("sum", "mean")},
    torch.repeat_interleave: repeat_interleave,
}
