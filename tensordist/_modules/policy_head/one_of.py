"""OneOf. An action is a TensorDict of "choice" and every option, which are named "0", "1" and so on."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
from torch import Size, Tensor
from torch.utils import _pytree

from containers import Path, TensorDict
from tensordist._modules.policy_head.discrete import DiscretePart
from tensordist._modules.policy_head.nested import _Nested
from tensordist._modules.policy_head.part import Part
from tensordist._wrappers import OneOf


class OneOfPart(_Nested):
    def __init__(self, options: list[Part], path: Path) -> None:
        from gymnasium import spaces

        choice = DiscretePart(spaces.Discrete(len(options)), (*path, "choice"))
        super().__init__("OneOf", {"choice": choice, **dict(enumerate(options))}, path)

    def forward(self, outputs: Tensor, mask: Any) -> Any:
        if isinstance(mask, (tuple, list)):  # As in Gymnasium, which cannot mask the choice.
            if len(mask) != len(self.names) - 1:
                raise ValueError(f"{self.name} takes a mask for each of {self.names[1:]}, got {len(mask)}")
            mask = dict(zip(self.names[1:], mask, strict=True))
        parts = dict(super().forward(outputs, mask).items())
        return OneOf(parts.pop("choice"), parts)

    def to_space(self, action: Any) -> Any:
        (choice, indices), *options = self._members(action)

        def values(index: Any, place: tuple[int, ...]) -> Any:
            if np.ndim(index):  # A vector environment takes a tuple of pairs.
                return tuple(values(inner, (*place, i)) for i, inner in enumerate(index))
            part, entry = options[index]
            return index, part.to_space(_pytree.tree_map(lambda leaf: leaf[place], entry) if place else entry)

        return values(choice.to_space(indices), ())

    def from_space(self, value: Any, dtype: torch.dtype, device: torch.device) -> tuple[TensorDict, Size]:
        parts: list[Any] = list(self.parts)
        zeros = [torch.zeros(part.width, dtype=dtype, device=device) for part in parts]
        unchosen = {x: part(z, None).deterministic_sample for x, part, z in zip(self.names, parts, zeros)}

        def actions(pairs: Any) -> Any:
            if not isinstance(pairs, (tuple, list)) or not pairs:
                raise TypeError(f"{self.name} takes a pair (index, value) or a tuple of those, got {pairs!r}")
            if isinstance(pairs[0], (tuple, list)):
                return torch.stack([actions(pair) for pair in pairs])
            index, batch = parts[0].from_space(pairs[0], dtype, device)
            if len(pairs) != 2 or batch:
                raise ValueError(f"{self.name} takes one index and one value in each pair, got {pairs!r}")
            position = int(pairs[0]) + 1
            chosen, batch = parts[position].from_space(pairs[1], dtype, device)
            if batch:
                raise ValueError(f"{self.name} takes one value in each pair, got a batch of {tuple(batch)}")
            return TensorDict({**unchosen, "choice": index, self.names[position]: chosen}, ())

        action = actions(value)
        return action, action.shape
