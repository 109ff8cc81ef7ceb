"""The distribution functions of count distributions, and their quantiles by a search over the counts.

Each search is a torch operator: a compiler sees one call, and not a loop whose length depends on values.
"""

import math
from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from tensordist._kernels.clamping import clamp
from tensordist._kernels.elementary import log1mexp
from tensordist._kernels.incomplete import log_beta_tail_at_logit, log_gamma_tail
from tensordist._kernels.log_probabilities import weighted_log
from tensordist._kernels.mixing import least_float_where
from tensordist._kernels.normal import normal_icdf
from tensordist._kernels.operators import define_elementwise
from tensordist._kernels.precision import uses_float64
from tensordist._kernels.regularised import gammaincinv


def poisson_log_tail(count: Tensor, rate: Tensor, *, upper: bool = False) -> Tensor:
    """log P(X <= count), or log P(X > count), of float64 tensors."""
    return log_gamma_tail(*torch.broadcast_tensors(count + 1, rate), upper=not upper)


def negative_binomial_log_tail(
    count: Tensor, failures: Tensor, logit: Tensor, *, upper: bool = False
) -> Tensor:
    """The same for the number of successes before a number of failures."""
    logit = logit.masked_fill(failures == 0, -math.inf)
    failures = failures.masked_fill(failures == 0, 1)
    return log_beta_tail_at_logit(*torch.broadcast_tensors(count + 1, failures, logit), upper=not upper)


def binomial_log_tail(count: Tensor, total: Tensor, logit: Tensor, *, upper: bool = False) -> Tensor:
    """There are at most k successes in n trials just when at most k come before failure number n - k."""
    return negative_binomial_log_tail(count, clamp(total - count, min=0), logit, upper=upper)


def geometric_log_tail(count: Tensor, log_failure: Tensor, *, upper: bool = False) -> Tensor:
    return weighted_log(count + 1, log_failure) if upper else log1mexp((count + 1) * log_failure)


def _reaches(log_cdf: Tensor, level: Tensor) -> Tensor:
    # The slack keeps an exact tie, such as the median of five fair coins, from hanging on the last bit.
    return (log_cdf >= level.log() * (1 + 1e-13)) | (log_cdf.exp() >= level)


def rounded_cdf(log_cdf: Tensor, dtype: torch.dtype) -> Tensor:
    """The cdf rounded down, unless it is 1. Rounded up, it would have the next count as its quantile."""
    nearest = log_cdf.exp().to(dtype)
    level = nearest.detach()
    ulp = level - level.nextafter(torch.zeros_like(level))
    return torch.where(_reaches(log_cdf, level.double()) | (level == 1), nearest, nearest - ulp)


def _search(
    log_tail: Callable[..., Tensor], parameters: tuple[Tensor, ...], level: Tensor, guess: Tensor, logit: bool
) -> Tensor:
    """The least count, among those of the level's dtype, whose cdf reaches the level, which may be a `logit`."""
    dtype, shape, largest = level.dtype, level.shape, torch.finfo(level.dtype).max
    if not level.is_cpu:  # Each look at which rows are done would wait for the device.
        return _search_every_float(log_tail, parameters, level, logit)
    parameters, wide_level = tuple(x.reshape(-1) for x in parameters), level.reshape(-1).double()
    guess = clamp(guess.reshape(-1).nan_to_num(0.0).round(), 0, largest)
    # The cdf is below the level at `low` and reaches it at `high`.
    low, high = torch.full_like(guess, -1), torch.full_like(guess, math.inf)
    rows, probe, stride = torch.arange(len(guess), device=guess.device), guess.to(dtype).double(), 1.0
    while len(rows):
        own = [x[rows] for x in parameters]
        log_mass = log_tail(probe, *own)
        if logit:
            is_reached = log_mass - log_tail(probe, *own, upper=True) >= wide_level[rows]
        else:
            is_reached = _reaches(log_mass, wide_level[rows])
        below = torch.where(is_reached, low[rows], probe)
        above = torch.where(is_reached, probe, high[rows]).masked_fill(log_mass.isnan(), math.nan)
        low[rows], high[rows] = below, above
        # Stride from the guess until the level is crossed, then halve the bracket, in logs if it is wide.
        middle = torch.where(
            above > 4 * below + 8, (below + 2).sqrt() * above.sqrt() - 1, below / 2 + above / 2
        )
        step = stride * clamp(probe * torch.finfo(dtype).eps, min=1)
        probe = torch.where((below < 0) & (above > step), above - step, middle)
        probe = (
            clamp(torch.where(above == math.inf, below + step, probe), max=largest).floor().to(dtype).double()
        )
        is_open = (below < probe) & (probe < above)
        rows, probe, stride = rows[is_open], probe[is_open], stride * max(2.0, stride**0.25)
    return high.to(dtype).view(shape)


def _plain(level: Tensor, logit: bool) -> Tensor:
    """A level that is near enough for a guess."""
    return clamp(level, -700, 35).sigmoid() if logit else level.double()


def _search_every_float(
    log_tail: Callable[..., Tensor], parameters: tuple[Tensor, ...], level: Tensor, logit: bool
) -> Tensor:
    def reaches(count: Tensor) -> Tensor:
        arguments = count.floor().double(), *parameters
        if logit:
            return log_tail(*arguments) - log_tail(*arguments, upper=True) >= level
        return _reaches(log_tail(*arguments), level.double())

    zero = torch.zeros_like(level)
    quantile = least_float_where(reaches, zero, zero + math.inf, whole=True)
    return quantile.masked_fill(log_tail(zero.double(), *parameters).isnan(), math.nan)


def _cornish_fisher(level: Tensor, mean: Tensor, dispersion: Tensor | float) -> Tensor:
    z = normal_icdf(level)
    return mean + z * (mean * dispersion).sqrt() + (2 * dispersion - 1) * (z * z - 1) / 6


def _poisson_quantile(rate: Tensor, _: Tensor, level: Tensor, logit: bool) -> Tensor:
    return _search(poisson_log_tail, (rate,), level, _cornish_fisher(_plain(level, logit), rate, 1.0), logit)


def _binomial_quantile(total: Tensor, log_odds: Tensor, level: Tensor, logit: bool) -> Tensor:
    guess = _cornish_fisher(_plain(level, logit), total * log_odds.sigmoid(), (-log_odds).sigmoid())
    return _search(binomial_log_tail, (total, log_odds), level, guess, logit)


def _negative_binomial_quantile(failures: Tensor, log_odds: Tensor, level: Tensor, logit: bool) -> Tensor:
    # A shifted gamma distribution with the same three moments, since a wide one is far from normal.
    odds = log_odds.exp()
    scale, share = odds + 0.5, odds / (odds + 0.5)
    shape = failures * share * (1 + odds) / scale
    guess = gammaincinv(shape, _plain(level, logit)) * scale - failures * share / 2
    return _search(negative_binomial_log_tail, (failures, log_odds), level, guess, logit)


def _geometric_quantile(log_failure: Tensor, _: Tensor, level: Tensor, logit: bool) -> Tensor:
    guess = torch.log1p(-_plain(level, logit)) / log_failure - 0.5
    return _search(geometric_log_tail, (log_failure,), level, guess, logit)


for _quantile in (_poisson_quantile, _binomial_quantile, _negative_binomial_quantile, _geometric_quantile):
    define_elementwise(_quantile.__name__[1:], partial(_quantile, logit=False))
    define_elementwise(f"{_quantile.__name__[1:]}_at_logit", partial(_quantile, logit=True))


@uses_float64
def count_quantile(family: str, level: Tensor, *parameters: Tensor, logit: bool = False) -> Tensor:
    """The quantile of a family with one or two parameters, strictly between 0 and 1 or at a finite `logit`."""
    first, second = parameters[0].double(), parameters[-1].double()
    arguments = torch.broadcast_tensors(first.detach(), second.detach(), level.detach())
    quantile: Tensor = getattr(torch.ops.tensordist, f"{family}_quantile{'_at_logit' * logit}")(*arguments)
    # A step function has a gradient of zero, and `backward` should find it.
    return torch.add(quantile, (first.sign() + second.sign() + level).to(level.dtype), alpha=0)
