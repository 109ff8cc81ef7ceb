"""The container half of a transformed distribution: how its transforms are stored, moved and rebuilt."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Size, Tensor
from torch.compiler import is_compiling
from torch.distributions import Distribution, Transform
from typing_extensions import Self

from containers import DeviceLike, MismatchError, Node, Path
from tensordist._core import TensorDistribution
from tensordist._core.broadcasting import _placed
from tensordist._core.parameterized import Parameterized
from tensordist._core.support import interior_point
from tensordist._wrappers.foreign import as_component, as_given
from tensordist._wrappers.independent import Independent
from tensordist._wrappers.joint import Joint
from tensordist._wrappers.opaque import HoldsOpaque, Opaque
from tensordist._wrappers.transform_records import Recorder, rebuilt, without_caches
from tensordist._wrappers.transform_steps import call_uncached, flattened, input_rank, shape_after

_NAME = "TransformedDistribution"


class TransformedState(HoldsOpaque):
    # The transform objects, with the static fields and leaves that they stand for. A cache lives in them.
    __slots__ = ("_kept",)

    _kept: tuple[list[Transform], Any, list[tuple[Any, bool]]] | None

    def _take_apart(
        self,
        base_distribution: Distribution,
        transforms: Transform | list[Transform],
        validate_args: bool | None,
        device: DeviceLike | None,
        shape: Sequence[int] | None,
        event_dims: int | None,
    ) -> None:
        chain = list(transforms) if isinstance(transforms, (list, tuple)) else [transforms]
        for transform in chain:
            if not isinstance(transform, Transform):
                raise ValueError(f"{_NAME}: transforms must be Transforms, got a {type(transform).__name__}")
        base, event_shape = _fitted(as_component(base_distribution, _NAME, "base_distribution"), chain)
        recorder = Recorder(len(base._shape))
        records = recorder.chain(chain, "", base._shape + base.event_shape)
        data, numbers, verbatim = _leaves(base, recorder.parameters, numbers_too=False)
        static = {"transforms": records, "event_shape": event_shape, **numbers, **recorder.opaque}
        self._store(data, base._shape, validate_args, device, shape, event_dims, static)
        self._kept = (chain, static, self._signature()) if verbatim and recorder.verbatim else None

    @property
    def _base(self) -> TensorDistribution:
        return self._data["base_dist"]  # type: ignore[no-any-return]

    def _reference(self) -> Tensor:
        return self._data["base_dist"]._reference()  # type: ignore[no-any-return]

    def _family_event_shape(self) -> Size:
        own = self._static["event_shape"]
        return self._base.event_shape if own is None else Size(own)

    # A subclass may set these two before it calls the constructor, or replace them after it.

    @property
    def base_dist(self) -> Any:
        return as_given(self._base)

    @base_dist.setter
    def base_dist(self, base: Any) -> None:
        if hasattr(self, "_shape"):
            self._replace(base, self.transforms)
        else:
            self._data = {"base_dist": base}

    @property
    def transforms(self) -> list[Transform]:
        return list(self._chain() if hasattr(self, "_shape") or self._kept is None else self._kept[0])

    @transforms.setter
    def transforms(self, chain: list[Transform]) -> None:
        if hasattr(self, "_shape"):
            self._replace(self._base, chain)
        else:
            self._kept = chain, None, []

    def _replace(self, base: Any, chain: list[Transform]) -> None:
        self._take_apart(base, chain, self._validate, self._device, None, self._event_dims)

    def _signature(self) -> list[tuple[Any, bool]]:
        leaves = [leaf for key, leaf in self._data.items() if key != "base_dist"]
        return [(leaf, isinstance(leaf, Tensor) and leaf.requires_grad) for leaf in leaves]

    def _chain(self) -> list[Transform]:
        records = self._static["transforms"]
        if is_compiling() and records == without_caches(records):  # Keeping them would cost a recompilation.
            return rebuilt(records, {**self._static, **self._data})
        signature = self._signature()
        if self._kept is not None:
            chain, static, before = self._kept
            if static is self._static and all(
                old[0] is new[0] and old[1] == new[1] for old, new in zip(before, signature, strict=True)
            ):
                return chain
        chain = rebuilt(records, {**self._static, **self._data})
        self._kept = chain, self._static, signature
        return chain

    def _new(self, data: dict[str, Any], shape: Size) -> Self:
        new = super()._new(data, shape)
        new._kept = self._kept if len(data) == 1 and not is_compiling() else None
        return new

    def _restore_state(self, state: dict[str, Any]) -> None:
        super()._restore_state(state)
        self._kept = None
        self._follow(state.get("aliases", {}).items())

    def __getstate__(self) -> dict[str, Any]:
        parts = super().__getstate__()
        if aliases := self._aliases():  # A file would give each its own copy, which follows nothing.
            parts["attributes"] = {name: x for name, x in self.__dict__.items() if name not in aliases}
            parts["state"]["aliases"] = aliases
        return parts

    # A transform's parameter that is a number becomes a leaf when the rows come to differ in it.

    def _with_numbers_as_leaves(self) -> Self:
        base, recorder = self._base, Recorder(len(self._full_shape))
        recorder.chain(self._chain(), "", base._shape + base.event_shape)
        new = self._new(self._data, self._shape)
        new._data = _leaves(base, recorder.parameters, numbers_too=True)[0] | self._data
        new._static = {name: value for name, value in self._static.items() if name not in new._data}
        new._kept = None
        return new

    def _join(
        self, fn: Callable[[list[Tensor]], Tensor], items: Sequence[Any], shape: Size, ndim: int, path: Path
    ) -> Self:
        if any(type(item) is not type(self) for item in items) or all(
            x._static == self._static for x in items
        ):
            return super()._join(fn, items, shape, ndim, path)
        items = [item._with_numbers_as_leaves() for item in items]
        return HoldsOpaque._join(items[0], fn, items, shape, ndim, path)  # type: ignore[no-any-return]

    def _plan_write(self, write: Any, source: Any, path: Path) -> None:
        if type(source) is not type(self) or source._static == self._static:
            return super()._plan_write(write, source, path)
        target = self._with_numbers_as_leaves()
        HoldsOpaque._plan_write(target, write, source._with_numbers_as_leaves(), path)

        def adopt() -> None:
            self._data, self._static, self._kept = target._data, target._static, None

        write.add_step(adopt)

    def _check_rows_can_move(self, ndim: int) -> None:
        """Send one row through the chain: a transform with rows of its own gives more back, or fails."""
        held = [value for value in self._static.values() if isinstance(value, Opaque)]
        if not held or self._shape[:ndim].numel() <= 1:
            return
        row = Node._move(self, lambda leaf: leaf[(slice(0, 1),) * ndim], Size([1] * ndim), ndim)
        base = row._base
        point = base._reference().new_zeros(base._shape + base.event_shape)
        cause = None
        try:
            with torch.no_grad():
                point = point if base.support is None else point + interior_point(base.support, point)
                for step in flattened(row._chain()):
                    point = call_uncached(step, point)
            if point.shape == row._shape + row.event_shape:
                return
        except (RuntimeError, ValueError, AssertionError, IndexError) as error:
            cause = error
        names = " or ".join(type(x.value).__name__ for x in held)
        raise TypeError(
            f"batch operations cannot follow {names}, which treats "
            f"the rows of batch shape {tuple(self._shape)} differently; move the base and the transform's "
            "tensors yourself, or make those dimensions part of the event"
        ) from cause

    # In the usual subclass, `self.loc` is also the base's `loc`, and it follows that.

    def _aliases(self) -> dict[str, Path]:
        found = {}
        for name, value in self.__dict__.items():
            if isinstance(value, (Tensor, Node)):
                for path, leaf in _descendants(self, ()):
                    if leaf is value or _is_expansion(leaf, value):
                        found[name] = path
                        break
        return found

    def _pass_attributes(self, new: Self) -> None:
        aliases = {} if new._data is self._data else self._aliases()
        others = object.__new__(type(self))
        others._data = self._data
        others.__dict__.update({name: value for name, value in self.__dict__.items() if name not in aliases})
        Parameterized._pass_attributes(others, new)
        new._follow(aliases.items())

    def _follow(self, aliases: Any) -> None:
        for name, path in aliases:
            leaf: Any = self
            for key in path:
                leaf = leaf._data[key] if isinstance(leaf, Node) else leaf
            setattr(self, name, leaf)

    def _extra_state(self) -> Any:
        *state, attributes = super()._extra_state()
        aliases = self._aliases()
        return (*state, tuple(item for item in attributes if item[0] not in aliases)), tuple(aliases.items())

    def _set_extra_state(self, state: Any) -> None:
        super()._set_extra_state(state[0])
        self._kept = None
        self._follow(state[1])


def _descendants(node: Node, path: Path) -> Iterator[tuple[Path, Any]]:
    for key, leaf in node._data.items():
        yield (*path, key), leaf
        if isinstance(leaf, Node):
            yield from _descendants(leaf, (*path, key))


def _is_expansion(leaf: Any, value: Any) -> bool:
    if not (isinstance(leaf, Tensor) and isinstance(value, Tensor)) or is_compiling() or leaf.is_meta:
        return False
    if (
        torch._C._are_functorch_transforms_active()
        or value.ndim > leaf.ndim
        or leaf.data_ptr() != value.data_ptr()
    ):
        return False
    sizes = zip(value.shape[::-1], leaf.shape[::-1])
    return all(n in (1, m) for n, m in sizes) and value.expand(leaf.shape).is_set_to(leaf)


def _fitted(
    base: TensorDistribution, chain: list[Transform]
) -> tuple[TensorDistribution, tuple[int, ...] | None]:
    """The base with the batch and event that the chain needs, and the new event shape if it is another."""
    if isinstance(base, Joint):
        raise TypeError(f"{_NAME} cannot transform a Joint; transform its parts")
    event, steps, rank = base.event_shape, flattened(chain), input_rank(chain)
    given = base._shape + event
    if len(given) < rank:
        raise MismatchError(
            f"{_NAME}: the transforms need {rank} dimension(s), but the base has shape {tuple(given)}"
        )
    output = shape_after(steps, given)
    needed = given if output == given else shape_after(steps, output, backward=True)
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


def _leaves(
    base: TensorDistribution, parameters: dict[str, tuple[Any, Size]], numbers_too: bool
) -> tuple[dict[str, Any], dict[str, Any], bool]:
    """The leaves in one dtype and of full shape, the numbers, and whether no tensor had to be converted."""
    like = base._reference()
    dtype, numbers, verbatim = like.dtype, {}, True
    for value, _ in parameters.values():
        if isinstance(value, (Tensor, Node)) and value.shape and value.dtype.is_floating_point:  # type: ignore[union-attr]
            dtype = torch.promote_types(dtype, value.dtype)  # type: ignore[union-attr]
    data: dict[str, Any] = {"base_dist": base if dtype is like.dtype else base.to(dtype)}
    for key, (value, shape) in parameters.items():
        if isinstance(value, (int, float)) and not numbers_too:
            numbers[key] = float(value)
            continue
        if isinstance(value, (Tensor, Node)):
            leaf = _placed(_NAME, key, value, dtype, like.device)
        else:
            leaf = torch.tensor(value, dtype=dtype, device=like.device)
        verbatim &= leaf is value
        data[key] = leaf if leaf.shape == shape else leaf.expand(shape)
    return data, numbers, verbatim
