"""The distribution that a fit starts from: one that is given or a member of a class, with `fixed` in place."""

from __future__ import annotations

import inspect
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.distributions import constraints

from containers import Node, Path, as_tensor, plain
from tensordist._core import TensorDistribution
from tensordist._core.components import as_component
from tensordist._core.declarations import REQUIRED
from tensordist._core.declared import Declared
from tensordist._core.support import interior_point
from tensordist._core.torch_conversion import EDITIONS
from tensordist._fitting.parameters import forms_of, is_fitted, leaf_paths, node_at, with_values


def member_of(family: Any, data: Any, fixed: dict[str, Any], like: Tensor) -> tuple[Any, set[Path]]:
    """A member of a class, of the right shapes, and the paths of what is fixed. It is not validated."""
    family = EDITIONS.get(family, family)
    name = family.__name__
    if not issubclass(family, TensorDistribution):
        raise TypeError(f"fit takes a family of distributions, or a distribution to start from, got {name}")
    declared = family._declared
    parts = [key for key, d in declared.items() if d.kind == "component" and key not in fixed]
    refusal = f"fit cannot choose the arguments of {name}; pass a {name}(...) to start from"
    if parts or not declared or not isinstance(data, Tensor):
        raise TypeError(refusal)
    arguments = {
        key: _as_leaf(value, like) if key in declared and declared[key].is_leaf else value
        for key, value in fixed.items()
        if value is not None
    }
    held: set[Path] = {(key,) for key in arguments}
    given = family._initial_parameters(data if data.is_floating_point() else data.to(like.dtype), arguments)
    arguments = {key: value for key, value in given.items() if key not in declared} | arguments
    # A vector is as long as a fixed one, such as a mask, or else as an observation.
    vectors = [arguments[key] for key, d in declared.items() if (key,) in held and d.is_leaf and d.event_rank]
    event, needs_event = like.new_zeros((*vectors, data)[0].shape[-1:]), False
    for key, declaration in declared.items():
        if any(form in arguments for form in forms_of(family, key)):
            continue
        if key in given:
            arguments[key] = _as_leaf(given[key], like) if declaration.is_leaf else given[key]
        elif not is_fitted(declaration):
            if declaration.default is REQUIRED and declaration.is_leaf:
                raise TypeError(f"fit does not estimate the {key} of {name}; fix it with {key}=")
        elif declaration.default is REQUIRED or len(forms_of(family, key)) > 1:
            arguments[key] = _ordinary(declared, key, arguments, event)
            needs_event |= bool(declaration.event_rank) and not vectors
    validate = arguments.pop("validate_args", None)
    if family.__init__ is not Declared.__init__:
        try:
            inspect.signature(family).bind(**arguments, validate_args=False)
        except TypeError as error:
            raise TypeError(f"{refusal} ({error})") from None
    member = family(**arguments, validate_args=False)
    if needs_event and not member.event_shape:
        raise TypeError(refusal)
    member._validate_args = validate
    return member, held


def _ordinary(declared: dict[str, Any], key: str, others: dict[str, Any], event: Tensor) -> Tensor:
    """Some valid value of a parameter. A vector or matrix gets the length of `event`."""
    declaration = declared[key]
    zeros = event.new_zeros(event.shape * declaration.event_rank)
    if declaration.floor in others:
        return others[declaration.floor].max() + 1  # type: ignore[no-any-return]
    for other, above in declared.items():
        if above.floor == key and other in others:
            return others[other].min() - 1  # type: ignore[no-any-return]
    if constraints.is_dependent(declaration.constraint):
        return zeros
    return zeros + interior_point(declaration.constraint, zeros)  # type: ignore[no-any-return]


def _as_leaf(value: Any, like: Tensor) -> Any:
    if isinstance(value, (int, float)) and not isinstance(value, bool):
        return like.new_tensor(value)
    if isinstance(value, (torch.distributions.Distribution, Node)):
        part: Any = value if isinstance(value, Node) else as_component(value, "fit", "a part")
        return part.detach().to(like.dtype)
    value = value.detach() if isinstance(value, Tensor) else as_tensor(np.array(plain(value, "fit")), "fit")
    return value.to(like.device, torch.bool if value.dtype is torch.bool else like.dtype)


def with_fixed(start: Any, fixed: dict[str, Any], like: Tensor) -> tuple[Any, set[Path]]:
    """The distribution with each of `fixed` in place, and their paths. A name may be the end of a dotted path."""
    start = start.detach().to(like.device, like.dtype)
    paths, values = list(leaf_paths(start)), {}
    for name, value in fixed.items():
        ending = tuple(name.split("."))
        found = [ending] if ending in paths else [path for path in paths if path[-len(ending) :] == ending]
        if len(found) != 1:
            offered = [".".join(path) for path in found or paths]
            fault = "more than one parameter" if found else "no parameter"
            raise TypeError(f"fit: {type(start).__name__} has {fault} {name}; choose from {offered}")
        values[found[0]] = _as_leaf(value, like)
    for path, value in values.items():
        node = node_at(start, path[:-1])
        own = len(node._full_shape) - len(start._shape) + node._declaration(path[-1]).event_rank
        start = start.expand(torch.broadcast_shapes(start._shape, value.shape[: max(0, value.ndim - own)]))
    return with_values(start, values), set(values)
