"""A container whose fields are declared by annotation."""

from __future__ import annotations

import dataclasses
import inspect
import re
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from torch import Tensor
from torch.distributions import Distribution
from torch.utils import _pytree
from typing_extensions import dataclass_transform

from containers.arithmetic import Arithmetic
from containers.checks import DeviceLike, Path, as_device, as_shape, check_fit
from containers.conversion import is_array
from containers.entries import as_leaf
from containers.node import NO_STATIC, Node
from containers.non_tensor import NonTensorData
from containers.storable import check_names
from containers.tensor_dict import TensorDict
from containers.views import unlink

_PLAIN_TYPES = {"str", "int", "float", "bool", "bytes", "None", "NoneType", "Optional", "Union", "class"}
_MAY_HAVE_ROWS = (dict, list, tuple, np.ndarray, Distribution)


def constructor_keyword(*, alias: str, default: Any = None, kw_only: bool = True) -> Any:
    """Show type checkers a keyword of every subclass's constructor. It never runs."""


def _check_has_no_rows(name: str, value: Any) -> None:
    if any(isinstance(x, (Tensor, Node, np.ndarray, Distribution)) for x in _pytree.tree_leaves(value)):
        raise _has_rows(name, value)


def _has_rows(name: str, value: Any) -> TypeError:
    return TypeError(
        f"field {name!r} would be static, so the rows in this {type(value).__name__} would not follow the "
        "batch; annotate it as a Tensor, TensorDict or NonTensorData, or give a tensordist distribution"
    )


class _Field:
    """One declared field. Annotations may be strings, so its kind is told from the names in them."""

    def __init__(self, field: dataclasses.Field[Any]) -> None:
        self.name, self.factory, self.kw_only = field.name, field.default_factory, field.kw_only is True
        # A field that is declared again inherits its parent's property, which is no default.
        self.default = dataclasses.MISSING if isinstance(field.default, property) else field.default
        self.in_constructor, self.is_shown, self.annotation = field.init, field.repr, field.type
        self.required = self.default is dataclasses.MISSING and self.factory is dataclasses.MISSING
        names = set(re.findall(r"(\w+)(?![\w.])", str(field.type)))
        nested = isinstance(field.type, type) and issubclass(field.type, Node)
        self.holds_objects = "NonTensorData" in names
        self.holds_dict = "TensorDict" in names
        self.is_leaf = (
            nested or self.holds_objects or self.holds_dict or any(n.endswith("Tensor") for n in names)
        )
        self.is_plain = names <= _PLAIN_TYPES
        self.none_is_object = self.holds_objects and not names & {"None", "NoneType", "Optional"}


def _signature(arguments: dict[str, _Field]) -> inspect.Signature:
    positional, keyword = inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.KEYWORD_ONLY
    parameters = []
    for name, field in sorted(arguments.items(), key=lambda item: item[1].kw_only):
        default = field.default if field.factory is dataclasses.MISSING else _Factory()
        parameters.append(
            inspect.Parameter(
                name,
                keyword if field.kw_only else positional,
                default=inspect.Parameter.empty if field.required else default,
                annotation=field.annotation,
            )
        )
    parameters += [inspect.Parameter(name, keyword, default=None) for name in ("shape", "device")]
    return inspect.Signature(parameters, __validate_parameters__=False)


class _Factory:
    def __repr__(self) -> str:
        return "<factory>"


def _accessor(field: _Field) -> property:
    name = field.name

    def read(self: TensorDataClass) -> Any:
        data = self._data
        if name not in data:
            return self._static[name]
        leaf = data[name]
        return leaf._as_entry() if isinstance(leaf, NonTensorData) else leaf

    def assign(self: TensorDataClass, value: Any) -> None:
        before = self._data.get(name)
        self._assign(field, value)
        if value is not before:
            unlink(name, self)
        self._data = {key: self._data[key] for key in self._fields if key in self._data}
        self._static = {key: self._static[key] for key in self._fields if key in self._static}

    return property(read, assign)


@dataclass_transform(eq_default=False, field_specifiers=(dataclasses.field, constructor_keyword))
class _Slotted(type):
    def __new__(
        cls, name: str, bases: tuple[type, ...], namespace: dict[str, Any], **options: Any
    ) -> _Slotted:
        return super().__new__(cls, name, bases, {"__slots__": (), **namespace}, **options)

    def __setattr__(cls, name: str, value: Any) -> None:
        if name == "__dataclass_params__" and name in vars(cls):
            raise TypeError(f"{cls.__name__} is a dataclass already; remove the @dataclass decorator")
        super().__setattr__(name, value)


class _Declared(Arithmetic, metaclass=_Slotted):
    pass


@dataclasses.dataclass
class _Layout:
    shape: Any = dataclasses.field(default=None, kw_only=True)
    device: Any = dataclasses.field(default=None, kw_only=True)


class TensorDataClass(_Declared):
    """A container with declared fields. Fields of plain types, and `None`, are static and must agree to stack.

    >>> class Step(tensordist.TensorDataClass):
    ...     obs: torch.Tensor
    ...     task: str = "walk"
    >>> step = Step(obs=torch.zeros(8, 3), shape=(8,))
    >>> torch.stack([step, step]).obs.shape
    torch.Size([2, 8, 3])
    """

    if TYPE_CHECKING:
        _fields: ClassVar[dict[str, _Field]]
        _init_vars: ClassVar[dict[str, _Field]]
        _positional: ClassVar[tuple[str, ...]]
        _given_shape: Sequence[int] | None = constructor_keyword(alias="shape", default=None, kw_only=True)
        _given_device: DeviceLike | None = constructor_keyword(alias="device", default=None, kw_only=True)
    else:
        _fields = {}
        _init_vars = {}
        _positional = ()

    def __init_subclass__(cls, kw_only: bool = False, **options: Any) -> None:
        super().__init_subclass__(**options)
        for name in inspect.get_annotations(cls):
            if hasattr(TensorDataClass, name):
                raise TypeError(f"{cls.__name__}.{name} would hide TensorDataClass.{name}; rename the field")
        cls.__doc__ = cls.__doc__ or f"{cls.__name__}, a TensorDataClass."
        dataclasses.dataclass(cls, init=False, repr=False, eq=False, match_args=False, kw_only=kw_only)
        declared = dataclasses.fields(cls)
        cls._fields = {
            field.name: _Field(field) for field in declared if field.name not in ("shape", "device")
        }
        cls._init_vars = {
            name: _Field(field)
            for name, field in cls.__dataclass_fields__.items()
            if field._field_type is dataclasses._FIELD_INITVAR  # type: ignore[attr-defined]
        }
        known = cls._fields | cls._init_vars
        arguments = {x: known[x] for x in cls.__dataclass_fields__ if x in known and known[x].in_constructor}
        cls._positional = tuple(name for name, field in arguments.items() if not field.kw_only)
        cls.__match_args__ = vars(cls).get("__match_args__", cls._positional)  # type: ignore[misc]
        cls.__signature__ = _signature(arguments) if cls.__init__ is TensorDataClass.__init__ else None
        for name, field in cls._fields.items():
            setattr(cls, name, _accessor(field))
        # As fields, shape and device survive `dataclasses.replace`.
        cls.__dataclass_fields__.update(_Layout.__dataclass_fields__)

    def __init__(
        self, *args: Any, shape: Sequence[int] | None = None, device: DeviceLike | None = None, **values: Any
    ) -> None:
        kind = type(self).__name__
        if len(args) > len(self._positional):
            raise TypeError(f"{kind} takes {len(self._positional)} positional fields, got {len(args)}")
        for name, value in zip(self._positional, args):
            if name in values:
                raise TypeError(f"{kind} got field {name!r} twice")
            values[name] = value
        passed_on = [values.pop(name, field.default) for name, field in self._init_vars.items()]
        for name, value in zip(self._init_vars, passed_on):
            if value is dataclasses.MISSING:
                raise TypeError(f"{kind} is missing its argument {name!r}")
        for name in values:
            if name not in self._fields:
                raise TypeError(f"{kind} has no field {name!r}; it has {list(self._fields)}")
        self._data, self._static = {}, NO_STATIC
        self._shape = as_shape(shape)
        self._device = None if device is None else as_device(device)
        for name, field in self._fields.items():
            if name in values:
                self._assign(field, values[name])
            elif field.required:
                if field.in_constructor:
                    raise TypeError(f"{kind} is missing field {name!r}")
                self._static = {**self._static, name: None}  # Until `__post_init__` sets it.
            else:
                self._assign(
                    field, field.default if field.factory is dataclasses.MISSING else field.factory()
                )
        self.__post_init__(*passed_on)  # type: ignore[attr-defined]

    if not TYPE_CHECKING:  # A subclass's has a signature of its own.

        def __post_init__(self, *init_vars):
            """Runs after the constructor, and not for the results of batch operations."""

    def _shown(self, table: dict[str, Any]) -> dict[str, Any]:
        return {
            name: x for name, x in table.items() if name not in self._fields or self._fields[name].is_shown
        }

    def _assign(self, field: _Field, value: Any) -> None:
        name = field.name
        if not isinstance(value, (Tensor, Node)) or isinstance(value, NonTensorData):
            if not field.none_is_object if value is None else not (field.is_leaf or isinstance(value, Node)):
                if isinstance(value, _MAY_HAVE_ROWS):
                    _check_has_no_rows(name, value)
                elif is_array(value) and self._shape and len(value) == self._shape[0]:
                    raise _has_rows(name, value)
                self._static = {**self._static, name: value}
                self._data.pop(name, None)
                return
            value = self._as_leaf(field, value)
        if field.is_plain:
            raise TypeError(f"field {name!r} is declared as a plain type, got a {type(value).__name__}")
        check_fit(value, self._shape, self._device, (name,))
        self._data[name] = value
        if name in self._static:
            self._static = {key: kept for key, kept in self._static.items() if key != name}

    def _as_leaf(self, field: _Field, value: Any) -> Any:
        if field.holds_dict and isinstance(value, Mapping):
            return TensorDict({field.name: value}, self._shape, self._device)._data[field.name]
        if field.holds_objects and not isinstance(value, Node):
            return NonTensorData(None)._as_source(value, self._shape, (field.name,)).expand(self._shape)
        leaf = as_leaf(value, self._shape, self._device, (field.name,))
        if isinstance(leaf, NonTensorData) and not isinstance(value, NonTensorData):
            raise TypeError(
                f"field {field.name!r} takes a tensor or a container, got a {type(value).__name__}"
            )
        return leaf

    def _check_stored(self, path: Path) -> None:
        held = [*self._data, *self._static]
        absent = [field for field in self._fields.values() if field.name not in held]
        unknown = [name for name in held if name not in self._fields]
        check_names(self, path, unknown, missing=[field.name for field in absent if field.required])
        for field in absent:
            setattr(
                self, field.name, field.default if field.factory is dataclasses.MISSING else field.factory()
            )
