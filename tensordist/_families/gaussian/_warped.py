"""What the families that are functions of one Normal sample have in common."""

from typing import TYPE_CHECKING

import torch
from torch import Generator, Size, Tensor

from tensordist._core import TensorDistribution
from tensordist._families.gaussian.normal import Normal
from tensordist._kernels.normal import normal_cdf, normal_icdf, normal_log_cdf, normal_quantile_at_logit
from tensordist._kernels.precision import in_float64


class WarpedNormal(TensorDistribution):
    """The distribution of `_warp(U)` for U ~ Normal(loc, scale), where `_warp` never falls and `_unwarp` undoes it."""

    _is_location_scale = False

    if TYPE_CHECKING:

        @property
        def loc(self) -> Tensor: ...
        @property
        def scale(self) -> Tensor: ...

    @property
    def base_dist(self) -> Normal:
        """The Normal from which the samples are made."""
        return Normal(self.loc, self.scale, validate_args=self._validate, event_dims=self._event_dims)

    def _warp(self, u: Tensor) -> Tensor:
        raise NotImplementedError

    def _warp_inside(self, u: Tensor) -> Tensor:
        """`_warp`, but always at a point whose log-probability is finite."""
        return self._warp(u)

    def _quantile(self, u: Tensor) -> Tensor:
        """`_warp`, with a slope that is right far into the tails."""
        return self._warp(u)

    def _unwarp(self, value: Tensor) -> Tensor:
        raise NotImplementedError

    @in_float64
    def _deviations(self, value: Tensor) -> Tensor:
        # In float32, a narrow distribution far from 0 would see the rounding of `_unwarp` as a deviation.
        return (self._unwarp(value) - self.loc) / self.scale

    def _rsample(self, shape: Size, generator: Generator | None) -> Tensor:
        return self._warp_inside(torch.addcmul(self.loc, self._normal(shape, generator), self.scale))

    def _cdf(self, value: Tensor) -> Tensor:
        return normal_cdf(self._deviations(value))

    def _survival(self, value: Tensor) -> Tensor:
        return normal_cdf(-self._deviations(value))

    def _log_cdf(self, value: Tensor) -> Tensor:
        return normal_log_cdf(self._deviations(value))

    def _log_survival(self, value: Tensor) -> Tensor:
        return normal_log_cdf(-self._deviations(value))

    def _icdf(self, value: Tensor) -> Tensor:
        return self._quantile(torch.addcmul(self.loc, normal_icdf(value), self.scale))

    def _stddev(self) -> Tensor:
        # A saturated distribution's variance underflows, and the slope of sqrt is infinite at 0.
        variance = self._variance()
        return torch.where(variance < torch.finfo(variance.dtype).tiny, variance.detach(), variance).sqrt()

    def _median(self) -> Tensor:
        return self._warp(self.loc)

    def _deterministic_sample(self) -> Tensor:
        return self._warp_inside(self.loc)

    def _quantile_at_logit(self, logit: Tensor) -> Tensor:
        return self._quantile(torch.addcmul(self.loc, normal_quantile_at_logit(logit), self.scale))
