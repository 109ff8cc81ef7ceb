"""Distribution functions and quantiles: the ends of the support, and the forms that a family leaves out."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from containers import needs_gradient
from tensordist._core.evaluation import log_prob_anywhere, operands
from tensordist._core.support import bounds, interior_point
from tensordist._kernels.count_quantiles import rounded_cdf
from tensordist._kernels.elementary import log1mexp, log_of_tail, one_minus_exp, safe_log
from tensordist._kernels.precision import in_float64
from tensordist._kernels.row_chunks import may_occur

# The value of each tail function below the support and above it.
LIMITS = {
    "cdf": (0.0, 1.0),
    "survival": (1.0, 0.0),
    "log_cdf": (-math.inf, 0.0),
    "log_survival": (0.0, -math.inf),
}
OPPOSITE = {"cdf": "survival", "survival": "cdf", "log_cdf": "log_survival", "log_survival": "log_cdf"}


def tail(d: Any, name: str, value: Any) -> Tensor:
    working, point, dtype = operands(d, value)
    formula, support = getattr(working, f"_{name}"), working._support
    if d._cdf_covers_ends or support is None or support.event_dim:
        return formula(point).to(dtype)  # type: ignore[no-any-return]
    return tail_with_ends(formula, name, support, point).to(dtype)


def tail_with_ends(formula: Callable[[Tensor], Tensor], name: str, support: Any, value: Tensor) -> Tensor:
    """A tail function from a formula that holds only inside a scalar support."""
    (lower, upper), (below, above) = bounds(support), LIMITS[name]
    if support.is_discrete:
        value = value.floor()
    is_below, is_above = value < lower if support.is_discrete else value <= lower, value >= upper
    result = formula(torch.where(is_below | is_above, interior_point(support, value), value))
    return torch.where(is_below, below, torch.where(is_above, above, result))


def quantile(d: Any, name: str, value: Any) -> Tensor:
    working, level, dtype = operands(d, value)
    if d._validates(level) and not ((level >= 0) & (level <= 1)).all():
        raise ValueError(f"{type(d).__name__}.{name} takes probabilities from 0 to 1, got {value}")
    if d._cdf_covers_ends:
        return working._icdf(level).to(dtype)  # type: ignore[no-any-return]
    return quantile_with_ends(working._icdf, *bounds(working._support), level).to(dtype)


def quantile_with_ends(formula: Callable[[Tensor], Tensor], lower: Any, upper: Any, level: Tensor) -> Tensor:
    """Quantiles from a formula that holds only strictly between 0 and 1."""
    inside = (level > 0) & (level < 1)
    result = formula(torch.where(inside, level, 0.5))
    end = torch.where(level == 0, lower, torch.where(level == 1, upper, torch.full_like(result, math.nan)))
    return torch.where(inside, result, end)


def derived_tail(d: Any, name: str, value: Tensor) -> Tensor:
    """One tail function from those that the family wrote, by the route that keeps the most digits."""
    written = [other for other in LIMITS if d._defines(f"_{other}")]
    if not written and d._defines("_log_tail"):
        return _from_log_tail(d, value, name=name, dtype=value.dtype)
    plain = name.removeprefix("log_")
    opposite = OPPOSITE[plain]

    def at(other: str) -> Tensor:
        return getattr(d, f"_{other}")(value)  # type: ignore[no-any-return]

    if name == plain:
        if f"log_{plain}" in written:
            return at(f"log_{plain}").exp()
        if f"log_{opposite}" in written:
            return one_minus_exp(at(f"log_{opposite}"))
        if opposite in written:
            return 1 - at(opposite)
        raise d._lacks("cdf", "the share of samples at or below the value")
    if f"log_{opposite}" in written and plain not in written:
        return log1mexp(at(f"log_{opposite}"))
    return safe_log(at(plain)) if written == [plain] else log_of_tail(at(plain), at(opposite))


@in_float64
def _from_log_tail(d: Any, value: Tensor, *, name: str, dtype: torch.dtype) -> Tensor:
    log_tail: Tensor = d._log_tail(value, upper=name.endswith("survival"))
    tail = log_tail if name.startswith("log_") else log_tail.exp()
    if not d._support.is_discrete:
        return tail
    if name == "cdf":
        tail = rounded_cdf(log_tail, dtype)
    if not needs_gradient(log_tail) or not may_occur(is_flat := (log_tail == 0) | (log_tail == -math.inf)):
        return tail
    # A parameter at its end, such as a rate of 0, puts all the mass on one count. The tails move as that does.
    below, above = (log_prob_anywhere(d, count) for count in (value, value + 1))
    is_certain = is_flat & ((below == 0) | (above == 0))
    below, above = (torch.where(x == 0, x, 0.0) for x in (below, above))
    own, other = (above, below) if name.endswith("survival") else (below, above)
    change = own if name.startswith("log_") else own.expm1() - other.expm1()
    return torch.where(is_certain, tail.detach() + change, tail)
