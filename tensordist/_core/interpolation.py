"""`torch.lerp` of two distributions, which is that of their parameters."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from containers import MismatchError, Path, check_alike, describe, is_readable, lerp_leaf


def interpolated(start: Any, end: Any, weight: Any, ndim: int, path: Path) -> Any:
    """Not every family is convex in its parameters, so the result is validated whatever `validate_args` says."""
    name = f"torch.lerp of a {type(start).__name__}" + (f" at {describe(path)}" if path else "")
    check_alike(start, ndim, end, ndim, path)
    if isinstance(weight, Tensor) and weight.ndim > ndim:
        raise MismatchError(f"{name} takes one weight for each row, got shape {tuple(weight.shape)}")

    def between(leaves: list[Tensor]) -> Tensor:
        first, second = leaves
        if first.shape != second.shape:
            raise RuntimeError("the leaves differ in shape")
        if not first.is_floating_point():
            if is_readable(first) and not torch.equal(first, second):
                raise RuntimeError(f"{name} needs it equal on both sides, as it is not floating")
            return first.clone()
        # An absent bound or class is infinite, and stays so wherever its side has any weight.
        moved = lerp_leaf(
            first.masked_fill(first.isinf(), 0), second.masked_fill(second.isinf(), 0), weight, ndim
        )
        share = lerp_leaf(torch.zeros_like(first), torch.ones_like(first), weight, ndim).detach()
        for end, part in ((first, 1 - share), (second, share)):
            moved = moved + torch.where(end.isinf() & (part != 0), end.detach() * part, 0.0)
        return torch.where(first.isinf() & (first == second), first, moved)

    new = start._join(between, (start, end), start._shape[:ndim], ndim, path)
    try:
        for node in new._nodes():
            if hasattr(node, "_check_values") and node._data and is_readable(node._reference()):
                node._check_values()
    except ValueError as error:
        raise ValueError(f"{name} gives no valid one: {error}") from None
    return new
