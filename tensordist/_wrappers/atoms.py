"""Where a distribution has masses, whether or not its support lists them. All of it acts on single elements.

A wrapper whose support cannot answer has its own `_nearest_atom(value)`.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from tensordist._core.evaluation import is_discrete, scalar_rows
from tensordist._core.expectations import quadrature
from tensordist._core.support import atoms_of, innermost
from tensordist._kernels.clamping import clamp
from tensordist._kernels.class_tables import pick, search
from tensordist._wrappers.values import without_independent


def nearest_atom(d: Any, value: Tensor) -> Tensor:
    """The point nearest to `value` that may have a mass, which is infinite where there is none."""
    if not d._has_atoms():
        return torch.full_like(value, math.inf)
    if is_discrete(d):
        return value.round()
    d = without_independent(d)
    if hasattr(d, "_nearest_atom"):
        return d._nearest_atom(value)  # type: ignore[no-any-return]
    if not d._is_stepped():
        return nearest_of(atoms_of(innermost(d._support)), value)
    if d._family_event_shape():
        return value
    points = quadrature(scalar_rows(d))[0].movedim(0, -1).sort(-1).values
    index, last = search(points.detach(), value.detach()), points.shape[-1] - 1
    return nearest_of([pick(points, clamp(index - step, 0, last)) for step in (0, 1)], value)


def nearest_of(points: Sequence[Any], value: Tensor) -> Tensor:
    def nearer(best: Tensor, point: Any) -> Tensor:
        return torch.where((point - value).abs() < (best - value).abs(), point, best)

    return functools.reduce(nearer, points, torch.full_like(value, math.inf))


def mass_off_atoms(d: Any) -> Tensor:
    """The probability that each element is on none of the atoms that the support lists."""
    d = scalar_rows(without_independent(d))._unvalidated()
    if d._family_event_shape():
        raise d._lacks("mass of each element's atoms", "the mean over samples")
    zero = d._reference().new_zeros(d._full_shape)
    atoms, rest = [zero + atom for atom in atoms_of(d._support)], zero + 1
    for index, atom in enumerate(atoms):
        counts = functools.reduce(torch.logical_and, [atom != x for x in atoms[:index]], atom.isfinite())
        rest = rest - d.log_prob(atom.masked_fill(~counts, 0)).masked_fill(~counts, -math.inf).exp()
    return rest  # type: ignore[no-any-return]
