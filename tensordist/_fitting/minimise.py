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
# The longest step in a coordinate that is a log, and the size at which one has run away.
_LONGEST_STEP, _RUNAWAY = 5.0, 300.0


def minimised(likelihood: Likelihood, vector: Tensor) -> tuple[Tensor, Tensor]:
    """The best vector of each row, and whether it is a minimum."""
    vector, is_minimum = vector.clone(), torch.zeros_like(vector[:, 0], dtype=torch.bool)
    rows = torch.arange(len(vector), device=vector.device)
    for number in range(_ROUNDS):
        part, start = likelihood.rows(rows), vector[rows]
        inverse, units = _inverse_hessian(part, start)
        if number == 0:
            start = _off_saddle(part, start, units)
        end, gain, promise = _round(part, start, inverse)
        is_stalled = (gain < _GAIN) & (promise > 1e3 * _GAIN)
        if is_stalled.any():
            stalled = is_stalled.nonzero()[:, 0]
            end[stalled], gain[stalled] = _probed(part.rows(stalled), end[stalled], units[stalled])
        # A likelihood without a maximum narrows until floats cannot follow it.
        has_collapsed = ((units > 0) & (units < 1e-13 * start.abs())).any(-1)
        has_run_away = (likelihood.layout.is_mapped & (end.abs() > _RUNAWAY)).any(-1)
        has_failed = has_collapsed | has_run_away | ~promise.isfinite()
        vector[rows], is_minimum[rows] = end, (gain < _GAIN) & ~has_failed
        rows = rows[(gain >= _GAIN) & ~has_failed]
        if not len(rows):
            break
    return vector, is_minimum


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
    pattern = torch.arange(1, vector.shape[-1] + 1, dtype=vector.dtype, device=vector.device).square().sin()
    moved = vector + 1e-3 * pattern * torch.minimum(units, 1 + vector.abs())
    return torch.where((likelihood.loss(moved) < likelihood.loss(vector) + 0.01)[:, None], moved, vector)


@torch.no_grad()
def _probed(likelihood: Likelihood, vector: Tensor, units: Tensor) -> tuple[Tensor, Tensor]:
    """Steps along each coordinate, which tell a minimum on a kink from a search that is stuck."""
    first = loss = likelihood.loss(vector)
    for axis in torch.eye(vector.shape[-1], dtype=vector.dtype, device=vector.device):
        for length in (1e-2, -1e-2, 1e-5, -1e-5):
            trial = vector + length * axis * units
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
