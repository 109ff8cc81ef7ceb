"""Turning constructor arguments into tensors of one dtype, device and batch shape."""

from __future__ import annotations

import math
from typing import Any, TypeVar, cast

import torch
from torch import Size, Tensor
from torch.distributions import constraints

from containers import MismatchError, Node, as_tensor, checks_enabled, is_array, unbroadcast
from tensordist._core.declarations import Declaration
from tensordist._kernels.devices import moved

Placed = TypeVar("Placed", bound=Tensor | Node)

_COUNTS = (type(constraints.nonnegative_integer), constraints.integer_interval)


def assemble(
    family: str, declared: dict[str, Declaration], values: dict[str, Any], device: torch.device | None
) -> Size:
    """Convert and broadcast `values` in place, and return their batch shape."""
    shape, dtype, place = None, None, device
    uniform = aligned = True
    for name, value in values.items():
        declaration = declared[name]
        if not isinstance(value, Tensor) or declaration.convert is not None:
            uniform = False
            break
        if place is None:
            place = value.device
        elif value.device != place:
            uniform = False
        if declaration.floating:
            if dtype is None:
                dtype = value.dtype
            elif value.dtype is not dtype or not declaration.half_precision:
                uniform = False
        if declaration.event_rank:
            aligned = len(values) == 1 and value.ndim >= declaration.event_rank
            shape = value.shape[: -declaration.event_rank]
        elif shape is None:
            shape = value.shape
        elif value.shape != shape:
            aligned = False
    if not uniform or dtype is None or not dtype.is_floating_point:
        _unify(family, declared, values, device)
    elif aligned and shape is not None:
        return shape
    return _broadcast(family, declared, values)


def _unify(
    family: str, declared: dict[str, Declaration], values: dict[str, Any], device: torch.device | None
) -> None:
    dtype, scalar_dtype, place = None, None, device
    for name, value in values.items():
        declaration = declared[name]
        if declaration.kind == "component":
            value = values[name] = declaration.convert(value, family, name)  # type: ignore[misc]
            value = next((x for _, x in value._tensors() if x.is_floating_point()), None)
        elif is_array(value):  # It has a say in the dtype, and none in the device.
            value = as_tensor(value, f"{family}: {name}", device=torch.device("cpu"))
        if not isinstance(value, Tensor):
            continue
        if place is None and (value.ndim or not value.is_cpu) and not is_array(values[name]):
            place = value.device
        if value.is_complex():
            raise TypeError(f"{family}: {name} must be real, got {value.dtype}")
        if value.is_floating_point() and declaration.floating and declaration.half_precision:
            # As in torch's arithmetic, a 0-d tensor does not widen the others.
            if value.ndim:
                dtype = (
                    value.dtype if dtype in (None, value.dtype) else torch.promote_types(dtype, value.dtype)
                )
            else:
                scalar_dtype = torch.promote_types(scalar_dtype or value.dtype, value.dtype)
    dtype = dtype or scalar_dtype or torch.get_default_dtype()
    for name, value in values.items():
        wanted = declared[name].dtype_beside(dtype)
        if isinstance(value, Tensor) or declared[name].kind == "component":
            values[name] = placed(family, name, value, wanted, place)
        else:
            values[name] = as_parameter(family, name, declared[name], value, wanted, place)


def as_parameter(
    family: str,
    name: str,
    declaration: Declaration,
    value: Any,
    dtype: torch.dtype | None,
    device: torch.device | None,
) -> Tensor:
    """A tensor of its own for what is none. A count that the dtype would round to another is refused."""
    is_count = isinstance(declaration.constraint, _COUNTS)
    if not isinstance(value, (int, float)):
        return as_tensor(value, f"{family}: {name}", dtype, device, whole=is_count).clone()
    if dtype is not None and 256 < abs(value) < math.inf and not _holds(dtype, abs(value), is_count):
        raise MismatchError(f"{family}: {name}: {dtype} cannot hold {value}; use a wider dtype")
    return torch.full((), value, dtype=dtype, device=device)


def _holds(dtype: torch.dtype, number: float, is_count: bool) -> bool:
    """In Python alone, so that it holds under every tracer too."""
    info = torch.finfo(dtype)
    if number > info.max or not is_count or number <= 2 / info.eps:
        return number <= info.max
    # Past that, the floats are whole numbers with more than 1 between them.
    return not number % int(2 ** (int(number).bit_length() - 1) * info.eps)


def following(value: Placed, device: torch.device) -> Placed:
    """A tensor or a container on `device` if it is made of 0-d CPU tensors, which mix with any device."""
    tensors = [value] if isinstance(value, Tensor) else [tensor for _, tensor in value._tensors()]
    return cast(Placed, _moved(value, device)) if all(x.is_cpu and not x.ndim for x in tensors) else value


def _moved(value: Any, device: torch.device) -> Any:
    return (
        moved(value, device) if isinstance(value, Tensor) else value._cast(lambda x: moved(x, device), device)
    )


def placed(family: str, name: str, value: Any, dtype: torch.dtype | None, device: torch.device | None) -> Any:
    if device is not None and value.device != device and value.device is not None:
        if value.ndim == 0 and value.device.type == "cpu":
            value = _moved(value, device)
        elif checks_enabled():
            raise MismatchError(f"{family}: expected {name} on device {device}, got {value.device}")
    return value if dtype is None or getattr(value, "dtype", None) is dtype else value.to(dtype)


def _broadcast(family: str, declared: dict[str, Declaration], values: dict[str, Any]) -> Size:
    shape, vector_name, batches = None, None, []
    for name, value in values.items():
        declaration, batch = declared[name], value.shape
        rank = declaration.event_rank
        if rank:
            if len(batch) < rank:
                raise MismatchError(
                    f"{family}: {name} needs at least {rank} dimension(s), got shape {tuple(batch)}"
                )
            if vector_name is None:
                vector_name, length = name, batch[-rank]
            elif batch[-rank] != length:
                raise MismatchError(
                    f"{family}: {name} of shape {tuple(batch)} has events of size {batch[-rank]}, "
                    f"but those of {vector_name} have size {length}"
                )
            batch = batch[:-rank]
        batches.append(batch)
        if shape is None:
            shape = batch
        elif batch and batch != shape:
            shape = broadcast_pair(shape, batch, family, name)
    if shape is None:
        return Size()
    if len(batches) > 1:
        for (name, value), batch in zip(values.items(), batches, strict=True):
            if batch != shape:
                values[name] = value.expand(*shape, *value.shape[len(batch) :])
    return shape  # type: ignore[no-any-return]


def broadcast_pair(first: Size, second: Size, family: str, name: str) -> Size:
    longer, shorter = (first, second) if len(first) >= len(second) else (second, first)
    offset = len(longer) - len(shorter)
    if longer[offset:] == shorter:
        return longer
    sizes = list(longer)
    for axis, length in enumerate(shorter, offset):
        if sizes[axis] == 1:
            sizes[axis] = length
        elif length != 1 and length != sizes[axis]:
            raise MismatchError(
                f"{family}: the batch shape {tuple(second)} of {name} does not broadcast with "
                f"{tuple(first)}, that of the parameters before it"
            )
    return Size(sizes)


def unexpanded(tensor: Tensor, event_rank: int = 0) -> Tensor:
    """The tensor as it was given, before its batch dimensions were broadcast and added."""
    strides, values = tensor.stride()[: tensor.ndim - event_rank], unbroadcast(tensor, event_rank)
    for step in strides:
        if step or not len(values):
            break
        values = values[0]
    return values
