from typing import Any

import torch
from torch import Generator, Size, Tensor
from torch.distributions import constraints

from tensordist._core import Parameter, finite, parameter, register_kl
from tensordist._families._interval import divergence_by_bounds
from tensordist._families.gaussian._warped import WarpedNormal
from tensordist._kernels.broadcast import compact
from tensordist._kernels.chunked import in_chunks
from tensordist._kernels.clamping import clamp
from tensordist._kernels.estimates import normal_estimates
from tensordist._kernels.normal import normal_divergence
from tensordist._kernels.open_interval import with_sigmoid_slope
from tensordist._kernels.precision import HALF
from tensordist._kernels.tanh_normal import (
    squash,
    tanh_normal_entropy,
    tanh_normal_log_prob,
    tanh_normal_mean,
    tanh_normal_peak,
    tanh_normal_sample_and_log_prob,
    tanh_normal_variance,
    unsquash,
)
from tensordist._kernels.tanh_normal_divergence import nested_divergence

_UNIT_INTERVAL = constraints.interval(-1.0, 1.0)


class TanhNormal(WarpedNormal):
    """The distribution of tanh(U) for U ~ Normal(loc, scale), stretched from (-1, 1) to (low, high).

    Samples are strictly inside, and a value exactly on a bound counts as the nearest float inside.
    `rsample_and_log_prob` evaluates the sample before the tanh, so it is exact in saturation, as SAC needs.
    `sample_and_log_prob` evaluates what it returns, so PPO's first ratio is 1. `mode` is the density's peak,
    while `median` and `deterministic_sample` are the squashed `loc`.

    >>> d = tensordist.TanhNormal(0.5, 1.0)
    >>> d.deterministic_sample, d.mean, d.mode
    (tensor(0.4621), tensor(0.2955), tensor(0.9858))
    """

    loc: Parameter = parameter(constraints.real)
    scale: Parameter = parameter(constraints.positive)
    low: Parameter = parameter(constraints.real, default=-1.0, requires=finite, trained=False)
    high: Parameter = parameter(constraints.real, default=1.0, requires=finite, above="low", trained=False)
    _log_prob_covers_outside = True

    def _has_bounds(self) -> bool:
        """False for the default bounds, which are not stored and need no arithmetic."""
        return "low" in self._data or "high" in self._data

    def _bounds(self) -> tuple[Tensor, ...]:
        return (compact(self.low), compact(self.high)) if self._has_bounds() else ()

    def _half_width(self) -> Tensor:
        return 0.5 * (compact(self.high) - compact(self.low))

    @property
    def _support(self) -> constraints.Constraint:
        return constraints.interval(self.low, self.high) if self._has_bounds() else _UNIT_INTERVAL

    def _warp(self, u: Tensor) -> Tensor:
        return squash(u, *self._bounds())

    def _unwarp(self, value: Tensor) -> Tensor:
        return unsquash(value, *self._bounds())[0]

    def _rsample_and_log_prob(self, shape: Size, generator: Generator | None) -> tuple[Tensor, Tensor]:
        noise = self._normal(shape, generator)
        return tanh_normal_sample_and_log_prob(self.loc, self.scale, noise, *self._bounds())

    def log_prob(self, value: Any) -> Tensor:
        if isinstance(value, Tensor) and value.dtype in HALF:  # The formula would find the nearest float32.
            value = torch.where((value == self.low) | (value == self.high), self._keep_inside(value), value)
        return super().log_prob(value)

    def _log_prob(self, value: Tensor) -> Tensor:
        return tanh_normal_log_prob(self.loc, self.scale, value, *self._bounds())

    def _quantile(self, u: Tensor) -> Tensor:
        return with_sigmoid_slope(self._warp(u), 2 * u, self.low, self.high)

    def _mean(self) -> Tensor:
        mean = in_chunks(tanh_normal_mean, self.loc, self.scale)
        return clamp(
            torch.addcmul(0.5 * (self.low + self.high), self._half_width(), mean), self.low, self.high
        )

    def _variance(self) -> Tensor:
        return in_chunks(tanh_normal_variance, self.loc, self.scale) * self._half_width().square()

    def _mode(self) -> Tensor:
        return self._warp(tanh_normal_peak(self.loc, self.scale))

    def _entropy(self) -> Tensor:
        return tanh_normal_entropy(self.loc, self.scale) + self._half_width().log()

    def _maximum_likelihood(self, data: Tensor, weights: Tensor, free: set[str]) -> dict[str, Tensor]:
        return normal_estimates(self._unwarp(data), weights, self.loc, free)


@register_kl(TanhNormal, TanhNormal)
def _tanh_normal_tanh_normal(p: TanhNormal, q: TanhNormal) -> Tensor:
    normals = p.loc, p.scale, q.loc, q.scale
    return divergence_by_bounds(
        p, q, normal_divergence(*normals), lambda *margins: in_chunks(nested_divergence, *normals, *margins)
    )
