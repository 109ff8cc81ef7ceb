"""Laws that tie a density, its sampler, its cdf and its summaries together. Each takes one row."""

from __future__ import annotations

import math
from typing import Any

import torch
from torch import Tensor

from tensordist._support import bounds
from tensordist.testing._report import NotApplicable, require, require_close
from tensordist.testing._subject import Subject, answer

_LOG_ODDS_OF_FALSE_ALARM = 18.0


def normalisation(row: Subject) -> None:
    measure = row.measure
    total = measure.masses.sum() + measure.below + measure.above
    require_close("the total mass", total, 1.0, measure.error, "it should be")


def sampler_fit(row: Subject) -> None:
    """The share of draws below each of several quantiles, in each marginal, by Chernoff's bound."""
    coordinates = row.draws.double().reshape(row.num_samples, -1)
    expected: Any
    try:
        cuts, expected, error = row.measure.cuts, row.measure.mass_below_cuts(), row.measure.error
    except NotApplicable:
        cuts, error = coordinates[:20], 1e-9
        expected = None if row.d.event_shape else answer(row.precise, "cdf", cuts)
        if expected is None:
            raise
    share = torch.stack([(coordinates <= cut).double().mean(0) for cut in cuts])
    nearest = share.clamp(expected - error, expected + error).clamp(1e-15, 1 - 1e-15)
    surprise = torch.xlogy(share, share / nearest) + torch.xlogy(1 - share, (1 - share) / (1 - nearest))
    worst = int(surprise.argmax())
    require(
        row.num_samples * surprise < _LOG_ODDS_OF_FALSE_ALARM,
        f"{share.flatten()[worst]:.4f} of the draws are at most {cuts.flatten()[worst]:.6g}, "
        f"but the density puts {expected.flatten()[worst]:.4f} there",
    )


def _require_expectation(
    row: Subject, what: str, claimed: Tensor, of_draws: Tensor, of_points: Tensor | None
) -> None:
    """Against the integral where that is known, as it is sharper and heavy tails mislead a sample."""
    measure = row.exact_measure
    if measure is not None and of_points is not None:
        terms = measure.terms(of_points)
        size, outside = float(terms.abs().sum()), measure.below + measure.above
        distant = float(terms[measure.points.abs() > 1e25].abs().sum())
        if outside < 1e-4 and distant <= 1e-9 * size < math.inf:
            extreme = float(of_draws.abs().max())
            error = (1e-6 + 10 * measure.error) * size + 30 * outside * extreme + 1e-12 * extreme
            require_close(what, claimed, terms.sum(), error, "the density integrates to")
            return
    rounding = 8 * torch.finfo(row.d.dtype).eps * of_draws.abs().mean(0)
    spread = (of_draws.max(0).values - of_draws.min(0).values) / len(of_draws)
    slack = 6 * of_draws.std(0) / math.sqrt(len(of_draws)) + 10 * spread + rounding + 1e-12
    finite = claimed.isfinite()
    require_close(what, claimed[finite], of_draws.mean(0)[finite], slack[finite], "the draws give")


def moments(row: Subject) -> None:
    d, draws = row.precise, row.draws.double()
    mean, variance = answer(d, "mean"), answer(d, "variance")
    if mean is None:
        raise NotApplicable("no mean")
    points = row.exact_measure.points if row.exact_measure is not None and not d.event_shape else None
    _require_expectation(row, "the mean", mean, draws, points)
    if variance is not None and mean.isfinite().all():
        squares = None if points is None else (points - mean).square()
        _require_expectation(row, "the variance", variance, (draws - mean).square(), squares)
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
    _require_expectation(row, "the entropy", claimed, -d.log_prob(row.draws.double()), surprisal)


def mode(row: Subject) -> None:
    d, rivals = row.precise, row.draws.double()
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
    scores = d.log_prob(rivals).nan_to_num(-math.inf, math.inf, -math.inf)
    best = int(scores.argmax())
    require(
        scores[best] <= peak + 1e-8 * (1 + peak.abs().nan_to_num(posinf=0.0)),
        f"the mode {claimed.tolist()} scores {peak:.8g}, but {rivals[best].tolist()} scores {scores[best]:.8g}",
    )


def cdf(row: Subject) -> None:
    d = row.precise
    if d.event_shape or answer(d, "cdf", row.draws[:1].double()) is None:
        raise NotApplicable("no cdf")
    lower, upper = map(float, bounds(d.support))
    ends = row.draws.new_tensor([-math.inf, lower - 1, upper + 1, math.inf], dtype=torch.float64)
    require_close("the cdf past the support", d.cdf(ends), [0, 0, 1, 1], 1e-12, "it should be")
    points = torch.cat([row.draws[:200].double(), ends])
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
    levels = row.draws.new_tensor([1e-9, 1e-4, 0.03, 0.26, 0.5, 0.71, 0.95, 1 - 1e-6], dtype=torch.float64)
    found = None if d.event_shape else answer(d, "icdf", levels)
    if found is None or answer(d, "cdf", found) is None:
        raise NotApplicable("no cdf and icdf")
    levels, found = torch.cat([levels, levels[4:5]]), torch.cat([found.double(), d.median.double()[None]])
    found = found.clamp(-1.7e308, 1.7e308)
    step = 0.5 if d.support.is_discrete else 1e-13 * found.abs() + 1e-300
    slack = 1e-7 * torch.minimum(levels, 1 - levels) + 1e-15
    before = d.cdf(torch.where(found < -1e308, -math.inf, found - step))
    after = d.cdf(torch.where(found > 1e308, math.inf, found + step))
    require_close("cdf(icdf(p))", levels.clamp(before, after), levels, slack, "p is")
