"""Maps from any finite tensor to a valid parameter, which stay valid where `exp` would overflow or round."""

from __future__ import annotations

import math
from typing import Any

import torch
from torch import Tensor
from torch.distributions import constraints, transform_to

from tensordist._core import ordered_vector
from tensordist._core.support import bounds, innermost, is_real
from tensordist._kernels.clamping import clamp
from tensordist._kernels.open_interval import clamp_strictly


def _exp(free: Tensor) -> Tensor:
    limits = torch.finfo(free.dtype)
    return clamp(free, math.log(limits.tiny), math.log(limits.max) - 1).exp()


def _beyond(anchor: Tensor | float, free: Tensor) -> Tensor:
    """`anchor + exp(free)`, with a gap that rounding cannot close."""
    if not isinstance(anchor, Tensor) and anchor == 0:
        return _exp(free)
    size = anchor.detach().abs() if isinstance(anchor, Tensor) else abs(anchor)
    return anchor + clamp(_exp(free), min=2 * torch.finfo(free.dtype).eps * size)


class Real:
    """The identity. Each map sends the ends of its range, `lower` and `upper`, to -inf and inf."""

    prefix, lower, upper = "", -math.inf, math.inf
    neighbours: tuple[str, ...] = ()

    def ends(self, like: Tensor, data: dict[str, Any]) -> tuple[Any, Any]:
        return self.lower, self.upper

    def constrain(self, free: Tensor, data: dict[str, Any]) -> Tensor:
        """The parameter. `data` holds those of its neighbours that it depends on."""
        return free

    def unconstrain(self, value: Tensor, data: dict[str, Any]) -> Tensor:
        return value


class Above(Real):
    def __init__(self, lower: float) -> None:
        self.prefix, self.lower = "unconstrained_" if lower else "log_", lower

    def constrain(self, free: Tensor, data: dict[str, Any]) -> Tensor:
        return _beyond(self.lower, free)

    def unconstrain(self, value: Tensor, data: dict[str, Any]) -> Tensor:
        return (value - self.lower).log()


class Below(Real):
    def __init__(self, upper: float) -> None:
        self.prefix, self.upper = "unconstrained_", upper

    def constrain(self, free: Tensor, data: dict[str, Any]) -> Tensor:
        return -_beyond(-self.upper, -free)

    def unconstrain(self, value: Tensor, data: dict[str, Any]) -> Tensor:
        return -(self.upper - value).log()


class Between(Real):
    def __init__(self, lower: float, upper: float) -> None:
        self.prefix = "logit_" if (lower, upper) == (0, 1) else "unconstrained_"
        self.lower, self.upper = lower, upper

    def constrain(self, free: Tensor, data: dict[str, Any]) -> Tensor:
        limits = torch.finfo(free.dtype)
        below, above = (abs(end) * limits.eps + limits.tiny for end in (self.lower, self.upper))
        value = self.lower + (self.upper - self.lower) * free.sigmoid()
        return clamp(value, self.lower + below, self.upper - above)

    def unconstrain(self, value: Tensor, data: dict[str, Any]) -> Tensor:
        return (value - self.lower).log() - (self.upper - value).log()


class Bound(Real):
    """A bound, by the log of its distance above (`sign` 1) or below another; free where that is infinite."""

    prefix = "unconstrained_"

    def __init__(self, other: str, sign: int) -> None:
        self.other, self.sign, self.neighbours = other, sign, (other,)

    def _anchor(self, like: Tensor, data: dict[str, Any]) -> Tensor:
        """The nearest of the other bounds that each entry of `like` is broadcast against."""
        anchor: Tensor = self.sign * data[self.other]
        for dim in range(-anchor.ndim, 0):
            if anchor.shape[dim] > 1 and (like.ndim < -dim or like.shape[dim] == 1):
                anchor = anchor.amax(dim, keepdim=True)
        return anchor.reshape(anchor.shape[max(anchor.ndim - like.ndim, 0) :])

    def ends(self, like: Tensor, data: dict[str, Any]) -> tuple[Any, Any]:
        anchor = self.sign * self._anchor(like, data)
        return (anchor, math.inf) if self.sign > 0 else (-math.inf, anchor)

    def constrain(self, free: Tensor, data: dict[str, Any]) -> Tensor:
        anchor, free = self._anchor(free, data), self.sign * free
        finite = anchor.isfinite()
        return self.sign * torch.where(finite, _beyond(torch.where(finite, anchor, 0.0), free), free)

    def unconstrain(self, value: Tensor, data: dict[str, Any]) -> Tensor:
        anchor, value = self._anchor(value, data), self.sign * value
        return self.sign * torch.where(anchor.isfinite(), (value - anchor).log(), value)


class Enclosed(Bound):
    """A parameter below another, by the logit of its place above a third, or above a number."""

    def __init__(self, floor: str | float, ceiling: str) -> None:
        super().__init__(ceiling, -1)
        self.floor, self.neighbours = floor, (floor, ceiling) if isinstance(floor, str) else (ceiling,)

    def ends(self, like: Tensor, data: dict[str, Any]) -> tuple[Any, Any]:
        floor = Bound(self.floor, 1)._anchor(like, data) if isinstance(self.floor, str) else self.floor
        return floor, -self._anchor(like, data)

    def constrain(self, free: Tensor, data: dict[str, Any]) -> Tensor:
        floor, ceiling = self.ends(free, data)
        return clamp_strictly(floor + (ceiling - floor) * free.sigmoid(), floor, ceiling)

    def unconstrain(self, value: Tensor, data: dict[str, Any]) -> Tensor:
        floor, ceiling = self.ends(value, data)
        return (value - floor).log() - (ceiling - value).log()  # type: ignore[no-any-return]


class Cholesky(Real):
    """A lower triangle whose diagonal is held as its log."""

    prefix = "unconstrained_"

    def constrain(self, free: Tensor, data: dict[str, Any]) -> Tensor:
        return free.tril(-1) + _exp(free.diagonal(dim1=-2, dim2=-1)).diag_embed()

    def unconstrain(self, value: Tensor, data: dict[str, Any]) -> Tensor:
        return value.tril(-1) + value.diagonal(dim1=-2, dim2=-1).log().diag_embed()


class Rising(Real):
    """A vector, by its first entry and the logs of its steps."""

    prefix = "unconstrained_"

    def constrain(self, free: Tensor, data: dict[str, Any]) -> Tensor:
        largest = math.log(torch.finfo(free.dtype).max / (4 * max(free.shape[-1], 1)))
        entries = [free[..., :1]]
        for step in free.unbind(-1)[1:]:
            entries.append(_beyond(entries[-1], clamp(step.unsqueeze(-1), max=largest)))
        return torch.cat(entries, -1)

    def unconstrain(self, value: Tensor, data: dict[str, Any]) -> Tensor:
        return transform_to(ordered_vector).inv(value)  # type: ignore[no-any-return]


class Registered(Real):
    """torch's `transform_to`, for the other constraints that a user's family may have."""

    prefix = "unconstrained_"

    def __init__(self, constraint: constraints.Constraint) -> None:
        transform_to(constraint)  # It raises NotImplementedError for one that torch cannot map onto.
        self.constraint = constraint

    def constrain(self, free: Tensor, data: dict[str, Any]) -> Tensor:
        return transform_to(self.constraint)(free)  # type: ignore[no-any-return]

    def unconstrain(self, value: Tensor, data: dict[str, Any]) -> Tensor:
        return transform_to(self.constraint).inv(value)  # type: ignore[no-any-return]


def map_onto(constraint: Any) -> Real:
    """The map for a continuous constraint that depends on no other parameter."""
    inner = innermost(constraint)
    if is_real(inner):
        return Real()
    if isinstance(inner, type(ordered_vector)):
        return Rising()
    if isinstance(inner, type(constraints.lower_cholesky)):
        return Cholesky()
    lower, upper = bounds(inner)
    if isinstance(lower, Tensor) or isinstance(upper, Tensor) or (lower, upper) == (-math.inf, math.inf):
        return Registered(constraint)
    if upper == math.inf:
        return Above(lower)
    return Below(upper) if lower == -math.inf else Between(lower, upper)
