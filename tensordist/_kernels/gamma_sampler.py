"""Samplers built on gamma variables, which are right and have finite gradients at any concentration."""

import torch
from torch import Generator, Size, Tensor

from containers import is_recorded, needs_gradient
from tensordist._kernels.broadcast import compact
from tensordist._kernels.clamping import clamp
from tensordist._kernels.elementary import ONE, capped_exp, least_positive
from tensordist._kernels.native import native
from tensordist._kernels.pathwise import (
    follow_beta_logit,
    follow_dirichlet_logs,
    follow_gamma,
    follow_log_gamma,
)
from tensordist._kernels.precision import uses_float64


def standard_gamma(concentration: Tensor, generator: Generator | None = None) -> Tensor:
    """torch's sampler of Gamma(concentration, 1), with forward mode and higher derivatives."""
    if not needs_gradient(concentration) or is_recorded():
        return torch._standard_gamma(concentration, generator)
    return follow_gamma(concentration, torch._standard_gamma(concentration.detach(), generator))


def _sample_base_and_uniform(concentration: Tensor, generator: Generator | None) -> tuple[Tensor, Tensor]:
    base = standard_gamma(concentration + ONE.like(concentration), generator)
    uniform, least = torch.empty_like(base), torch.finfo(base.dtype).eps / 4
    if generator is None:  # The overload with a generator does not compile with symbolic sizes.
        uniform.uniform_(least, 1)
    else:
        uniform.uniform_(least, 1, generator=generator)
    return base, uniform


def sample_gamma_factors(concentration: Tensor, generator: Generator | None = None) -> tuple[Tensor, Tensor]:
    """Sample `(base, log_shrink)` such that `base * exp(log_shrink)` is Gamma(concentration, 1).

    Most of Gamma(1e-3) lies below the smallest float32, so ratios of plain samples come out as 0 / 0. Here
    `base` is Gamma(concentration + 1), which never underflows, and the rest is kept as a logarithm. The two
    are apart because the log of a huge sample has fewer digits than its spread needs. Both are reparameterised.
    """
    base, uniform = _sample_base_and_uniform(concentration, generator)
    return base, uniform.log_() / concentration


def sample_log_gamma(concentration: Tensor, generator: Generator | None = None) -> Tensor:
    """Sample the log of a Gamma(concentration, 1) variable for each element (float32 or float64)."""
    return follow_log_gamma(concentration, _fixed_log_gamma(concentration, generator))


def _fixed_log_gamma(concentration: Tensor, generator: Generator | None) -> Tensor:
    base, log_shrink = sample_gamma_factors(concentration.detach(), generator)
    return log_shrink.add_(base.log())


def sample_beta_logit(a: Tensor, b: Tensor, shape: Size, generator: Generator | None) -> Tensor:
    a, b = a.expand(shape), b.expand(shape)
    above, below = _fixed_log_gamma(torch.stack((a.detach(), b.detach())), generator).unbind()
    return follow_beta_logit(a, b, above - below)


@uses_float64
def sample_beta(a: Tensor, b: Tensor, shape: Size, generator: Generator | None) -> Tensor:
    return sample_beta_logit(a.double(), b.double(), shape, generator).sigmoid().type_as(a)


def sample_dirichlet_factors(concentration: Tensor, generator: Generator | None) -> tuple[Tensor, Tensor]:
    """`base` and `uniform` for `dirichlet_shares`. All the gradient goes through `base`."""
    fixed = concentration.detach()
    base, uniform = _sample_base_and_uniform(fixed, generator)
    if not needs_gradient(concentration):
        return base, uniform
    logs = torch.addcdiv(base.log(), uniform.log(), fixed)
    return base * (follow_dirichlet_logs(concentration, logs) - logs).exp(), uniform


@native
def dirichlet_shares(concentration: Tensor, base: Tensor, uniform: Tensor, least: float) -> Tensor:
    """The shares, of at least `least`, of the gamma variables `base * uniform ** (1 / concentration)`."""
    log_shrink = uniform.log() / concentration
    gammas = base * (log_shrink - log_shrink.detach().amax(-1, keepdim=True)).exp_()
    return clamp(gammas / gammas.sum(-1, keepdim=True), min=least).type_as(concentration)


@uses_float64
def sample_dirichlet(concentration: Tensor, shape: Size, generator: Generator | None) -> Tensor:
    wide = concentration.double()
    wide = wide if len(shape) == wide.ndim - 1 else wide.expand(shape + wide.shape[-1:])
    factors = sample_dirichlet_factors(wide, generator)
    return dirichlet_shares(concentration.detach(), *factors, least_positive(concentration))


@uses_float64
def sample_gamma(concentration: Tensor, rate: Tensor, shape: Size, generator: Generator | None) -> Tensor:
    # In float32 the samples would pile up on the least float before a small rate has scaled them.
    return (standard_gamma(concentration.double().expand(shape), generator) / rate).type_as(rate)


@uses_float64
def sample_inverse_gamma(
    concentration: Tensor, rate: Tensor, shape: Size, generator: Generator | None
) -> Tensor:
    a = concentration.double().expand(shape)
    if rate.dtype is torch.float32:  # The sample has overflowed long before a float64 gamma underflows.
        return (rate / clamp(standard_gamma(a, generator), min=1e-100)).float()
    return capped_exp(compact(rate).log() - sample_log_gamma(a, generator))


@uses_float64
def sample_fisher(df1: Tensor, df2: Tensor, shape: Size, generator: Generator | None) -> Tensor:
    a, b = df1.double() * 0.5, df2.double() * 0.5
    return capped_exp(sample_beta_logit(a, b, shape, generator) + (b / a).log_(), df1.dtype).type_as(df1)


@uses_float64
def sample_student_t(half_df: Tensor, scale: Tensor, noise: Tensor, generator: Generator | None) -> Tensor:
    """Centred samples, from standard normal `noise`."""
    h = half_df.double()
    if noise.dtype is torch.float32:  # The sample has overflowed long before a float64 gamma underflows.
        stretch = clamp(standard_gamma(h.expand(noise.shape), generator) / h, min=1e-200).rsqrt_()
        return (stretch * noise * scale).float()
    log_precision = sample_log_gamma(h.expand(noise.shape), generator) - h.log()
    return noise.sign() * capped_exp(torch.add(scale.log(), log_precision, alpha=-0.5) + noise.abs().log())
