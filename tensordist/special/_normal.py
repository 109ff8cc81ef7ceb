"""The standard normal distribution's cdf, its logarithm and its inverse."""

import math

import torch
from torch import Tensor

SQRT_HALF = math.sqrt(0.5)
LOG_SQRT_TWO_PI = 0.5 * math.log(2 * math.pi)


def normal_cdf(z: Tensor) -> Tensor:
    """Return Φ(z), to full relative precision in the lower tail.

    >>> f"{normal_cdf(torch.tensor(-8.0)):.3e}"
    '6.221e-16'
    """
    # torch.special.ndtr forms 1 + erf, which is 0 from z = -6 in float32.
    return 0.5 * torch.erfc(z * -SQRT_HALF)


def normal_log_cdf(z: Tensor) -> Tensor:
    """Return log Φ(z). The gradient is right in both tails, and zero at an infinite `z`.

    >>> normal_log_cdf(torch.tensor(-200.0))
    tensor(-20006.2168)
    """
    if z.dtype in (torch.float16, torch.bfloat16):
        return normal_log_cdf(z.float()).to(z.dtype)
    # torch.special.log_ndtr has the right value, but its gradient subtracts z² / 2 from that value
    # inside an exponential, and is noise or infinite a few thousand deviations out.
    square_overflows = 2 * math.sqrt(torch.finfo(z.dtype).max)
    is_lower = z < 0
    depth = (torch.where(is_lower, z, 0.0) * -SQRT_HALF).clamp(max=square_overflows)
    lower = torch.log(0.5 * torch.special.erfcx(depth)) - depth * depth
    upper = torch.log1p(-0.5 * torch.erfc(torch.where(is_lower, 0.0, z) * SQRT_HALF))
    return torch.where(is_lower, lower, upper)


def normal_icdf(p: Tensor) -> Tensor:
    """Return Φ⁻¹(p). It is infinite, with a zero gradient, at 0 and 1.

    >>> normal_icdf(torch.tensor([0.0, 1e-30, 0.5]))
    tensor([    -inf, -11.4640,   0.0000])
    """
    if p.dtype in (torch.float16, torch.bfloat16):
        return normal_icdf(p.float()).to(p.dtype)
    # erfinv(2p - 1) rounds every p below the machine epsilon to the same quantile.
    quantile: Tensor = torch.special.ndtri(torch.where((p > 0) & (p < 1), p, p.detach()))
    return quantile
