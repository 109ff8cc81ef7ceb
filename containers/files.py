"""A container as one safetensors file."""

from __future__ import annotations

import json
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, BinaryIO

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from containers.checks import DeviceLike, as_device
from containers.container import TensorContainer
from containers.decoding import Decoder, check_version, reading
from containers.encoding import FORMAT_VERSION, Encoder, to_json

_VERSION_KEY, _STRUCTURE_KEY = "tensordist.format", "tensordist.structure"
_MAX_HEADER = 100_000_000  # safetensors opens no file with a longer one.


def save(obj: TensorContainer, path: str | os.PathLike[str]) -> None:
    """Write a container or a distribution to one safetensors file, atomically.

    Values are stored, and gradients are not. An object that is not plain data is a TypeError that names its
    key, and then nothing is written.

    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     tensordist.save(tensordist.Normal(torch.zeros(8), 1.0)[:2], f"{folder}/policy.safetensors")
    ...     tensordist.load(f"{folder}/policy.safetensors").scale
    tensor([1., 1.])
    """
    encoder = Encoder()
    metadata = {_VERSION_KEY: str(FORMAT_VERSION), _STRUCTURE_KEY: to_json(encoder.container(obj))}
    _check_header_size(metadata, encoder.tensors)
    # With no tensor at all, older releases of safetensors write a header that none can read.
    tensors = _separate(encoder.tensors) or {"#0": torch.empty(0, device="cpu")}
    with _replacing(os.fsdecode(path)) as draft:
        try:
            save_file(tensors, draft, metadata)
        except SafetensorError as error:
            raise OSError(f"cannot write {os.fsdecode(path)}: {error}") from None


def _check_header_size(metadata: dict[str, str], tensors: dict[str, Tensor]) -> None:
    widest = {"dtype": "BF16", "data_offsets": [2**64, 2**64], "shape": []}
    size = len(to_json(metadata)) + len(to_json([(name, t.shape) for name, t in tensors.items()]))
    if size + len(tensors) * len(to_json(widest)) > _MAX_HEADER:
        raise ValueError(
            f"the keys and shapes of these {len(tensors)} tensors pass the {_MAX_HEADER} bytes that a "
            "safetensors header may have; stack tensors into fewer leaves, or save in parts"
        )


def _separate(tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    """Contiguous CPU tensors of which no two share a storage, as safetensors demands."""
    result, storages = {}, set()
    for name, tensor in tensors.items():
        tensor = tensor.cpu().contiguous()
        address = tensor.untyped_storage().data_ptr()
        result[name] = tensor.clone() if address in storages else tensor
        storages.add(address)
    return result


@contextmanager
def _replacing(path: str) -> Iterator[str]:
    """A file to write beside `path`, which takes its place and its permissions once it is whole on disk."""
    target = os.path.realpath(path)
    if os.path.exists(target) and not os.path.isfile(target):
        raise OSError(f"cannot write {path}: it exists and is not a regular file")
    folder, name = os.path.split(target)
    draft = os.path.join(folder, f".{name[:40]}.{os.urandom(8).hex()}.tmp")
    try:
        with open(draft, "xb"):
            mode = stat.S_IMODE(os.stat(target if os.path.exists(target) else draft).st_mode)
    except OSError as error:
        raise OSError(error.errno, error.strerror, path) from None
    try:
        yield draft
        with open(draft, "r+b") as file:
            os.fsync(file.fileno())
        os.chmod(draft, mode)
        os.replace(draft, target)
    finally:
        with suppress(FileNotFoundError):
            os.unlink(draft)


def load(path: str | os.PathLike[str], device: DeviceLike | None = None, mmap: bool = False) -> Any:
    """Read what `save` wrote, onto `device` or the CPU. It runs and imports nothing that the file names.

    With `mmap`, tensors on the CPU are read from disk only as they are used. Writing to them never changes
    the file. A file that is truncated, foreign, newer or inconsistent is a ValueError.

    >>> import tempfile
    >>> batch = tensordist.TensorDict({"task": ["walk", "run"], "reward": [0.5, 2.0]}, shape=(2,))
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     tensordist.save(batch, f"{folder}/batch.safetensors")
    ...     tensordist.load(f"{folder}/batch.safetensors")[1]["task"]
    'run'
    """
    name, place = os.fsdecode(path), None if device is None else as_device(device)
    try:
        name.encode()
    except UnicodeEncodeError:
        raise ValueError(f"cannot load {name!r}: safetensors opens only paths in UTF-8; rename it") from None
    with reading(name):
        metadata, tensors = _map(name)
        if _VERSION_KEY not in metadata:
            raise ValueError("it is a safetensors file that tensordist.save did not write")
        check_version(metadata[_VERSION_KEY])
        return Decoder(tensors, place, copy=not mmap).container(json.loads(metadata[_STRUCTURE_KEY]))


def _map(path: str) -> tuple[dict[str, str], dict[str, Tensor]]:
    """The file's metadata, and its tensors as views of a copy-on-write mapping."""
    while True:
        with open(path, "rb") as file:
            try:
                with safe_open(path, framework="pt") as mapped, torch.device("cpu"):
                    names = mapped.keys()
                    contents = mapped.metadata() or {}, {name: mapped.get_tensor(name) for name in names}
            except (SafetensorError, RuntimeError) as error:
                if _is_current(file, path):
                    raise _diagnosis(file, error) from None
            else:
                if _is_current(file, path):
                    return contents


def _is_current(file: BinaryIO, path: str) -> bool:
    """safetensors opens a path twice, so a `save` in between would pair one header with another's data."""
    return os.path.samestat(os.fstat(file.fileno()), os.stat(path))


def _diagnosis(file: BinaryIO, error: Exception) -> Exception:
    start = file.read(9)
    if not isinstance(error, SafetensorError):
        return OSError(f"cannot map {file.name} into memory: {error}")
    if len(start) < 9:
        return ValueError(f"it is truncated or not a safetensors file, at only {len(start)} bytes")
    if start[8:] != b"{" or int.from_bytes(start[:8], "little") > _MAX_HEADER:
        hint = "; use torch.load for what torch.save wrote" if start.startswith(b"PK") else ""
        return ValueError(f"it is not a safetensors file{hint}")
    return ValueError(f"it is truncated or damaged ({error})")
