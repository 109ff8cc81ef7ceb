"""BFGS for many small problems at once. Each row has its own steps, and leaves when it is done.

Every round starts from the inverse of the information matrix, so that the units of the data do not matter. The
line search asks only for the weak Wolfe conditions, with which BFGS also finds a minimum that lies on a kink.
"""

from __future__ import annotations

import math

import torch
from torch import Tensor

from tensordist._fitting.likelihood import Likelihood

_ROUNDS, _TRIALS = 25, 40
# The gain in mean log-probability that a Newton step may still promise, and that a whole round may still bring.
_PROMISE, _GAIN = 1e-16, 1e-11
# The longest step in a coordinate that is a log, and the sizes at which one may be flat and has run away.
_LONGEST_STEP, _FAR, _RUNAWAY = 5.0, 10.0, 300.0
# The change in the loss at which a point is clear of a saddle, and still near it.
_NUDGE = 0.01


def minimised(likelihood: Likelihood, vector: Tensor) -> tuple[Tensor, Tensor]:
    """The best vector of each row, and whether it is a minimum."""
    vector, is_minimum, units = _descended(likelihood, vector)
    # At a limit such as a concentration of 0, the other coordinates no longer matter and may be left wrong.
    is_at_limit = likelihood.layout.is_mapped & (vector.abs() > _FAR) & (units > 1e3) & is_minimum[:, None]
    moved = torch.where(is_at_limit, vector.sign() * _LONGEST_STEP, vector)
    if (units == 0).any():
        moved = _off_symmetry(likelihood, moved, units == 0)
    rows = (moved != vector).any(-1).nonzero()[:, 0]
    if len(rows):
        part = likelihood.rows(rows)
        end, is_found, _ = _descended(part, moved[rows])
        wins = part.loss(end) < part.loss(vector[rows]) - 1e3 * _GAIN
        vector[rows[wins]], is_minimum[rows[wins]] = end[wins], is_found[wins]
    return vector, is_minimum


def _descended(likelihood: Likelihood, vector: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Where the search ends, whether it converged, and the units of `_inverse_hessian` there."""
    vector, last_units = vector.clone(), torch.zeros_like(vector)
    is_minimum = torch.zeros_like(vector[:, 0], dtype=torch.bool)
    rows = torch.arange(len(vector), device=vector.device)
    for number in range(_ROUNDS):
        part, start = likelihood.rows(rows), vector[rows]
        inverse, units = _inverse_hessian(part, start)
        if number == 0:
            start = _off_saddle(part, start, units)
        end, gain, promise = _round(part, start, inverse)
        # Floats cannot follow a likelihood that narrows without end, or one that is far from the data.
        is_lost = ((units > 0) & (units < 1e-13 * start.abs())).any(-1) | ~promise.isfinite()
        is_stalled = is_lost | ((gain < _GAIN) & (promise > 1e3 * _GAIN))
        if is_stalled.any():
            stalled = is_stalled.nonzero()[:, 0]
            end[stalled], further = _probed(part.rows(stalled), end[stalled], units[stalled])
            gain[stalled] += further
        end = likelihood.layout.canonical(end)
        if (is_done := gain < _GAIN).any():
            done = is_done.nonzero()[:, 0]
            end[done], gain[done] = _off_plateau(part.rows(done), end[done])
        has_run_away = (likelihood.layout.is_mapped & (end.abs() > _RUNAWAY)).any(-1)
        vector[rows], last_units[rows] = end, units
        is_minimum[rows] = (gain < _GAIN) & ~is_lost & ~has_run_away
        rows = rows[(gain >= _GAIN) & ~has_run_away]
        if not len(rows):
            break
    return vector, is_minimum, last_units


def _inverse_hessian(likelihood: Likelihood, vector: Tensor) -> tuple[Tensor, Tensor]:
    """An estimate of it, and the change in each coordinate that one observation can tell; 0 if it tells none."""
    information = likelihood.information(vector)
    diagonal = information.diagonal(dim1=-2, dim2=-1)
    units = diagonal.rsqrt().nan_to_num(math.nan, 0.0)
    # Some coordinates are redundant, as one of a Categorical's logits is.
    hessian = information + likelihood.stiffness(vector)
    hessian = hessian + (1e-7 * diagonal + 1e-10 * likelihood.layout.is_mapped).diag_embed()
    scales = hessian.diagonal(dim1=-2, dim2=-1).rsqrt().nan_to_num(math.nan, 0.0)
    scales = scales[:, :, None] * scales[:, None, :]
    ridge = 1e-14 * torch.eye(vector.shape[-1], dtype=vector.dtype, device=vector.device)
    return torch.linalg.inv_ex(hessian * scales + ridge).inverse * scales, units


@torch.no_grad()
def _off_saddle(likelihood: Likelihood, vector: Tensor, units: Tensor) -> Tensor:
    """A little way off, since the equal components of a mixture would otherwise stay equal."""
    moved = vector + 1e-3 * _pattern(vector) * torch.minimum(units, 1 + vector.abs())
    return torch.where((likelihood.loss(moved) < likelihood.loss(vector) + _NUDGE)[:, None], moved, vector)


def _off_symmetry(likelihood: Likelihood, vector: Tensor, is_blind: Tensor) -> Tensor:
    """Clear of a point about which the likelihood is even, as it is in a factor of 0.

    No slope gives a unit there, so the step grows until the loss tells. What has no slope anywhere stays.
    """
    direction = _pattern(vector) * is_blind
    direction = direction * (likelihood.information(vector + 1e-3 * direction).diagonal(0, -2, -1) > 0)
    loss, moved, is_open = likelihood.loss(vector), vector, direction.any(-1)
    for power in range(-40, 41):
        if not is_open.any():
            break
        trial = vector + 2.0**power * direction
        change = (likelihood.loss(trial) - loss).abs()
        moved = torch.where((is_open & (change > _NUDGE))[:, None], trial, moved)
        is_open = is_open & (change <= _NUDGE)
    return moved


@torch.no_grad()
def _off_plateau(likelihood: Likelihood, vector: Tensor) -> tuple[Tensor, Tensor]:
    """Back from a limit, such as infinite degrees of freedom, where a log has no slope even if the way is up.

    Each far coordinate is tried alone, and all together, since some limits hold a product fixed.
    """
    far = vector * (likelihood.layout.is_mapped & (vector.abs() > _FAR))
    first = loss = likelihood.loss(vector)
    best, axes = vector, torch.eye(vector.shape[-1], dtype=vector.dtype, device=vector.device)[far.any(0)]
    ways = [far * axis for axis in axes]
    ways += [far.sign() * way.abs().amax(-1, keepdim=True) for way in ways] if len(ways) > 1 else []
    for way in ways:
        for share in (1 / 4, 1 / 2, 3 / 4, 7 / 8, 15 / 16, 1):
            trial = vector - share * way
            trial_loss = likelihood.loss(trial)
            wins = trial_loss < loss - _GAIN
            best, loss = torch.where(wins[:, None], trial, best), torch.where(wins, trial_loss, loss)
    return best, first - loss


def _pattern(vector: Tensor) -> Tensor:
    """A direction with no symmetry."""
    return torch.arange(1, vector.shape[-1] + 1, dtype=vector.dtype, device=vector.device).square().sin()


@torch.no_grad()
def _probed(likelihood: Likelihood, vector: Tensor, units: Tensor) -> tuple[Tensor, Tensor]:
    """Steps along each coordinate, which tell a minimum on a kink from a search that is stuck.

    Far from the data the slopes are huge and `units` too small to move a float, so some steps do without them.
    """
    first = loss = likelihood.loss(vector)
    sizes = (1 + vector.abs()).masked_fill(likelihood.layout.is_mapped, 1)
    steps = [x * sizes for x in (4.0, 1.0, 1e-1, 1e-3, 1e-6)] + [x * units.nan_to_num() for x in (1e-2, 1e-5)]
    for step in steps:
        for axis in torch.eye(vector.shape[-1], dtype=vector.dtype, device=vector.device):
            for sign in (1, -1):
                trial = vector + sign * axis * step
                trial_loss = likelihood.loss(trial)
                wins = trial_loss < loss
                vector, loss = torch.where(wins[:, None], trial, vector), torch.where(wins, trial_loss, loss)
    return vector, first - loss


def _round(likelihood: Likelihood, vector: Tensor, inverse: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The vector reached, the fall in the loss, and the fall that the first step promised."""
    loss, gradient = likelihood.loss_and_gradient(vector)
    first_loss, promise = loss, (gradient * _times(inverse, gradient)).sum(-1)
    step, low, high = torch.ones_like(loss), torch.zeros_like(loss), torch.full_like(loss, math.inf)
    trials, idle = torch.zeros_like(loss), torch.zeros_like(loss)
    for _ in range(60 + 10 * vector.shape[-1]):
        direction = -_times(inverse, gradient)
        slope = (gradient * direction).sum(-1)
        is_open = (slope < -_PROMISE) & (trials < _TRIALS) & (idle < 4)
        rows = is_open.nonzero()[:, 0]
        if not len(rows):
            break
        longest = _LONGEST_STEP / (direction.abs() * likelihood.layout.is_mapped).amax(-1)
        step = torch.minimum(step, longest)
        move = step[:, None] * direction
        new_loss, new_gradient = torch.full_like(loss, math.nan), torch.zeros_like(gradient)
        new_loss[rows], new_gradient[rows] = likelihood.rows(rows).loss_and_gradient((vector + move)[rows])
        new_slope, noise = (new_gradient * direction).sum(-1), 1e-14 * (1 + loss.abs())
        # Near the minimum the loss is lost in rounding, and only the slope still tells.
        is_level = (new_loss <= loss + noise) & (new_slope <= -0.8 * slope)
        falls = ((new_loss <= loss + 1e-4 * step * slope) | is_level) & (new_loss + new_slope).isfinite()
        is_taken = falls & ((new_slope >= 0.9 * slope) | (step == longest) | (trials >= _TRIALS / 2))

        updated = _updated(inverse, move, new_gradient - gradient)
        inverse = torch.where(is_taken[:, None, None], updated, inverse)
        idle = torch.where(is_taken, (idle + 1) * (loss - new_loss < noise), idle)
        vector = torch.where(is_taken[:, None], vector + move, vector)
        gradient = torch.where(is_taken[:, None], new_gradient, gradient)
        loss = torch.where(is_taken, new_loss, loss)

        low, high = torch.where(falls, step, low), torch.where(falls, high, step)
        step = torch.where(high.isinf(), 4 * step, torch.where(low == 0, step / 4, (low + high) / 2))
        step, trials = step.masked_fill(is_taken, 1), (trials + 1).masked_fill(is_taken, 0)
        low, high = low.masked_fill(is_taken, 0), high.masked_fill(is_taken, math.inf)
    return vector, first_loss - loss, promise + 0 * first_loss


def _times(matrix: Tensor, vector: Tensor) -> Tensor:
    return (matrix * vector[:, None, :]).sum(-1)


def _updated(inverse: Tensor, move: Tensor, change: Tensor) -> Tensor:
    """The BFGS update of an inverse Hessian, from a move and the change in the gradient over it."""
    curvature = (move * change).sum(-1, keepdim=True)
    image, scaled = _times(inverse, change), move / curvature
    half = scaled * (curvature + (change * image).sum(-1, keepdim=True)) / 2 - image
    outer = scaled[:, :, None] * half[:, None, :]
    return torch.where(curvature[:, :, None] > 0, inverse + outer + outer.mT, inverse)
