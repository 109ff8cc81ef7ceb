"""How a family or a transform declares its arguments. Generic code asks these, and knows no family."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, TypeAlias, overload

import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.distributions.constraints import Constraint

from tensordist._kernels.checks import interval_of
from tensordist._kernels.precision import working_dtype

REQUIRED: Any = inspect.Parameter.empty
TensorLike: TypeAlias = "Tensor | float | NDArray[Any] | Sequence[TensorLike]"


class Parameter:
    """The annotation of a declared parameter: it reads as a tensor, and takes numbers, lists and arrays too."""

    if TYPE_CHECKING:

        @overload
        def __get__(self, instance: None, owner: type) -> Parameter: ...
        @overload
        def __get__(self, instance: object, owner: type) -> Tensor: ...
        def __get__(self, instance: object, owner: type) -> Any: ...
        def __set__(self, instance: object, value: TensorLike | None) -> None: ...


@dataclass(eq=False)
class Declaration:
    """One argument of the constructor. `parameter` describes most of the fields."""

    kind: str  # "parameter" and "component" are leaves, and "setting" and "shared" are static.
    default: Any = REQUIRED
    kw_only: bool = False
    constraint: Any = None
    event_rank: int = 0
    accepts: Any = None
    requires: Any = None
    form_of: str | None = None
    computed: bool = False
    floating: bool = True
    trained: bool | None = None
    pad: Any = None
    overridable: bool = False
    half_precision: bool = True
    floor: str | None = None  # The parameter that this one stays above.
    relation: str | None = None  # How the floor is validated against it: "<" or "<=".
    convert: Callable[[Any, str, str], Any] | None = None  # Of the value, the family and the argument's name.
    read: Callable[[Any], Any] | None = None  # From what is stored to what the attribute gives.
    group: str = ""  # What DistributionModule puts before its key.
    interval: tuple[Any, ...] | None = (
        None  # All that validation asks of it, if that is to lie in an interval.
    )

    @property
    def is_leaf(self) -> bool:
        return self.kind in ("parameter", "component")

    def dtype_beside(self, dtype: torch.dtype) -> torch.dtype | None:
        """Its dtype in a distribution of `dtype`. None leaves it as it is given."""
        if not self.floating:
            return None
        return dtype if self.half_precision else working_dtype(dtype)

    def required_of(self, owner: Any) -> Any:
        """The constraint `requires`, which may depend on the distribution."""
        is_function = self.requires is not None and not isinstance(self.requires, Constraint)
        return self.requires(owner) if is_function else self.requires


def parameter(
    constraint: Constraint,
    event_rank: int = 0,
    *,
    default: Any = REQUIRED,
    kw_only: bool = False,
    form_of: str | None = None,
    accepts: Constraint | None = None,
    requires: Constraint | Callable[[Any], Constraint] | None = None,
    above: str | None = None,
    at_least: str | None = None,
    computed: bool = False,
    floating: bool = True,
    trained: bool | None = None,
    pad: float | Callable[[Any], Any] | None = None,
    overridable: bool = False,
    half_precision: bool = True,
) -> Any:
    """Declare a tensor parameter. The constructor takes the parameters in the order of their declarations.

    Args:
        constraint: the values it may have.
        event_rank: how many trailing dimensions are its own: 1 for a vector, 2 for a matrix.
        default: a number, or None. A parameter that is left at its default is not stored.
        form_of: the parameter of which this is another form, as `probs` is of `logits`. Exactly one form is
            given and stored, and `_derive(name)` computes the others. Mixed forms stack as the one named here.
        accepts: a wider constraint to validate with, for values that the family normalises.
        requires: a narrower constraint to validate and train with, or a function of the distribution to one.
        above: the parameter that this one must exceed, as `high` does `low`. Training keeps the order.
        at_least: the same, where the two may be equal.
        computed: read it through `_derive(name)` even when it is stored.
        floating: False keeps the dtype that is given, as for a mask.
        trained: whether `DistributionModule` trains it unasked.
        pad: its value in padded rows, or a function of the distribution to that. Without one, it is the
            default, or else a point inside the constraint.
        overridable: a subclass with its own constructor may use the name for a plain attribute.
        half_precision: False gives it no say in the dtype, and keeps it in float32 beside narrower parameters.
    """
    if above and at_least:
        raise TypeError("a parameter takes above or at_least, not both")
    return Declaration(
        "parameter",
        default,
        kw_only,
        constraint,
        event_rank,
        accepts or constraint,
        requires,
        form_of,
        computed,
        floating,
        trained,
        pad,
        overridable,
        half_precision,
        floor=above or at_least,
        relation="<" if above else "<=" if at_least else None,
    )


def setting(
    *, default: Any = REQUIRED, kw_only: bool = False, convert: Callable[[Any], Any] | None = None
) -> Any:
    """Declare a constructor argument that is no tensor. It is the same for all rows, so it must agree to stack.

    `convert` checks what was given, and returns the form to store.
    """
    return Declaration(
        "setting", default, kw_only, convert=None if convert is None else lambda x, *_: convert(x)
    )


# A family of the first release could not declare these, and the names in its state_dict rest on them.
_UNTRAINED_BY_CONVENTION = ("low", "high", "bins", "epsilon", "temperature", "unimix")


def completed(declared: dict[str, Declaration], family: str) -> dict[str, Declaration]:
    """The declarations, with the conventions in place of what they leave unsaid."""
    table = {}
    for name, declaration in declared.items():
        for other in (declaration.floor, declaration.form_of):
            if other is not None and other not in declared:
                raise TypeError(f"{family}.{name} refers to {other!r}, which is not declared")
        table[name] = replace(declaration)
        if declaration.trained is None:
            table[name].trained = declaration.kind != "parameter" or name not in _UNTRAINED_BY_CONVENTION
    if all(name in table and table[name].kind == "parameter" for name in ("low", "high")):
        table["high"].floor = table["high"].floor or "low"
    ordered = {end for name, d in table.items() if d.floor for end in (name, d.floor)}
    for name, declaration in table.items():
        is_plain = declaration.kind == "parameter" and declaration.requires is None and name not in ordered
        declaration.interval = interval_of(declaration.accepts) if is_plain else None
    return table


def accessor(name: str, declaration: Declaration) -> property:
    def stored(self: Any) -> Any:
        return self._data[name]

    def stored_or_derived(self: Any) -> Any:
        return self._data[name] if name in self._data else self._derive(name)

    def derived(self: Any) -> Any:
        return self._derive(name)

    def static(self: Any) -> Any:
        return self._static[name]

    find = stored if declaration.default is REQUIRED else stored_or_derived
    find = static if not declaration.is_leaf else derived if declaration.computed else find
    convert = declaration.read
    read = find if convert is None else lambda self: convert(find(self))
    return property(read, (lambda self, value: self._assign(name, value)) if declaration.is_leaf else None)


def alternative_forms(declared: dict[str, Declaration]) -> tuple[tuple[str, ...], ...]:
    """The groups of parameters of which exactly one is given, each led by the form in which they stack."""
    leaders = dict.fromkeys(d.form_of for d in declared.values() if d.form_of is not None)
    return tuple(
        (leader, *(name for name, d in declared.items() if d.form_of == leader)) for leader in leaders
    )


def constructor_signature(declared: dict[str, Declaration], keywords: tuple[str, ...]) -> inspect.Signature:
    """What `help` and editors show for the one constructor that all families share."""
    positional, keyword = inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.KEYWORD_ONLY
    arguments: list[tuple[str, Any, Any]] = [
        (name, positional, d.default) for name, d in declared.items() if not d.kw_only
    ]
    arguments.append(("validate_args", positional, None))
    arguments += [(name, keyword, d.default) for name, d in declared.items() if d.kw_only]
    arguments += [(name, keyword, None) for name in keywords]
    return inspect.Signature(
        [inspect.Parameter(name, kind, default=default) for name, kind, default in arguments],
        __validate_parameters__=False,
    )
