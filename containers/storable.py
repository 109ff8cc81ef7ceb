"""A container as named parts, which is how files, messages and pickles all hold it."""

from __future__ import annotations

from typing import Any

import torch
from torch import Size

from containers import type_names
from containers.checks import MismatchError, Path, describe
from containers.node import NO_STATIC, Node
from containers.views import links_if_any, links_of


class Storable(Node):
    __slots__ = ()

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        type_names.register(cls)

    def _saved_state(self) -> dict[str, Any]:
        """What a subclass keeps in slots of its own. The names are part of the file format."""
        return {}

    def _restore_state(self, state: dict[str, Any]) -> None:
        """The inverse of `_saved_state`. The shape and the leaves are already set."""

    def _extra_state(self) -> Any:
        """What a pytree context keeps beside the static fields. It is compared with `==`."""
        return None

    def _set_extra_state(self, state: Any) -> None:
        pass

    def _check_stored(self, path: Path) -> None:
        """Check what is saved or loaded against the class's declarations, reading no tensor's values.

        A declaration that was added since the file was written gets its default here.
        """

    def __getstate__(self) -> dict[str, Any]:
        return {
            "shape": self._shape,
            "device": self._device,
            "entries": self._data,
            "static": self._static,
            "attributes": getattr(self, "__dict__", {}),
            "state": self._saved_state(),
        }

    def __setstate__(self, parts: dict[str, Any]) -> None:
        self._shape, self._data = Size(parts["shape"]), parts["entries"]
        self._static = parts["static"] or NO_STATIC
        self._device = None if parts["device"] is None else self._device_of_leaves(parts["device"])
        if parts["attributes"]:
            self.__dict__.update(parts["attributes"])
        self._restore_state(parts["state"])
        if parts.get("is_shared"):
            links_of(self)[0].group.is_shared = True

    def _device_of_leaves(self, default: torch.device) -> torch.device | None:
        """`torch.load(map_location=...)` moves tensors, and not the device that their container recorded."""
        devices = {tensor.device for _, tensor in self._tensors()} or {default}
        return devices.pop() if len(devices) == 1 else None

    def __reduce__(self) -> tuple[Any, ...]:
        # Our classes go by name, as their modules are private. pickle imports a user's class as usual.
        cls, parts, links = type(self), self.__getstate__(), links_if_any(self)
        if links and links[0].group.is_shared:
            parts["is_shared"] = True
        return _restore, (type_names.public_name(cls) if type_names.is_ours(cls) else cls,), parts


def _restore(kind: str | type) -> Any:
    """An empty container for a pickle to fill. Pickles call it as `tensordist._restore`, which must stay."""
    cls = type_names.find_container(kind) if isinstance(kind, str) else kind
    if not issubclass(cls, Storable):
        raise TypeError(f"expected a container class, got {cls!r}")
    return object.__new__(cls)


_restore.__module__ = "tensordist"
torch.serialization.add_safe_globals([_restore])


def check_names(node: Node, path: Path, unknown: list[str], missing: list[str]) -> None:
    faults = [f"has no {name!r}" for name in unknown] + [f"needs {name!r}" for name in missing]
    if faults:
        raise MismatchError(f"{describe(path)}: the class {type(node).__name__} {' and '.join(faults)}")
