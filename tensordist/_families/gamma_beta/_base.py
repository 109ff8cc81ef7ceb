"""What the families built from gamma variables share. They compute in float64 and round once."""

import math
from typing import Any

import torch
from torch import Generator, Size, Tensor

from tensordist._core import TensorDistribution
from tensordist._core.broadcasting import compact
from tensordist._kernels.elementary import least_positive
from tensordist._kernels.gamma_sampler import sample_log_gamma


def wide(parameter: Tensor, event_rank: int = 0) -> Tensor:
    """A parameter in float64, without the copies that broadcasting made: it may have lost its full shape."""
    return compact(parameter, event_rank).double()


def spread(parameter: Tensor, shape: Size) -> Tensor:
    """`parameter.expand(shape)`, which takes as long as a small multiplication even when it does nothing."""
    return parameter if parameter.shape == shape else parameter.expand(shape)


def log_gamma_ratio(a: Tensor, b: Tensor, shape: Size, generator: Generator | None) -> Tensor:
    """Draws of log(Gamma(a) / Gamma(b)), the logit of a beta variable, in float64."""
    log_gammas = sample_log_gamma(torch.stack((spread(a, shape), spread(b, shape))).double(), generator)
    above, below = log_gammas.unbind()
    return above - below


def capped_exp(log_draws: Tensor, dtype: torch.dtype) -> Tensor:
    """The exponential in `dtype`, capped beforehand: an overflow would leave NaN in the gradient."""
    return log_draws.clamp_max(math.log(torch.finfo(dtype).max) - 1e-9).exp_().to(dtype=dtype)


def clamp_keeping_gradient(draws: Tensor, low: Any, high: Any) -> Tensor:
    """Move draws off the ends onto which they have rounded. They still move with the parameters."""
    if not torch.is_grad_enabled():
        return draws.clamp(low, high)
    fixed = draws.detach()
    return fixed.clamp(low, high) + (draws - fixed)


class PositiveFamily(TensorDistribution):
    """A family whose draws may underflow to 0 or overflow."""

    __slots__ = ()

    def _keep_inside(self, draws: Tensor) -> Tensor:
        return draws.clamp(least_positive(draws), torch.finfo(draws.dtype).max)


class TailFamily(TensorDistribution):
    """A family with one formula for the log of either tail."""

    __slots__ = ()

    def _log_tail(self, value: Tensor, upper: bool) -> Tensor:
        """The log of the mass above or below `value`, both in float64."""
        raise NotImplementedError

    def _cdf(self, value: Tensor) -> Tensor:
        return self._log_tail(value.double(), False).exp().to(value.dtype)

    def _survival(self, value: Tensor) -> Tensor:
        return self._log_tail(value.double(), True).exp().to(value.dtype)

    def _log_cdf(self, value: Tensor) -> Tensor:
        return self._log_tail(value.double(), False).to(value.dtype)

    def _log_survival(self, value: Tensor) -> Tensor:
        return self._log_tail(value.double(), True).to(value.dtype)
