"""Pyro tells distributions apart by type, so an adapter passes for Pyro's class of its family."""

from __future__ import annotations

import functools
from typing import Any

import pyro.distributions
import torch
from torch import Size

from tensordist._core.declarations import REQUIRED

# AutoDiscreteParallel compares `type(fn)` with these.
_COMPARED = ("Bernoulli", "Categorical", "OneHotCategorical")


@functools.cache
def pyro_class(family: Any) -> Any:
    """Pyro's edition of the class of torch's that `family` converts to, or None."""
    theirs = getattr(pyro.distributions, getattr(family._torch_class, "__name__", ""), None)
    return theirs if theirs is not None and issubclass(theirs, family._torch_class) else None


class PassesForPyro(type(pyro.distributions.TorchDistribution)):  # type: ignore[misc]
    __hash__ = type.__hash__

    def __eq__(cls, other: object) -> bool:
        theirs = pyro_class(cls.family) if hasattr(cls, "family") else None
        return other is cls or (other is theirs and getattr(theirs, "__name__", "") in _COMPARED)


def infer_shapes(family: Any, shapes: dict[str, Any]) -> tuple[Size, Size]:
    """Those of a distribution with parameters of these shapes, which is built with no values."""
    arguments: dict[str, Any] = {}
    for name, shape in shapes.items():
        declaration = family._declared.get(name)
        if declaration is None:
            raise TypeError(f"{family.__name__} has no parameter {name}; it takes {list(family._declared)}")
        if shape is not None and declaration.kind == "parameter":
            arguments[name] = torch.empty(
                shape, dtype=None if declaration.floating else torch.bool, device="meta"
            )
    for name, declaration in family._declared.items():
        # No optional setting of torch's families changes a shape, but one of another family may.
        may_matter = shapes.get(name) is not None and pyro_class(family) is None
        if declaration.kind != "parameter" and (declaration.default is REQUIRED or may_matter):
            raise NotImplementedError(f"the shapes of a {family.__name__} depend on the value of {name}")
    made = family(**arguments, validate_args=False)
    return made.batch_shape, made.event_shape
