"""Dict and Tuple, whose distribution is a Joint. Its names are strings, so a Tuple's are "0", "1" and so on."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import torch
from torch import Size, Tensor, nn

from containers import Path, TensorDict
from tensordist._modules.policy_head.part import Part
from tensordist._wrappers import Joint


class _Nested(Part):
    def __init__(self, kind: str, parts: dict[Any, Part], path: Path) -> None:
        widths = [part.width for part in parts.values()]
        super().__init__(kind, path, sum(widths))
        self.widths, self.parts = widths, nn.ModuleList(parts.values())
        self.space_keys, self.names = list(parts), [str(key) for key in parts]
        if len(set(self.names)) != len(self.names):
            raise ValueError(f"{self.name} has keys that are equal as strings: {self.space_keys}")

    def leaves(self, path: Path = ()) -> dict[Path, Part]:
        members: Any = zip(self.names, self.parts, strict=True)
        return {place: leaf for name, part in members for place, leaf in part.leaves((*path, name)).items()}

    def _table(self, value: Any) -> dict[str, Any]:
        if not isinstance(value, (Mapping, TensorDict)):
            raise TypeError(f"{self.name} takes the entries {self.space_keys}, got a {type(value).__name__}")
        return {str(key): entry for key, entry in value.items()}

    def _members(self, value: Any, partial: bool = False) -> list[tuple[Any, Any]]:
        """Each part with its entry in `value`, or with None if that is `partial` and has none."""
        table = self._table(value)
        if any(name not in self.names for name in table) or (not partial and len(table) != len(self.names)):
            raise KeyError(f"{self.name} has the keys {self.names}, got {list(table)}")
        return [(part, table.get(name)) for name, part in zip(self.names, self.parts, strict=True)]

    def forward(self, outputs: Tensor, mask: Any) -> Joint:
        members = self._members({} if mask is None else mask, partial=True)
        shares = zip(self.names, members, outputs.split(self.widths, -1), strict=True)
        return Joint({name: part(share, inner) for name, (part, inner), share in shares})

    def _values(self, action: Any) -> list[Any]:
        return [part.to_space(entry) for part, entry in self._members(action)]

    def from_space(self, value: Any, dtype: torch.dtype, device: torch.device) -> tuple[TensorDict, Size]:
        members = [part.from_space(entry, dtype, device) for part, entry in self._members(value)]
        actions, batches = zip(*members, strict=True)
        if len(set(batches)) > 1:
            shapes = dict(zip(self.names, map(tuple, batches), strict=True))
            raise ValueError(f"{self.name} takes entries of one batch shape, got {shapes}")
        return TensorDict(dict(zip(self.names, actions, strict=True)), batches[0]), batches[0]


class DictPart(_Nested):
    def __init__(self, parts: dict[Any, Part], path: Path) -> None:
        super().__init__("Dict", parts, path)

    def to_space(self, action: Any) -> dict[Any, Any]:
        return dict(zip(self.space_keys, self._values(action), strict=True))


class TuplePart(_Nested):
    def __init__(self, parts: dict[Any, Part], path: Path) -> None:
        super().__init__("Tuple", parts, path)

    def _table(self, value: Any) -> dict[str, Any]:
        if not isinstance(value, (tuple, list)):
            return super()._table(value)
        if len(value) != len(self.names):
            raise ValueError(f"{self.name} takes {len(self.names)} entries, got {len(value)}")
        return dict(zip(self.names, value, strict=True))

    def to_space(self, action: Any) -> tuple[Any, ...]:
        return tuple(self._values(action))
