"""How each method that acts on single elements gets from a family's formula to its answer."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from tensordist._core import quantiles, tails
from tensordist._core.evaluation import has_rounded_points, real_operands, scalar_rows, summary, support_point
from tensordist._kernels.precision import in_float64


def _wide(formula: str, place: int | None = None, keeps_points: bool = False) -> Callable[..., Tensor]:
    """The route of a formula that is called in float64, and gives the answer or a tuple with it at `place`."""

    def call(d: Any, *points: Tensor) -> Tensor:
        result = getattr(d, formula)(*points)
        shape = torch.broadcast_shapes(d._shape + d.event_shape, *(point.shape for point in points))
        return (result if place is None else result[place]).expand(shape)  # type: ignore[no-any-return]

    wide_call = in_float64(call)

    def route(d: Any, name: str, *values: Any) -> Tensor:
        working, points, dtype = real_operands(d, *values)
        widened = call if keeps_points and has_rounded_points(d) else wide_call
        return widened(scalar_rows(working), *points).to(dtype)

    return route


_FINITE_CRPS = _wide("_ranked_probability_score")


def _crps(d: Any, name: str, value: Any) -> Tensor:
    point = real_operands(d, value)[1][0]
    is_finite = point.isfinite()
    finite = (value if isinstance(value, Tensor) else point).masked_fill(~is_finite, 0)
    score = _FINITE_CRPS(d, name, finite)
    score = score if isinstance(value, Tensor) else score.to(d._reference().dtype)
    return torch.where(is_finite, score, point.detach().abs().to(score.dtype))


# A subclass may override the public methods of these names, as one written for torch does.
_OVERRIDABLE: dict[str, Callable[..., Tensor]] = {
    **dict.fromkeys(tails.LIMITS, tails.tail),
    "icdf": tails.quantile,
}
_OVERRIDABLE |= dict.fromkeys(("mean", "variance", "stddev"), lambda d, name: summary(d, f"_{name}"))
_OVERRIDABLE |= dict.fromkeys(
    ("mode", "median", "deterministic_sample"), lambda d, x: support_point(d, f"_{x}")
)
ROUTES = _OVERRIDABLE | {
    **dict.fromkeys(("isf", "isf_of_log", "icdf_of_log"), quantiles.side_quantile),
    **dict.fromkeys(("interval_low", "interval_high"), quantiles.central_end),
    "greatest_isf": quantiles.greatest_isf,
    "quantile_at_logit": quantiles.logit_quantile,
    "log_prob_between": _wide("_log_mass_between", keeps_points=True),
    "log_hazard": _wide("_log_hazard_rate", keeps_points=True),
    "crps": _crps,
    "skewness": _wide("_skewness_and_kurtosis", 0),
    "kurtosis": _wide("_skewness_and_kurtosis", 1),
}


def elementwise(part: Any, method: str, *values: Any) -> Any:
    """An elementwise method of a component, which may have a parameter or an attribute of the same name."""
    if method not in _OVERRIDABLE:
        return part._elementwise(method, *values)
    found = getattr(part, method)
    return found(*values) if values else found
