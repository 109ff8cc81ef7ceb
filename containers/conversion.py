"""The one way from ordinary input to tensors, for parameters, values, leaves and writes.

Ordinary input is a number, a list, or whatever NumPy takes as an array, such as a pandas Series.
"""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
from torch import Size, Tensor
from torch.compiler import is_compiling

from containers.checks import MismatchError
from containers.modes import is_readable

_PLAIN = (bool, int, float, complex)
_WIDEST = {"f": np.dtype(np.float64), "c": np.dtype(np.complex128)}


def is_array(value: Any) -> bool:
    if isinstance(value, np.ndarray):
        return True
    kind = type(value)
    is_other = isinstance(value, (Tensor, np.generic))
    return not is_other and hasattr(kind, "__array__") and hasattr(kind, "__len__")


def is_shared_table(value: Any, shape: Size) -> bool:
    """Whether it is a table, such as a DataFrame, whose rows are not those of a batch of `shape`."""
    own = tuple(getattr(value, "shape", ())) if is_array(value) and not isinstance(value, np.ndarray) else ()
    return len(own) > 1 and (not shape or own[: len(shape)] != shape)


def plain(value: Any, place: str) -> Any:
    """An array of any library, alone or in lists, as one of NumPy's that a tensor can share. The rest is kept."""
    if isinstance(value, list):
        if all(type(item) in _PLAIN for item in value):
            return value
        return [plain(item, place) for item in value]
    if is_compiling() or not is_array(value):
        return value
    if isinstance(value, np.ma.MaskedArray) and value.mask.any():
        raise MismatchError(
            f"{place}: the hidden entries of a masked array would become data; "
            "use its filled() or compressed(), and keep its mask apart"
        )
    # A copy of what is not NumPy's, or a write would change the table that a column came from.
    array = np.asarray(value) if isinstance(value, np.ndarray) else np.asarray(value).copy()
    dtype = array.dtype
    if dtype.kind not in "biufc":
        return array
    wanted = _WIDEST[dtype.kind] if dtype.char in "gG" else dtype.newbyteorder("=")
    if (
        dtype != wanted
        or not array.flags.writeable
        or any(n < 0 or n % dtype.itemsize for n in array.strides)
    ):
        return array.astype(wanted, order="C")
    return array


def as_tensor(
    value: Any,
    place: str,
    dtype: torch.dtype | None = None,
    device: torch.device | None = None,
    whole: bool = False,
) -> Tensor:
    """Numbers as a tensor, which may share an array's memory. `place` and `whole` are as for `cast_checked`."""
    value = plain(value, place)
    if is_compiling():
        return torch.as_tensor(value, dtype=dtype, device=device)
    try:
        exact, usual = _exact(value, dtype is not None and dtype.is_floating_point)
    except (TypeError, ValueError, RuntimeError, OverflowError) as error:
        kind = type(value).__name__
        raise TypeError(f"{place} must be a tensor or numbers, got a {kind} ({error})") from error
    tensor = cast_checked(exact, dtype or usual, place, whole)
    if device is None and not isinstance(_first_item(value), Tensor):
        return torch.as_tensor(tensor)  # On the default device.
    return tensor.to(device)


def _first_item(value: Any) -> Any:
    while isinstance(value, (list, tuple)) and value:
        value = value[0]
    return value


def _exact(value: Any, as_floats: bool) -> tuple[Tensor, torch.dtype]:
    """A tensor with all the digits of `value`, and the dtype that torch would give it."""
    if isinstance(value, np.generic):
        value = plain(np.asarray(value), "a number")
    if isinstance(value, np.ndarray) and value.dtype.kind == "O":
        value = value.tolist()
    if isinstance(value, (Tensor, np.ndarray)):
        tensor = value if isinstance(value, Tensor) else torch.from_numpy(value)
        return tensor, tensor.dtype
    if isinstance(value, (list, tuple)) and isinstance(_first_item(value), (Tensor, np.ndarray)):
        rows = [_exact(plain(item, "an item"), as_floats) for item in value]
        usual = rows[0][1]
        for _, other in rows:
            usual = torch.promote_types(usual, other)
        return torch.stack([row.to(rows[0][0].device) for row, _ in rows]), usual
    try:
        tensor = torch.tensor(value, device="cpu")
    except (TypeError, ValueError, RuntimeError, OverflowError):
        if not as_floats:
            raise
        return torch.tensor(value, dtype=torch.float64, device="cpu"), torch.float64  # A Fraction, or 10**30.
    if tensor.is_floating_point() and tensor.dtype is not torch.float64:
        return torch.tensor(value, dtype=torch.float64, device="cpu"), tensor.dtype
    return tensor, tensor.dtype


def cast_checked(tensor: Tensor, dtype: torch.dtype, place: str, whole: bool = False) -> Tensor:
    """Cast, and refuse a number that would overflow or wrap around, or with `whole` a count that would be rounded."""
    if tensor.dtype is dtype:
        return tensor
    if tensor.is_complex() and not dtype.is_complex:
        raise TypeError(f"{place} must be real, got {tensor.dtype}")
    cast = tensor.to(dtype)
    if dtype is torch.bool or dtype.is_complex or not is_readable(tensor) or not tensor.is_cpu:
        return cast
    given, kept = tensor.detach().double(), cast.detach().double()
    if not dtype.is_floating_point:
        lost = kept != given
    else:
        lost = kept.isinf() & given.isfinite()
        if whole:
            lost |= (kept != given) & (given == given.floor())
    if lost.any():
        number = tensor.detach().reshape(-1)[int(lost.reshape(-1).nonzero()[0])].item()
        raise MismatchError(f"{place}: {dtype} cannot hold {number}; use a wider dtype")
    return cast
