"""Containers in a `DataLoader`, as the dataset or as its samples."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch.utils.data._utils.collate import default_collate_fn_map
from typing_extensions import Self

from containers.indexing import Indexing
from containers.joining import stack


class Batching(Indexing):
    __slots__ = ()

    def __getitems__(self, indices: Sequence[Any]) -> Self:
        """A whole batch by one indexing operation. To a `collate_fn` it is also the sequence of its rows."""
        if any(isinstance(index, (tuple, list, slice)) or getattr(index, "ndim", 0) for index in indices):
            return stack([self[index] for index in indices])  # The sampler gives windows, not rows.
        return self[torch.as_tensor(indices, device="cpu")]


def _collate(samples: Any, *, collate_fn_map: Any = None) -> Any:
    return samples if isinstance(samples, Batching) else stack(samples)


default_collate_fn_map[Batching] = _collate
