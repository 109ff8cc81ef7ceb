"""Box. Its actions are floats in the space's own shape and units, which an integer Box rounds."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
import torch
from torch import Size, Tensor
from torch.nn.functional import softplus

from containers import Path
from tensordist._core import TensorDistribution
from tensordist._families.gaussian import Normal, TanhNormal, TruncatedNormal
from tensordist._modules.policy_head.part import Part
from tensordist._modules.policy_head.pinned_normal import PinnedNormal

_LEAST_SCALE = 1e-3
_SOFTPLUS_OF_THIS_IS_ONE = math.log(math.e - 1)
# Environments write `finfo.max` and the like for "no bound". Squares of more than this overflow float32.
_HUGE = 1e18


class BoxPart(Part):
    low: Tensor
    high: Tensor
    centre: Tensor
    unit: Tensor

    def __init__(self, space: Any, path: Path) -> None:
        self.shape = tuple(map(int, space.shape))
        super().__init__("Box", path, 2 * math.prod(self.shape))
        self.space, self.is_whole = space, space.dtype.kind != "f"

    def place(self, dtype: torch.dtype, device: torch.device) -> None:
        """Round the space's bounds to `dtype`, and choose the family that suits them."""
        low, high = (end.to(dtype) for end in self._wide_bounds(torch.finfo(dtype).max / 4))
        has_low, has_high = low.isfinite(), high.isfinite()
        bounded = has_low & has_high
        # An output of 0 stands for the middle of an interval, or else for the one bound that there is.
        centre = torch.where(bounded, (low + high) / 2, torch.where(has_low, low, high.where(has_high, 0.0)))
        unit = torch.where(bounded & (low < high), (high - low) / 2, 1.0).clamp(1 / _HUGE, _HUGE)
        for name, constant in {"low": low, "high": high, "centre": centre, "unit": unit}.items():
            self.register_buffer(name, constant.to(device), persistent=False)
        self.is_unit_box = bool(((low == -1) & (high == 1)).all())
        self.has_pins, self.is_bounded = bool((low == high).any()), bool(bounded.all())
        self.is_unbounded = not (has_low | has_high).any()

    def _wide_bounds(self, largest: float) -> tuple[Tensor, Tensor]:
        space = self.space
        low, high = space.low.astype(np.float64), space.high.astype(np.float64)
        # Rounding gives each whole number, the ends too, an interval of width 1.
        margin = np.where(space.low < space.high, 0.5, 0.0) if self.is_whole else 0.0
        has_low = space.bounded_below & ((low > -_HUGE) | (high <= -_HUGE))
        has_high = space.bounded_above & ((high < _HUGE) | (low >= _HUGE))
        low = np.where(has_low, np.clip(low - margin, -largest, largest), -np.inf)
        high = np.where(has_high, np.clip(high + margin, -largest, largest), np.inf)
        return torch.from_numpy(low), torch.from_numpy(high)

    def forward(self, outputs: Tensor, mask: Any) -> TensorDistribution:
        if mask is not None:
            raise ValueError(f"{self.name} cannot be masked; its mask must be None")
        loc, spread = (half.reshape(outputs.shape[:-1] + self.shape) for half in outputs.chunk(2, -1))
        scale, rank = softplus(spread + _SOFTPLUS_OF_THIS_IS_ONE) + _LEAST_SCALE, len(self.shape)
        if self.is_unit_box:
            return TanhNormal(loc, scale, event_dims=rank)
        if self.is_bounded and not self.has_pins:
            return TanhNormal(loc, scale, self.low, self.high, event_dims=rank)
        if self.is_unbounded:
            return Normal(loc, scale, event_dims=rank)
        loc, scale = torch.addcmul(self.centre, self.unit, loc), self.unit * scale
        family = PinnedNormal if self.has_pins else TruncatedNormal
        return family(loc, scale, self.low, self.high, event_dims=rank)

    def to_space(self, action: Any) -> Any:
        array, _ = self.read(action, self.shape)
        self.check_range(array, -np.inf, np.inf, whole=False)
        low, high, dtype = self.space.low, self.space.high, self.space.dtype
        if self.is_whole:
            array = np.rint(array.astype(np.float64))
        else:
            low, high = np.maximum(low, np.finfo(dtype).min), np.minimum(high, np.finfo(dtype).max)
        # The ends are put in after the cast: a float64 cannot hold every int64, and could overflow it.
        below, above = array <= low, array >= high
        inside = np.where(below | above, 0, array).astype(dtype)
        return np.where(below, low, np.where(above, high, inside))

    def from_space(self, value: Any, dtype: torch.dtype, device: torch.device) -> tuple[Tensor, Size]:
        array, batch = self.read(value, self.shape)
        if not self.is_whole and array.dtype.kind == "f":
            array = array.astype(self.space.dtype)  # Python's 0.1 is below a float32 bound of 0.1.
        self.check_range(array, self.space.low, self.space.high, self.is_whole)
        action = torch.as_tensor(array.astype(np.float64), dtype=dtype, device=device)
        return action.nan_to_num().clamp(self.low, self.high), batch
