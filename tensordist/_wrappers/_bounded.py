"""Wrappers that confine a base between `low` and `high`, and those of them that do so by clamping."""

from __future__ import annotations

import math
from typing import Any

import torch
from torch import Generator, Size, Tensor
from torch.distributions import constraints

from tensordist._core import Parameter, elementwise, parameter
from tensordist._wrappers._scalar_base import larger, log_mass_between, smaller
from tensordist._wrappers._univariate import UnivariateWrapper
from tensordist._wrappers.jumps import Jumps, jumps_of


class Bounded(UnivariateWrapper):
    low: Parameter = parameter(constraints.real, default=-math.inf, trained=False)
    high: Parameter = parameter(constraints.real, default=math.inf, at_least="low", trained=False)

    def _on_integers(self) -> bool:
        return bool(self.base.support.is_discrete)

    def _limits(self) -> tuple[Any, Any]:
        """The least and the greatest value that the bounds allow. One that was not given stays a number."""
        low, high = self._data.get("low", -math.inf), self._data.get("high", math.inf)
        if not self._on_integers():
            return low, high
        return low.ceil() if "low" in self._data else low, high.floor() if "high" in self._data else high

    def _density_jumps(self) -> Jumps:
        jumps = jumps_of(self.base)
        return jumps._replace(ends=[*jumps.ends, *self._limits()])

    def _check_values(self) -> None:
        super()._check_values()
        low, high = (torch.zeros_like(self.low) + limit for limit in self._limits())
        self._require((low <= high) & (low < math.inf) & (high > -math.inf), "low", self._non_empty())

    def _non_empty(self) -> str:
        return f"'[low, high] is not empty{', and holds an integer' if self._on_integers() else ''}'"


class Clamped(Bounded):
    """A rising function of the base's samples, so its tails and quantiles are the base's at other points."""

    def _image(self, value: Any) -> Any:
        low, high = self._limits()
        return smaller(larger(value, low), high)

    def _preimage(self, value: Tensor) -> Tensor:
        """The greatest value of the base whose image is at most `value`."""
        low, high = self._limits()
        return torch.where(value < low, -math.inf, torch.where(value >= high, math.inf, value))

    def _sample(self, shape: Size, generator: Generator | None) -> Tensor:
        return self._image(self._base_sample(shape, generator))  # type: ignore[no-any-return]

    def _log_tail(self, value: Tensor, upper: bool) -> Tensor:
        return (self.base.log_survival if upper else self.base.log_cdf)(self._preimage(value))

    def _log_mass_between(self, low: Tensor, high: Tensor) -> Tensor:
        return log_mass_between(self.base, self._preimage(low), self._preimage(high))

    def _quantile_at_logit(self, logit: Tensor) -> Tensor:
        return self._image(elementwise(self.base, "quantile_at_logit", logit))  # type: ignore[no-any-return]
