"""The C++ extension, whose sources are in `native/`. Only `native.py` imports it."""

from typing import Any

from torch import Tensor

KERNELS: tuple[str, ...]
INSTRUCTION_SETS: tuple[str, ...]  # Those that this CPU has. The last is the widest, and is in use at first.

def forward(kernel: int, event_dims: int, arguments: tuple[Any, ...], /) -> tuple[Any, ...] | None:
    """The flags of what it saw, and then the outputs; or None if it does not take these arguments."""

def backward(
    kernel: int, event_dims: int, arguments: tuple[Any, ...], gradients: tuple[Tensor, ...], /
) -> tuple[Tensor | None, ...] | None:
    """The arguments' gradients; or None if it does not take these, or if one is not finite."""

def use_instructions(name: str, /) -> None: ...
