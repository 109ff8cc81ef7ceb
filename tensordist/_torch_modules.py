"""The submodules of `torch.distributions`, so that `from tensordist.normal import Normal` works as torch's does."""

import sys
from types import ModuleType
from typing import Any

import torch


def mirror_submodules(ours: dict[str, Any]) -> None:
    """Add each one to the namespace `ours`, with our classes and functions in place of those of the same name."""
    for name, module in vars(torch.distributions).items():
        if not isinstance(module, ModuleType) or module.__name__ != f"torch.distributions.{name}":
            continue
        replaced = {key: ours[key] for key in getattr(module, "__all__", ()) if key in ours}
        if any(value is not getattr(module, key) for key, value in replaced.items()):
            kept = {key: getattr(module, key) for key in module.__all__}
            module = ModuleType(f"tensordist.{name}")
            vars(module).update(kept | replaced)
        ours[name] = sys.modules[f"tensordist.{name}"] = module
