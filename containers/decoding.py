"""The inverse of `encoding`. It trusts nothing, and builds only classes that are already defined."""

from __future__ import annotations

import base64
import functools
import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor

from containers.checks import Path, as_shape, check_fit, describe
from containers.encoding import ARRAY_KINDS, COLLECTIONS, FORMAT_VERSION, MAX_DEPTH
from containers.storable import Storable
from containers.type_names import find_container, find_enum

_CPU = torch.device("cpu")
_TOO_DEEP = f"it nests more than {MAX_DEPTH} deep"


def check_version(version: Any) -> None:
    if str(version) != str(FORMAT_VERSION):
        if str(version).isdecimal() and int(version) > FORMAT_VERSION:
            raise ValueError(
                f"it has the newer format {version}, and this release reads format {FORMAT_VERSION}; "
                "upgrade tensordist"
            )
        raise ValueError(f"its format version {version!r:.40} is unknown")


@contextmanager
def reading(subject: str) -> Iterator[None]:
    """Make whatever bad input raises into one ValueError that names `subject`."""
    try:
        yield
    except torch.OutOfMemoryError:
        raise
    except RecursionError:
        raise ValueError(f"cannot load {subject}: {_TOO_DEEP}") from None
    except json.JSONDecodeError as error:
        raise ValueError(f"cannot load {subject}: its structure is not JSON ({error})") from None
    except ValueError as error:
        raise ValueError(f"cannot load {subject}: {error}") from None
    except (LookupError, TypeError, AttributeError, RuntimeError, OverflowError) as error:
        raise ValueError(f"cannot load {subject}: its structure is inconsistent ({error!r:.200})") from error


def named_dtype(name: str) -> torch.dtype:
    dtype = vars(torch).get(name)  # `getattr` would import a submodule of that name.
    if not isinstance(dtype, torch.dtype):
        raise ValueError(f"this release of torch has no dtype {name!r}")
    return dtype


def _bytes(text: str) -> bytes:
    return base64.b64decode(text, validate=True)


def _array(record: dict[str, Any]) -> Any:
    dtype = np.dtype(record["dtype"])
    if dtype.kind not in ARRAY_KINDS:
        raise ValueError(f"a NumPy array of dtype {dtype} is not plain data")
    return np.frombuffer(_bytes(record["bytes"]), dtype).reshape(record["shape"]).copy()


_SCALARS: dict[str, Callable[[Any], Any]] = {
    "int": lambda text: int(text, 16),
    "float": float,
    "complex": lambda parts: complex(*map(float, parts)),
    "bytes": _bytes,
    "bytearray": lambda text: bytearray(_bytes(text)),
    "dtype": named_dtype,
    "device": torch.device,
    "numpy_array": _array,
    "numpy_scalar": lambda record: _array(record)[()],
}


class Decoder:
    """Builds values around the `tensors` that they name, or with `copy` around copies of those.

    Leaves go to `device`, or else stay where `tensors` are. Tensors inside objects go to the CPU.
    """

    def __init__(self, tensors: dict[str, Tensor], device: torch.device | None, copy: bool) -> None:
        self._tensors, self._device, self._copy = tensors, device, copy
        self._placed: dict[tuple[str, torch.device | None], Tensor] = {}
        self._find_enum = functools.cache(find_enum)

    def container(self, encoded: Any) -> Any:
        node = self.value(encoded, (), 0, is_leaf=True)
        if not isinstance(node, Storable):
            raise ValueError(f"it holds a {type(node).__name__} and not a container")
        return node

    def value(self, encoded: Any, path: Path, depth: int, is_leaf: bool = False) -> Any:
        body: Any
        if type(encoded) is list:
            tag, body = "list", encoded
        elif type(encoded) is dict:
            if len(encoded) != 1:
                raise ValueError(f"{describe(path)}: expected a value with one tag, got {len(encoded)}")
            ((tag, body),) = encoded.items()
        else:
            return encoded
        if tag == "tensor":
            return self._tensor(body, path, self._device if is_leaf else _CPU)
        if tag == "enum":
            return self._find_enum(body[0])[body[1]]
        if tag in _SCALARS:
            return _SCALARS[tag](body)
        if depth == MAX_DEPTH:
            raise ValueError(_TOO_DEEP)
        if tag == "container":
            return self._node(body, path, depth + 1, is_leaf)
        if tag == "dict":
            return {self.value(key, path, depth + 1): self.value(x, path, depth + 1) for key, x in body}
        if tag != "list" and tag not in COLLECTIONS:
            raise ValueError(f"{describe(path)}: this release knows no value tagged {tag!r:.40}")
        items = [x if type(x) is str else self.value(x, path, depth + 1) for x in body]
        return items if tag == "list" else COLLECTIONS[tag](items)

    def _node(self, record: dict[str, Any], path: Path, depth: int, is_leaf: bool) -> Any:
        node, shape = object.__new__(find_container(record["type"])), as_shape(list(record["shape"]))
        device, entries = self._device if is_leaf else None, {}
        for key, encoded in record["entries"].items():
            place = (*path, key)
            entries[key] = leaf = self.value(encoded, place, depth, is_leaf)
            if not isinstance(leaf, (Tensor, Storable)):
                raise ValueError(f"{describe(place)}: expected a tensor or a container, got {leaf!r:.40}")
            check_fit(leaf, shape, None, place)
        if device is None and "device" in record:
            device = _CPU
        parts = {
            part: self.fields(record.get(part, {}), path, depth) for part in ("static", "attributes", "state")
        }
        node.__setstate__({"shape": shape, "device": device, "entries": entries, **parts})
        node._check_stored(path)
        return node

    def fields(self, table: dict[str, Any], path: Path, depth: int) -> dict[str, Any]:
        fields = {}
        for name, encoded in table.items():
            if type(encoded) is dict and "json" in encoded:
                text = self._stored(encoded["json"], path)
                del self._tensors[encoded["json"]]  # Texts that quoted each other could take for ever.
                encoded = json.loads(text.cpu().numpy().tobytes())
            fields[name] = self.value(encoded, path, depth)
        return fields

    def _stored(self, name: str, path: Path) -> Tensor:
        if name not in self._tensors:
            raise ValueError(f"{describe(path)}: the tensor {name!r} is missing")
        return self._tensors[name]

    def _tensor(self, record: dict[str, Any], path: Path, device: torch.device | None) -> Tensor:
        name, dtype = record["name"], named_dtype(record["dtype"]) if "dtype" in record else None
        if (name, device) not in self._placed:
            stored = self._stored(name, path)
            # A file aligns to 8 bytes, and torch's kernels crash on a complex128 that is not aligned to 16.
            aligned = stored.data_ptr() % (dtype or stored.dtype).itemsize == 0
            self._placed[name, device] = stored.to(device=device, copy=self._copy or not aligned)
        tensor = self._placed[name, device]
        if dtype is not None:
            tensor = tensor.view(dtype).squeeze(-1) if dtype.is_complex else tensor.view(dtype)
        return tensor.expand(record["expand"]) if "expand" in record else tensor
