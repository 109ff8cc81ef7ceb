"""The container half of a distribution: its constructor, and everything that follows from its declarations."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, ClassVar

import torch
from torch import Size, Tensor
from torch.compiler import is_compiling
from torch.distributions import Distribution, constraints
from typing_extensions import Self, dataclass_transform

from containers import (
    NO_STATIC,
    DeviceLike,
    MismatchError,
    Node,
    Path,
    TensorContainer,
    TensorDict,
    as_device,
    as_shape,
    as_view_of,
    check_alike,
    check_fit,
    check_names,
    constructor_keyword,
    describe,
    expose_to_ddp,
)
from kl_registry import Operand
from tensordist._core.broadcasting import assemble
from tensordist._core.declarations import (
    REQUIRED,
    Declaration,
    accessor,
    alternative_forms,
    component,
    constructor_signature,
    parameter,
    setting,
)
from tensordist._core.padding import valid_row
from tensordist._core.support import satisfies

CAN_TRACE_ATTRIBUTES = torch.__version__ >= "2.13"  # An older compiler cannot read `__dict__` beside slots.


def values_are_readable(sample: Tensor) -> bool:
    """Whether Python can look at a tensor's values, which validation needs."""
    if is_compiling() or sample.is_meta or torch._C._are_functorch_transforms_active():
        return False
    return not (sample.is_cuda and torch.cuda.is_current_stream_capturing())


@dataclass_transform(eq_default=False, field_specifiers=(parameter, component, setting, constructor_keyword))
class _Declares(TensorContainer, Operand):
    __slots__ = ()


@expose_to_ddp
class Parameterized(_Declares):
    __slots__ = ("_event_dims", "_validate")

    if TYPE_CHECKING:
        _declared: ClassVar[dict[str, Declaration]]
        _tensor_names: ClassVar[tuple[str, ...]]
        _setting_names: ClassVar[tuple[str, ...]]
        _positional: ClassVar[tuple[str, ...]]
        _forms: ClassVar[tuple[tuple[str, ...], ...]]
        _given_validate_args: bool | None = constructor_keyword(
            alias="validate_args", default=None, kw_only=True
        )
        _given_device: DeviceLike | None = constructor_keyword(alias="device", default=None, kw_only=True)
        _given_shape: Sequence[int] | None = constructor_keyword(alias="shape", default=None, kw_only=True)
        _given_event_dims: int | None = constructor_keyword(alias="event_dims", default=None, kw_only=True)
    else:
        _declared, _tensor_names, _setting_names, _positional, _forms = {}, (), (), (), ()

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        own = {name: value for name, value in vars(cls).items() if isinstance(value, Declaration)}
        if own:
            cls._declared = declared = {**cls._declared, **own}
            cls._tensor_names = tuple(name for name, d in declared.items() if not d.is_setting)
            cls._setting_names = tuple(name for name, d in declared.items() if d.is_setting)
            cls._positional = (*(name for name, d in declared.items() if not d.kw_only), "validate_args")
            cls._forms = alternative_forms(declared)
            for name, declaration in own.items():
                if hasattr(Parameterized, name):
                    raise TypeError(f"{cls.__name__}.{name} would hide a method or property; rename it")
                setattr(cls, name, accessor(name, declaration))
            if "arg_constraints" not in vars(cls):
                cls.arg_constraints = {  # type: ignore[attr-defined]
                    name: d.constraint for name, d in declared.items() if d.constraint is not None
                }
        shared = cls.__init__ is Parameterized.__init__
        cls.__signature__ = constructor_signature(cls._declared) if shared else None  # type: ignore[attr-defined]

    def __init__(
        self,
        *args: Any,
        device: DeviceLike | None = None,
        shape: Sequence[int] | None = None,
        event_dims: int | None = None,
        **given: Any,
    ) -> None:
        cls = type(self)
        if args:
            if len(args) > len(cls._positional):
                raise TypeError(f"{cls.__name__} takes at most {cls._positional}, got {len(args)} arguments")
            for name, value in zip(cls._positional, args):
                if name in given:
                    raise TypeError(f"{cls.__name__} got {name} twice")
                given[name] = value
        self._validate: bool | None = given.pop("validate_args", None)
        self._data = data = {}
        self._static, self._origin = NO_STATIC, None
        for name in cls._tensor_names:
            value = given.pop(name, None)
            if value is not None:
                data[name] = value
            elif cls._declared[name].default is REQUIRED:
                raise TypeError(f"{cls.__name__} is missing its parameter {name}")
        for name in cls._setting_names:
            self._static = {**self._static, name: given.pop(name, cls._declared[name].default)}
            if self._static[name] is REQUIRED:
                raise TypeError(f"{cls.__name__} is missing its argument {name}")
        if given:
            raise TypeError(
                f"{cls.__name__} has no parameter {next(iter(given))}; it takes {list(cls._declared)}"
            )
        for forms in cls._forms:
            count = 0
            for name in forms:
                count += name in data
            if count != 1:
                raise ValueError(f"{cls.__name__} takes exactly one of {' and '.join(forms)}")
        if not data:  # Some tensor has to carry the shape, dtype and device.
            data.update({name: cls._declared[name].default for name in cls._tensor_names[:1]})
        self._device = None if device is None else as_device(device)
        self._shape = assemble(cls.__name__, cls._declared, data, self._device)
        self._event_dims: int = 0
        self._check_shapes()
        if (Distribution._validate_args if self._validate is None else self._validate) and self._readable():
            self._check_values()
        if shape is not None or event_dims is not None:
            self._split_shape(shape, event_dims)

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
        if event_dims is None or not 0 <= event_dims <= len(full):
            raise MismatchError(
                f"{type(self).__name__}: event_dims must be from 0 to {len(full)} for batch shape "
                f"{tuple(full)}, got {event_dims}"
            )
        self._shape = full[: len(full) - event_dims]
        self._event_dims += event_dims

    def _check_shapes(self) -> None:
        """Raise for shapes or settings that the declarations do not rule out. It always runs, and reads no values."""

    def _check_values(self) -> None:
        """Validate the parameters. A family extends this with `_require` for conditions between them."""
        for name, value in self._data.items():
            constraint = self._declared[name].accepts
            if constraint is not None and not constraints.is_dependent(constraint):
                self._require(satisfies(constraint, value), name, constraint)

    def _require(self, holds: Tensor, name: str, condition: object) -> None:
        if not holds.all():
            place = tuple((~holds).nonzero()[0].tolist())
            value = self._data[name] if name in self._data else getattr(self, name)
            raise ValueError(
                f"{type(self).__name__}: expected {name} to satisfy {condition}, "
                f"got {value.detach()[place]}" + (f" at index {place}" if place else "")
            )

    def _readable(self) -> bool:
        return not is_compiling() and values_are_readable(self._reference())

    def _reference(self) -> Tensor:
        """A tensor of the distribution's dtype and device."""
        fallback: Any = None
        for leaf in self._data.values():
            if isinstance(leaf, Tensor):
                if leaf.dtype.is_floating_point:
                    return leaf
                fallback = leaf
            elif isinstance(leaf, Parameterized):
                return leaf._reference()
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
    def event_dims(self) -> int:
        """How many of the parameters' batch dimensions count as event dimensions."""
        return self._event_dims

    @property
    def _full_shape(self) -> Size:
        """The shape over which the family's formulas broadcast: the batch shape and the `event_dims`."""
        if self._event_dims:
            for leaf in self._data.values():
                shape, ndim = leaf.shape, len(self._shape) + self._event_dims
                return shape if len(shape) == ndim else shape[:ndim]  # type: ignore[no-any-return]
        return self._shape

    @property
    def params(self) -> TensorDict:
        """The stored parameters. They are shared with the distribution, so writes show in both."""
        params = object.__new__(TensorDict)
        params._data, params._shape, params._device, params._static = (
            self._data,
            self._shape,
            self._device,
            NO_STATIC,
        )
        return as_view_of(self, params)

    def _check_replacement(self, path: Path, leaf: Any) -> None:
        """Refuse an entry for `params` that is no stored parameter, or has another shape."""
        if len(path) > 1 or path[0] not in self._data:
            raise KeyError(
                f"{type(self).__name__} stores {list(self._data)}, and not {describe(path)}; "
                "assign another parameter as an attribute"
            )
        old = self._data[path[0]]
        check_alike(old, 0, leaf, 0, path)

    def _derive(self, name: str) -> Any:
        """A parameter that is not stored: here its default. A family with several forms computes the others."""
        default, declaration = self._declared[name].default, self._declared[name]
        if default is None:
            return None
        like, event = self._reference(), Size()
        for key, leaf in self._data.items():
            if declaration.event_rank and self._declared[key].event_rank:
                event = leaf.shape[-self._declared[key].event_rank :][:1] * declaration.event_rank
        dtype = like.dtype if declaration.is_floating else None
        return torch.full((), default, dtype=dtype, device=like.device).expand(self._full_shape + event)

    def _stored_form(self, name: str) -> Any:
        """What would be stored under `name` by an equal distribution that has all of this one's other leaves."""
        return self._derive(name)

    def _assign(self, name: str, value: Any) -> None:
        if not hasattr(self, "_shape"):  # A subclass may set a parameter before it calls the constructor.
            self._data = {**getattr(self, "_data", {}), name: value}
            return
        rivals = [form for forms in self._forms if name in forms for form in forms]
        data = {key: leaf for key, leaf in self._data.items() if key not in rivals} | {name: value}
        trial = self._new(self._data, self._full_shape)
        trial._data, trial._event_dims = {key: data[key] for key in self._tensor_names if key in data}, 0
        if not isinstance(value, (Tensor, Node)) and self._declared[name].is_floating:
            trial._data[name] = torch.as_tensor(value, dtype=self.dtype, device=self._reference().device)
        given = assemble(type(self).__name__, self._declared, trial._data, self._device)
        try:
            for key, leaf in trial._data.items() if given != trial._shape else ():
                trial._data[key] = leaf.expand(trial._shape + leaf.shape[len(given) :])
        except RuntimeError:
            raise MismatchError(
                f"{name} must broadcast to {tuple(trial._shape)}, got {tuple(given)}"
            ) from None
        trial._check_shapes()
        if self._validate_args and trial._readable():
            trial._check_values()
        self._data.clear()
        self._data.update(trial._data)

    @property
    def _validate_args(self) -> bool:
        return Distribution._validate_args if self._validate is None else self._validate

    @_validate_args.setter
    def _validate_args(self, validate: bool) -> None:
        self._validate = validate

    def _unvalidated(self) -> Self:
        new = self.copy()
        nodes: list[Node] = [new]
        for node in nodes:
            nodes += [leaf for leaf in node._data.values() if isinstance(leaf, Node)]
            if isinstance(node, Parameterized):
                node._validate = False
        return new

    def to_event(self, reinterpreted_batch_ndims: int | None = None) -> Self:
        """Count the last batch dimensions (all, by default) as event dimensions. A negative number undoes it."""
        dims = len(self._shape) if reinterpreted_batch_ndims is None else reinterpreted_batch_ndims
        if dims < 0:
            if -dims > self._event_dims:
                raise MismatchError(
                    f"cannot release {-dims} event dimensions: event_dims is {self._event_dims}"
                )
            return self._released(-dims)
        new = self._new(dict(self._data), self._shape)
        new._split_shape(None, dims)
        return as_view_of(self, new)

    def _released(self, dims: int) -> Self:
        full = self._full_shape
        new = self._new(
            dict(self._data), full if dims == self._event_dims else full[: len(self._shape) + dims]
        )
        new._event_dims -= dims
        return new

    def expand(self, *sizes: Any, batch_shape: Sequence[int] | None = None, **options: Any) -> Self:
        if len(sizes) == 2 and sizes[1] is None:
            sizes = sizes[:1]  # torch's wrappers pass `_instance` too.
        if options.pop("_instance", None) is not None:
            raise TypeError("expand takes no _instance: a subclass inherits expand and need not write one")
        return super().expand(*sizes, **options) if batch_shape is None else super().expand(batch_shape)

    def _new(self, data: dict[str, Any], shape: Size) -> Self:
        new = object.__new__(type(self))
        new._data = data
        new._shape = shape
        new._device = self._device
        new._static = self._static
        new._event_dims = self._event_dims
        new._validate = self._validate
        if (CAN_TRACE_ATTRIBUTES or not is_compiling()) and self.__dict__:
            self._pass_attributes(new)
        return new

    def _pass_attributes(self, new: Self) -> None:
        """Hand on what a subclass has set, unless it has rows of its own that would be left behind."""
        moved = any(leaf is not self._data.get(key) for key, leaf in new._data.items())
        if moved and new.dtype is not self.dtype:  # A cast leaves rows where they are.
            moved = False
        for name, value in self.__dict__.items():
            if moved and isinstance(value, (Tensor, Node, Distribution)):
                raise TypeError(
                    f"{type(self).__name__}.{name} is a plain attribute, which batch operations cannot follow; "
                    "declare it with tensordist.parameter, or make it a property"
                )
            setattr(new, name, value)

    def _extra_state(self) -> Any:
        attributes = tuple(self.__dict__.items()) if CAN_TRACE_ATTRIBUTES or not is_compiling() else ()
        return self._event_dims, self._validate, attributes

    def _set_extra_state(self, state: Any) -> None:
        self._event_dims, self._validate, attributes = state
        for name, value in attributes:
            setattr(self, name, value)

    def _saved_state(self) -> dict[str, Any]:
        return {"event_dims": self._event_dims, "validate_args": self._validate}

    def _restore_state(self, state: dict[str, Any]) -> None:
        self._event_dims, self._validate = state["event_dims"], state["validate_args"]

    def _check_stored(self, path: Path) -> None:
        if not self._declared:  # The user chose the keys.
            return
        held, declared = {**self._data, **self._static}, self._declared
        unknown = [name for name in self._data if name not in self._tensor_names]
        missing = [name for name, d in declared.items() if d.default is REQUIRED and name not in held]
        missing += [" or ".join(forms) for forms in self._forms if not any(name in held for name in forms)]
        check_names(self, path, unknown, missing)
        if added := {name: declared[name].default for name in self._setting_names if name not in held}:
            self._static = {**self._static, **added}
        full = self._full_shape
        for name, leaf in self._data.items():
            batch = leaf.shape[: len(leaf.shape) - declared[name].event_rank]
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

    def _reconcile(self, items: Sequence[Any], path: Path, keep_own: bool) -> list[dict[str, Any]]:
        names = {name for item in items for name in item._data}
        for forms in self._forms:
            present = [name for name in forms if name in (self._data if keep_own else names)]
            names = (names - set(forms)) | {present[0] if len(present) == 1 else forms[0]}
        if not names <= set(self._declared):
            return super()._reconcile(items, path, keep_own)
        tables = []
        for item in items:
            table = {
                name: item._data[name] if name in item._data else item._stored_form(name)
                for name in self._tensor_names
                if name in names
            }
            for name, leaf in table.items():
                if leaf is None:
                    raise MismatchError(
                        f"{describe((*path, name))} is given for only some of the distributions"
                    )
            tables.append(table)
        return tables
