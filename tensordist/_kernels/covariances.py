"""Structures of covariance matrix, with the same few questions answered by each at its own cost.

Each is `factor @ factor.mT + diag(variances)`, where one of the two may be None. `distance(rows)` is the
sum of the squared Mahalanobis lengths of rows of shape (..., k, n).
"""

import torch
from torch import Tensor

from tensordist._kernels.linalg import (
    cholesky,
    diagonal,
    identity_like,
    invert_tril,
    multiply_rows,
    solve_rows,
    sum_of_squares,
)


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
    """

    def __init__(self, factor: Tensor, variances: Tensor) -> None:
        self.factor, self.variances = factor, variances
        # In float32, I + A.mT @ A loses its I, and is singular if the factor's columns are dependent.
        self._inverse_scale = variances.rsqrt()
        self._scaled = (factor * self._inverse_scale.unsqueeze(-1)).double()
        gram = self._scaled.mT @ self._scaled
        self._capacitance_tril = cholesky(gram + identity_like(gram))

    def half_log_det(self) -> Tensor:
        of_capacitance = _log_diagonal(self._capacitance_tril).sum(-1).to(self.factor.dtype)
        return torch.add(of_capacitance, self.variances.log().sum(-1), alpha=0.5)

    def basis(self) -> tuple[Tensor, Tensor]:
        """The upper and lower blocks of an orthonormal basis for the columns of [A; I], in float64."""
        lower = invert_tril(self._capacitance_tril).mT
        return self._scaled @ lower, lower

    def distance(self, rows: Tensor) -> Tensor:
        rows = rows * self._inverse_scale.unsqueeze(-2)
        if rows.dtype is torch.float32:
            rows = rows.double()
            explained = solve_rows(self._capacitance_tril, multiply_rows(self._scaled.mT, rows))
            return (sum_of_squares(rows) - sum_of_squares(explained)).float()
        return self._unexplained(rows).sum(-1)

    def _unexplained(self, rows: Tensor) -> Tensor:
        upper, lower = self.basis()
        weights = multiply_rows(upper.mT, rows)
        residual = rows - multiply_rows(upper, weights)
        return residual.square().sum(-1) + multiply_rows(lower, weights).square().sum(-1)

    def precisions(self) -> Tensor:
        leverages = self.basis()[0].square().sum(-1)
        # They sum to less than the rank, so no more than that many are too near 1 to subtract from it.
        highest = leverages.topk(min(self.factor.shape[-2:])).indices
        axes = highest.unsqueeze(-1) == torch.arange(leverages.shape[-1], device=highest.device)
        return (1 - leverages).scatter(-1, highest, self._unexplained(axes.double())) / self.variances


Covariance = Dense | Precision | Diagonal | LowRank
