from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Generator, Tensor
from torch.distributions import Distribution, biject_to, constraints, transform_to

from containers import NO_STATIC, DeviceLike, MismatchError, Path, as_device, check_names, is_recorded
from tensordist._core import TensorDistribution, sum_last
from tensordist._core.broadcasting import assemble
from tensordist._core.components import as_component, as_given, torch_component
from tensordist._core.declarations import Declaration
from tensordist._core.support import bounds, innermost, is_integer_range, is_real, satisfies
from tensordist._families.categorical import Categorical
from tensordist._families.elementary import Delta
from tensordist._kernels.masking import padded_to
from tensordist._transforms.images import Span
from tensordist._wrappers.atoms import nearest_atom, nearest_of
from tensordist._wrappers.joint import Joint, NamedParts
from tensordist._wrappers.jumps import Jumps, jumps_of, mixed_jumps
from tensordist._wrappers.masked import Masked
from tensordist._wrappers.mixture_base import MixtureBase, check_weights
from tensordist._wrappers.values import draws_records, without_independent

_WEIGHTS: Declaration = replace(torch_component(), trained=True)
_COMPONENT = replace(_WEIGHTS, group="components")


class Mixture(MixtureBase):
    """The distribution of a sample from `components[k]`, with k from the Categorical `weights`.

    The components may be of any families that have one event shape, or `Joint`s with the same keys. At a value
    where some have a mass, `log_prob` is the log of that mass, and the others' densities do not count. The
    rest is as for `MixtureSameFamily`.

    >>> weights = tensordist.Categorical(probs=torch.tensor([0.9, 0.1]))
    >>> d = tensordist.Mixture(weights, [tensordist.Normal(0.0, 1.0), tensordist.Cauchy(0.0, 1.0)])
    >>> d.responsibilities(torch.tensor([0.0, 4.0])).probs[:, 1]
    tensor([0.0814, 0.9396])
    """

    def __init__(
        self,
        weights: Distribution,
        components: Sequence[Distribution],
        validate_args: bool | None = None,
        *,
        device: DeviceLike | None = None,
        shape: Sequence[int] | None = None,
        event_dims: int | None = None,
    ) -> None:
        if not isinstance(components, (list, tuple)):
            raise TypeError(
                f"Mixture: components must be a list of distributions, got a {type(components).__name__}; "
                "MixtureSameFamily takes one batch of them"
            )
        if isinstance(weights, Distribution):
            weights = as_component(weights, "Mixture", "weights")
        check_weights(weights, "Mixture", "weights")
        named: dict[str, Any] = {f"components[{k}]": part for k, part in enumerate(components)} | {
            "weights": weights
        }
        place = None if device is None else as_device(device)
        named = {key: as_component(part, "Mixture", key) for key, part in named.items()}
        if any(
            part.dtype is torch.float64 for part in named.values()
        ):  # A single row widens the weights too.
            named = {key: x if x.dtype is torch.float64 else x.to(torch.float64) for key, x in named.items()}
        batch = assemble("Mixture", dict.fromkeys(named, _WEIGHTS), named, place)
        data = {"weights": named.pop("weights")} | {str(k): part for k, part in enumerate(named.values())}
        self._hold(data, batch, NO_STATIC, validate_args, place)
        self._check_shapes()
        self._split_shape(shape, event_dims)

    def _check_shapes(self) -> None:
        members, count = self._members(), self._weights.param_shape[-1]
        if len(members) != count:
            raise MismatchError(f"Mixture: weights has {count} classes, got {len(members)} components")
        first = _layout(members[0])
        for k, member in enumerate(members):
            if _layout(member) != first:
                raise MismatchError(
                    f"Mixture: the components must have one event shape, got {first} for components[0] and "
                    f"{_layout(member)} for components[{k}]"
                )

    def _check_stored(self, path: Path) -> None:
        wanted = ["weights", *self._member_keys()]
        check_names(
            self, path, [x for x in self._data if x not in wanted], [x for x in wanted if x not in self._data]
        )
        super()._check_stored(path)
        check_weights(self._weights, "Mixture", "weights", MismatchError)
        self._check_shapes()

    def _declaration(self, key: str) -> Declaration:
        return _WEIGHTS if key == "weights" else _COMPONENT

    @property
    def weights(self) -> Categorical:
        return self._data["weights"]  # type: ignore[no-any-return]

    _weights = weights

    @property
    def components(self) -> list[Any]:
        return [as_given(member) for member in self._members()]

    def _member_keys(self) -> list[str]:
        return [str(k) for k in range(len(self._data) - 1)]

    def _each(self, ask: Callable[..., Any], *values: Any, by_row: bool = False) -> Any:
        answers = [ask(member, *values) for member in self._members()]
        if all(isinstance(x, int) and x == answers[0] for x in answers):
            return answers[0]
        like = self._reference()
        answers = [
            x if isinstance(x, Tensor) else like.new_full((), x, dtype=torch.long).expand(self._full_shape)
            for x in answers
        ]
        return torch.stack(torch.broadcast_tensors(*answers), -1 if by_row else self._part_axis)

    # Support

    @property
    def _support(self) -> Any:
        members = self._members()
        supports = [member.support for member in members]
        if any(support is None for support in supports):
            return None
        atoms = [atom for member in members for atom in _atoms(member)]
        for support in () if atoms else supports:
            inner = innermost(support)
            if is_real(inner) or all(innermost(other) is inner for other in supports):
                return support
        return _AnyOf(supports, atoms, self._reference())

    @property
    def _has_density(self) -> bool:  # type: ignore[override]
        """Also where it has atoms that its support lists."""
        others = [member for member in self._members() if not isinstance(member, Delta)]
        kinds = {bool(getattr(member.support, "is_discrete", False)) for member in others}
        is_one_kind = len(kinds) == 1 and (len(others) == len(self._members()) or kinds == {False})
        return is_one_kind and all(member._has_density for member in others)

    def _has_atoms(self) -> bool:
        return any(member._has_atoms() for member in self._members())

    def _nearest_atom(self, value: Tensor) -> Tensor:
        return nearest_of([nearest_atom(member, value) for member in self._members()], value)

    def _density_jumps(self) -> Jumps:
        return mixed_jumps([jumps_of(member) for member in self._members()])

    @property
    def has_enumerate_support(self) -> bool:  # type: ignore[override]
        # A family that writes the public method has values that can differ by row.
        return all(
            type(member).enumerate_support is TensorDistribution.enumerate_support
            and member.has_enumerate_support
            and not member._event_dims
            for member in self._members()
        )

    def _enumerate_support(self) -> Tensor:
        if not self.has_enumerate_support:
            raise self._lacks("list of values", "sample()")
        event = self._family_event_shape()
        lists = [x.enumerate_support(expand=False).reshape(-1, *event) for x in self._members()]
        values, supports = torch.cat(lists), [member.support for member in self._members()]
        # `unique` waits for a device, and no graph knows its length. In these cases one list holds the others.
        if all(isinstance(support, type(constraints.one_hot)) for support in supports):
            return lists[0].flip(0).to(values.dtype)  # type: ignore[no-any-return]
        ends = [end for support in supports for end in bounds(support)]
        are_fixed = all(map(is_integer_range, supports)) and not any(isinstance(end, Tensor) for end in ends)
        if are_fixed and len(set(ends[::2])) == 1:
            return max(lists, key=len).to(values.dtype)  # type: ignore[no-any-return]
        return values.unique(dim=0)  # type: ignore[no-any-return]

    def _entropy(self) -> Tensor:
        if not all(member.has_enumerate_support for member in self._members()):
            raise self._lacks(
                "entropy unless its components can be enumerated", "the mean of -log_prob over samples"
            )

        def cross_entropy(member: Any) -> Tensor:
            values = member.enumerate_support(expand=False)
            log_probs = self._log_prob(values)
            surprisal = -log_probs.masked_fill(log_probs == -math.inf, 0)
            return (member._unvalidated().log_prob(values).exp() * surprisal).sum(0)  # type: ignore[no-any-return]

        return (self._weights.probs * self._each(cross_entropy, by_row=True)).sum(-1)  # type: ignore[no-any-return]

    # Components that draw records

    def _chosen(self, ask: Callable[[Any], Any], index: Tensor) -> Any:
        chosen, *others = (ask(member) for member in self._members())
        for k, other in enumerate(others, 1):
            chosen = torch.where(padded_to(index == k, other.ndim), other, chosen)
        return chosen

    def sample(self, sample_shape: Sequence[int] = (), generator: Generator | None = None) -> Any:
        if not draws_records(self):
            return super().sample(sample_shape, generator)
        with torch.no_grad():
            samples = self._sample(self._extended(sample_shape), generator)
        return samples.detach() if is_recorded() else samples

    def log_prob(self, value: Any) -> Tensor:
        if not draws_records(self):
            return super().log_prob(value)
        log_probs = self._log_prob(value)
        if self._validates(log_probs):
            self._validate_sample(value)
        return sum_last(log_probs, self._event_dims)

    def _operands(self, value: Any) -> tuple[Any, Any, torch.dtype]:
        return (self, value, self.dtype) if draws_records(self) else super()._operands(value)

    def _validate_sample(self, value: Any) -> None:
        if not draws_records(self):
            super()._validate_sample(value)
        elif not (inside := self._in_support(value)).all():
            place = tuple((~inside).nonzero()[0].tolist())
            raise ValueError(
                "Mixture: expected a value within the support of some component"
                + (f", and that at index {place} is in none" if place else "")
            )

    def _elementwise(self, method: str, *value: Any) -> Any:
        if not draws_records(self):
            return super()._elementwise(method, *value)
        if method in ("mode", "deterministic_sample"):
            return getattr(self, f"_{method}")()
        return Joint(_marginals_by_key(self._released(self._event_dims)))._elementwise(method, *value)


def _record_part(d: TensorDistribution) -> Any:
    return next(part for part in d._components() if draws_records(part))


def _layout(d: Any) -> Any:
    """The event shape, or for records a dict of those."""
    d = without_independent(d)
    if not draws_records(d):
        return tuple(d.event_shape)
    if isinstance(d, NamedParts):
        return {name: _layout(part.to_event(d._event_dims)) for name, part in d._data.items()}
    return _layout(_record_part(d).to_event(d._event_dims))


def _marginals_by_key(d: Any) -> dict[str, Any]:
    d = without_independent(d)
    if isinstance(d, NamedParts):
        parts = dict(d._data)
    elif isinstance(d, Masked):
        parts = _marginals_by_key(d._base)
    else:
        tables = [_marginals_by_key(member) for member in d._members()]
        parts = {key: Mixture(d.weights, [table[key] for table in tables], d._validate) for key in tables[0]}
    return {key: part.to_event(d._event_dims) for key, part in parts.items()}


def _atoms(member: Any) -> tuple[Any, ...]:
    member = without_independent(member)
    return (member.value,) if isinstance(member, Delta) else getattr(innermost(member.support), "atoms", ())


class _AnyOf(constraints.Constraint):
    """What lies in any of several supports. Its bounds are those of the interval around them all."""

    def __init__(self, supports: list[Any], atoms: list[Any], like: Tensor) -> None:
        self.supports, self.atoms = supports, tuple(atoms)
        self.is_discrete, self.event_dim = all(x.is_discrete for x in supports), supports[0].event_dim
        lowers, uppers = zip(*[bounds(innermost(support)) for support in supports])
        self.lower_bound = _extreme(lowers, like, min, torch.minimum)
        self.upper_bound = _extreme(uppers, like, max, torch.maximum)

    def check(self, value: Tensor) -> Tensor:
        return functools.reduce(torch.logical_or, [satisfies(support, value) for support in self.supports])

    def __repr__(self) -> str:
        return f"Union({', '.join(type(innermost(x)).__name__.lstrip('_') for x in self.supports)})"


def _extreme(ends: Sequence[Any], like: Tensor, of_numbers: Any, of_tensors: Any) -> Any:
    if not any(isinstance(end, Tensor) for end in ends):
        return of_numbers(ends)
    return functools.reduce(of_tensors, [like.new_zeros(()) + end for end in ends])


def _onto_hull(registry: Any, union: _AnyOf) -> Any:
    if union.is_discrete or any(innermost(support).event_dim for support in union.supports):
        raise NotImplementedError(f"there is no bijection onto {union}")
    return registry(constraints.independent(Span(*bounds(union)), union.event_dim))  # type: ignore[no-untyped-call]


for _registry in (biject_to, transform_to):
    _registry.register(_AnyOf, functools.partial(_onto_hull, _registry))
