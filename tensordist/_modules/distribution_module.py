"""A distribution held as the parameters and buffers of an `nn.Module`."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn
from torch.distributions import Distribution, constraints

from containers import Node
from tensordist._core.parameterized import Parameterized
from tensordist._families.categorical import TwoHot
from tensordist._families.elementary import Uniform
from tensordist._families.multivariate import Wishart
from tensordist._modules.unconstrained import Above, Bound, Real, Registered, map_onto, unbroadcast
from tensordist._wrappers.foreign import as_component
from tensordist._wrappers.opaque import Opaque
from tensordist._wrappers.transformed_state import TransformedState

_BOUNDS = ("low", "high")
# These describe the problem or follow a schedule, so they are trained only when they are named.
_FIXED_UNLESS_NAMED = (*_BOUNDS, "bins", "epsilon", "temperature", "unimix")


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

    def __init__(self, node: Any, prefix: str, by_default: bool, choice: _Choice) -> None:
        super().__init__()
        _check_visible(node, prefix)
        leaves, trained = _plan(node, prefix, by_default, choice)
        self._kind: Any = type(node)
        self._context = node._new(leaves, node._shape)._pytree_flatten()[1]
        self._shapes = {key: x.shape if isinstance(x, Tensor) else None for key, x in leaves.items()}
        self._attributes: dict[str, str] = {}
        self._maps: dict[str, Real] = {}
        self._pins: dict[str, str] = {}
        values = {key: _as_given(node, key, x) for key, x in leaves.items() if isinstance(x, Tensor)}
        for key, leaf in leaves.items():
            name = _public_name(node, key)
            if key in trained:
                self._add_trained(key, name, _map_for(node, key, trained, prefix + name), values, prefix)
            elif key in values:
                self.register_buffer(self._claim(key, name), values[key].clone())
            else:
                inherits = choice.has(prefix + name) or (by_default and name == key)
                self.add_module(self._claim(key, name), _Part(leaf, f"{prefix}{name}.", inherits, choice))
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
                    value = value.masked_fill(pins < 0, onto.lower).masked_fill(pins > 0, onto.upper)
            values[key] = value
        leaves = [
            values[key] if shape is None or values[key].shape == shape else values[key].expand(shape)
            for key, shape in self._shapes.items()
        ]
        node = self._kind._pytree_unflatten(leaves, self._context)
        if isinstance(node, Parameterized) and node._declared and node._validate_args and node._readable():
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
        trainable: True trains every continuous parameter that was given, except for bounds (a `Uniform`
            trains its own), `bins`, `epsilon`, `temperature`, `unimix` and the tensors of transforms. False
            trains none. A list names those to train, as in `["loc", "high", "base_dist.scale"]`.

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


def _check_visible(node: Node, prefix: str) -> None:
    for value in node._static.values():
        if isinstance(value, Opaque) and value.tensors():
            raise TypeError(
                f"DistributionModule cannot hold the tensors inside {type(value.value).__name__}"
                f"{f' at {prefix[:-1]}' if prefix else ''}, which is not one of torch's own classes; "
                "keep them in a module of yours, and build the distribution in its forward"
            )


def _public_name(node: Node, key: str) -> str:
    return f"transforms.{key}" if isinstance(node, TransformedState) and key != "base_dist" else key


def _plan(node: Any, prefix: str, by_default: bool, choice: _Choice) -> tuple[dict[str, Any], set[str]]:
    """The leaves to hold, and the keys of those to train."""
    leaves, declared = dict(node._data), getattr(node, "_declared", {})
    if not declared:
        tensors = [key for key, leaf in leaves.items() if isinstance(leaf, Tensor)]
        return leaves, {key for key in tensors if choice.has(prefix + _public_name(node, key))}
    trained = set()
    for key, declaration in declared.items():
        if declaration.is_setting or declaration.is_component or declaration.form_of:
            continue
        forms = next((forms for forms in node._forms if key in forms), (key,))
        given = next((form for form in forms if form in leaves), None)
        usual = by_default and given is not None and _is_usually_trained(node, key)
        if choice.has(*(prefix + form for form in forms)) or usual:
            # The leading form, such as logits or scale_tril, is the one that is easy to keep valid.
            trained.add(key)
            if given != key:
                leaves[key] = _leading_form(node, key, given, prefix)
                leaves.pop(given, None)
    if _has_bounds(node) and trained.intersection(_BOUNDS):
        leaves.update({key: node._stored_form(key) for key in _BOUNDS if key not in leaves})
    return {key: leaves[key] for key in node._tensor_names if key in leaves}, trained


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


def _has_bounds(node: Any) -> bool:
    return all(key in getattr(node, "_tensor_names", ()) for key in _BOUNDS)


def _is_continuous(declaration: Any) -> bool:
    constraint = declaration.constraint
    return declaration.is_floating and (constraints.is_dependent(constraint) or not constraint.is_discrete)


def _is_usually_trained(node: Any, key: str) -> bool:
    return isinstance(node, Uniform) or (
        key not in _FIXED_UNLESS_NAMED and _is_continuous(node._declared[key])
    )


def _as_given(node: Any, key: str, leaf: Tensor) -> Tensor:
    declaration = getattr(node, "_declared", {}).get(key)
    return unbroadcast(leaf, declaration.event_rank if declaration else 0)


def _map_for(node: Any, key: str, trained: set[str], path: str) -> Real:
    declaration = getattr(node, "_declared", {}).get(key)
    if not (_is_continuous(declaration) if declaration else node._data[key].is_floating_point()):
        raise TypeError(f"DistributionModule cannot train {path}, which is discrete")
    if declaration is None:
        return Real()
    if key in _BOUNDS and _has_bounds(node):
        return Real() if key == "low" and "high" in trained else Bound(key)
    if isinstance(node, Wishart) and key == "df":
        return Above(node.event_shape[-1] - 1)
    if constraints.is_dependent(declaration.constraint) or (isinstance(node, TwoHot) and key == "bins"):
        raise TypeError(
            f"DistributionModule cannot keep {path} valid, as its constraint depends on other values; "
            "list the other parameters in trainable"
        )
    return map_onto(declaration.constraint)
