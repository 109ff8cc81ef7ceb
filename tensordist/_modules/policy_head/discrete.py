"""Discrete, MultiDiscrete and MultiBinary. Their actions count from 0, whatever the space's `start`."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
import torch
from torch import Size, Tensor

from containers import Path
from tensordist._families.binary import Bernoulli
from tensordist._families.categorical import Categorical, MultiCategorical
from tensordist._modules.policy_head.part import Part


class _Choices(Part):
    """A space of whole numbers from `first` to `first + counts - 1`, whose actions have `action_shape`."""

    def __init__(
        self, space: Any, path: Path, width: int, first: Any, counts: Any, action_shape: tuple[int, ...]
    ) -> None:
        super().__init__(type(space).__name__, path, width)
        self.first, self.last_index = np.asarray(first, space.dtype), np.asarray(counts) - 1
        self.space_shape, self.action_shape = tuple(space.shape), action_shape

    def to_space(self, action: Any) -> Any:
        indices, batch = self.read(action, self.action_shape)
        indices = indices.reshape((*batch, *self.space_shape))
        self.check_range(indices, 0, self.last_index, whole=True)
        value = indices.astype(self.first.dtype)
        value += self.first
        return value

    def from_space(self, value: Any, dtype: torch.dtype, device: torch.device) -> tuple[Tensor, Size]:
        array, batch = self.read(value, self.space_shape)
        self.check_range(array, self.first, self.first + self.last_index, whole=True)
        indices = np.array(array.astype(self.first.dtype) - self.first, np.int64)
        return torch.as_tensor(indices, device=device).reshape((*batch, *self.action_shape)), batch


def _allowed(mask: Tensor) -> Tensor:
    """Gymnasium's codes as bools. Where they allow nothing, it takes the first choice."""
    if mask.dtype is torch.bool:
        return mask
    allowed = mask != 0
    return torch.cat([allowed[..., :1] | ~allowed.any(-1, keepdim=True), allowed[..., 1:]], -1)


class DiscretePart(_Choices):
    def __init__(self, space: Any, path: Path) -> None:
        super().__init__(space, path, int(space.n), space.start, space.n, ())

    def forward(self, outputs: Tensor, mask: Any) -> Categorical:
        allowed = None if mask is None else _allowed(self.read_mask(mask, outputs, 1, 1))
        return Categorical(logits=outputs, mask=allowed)

    def to_space(self, action: Any) -> Any:
        return super().to_space(action)[()]  # A scalar, unlike a 0-d array, can be a dict's key.


class MultiDiscretePart(_Choices):
    def __init__(self, space: Any, path: Path) -> None:
        sizes = tuple(space.nvec.reshape(-1).tolist())
        super().__init__(space, path, sum(sizes), space.start, space.nvec, (len(sizes),))
        self.sizes = sizes

    def forward(self, outputs: Tensor, mask: Any) -> MultiCategorical:
        if isinstance(mask, tuple):
            heads = zip(self._flattened(mask, self.space_shape), outputs.split(self.sizes, -1), strict=True)
            mask = torch.cat([self._head_mask(part, like) for part, like in heads], -1)
        elif mask is not None:
            mask = self.read_mask(mask, outputs, 1, 1)
            if mask.dtype is not torch.bool:
                mask = torch.cat([_allowed(part) for part in mask.split(self.sizes, -1)], -1)
        return MultiCategorical(outputs, self.sizes, mask=mask)

    def _head_mask(self, mask: Any, like: Tensor) -> Tensor:
        if mask is None:
            return torch.ones_like(like, dtype=torch.bool)
        return _allowed(self.read_mask(mask, like, 1, 1))

    def _flattened(self, masks: Any, shape: tuple[int, ...]) -> list[Any]:
        """One mask for each head, from tuples that nest as `nvec` does."""
        if not shape:
            return [masks]
        if not isinstance(masks, tuple) or len(masks) != shape[0]:
            raise ValueError(
                f"{self.name} takes one mask of {self.width} entries, or tuples of masks that nest to "
                f"the shape {self.space_shape}"
            )
        return [mask for inner in masks for mask in self._flattened(inner, shape[1:])]


class MultiBinaryPart(_Choices):
    def __init__(self, space: Any, path: Path) -> None:
        shape = tuple(map(int, space.shape))
        super().__init__(space, path, math.prod(shape), 0, 2, shape)

    def forward(self, outputs: Tensor, mask: Any) -> Bernoulli:
        rank = len(self.action_shape)
        logits = outputs.reshape(outputs.shape[:-1] + self.action_shape)
        if mask is not None:
            mask = self.read_mask(mask, logits, rank, 2)
            logits = logits.masked_fill(mask == 0, -math.inf)
            if mask.dtype is not torch.bool:  # Gymnasium's 1 forces a 1, and its 2 leaves the choice open.
                logits = logits.masked_fill(mask == 1, math.inf)
        return Bernoulli(logits=logits, event_dims=rank)

    def from_space(self, value: Any, dtype: torch.dtype, device: torch.device) -> tuple[Tensor, Size]:
        action, batch = super().from_space(value, dtype, device)
        return action.to(dtype), batch
