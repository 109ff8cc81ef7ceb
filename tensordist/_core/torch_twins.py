"""Conversion to and from the classes of `torch.distributions`. Tensors are shared, not copied."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, ClassVar

import torch
from torch.distributions import Distribution
from typing_extensions import Self

from kl_registry import CONVERTERS
from tensordist._core.parameterized import Parameterized

_OURS: dict[type, type[TorchTwin]] = {}


class TorchTwin(Parameterized):
    __slots__ = ()

    if TYPE_CHECKING:
        _twin: ClassVar[Any]
    else:
        _twin = None

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if cls.__module__.startswith("tensordist."):
            cls._twin = vars(cls).get("_twin") or getattr(torch.distributions, cls.__name__, None)
            if cls._twin is not None:
                _OURS[cls._twin] = cls
        elif any(name in vars(cls) for name in ("log_prob", "_log_prob")):
            cls._twin = None

    @classmethod
    def _stand_ins(cls) -> tuple[type, ...]:
        return (cls._twin,) if _OURS.get(cls._twin) is cls else ()

    def to_torch(self) -> Distribution:
        """The same distribution as torch's own class, inside an `Independent` if it has `event_dims`."""
        twin = self._released(self._event_dims)._to_torch()
        if not self._event_dims:
            return twin
        return torch.distributions.Independent(twin, self._event_dims, validate_args=self._validate)

    def _to_torch(self) -> Distribution:
        if self._twin is None:
            raise NotImplementedError(
                f"torch has no {type(self).__name__}; pass this one as it is, since it is a torch Distribution"
            )
        arguments = {name: getattr(self, name) for name in self._twin_arguments(self._data)}
        return self._twin(**arguments, validate_args=self._validate)  # type: ignore[no-any-return]

    @classmethod
    def _twin_arguments(cls, held: Any) -> list[str]:
        """The names of torch's constructor arguments, each in the first form that `held` has."""
        unused = {name for forms in cls._forms for name in forms}
        for forms in cls._forms:
            unused.discard(next((name for name in held if name in forms), forms[0]))
        return [
            name for name, declared in cls._declared.items() if not declared.kw_only and name not in unused
        ]

    @classmethod
    def _from_torch(cls, twin: Any) -> Self:
        # torch caches derived forms in the instance, after the one that was given.
        arguments = {name: getattr(twin, name) for name in cls._twin_arguments(vars(twin))}
        return cls(**arguments, validate_args=vars(twin).get("_validate_args"))


def is_edition_of(kind: type, family: type) -> bool:
    """Whether a class is torch's `family` or Pyro's of that name, whose overrides keep the law."""
    return kind is family or (kind.__name__ == family.__name__ and kind.__module__.startswith("pyro."))


def _convert(distribution: Any) -> Any:
    kind = type(distribution)
    for base in kind.__mro__:
        if base in _OURS:
            # A subclass that scores differently is another law.
            same_law = kind.log_prob is base.log_prob or is_edition_of(kind, base)  # type: ignore[attr-defined]
            return _OURS[base]._from_torch(distribution) if same_law else None
    return None


CONVERTERS.append(_convert)


def from_torch(distribution: Distribution) -> Any:
    """Our edition of one of torch's distributions, on the same tensors.

    >>> tensordist.from_torch(torch.distributions.Normal(torch.zeros(3), 1.0))[0].shape
    torch.Size([])
    """
    converted = distribution if isinstance(distribution, TorchTwin) else _convert(distribution)
    if converted is None:
        raise TypeError(
            f"cannot convert a {type(distribution).__name__}: it is none of torch's families; "
            "write it as a subclass of TensorDistribution"
        )
    return converted
