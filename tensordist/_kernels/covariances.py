"""Structures of covariance matrix, with the same few questions answered by each at its own cost.

Each is `factor @ factor.mT + diag(variances)`, where one of the two may be None. `distance(rows)` is the
sum of the squared Mahalanobis lengths of rows of shape (..., k, n).
"""

import torch
from torch import Tensor
from torch.nn.functional import pad

from tensordist._kernels.clamping import clamp
from tensordist._kernels.linalg import (
    cholesky,
    diagonal,
    identity_like,
    invert_tril,
    multiply_rows,
    solve_rows,
    sum_of_squares,
)
from tensordist._kernels.row_chunks import may_occur

_DWARFS = 1e4


def _log_diagonal(matrix: Tensor) -> Tensor:
    return diagonal(matrix).contiguous().log()  # The log of a strided tensor is not vectorised.


class Dense:
    def __init__(self, tril: Tensor) -> None:
        self.factor, self.variances = tril, None

    def half_log_det(self) -> Tensor:
        return _log_diagonal(self.factor).sum(-1)

    def distance(self, rows: Tensor) -> Tensor:
        return sum_of_squares(solve_rows(self.factor, rows))

    def precisions(self) -> Tensor:
        return invert_tril(self.factor).square().sum(-2)

    def correlate(self, rows: Tensor) -> Tensor:
        return multiply_rows(self.factor, rows)


class Precision:
    def __init__(self, inverse_tril: Tensor) -> None:
        self.inverse_factor, self.variances = inverse_tril, None

    @property
    def factor(self) -> Tensor:
        return invert_tril(self.inverse_factor)

    def half_log_det(self) -> Tensor:
        return -_log_diagonal(self.inverse_factor).sum(-1)

    def distance(self, rows: Tensor) -> Tensor:
        return sum_of_squares(multiply_rows(self.inverse_factor, rows))

    def precisions(self) -> Tensor:
        return self.inverse_factor.square().sum(-2)

    def correlate(self, rows: Tensor) -> Tensor:
        return solve_rows(self.inverse_factor, rows)


class Diagonal:
    def __init__(self, scale: Tensor) -> None:
        self.factor, self.variances, self.scale = None, scale.square(), scale

    def half_log_det(self) -> Tensor:
        return self.scale.log().sum(-1)

    def distance(self, rows: Tensor) -> Tensor:
        return sum_of_squares(rows / self.scale.unsqueeze(-2))

    def precisions(self) -> Tensor:
        return self.variances.reciprocal()


class LowRank:
    """With A = factor / sqrt(variances), a distance is what the columns of [A; I] leave unexplained.

    Woodbury's identity gives it as a difference, which loses its digits when the variances are small. Float32
    rows borrow those of float64, and float64 rows sum the squares of the residual instead.

    A few rows of A that dwarf the rest would swamp them in `A.mT @ A`, though the covariance itself is harmless.
    Their variances are raised, and taken back by a second update, which adds `_extra.mT @ _extra` to the precision.
    """

    def __init__(self, factor: Tensor, variances: Tensor) -> None:
        self.factor, self.variances = factor, variances
        self._raised, self._extra, self._half_log_shrinkage = variances, None, None
        squares = factor.detach().square().sum(-1)
        if not may_occur(squares > _DWARFS * variances):
            self._factorise()
            return
        rank = min(factor.shape[-2:])
        ratios, order = pad(squares / variances.detach(), (0, 1)).topk(rank + 1)
        is_highest = order[..., :rank, None] == torch.arange(squares.shape[-1], device=order.device)
        floors = (squares / (_DWARFS * clamp(ratios[..., rank:], min=1))).nan_to_num(0.0, 0.0)
        lifts = clamp(floors - variances.detach(), min=0) * is_highest.any(-2)
        self._raised = variances + lifts
        self._factorise()
        lifts = (self._raised.double() - variances.double()).detach()
        residual, weights = self._residual(is_highest * (lifts.sqrt() * self._inverse_scale).unsqueeze(-2))
        overlap = residual @ residual.mT + weights @ weights.mT
        tril = cholesky(identity_like(overlap) - overlap)
        self._half_log_shrinkage = _log_diagonal(tril).sum(-1)
        self._extra = invert_tril(tril) @ residual * self._inverse_scale.unsqueeze(-2)

    def _factorise(self) -> None:
        # In float32, I + A.mT @ A loses its I, and is singular if the factor's columns are dependent.
        self._inverse_scale = self._raised.rsqrt()
        self._scaled = (self.factor * self._inverse_scale.unsqueeze(-1)).double()
        gram = self._scaled.mT @ self._scaled
        self._capacitance_tril = cholesky(gram + identity_like(gram))

    def half_log_det(self) -> Tensor:
        of_updates = _log_diagonal(self._capacitance_tril).sum(-1)
        if self._half_log_shrinkage is not None:
            of_updates = of_updates + self._half_log_shrinkage
        return torch.add(of_updates.to(self.factor.dtype), self._raised.log().sum(-1), alpha=0.5)

    def _basis(self) -> tuple[Tensor, Tensor]:
        """The upper and lower blocks of an orthonormal basis for the columns of [A; I], in float64."""
        lower = invert_tril(self._capacitance_tril).mT
        return self._scaled @ lower, lower

    def distance(self, rows: Tensor) -> Tensor:
        scaled = (rows * self._inverse_scale.unsqueeze(-2)).double()
        if rows.dtype is torch.float32:
            explained = solve_rows(self._capacitance_tril, multiply_rows(self._scaled.mT, scaled))
            distance = sum_of_squares(scaled) - sum_of_squares(explained)
        else:
            distance = self._unexplained(scaled).sum(-1)
        if self._extra is not None:
            distance = distance + sum_of_squares(multiply_rows(self._extra, rows.double()))
        return distance.to(rows.dtype)

    def _residual(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        """The upper and lower blocks of what is left of [rows; 0]."""
        upper, lower = self._basis()
        weights = multiply_rows(upper.mT, rows)
        return rows - multiply_rows(upper, weights), multiply_rows(lower, weights)

    def _unexplained(self, rows: Tensor) -> Tensor:
        upper, lower = self._residual(rows)
        return upper.square().sum(-1) + lower.square().sum(-1)

    def precisions(self) -> Tensor:
        leverages = self._basis()[0].square().sum(-1)
        # They sum to less than the rank, so no more than that many are too near 1 to subtract from it.
        highest = leverages.topk(min(self.factor.shape[-2:])).indices
        axes = highest.unsqueeze(-1) == torch.arange(leverages.shape[-1], device=highest.device)
        precisions = (1 - leverages).scatter(-1, highest, self._unexplained(axes.double())) / self._raised
        return precisions if self._extra is None else precisions + self._extra.square().sum(-2)

    def precision_matrix(self) -> Tensor:
        explained = self._basis()[0] * self._inverse_scale.unsqueeze(-1)
        matrix = -explained @ explained.mT
        if self._extra is not None:
            matrix = matrix + self._extra.mT @ self._extra
        return matrix.diagonal_scatter(self.precisions(), 0, -2, -1)


Covariance = Dense | Precision | Diagonal | LowRank
