"""What a wrapper asks of a base whose samples are single numbers, be it continuous, discrete or both."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.distributions import constraints

from containers import MismatchError
from tensordist._core import IntervalWithAtoms, TensorDistribution, elementwise
from tensordist._core.components import as_given
from tensordist._core.evaluation import has_density, is_on_integers
from tensordist._core.quantiles import has_tails
from tensordist._core.support import atoms_of, is_atom
from tensordist._kernels.clamping import clamp


def name_of(base: Any) -> str:
    return type(as_given(base)).__name__


def check_scalar(owner: str, base: Any) -> None:
    if not isinstance(base, TensorDistribution):
        raise TypeError(f"{owner}: base must be a distribution, got a {type(base).__name__}")
    if base.support is None:
        raise TypeError(
            f"{owner} needs a base that declares a support of numbers, and {name_of(base)} has none"
        )
    if base.event_shape:
        raise MismatchError(
            f"{owner} needs a base whose samples are single numbers, and this {name_of(base)} has event shape "
            f"{tuple(base.event_shape)}; for independent elements, give event_dims to {owner} itself"
        )
    if _holds_angles(base):
        raise TypeError(
            f"{owner} needs a base on the real line, and this {name_of(base)} is of angles, whose density "
            "repeats with each turn; use one that is not periodic, such as a Normal"
        )


def _holds_angles(d: TensorDistribution) -> bool:
    return d._is_periodic or any(map(_holds_angles, d._components()))


def check_masses_are_declared(owner: str, base: TensorDistribution) -> None:
    """A mass that the support does not declare would be taken for a density."""
    support = base.support
    if base._computes_atoms() and not is_on_integers(base):
        raise TypeError(
            f"{owner} cannot tell where {name_of(base)} has a mass, as a transform rounds its place; "
            f"apply {owner} first, and the transform to the result"
        )
    is_smooth = has_density(base) and (bool(atoms_of(support)) or not _holds_atoms(base))
    if not is_smooth and not is_on_integers(base):
        raise TypeError(
            f"{owner} cannot tell where {name_of(base)} has a mass and where a density; its base must be on "
            "the integers, continuous, or on an IntervalWithAtoms"
        )


def _holds_atoms(d: TensorDistribution) -> bool:
    return any(atoms_of(part.support) or _holds_atoms(part) for part in d._components())


def has_cdf(base: TensorDistribution) -> bool:
    forwards = base._defines("_elementwise") and as_given(base) is base
    return has_tails(base) or forwards or base._defines("cdf")


def log_mass_between(base: TensorDistribution, low: Tensor, high: Tensor) -> Tensor:
    return elementwise(base, "log_prob_between", low, high)  # type: ignore[no-any-return]


def just_below(d: TensorDistribution, value: Tensor) -> Tensor:
    """A point at which the cdf of `d` is P(X < value)."""
    support = d._support
    if not support.is_discrete and not atoms_of(support):
        return value
    plain = value.detach()
    step = (plain - plain.nextafter(torch.full_like(plain, -math.inf))).nan_to_num(0.0, 0.0, 0.0)
    below = value - clamp(step, min=torch.finfo(value.dtype).tiny)
    return below.floor() if support.is_discrete else torch.where(is_atom(support, value), below, value)


def larger(first: Any, second: Any) -> Any:
    """Of two ends, each a number or a tensor."""
    if isinstance(first, Tensor):
        return clamp(first, min=second)
    return clamp(second, min=first) if isinstance(second, Tensor) else max(first, second)


def smaller(first: Any, second: Any) -> Any:
    return -larger(-first, -second)


def range_like(base: TensorDistribution, lower: Any, upper: Any, atoms: Sequence[Any] = ()) -> Any:
    """The support between two ends: the integers if `base` is discrete, and else an interval with the atoms there."""
    if base.support.is_discrete:
        is_count = (
            not isinstance(lower, Tensor)
            and not isinstance(upper, Tensor)
            and (lower, upper) == (0, math.inf)
        )
        return constraints.nonnegative_integer if is_count else constraints.integer_interval(lower, upper)
    # Hosts look for infinite ends only in tensors.
    like = base._reference()
    lower, upper, *atoms = [
        x if isinstance(x, Tensor) else like.new_full((), x) for x in (lower, upper, *atoms)
    ]
    if not atoms:
        return constraints.interval(lower, upper)
    return IntervalWithAtoms(
        lower, upper, [torch.where((x >= lower) & (x <= upper), x, math.inf) for x in atoms]
    )
