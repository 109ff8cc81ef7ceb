"""Valid parameters for the rows that padding adds to a distribution."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor
from torch.distributions import constraints

from containers import Fill, Path, describe, is_readable, padding_row
from tensordist._core.support import interior_point

FIRST_ROW: Any = object()  # As the `pad` of a component: only a real row is known to suit the other leaves.


def valid_row(d: Any, ndim: int, fill: Fill, path: Path, copy: bool = False) -> Any:
    """A row like those in the first `ndim` dimensions of `d`, through which no gradient flows.

    It is the family's standard member, whose support holds the usual pad value 0 if any member's does. Where
    that is not known to be valid, it is a `copy` of the first row.
    """
    has_rows = d._shape[:ndim].numel() > 0
    copy = has_rows and (copy or any(d._declaration(key).pad is FIRST_ROW for key in d._data))
    fills, data = fill.by_key(d, path), {}
    for name, leaf in d._data.items():
        if hasattr(leaf, "_declared"):
            data[name] = valid_row(leaf, ndim, fills[name], (*path, name), copy)
        elif fills[name].named or not isinstance(leaf, Tensor):
            data[name] = padding_row(leaf, ndim, fills[name], (*path, name))
        elif copy:
            data[name] = leaf.detach()[(0,) * ndim]
        else:
            value = torch.as_tensor(_standard(d, name, leaf), dtype=leaf.dtype, device=leaf.device)
            data[name] = value.expand(leaf.shape[ndim:])
    row = d._new(data, d._shape[ndim:])
    if row._holds_tensors() and is_readable(row._reference()):
        try:
            row._check_values()
        except ValueError as error:
            if has_rows and not copy:
                return valid_row(d, ndim, fill, path, copy=True)
            if d._validate_args or not copy or any(own.named for own in fills.values()):
                raise ValueError(
                    f"{describe(path)}: the padded rows would be invalid ({error}); "
                    f"give valid pad values for {list(d._data)} in a dict"
                ) from None
    return row


def _standard(d: Any, name: str, leaf: Tensor) -> Any:
    declaration = d._declaration(name)
    if declaration.pad is not None:
        return declaration.pad(d) if callable(declaration.pad) else declaration.pad
    if isinstance(declaration.default, (int, float)):
        return declaration.default
    if declaration.floor is not None:
        return _standard(d, declaration.floor, leaf) + 1
    constraint = declaration.required_of(d) or declaration.constraint
    if type(constraint) is type(constraints.dependent):  # `is_dependent` does not compile.
        return 0
    return interior_point(constraint, leaf)
