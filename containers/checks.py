"""What makes a leaf fit its container, and the errors that say when it does not."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch

Path = tuple[str, ...]
DeviceLike = torch.device | str | int


class MismatchError(ValueError, RuntimeError):
    """Shapes, devices or keys disagree. Code written for torch catches either base class."""

    __module__ = "tensordist"


class _Switch(threading.local):
    checking = True


_switch = _Switch()


@contextmanager
def unsafe_construction() -> Iterator[None]:
    """Turn the shape and device checks of constructors off, for the current thread."""
    before, _switch.checking = _switch.checking, False
    try:
        yield
    finally:
        _switch.checking = before


def checks_enabled() -> bool:
    return _switch.checking


def describe(path: Path) -> str:
    """Name a place in a container as a user would index it."""
    if not path:
        return "the container"
    return f"key {path[0]!r}" if len(path) == 1 else f"key {path!r}"


def as_shape(shape: Sequence[int] | int | None) -> torch.Size:
    if type(shape) is torch.Size:
        return shape
    size = torch.Size(() if shape is None else (shape,) if isinstance(shape, int) else shape)
    for length in size:
        if length < 0:
            raise ValueError(f"a batch shape has no negative sizes, got {tuple(size)}")
    return size


def as_device(device: DeviceLike) -> torch.device:
    """The device that a tensor put on `device` reports: "cuda" is "cuda:0", and "cpu:0" is "cpu"."""
    return torch.empty(0, device=device).device


def as_element(number: Any, leaf: torch.Tensor, path: Path) -> torch.Tensor:
    """A number as a 0-d tensor like `leaf`, which must be able to hold it."""
    try:
        if isinstance(number, float) and not (leaf.is_floating_point() or leaf.is_complex()):
            if not number.is_integer():
                raise RuntimeError(f"{leaf.dtype} cannot hold {number}")
            number = int(number)
        return leaf.new_full((), number)
    except (RuntimeError, OverflowError) as error:
        raise MismatchError(f"{describe(path)}: {error}") from None


def check_fit(leaf: Any, shape: torch.Size, device: torch.device | None, path: Path) -> None:
    if leaf.shape[: len(shape)] != shape and _switch.checking:
        raise MismatchError(
            f"{describe(path)}: expected a shape that starts with the batch shape {tuple(shape)}, "
            f"got {tuple(leaf.shape)}"
        )
    if device is None:
        return
    if isinstance(leaf, torch.Tensor):
        if leaf.device != device and _switch.checking:
            raise MismatchError(
                f"{describe(path)}: expected device {device}, got {leaf.device}; move it with .to() first"
            )
    else:
        for key, inner in leaf._data.items():
            check_fit(inner, shape, device, (*path, key))
