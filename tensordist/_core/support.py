"""Questions about constraints: what meets them, where they end, and a point inside."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.distributions import biject_to, constraints, transform_to

from tensordist._core.constraints import sphere
from tensordist._kernels.checks import INTERVALS
from tensordist._kernels.precision import HALF

# With validation off, a value may miss an equation of its support by this, as after smoothing or a finite difference.
NEAR_MISS = 5e-3
_MATRICES = ("_LowerCholesky", "_CorrCholesky", "_PositiveDefinite", "_PositiveSemidefinite")


class _Finite(type(constraints.real)):  # type: ignore[misc]
    def check(self, value: Tensor) -> Tensor:
        return value.isfinite()


finite = _Finite()
INTERVALS[_Finite] = lambda _: (-math.inf, math.inf, False, False, False)


class IntervalWithAtoms(constraints.interval):
    """The support of a distribution that has a density on an interval, and masses at some points of it.

    `log_prob` is a log mass at each of the `atoms`, which are numbers or tensors, and a log density elsewhere.
    A row that lacks one of the atoms has an infinite number in its place.

    >>> tensordist.ClampedNormal(0.0, 1.0).support.atoms
    (tensor(-1.), tensor(1.))
    """

    def __init__(
        self, lower_bound: Tensor | float, upper_bound: Tensor | float, atoms: Sequence[Any]
    ) -> None:
        super().__init__(lower_bound, upper_bound)  # type: ignore[no-untyped-call]
        self.atoms = tuple(atoms)


for _registry in (biject_to, transform_to):
    _registry.register(IntervalWithAtoms, lambda x, onto=_registry: onto(constraints.interval(*bounds(x))))


def atoms_of(constraint: Any) -> tuple[Any, ...]:
    return getattr(constraint, "atoms", ())


def is_atom(constraint: Any, value: Tensor) -> Tensor:
    """Where a value of the support has a mass, and not a density."""
    found = (torch.ones_like if constraint.is_discrete else torch.zeros_like)(value, dtype=torch.bool)
    for atom in atoms_of(constraint):
        found = found | (value == atom)
    return found


def innermost(constraint: Any) -> Any:
    while isinstance(constraint, constraints.independent):
        constraint = constraint.base_constraint
    return constraint


def is_real(constraint: Any) -> bool:
    return isinstance(constraint, type(constraints.real))


def is_interval(constraint: Any) -> bool:
    is_bounded = hasattr(constraint, "lower_bound") or hasattr(constraint, "upper_bound")
    return is_real(constraint) or (is_bounded and not constraint.is_discrete)


def is_integer_range(constraint: Any) -> bool:
    kinds = (constraints.integer_interval, type(constraints.nonnegative_integer), type(constraints.boolean))
    return type(constraint) in kinds


def _gap_to_simplex(value: Tensor) -> tuple[Tensor, float]:
    """How far a sum is from 1, and how far it may be. torch allows 1e-6, which half precision cannot meet."""
    summing_error = 2 * torch.finfo(torch.float32).eps * math.sqrt(value.shape[-1])
    total = value.sum(-1, dtype=torch.float32) if value.dtype in HALF else value.sum(-1)
    return total.sub_(1).abs_(), max(1e-6, summing_error, 2 * torch.finfo(value.dtype).eps)


def is_off_simplex(value: Tensor) -> Tensor:
    """By more than a `NEAR_MISS`. False at NaN, so that a fault upstream shows in a log-probability."""
    gap, slack = _gap_to_simplex(value.detach())
    return (gap >= slack + NEAR_MISS) | (value.amin(-1) < 0)


def satisfies(constraint: Any, value: Tensor, miss: float = 0.0) -> Tensor:
    """`constraint.check(value)`, allowing for the rounding of the value's dtype, and sums that `miss` 1."""
    if isinstance(constraint, constraints.independent):
        dims, inner = constraint.reinterpreted_batch_ndims, satisfies(constraint.base_constraint, value, miss)
        return inner.flatten(-dims).all(-1) if dims else inner
    if isinstance(constraint, type(constraints.simplex)) and value.is_floating_point():
        gap, slack = _gap_to_simplex(value.detach())
        return (value >= 0).all(-1) & (gap < slack + miss)
    if value.dtype in HALF and type(constraint).__name__.startswith("_Positive"):
        value = value.float()
    rows = value.shape[: value.ndim - constraint.event_dim]
    if constraint.event_dim and 0 in rows:  # torch's checks of matrices crash on an empty batch.
        return value.new_ones(rows, dtype=torch.bool)
    if isinstance(constraint, type(constraints.corr_cholesky)) and value.is_floating_point():
        # Importing Pyro replaces torch's check with one that allows 1e-4 whatever the dtype.
        slack = 10 * torch.finfo(value.dtype).eps * value.shape[-1] + miss
        unit_rows = (torch.linalg.vector_norm(value.detach(), dim=-1) - 1).abs() <= slack
        return constraints.lower_cholesky.check(value) & unit_rows.all(-1)  # type: ignore[no-any-return]
    return constraint.check(value)  # type: ignore[no-any-return]


def widened(constraint: Any, value: Tensor, dtype: torch.dtype) -> Tensor:
    """`value` in a wider dtype, still in the support if it was within the rounding of its own."""
    constraint, wide = innermost(constraint), value.to(dtype)
    plain = wide.detach()
    if isinstance(constraint, type(constraints.simplex)):
        return wide / torch.where(satisfies(constraint, value), plain.sum(-1), 1.0).unsqueeze(-1)
    if constraint is sphere:
        lengths = torch.linalg.vector_norm(plain, dim=-1)
        return wide / torch.where(sphere.check(value), lengths, 1.0).unsqueeze(-1)
    if isinstance(constraint, type(constraints.corr_cholesky)):
        lengths = torch.linalg.vector_norm(plain, dim=-1, keepdim=True)
        return wide / torch.where(satisfies(constraint, value)[..., None, None], lengths, 1.0)
    if isinstance(constraint, type(constraints.one_hot)):
        error = plain - plain.round()
        return wide - error * (error.abs() < 4 * torch.finfo(value.dtype).eps)
    return wide


def bounds(constraint: Any) -> tuple[Any, Any]:
    """The ends of a scalar support, as numbers or tensors."""
    if isinstance(constraint, type(constraints.boolean)):
        return 0, 1
    return getattr(constraint, "lower_bound", -math.inf), getattr(constraint, "upper_bound", math.inf)


def interior_point(constraint: Any, like: Tensor) -> Any:
    """A number or tensor in the support. Formulas see it in place of values outside, so no NaN arises."""
    constraint = innermost(constraint)
    name = type(constraint).__name__
    if name in _MATRICES:
        return torch.eye(like.shape[-1], dtype=like.dtype, device=like.device)
    if name == "_Simplex":
        return 1 / like.shape[-1]
    if name in ("_OrderedVector", "Rankings"):
        return torch.arange(like.shape[-1], dtype=like.dtype, device=like.device)
    if name in ("_OneHot", "_Sphere"):
        return (torch.arange(like.shape[-1], device=like.device) == 0).to(like.dtype)
    lower, upper = (end.detach() if isinstance(end, Tensor) else end for end in bounds(constraint))
    if constraint.is_discrete:
        return lower if isinstance(lower, Tensor) or math.isfinite(lower) else 0
    if not isinstance(lower, Tensor) and not isinstance(upper, Tensor):
        if math.isinf(lower):
            return 0.0 if math.isinf(upper) else upper - 1 - abs(upper)
        return lower + 1 + abs(lower) if math.isinf(upper) else lower / 2 + upper / 2
    above = lower + 1 + abs(lower)
    if not isinstance(upper, Tensor) and math.isinf(upper):
        return above
    middle, below = lower / 2 + upper / 2, upper - 1 - abs(upper)
    one_sided = torch.where(middle > 0, above, below)
    return torch.where(middle.isinf(), one_sided, middle.nan_to_num(0.0))
