"""What the registry asks of a distribution, so that it need not know any family."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from torch import Tensor


class Operand:
    """A distribution that may have made batch dimensions into event dimensions.

    It also has `dtype` and `to(dtype)`.
    """

    __slots__ = ()

    @property
    def event_dims(self) -> int:
        raise NotImplementedError

    def _released(self, dims: int) -> Any:
        """The same distribution with its first `dims` event dimensions as batch dimensions again."""
        raise NotImplementedError

    def _unwrapped(self) -> Any:
        """An equal distribution of a plainer type, for a wrapper that has one."""
        return self

    def _unvalidated(self) -> Any:
        """The same distribution, scoring a value outside its support as -inf."""
        raise NotImplementedError

    def _why_no_kl(self, other: Any) -> str:
        """What to add to the error, where the two types do not tell the cause."""
        return ""

    def _paired_scores(self, other: Any, count: int, generator: Any) -> tuple[bool, Tensor, Tensor]:
        """Whether `count` draws carry unbiased gradients, and their scores here and under `other`."""
        raise NotImplementedError

    @classmethod
    def _stand_ins(cls) -> tuple[type, ...]:
        """The other types, such as torch's, whose instances can turn into this one."""
        return ()


# Each gives an equal Operand for a foreign distribution, or None.
CONVERTERS: list[Callable[[Any], Any]] = []


def simplified(distribution: Any) -> Any:
    if isinstance(distribution, Operand):
        return distribution._unwrapped()
    for convert in CONVERTERS:
        converted = convert(distribution)
        if converted is not None:
            return converted
    return distribution
