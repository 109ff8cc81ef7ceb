"""Standard noise in the dtype and on the device of a given tensor."""

from collections.abc import Sequence

import torch
from torch import Generator, Tensor


def uniform_noise(
    like: Tensor, shape: Sequence[int], generator: Generator | None, dtype: torch.dtype | None = None
) -> Tensor:
    if generator is None:  # The overload with a generator does not compile with symbolic sizes.
        return torch.rand(shape, dtype=dtype or like.dtype, device=like.device)
    return torch.rand(shape, dtype=dtype or like.dtype, device=like.device, generator=generator)


def normal_noise(like: Tensor, shape: Sequence[int], generator: Generator | None) -> Tensor:
    if generator is None:
        return torch.randn(shape, dtype=like.dtype, device=like.device)
    return torch.randn(shape, dtype=like.dtype, device=like.device, generator=generator)
