"""Distribution functions and quantiles. The ends of the support are dealt with here, for every family."""

from __future__ import annotations

import math
from typing import Any, ClassVar

import torch
from torch import Tensor

from tensordist._core.evaluation import Evaluation
from tensordist._core.support import bounds, interior_point
from tensordist._kernels.elementary import log1mexp, log_of_tail, safe_log


class Cumulative(Evaluation):
    """These act on each element: `event_dims` does not reduce them, so `icdf(cdf(x))` is always `x`."""

    __slots__ = ()

    # True when the formulas themselves are right at and past the ends of the support.
    _cdf_covers_ends: ClassVar[bool] = False

    def cdf(self, value: Any) -> Tensor:
        """P(X <= value), for any value, in the support or not."""
        return self._tail("_cdf", value, 0.0, 1.0)

    def survival(self, value: Any) -> Tensor:
        """P(X > value), with all its digits where `1 - cdf` has none."""
        return self._tail("_survival", value, 1.0, 0.0)

    def log_cdf(self, value: Any) -> Tensor:
        """The log of `cdf`, finite long after that underflows."""
        return self._tail("_log_cdf", value, -math.inf, 0.0)

    def log_survival(self, value: Any) -> Tensor:
        """The log of `survival`, finite long after that underflows."""
        return self._tail("_log_survival", value, 0.0, -math.inf)

    def icdf(self, value: Any) -> Tensor:
        """The least x with `cdf(x) >= value`. 0 and 1 give the ends of the support."""
        working, level, dtype = self._operands(value)
        if self._validates(level) and not ((level >= 0) & (level <= 1)).all():
            raise ValueError(f"{type(self).__name__}.icdf takes probabilities from 0 to 1, got {value}")
        if self._cdf_covers_ends:
            return working._icdf(level).to(dtype)
        inside = (level > 0) & (level < 1)
        quantile = working._icdf(torch.where(inside, level, 0.5))
        lower, upper = bounds(working._support)
        end = torch.where(
            level == 0, lower, torch.where(level == 1, upper, torch.full_like(quantile, math.nan))
        )
        return torch.where(inside, quantile, end).to(dtype)

    @property
    def median(self) -> Tensor:
        return self._point("_median")

    def _tail(self, formula: str, value: Any, below: float, above: float) -> Tensor:
        working, point, dtype = self._operands(value)
        support = working._support
        if self._cdf_covers_ends or support is None or support.event_dim:
            return getattr(working, formula)(point).to(dtype)  # type: ignore[no-any-return]
        lower, upper = bounds(support)
        if support.is_discrete:
            point = point.floor()
        is_below, is_above = point < lower if support.is_discrete else point <= lower, point >= upper
        inner = torch.where(is_below | is_above, interior_point(support, point), point)
        result = getattr(working, formula)(inner)
        return torch.where(is_below, below, torch.where(is_above, above, result)).to(dtype)

    def _defines(self, formula: str) -> bool:
        return getattr(type(self), formula) is not getattr(Cumulative, formula)

    # A family writes the forms that it can get right in the tails, and the rest follow from them.

    def _cdf(self, value: Tensor) -> Tensor:
        if self._defines("_log_cdf"):
            return self._log_cdf(value).exp()
        if self._defines("_log_survival"):
            return -torch.expm1(self._log_survival(value))
        raise self._lacks("cdf", "the share of samples at or below the value")

    def _survival(self, value: Tensor) -> Tensor:
        if self._defines("_log_survival"):
            return self._log_survival(value).exp()
        if self._defines("_log_cdf"):
            return -torch.expm1(self._log_cdf(value))
        return 1 - self._cdf(value)

    def _log_cdf(self, value: Tensor) -> Tensor:
        if self._defines("_log_survival") and not self._defines("_cdf"):
            return log1mexp(self._log_survival(value))
        if self._defines("_survival") or self._defines("_log_survival"):
            return log_of_tail(self._cdf(value), self._survival(value))
        return safe_log(self._cdf(value))

    def _log_survival(self, value: Tensor) -> Tensor:
        if self._defines("_log_cdf") and not self._defines("_survival"):
            return log1mexp(self._log_cdf(value))
        return log_of_tail(self._survival(value), self._cdf(value))

    def _icdf(self, value: Tensor) -> Tensor:
        raise self._lacks("quantile function", "torch.quantile of samples")

    def _median(self) -> Tensor:
        return self._icdf(self._reference().new_full((), 0.5).expand(self._full_shape))
