"""Where a density jumps, and samples that keep to their side of each jump as the parameters move.

A pathwise gradient misses the samples that cross a jump, and the score function misses a jump that moves.
A wrapper whose density can jump elsewhere than at the ends of its support has its own `_density_jumps()`.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from containers import needs_gradient
from kl_registry import SAMPLE_MOVERS
from tensordist._core import TensorDistribution, sum_last
from tensordist._core.support import bounds, innermost
from tensordist._kernels.masking import padded_to
from tensordist._wrappers.atoms import nearest_atom
from tensordist._wrappers.masked import Masked
from tensordist._wrappers.values import draws_records, without_independent


class Jumps(NamedTuple):
    """Numbers or tensors, for each element. Either list may hold points at which nothing happens."""

    ends: list[Any]  # Where the density starts and stops.
    inner: list[Any]
    are_points: bool = True  # If not, they only stand for surfaces, and show whether those move.

    def map(self, change: Callable[[list[Any]], list[Any]]) -> Jumps:
        return Jumps(change(self.ends), change(self.inner), self.are_points)


def jumps_of(d: Any) -> Jumps:
    d = without_independent(d)
    if isinstance(d, Masked):
        return jumps_of(d._base).map(lambda points: [_unless_masked(d, x) for x in points])
    if draws_records(d):
        parts = [d._density_jumps()] if hasattr(d, "_density_jumps") else map(jumps_of, d._components())
        return _together(list(parts))._replace(are_points=False)
    if d._is_stepped():
        return Jumps([], [])
    if hasattr(d, "_density_jumps"):
        return d._density_jumps()  # type: ignore[no-any-return]
    return Jumps(list(bounds(innermost(d._support))), [])


def _unless_masked(d: Masked, point: Any) -> Any:
    if not isinstance(point, Tensor) or draws_records(d):
        return point
    return torch.where(padded_to(d.mask, d.mask.ndim + len(d._family_event_shape())), point, math.inf)


def _together(parts: Sequence[Jumps]) -> Jumps:
    ends, inner = [x for part in parts for x in part.ends], [x for part in parts for x in part.inner]
    return Jumps(ends, inner, all(part.are_points for part in parts))


def mixed_jumps(parts: Sequence[Jumps]) -> Jumps:
    """Those of a sum of densities, in which one may end where another goes on."""
    ends, inner, are_points = _together(parts)
    if any(isinstance(end, Tensor) for end in ends) or any(part.ends != parts[0].ends for part in parts):
        return Jumps([], [x for x in (*ends, *inner) if may_be_finite(x)], are_points)
    return Jumps(parts[0].ends, inner, are_points)


def may_be_finite(point: Any) -> bool:
    return isinstance(point, Tensor) or math.isfinite(point)


def _moves(point: Any) -> bool:
    return isinstance(point, Tensor) and needs_gradient(point)


def _mover(p: Any, q: Any, pathwise: bool) -> Callable[[Any], tuple[Any, Any]] | None:
    if not isinstance(p, TensorDistribution) or p._is_stepped():
        return None
    # The ends of q do not count: past them the KL is infinite.
    own, theirs = jumps_of(p), jumps_of(q) if isinstance(q, TensorDistribution) else Jumps([], [])
    if pathwise and not own.inner and not theirs.inner:
        return None
    # Of several at one place, the first counts.
    points = [*sorted([*own.inner, *own.ends], key=lambda x: not _moves(x)), *theirs.inner]
    if not any(map(_moves, points)):
        return lambda samples: (samples, 0.0)
    if not own.are_points or (theirs.inner and not theirs.are_points):
        raise NotImplementedError(
            f"estimate_kl has no unbiased gradient for {type(p).__name__} against {type(q).__name__}, as a "
            "density jumps at a place that moves with a parameter, inside a record or behind a transform that "
            "is not elementwise; detach that parameter, or use torch.no_grad() for the value alone"
        )
    return functools.partial(_carried, p, [x for x in points if may_be_finite(x)])


def _carried(p: TensorDistribution, points: list[Any], samples: Tensor) -> tuple[Tensor, Tensor]:
    """The samples, stretched along with the gap between the jumps on their two sides, and the log Jacobian."""
    zero, bare = torch.zeros_like(samples), p
    left, right, left_shift, right_shift = zero - math.inf, zero + math.inf, zero, zero
    for point in points:
        point = samples.new_zeros(()) + point
        place, finite = point.detach(), point.masked_fill(~point.isfinite(), 0)
        shift = finite - finite.detach()
        is_left, is_right = (place > left) & (place <= samples), (place < right) & (place > samples)
        left, left_shift = torch.where(is_left, place, left), torch.where(is_left, shift, left_shift)
        right, right_shift = torch.where(is_right, place, right), torch.where(is_right, shift, right_shift)
    # Past the outermost jump, a sample keeps its distance from it.
    left_shift = torch.where(left.isinf(), right_shift, left_shift)
    stretch = (right_shift - left_shift) / (right - left)
    moved = samples + left_shift + stretch * (samples - left).nan_to_num(0.0, 0.0, 0.0)
    while isinstance(bare := without_independent(bare), Masked):
        bare = bare._base
    if bare._has_atoms():  # A sample on an atom stays on it.
        atoms = nearest_atom(bare, samples)
        moved, stretch = torch.where(atoms == samples, atoms, moved), stretch.masked_fill(atoms == samples, 0)
    return moved, sum_last(stretch.log1p(), len(p.event_shape))


SAMPLE_MOVERS.append(_mover)
