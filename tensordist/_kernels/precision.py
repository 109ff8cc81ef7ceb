"""For formulas off the hot path whose terms cancel or overflow in float32."""

from collections.abc import Callable
from typing import Any

from torch import Tensor


def in_float64(formula: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """Run a formula of distributions on their float64 copies, and answer in the dtype of the first."""

    def widened(*distributions: Any) -> Tensor:
        return formula(*[each.double() for each in distributions]).to(distributions[0].dtype)

    return widened
