"""torch's Poisson and binomial samplers, at any rate and under any tracer."""

import torch
from torch import Generator, Tensor

from containers import is_traced
from tensordist._kernels.clamping import clamp
from tensordist._kernels.operators import define_elementwise, random_token
from tensordist._kernels.precision import uses_float64

# torch's sampler overflows its integers above this on some devices, and its acceptance test loses its digits.
_LARGEST_RATE = 2.0**30

define_elementwise("binomial", lambda _, total, prob: torch.binomial(total, prob), random=True)


@uses_float64  # MPS lacks both samplers, as it does float64, so the CPU stands in for them too.
def sample_binomial(total: Tensor, prob: Tensor, generator: Generator | None) -> Tensor:
    """For two tensors of one shape and dtype. It is NaN where either is not finite: torch's would never return."""
    zero_or_nan = (total + prob).mul_(0)
    total, prob = total.nan_to_num(0.0, 0.0, 0.0), prob.nan_to_num(0.0)
    if total.is_meta or (generator is None and is_traced()):
        return torch.ops.tensordist.binomial(random_token(total), total, prob) + zero_or_nan  # type: ignore[no-any-return]
    return torch.binomial(total, prob, generator) + zero_or_nan


@uses_float64
def sample_poisson(rate: Tensor, generator: Generator | None) -> Tensor:
    """Past `_LARGEST_RATE`, a sample at that rate is stretched, which puts the skewness off by under 4e-5."""
    capped, spread = clamp(rate, max=_LARGEST_RATE), clamp(rate, min=_LARGEST_RATE).sqrt_()
    noise = torch.poisson(capped, generator).sub_(capped)
    return torch.addcmul(rate, noise, spread, value=_LARGEST_RATE**-0.5).round_()
