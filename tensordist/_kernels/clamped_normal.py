"""A clamped normal as a mixture of three parts: an atom on each bound and a truncated normal between.

Its moments, entropy and divergence are then sums of terms that do not cancel.
"""

import math

import torch
from torch import Tensor

from tensordist._kernels.clamping import clamp
from tensordist._kernels.elementary import HALF_LOG_TWO_PI
from tensordist._kernels.log_probabilities import outcome_divergence, outcome_entropy
from tensordist._kernels.normal import OUT_OF_REACH, normal_log_cdf
from tensordist._kernels.truncated_normal_integrals import Grid, Parameters, divergence


def _log_shares(grid: Grid) -> Tensor:
    """Return the log masses on low, between the bounds and on high, along a last dimension."""
    loc, scale, low, high = grid.normal
    overhangs = torch.stack(torch.broadcast_tensors(low - loc, loc - high), -1)
    is_open = overhangs.isinf()
    atoms = normal_log_cdf(overhangs.masked_fill(is_open, 0) / scale[..., None]).masked_fill(
        is_open, -math.inf
    )
    clamped = atoms.exp().sum(-1)
    between = grid.log_mass() - 0.5 * grid.depth.square() - scale.log() - HALF_LOG_TWO_PI
    between = torch.where(clamped < 0.5, torch.log1p(-clamp(clamped, max=0.75)), between)
    return torch.stack([atoms[..., 0], between, atoms[..., 1]], -1)


def _gaps(grid: Grid) -> tuple[Tensor, Tensor]:
    """Return the distances from the grid's origin to the bounds, cut where an atom has no mass."""
    _, scale, low, high = grid.normal
    reach = scale.detach() * OUT_OF_REACH
    return clamp(grid.mode - low, max=reach), clamp(high - grid.mode, max=reach)


def clamped_mean(loc: Tensor, scale: Tensor, low: Tensor, high: Tensor) -> Tensor:
    grid = Grid(Parameters(loc, scale, low, high))
    (on_low, between, on_high), (below, above) = _log_shares(grid).exp().unbind(-1), _gaps(grid)
    return grid.mode + (on_high * above - on_low * below + between * grid.expect(grid.offsets))


def clamped_variance(loc: Tensor, scale: Tensor, low: Tensor, high: Tensor) -> Tensor:
    grid = Grid(Parameters(loc, scale, low, high))
    (on_low, between, on_high), (below, above) = _log_shares(grid).exp().unbind(-1), _gaps(grid)
    offset = grid.expect(grid.offsets)
    spread = grid.stddev().square() + on_low * (below + offset).square() + on_high * (above - offset).square()
    return between * spread + on_low * on_high * (below + above).square()


def clamped_entropy(loc: Tensor, scale: Tensor, low: Tensor, high: Tensor) -> Tensor:
    grid = Grid(Parameters(loc, scale, low, high))
    log_shares = _log_shares(grid)
    return log_shares[..., 1].exp() * grid.entropy() + outcome_entropy(log_shares).sum(-1)


def clamped_divergence(
    p_loc: Tensor, p_scale: Tensor, q_loc: Tensor, q_scale: Tensor, low: Tensor, high: Tensor
) -> Tensor:
    """Return KL(p ‖ q) for two normals that are clamped to the same bounds."""
    p, q = Parameters(p_loc, p_scale, low, high), Parameters(q_loc, q_scale, low, high)
    log_p, log_q = _log_shares(Grid(p)), _log_shares(Grid(q))
    return outcome_divergence(log_p, log_q).sum(-1) + log_p[..., 1].exp() * divergence(p, q)
