"""The module paths that pickles of earlier releases name. A module or a constraint is pickled by its path."""

import importlib
import sys
from types import ModuleType

_MOVED = {
    "_distribution": "_core.distribution",
    "_distribution_module": "_modules.distribution_module",
    "_families.composite": "_wrappers",
    "_families.composite.foreign": "_core.foreign",
    "_families.composite.opaque": "_core.shared",
    "_families.composite.transform_steps": "_transforms.images",
    **{
        f"_families.composite.{x}": f"_wrappers.{x}"
        for x in ("independent", "joint", "mixture", "transformed")
    },
    "_policy_head": "_modules.policy_head",
    **{
        f"_policy_head.{name}": f"_modules.policy_head.{name}"
        for name in ("box", "discrete", "head", "nested", "part", "pinned_normal")
    },
    "_torch_twins": "_core.torch_conversion",
    "_unconstrained": "_modules.unconstrained",
    "special._regularised": "special",
}
_RENAMED = {"Shared": "Opaque", "Span": "_Span"}


def keep_released_paths() -> None:
    for old, new in _MOVED.items():
        contents = vars(importlib.import_module(f"tensordist.{new}"))
        module = sys.modules[f"tensordist.{old}"] = ModuleType(f"tensordist.{old}")
        vars(module).update({_RENAMED.get(name, name): x for name, x in contents.items() if name[:2] != "__"})
