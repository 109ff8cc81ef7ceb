"""Each KL is minus p's entropy, minus the mean of q's log density.

That mean is the log density at p's mean, which q gets right at any parameters, plus a term for its curvature.
"""

import math
from collections.abc import Callable
from itertools import product
from typing import Any

import torch
from torch import Tensor

from tensordist._core import TensorDistribution, bounds, interior_point, register_kl
from tensordist._families.binary import ContinuousBernoulli
from tensordist._families.cross_kl.means import LOG_GAP, LOG_MEAN_DECAY, uniform_log_gap
from tensordist._families.elementary import (
    Exponential,
    Gumbel,
    Kumaraswamy,
    Laplace,
    Logistic,
    Pareto,
    Uniform,
    Weibull,
)
from tensordist._families.gamma_beta import Beta, Gamma
from tensordist._families.gaussian import Normal
from tensordist._kernels.chunked import in_chunks
from tensordist._kernels.elementary_integrals import mean_log_power_gap
from tensordist._kernels.normal import folded_mean
from tensordist._kernels.precision import in_float64
from tensordist._kernels.stirling import log_beta

Formula = Callable[[Any, Any], Tensor]

_ON_THE_LINE = (Gumbel, Laplace, Logistic, Normal)
_FROM_ZERO = (Exponential, Gamma, Weibull)
_ZERO_TO_ONE = (Beta, ContinuousBernoulli, Kumaraswamy)


def _register(sources: tuple[type, ...], targets: tuple[type, ...], formula: Formula) -> None:
    for source, target in product(sources, targets):
        if source is not target and (source, target) != (Gamma, Beta):  # These stand beside their families.
            register_kl(source, target)(in_float64(formula))


def _divergence(p: Any, q: Any, curvature: Tensor | float = 0.0) -> Tensor:
    """`curvature` is how far the mean of q's log density is above its value at p's mean."""
    (p_lower, p_upper), (q_lower, q_upper), mean = bounds(p._support), bounds(q._support), p._mean()
    zero = mean.new_zeros(())  # Two numbers would compare to a Python bool, which jit.trace cannot take.
    finite = mean.isfinite() & (zero + p_lower >= q_lower) & (zero + p_upper <= q_upper)
    centre = torch.where(finite, mean, interior_point(q._support, mean))
    return torch.where(finite, -p._entropy() - q._log_prob(centre) - curvature, math.inf)


def _infinite(p: Any, q: Any) -> Tensor:
    """p has mass where q has none, whatever their parameters."""
    return torch.full_like(p._reference() + q._reference(), math.inf)


_register(_ON_THE_LINE, (Beta, ContinuousBernoulli, Exponential, Gamma, Pareto, Uniform), _infinite)
_register((*_FROM_ZERO, Pareto), (Beta, ContinuousBernoulli, Uniform), _infinite)
_register((*_FROM_ZERO, *_ZERO_TO_ONE), (Pareto,), _infinite)

# These log densities are linear.
_register((*_FROM_ZERO, *_ZERO_TO_ONE, Pareto, Uniform), (Exponential,), _divergence)
_register((*_ZERO_TO_ONE, Uniform), (ContinuousBernoulli, Uniform), _divergence)


def _against_normal(p: Any, q: Normal) -> Tensor:
    variance = p._variance()
    diverges = variance.isinf()
    curvature = variance.masked_fill(diverges, 0) / q.scale.square() / -2
    return _divergence(p, q, curvature).masked_fill(diverges, math.inf)


_register((*_ON_THE_LINE, *_FROM_ZERO, *_ZERO_TO_ONE, Pareto, Uniform), (Normal,), _against_normal)


def _against_gamma(log_gap: Callable[[Any], Tensor | float]) -> Formula:
    return lambda p, q: _divergence(p, q, (q.concentration - 1) * log_gap(p))


def _against_gumbel(log_mean_decay: Callable[[Any, Tensor, Tensor], Tensor]) -> Formula:
    def formula(p: TensorDistribution, q: Gumbel) -> Tensor:
        cross_entropy = (
            q.scale.log() + (p._mean() - q.loc) / q.scale + log_mean_decay(p, q.loc, q.scale).exp()
        )
        return cross_entropy - p._entropy()

    return formula


for _source, _log_gap in LOG_GAP.items():
    _register((_source,), (Gamma,), _against_gamma(_log_gap))
for _source, _log_mean_decay in LOG_MEAN_DECAY.items():
    _register((_source,), (Gumbel,), _against_gumbel(_log_mean_decay))


@register_kl(Uniform, Beta)
@in_float64
def _uniform_beta(p: Uniform, q: Beta) -> Tensor:
    gap, mirrored_gap = uniform_log_gap(p.low, p.high), uniform_log_gap(1 - p.high, 1 - p.low)
    return _divergence(p, q, (q.concentration1 - 1) * gap + (q.concentration0 - 1) * mirrored_gap)


@register_kl(Uniform, Pareto)
@in_float64
def _uniform_pareto(p: Uniform, q: Pareto) -> Tensor:
    return _divergence(p, q, -(q.alpha + 1) * uniform_log_gap(p.low, p.high))


@register_kl(Kumaraswamy, Beta)
@in_float64
def _kumaraswamy_beta(p: Kumaraswamy, q: Beta) -> Tensor:
    a, b = q.concentration1, q.concentration0
    gap = in_chunks(mean_log_power_gap, 1 / p.concentration1, p.concentration0, is_wide=True)
    mean_log_complement = gap - 1 / p.concentration0
    return log_beta(a, b) - (a - 1) * p._mean_log() - (b - 1) * mean_log_complement - p._entropy()


@register_kl(Normal, Laplace)
@in_float64
def _normal_laplace(p: Normal, q: Laplace) -> Tensor:
    return folded_mean(p.loc - q.loc, p.scale) / q.scale + torch.log(2 * q.scale) - p._entropy()
