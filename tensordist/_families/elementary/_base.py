"""What the families that are sampled by inverting their cdf have in common."""

import math
from typing import Any

import torch
from torch import Generator, Size, Tensor
from torch.distributions import Transform, constraints

from tensordist._core import Parameter, TensorDistribution, from_torch, parameter
from tensordist._kernels.near_zero import magnitude


class InverseCDFSampled(TensorDistribution):
    """Its noise is never at an end of its range, where a quantile is infinite."""

    def _open_uniform(self, shape: Size, generator: Generator | None) -> Tensor:
        """Noise from (0, 1)."""
        noise = self._uniform(shape, generator)
        return noise.clamp_min_(torch.finfo(noise.dtype).eps / 4)

    def _centred_uniform(self, shape: Size, generator: Generator | None) -> Tensor:
        """Noise from (-1/2, 1/2). The extra half step makes the grid of `torch.rand` symmetric."""
        noise = self._uniform(shape, generator)
        return noise - (0.5 - torch.finfo(noise.dtype).eps / 4)

    def _exponential(self, shape: Size, generator: Generator | None) -> Tensor:
        """Standard exponential noise, finite and above 0."""
        return self._open_uniform(shape, generator).log_().neg_()

    @property
    def deterministic_sample(self) -> Tensor:
        return super().deterministic_sample.nan_to_num(math.nan)  # A mean or median can overflow.


class TransformedInTorch(InverseCDFSampled):
    """torch builds it as a `TransformedDistribution`, and so has these two attributes."""

    @property
    def base_dist(self) -> Any:
        return from_torch(self._to_torch().base_dist)  # type: ignore[attr-defined]

    @property
    def transforms(self) -> list[Transform]:
        return self._to_torch().transforms  # type: ignore[attr-defined, no-any-return]


class Symmetric(InverseCDFSampled):
    """A location-scale family that is symmetric about `loc`. It writes only its left tail."""

    loc: Parameter = parameter(constraints.real)
    scale: Parameter = parameter(constraints.positive)
    _support = constraints.real
    _log_prob_covers_outside = _is_symmetric = True

    def _tail_beyond(self, distance: Tensor) -> Tensor:
        """The probability below `loc - distance`, for a distance >= 0."""
        return self._log_tail_beyond(distance).exp()

    def _log_tail_beyond(self, distance: Tensor) -> Tensor:
        return self._tail_beyond(distance).log()

    def _distance_at(self, tail: Tensor) -> Tensor:
        """The inverse of `_tail_beyond`, in units of `scale`."""
        raise NotImplementedError

    def _below(self, offset: Tensor) -> Tensor:
        tail = self._tail_beyond(magnitude(offset))
        return torch.where(offset < 0, tail, 1 - tail)

    def _log_below(self, offset: Tensor) -> Tensor:
        log_tail = self._log_tail_beyond(magnitude(offset))
        return torch.where(offset < 0, log_tail, torch.log1p(-log_tail.exp()))

    def _cdf(self, value: Tensor) -> Tensor:
        return self._below(value - self.loc)

    def _survival(self, value: Tensor) -> Tensor:
        return self._below(self.loc - value)

    def _log_cdf(self, value: Tensor) -> Tensor:
        return self._log_below(value - self.loc)

    def _log_survival(self, value: Tensor) -> Tensor:
        return self._log_below(self.loc - value)

    def _icdf(self, value: Tensor) -> Tensor:
        left = value < 0.5
        distance = self._distance_at(torch.where(left, value, 1 - value))
        return torch.addcmul(self.loc, torch.where(left, -distance, distance), self.scale)

    def _median(self) -> Tensor:
        return self.loc

    _mean = _mode = _deterministic_sample = _median
