"""The container half of a transformed distribution: how its transforms are stored, moved and rebuilt."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Size, Tensor
from torch.compiler import is_compiling
from torch.distributions import Distribution, Transform
from typing_extensions import Self

from containers import DeviceLike, MismatchError, Node, plain
from tensordist._core import TensorDistribution
from tensordist._core.broadcasting import following, placed
from tensordist._core.components import as_component, torch_component
from tensordist._core.declarations import Declaration
from tensordist._core.foreign import HoldsForeign
from tensordist._core.padding import FIRST_ROW
from tensordist._core.shared import Shared
from tensordist._core.support import interior_point
from tensordist._kernels.devices import tensor_on
from tensordist._transforms.conditional import with_event_dims
from tensordist._transforms.steps import Step, input_shapes, shape_after, working_steps
from tensordist._transforms.storage import (
    Values,
    are_verbatim,
    declaration_at,
    rebuilt,
    recorded,
    without_caches,
)
from tensordist._wrappers.independent import Independent
from tensordist._wrappers.masked import Masked
from tensordist._wrappers.values import draws_records, without_independent

_NAME = "TransformedDistribution"


class TransformedState(HoldsForeign):
    """Beside its base, it stores the transforms' tensors as leaves, and their numbers as static fields."""

    # The transform objects, with the static fields and leaves that they stand for. A cache lives in them.
    __slots__ = ("_kept",)

    _kept: tuple[list[Transform], Any, list[tuple[Any, bool]]] | None
    # A transform's domain may hold the support of the given base and not that of the standard one.
    base_dist: Any = torch_component(pad=FIRST_ROW)

    def _take_apart(
        self,
        distribution: Distribution,
        transforms: Any,
        validate_args: bool | None,
        device: DeviceLike | None,
    ) -> None:
        chain = list(transforms) if isinstance(transforms, (list, tuple)) else [transforms]
        for transform in chain:
            if not isinstance(transform, Transform):
                raise ValueError(f"{_NAME}: transforms must be Transforms, got a {type(transform).__name__}")
        given = as_component(distribution, _NAME, "base_distribution")
        chain = with_event_dims(chain, len(given.event_shape))
        base, event_shape = _fitted(given, chain)
        records, values = _recorded(base, chain)
        for value, _ in values.values():
            if isinstance(value, Tensor) and not value.is_cpu and base._reference().is_cpu:
                base = _fitted(following(given, value.device), chain)[0]
        static = {"transforms": records, "event_shape": event_shape}
        for key, (value, _) in values.items():
            if isinstance(value, (int, float, Shared)):
                static[key] = value if isinstance(value, Shared) else float(value)
        data = _leaves(base, {key: value for key, value in values.items() if key not in static})
        self._hold(data, base._shape, static, validate_args, device)
        # Where they can serve, the user's own objects are kept, as other distributions may share their caches.
        can_serve = are_verbatim(records) and _are_unconverted(values, data)
        self._kept = (chain, static, self._signature()) if can_serve else None

    @property
    def _base(self) -> TensorDistribution:
        return self._data["base_dist"]  # type: ignore[no-any-return]

    def _components(self) -> list[TensorDistribution]:
        return [self._base]

    def _declaration(self, key: str) -> Declaration:
        return self._declared.get(key) or declaration_at(self._static["transforms"], key)

    def _family_event_shape(self) -> Size:
        own = self._static["event_shape"]
        return self._base.event_shape if own is None else Size(own)

    # A subclass may set `base_dist` and `transforms` before it calls the constructor, or replace them after it.

    @property
    def transforms(self) -> list[Transform]:
        return list(self._chain() if hasattr(self, "_shape") or self._kept is None else self._kept[0])

    @transforms.setter
    def transforms(self, chain: list[Transform]) -> None:
        if hasattr(self, "_shape"):
            self._replace(self._base, chain)
        else:
            self._kept = chain, None, []

    def _assign(self, name: str, value: Any) -> None:
        if name == "base_dist" and hasattr(self, "_shape"):
            self._replace(value, self.transforms)
        else:
            super()._assign(name, value)

    def _replace(self, base: Any, chain: list[Transform]) -> None:
        event_dims = self._event_dims
        self._take_apart(base, chain, self._validate, self._device)
        self._split_shape(None, event_dims)

    def _signature(self) -> list[tuple[Any, bool]]:
        leaves = [leaf for key, leaf in self._data.items() if key != "base_dist"]
        return [(leaf, isinstance(leaf, Tensor) and leaf.requires_grad) for leaf in leaves]

    def _chain(self) -> list[Transform]:
        records = self._static["transforms"]
        if is_compiling() and records == without_caches(records):  # Keeping them would cost a recompilation.
            return rebuilt(records, {**self._static, **self._data})
        signature, kept = self._signature(), getattr(self, "_kept", None)
        if kept is not None:
            chain, static, before = kept
            if static is self._static and all(
                old[0] is new[0] and old[1] == new[1] for old, new in zip(before, signature, strict=True)
            ):
                return chain  # type: ignore[no-any-return]
        chain = rebuilt(records, {**self._static, **self._data})
        self._kept = chain, self._static, signature
        return chain

    def _steps(self) -> list[Step]:
        return working_steps(self._chain())

    def _new(self, data: dict[str, Any], shape: Size) -> Self:
        new = super()._new(data, shape)
        is_same = len(data) == 1 or all(
            leaf is self._data[key] for key, leaf in data.items() if key != "base_dist"
        )
        new._kept = getattr(self, "_kept", None) if is_same and not is_compiling() else None
        return new

    # A transform's parameter that is a number becomes a leaf when the rows come to differ in it.

    def _implied_keys(self) -> list[str]:
        return [name for name, value in self._static.items() if isinstance(value, float)]

    def _implied(self) -> dict[str, Any]:
        values, keys = _recorded(self._base, self._chain())[1], self._implied_keys()
        leaves = _leaves(self._base, {key: values[key] for key in keys})
        return {key: leaves[key] for key in keys}

    def _leaf_order(self) -> Sequence[str]:
        return ["base_dist", *_recorded(self._base, self._chain())[1]]

    def _store_leaf(self, key: str, leaf: Any) -> None:
        super()._store_leaf(key, leaf)
        self._static, self._kept = {name: x for name, x in self._static.items() if name != key}, None

    def _check_rows_can_move(self, ndim: int) -> None:
        """Send one row through the chain: a transform with rows of its own gives more back, or fails."""
        held = [value for value in self._static.values() if isinstance(value, Shared)]
        if not held or self._shape[:ndim].numel() <= 1:
            return
        row = Node._move(self, lambda leaf: leaf[(slice(0, 1),) * ndim], Size([1] * ndim), ndim)
        base = row._base
        point = base._reference().new_zeros(base._shape + base.event_shape)
        cause = None
        try:
            with torch.no_grad():
                point = point if base.support is None else point + interior_point(base.support, point)
                for step in row._steps():
                    point = step.forward(point)
            if point.shape == row._shape + row.event_shape:
                return
        except (RuntimeError, ValueError, AssertionError, IndexError) as error:
            cause = error
        names = " or ".join(type(x.value).__name__ for x in held)
        raise TypeError(
            f"batch operations cannot follow {names}, which treats the rows of batch shape {tuple(self._shape)} "
            "differently; write it as a TensorTransform, or make those dimensions part of the event"
        ) from cause


def _recorded(base: TensorDistribution, chain: list[Transform]) -> tuple[Any, Values]:
    return recorded(input_shapes(chain, base._shape + base.event_shape), len(base._shape))


def _are_unconverted(values: Values, data: dict[str, Any]) -> bool:
    pairs = [(value, data[key]) for key, (value, _) in values.items() if key in data]
    return all(isinstance(x, Tensor) and (x.dtype, x.device) == (y.dtype, y.device) for x, y in pairs)


def _fitted(
    base: TensorDistribution, chain: list[Transform]
) -> tuple[TensorDistribution, tuple[int, ...] | None]:
    """The base with the batch and event that the chain needs, and the new event shape if it is another."""
    if draws_records(base):
        raise TypeError(
            f"{_NAME} cannot transform a Joint or anything that draws TensorDicts; transform its parts"
        )
    if isinstance(without_independent(base), Masked):
        raise TypeError(f"{_NAME} would add a Jacobian to the rows that a Masked leaves out; mask the result")
    event, rank = base.event_shape, 0
    for transform in reversed(chain):
        needs = transform.domain.event_dim
        rank = max(rank + needs - transform.codomain.event_dim, needs)
    given = base._shape + event
    if len(given) < rank:
        raise MismatchError(
            f"{_NAME}: the transforms need {rank} dimension(s), but the base has shape {tuple(given)}"
        )
    output = shape_after(chain, given)
    needed = given if output == given else shape_after(chain, output, backward=True)
    if needed != given:
        if needed[len(needed) - len(event) :] != event:
            raise MismatchError(
                f"{_NAME}: the transforms' parameters would stretch the base's event shape {tuple(event)} "
                f"to fit {tuple(needed)}"
            )
        base = base.expand(needed[: len(needed) - len(event)])
    if rank > len(event):
        base = Independent(base, rank - len(event))
    return base, None if output == needed else tuple(output[len(base._shape) :])


def _leaves(base: TensorDistribution, values: Values) -> dict[str, Any]:
    """The base and the transforms' values, in one dtype and each of its full shape."""
    like = base._reference()
    dtype = like.dtype
    for value, _ in values.values():
        if isinstance(value, (Tensor, Node)) and value.shape and value.dtype.is_floating_point:  # type: ignore[union-attr]
            dtype = torch.promote_types(dtype, value.dtype)  # type: ignore[union-attr]
    data: dict[str, Any] = {"base_dist": base if dtype is like.dtype else base.to(dtype)}
    for key, (value, shape) in values.items():
        if isinstance(value, (Tensor, Node)):
            leaf = placed(_NAME, key, value, dtype, like.device)
        else:
            leaf = tensor_on(like.device, plain(value, f"{_NAME}: {key}"), dtype)
        data[key] = leaf if leaf.shape == shape else leaf.expand(shape)
    return data
