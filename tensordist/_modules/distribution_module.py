"""A distribution held as the parameters and buffers of an `nn.Module`."""

from __future__ import annotations

import copy
import math
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn
from torch.distributions import Distribution, constraints

from containers import Node, is_readable
from tensordist._core import bounds
from tensordist._core.broadcasting import unexpanded
from tensordist._core.components import as_component
from tensordist._core.declarations import Declaration
from tensordist._core.declared import Declared
from tensordist._core.shared import Shared
from tensordist._modules.unconstrained import Bound, Enclosed, Real, Registered, map_onto

# For the leaves of a plain container among a distribution's components.
_TENSOR = Declaration("parameter", constraint=constraints.real, trained=False)
_NESTED = Declaration("component", trained=True)


class _Choice:
    """The names that `trainable` lists, and those that the distribution has offered so far."""

    def __init__(self, names: Iterable[str]) -> None:
        self.names = list(names)
        self.offered: dict[str, None] = {}

    def has(self, *paths: str) -> bool:
        self.offered.update(dict.fromkeys(paths))
        return any(path in self.names for path in paths)


class _Part(nn.Module):
    """One node of a distribution's tree. Calling it builds that node from the current tensors."""

    _shared: tuple[str, ...] = ()  # The static fields that are held here too.

    def __init__(self, node: Any, prefix: str, by_default: bool, choice: _Choice) -> None:
        super().__init__()
        leaves, trained = _plan(node, prefix, by_default, choice)
        self._kind: Any = type(node)
        self._context = node._new(leaves, node._shape)._pytree_flatten()[1]
        self._shapes = {key: x.shape if isinstance(x, Tensor) else None for key, x in leaves.items()}
        self._attributes: dict[str, str] = {}
        self._maps: dict[str, Real] = {}
        self._pins: dict[str, str] = {}
        values = {
            key: unexpanded(x, _declaration(node, key).event_rank)
            for key, x in leaves.items()
            if isinstance(x, Tensor)
        }
        for key, leaf in leaves.items():
            name = _public_name(node, key)
            if key in trained:
                self._add_trained(key, name, map_for(node, key, trained, prefix + name), values, prefix)
            elif key in values:
                self.register_buffer(self._claim(key, name), values[key].clone())
            else:
                inherits = choice.has(prefix + name) or (by_default and bool(_declaration(node, key).trained))
                self.add_module(self._claim(key, name), _Part(leaf, f"{prefix}{name}.", inherits, choice))
        for key, held in node._static.items():
            if isinstance(held, Shared) and held.tensors():
                declaration = _declaration_of_shared(node, key, prefix)
                self._add_shared(
                    key, held.value, choice.has(prefix + key) or (by_default and declaration.trained)
                )
        # A bound that is measured from the other one is built after it.
        self._order = sorted(leaves, key=lambda key: isinstance(self._maps.get(key), Bound))

    def _free_name(self, name: str) -> str:
        """A Joint's part can have any name, but a module's has no dot and hides no method."""
        name = name.replace(".", "_")
        while not name or hasattr(self, name):
            name += "_"
        return name

    def _claim(self, key: str, name: str) -> str:
        self._attributes[key] = self._free_name(name)
        return self._attributes[key]

    def _add_trained(self, key: str, name: str, onto: Real, values: dict[str, Tensor], prefix: str) -> None:
        self._maps[key] = onto
        free = onto.unconstrain(values[key], values)
        if not free.is_meta and not free.isfinite().all():
            if isinstance(onto, Registered) or free.isnan().any():
                raise ValueError(
                    f"DistributionModule cannot train {prefix}{name}: it has a value that is NaN, or is not "
                    "strictly inside its constraint"
                )
            # Weight decay turns an infinite parameter into NaN, so a buffer remembers the end instead.
            self._pins[key] = self._free_name(f"pinned_{name}")
            self.register_buffer(self._pins[key], free.isposinf().char() - free.isneginf().char())
            free = free.nan_to_num(0.0, 0.0, 0.0)
        free = free.clone(memory_format=torch.contiguous_format)
        self.register_parameter(self._claim(key, onto.prefix + name), nn.Parameter(free))

    def _add_shared(self, key: str, value: Tensor | nn.Module, is_trained: Any) -> None:
        name, self._shared = self._claim(key, key), (*self._shared, key)
        if isinstance(value, nn.Module):
            copied = copy.deepcopy(value)
            for module in copied.modules():  # Detaching has left plain tensors in their place.
                for inner, tensor in list(module.named_parameters(recurse=False)):
                    module.register_parameter(inner, nn.Parameter(tensor, bool(is_trained)))
            self.add_module(name, copied)
        elif is_trained and value.is_floating_point():
            self.register_parameter(name, nn.Parameter(value.clone()))
        else:
            self.register_buffer(name, value.clone())

    def forward(self) -> Any:
        values: dict[str, Any] = {}
        for key in self._order:
            value = getattr(self, self._attributes[key])
            if self._shapes[key] is None:
                value = value()
            elif key in self._maps:
                onto = self._maps[key]
                value = onto.constrain(value, values)
                if key in self._pins:
                    pins = getattr(self, self._pins[key])
                    lower, upper = onto.ends(value, values)
                    value = torch.where(pins < 0, lower, torch.where(pins > 0, upper, value))
            values[key] = value
        leaves = [
            values[key] if shape is None or values[key].shape == shape else values[key].expand(shape)
            for key, shape in self._shapes.items()
        ]
        node = self._kind._pytree_unflatten(leaves, self._context)
        if self._shared:
            held = {key: Shared(getattr(self, self._attributes[key])) for key in self._shared}
            node._static = {**node._static, **held}
        if isinstance(node, Declared) and node._validate_args and is_readable(node._reference()):
            node._check_values()
        return node

    def extra_repr(self) -> str:
        trained = [f"{name}={tuple(x.shape)}" for name, x in self.named_parameters(recurse=False)]
        fixed = [f"fixed {name}={tuple(x.shape)}" for name, x in self.named_buffers(recurse=False)]
        return ", ".join([self._kind.__name__, *trained, *fixed])


class DistributionModule(_Part):
    """A module that holds a copy of a distribution's tensors. Calling it gives the current distribution.

    Trained parameters are stored unconstrained, so no optimiser step makes them invalid, and the others are
    buffers. A parameter that was broadcast stays shared between the rows; pass `distribution.clone()` to give
    each row its own. An entry on an end of its range, such as a logit of -inf, stays there.

    Args:
        distribution: one of ours or of torch's.
        trainable: True trains every continuous parameter that was given, unless it is declared untrained, as
            are bounds (except a `Uniform`'s), `bins`, `epsilon`, `temperature`, `unimix` and the tensors of
            torch's transforms. False trains none. A list names those to train, as in `["loc", "base_dist.scale"]`.

    >>> prior = tensordist.DistributionModule(tensordist.Normal(torch.zeros(3), 1.0))
    >>> prior.state_dict()["log_scale"], prior().scale.tolist()
    (tensor(0.), [1.0, 1.0, 1.0])
    """

    def __init__(self, distribution: Distribution, trainable: bool | str | Iterable[str] = True) -> None:
        if not isinstance(trainable, Iterable) and not isinstance(trainable, bool):
            raise TypeError(f"trainable must be a bool or a list of names, got a {type(trainable).__name__}")
        names = [trainable] if isinstance(trainable, str) else trainable
        choice = _Choice(() if isinstance(names, bool) else names)
        held = as_component(distribution, "DistributionModule", "distribution").detach()
        super().__init__(held, "", trainable is True, choice)
        for name in choice.names:
            if name not in choice.offered:
                raise ValueError(
                    f"trainable names {name!r}, but {type(distribution).__name__} has {list(choice.offered)}"
                )


def _declaration(node: Node, key: str) -> Declaration:
    if isinstance(node, Declared):
        return node._declaration(key)
    return _TENSOR if isinstance(node._data[key], Tensor) else _NESTED


def _declaration_of_shared(node: Any, key: str, prefix: str) -> Declaration:
    value = node._static[key].value
    if key not in node._declared or not isinstance(value, (Tensor, nn.Module)):
        raise TypeError(
            f"DistributionModule cannot hold the tensors inside {type(value).__name__}"
            f"{f' at {prefix[:-1]}' if prefix else ''}, which is not one of torch's own classes; "
            "keep them in a module of yours, and build the distribution in its forward"
        )
    return node._declared[key]  # type: ignore[no-any-return]


def _public_name(node: Node, key: str) -> str:
    group = _declaration(node, key).group
    return f"{group}.{key}" if group else key


def _plan(node: Any, prefix: str, by_default: bool, choice: _Choice) -> tuple[dict[str, Any], set[str]]:
    """The leaves to hold, and the keys of those to train."""
    leaves, trained = dict(node._data), set()
    keys = list(dict.fromkeys([*getattr(node, "_leaf_names", ()), *leaves]))
    for key in keys:
        declaration = _declaration(node, key)
        if declaration.kind != "parameter" or declaration.form_of:
            continue
        forms = next((forms for forms in getattr(node, "_forms", ()) if key in forms), (key,))
        given = next((form for form in forms if form in leaves), None)
        usual = by_default and given is not None and declaration.trained and is_continuous(declaration)
        if choice.has(*(prefix + _public_name(node, form) for form in forms)) or usual:
            # The leading form, such as logits or scale_tril, is the one that is easy to keep valid.
            trained.add(key)
            if given != key:
                leaves[key] = _leading_form(node, key, given, prefix)
                leaves.pop(given, None)
    for pair in _ordered_pairs(node):
        if trained.intersection(pair):
            leaves.update({key: node._stored_form(key) for key in pair if key not in leaves})
    return {key: leaves[key] for key in keys if key in leaves}, trained


def _leading_form(node: Any, key: str, given: str | None, prefix: str) -> Tensor:
    """The parameter `key`, shared between the rows that share the form that was given."""
    leaf: Tensor | None = node._stored_form(key)
    if leaf is None:
        raise ValueError(f"DistributionModule cannot train {prefix}{key}, which was not given")
    if given is None:
        return leaf
    strides = node._data[given].stride()[: len(node._full_shape)]
    rows = leaf[tuple(slice(None if step else 1) for step in strides)]
    steps = [step if original else 0 for step, original in zip(rows.stride(), strides)]
    return rows.as_strided(leaf.shape, (*steps, *rows.stride()[len(steps) :]))


def _ordered_pairs(node: Any) -> list[tuple[str, str]]:
    return [(d.floor, name) for name, d in getattr(node, "_declared", {}).items() if d.floor]


def is_continuous(declaration: Declaration) -> bool:
    constraint = declaration.constraint
    return declaration.floating and (constraints.is_dependent(constraint) or not constraint.is_discrete)


def map_for(node: Any, key: str, trained: set[str], path: str) -> Real:
    declaration = _declaration(node, key)
    if not is_continuous(declaration) or (key in node._data and not node._data[key].is_floating_point()):
        raise TypeError(f"DistributionModule cannot train {path}, which is discrete")
    above = dict(_ordered_pairs(node))
    floor, ceiling = declaration.floor, above.get(key)
    # An order that only the names imply ignores the bound's own constraint, as released state_dicts do.
    is_declared = ceiling is not None and _declaration(node, ceiling).relation is not None
    least = bounds(declaration.constraint)[0] if is_declared else -math.inf
    while ceiling in trained:
        ceiling = above.get(ceiling)
    if ceiling is not None:
        return Enclosed(floor or least, ceiling) if floor or least > -math.inf else Bound(ceiling, -1)
    if floor is not None:
        return Bound(floor, 1)
    if key in above and least == -math.inf:
        return Real()
    try:
        return map_onto(declaration.required_of(node) or declaration.constraint)
    except NotImplementedError:
        raise TypeError(
            f"DistributionModule cannot keep {path} valid, as its constraint depends on other values; "
            "list the other parameters in trainable"
        ) from None
