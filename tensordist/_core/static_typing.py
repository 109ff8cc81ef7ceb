"""The constructors that declarations give, as type checkers see them. This is never imported at run time."""

from collections.abc import Sequence

from typing_extensions import dataclass_transform

from containers import DeviceLike, constructor_keyword
from tensordist._core.components import component, torch_component
from tensordist._core.declarations import parameter, setting
from tensordist._core.declared import Declared
from tensordist._core.shared import shared


@dataclass_transform(
    eq_default=False,
    field_specifiers=(parameter, component, torch_component, setting, shared, constructor_keyword),
)
class _Transformed(Declared):
    pass


class Declares(_Transformed):
    _given_validate_args: bool | None = constructor_keyword(alias="validate_args", default=None, kw_only=True)
    _given_device: DeviceLike | None = constructor_keyword(alias="device", default=None, kw_only=True)


class DeclaresDistribution(Declares):
    _given_shape: Sequence[int] | None = constructor_keyword(alias="shape", default=None, kw_only=True)
    _given_event_dims: int | None = constructor_keyword(alias="event_dims", default=None, kw_only=True)
