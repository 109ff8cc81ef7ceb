"""The submodules of `torch.distributions`, so that `from tensordist.normal import Normal` works as torch's does."""

import sys
from types import ModuleType
from typing import Any

import torch


def mirror_submodules(ours: dict[str, Any]) -> None:
    """Add each one to the namespace `ours`, with our editions of what `torch.distributions` exports from it."""
    for name, module in vars(torch.distributions).items():
        if not isinstance(module, ModuleType) or module.__name__ != f"torch.distributions.{name}":
            continue
        theirs = {key: getattr(module, key) for key in getattr(module, "__all__", ())}
        # `constraints.stack` and our `stack` share only a name.
        editions = {} if name == "constraints" else {key: ours[key] for key in theirs if key in ours}
        if theirs | editions != theirs:
            module = ModuleType(f"tensordist.{name}")
            vars(module).update(theirs | editions)
        ours[name] = sys.modules[f"tensordist.{name}"] = module
