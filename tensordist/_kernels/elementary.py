"""Elementary functions whose plain forms lose digits or send NaN into gradients."""

import math

import torch
from torch import Tensor

from containers import in_forward_mode, is_recorded, needs_gradient
from tensordist._kernels.clamping import clamp
from tensordist._kernels.row_chunks import may_occur

EULER_GAMMA = 0.5772156649015329
HALF_LOG_TWO_PI = 0.5 * math.log(2 * math.pi)


class Constant:
    """A number for arithmetic with small tensors, where torch takes longer to wrap a Python number than to use it."""

    def __init__(self, value: float) -> None:
        self.value = value
        with torch.inference_mode(False):  # Autograd could not save a tensor from an import under that mode.
            self._tensors = {
                t: torch.tensor(value, dtype=t, device="cpu") for t in (torch.float32, torch.float64)
            }

    def like(self, tensor: Tensor) -> Tensor:
        """A 0-d tensor of that dtype, or the number itself for a tracer or another device."""
        if is_recorded() or not tensor.is_cpu:
            return self.value  # type: ignore[return-value]
        return self._tensors[tensor.dtype]


ZERO, ONE_HALF, ONE = Constant(0.0), Constant(0.5), Constant(1.0)


def safe_log(x: Tensor) -> Tensor:
    """log(x), with a zero gradient at 0, where the infinite one would meet a zero and make NaN."""
    if not needs_gradient(x):
        return x.log()
    zero = x == 0
    return x.masked_fill(zero, 1).log().masked_fill(zero, -math.inf)


def xlogy(x: Tensor, y: Tensor) -> Tensor:
    """`torch.xlogy`, with no derivative at y = 0. There torch's tangent and second derivative are NaN."""
    if not (needs_gradient(x) or needs_gradient(y)) or not may_occur(is_zero := y == 0):
        return torch.xlogy(x, y)
    return torch.where(is_zero, torch.xlogy(x.detach(), y.detach()), x * y.masked_fill(is_zero, 1).log())


def log1mexp(x: Tensor) -> Tensor:
    """log(1 - exp(x)) for x <= 0, with all its digits at both ends."""
    complement = -torch.expm1(x)
    # The second term is what rounding took from the complement: all of the answer once that rounds to 1.
    return safe_log(complement) + ((1 - complement) - x.exp())


def one_minus_exp(x: Tensor) -> Tensor:
    """1 - exp(x) for x <= 0. torch takes the slope of expm1 from its result, and so loses it once that nears -1."""
    complement = -torch.expm1(x)
    return straight_through(complement, -x.exp()) if needs_gradient(x) else complement


def log_of_tail(tail: Tensor, other_tail: Tensor) -> Tensor:
    """The log of a probability, given its complement too: near 1, only the complement has the digits."""
    small = tail < 0.5
    return torch.where(small, safe_log(tail), torch.log1p(-other_tail.masked_fill(small, 0)))


def log_add_exp(a: Tensor, b: Tensor) -> Tensor:
    """`torch.logaddexp`, whose own second derivative is NaN once the two are far apart."""
    is_first = a > b
    high, low = torch.where(is_first, a, b), torch.where(is_first, b, a)
    return high + clamp(low - high.masked_fill(high.isinf(), 0), max=0).exp().log1p()


def log_cumsum_exp(terms: Tensor) -> Tensor:
    """`logcumsumexp` of finite terms along the last dimension. torch's own loses the tangents of small sums."""
    if not in_forward_mode():
        return terms.logcumsumexp(-1)
    for step in (2**power for power in range((terms.shape[-1] - 1).bit_length())):
        terms = torch.cat([terms[..., :step], log_add_exp(terms[..., step:], terms[..., :-step])], -1)
    return terms


def in_units(offset: Tensor, scale: Tensor) -> Tensor:
    """`offset / scale`. Far out, torch's gradient multiplies a density of 0 by an infinite `offset / scale**2`."""
    if not needs_gradient(scale):
        return offset / scale
    fixed = scale.detach()
    quotient = offset / fixed
    return torch.addcmul(quotient, quotient.nan_to_num(), fixed / scale - 1)


def least_positive(like: Tensor) -> float:
    """The least sample above 0. Half precision is evaluated in float32, where float16's subnormals are normal."""
    info = torch.finfo(like.dtype)
    return info.tiny * info.eps if like.dtype is torch.float16 else info.tiny


def safe_sqrt(x: Tensor) -> Tensor:
    """sqrt(x), with a zero gradient at 0."""
    zero = x == 0
    return x.masked_fill(zero, 1).sqrt().masked_fill(zero, 0)


def largest_exponent(dtype: torch.dtype) -> float:
    limits = torch.finfo(dtype)
    return math.log(limits.max) * (1 - limits.eps)


def capped_exp(x: Tensor, dtype: torch.dtype | None = None) -> Tensor:
    """exp(x), finite in `dtype`. Clamping after an overflow is too late: the gradient is already NaN."""
    return clamp(x, max=largest_exponent(dtype or x.dtype)).exp_()


def constant_like(source: Tensor, value: float) -> Tensor:
    """A constant with a gradient of zero in `source`, so that `backward` accepts it. NaN stays NaN."""
    return 0 * clamp(source, -1, 1) + value


def straight_through(point: Tensor, source: Tensor) -> Tensor:
    """The value of `point` with the gradient of the finite `source`."""
    return point.detach() + (source - source.detach()) if needs_gradient(source) else point
