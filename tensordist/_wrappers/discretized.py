from __future__ import annotations

import math
from typing import Any

import torch
from torch import Tensor
from torch.distributions import constraints

from tensordist._core import Parameter, log_prob_outside, parameter, register_kl
from tensordist._core.evaluation import has_density
from tensordist._core.support import bounds
from tensordist._kernels.precision import in_float64
from tensordist._kernels.row_chunks import may_occur
from tensordist._wrappers._bounded import Clamped
from tensordist._wrappers._univariate_kl import can_integrate_kl, integrated_kl

_LAST_HALF = 2.0**52  # From here on, float64 has no number halfway between two integers.


class Discretized(Clamped):
    """`base` rounded to the integers from `low` to `high`: k has the mass of (k - 1/2, k + 1/2].

    The two ends take the tails, as in the discretised logistic of PixelCNN++.

    >>> d = tensordist.Discretized(tensordist.Logistic(0.0, 1.0))
    >>> d.log_prob(torch.tensor([-180.0, 180.0]))
    tensor([-179.9587, -179.9587])
    """

    # Padded rows get a short range, since the sums over a heavy-tailed base would have no end.
    low: Parameter = parameter(constraints.real, default=-math.inf, trained=False, pad=0.0)
    high: Parameter = parameter(constraints.real, default=math.inf, at_least="low", trained=False, pad=1.0)
    _needs_density = False

    @property
    def _support(self) -> Any:
        return constraints.integer_interval(*map(self._image, bounds(self.base.support)))

    def _on_integers(self) -> bool:
        return True

    def _image(self, value: Any) -> Any:
        if isinstance(value, Tensor):
            below = value.floor()  # Subtracting a half first would round a large float32.
            value = below + (value - below > 0.5)
        elif math.isfinite(value):
            value = math.ceil(value - 0.5)
        return super()._image(value)

    def _preimage(self, value: Tensor) -> Tensor:
        return super()._preimage(value.floor()) + 0.5

    @in_float64
    def _log_prob(self, value: Tensor) -> Tensor:
        log_probs, (low, high) = self._log_mass_between(value - 1, value), self._limits()
        is_vast = (value.abs() >= _LAST_HALF) & (value > low) & (value < high)
        if has_density(self.base) and may_occur(is_vast):
            log_probs = torch.where(is_vast, self._base_log_prob(value), log_probs)
        return torch.where(value == value.floor(), log_probs, log_prob_outside(value))

    def _peaks(self) -> list[Tensor]:
        return [self._image(peak) for peak in super()._peaks()]


register_kl(Discretized, Discretized, applies=can_integrate_kl)(integrated_kl)
