"""What the registry asks of a distribution, so that it need not know any family."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any


class Operand:
    """A distribution that may have made batch dimensions into event dimensions.

    It also has `dtype`, `_unvalidated()` and `_has_pathwise_gradient()`.
    """

    __slots__ = ()

    @property
    def event_dims(self) -> int:
        raise NotImplementedError

    def _released(self, dims: int) -> Any:
        """The same distribution with its first `dims` event dimensions as batch dimensions again."""
        raise NotImplementedError

    def _on_one_device_with(self, other: Any) -> tuple[Any, Any]:
        """Both, where one that is made of 0-d CPU tensors has followed the other, as in torch's arithmetic."""
        return self, other

    def _widened(self, dtype: Any) -> Any:
        """The same distribution, with formulas that work in at least `dtype`."""
        raise NotImplementedError

    def _unwrapped(self) -> Any:
        """An equal distribution of a plainer type, for a wrapper that has one."""
        return self

    def _kl_terms(self, other: Any) -> list[tuple[Any, Any]] | None:
        """Other pairs whose divergences add up to this one's, and are easier to estimate."""
        return None

    def _restricted(self, other: Any) -> Any:
        """`other`, less the rows that this one leaves out of a divergence."""
        return other

    def _general_kl(self, other: Any) -> Callable[[Any, Any], Any] | None:
        """A formula that needs no rule for the two types, such as a sum over all the values."""
        return None

    def _why_no_kl(self, other: Any) -> str:
        """What to add to the error, where the two types do not tell the cause."""
        return ""

    @classmethod
    def _stand_ins(cls) -> tuple[type, ...]:
        """The other types, such as torch's, whose instances can turn into this one."""
        return ()


# Each gives an equal Operand for a foreign distribution, or None.
CONVERTERS: list[Callable[[Any], Any]] = []
# The same, but slow, so they are tried only when no rule is found.
LAST_CONVERTERS: list[Callable[[Any], Any]] = []
# Each takes two distributions, samples of the first and their log ratios. It refuses, or gives the true ratios.
LOG_RATIO_CHECKS: list[Callable[[Any, Any, Any, Any], Any]] = []
# Each takes two distributions, and whether the first has a pathwise gradient. Where a jump in a density would bias
# the usual estimator, it gives a function from detached samples to ones that follow the jumps, and a log Jacobian.
SAMPLE_MOVERS: list[Callable[[Any, Any, bool], Callable[[Any], tuple[Any, Any]] | None]] = []


def simplified(distribution: Any) -> Any:
    if isinstance(distribution, Operand):
        return distribution._unwrapped()
    return converted_by(CONVERTERS, distribution)


def converted_by(converters: list[Callable[[Any], Any]], distribution: Any) -> Any:
    for convert in converters:
        converted = convert(distribution)
        if converted is not None:
            return converted
    return distribution
