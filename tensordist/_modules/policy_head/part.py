"""What the head asks of each kind of space, and the checks that the kinds share."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
from torch import Size, Tensor, nn
from torch.distributions import Distribution

from containers import Path, describe, is_free_to_read, is_readable, plain


class Part(nn.Module):
    """Called with `width` outputs of the head's layer and a mask, it gives one space's distribution."""

    spread_width = 0  # How many of its last outputs set a scale.

    def __init__(self, kind: str, path: Path, width: int) -> None:
        super().__init__()
        self.name = f"PolicyHead: the {kind}" + (f" at {describe(path)}" if path else "")
        self.width = width

    def leaves(self, path: Path = ()) -> dict[Path, Part]:
        """The parts that hold no others, in the order of their outputs."""
        return {path: self}

    def initial_outputs(self) -> list[float]:
        """Those of a new head, for a part that holds no others."""
        return [0.0] * self.width

    def to_space(self, action: Any) -> Any:
        raise NotImplementedError

    def from_space(self, value: Any, dtype: torch.dtype, device: torch.device) -> tuple[Any, Size]:
        """The action, and its batch shape."""
        raise NotImplementedError

    def read(self, value: Any, shape: tuple[int, ...]) -> tuple[np.ndarray[Any, Any], Size]:
        """Numbers whose shape ends with `shape`, and the batch shape in front of that."""
        if isinstance(value, Tensor):
            value = value.detach().cpu()
            value = (value.double() if value.is_floating_point() else value).numpy()
        array = np.asarray(plain(value, self.name))
        if array.dtype.kind not in "biuf":
            raise TypeError(f"{self.name} takes numbers, got a {type(value).__name__}")
        ndim = array.ndim - len(shape)
        if ndim < 0 or array.shape[ndim:] != shape:
            raise ValueError(f"{self.name} takes a shape that ends with {shape}, got {array.shape}")
        return array, Size(array.shape[:ndim])

    def check_range(self, array: np.ndarray[Any, Any], low: Any, high: Any, whole: bool) -> None:
        holds = (array >= low) & (array <= high)
        if whole and array.dtype.kind == "f":
            holds &= array == np.rint(array)
        if not holds.all():
            place = tuple(np.argwhere(~holds)[0].tolist())
            least, most = (np.broadcast_to(end, array.shape)[place] for end in (low, high))
            raise ValueError(
                f"{self.name} takes {'whole ' if whole else ''}numbers from {least} to {most}, "
                f"got {array[place]}" + (f" at index {place}" if place else "")
            )

    def read_mask(self, mask: Any, like: Tensor, event_rank: int, largest_code: int) -> Tensor:
        """A mask in the shape of `like`: bools, or Gymnasium's codes from 0 to `largest_code`."""
        if not isinstance(mask, Tensor):
            array = np.array(
                plain(mask, self.name)
            )  # A copy, since an environment may go on to change its own.
            if not torch.compiler.is_compiling() and array.dtype.kind not in "biuf":
                raise TypeError(f"{self.name} takes a mask of bools or numbers, got a {type(mask).__name__}")
            mask = torch.as_tensor(array)
        ndim = like.ndim - event_rank
        extra = like.ndim - mask.ndim
        if (
            not 0 <= extra <= ndim
            or mask.shape[ndim - extra :] != like.shape[ndim:]
            or any(n != 1 and n != m for n, m in zip(mask.shape, like.shape[extra:], strict=True))
        ):
            raise ValueError(
                f"{self.name} takes a mask whose shape ends with {tuple(like.shape[ndim:])} and broadcasts to "
                f"{tuple(like.shape)}, got {tuple(mask.shape)}"
            )
        # Only validation may make the host wait for a device.
        is_checked = is_free_to_read(mask) or (Distribution._validate_args and is_readable(mask))
        if mask.dtype is not torch.bool and is_checked:
            codes = self.read(mask, ())[0]
            if not np.isin(codes, range(largest_code + 1)).all():
                raise ValueError(
                    f"{self.name} takes a mask of bools, or of whole numbers from 0 to {largest_code}, "
                    f"got {np.setdiff1d(codes, range(largest_code + 1))[0]}"
                )
        return mask.to(like.device).expand(like.shape)  # type: ignore[no-any-return]
