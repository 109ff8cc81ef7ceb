"""How a family declares its parameters, and what is derived from the declarations."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, overload

from torch import Tensor
from torch.distributions.constraints import Constraint

REQUIRED: Any = inspect.Parameter.empty


class Parameter:
    """The annotation of a declared parameter: it reads as a tensor, and takes tensors and numbers."""

    if TYPE_CHECKING:

        @overload
        def __get__(self, instance: None, owner: type) -> Parameter: ...
        @overload
        def __get__(self, instance: object, owner: type) -> Tensor: ...
        def __get__(self, instance: object, owner: type) -> Any: ...
        def __set__(self, instance: object, value: Tensor | float | None) -> None: ...


class Declaration:
    def __init__(
        self,
        kind: str,
        default: Any,
        kw_only: bool,
        constraint: Constraint | None = None,
        event_rank: int = 0,
        accepts: Constraint | None = None,
        form_of: str | None = None,
        computed: bool = False,
    ) -> None:
        self.is_setting, self.is_component = kind == "setting", kind == "component"
        self.is_floating = kind == "floating"
        self.default, self.kw_only, self.event_rank = default, kw_only, event_rank
        self.constraint, self.accepts = constraint, accepts or constraint
        self.form_of, self.computed = form_of, computed


def parameter(
    constraint: Constraint,
    event_rank: int = 0,
    *,
    default: Any = REQUIRED,
    kw_only: bool = False,
    form_of: str | None = None,
    accepts: Constraint | None = None,
    computed: bool = False,
    floating: bool = True,
) -> Any:
    """Declare a tensor parameter. The constructor takes the parameters in the order of their declarations.

    Args:
        constraint: the values it may have.
        event_rank: how many trailing dimensions are its own: 1 for a vector, 2 for a matrix.
        default: a number, or None. A parameter that is left at its default is not stored.
        form_of: the parameter of which this is another form, as `probs` is of `logits`. Exactly one form is
            given and stored, and `_derive(name)` computes the others. Mixed forms stack as the one named here.
        accepts: a wider constraint to validate with, for values that the family normalises.
        computed: read it through `_derive(name)` even when it is stored.
        floating: False keeps the dtype that is given, as for a mask.
    """
    kind = "floating" if floating else "any"
    return Declaration(kind, default, kw_only, constraint, event_rank, accepts, form_of, computed)


def component(event_rank: int = 0, *, default: Any = REQUIRED, kw_only: bool = False) -> Any:
    """Declare a nested distribution or container, whose last `event_rank` batch dimensions are its own."""
    return Declaration("component", default, kw_only, event_rank=event_rank)


def setting(*, default: Any = REQUIRED, kw_only: bool = False) -> Any:
    """Declare a constructor argument that is no tensor. It is the same for all rows, so it must agree to stack."""
    return Declaration("setting", default, kw_only)


def accessor(name: str, declaration: Declaration) -> property:
    read: Callable[[Any], Any]
    if declaration.is_setting:
        return property(lambda self: self._static[name])
    if declaration.computed:
        read = lambda self: self._derive(name)  # noqa: E731
    elif declaration.default is REQUIRED:
        read = lambda self: self._data[name]  # noqa: E731
    else:
        read = lambda self: self._data[name] if name in self._data else self._derive(name)  # noqa: E731
    return property(read, lambda self, value: self._assign(name, value))


def alternative_forms(declared: dict[str, Declaration]) -> tuple[tuple[str, ...], ...]:
    """The groups of parameters of which exactly one is given, each led by the form in which they stack."""
    leaders = dict.fromkeys(d.form_of for d in declared.values() if d.form_of is not None)
    return tuple(
        (leader, *(name for name, d in declared.items() if d.form_of == leader)) for leader in leaders
    )


def constructor_signature(declared: dict[str, Declaration]) -> inspect.Signature:
    """What `help` and editors show for the one constructor that all families share."""
    positional, keyword = inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.KEYWORD_ONLY
    arguments: list[tuple[str, Any, Any]] = [
        (name, positional, d.default) for name, d in declared.items() if not d.kw_only
    ]
    arguments.append(("validate_args", positional, None))
    arguments += [(name, keyword, d.default) for name, d in declared.items() if d.kw_only]
    arguments += [(name, keyword, None) for name in ("device", "shape", "event_dims")]
    return inspect.Signature(
        [inspect.Parameter(name, kind, default=default) for name, kind, default in arguments],
        __validate_parameters__=False,
    )
