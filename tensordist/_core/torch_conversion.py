"""Conversion to and from the classes of `torch.distributions`. Tensors are shared, not copied."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import torch
from torch.distributions import Distribution

from containers import is_ours
from kl_registry import CONVERTERS, Operand

EDITIONS: dict[type, Any] = {}  # Our family for each of torch's.


def pair_with_torch(family: Any) -> None:
    """Set `_torch_class`. A user's subclass with a density of its own is another distribution, and has none."""
    own = vars(family)
    if is_ours(family):
        family._torch_class = own.get("_torch_class") or getattr(torch.distributions, family.__name__, None)
        if family._torch_class is not None:
            EDITIONS[family._torch_class] = family
    elif ("log_prob" in own or "_log_prob" in own) and "_torch_class" not in own:
        family._torch_class = None


def torch_arguments(family: Any, source: Any, held: Iterable[str]) -> dict[str, Any]:
    """The arguments of torch's constructor, read from `source`, each in the first form that `held` names."""
    unused = {name for forms in family._forms for name in forms}
    for forms in family._forms:
        unused.discard(next((name for name in held if name in forms), forms[0]))
    names = [name for name, declared in family._declared.items() if not declared.kw_only]
    return {name: getattr(source, name) for name in names if name not in unused}


def validate_args_of(distribution: Distribution) -> bool | None:
    """What the constructor of one of torch's distributions was given."""
    return vars(distribution).get("_validate_args")


def is_edition_of(kind: type, family: type) -> bool:
    """Whether a class is torch's `family` or Pyro's of that name, whose overrides keep the distribution."""
    return kind is family or (kind.__name__ == family.__name__ and kind.__module__.startswith("pyro."))


def _convert(distribution: Any) -> Any:
    kind = type(distribution)
    for base in kind.__mro__:
        if base in EDITIONS:
            is_same = kind.log_prob is base.log_prob or is_edition_of(kind, base)  # type: ignore[attr-defined]
            return EDITIONS[base]._from_torch(distribution) if is_same else None
    return None


CONVERTERS.append(_convert)


def from_torch(distribution: Distribution) -> Any:
    """Our edition of one of torch's distributions, on the same tensors.

    >>> tensordist.from_torch(torch.distributions.Normal(torch.zeros(3), 1.0))[0].shape
    torch.Size([])
    """
    converted = distribution if isinstance(distribution, Operand) else _convert(distribution)
    if converted is None:
        raise TypeError(
            f"cannot convert a {type(distribution).__name__}: it is none of torch's families; "
            "write it as a subclass of TensorDistribution"
        )
    return converted
