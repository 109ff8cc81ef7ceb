"""What the families built from gamma variables share. They compute in float64 and round once."""

import math

import torch
from torch import Generator, Size, Tensor

from tensordist._kernels.broadcast import compact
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
