"""Distributions as parts of others. Any of torch's will do: converted if it can be, and else held as it is."""

from __future__ import annotations

from typing import Any

from torch.distributions import Distribution

from containers import Node
from kl_registry import RULES, simplified
from tensordist._core.declarations import REQUIRED, Declaration
from tensordist._core.distribution import TensorDistribution
from tensordist._core.foreign import Foreign
from tensordist._core.torch_conversion import is_edition_of

_BEHAVIOUR = ("log_prob", "sample", "rsample", "mean", "mode", "variance", "stddev", "entropy", "cdf", "icdf")


def component(
    event_rank: int = 0,
    *,
    default: Any = REQUIRED,
    kw_only: bool = False,
    trained: bool = True,
) -> Any:
    """Declare a nested distribution or container, whose last `event_rank` batch dimensions are its own.

    One of torch's distributions becomes one of ours. `trained` is as for a parameter.
    """
    return Declaration(
        "component", default, kw_only, event_rank=event_rank, trained=trained, convert=_as_leaf
    )


def torch_component(event_rank: int = 0, *, pad: Any = None) -> Any:
    """A component of one of torch's wrappers, whose attribute gives an unknown class back as it came."""
    return Declaration("component", event_rank=event_rank, pad=pad, convert=as_component, read=as_given)


def _as_leaf(value: Any, owner: str, name: str) -> Node:
    return value if isinstance(value, Node) else as_component(value, owner, name)


def as_component(distribution: Any, owner: str, name: str) -> TensorDistribution:
    if isinstance(distribution, TensorDistribution):
        return distribution
    if not isinstance(distribution, Distribution):
        raise TypeError(f"{owner}: {name} must be a distribution, got a {type(distribution).__name__}")
    converted = simplified(distribution)
    if isinstance(converted, TensorDistribution):
        kind, theirs = type(distribution), converted._torch_class
        # Conversion would drop whatever a user's subclass overrides.
        if theirs is None or is_edition_of(kind, theirs):
            return converted
        if kind not in RULES and all(getattr(kind, x) is getattr(theirs, x) for x in _BEHAVIOUR):
            return converted
    return Foreign(distribution)


def as_given(part: Any) -> Any:
    """A component as its user knows it."""
    return part.held if type(part) is Foreign and not part._event_dims else part


def as_torch(part: TensorDistribution) -> Distribution:
    """torch's edition of a component, or itself where torch has none."""
    return TensorDistribution.dist(part)
