"""A container whose leaves are declared: the constructor that distributions and transforms share."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, ClassVar

import torch
from torch import Size, Tensor, nn
from torch.distributions import Distribution
from typing_extensions import Self

from containers import (
    NO_STATIC,
    ORIGIN,
    DeviceLike,
    MismatchError,
    Node,
    Path,
    TensorContainer,
    TensorDict,
    TensorFn,
    as_device,
    as_shape,
    check_fit,
    check_names,
    describe,
    expose_as_dataclass,
    fill_replacement,
    function_refusal,
    is_ours,
    is_readable,
    knows_replace,
    leaves_of,
    unlink,
)
from tensordist._core import attributes
from tensordist._core.broadcasting import as_parameter, assemble
from tensordist._core.declarations import (
    REQUIRED,
    Declaration,
    accessor,
    alternative_forms,
    completed,
    constructor_signature,
)
from tensordist._core.interpolation import interpolated
from tensordist._core.padding import valid_row
from tensordist._core.shared import Shared
from tensordist._core.validation import check_parameters, refusal

_PART = Declaration("component", trained=True)


@expose_as_dataclass
class Declared(TensorContainer):
    """Its leaves broadcast to `_full_shape`: the batch shape, and then `_event_dims` more dimensions."""

    __slots__ = ("_event_dims", "_params", "_validate")
    _shows_values = True

    _event_dims: int
    _validate: bool | None

    # What `__init_subclass__` derives from the declarations.
    _declared: ClassVar[dict[str, Declaration]] = {}
    _leaf_names: ClassVar[tuple[str, ...]] = ()
    _static_names: ClassVar[tuple[str, ...]] = ()
    _positional: ClassVar[tuple[str, ...]] = ("validate_args",)
    _forms: ClassVar[tuple[tuple[str, ...], ...]] = ()
    _keywords: ClassVar[tuple[str, ...]] = ("device",)
    _may_have_aliases: ClassVar[bool] = False

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        own = {name: value for name, value in vars(cls).items() if isinstance(value, Declaration)}
        if own:
            cls._declared = declared = completed({**cls._declared, **own}, cls.__name__)
            cls._leaf_names = tuple(name for name, d in declared.items() if d.is_leaf)
            cls._static_names = tuple(name for name, d in declared.items() if not d.is_leaf)
            cls._positional = (*(name for name, d in declared.items() if not d.kw_only), "validate_args")
            cls._forms = alternative_forms(declared)
            for name, declaration in own.items():
                if hasattr(Declared, name) or name in cls._keywords:
                    raise TypeError(f"{cls.__name__}.{name} would hide a method or property; rename it")
                setattr(cls, name, accessor(name, declaration))
        has_own_constructor = cls.__init__ is not Declared.__init__
        for name, declaration in cls._declared.items() if has_own_constructor and not is_ours(cls) else ():
            if declaration.overridable and name not in vars(cls):
                setattr(cls, name, attributes.overridable_accessor(name, getattr(cls, name)))
        signature = None if has_own_constructor else constructor_signature(cls._declared, cls._keywords)
        cls.__signature__ = signature  # type: ignore[attr-defined]
        cls._may_have_aliases = has_own_constructor and not is_ours(cls)
        if issubclass(cls, nn.Module):
            cls.__init__ = attributes.check_module_after(cls.__init__, cls)

    @knows_replace
    def __init__(
        self,
        *args: Any,
        device: DeviceLike | None = None,
        shape: Sequence[int] | None = None,
        event_dims: int | None = None,
        **given: Any,
    ) -> None:
        cls = type(self)
        declared = cls._declared
        if len(args) > len(cls._positional):
            raise TypeError(f"{cls.__name__} takes at most {cls._positional}, got {len(args)} arguments")
        for name, value in zip(cls._positional, args):
            if name in given:
                raise TypeError(f"{cls.__name__} got {name} twice")
            given[name] = value
        validate_args, data, static, missing = given.pop("validate_args", None), {}, NO_STATIC, None
        for name in cls._leaf_names:
            value = given.pop(name, None)
            if value is not None:
                data[name] = value
            elif declared[name].default is REQUIRED:
                missing = missing or name
        for name in cls._static_names:
            value, convert = given.pop(name, declared[name].default), declared[name].convert
            if value is REQUIRED:
                missing = missing or name
            else:
                static = {**static, name: value if convert is None else convert(value, cls.__name__, name)}
        if given or missing:
            if ORIGIN in given:
                fill_replacement(self, given | data)
                return
            faults = [f"has no parameter {name}" for name in given]
            faults += [f"is missing its parameter {missing}"] if missing else []
            raise TypeError(f"{cls.__name__} {' and '.join(faults)}; it takes {list(declared)}")
        for forms in cls._forms:
            if sum([name in data for name in forms]) != 1:
                raise ValueError(f"{cls.__name__} takes exactly one of {' and '.join(forms)}")
        if not data:  # Some tensor has to carry the shape, dtype and device.
            data.update({name: declared[name].default for name in cls._leaf_names[:1]})
        place = None if device is None else as_device(device)
        self._hold(data, assemble(cls.__name__, declared, data, place), static, validate_args, place)
        self._check()
        for name in [*attributes.attributes_of(self)]:
            if name in data:  # What a subclass set and then passed on is a parameter.
                del self.__dict__[name]
        if shape is not None or event_dims is not None:
            self._split_shape(shape, event_dims)

    def _hold(
        self,
        data: dict[str, Any],
        batch: Size,
        static: dict[str, Any],
        validate_args: bool | None,
        device: DeviceLike | None,
    ) -> None:
        """Become a container of these leaves, whose shapes start with `batch`."""
        self._data, self._shape, self._static, self._links = data, batch, static, None
        self._validate, self._event_dims, self._device = validate_args, 0, None
        if self._may_have_aliases:
            attributes.watch_nested(self)
        if device is not None:
            self.device = device  # type: ignore[misc, assignment]

    def _split_shape(self, shape: Sequence[int] | None, event_dims: int | None) -> None:
        """Make trailing batch dimensions into event dimensions, in place, as the constructor's keywords ask."""
        full = self._shape
        if shape is not None:
            batch = as_shape(shape)
            if batch != full[: len(batch)] or event_dims not in (None, len(full) - len(batch)):
                raise MismatchError(
                    f"{type(self).__name__}: shape={tuple(batch)} with event_dims={event_dims} is not the start "
                    f"of {tuple(full)}, the batch shape of {' and '.join(self._data)}; expand() adds dimensions"
                )
            event_dims = len(full) - len(batch)
        elif event_dims is None:
            return
        if not 0 <= event_dims <= len(full):
            raise MismatchError(
                f"{type(self).__name__}: event_dims must be from 0 to {len(full)} for batch shape "
                f"{tuple(full)}, got {event_dims}"
            )
        self._shape = full[: len(full) - event_dims]
        self._event_dims += event_dims

    def _declaration(self, key: str) -> Declaration:
        """That of a leaf. One under a key that the user chose, as in a Joint, is a component."""
        return self._declared.get(key, _PART)

    # Validation

    def _check(self) -> None:
        self._check_shapes()
        if self._validate_args and self._data and is_readable(self._reference()):
            self._check_values()

    def _check_shapes(self) -> None:
        """Raise for shapes or settings that the declarations do not rule out. It always runs, and reads no values."""

    def _check_values(self) -> None:
        """Validate the parameters. A family extends this with `_require` for what it cannot declare."""
        check_parameters(self)

    def _require(self, holds: Tensor, name: str, condition: object) -> None:
        if not holds.all():
            values = self._data[name] if name in self._data else getattr(self, name)
            raise refusal(type(self).__name__, f"{name} to satisfy {condition}", holds, values)

    @property
    def _validate_args(self) -> bool:
        return Distribution._validate_args if self._validate is None else self._validate

    @_validate_args.setter
    def _validate_args(self, validate: bool) -> None:
        self._validate = validate

    def _unvalidated(self) -> Self:
        """The same on the same tensors, with validation off in its components too."""
        parts = {key: leaf._unvalidated() for key, leaf in self._data.items() if isinstance(leaf, Declared)}
        if not parts and self._validate is False:
            return self
        new = self._new(dict(self._data), self._shape)
        new._data.update(parts)
        new._validate = False
        return new

    # Parameters

    def _reference(self) -> Tensor:
        """A tensor of its dtype and device."""
        fallback: Any = None
        for leaf in self._data.values():
            if isinstance(leaf, Tensor):
                if leaf.dtype.is_floating_point:
                    return leaf
                fallback = leaf
            elif isinstance(leaf, Declared):
                return leaf._reference()
        if fallback is None:
            held = self._held()
            return held[0] if held else torch.empty(0)
        return fallback  # type: ignore[no-any-return]

    @property
    def dtype(self) -> torch.dtype:
        return self._reference().dtype

    if not TYPE_CHECKING:

        @TensorContainer.device.setter
        def device(self, device):
            """Subclasses written for torch often note their device, before or after the constructor."""
            place = None if device is None else as_device(device)
            for name, leaf in getattr(self, "_data", {}).items() if hasattr(self, "_shape") else ():
                check_fit(leaf, self._shape, place, (name,))
            self._device = place

    @property
    def _full_shape(self) -> Size:
        if self._event_dims:
            for leaf in self._data.values():
                shape, ndim = leaf.shape, len(self._shape) + self._event_dims
                return shape if len(shape) == ndim else shape[:ndim]  # type: ignore[no-any-return]
        return self._shape

    @property
    def params(self) -> TensorDict:
        """The stored parameters. They are shared with the distribution, so writes show in both."""
        params: TensorDict | None = getattr(self, "_params", None)
        if params is None or params._data is not self._data:
            params = self._params = leaves_of(self)
        return params

    def _derive(self, name: str) -> Any:
        """A parameter that is not stored: here its default. A family with several forms computes the others."""
        declaration = self._declared[name]
        if declaration.default is None:
            return None
        like, event = self._reference(), Size()
        for key, leaf in self._data.items() if declaration.event_rank else ():
            if rank := self._declared[key].event_rank:
                event = leaf.shape[-rank:][:1] * declaration.event_rank
        dtype = declaration.dtype_beside(like.dtype)
        return torch.full((), declaration.default, dtype=dtype, device=like.device).expand(
            self._full_shape + event
        )

    def _stored_form(self, name: str) -> Any:
        """What would be stored under `name` by an equal distribution that has all of this one's other leaves."""
        return self._derive(name)

    def _assign(self, name: str, value: Any) -> None:
        if not hasattr(self, "_shape"):  # A subclass may set a parameter before it calls the constructor.
            self._data = {**getattr(self, "_data", {}), name: value}
            return
        if not isinstance(value, (Tensor, Node, Distribution)) and self._declared[name].floating:
            dtype = self._declared[name].dtype_beside(self.dtype) or self.dtype
            value = as_parameter(
                type(self).__name__, name, self._declared[name], value, dtype, self._reference().device
            )
        rivals = [form for forms in self._forms if name in forms for form in forms]
        given = {key: leaf for key, leaf in self._data.items() if key not in rivals} | {name: value}
        data, full = {key: given[key] for key in self._leaf_names if key in given}, self._full_shape
        batch = assemble(
            type(self).__name__, {key: self._declaration(key) for key in data}, data, self._device
        )
        try:
            for key, leaf in data.items() if batch != full else ():
                data[key] = leaf.expand(full + leaf.shape[len(batch) :])
        except RuntimeError:
            raise MismatchError(f"{name} must broadcast to {tuple(full)}, got {tuple(batch)}") from None
        trial = object.__new__(type(self))
        trial.__dict__.update(self.__dict__)
        trial._hold(data, full, self._static, self._validate, self._device)
        trial._check()
        self._data.clear()
        self._data.update(data)
        unlink(name, self, getattr(self, "_params", None))

    # The container's side

    def _new(self, data: dict[str, Any], shape: Size) -> Self:
        new = object.__new__(type(self))
        new._data = data
        new._shape = shape
        new._device = self._device
        new._static = self._static
        new._event_dims = self._event_dims
        new._validate = self._validate
        if attributes.attributes_of(self):
            attributes.pass_attributes(self, new)
        return new

    def _cast(self, fn: TensorFn, device: torch.device | None = None) -> Self:
        return self._with_shared_cast(super()._cast(fn, device), fn)

    def _widened(self, dtype: torch.dtype) -> Self:
        """The same, with formulas that work in at least `dtype`. It is only for reading."""

        def widen(leaf: Tensor) -> Tensor:
            return (
                leaf.to(dtype) if leaf.is_floating_point() and leaf.dtype.itemsize < dtype.itemsize else leaf
            )

        data: dict[str, Any] = {}
        for key, leaf in self._data.items():
            if isinstance(leaf, Declared):
                data[key] = leaf._widened(dtype)
            else:
                data[key] = widen(leaf) if isinstance(leaf, Tensor) else leaf._cast(widen)
        return self._with_shared_cast(self._new(data, self._shape), widen)

    def _with_shared_cast(self, new: Self, fn: TensorFn) -> Self:
        if any(isinstance(x, Shared) for x in self._static.values()):
            new._static = {
                name: x.cast(fn) if isinstance(x, Shared) else x for name, x in self._static.items()
            }
        return new

    def _clone_shared(self) -> None:
        if self._held():
            self._static = {
                name: x.cloned() if isinstance(x, Shared) else x for name, x in self._static.items()
            }

    def _aliases(self) -> dict[str, Path]:
        return attributes.split_attributes(self)[1]

    def _follow_aliases(self, aliases: dict[str, Path]) -> None:
        attributes.follow_aliases(self, aliases.items())

    def _plan_write(self, write: Any, source: Any, path: Path) -> None:
        if attributes.attributes_of(self):
            attributes.check_writable(self, source)
            attributes.watch_nested(self)
        super()._plan_write(write, source, path)

    def _held(self) -> list[Any]:
        return [x for value in self._static.values() if isinstance(value, Shared) for x in value.tensors()]

    def _set_held(self, held: list[Any]) -> None:
        if others := {id(old): new for old, new in zip(self._held(), held, strict=True) if new is not old}:
            self._static = {
                name: value.cast(lambda x: others.get(id(x), x)) if isinstance(value, Shared) else value
                for name, value in self._static.items()
            }

    def _blank(self, function: str, path: Path) -> Any:
        if function != "empty_like":
            raise function_refusal(function, self, path, "it would not be valid, as that of empty_like is")
        return self._move(
            lambda leaf: leaf.detach().clone(memory_format=torch.contiguous_format), self._shape, self.ndim
        )

    def _interpolated(self, end: Any, weight: Any, ndim: int, path: Path) -> Any:
        return interpolated(self, end, weight, ndim, path)

    def _extra_state(self) -> Any:
        plain, aliases = attributes.split_attributes(self)
        return self._event_dims, self._validate, tuple(plain.items()), *aliases.items()

    def _set_extra_state(self, state: Any) -> None:
        self._event_dims, self._validate, plain, *aliases = _upgraded(state)
        for name, value in plain:
            setattr(self, name, value)
        attributes.follow_aliases(self, aliases)

    @classmethod
    def _context_from_text(cls, text: str) -> Any:
        context = super()._context_from_text(text)
        return context if context[-1] is not None else (*context[:3], _upgraded(context[3]), None)

    def __getstate__(self) -> dict[str, Any]:
        plain, aliases = attributes.split_attributes(self)
        state = {"event_dims": self._event_dims, "validate_args": self._validate}
        declared = [name for name in self._static_names if self._declared[name].kind == "shared"]
        return super().__getstate__() | {
            "static": self._static | {name: getattr(self, name) for name in declared},
            "attributes": plain,
            "state": state | {"aliases": aliases} if aliases else state,
        }

    def _restore_state(self, state: dict[str, Any]) -> None:
        self._event_dims, self._validate = state["event_dims"], state["validate_args"]
        for name in self._static_names:
            if self._declared[name].kind == "shared" and self._static.get(name) is not None:
                self._static = {**self._static, name: Shared(self._static[name])}
        attributes.follow_aliases(self, state.get("aliases", {}).items())

    def _check_stored(self, path: Path) -> None:
        held, declared = {**self._data, **self._static}, self._declared
        unknown = [name for name in self._data if declared and self._declaration(name) is _PART]
        missing = [name for name, d in declared.items() if d.default is REQUIRED and name not in held]
        missing += [" or ".join(forms) for forms in self._forms if not any(name in held for name in forms)]
        check_names(self, path, unknown, missing)
        if added := {name: declared[name].default for name in self._static_names if name not in held}:
            self._static = {**self._static, **added}
        full = self._full_shape
        for name, leaf in self._data.items():
            batch = leaf.shape[: len(leaf.shape) - self._declaration(name).event_rank]
            if len(full[len(self._shape) :]) != self._event_dims or batch[: len(full)] != full:
                raise MismatchError(
                    f"{describe((*path, name))}: shape {tuple(leaf.shape)} does not fit the other parameters "
                    f"and the batch shape {tuple(self._shape)} with event_dims={self._event_dims}"
                )

    def _padding_row(self, ndim: int, fill: Any, path: Path) -> Any:
        return valid_row(self, ndim, fill, path)

    def _check_castable(self, dtype: torch.dtype) -> None:
        raise TypeError(f"the parameters of {type(self).__name__} must stay floating, got {dtype}")

    def _convert(self, value: Any, path: Path) -> Any:
        value = super()._convert(value, path)
        check_fit(value, self._full_shape, None, path)
        return value

    def _implied_keys(self) -> list[str]:
        absent = [name for name in self._leaf_names if name not in self._data]
        return [name for name in absent if self._declared[name].default is not None]

    def _implied(self) -> dict[str, Any]:
        return {name: self._stored_form(name) for name in self._implied_keys()}

    def _leaf_order(self) -> Sequence[str]:
        return self._leaf_names

    def _store_leaf(self, key: str, leaf: Any) -> None:
        order = () if key in self._data else self._leaf_order()
        self._data[key] = leaf
        for name in order:
            if name in self._data:
                self._data[name] = self._data.pop(name)

    def _alike(self, items: Sequence[Any], ndim: int, path: Path) -> Sequence[Any]:
        items = super()._alike(items, ndim, path)
        for name, held in items[0]._static.items():
            if isinstance(held, Shared):
                others = (item._static[name] for item in items)
                if any(other is not held and other.traits() != held.traits() for other in others):
                    raise MismatchError(
                        f"{describe((*path, name))} is shared and must agree in dtype, device and requires_grad; "
                        "detach or cast all of the distributions, or none"
                    )
        return items

    def _in_one_form(self, items: Sequence[Any], path: Path, keep_own: bool) -> Sequence[Any]:
        names = {name for item in items for name in item._data}
        for forms in self._forms:
            present = [name for name in forms if name in (self._data if keep_own else names)]
            names = (names - set(forms)) | {present[0] if len(present) == 1 else forms[0]}
        if not names <= set(self._declared):
            return items
        return [item if item._data.keys() == names else item._storing(names, path) for item in items]

    def _storing(self, names: set[str], path: Path) -> Self:
        new = self._new(self._data, self._shape)
        new._data = {
            name: self._data[name] if name in self._data else self._stored_form(name)
            for name in self._leaf_names
            if name in names
        }
        for name, leaf in new._data.items():
            if leaf is None:
                raise MismatchError(f"{describe((*path, name))} is given for only some of the distributions")
        return new


def _upgraded(state: Any) -> Any:
    """In exported programs of the first release, a TransformedDistribution has its aliases apart."""
    return (*state[0], *state[1]) if len(state) == 2 else state
