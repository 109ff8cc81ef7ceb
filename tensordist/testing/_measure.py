"""A density as weighted points, so that any expectation is a sum. It comes from `log_prob`, not the sampler."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Generator, Tensor
from torch.distributions import biject_to, identity_transform

from tensordist._core.expectations import quadrature
from tensordist._core.support import atoms_of, bounds, innermost
from tensordist.testing._report import NotApplicable

_LEVELS = (0.001, 0.01, *(step / 16 for step in range(1, 16)), 0.99, 0.999)
_WIDEST_SUM = 2_000_000


def at_most(points: Tensor, cut: Tensor) -> Tensor:
    """1 where a coordinate is at most its cut. Vectors get a last column for all at once, to show dependence."""
    below = points.reshape(len(points), -1) <= cut
    return (torch.cat([below, below.all(-1, keepdim=True)], -1) if len(cut) > 1 else below).double()


@dataclass
class Measure:
    points: Tensor  # (count, *event_shape)
    masses: Tensor  # (count,)
    cuts: Tensor  # (levels, elements of the event): where the mass below is known.
    error: float  # A bound on the error of a total of masses.
    below: float = 0.0  # The mass past the points, which only a cdf can tell.
    above: float = 0.0
    is_exact: bool = True

    def mass_below_cuts(self) -> Tensor:
        return torch.stack([self.masses @ at_most(self.points, cut) for cut in self.cuts]) + self.below

    def terms(self, values: Tensor) -> Tensor:
        return torch.where(self.masses > 0, self.masses * values, 0)


def measure_of(
    d: Any, pilot: Tensor, resolution: torch.finfo, generator: Generator, kinks: Sequence[float] = ()
) -> Measure:
    """Of one row in float64. `pilot` holds draws, which only say where to look; `kinks` are an integrand's."""
    pilot = pilot.double()
    ordered = pilot.reshape(len(pilot), -1).sort(0).values
    cuts = ordered[[int(level * len(pilot)) for level in _LEVELS]]
    listable = (
        d.has_enumerate_support and not d.event_dims and not 1e5 < float(bounds(d.support)[1]) < math.inf
    )
    if d.support.is_discrete and listable:
        values = d.enumerate_support().double()
        return Measure(values, d.log_prob(values).exp(), cuts, 1e-9)
    if d.support.is_discrete and not d.event_shape:
        return _summed(d, pilot, cuts)
    atoms = _seen_values(d, pilot, cuts)
    # A continuous support may hold a discrete distribution, as that of a point mass does.
    if d.support.is_discrete or (atoms.error < 0.02 and abs(float(atoms.masses.sum()) - 1) < atoms.error):
        return atoms
    if not d.event_shape and d._is_stepped():
        values = quadrature(d)[0].unique()
        return Measure(values, d.log_prob(values).exp(), cuts, 1e-8)
    if d.event_shape:
        return _importance_sampled(d, pilot, cuts, generator)
    return _integrated(d, cuts[:, 0], resolution, kinks)


def _mass_outside(d: Any, first: float, last: float) -> tuple[float, float] | None:
    try:
        return float(d.cdf(first)), float(d.survival(last))
    except NotImplementedError:
        return None


def _summed(d: Any, pilot: Tensor, cuts: Tensor) -> Measure:
    lower, upper = map(float, bounds(d.support))
    margin = 4 * float(pilot.max() - pilot.min()) + 50
    first, last = max(float(pilot.min()) - margin, lower), min(float(pilot.max()) + margin, upper)
    if not last - first < _WIDEST_SUM:
        raise NotApplicable(f"the mass is spread over more than {_WIDEST_SUM:,} integers")
    values = torch.arange(first, last + 1, dtype=torch.float64, device=pilot.device)
    outside = _mass_outside(d, first - 1, last)
    return Measure(values, d.log_prob(values).exp(), cuts, 1e-8 if outside else 1e-4, *outside or (0.0, 0.0))


def _seen_values(d: Any, pilot: Tensor, cuts: Tensor) -> Measure:
    values, counts = pilot.unique(return_counts=True, dim=0 if d.event_shape else None)
    # The values seen once tell the mass of those never seen (Good and Turing).
    once = int((counts == 1).sum())
    error = (once + 8 * math.sqrt(once) + 16) / len(pilot)
    return Measure(values, d.log_prob(values).exp(), cuts, error, is_exact=False)


def _integrated(d: Any, cuts: Tensor, resolution: torch.finfo, kinks: Sequence[float]) -> Measure:
    """Adaptive Gauss-Legendre, on pieces that grow geometrically away from each point that may be singular.

    The atoms that the support declares are points too, with their own masses.
    """
    lower, upper = map(float, bounds(d.support))
    atoms = cuts.new_tensor([float(atom) for atom in atoms_of(d.support)]).unique()
    atoms = atoms[atoms.isfinite()]
    smallest, largest, gap = resolution.tiny * 1e4, min(resolution.max / 2, 1e150), resolution.eps**0.6
    first = max(lower + abs(lower) * gap + smallest, -largest) if math.isfinite(lower) else -largest
    last = min(upper - abs(upper) * gap - smallest, largest) if math.isfinite(upper) else largest
    steps = 8.0 ** torch.arange(-340, 170, dtype=torch.float64, device=cuts.device)
    centres = [c for c in (lower, upper, *map(float, (cuts[0], cuts.median(), cuts[-1]))) if math.isfinite(c)]
    ladders = [
        c + sign * (steps if c in (lower, upper) else steps[320:]) for c in centres for sign in (-1, 1)
    ]
    cuts = cuts.clamp(first, last)
    knots = torch.cat([cuts, atoms, cuts.new_tensor([first, last, *kinks]), *ladders])
    knots = knots.clamp(first, last).unique()
    nodes, weights = (cuts.new_tensor(part) for part in np.polynomial.legendre.leggauss(16))

    def rule(left: Tensor, right: Tensor) -> tuple[Tensor, Tensor]:
        half = ((right - left) / 2)[:, None]
        points = left[:, None] + half * (nodes + 1)
        masses = (d.log_prob(points) + (half * weights).log()).exp()
        return points, masses.masked_fill(torch.isin(points, atoms), 0)

    left, right, found, error = knots[:-1], knots[1:], [], 1e-8
    coarse = rule(left, right)[1].sum(-1)
    for depth in range(25):
        middle = (left + right) / 2
        left, right = torch.stack([left, middle], 1), torch.stack([middle, right], 1)
        points, masses = (part.view(-1, 2, 16) for part in rule(left.flatten(), right.flatten()))
        change = (masses.sum((1, 2)) - coarse).abs()
        again = (change > 1e-11) & (depth < 24 and len(left) < 4000)
        found.append((points[~again].flatten(), masses[~again].flatten()))
        error += 4 * float(change[~again].sum())
        if not again.any():
            break
        left, right, coarse = left[again].flatten(), right[again].flatten(), masses[again].sum(-1).flatten()
    points, masses = (torch.cat(part) for part in zip(*found, strict=True))
    outside = _mass_outside(d, first, last)
    if outside is None:  # Bound the mass at a singular end by that of the last six decades before it.
        for end, edge in ((lower, first), (upper, last)):
            error += (
                float(masses[(points - end).abs() < 1e6 * abs(edge - end)].sum()) if math.isfinite(end) else 0
            )
    jumps = d.log_prob(atoms).exp()
    if outside is not None:
        counted = float(jumps[atoms <= first].sum()), float(jumps[atoms > last].sum())
        outside = max(outside[0] - counted[0], 0.0), max(outside[1] - counted[1], 0.0)
    points, masses = torch.cat([points, atoms]), torch.cat([masses, jumps])
    return Measure(points, masses, cuts[:, None], error, *outside or (0.0, 0.0))


def preimage(transform: Any, value: Tensor) -> Tensor:
    """torch shares one identity, and importing TorchRL breaks its inverse if that was ever asked for."""
    is_identity = getattr(transform, "base_transform", transform) is identity_transform
    return value if is_identity else transform.inv(value)


def _free_coordinates(support: Any, pilot: Tensor) -> tuple[Tensor, Any]:
    """The draws as unconstrained vectors, and the map back, which gives the log of its Jacobian too."""
    if type(innermost(support)).__name__ == "_PositiveDefinite" and pilot.ndim == 3:
        size = pilot.shape[-1]
        rows, columns = torch.tril_indices(size, size, device=pilot.device)
        on_diagonal, powers = rows == columns, torch.arange(size + 1, 1, -1).to(pilot)

        def to_matrix(free: Tensor) -> tuple[Tensor, Tensor]:
            factor = free.new_zeros(len(free), size, size)
            factor[:, rows, columns] = torch.where(on_diagonal, free.exp(), free)
            return factor @ factor.mT, free[:, on_diagonal] @ powers + size * math.log(2)

        entries = torch.linalg.cholesky_ex(pilot).L[:, rows, columns]
        return torch.where(on_diagonal, entries.log(), entries), to_matrix
    try:
        transform = biject_to(support)
    except NotImplementedError:
        raise NotApplicable(f"no bijection onto {support} to integrate through") from None
    free_pilot = preimage(transform, pilot)

    def to_support(free: Tensor) -> tuple[Tensor, Tensor]:
        free = free.view(-1, *free_pilot.shape[1:])
        points = transform(free)
        return points, transform.log_abs_det_jacobian(free, points).reshape(len(free), -1).sum(-1)

    return free_pilot.reshape(len(pilot), -1), to_support


def _importance_sampled(d: Any, pilot: Tensor, cuts: Tensor, generator: Generator) -> Measure:
    """From a Student t with the draws' covariance, whose tails cover those of most densities."""
    free, to_support = _free_coordinates(d.support, pilot)
    free = free[free.isfinite().all(-1)]
    size, df, count = free.shape[1], 5, 4 * len(pilot)
    if len(free) <= size:
        raise NotApplicable("the draws fill no volume")
    factor, singular = torch.linalg.cholesky_ex(free.T.cov().view(size, size))
    if singular:
        raise NotApplicable("the draws fill no volume")
    noise = torch.randn(count, size + df, generator=generator, dtype=torch.float64, device=pilot.device)
    standard = noise[:, :size] * noise[:, size:].square().mean(-1, keepdim=True).rsqrt()
    constant = math.lgamma((df + size) / 2) - math.lgamma(df / 2) - size / 2 * math.log(df * math.pi)
    proposal = (
        constant - factor.diagonal().log().sum() - (df + size) / 2 * (standard.square().sum(-1) / df).log1p()
    )
    points, log_jacobian = to_support(free.mean(0) + standard @ factor.T)
    masses = (d.log_prob(points) + log_jacobian - proposal).exp().nan_to_num(0.0, 0.0) / count
    return Measure(points, masses, cuts, 6 * float(masses.norm()), is_exact=False)
