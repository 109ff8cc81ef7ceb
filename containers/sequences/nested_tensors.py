"""Packed values as torch's nested tensors."""

from __future__ import annotations

import weakref

import torch
from torch import Tensor

from containers.sequences.layout import Layout

# torch combines two jagged tensors only if their offsets are one object.
_offsets_in_use: weakref.WeakValueDictionary[tuple[bytes, torch.device], Tensor] = (
    weakref.WeakValueDictionary()
)


def _shared_offsets(layout: Layout, device: torch.device) -> Tensor:
    with torch.inference_mode(False):  # They may be saved for a backward pass later.
        key = layout.offsets.numpy().tobytes(), device
        return _offsets_in_use.setdefault(key, layout.offsets.to(device, copy=True))


def as_nested(values: Tensor, layout: Layout) -> Tensor:
    """A jagged view of the values if one dimension is irregular, and a strided copy if several are."""
    if len(layout.axes) > 1:
        items = [layout.item(piece, sizes) for piece, sizes in layout.pieces(values)]
        return torch.nested.as_nested_tensor(items, values.dtype, values.device, layout=torch.strided)
    nested = torch.nested.nested_tensor_from_jagged(
        values,
        _shared_offsets(layout, values.device),
        min_seqlen=min(layout.counts.tolist(), default=0),
        max_seqlen=layout.longest[0],
    )
    for dim in range(1, layout.axes[0] + 1):
        nested = nested.transpose(dim, dim + 1)
    return nested
