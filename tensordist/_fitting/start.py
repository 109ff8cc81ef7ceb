"""A starting point for parameters that have none, or none at which the data are possible."""

from __future__ import annotations

import math
from dataclasses import replace

import torch
from torch import Tensor

from tensordist._fitting.likelihood import Likelihood
from tensordist._fitting.parameters import Values, with_values

_SWEEPS, _REPRESENTATIVES = 3, 33


def searched(likelihood: Likelihood, values: Values, only_repair: bool) -> Values:
    """Try, for each scalar parameter in turn, the sizes that the data suggest, and keep the best in each row."""
    data = likelihood.data
    if not isinstance(data, Tensor) or data.ndim > 2:
        return values
    if len(likelihood.template) == 1 and len(data) > _REPRESENTATIVES:
        ranks = torch.linspace(0, len(data) - 1, _REPRESENTATIVES, device=data.device).round().long()
        data = data.sort(0).values[ranks.clamp(max=len(data) - 1)]
        likelihood = replace(likelihood, data=data, weights=torch.ones_like(data))
    faults, total = _merit(likelihood, values)
    is_open = faults > 0 if only_repair else torch.ones_like(faults, dtype=torch.bool)
    if not is_open.any():
        return values
    candidates = _candidates(data)
    for _ in range(_SWEEPS):
        before = values
        for path in [path for path, value in values.items() if value.ndim == 2]:
            for candidate in candidates:
                new_faults, new_total = _merit(likelihood, values | {path: candidate})
                wins = is_open & ((new_faults < faults) | ((new_faults == faults) & (new_total > total)))
                if wins.any():
                    values = values | {path: torch.where(wins, candidate, values[path])}
                    faults, total = torch.where(wins, new_faults, faults), torch.where(wins, new_total, total)
        if values is before:
            break
    return values


def _candidates(data: Tensor) -> Tensor:
    least, most, middle = data.amin(0), data.amax(0), data.median(0).values
    spread = (data - middle).abs().mean(0)
    sizes = [spread, 1 / spread, middle, 1 / middle, least - spread, most + spread, least / 2, 2 * most]
    sizes += [middle.abs().log(), spread.log(), *(torch.full_like(middle, x) for x in (0.1, 0.5, 1.0, 5.0))]
    return torch.stack(sizes)[:, None]


@torch.no_grad()
def _merit(likelihood: Likelihood, values: Values) -> tuple[Tensor, Tensor]:
    """How many observations are impossible or on a moving end, and the log-probability of the others."""
    is_valid = likelihood.layout.vector(likelihood.template, values).isfinite().all(-1)
    d = with_values(likelihood.template, values)
    log_probs = likelihood.log_probs(d)
    is_fault = ~log_probs.isfinite()
    for gap in likelihood.gaps(d):
        is_fault = is_fault | (gap <= 0)
    faults = is_fault.sum(0).to(log_probs.dtype).masked_fill(~is_valid, math.inf)
    return faults, (likelihood.weights * log_probs.masked_fill(is_fault, 0)).sum(0)
