"""Where the mass of a distribution of one number lies: its quantiles, its atoms, and the range worth showing."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from tensordist import TransformedDistribution
from tensordist._core.support import bounds
from tensordist._families.categorical._ordered import OrderedClasses
from tensordist._plot.curves import Array, Curve
from tensordist._wrappers.mixture_base import MixtureBase
from tensordist.testing._subject import answer

_LEVELS = np.linspace(0.001, 0.999, 201)
_FARTHEST = 1e100  # matplotlib's ticks overflow well before the floats do.
_PILOT_SAMPLES = 20_000
_LEAST_ATOM = 1e-4
_FAINTEST = 0.01  # A tail is cut where it falls to this share of the typical density.
_MOST_HIDDEN = 0.15  # The share of the mass that a linear axis may leave out.
_FEW_INTEGERS = 24
_MOST_INTEGERS = 2000


def evaluate(marginal: Any, method: str, x: Array) -> Array:
    return np.asarray(getattr(marginal, method)(torch.from_numpy(x)), dtype=float)


def beside(x: Array, ulps: int) -> Array:
    """`x` moved by a few units in its last place, which is as far as rounding moves a jump."""
    return np.asarray(x + ulps * np.maximum(np.spacing(np.abs(x)), 1e-300))


def is_among(x: Array, atoms: Array) -> NDArray[np.bool_]:
    return atoms.searchsorted(beside(x, 4), "right") > atoms.searchsorted(beside(x, -4))


@dataclass
class Outline:
    marginal: Any
    quantiles: Array
    ends: Array  # Those of the support's ends that are finite.
    span: tuple[float, float]
    atoms: Array  # The values that have mass. Of very many integers, only some.
    masses: Array
    has_density: bool = False
    on_integers: bool = False
    spans_decades: bool = False  # Whether a linear axis would show it as a spike and a floor.

    def within(self, low: float, high: float) -> tuple[Array, Array]:
        """The atoms from `low` to `high`, and their masses."""
        if not self.on_integers or isinstance(self.marginal, OrderedClasses):
            shown = (self.atoms >= low) & (self.atoms <= high)
            return self.atoms[shown], self.masses[shown]
        lower, upper = map(float, bounds(self.marginal.support))
        values = _integers(max(np.ceil(low), lower), min(np.floor(high), upper))
        values = np.union1d(values, self.atoms[(self.atoms >= low) & (self.atoms <= high)])
        return values, np.exp(evaluate(self.marginal, "log_prob", values))


def _pilot(curve: Curve) -> Array:
    """Draws that say where to look, for a distribution that cannot say so itself."""
    return curve.draw(_PILOT_SAMPLES, torch.Generator().manual_seed(0))


def outline_of(curve: Curve) -> Outline:
    marginal = curve.marginal
    exact = answer(marginal, "icdf", torch.from_numpy(_LEVELS))
    pilot = _pilot(curve) if exact is None else None
    quantiles = np.asarray(exact) if pilot is None else np.quantile(pilot, _LEVELS, method="inverted_cdf")
    if np.isnan(quantiles).any():
        raise ValueError(
            f"plot: the quantiles of {type(marginal).__name__}{curve.place} are NaN; are its parameters valid?"
        )
    quantiles = quantiles.clip(-_FARTHEST, _FARTHEST)
    ends = np.array([float(end) for end in bounds(marginal.support)])
    ends = ends[np.abs(ends) < _FARTHEST]
    if _is_discrete(marginal):
        return _discrete(curve, quantiles, ends)
    atoms, masses = _atoms(marginal, np.union1d(quantiles, ends), pilot)
    if masses.sum() > 1 - 1e-6:
        return Outline(marginal, quantiles, ends, (atoms[0], atoms[-1]), atoms, masses)
    low, high = _visible(quantiles)
    hidden = ((quantiles < low) | (quantiles > high)) & ~is_among(quantiles, atoms)
    is_heavy = bool(hidden.mean() > _MOST_HIDDEN)
    if is_heavy and len(ends) == 2:
        low, high, is_heavy = quantiles[0], quantiles[-1], False
    reach = (high - low) / 3
    seen = np.concatenate([[low, high], atoms, ends[(ends >= low - reach) & (ends <= high + reach)]])
    span = seen.min(), seen.max()
    return Outline(marginal, quantiles, ends, span, atoms, masses, has_density=True, spans_decades=is_heavy)


def _is_discrete(marginal: Any) -> bool:
    if isinstance(marginal, TransformedDistribution):  # Its support is an interval whatever the base's is.
        return _is_discrete(marginal.base_dist)
    if isinstance(marginal, MixtureBase):
        return all(_is_discrete(member) for member in marginal._members())
    return getattr(marginal.support, "is_discrete", False)


def _integers(first: float, last: float) -> Array:
    return np.unique(np.linspace(first, last, int(np.clip(last - first + 1, 0, _MOST_INTEGERS))).round())


def _discrete(curve: Curve, quantiles: Array, ends: Array) -> Outline:
    marginal = curve.marginal
    if isinstance(marginal, OrderedClasses) or (marginal.has_enumerate_support and (quantiles % 1).any()):
        values = np.unique(np.asarray(marginal.enumerate_support(), dtype=float))
        on_integers = bool((np.diff(values) == 1).all() and values[0] % 1 == 0)
    elif (quantiles % 1).any() or not getattr(marginal.support, "is_discrete", False):
        values, on_integers = np.unique(_pilot(curve)), False
    else:
        first, last = ends if len(ends) == 2 and np.ptp(ends) <= _FEW_INTEGERS else quantiles[[0, -1]]
        if len(ends) == 1 and first == ends[0]:
            last = max(last, first + 3)  # A lone bar would fill the picture.
        values, on_integers = _integers(first, last), True
    masses = np.exp(evaluate(marginal, "log_prob", values))
    gaps, span = np.diff(values), (values[0], values[-1])
    uneven = not on_integers and len(gaps) > 1 and gaps.max() > 2000 * gaps.min()
    return Outline(
        marginal, quantiles, ends, span, values, masses, on_integers=on_integers, spans_decades=uneven
    )


def _atoms(marginal: Any, candidates: Array, pilot: Array | None) -> tuple[Array, Array]:
    """The points at which the cdf jumps although the support is continuous, and by how much."""
    if pilot is not None and answer(marginal, "cdf", 0.0) is None:
        values, counts = np.unique(pilot, return_counts=True)
        return values[counts > 10], counts[counts > 10] / len(pilot)
    candidates = candidates[np.append(True, candidates[1:] > beside(candidates[:-1], 8))]
    near, far = (
        evaluate(marginal, "cdf", beside(candidates, ulps))
        - evaluate(marginal, "cdf", beside(candidates, -ulps))
        for ulps in (4, 64)
    )
    # A steep rise keeps growing with the gap, and a jump does not.
    jumps = (near > _LEAST_ATOM) & (near > (1 - 1e-5) * far)
    return candidates[jumps], near[jumps]


def _visible(quantiles: Array) -> tuple[float, float]:
    """The range of the density, without tails that are too faint to see."""
    gaps = np.diff(quantiles)
    if not (gaps > 0).any():
        return quantiles[0], quantiles[0]
    dense = np.flatnonzero(gaps * _FAINTEST <= np.median(gaps[gaps > 0]))
    return quantiles[dense[0]], quantiles[dense[-1] + 1]
