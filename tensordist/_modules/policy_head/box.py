"""Box. Its actions are floats in the space's own shape and units, which an integer Box rounds."""

from __future__ import annotations

import math
import operator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Size, Tensor
from torch.nn.functional import softplus

from containers import Path
from tensordist._core import TensorDistribution
from tensordist._families.categorical import Categorical
from tensordist._families.gamma_beta import ScaledBeta
from tensordist._families.gaussian import Normal, TanhNormal, TruncatedNormal
from tensordist._kernels.clamping import clamp
from tensordist._modules.policy_head.part import Part
from tensordist._modules.policy_head.pinned_normal import PinnedNormal
from tensordist._wrappers import MixtureSameFamily

_LEAST_SCALE = 1e-3
_SOFTPLUS_OF_THIS_IS_ONE = math.log(math.e - 1)
# Environments write `finfo.max` and the like for "no bound". Squares of more than this overflow float32.
_HUGE = 1e18
_FAMILIES = ("auto", "tanh", "normal", "truncated", "beta")


@dataclass(frozen=True)
class BoxOptions:
    family: str = "auto"
    components: int = 1
    initial_scale: float | None = None

    def __post_init__(self) -> None:
        if self.family not in _FAMILIES:
            raise ValueError(
                f"PolicyHead: box_family must be one of {_FAMILIES}, got {self.family!r}; "
                "for a mixture of any of them, give mixture_components"
            )
        if operator.index(self.components) < 1:
            raise ValueError(f"PolicyHead: mixture_components must be at least 1, got {self.components}")
        if self.initial_scale is not None and not _LEAST_SCALE < self.initial_scale <= 1e4:
            raise ValueError(
                f"PolicyHead: initial_scale must be above {_LEAST_SCALE} and at most 10000, "
                f"got {self.initial_scale}"
            )


class BoxPart(Part):
    """Its outputs are the logits of a mixture's components if it is one, the locations, and then the spreads."""

    options = BoxOptions()  # Pickles of the first release have none.
    low: Tensor
    high: Tensor
    centre: Tensor
    unit: Tensor

    def __init__(self, space: Any, path: Path, options: BoxOptions) -> None:
        self.shape = tuple(map(int, space.shape))
        count, size = int(options.components), math.prod(self.shape)
        super().__init__("Box", path, 2 * count * size + (count if count > 1 and size else 0))
        self.space, self.is_whole = space, space.dtype.kind != "f"
        self.options, self.spread_width = options, count * size

    def initial_outputs(self) -> list[float]:
        count, scale, spread = self.options.components, self.options.initial_scale, 0.0
        if scale is not None:
            excess = scale - _LEAST_SCALE
            spread = excess + math.log(-math.expm1(-excess)) - _SOFTPLUS_OF_THIS_IS_ONE
        # Components that started alike would get alike gradients, and stay so for long.
        locs = [(2 * k + 1) / count - 1 for k in range(count) for _ in range(math.prod(self.shape))]
        return [0.0] * (self.width - 2 * len(locs)) + locs + [spread] * len(locs)

    def place(self, dtype: torch.dtype, device: torch.device) -> None:
        """Round the space's bounds to `dtype`, and choose the family that suits them."""
        low, high = (end.to(dtype) for end in self._wide_bounds(torch.finfo(dtype).max / 4))
        has_low, has_high = low.isfinite(), high.isfinite()
        bounded = has_low & has_high
        # An output of 0 stands for the middle of an interval, or else for the one bound that there is.
        centre = torch.where(bounded, (low + high) / 2, torch.where(has_low, low, high.where(has_high, 0.0)))
        unit = clamp(torch.where(bounded & (low < high), (high - low) / 2, 1.0), 1 / _HUGE, _HUGE)
        for name, constant in {"low": low, "high": high, "centre": centre, "unit": unit}.items():
            self.register_buffer(name, constant.to(device), persistent=False)
        self.is_unit_box = bool(((low == -1) & (high == 1)).all())
        self.has_pins, self.is_bounded = bool((low == high).any()), bool(bounded.all())
        self.is_unbounded = not (has_low | has_high).any()
        if self.options.family in ("tanh", "beta") and (self.has_pins or not self.is_bounded):
            raise ValueError(
                f"{self.name} needs finite bounds with low < high in every element for "
                f"box_family={self.options.family!r}; 'auto', 'normal' and 'truncated' take any Box"
            )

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
        count = self.options.components
        if count == 1:
            return self._distribution(outputs, outputs.shape[:-1])
        parts = self._distribution(outputs[..., count:], (*outputs.shape[:-1], count))
        return MixtureSameFamily(Categorical(logits=outputs[..., :count]), parts)

    def _distribution(self, outputs: Tensor, batch: tuple[int, ...]) -> TensorDistribution:
        loc, spread = (half.reshape((*batch, *self.shape)) for half in outputs.chunk(2, -1))
        scale, rank = softplus(spread + _SOFTPLUS_OF_THIS_IS_ONE) + _LEAST_SCALE, len(self.shape)
        family = self.options.family
        if family == "beta":
            # The mode is the stretched tanh(loc), and a small scale is the standard deviation at the centre.
            ones, zeros = (1 + (side * loc).sigmoid() / scale.square() for side in (2, -2))
            return ScaledBeta(ones, zeros, self.low, self.high, event_dims=rank)
        if family in ("auto", "tanh") and self.is_bounded and not self.has_pins:
            if self.is_unit_box:
                return TanhNormal(loc, scale, event_dims=rank)
            return TanhNormal(loc, scale, self.low, self.high, event_dims=rank)
        if self.is_unbounded:
            return Normal(loc, scale, event_dims=rank)
        loc, scale = torch.addcmul(self.centre, self.unit, loc), self.unit * scale
        if family == "normal":
            return Normal(loc, scale, event_dims=rank)
        truncated = PinnedNormal if self.has_pins else TruncatedNormal
        return truncated(loc, scale, self.low, self.high, event_dims=rank)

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
        return clamp(action.nan_to_num(), self.low, self.high), batch
