"""What the families that are sampled by inverting their cdf have in common."""

import math

import torch
from torch import Generator, Size, Tensor

from tensordist._distribution import TensorDistribution

EULER_GAMMA = 0.5772156649015329


class Inverted(TensorDistribution):
    """Its noise is never at an end of its range, where a quantile is infinite."""

    def _open_uniform(self, shape: Size, generator: Generator | None) -> Tensor:
        """Noise from (0, 1)."""
        noise = self._uniform(shape, generator)
        return noise.clamp(min=torch.finfo(noise.dtype).eps / 4)

    def _exponential(self, shape: Size, generator: Generator | None) -> Tensor:
        """Standard exponential noise, finite and above 0."""
        return -self._open_uniform(shape, generator).log()

    def _keep_inside(self, draws: Tensor) -> Tensor:
        largest = torch.finfo(draws.dtype).max
        return draws.clamp(-largest, largest)


def largest_exponent(like: Tensor) -> float:
    """A cap for the argument of exp. Clamping after an overflow is too late: the gradient is already NaN."""
    return math.log(torch.finfo(like.dtype).max) - 1
