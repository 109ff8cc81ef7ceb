"""A container as one tensor of bytes, to go between processes or into an exported program."""

from __future__ import annotations

import base64
import json
from collections.abc import Mapping
from typing import Any

import torch
from torch import Size, Tensor

from containers.decoding import Decoder, check_version, named_dtype, reading
from containers.encoding import FORMAT_VERSION, Encoder, as_byte_tensor, dtype_name, to_json

_WORD = 8  # Every part starts at a multiple of this, so that it can be viewed as its dtype.


def _padded(size: int) -> int:
    return -(-size // _WORD) * _WORD


def _view(message: Tensor, start: int, dtype: torch.dtype, shape: Size) -> Tensor:
    return message[start : start + shape.numel() * dtype.itemsize].view(dtype).view(shape)


def _pack_parts(header: dict[str, Any], tensors: Mapping[str, Tensor], device: torch.device) -> Tensor:
    """The header's length, the header as JSON, and then the tensors."""
    table = [(name, dtype_name(tensor.dtype), tensor.shape) for name, tensor in tensors.items()]
    text = as_byte_tensor(to_json({**header, "format": FORMAT_VERSION, "tensors": table}))
    parts = [torch.tensor(len(text), device="cpu"), text, *tensors.values()]
    message = torch.zeros(sum(_padded(part.nbytes) for part in parts), dtype=torch.uint8, device=device)
    start = 0
    for part in parts:
        _view(message, start, part.dtype, part.shape).copy_(part)
        start += _padded(part.nbytes)
    return message


def _unpack_parts(message: Tensor) -> tuple[dict[str, Any], dict[str, Tensor]]:
    """The header, and the tensors as views of the message, which may have padding at its end."""
    length = int(_view(message, 0, torch.int64, Size()))
    header = json.loads(message[_WORD : _WORD + length].cpu().numpy().tobytes())
    check_version(header["format"])
    tensors, start = {}, _WORD + _padded(length)
    for name, dtype, shape in header["tensors"]:
        tensors[name] = _view(message, start, named_dtype(dtype), Size(shape))
        start += _padded(tensors[name].nbytes)
    return header, tensors


def pack(container: Any, device: torch.device) -> Tensor:
    encoder = Encoder()
    return _pack_parts({"structure": encoder.container(container)}, encoder.tensors, device)


def pack_refusal(error: Exception, device: torch.device) -> Tensor:
    """What a rank sends when it cannot send its container, so that the others fail too and do not wait."""
    return _pack_parts({"refusal": str(error)}, {}, device)


def unpack(message: Tensor, sender: int, device: torch.device | None) -> Any:
    with reading(f"the container of rank {sender}"):
        header, tensors = _unpack_parts(message)
        if "refusal" in header:
            raise ValueError(header["refusal"])
        # Views of one buffer would keep all of it alive, and autograd would see a write to one in all.
        return Decoder(tensors, device, copy=True).container(header["structure"])


def fields_to_text(fields: Mapping[str, Any]) -> str:
    encoder = Encoder()
    message = _pack_parts({"fields": encoder.fields(fields, (), 0)}, encoder.tensors, torch.device("cpu"))
    return base64.b64encode(message.numpy().tobytes()).decode()


def fields_from_text(text: str) -> dict[str, Any]:
    with reading("the structure of an exported container"):
        header, tensors = _unpack_parts(
            torch.frombuffer(bytearray(base64.b64decode(text)), dtype=torch.uint8)
        )
        return Decoder(tensors, None, copy=True).fields(header["fields"], (), 0)
