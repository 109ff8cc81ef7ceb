"""A starting point that the data suggest, for parameters that have none or a poor one."""

from __future__ import annotations

import math
from dataclasses import replace

import torch
from torch import Tensor

from containers import Path
from tensordist._fitting.likelihood import Likelihood
from tensordist._fitting.observations import padded
from tensordist._fitting.parameters import Layout, Values, node_at, with_values
from tensordist._kernels.clamping import clamp

_SWEEPS, _REPRESENTATIVES = 3, 33


def searched(likelihood: Likelihood, values: Values, only_repair: bool) -> Values:
    """Try, for each scalar parameter in turn, the sizes that the data suggest, and keep the best in each row."""
    data = likelihood.data
    is_scalar = isinstance(data, Tensor) and data.ndim == 2
    if is_scalar and len(likelihood.template) == 1 and len(data) > _REPRESENTATIVES:
        ranks = torch.linspace(0, len(data) - 1, _REPRESENTATIVES, device=data.device).round().long()
        data = data.sort(0).values[clamp(ranks, max=len(data) - 1)]
        likelihood = replace(likelihood, data=data, weights=torch.ones_like(data))
    faults, total = _merit(likelihood, values)
    is_open = faults > 0 if only_repair else torch.ones_like(faults, dtype=torch.bool)
    if not is_open.any():
        return values
    if is_scalar and not only_repair and any(len(path) > 1 for path in values):
        own = _of_bases(likelihood, values)
        new_faults, new_total = _merit(likelihood, own)
        wins = (new_faults < faults) | ((new_faults == faults) & (new_total > total))
        values = {path: own[path].where(padded(wins[None], x.ndim), x) for path, x in values.items()}
        faults, total = new_faults.where(wins, faults), new_total.where(wins, total)
    candidates = {path: _candidates(likelihood, path, value) for path, value in values.items()}
    for _ in range(_SWEEPS):
        before = values
        for path in candidates:
            for candidate in candidates[path]:
                new_faults, new_total = _merit(likelihood, values | {path: candidate})
                wins = is_open & ((new_faults < faults) | ((new_faults == faults) & (new_total > total)))
                if wins.any():
                    values = values | {
                        path: candidate.where(padded(wins[None], candidate.ndim), values[path])
                    }
                    faults, total = torch.where(wins, new_faults, faults), torch.where(wins, new_total, total)
        if values is before:
            break
    return values


def _of_bases(likelihood: Likelihood, values: Values) -> Values:
    """With each wrapped family's start for the data as they are, since a truncated one can hide in its tail."""
    for key in dict.fromkeys(path[0] for path in values if len(path) > 1):
        base = likelihood.template._data[key]
        own = {path[1:]: value for path, value in values.items() if path[0] == key}
        if base._full_shape == likelihood.template._shape and not base.event_shape:
            unwrapped = Likelihood(base, Layout(base, own), likelihood.data, likelihood.weights)
            values = values | {(key, *path): x for path, x in searched(unwrapped, own, False).items()}
    return values


def _candidates(likelihood: Likelihood, path: Path, value: Tensor) -> list[Tensor]:
    """Values for a scalar parameter, from its own part of the data. A mixture's components all get the same."""
    data = likelihood.data
    for key in path:
        data = data[key] if not isinstance(data, Tensor) and key in data else data
    is_scalar = not node_at(likelihood.template, path[:-1])._declaration(path[-1]).event_rank
    if not (is_scalar and isinstance(data, Tensor) and data.shape[1:] == value.shape[1 : data.ndim]):
        return []
    data = data.to(value.dtype)
    least, most, middle = data.amin(0), data.amax(0), data.median(0).values
    spread = (data - middle).abs().mean(0)
    sizes = [spread, 1 / spread, middle, 1 / middle, least - spread, most + spread, least / 2, 2 * most]
    sizes += [middle.abs().log(), spread.log(), *(torch.full_like(middle, x) for x in (0.1, 0.5, 1.0, 5.0))]
    return [padded(size[None], value.ndim).expand_as(value) for size in sizes]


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
