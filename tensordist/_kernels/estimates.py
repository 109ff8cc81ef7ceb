"""Maximum-likelihood estimates from observations along the first dimension, whose weights add up to 1.

Where the likelihood has no maximum, an estimate is NaN or on the edge of its range.
"""

import math

import torch
from torch import Tensor

from tensordist._kernels.clamping import clamp
from tensordist._kernels.gamma_forms import mean_log_ratio
from tensordist._kernels.near_zero import expm1mx

_GAMMA_STEPS, _WEIBULL_STEPS = 30, 100


def weighted_mean(data: Tensor, weights: Tensor) -> Tensor:
    """It is exact for equal observations, so that their spread is 0 and not a rounding error."""
    return data[0] + (weights * (data - data[0])).sum(0)


def weighted_median(data: Tensor, weights: Tensor) -> Tensor:
    """The middle of the values that have at most half of the weight on either side."""
    data, order = data.sort(0)
    below = weights.expand_as(data).gather(0, order).cumsum(0)
    places = [(below < 0.5 + slack).sum(0, keepdim=True) for slack in (-1e-12, 1e-12)]
    first, last = (data.gather(0, clamp(place, max=len(data) - 1))[0] for place in places)
    return first + (last - first) / 2


def normal_estimates(data: Tensor, weights: Tensor, loc: Tensor, free: set[str]) -> dict[str, Tensor]:
    loc = weighted_mean(data, weights) if "loc" in free else loc
    estimates = {"loc": loc, "scale": (weights * (data - loc).square()).sum(0).sqrt()}
    return {name: estimates[name] for name in estimates if name in free}


def gamma_estimates(data: Tensor, weights: Tensor, shape: Tensor, free: set[str]) -> dict[str, Tensor]:
    if "rate" not in free:
        return {}
    mean = weighted_mean(data, weights)
    if "concentration" not in free:
        return {"rate": shape / mean}
    gap = (weights * expm1mx((data / mean).log())).sum(0)
    # log(a) - digamma(a) must equal the gap. It is nearly 1 / a times a constant, so this closes in quickly.
    shape = 0.5 / gap
    for _ in range(_GAMMA_STEPS):
        shape = shape * (-mean_log_ratio(shape) / gap)
    return {"concentration": shape, "rate": shape / mean}


def weibull_estimates(data: Tensor, weights: Tensor, shape: Tensor, free: set[str]) -> dict[str, Tensor]:
    if "scale" not in free:
        return {}
    largest = data.amax(0)
    logs = (data / largest).log()
    estimates = {}
    if "concentration" in free:
        estimates["concentration"] = shape = _weibull_shape(logs, weights)
    return estimates | {"scale": largest * (weights * (shape * logs).exp()).sum(0) ** (1 / shape)}


def _weibull_shape(logs: Tensor, weights: Tensor) -> Tensor:
    """The k at which tilting the weights by x**k raises the mean of log(x) by 1 / k, by Newton's method."""
    mean = (weights * logs).sum(0)
    offsets = logs - mean
    squares = offsets.square()
    shape = math.pi / (6 * (weights * squares).sum(0)).sqrt()
    low, high = torch.zeros_like(shape), torch.full_like(shape, math.inf)
    is_done = ~shape.isfinite()
    for _ in range(_WEIBULL_STEPS):
        tilted = (shape * logs).exp_().mul_(weights)
        total = tilted.sum(0)
        rise = (tilted * offsets).sum(0) / total
        excess = shape * rise - 1
        low, high = torch.where(excess < 0, shape, low), torch.where(excess > 0, shape, high)
        step = excess / (1 / shape + shape * ((tilted * squares).sum(0) / total - rise.square()))
        moved = shape - step
        moved = torch.where((moved >= low) & (moved <= high), moved, (low + high) / 2)
        shape, is_done = torch.where(is_done, shape, moved), is_done | (step.abs() < 1e-8 * shape)
        if is_done.all():
            break
    return shape.masked_fill(~is_done, math.nan)


def covariance_factor(offsets: Tensor, weights: Tensor) -> Tensor:
    """The Cholesky factor of the mean outer product. It is NaN if that is singular but for rounding."""
    covariance = torch.einsum("n...i,n...j->...ij", weights * offsets, offsets)
    factor, faults = torch.linalg.cholesky_ex(covariance)
    pivots, variances = (x.diagonal(dim1=-2, dim2=-1) for x in (factor, covariance))
    is_singular = (faults > 0) | (pivots.square() < 1e-13 * variances).any(-1)
    return factor.masked_fill(is_singular[..., None, None], math.nan)  # type: ignore[no-any-return]
