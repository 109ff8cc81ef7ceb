"""Valid parameters for the rows that padding adds to a distribution."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor
from torch.distributions import constraints

from containers import Fill, Path, describe, padding_row
from tensordist._core.support import interior_point


def valid_row(d: Any, ndim: int, fill: Fill, path: Path, copy: bool = False) -> Any:
    """A row like those in the first `ndim` dimensions of `d`, through which no gradient flows.

    It is the family's standard member, whose support holds the usual pad value 0 if any member's does. Where
    that is not known to be valid, it is a `copy` of the first row.
    """
    has_rows = d._shape[:ndim].numel() > 0
    # A transform's domain may hold the support of the given base and not that of the standard one.
    copy = has_rows and (copy or "transforms" in d._static)
    fills, data = fill.by_key(d, path), {}
    for name, leaf in d._data.items():
        if hasattr(leaf, "_declared"):
            data[name] = valid_row(leaf, ndim, fills[name], (*path, name), copy)
        elif fills[name].named or not isinstance(leaf, Tensor):
            data[name] = padding_row(leaf, ndim, fills[name], (*path, name))
        elif copy:
            data[name] = leaf.detach()[(0,) * ndim]
        else:
            value = _standard(d, name, leaf)
            data[name] = torch.as_tensor(value, dtype=leaf.dtype, device=leaf.device).expand(
                leaf.shape[ndim:]
            )
    row = d._new(data, d._shape[ndim:])
    if d._declared and row._readable():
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
    declaration = d._declared.get(name)
    if declaration is None:  # A transform's parameter, stored under a key such as "0.scale".
        return 1 if name.endswith((".scale", ".exponent")) else 0
    if isinstance(declaration.default, (int, float)):
        return declaration.default
    # These three must meet a condition that their constraint does not state.
    if name == "high":
        return 1
    if name == "bins" and declaration.event_rank:
        return torch.linspace(-1, 1, leaf.shape[-1], device=leaf.device)
    if name == "df":
        return 2 + max([0, *(x.shape[-1] for key, x in d._data.items() if d._declared[key].event_rank)])
    if type(declaration.constraint) is type(constraints.dependent):  # `is_dependent` does not compile.
        return 0
    return interior_point(declaration.constraint, leaf)
