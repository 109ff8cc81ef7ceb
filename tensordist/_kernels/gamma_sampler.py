"""Gamma draws that keep their law, and finite pathwise gradients, at any concentration."""

import torch
from torch import Tensor

from tensordist._kernels.elementary import ONE


def sample_gamma_factors(
    concentration: Tensor, generator: torch.Generator | None = None
) -> tuple[Tensor, Tensor]:
    """Draw `(base, log_shrink)` such that `base * exp(log_shrink)` is Gamma(concentration, 1).

    Most of Gamma(1e-3) lies below the smallest float32, so ratios of plain draws come out as 0 / 0. Here
    `base` is Gamma(concentration + 1), which never underflows, and the rest is kept as a logarithm. The two
    are apart because the log of a huge draw has fewer digits than its spread needs. Both are reparameterised.
    """
    base = torch._standard_gamma(concentration + ONE.like(concentration), generator)
    uniform, least = torch.empty_like(base), torch.finfo(base.dtype).eps / 4
    if generator is None:  # The overload with a generator does not compile with symbolic sizes.
        uniform.uniform_(least, 1)
    else:
        uniform.uniform_(least, 1, generator=generator)
    return base, uniform.log_() / concentration


def sample_log_gamma(concentration: Tensor, generator: torch.Generator | None = None) -> Tensor:
    """Draw the log of a Gamma(concentration, 1) variable for each element (float32 or float64)."""
    base, log_shrink = sample_gamma_factors(concentration, generator)
    return log_shrink.add_(base.log())
