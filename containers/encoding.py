"""A container as JSON and a table of tensors. docs/files-and-processes.md describes the result.

Every release must read what earlier ones wrote, so a tag or a field is never renamed or given a new meaning.
"""

from __future__ import annotations

import base64
import json
import math
from collections.abc import Mapping
from enum import Enum
from typing import Any

import numpy as np
import torch
from torch import Size, Tensor

from containers.checks import Path, check_fit, describe
from containers.storable import Storable
from containers.strides import unbroadcast
from containers.type_names import is_ours, public_name

FORMAT_VERSION = 1
MAX_DEPTH = 100
COLLECTIONS: dict[str, Any] = {"tuple": tuple, "set": set, "frozenset": frozenset, "size": Size}
ARRAY_KINDS = "biufcSUMm"

_TAGS = {kind: tag for tag, kind in COLLECTIONS.items()}
_LONGEST_INLINE = 1024  # Longer JSON goes into a tensor, as a safetensors header has a limit.
# What every release of safetensors stores. Other dtypes go as integers of their width.
_NATIVE = {
    *(torch.float64, torch.float32, torch.float16, torch.bfloat16, torch.bool),
    *(torch.int64, torch.int32, torch.int16, torch.int8, torch.uint8),
}
_INTEGER_OF_WIDTH = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


def to_json(value: Any) -> str:
    return json.dumps(value, separators=(",", ":"), allow_nan=False, check_circular=False)


def as_byte_tensor(text: str) -> Tensor:
    return torch.frombuffer(bytearray(text, "ascii"), dtype=torch.uint8)


def dtype_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def _base64(data: bytes | bytearray) -> str:
    return base64.b64encode(data).decode()


def _refusal(path: Path, what: str, remedy: str) -> TypeError:
    return TypeError(f"{describe(path)} holds {what}, which cannot be stored; {remedy}")


def _check_dense(tensor: Tensor, path: Path) -> None:
    if tensor.is_nested:
        raise _refusal(path, "a nested tensor", "pad it first")
    if tensor.layout is not torch.strided:
        raise _refusal(path, f"a tensor of layout {tensor.layout}", "call to_dense() on it first")
    if tensor.is_quantized:
        raise _refusal(path, "a quantized tensor", "call dequantize() on it first")
    if tensor.is_meta:
        raise _refusal(path, "a meta tensor", "it has no values")
    if type(tensor).__torch_dispatch__ is not Tensor.__torch_dispatch__ or torch.nn.parameter.is_lazy(tensor):
        raise _refusal(path, f"a {type(tensor).__name__}", "make it a plain tensor first")


class Encoder:
    """Turns values into JSON data, and collects in `tensors` the ones that this refers to by name."""

    def __init__(self) -> None:
        self.tensors: dict[str, Tensor] = {}
        self._names: dict[Any, str] = {}
        self._kept: list[Tensor] = []  # An address tells tensors apart only while they live.

    def container(self, node: Any) -> Any:
        if not isinstance(node, Storable):
            raise TypeError(
                f"expected a container or a tensordist distribution, got a {type(node).__name__}; "
                "wrap it in a TensorDict, or convert it with from_torch"
            )
        return self.value(node, (), 0)

    def value(self, value: Any, path: Path, depth: int) -> Any:
        kind = type(value)
        if value is None or kind is str or kind is bool:
            return value
        if kind is int:
            return value if -(2**63) <= value < 2**63 else {"int": hex(value)}
        if kind is float:
            return value if math.isfinite(value) else {"float": str(value)}
        if isinstance(value, Tensor):
            return {"tensor": self._tensor(value, path)}
        if not (kind is list or kind is dict or kind in _TAGS or isinstance(value, Storable)):
            return _scalar(value, path)
        if depth == MAX_DEPTH:
            raise ValueError(f"{describe(path[:1])} nests more than {MAX_DEPTH} deep, or holds itself")
        if isinstance(value, Storable):
            return {"container": self._node(value, path, depth + 1)}
        if kind is dict:
            return {"dict": [[self.value(x, path, depth + 1) for x in pair] for pair in value.items()]}
        items = [x if type(x) is str else self.value(x, path, depth + 1) for x in value]
        return items if kind is list else {_TAGS[kind]: items}

    def _node(self, node: Storable, path: Path, depth: int) -> dict[str, Any]:
        parts = node.__getstate__()
        entries = {key: self.value(leaf, (*path, key), depth) for key, leaf in parts["entries"].items()}
        for key, leaf in parts["entries"].items():  # Whatever is written must load.
            check_fit(leaf, node._shape, None, (*path, key))
        node._check_stored(path)
        record = {"type": public_name(type(node)), "shape": list(node._shape), "entries": entries}
        if parts["device"] is not None:
            record["device"] = str(parts["device"])
        for part in ("static", "attributes", "state"):
            if parts[part]:
                record[part] = self.fields(parts[part], path, depth, by_name=part != "state")
        return record

    def fields(
        self, table: Mapping[str, Any], path: Path, depth: int, by_name: bool = True
    ) -> dict[str, Any]:
        fields = {}
        for name, value in table.items():
            place = (*path, name) if by_name else path
            fields[name] = self.value(value, place, depth)
            if len(text := to_json(fields[name])) > _LONGEST_INLINE:
                fields[name] = {"json": self._add(as_byte_tensor(text), place)}
        return fields

    def _tensor(self, tensor: Tensor, path: Path) -> dict[str, Any]:
        _check_dense(tensor, path)
        values = unbroadcast(tensor.detach())
        memory = (values.device, values.data_ptr(), values.shape, values.stride())
        identity = (*memory, values.dtype, values.is_conj(), values.is_neg())
        if identity not in self._names:
            stored = values.resolve_conj().resolve_neg()
            if stored.is_complex():
                stored = torch.view_as_real(stored)
            elif stored.dtype not in _NATIVE:
                stored = stored.view(_INTEGER_OF_WIDTH[stored.element_size()])
            self._names[identity] = self._add(stored, path)
            self._kept.append(values)
        record: dict[str, Any] = {"name": self._names[identity]}
        if tensor.dtype not in _NATIVE:
            record["dtype"] = dtype_name(tensor.dtype)
        if values.shape != tensor.shape:
            record["expand"] = list(tensor.shape)
        return record

    def _add(self, tensor: Tensor, path: Path) -> str:
        """Name a tensor by its key where that is free, for other programs that open the file."""
        name = ".".join(path).encode(errors="replace").decode()
        while name in self.tensors or name in ("", "__metadata__"):
            name = f"{name}#{len(self.tensors)}"
        self.tensors[name] = tensor
        return name


def _scalar(value: Any, path: Path) -> dict[str, Any]:
    """A value with no values inside it. Subclasses are refused, as they would come back as their base."""
    kind = type(value)
    if kind is bytes or kind is bytearray:
        return {kind.__name__: _base64(value)}
    if kind is complex:
        return {"complex": [str(value.real), str(value.imag)]}
    if kind is torch.dtype:
        return {"dtype": dtype_name(value)}
    if kind is torch.device:
        return {"device": str(value)}
    if isinstance(value, Enum) and value.name in kind.__members__:
        return {"enum": [public_name(kind), value.name]}
    if (kind is np.ndarray or isinstance(value, np.generic)) and value.dtype.kind in ARRAY_KINDS:
        array = np.asarray(value)
        tag = "numpy_array" if kind is np.ndarray else "numpy_scalar"
        return {
            tag: {"dtype": array.dtype.str, "shape": list(array.shape), "bytes": _base64(array.tobytes())}
        }
    # One of our own wrappers shows what it wraps, which is what its user knows.
    what = repr(value) if is_ours(kind) else f"an object of type {kind.__qualname__}"
    raise _refusal(path, what, "exclude it, or make it plain data")
