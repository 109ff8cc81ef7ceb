"""Properties that tie a density, its sampler, its cdf and its summaries together. Each takes one row."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from tensordist._core.support import bounds
from tensordist.testing._measure import Measure, at_most
from tensordist.testing._report import NotApplicable, require, require_close
from tensordist.testing._subject import Subject, answer

_LOG_ODDS_OF_FALSE_ALARM = 18.0


def normalisation(row: Subject) -> None:
    measure = row.measure
    outside = measure.below + measure.above
    what = "the total mass" + (f" ({outside:.4g} of it from the cdf's far tails)" if outside > 1e-3 else "")
    require_close(what, measure.masses.sum() + outside, 1.0, measure.error, "it should be")


def sampler_fit(row: Subject) -> None:
    """The share of draws below each of several quantiles, in each marginal and in all at once, by Chernoff's bound."""
    coordinates = row.samples.double().reshape(row.num_samples, -1)
    expected: Any
    try:
        cuts, expected, error = row.measure.cuts, row.measure.mass_below_cuts(), row.measure.error
    except NotApplicable:
        cuts, error = coordinates[:20], 1e-9
        expected = None if row.d.event_shape else answer(row.precise, "cdf", cuts)
        if expected is None:
            raise
    share = torch.stack([at_most(coordinates, cut).mean(0) for cut in cuts])
    nearest = share.clamp(expected - error, expected + error).clamp(1e-15, 1 - 1e-15)
    surprise = torch.xlogy(share, share / nearest) + torch.xlogy(1 - share, (1 - share) / (1 - nearest))
    level, column = divmod(int(surprise.argmax()), surprise.shape[1])
    claim = f"have x[{column}] at most" if row.d.event_shape else "are at most"
    if column < cuts.shape[1]:
        claim += f" {cuts[level, column]:.6g}"
    else:
        claim = f"are at most [{', '.join(f'{cut:.4g}' for cut in cuts[level])}] in every coordinate"
    require(
        row.num_samples * surprise < _LOG_ODDS_OF_FALSE_ALARM,
        f"{share[level, column]:.4f} of the draws {claim}, but the density puts {expected[level, column]:.4f} there",
    )


def independent_rows(row: Subject) -> None:
    """Two copies of a row share no noise, as they would if the sampler left a shape to broadcasting."""
    count = max(row.num_samples // 10, 1000)
    first, second = (
        row.d.expand(2).sample((count,), generator=row.generator(5)).reshape(count, 2, -1).unbind(1)
    )
    cut = first.median(0).values
    # The median may be the greatest value, which every draw is at most.
    first, second = (torch.cat([x < cut, x > cut], -1).double() for x in (first, second))
    covariance = (first * second).mean(0) - first.mean(0) * second.mean(0)
    slack = 6 * first.std(0) * second.std(0) / math.sqrt(count) + 12 / count
    require(covariance.abs() <= slack, "two rows' draws are correlated; draw noise of the whole shape")


def _require_expectation(
    row: Subject, what: str, claimed: Tensor, of_samples: Tensor, of_points: Tensor | None
) -> None:
    """Against the integral where that is known, as it is sharper and heavy tails mislead a sample."""
    measure = row.exact_measure
    if measure is not None and of_points is not None:
        terms = measure.terms(of_points)
        size, outside = float(terms.abs().sum()), measure.below + measure.above
        distant = float(terms[measure.points.abs() > 1e25].abs().sum())
        if outside < 1e-4 and distant <= 1e-9 * size < math.inf:
            extreme = float(of_samples.abs().max())
            error = (1e-6 + 10 * measure.error) * size + 30 * outside * extreme + 1e-12 * extreme
            require_close(what, claimed, terms.sum(), error, "the density integrates to")
            return
    rounding = 8 * torch.finfo(row.d.dtype).eps * of_samples.abs().mean(0)
    spread = (of_samples.max(0).values - of_samples.min(0).values) / len(of_samples)
    slack = 6 * of_samples.std(0) / math.sqrt(len(of_samples)) + 10 * spread + rounding + 1e-12
    finite = claimed.isfinite()
    require_close(what, claimed[finite], of_samples.mean(0)[finite], slack[finite], "the draws give")


def _require_at_least(
    what: str, claimed: Tensor, measure: Measure | None, integrand: Callable[[Tensor], Tensor], least: Any
) -> None:
    """Tails too heavy to integrate only add to a part of the integral, so that part exposes a missing moment."""
    if measure is not None and math.isfinite(least) and claimed.isfinite():
        part = measure.terms(integrand(measure.points) - least).sum()
        require(
            claimed - least >= part / 2 - 1e-9 * (1 + abs(least)),
            f"{what} is {claimed:.10g}, but the density integrates to {least + part:.3g} or more",
        )


def moments(row: Subject) -> None:
    d, samples = row.precise, row.samples.double()
    mean, variance = answer(d, "mean"), answer(d, "variance")
    if mean is None and variance is None:
        raise NotApplicable("no mean or variance")
    measure = None if d.event_shape else row.exact_measure
    if mean is None:
        mean = samples.mean(0) if measure is None else measure.terms(measure.points).sum()
    else:
        _require_expectation(row, "the mean", mean, samples, None if measure is None else measure.points)
        _require_at_least("the mean", mean, measure, lambda x: x, bounds(d.support)[0])
    if variance is not None and mean.isfinite().all():
        squares = None if measure is None else (measure.points - mean).square()
        _require_at_least("the variance", variance, measure, lambda x: (x - mean).square(), 0.0)
        _require_expectation(row, "the variance", variance, (samples - mean).square(), squares)
        require_close(
            "stddev", d.stddev, variance.sqrt(), 1e-9 * variance.sqrt(), "the root of the variance is"
        )


def entropy(row: Subject) -> None:
    d, measure = row.precise, row.exact_measure
    claimed = answer(d, "entropy")
    if claimed is None:
        raise NotApplicable("no entropy")
    require(not claimed.isnan(), "the entropy is NaN")
    surprisal = None if measure is None or d.event_shape else -d.log_prob(measure.points)
    _require_expectation(row, "the entropy", claimed, -d.log_prob(row.samples.double()), surprisal)


def mode(row: Subject) -> None:
    d, rivals = row.precise, row.samples.double()
    claimed = answer(d, "mode")
    if claimed is None:
        raise NotApplicable("no mode")
    claimed = claimed.double()
    require(claimed.isfinite(), f"the mode is {claimed.tolist()}")
    peak = d.log_prob(claimed)
    if not d.support.is_discrete:  # The peak may be at an open end of the support.
        peak = torch.fmax(peak, d.log_prob(torch.nextafter(claimed, rivals.mean(0))))
        peak = torch.fmax(peak, d.log_prob(torch.lerp(claimed, rivals.mean(0), 1e-15)))
        nearby = torch.lerp(claimed, rivals[:200], 1e-3)
        rivals = torch.cat([rivals, nearby])
    log_probs = d.log_prob(rivals).nan_to_num(-math.inf, math.inf, -math.inf)
    best = int(log_probs.argmax())
    require(
        log_probs[best] <= peak + 1e-8 * (1 + peak.abs().nan_to_num(posinf=0.0)),
        f"the mode {claimed.tolist()} has log_prob {peak:.8g}, but {rivals[best].tolist()} has {log_probs[best]:.8g}",
    )


def cdf(row: Subject) -> None:
    d = row.precise
    if d.event_shape or answer(d, "cdf", row.samples[:1].double()) is None:
        raise NotApplicable("no cdf")
    lower, upper = map(float, bounds(d.support))
    ends = row.samples.new_tensor([-math.inf, lower - 1, upper + 1, math.inf], dtype=torch.float64)
    require_close("the cdf past the support", d.cdf(ends), [0, 0, 1, 1], 1e-12, "it should be")
    points = torch.cat([row.samples[:200].double(), ends])
    below, above = d.cdf(points), d.survival(points)
    require_close("cdf + survival", below + above, 1.0, 1e-10, "it should be")
    require_close("exp(log_cdf)", d.log_cdf(points).exp(), below, 1e-9 * below + 1e-300, "the cdf is")
    require_close(
        "exp(log_survival)", d.log_survival(points).exp(), above, 1e-9 * above + 1e-300, "survival is"
    )
    if (measure := row.exact_measure) is not None:
        require_close(
            "the cdf", d.cdf(measure.cuts), measure.mass_below_cuts(), measure.error, "the density gives"
        )


def quantiles(row: Subject) -> None:
    d = row.precise
    levels = row.samples.new_tensor([1e-9, 1e-4, 0.03, 0.26, 0.5, 0.71, 0.95, 1 - 1e-6], dtype=torch.float64)
    found = None if d.event_shape else answer(d, "icdf", levels)
    if found is None:
        raise NotApplicable("no icdf")
    if answer(d, "cdf", found) is None:
        samples, found = row.samples[:, None], found.to(row.samples.dtype)
        shares = levels.clamp((samples < found).double().mean(0), (samples <= found).double().mean(0))
        margin = math.sqrt(_LOG_ODDS_OF_FALSE_ALARM / 2 / row.num_samples)  # Hoeffding's bound.
        require_close("the share of draws below icdf(p)", shares, levels, margin, "p is")
        return
    levels, found = torch.cat([levels, levels[4:5]]), torch.cat([found.double(), d.median.double()[None]])
    found = found.clamp(-1.7e308, 1.7e308)
    step = 0.5 if d.support.is_discrete else 1e-13 * found.abs() + 1e-300
    slack = 1e-7 * torch.minimum(levels, 1 - levels) + 1e-15
    before = d.cdf(torch.where(found < -1e308, -math.inf, found - step))
    after = d.cdf(torch.where(found > 1e308, math.inf, found + step))
    require_close("cdf(icdf(p))", levels.clamp(before, after), levels, slack, "p is")
