from __future__ import annotations

import math

import torch
from torch import Generator, Size, Tensor

from tensordist._kernels.precision import in_float64
from tensordist._wrappers._scalar_base import name_of
from tensordist._wrappers._zero_modified import ZeroModified


class Hurdle(ZeroModified):
    """Zero with probability `probs`, and otherwise a sample of `base` given that it is not zero.

    Over a base with no mass at zero, such as a Gamma, it equals `ZeroInflated`.

    >>> d = tensordist.Hurdle(tensordist.Poisson(2.0), probs=0.25)
    >>> d.log_prob(0.0).exp(), d.mean
    (tensor(0.2500), tensor(1.7348))
    """

    def _check_values(self) -> None:
        super()._check_values()
        if self._has_own_zeros():
            self._require(
                self.detach()._has_other_values(), "base", f"'{name_of(self.base)} has mass away from 0'"
            )

    @in_float64
    def _has_other_values(self) -> Tensor:
        return self._base_log_masses()[1] != -math.inf

    def _log_weight(self) -> Tensor:
        return self._log_failure() - self._base_log_masses()[1]

    def _log_zero(self) -> Tensor:
        return self._log_success()

    def _sample(self, shape: Size, generator: Generator | None) -> Tensor:
        if self._has_own_zeros():
            return in_float64(Hurdle._inverted_noise)(self, shape, generator)
        samples = self._base_sample(shape, generator)
        return samples.masked_fill(self._uniform(shape, generator) < self._success(), 0)

    @in_float64
    def _log_prob(self, value: Tensor) -> Tensor:
        return torch.where(value == 0, self._log_zero(), self._log_weight() + self._base_log_term(value))
