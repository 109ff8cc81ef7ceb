"""Linear algebra that reads nothing on the host, and copies no matrix for the rows that share it."""

import math
from collections.abc import Callable
from typing import Any, cast

import torch
from torch import Tensor

from containers import in_forward_mode, is_traced, needs_gradient, unbroadcast
from tensordist._kernels.precision import matmul


def diagonal(matrix: Tensor) -> Tensor:
    return matrix.diagonal(0, -2, -1)


def identity_like(matrix: Tensor) -> Tensor:
    return torch.eye(matrix.shape[-1], dtype=matrix.dtype, device=matrix.device)


def _factor_or_nan(matrix: Tensor) -> Tensor:
    tril, failure = torch.linalg.cholesky_ex(matrix)
    if needs_gradient(tril):
        return cast(Tensor, tril.masked_fill(failure.bool()[..., None, None], math.nan))
    diagonal(tril).masked_fill_(failure.bool().unsqueeze(-1), math.nan)
    return cast(Tensor, tril)


class _SharedCholesky(torch.autograd.Function):
    """One factorisation of a broadcast matrix, whose rows each get their own gradient."""

    @staticmethod
    def forward(ctx: Any, matrix: Tensor, from_last: bool) -> Tensor:
        tril = cholesky(unbroadcast(matrix.detach(), 2), from_last).expand(matrix.shape)
        ctx.from_last = from_last
        ctx.save_for_backward(tril)
        return tril

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        (tril,) = ctx.saved_tensors
        inner = matmul(tril.mT, gradient).tril()
        inner = (inner + inner.tril(-1).mT) / 2
        inverse = invert_tril(tril)
        outer = matmul(matmul(inverse.mT, inner), inverse)
        return outer.flip(-2, -1) if ctx.from_last else outer, None


def cholesky(matrix: Tensor, from_last: bool = False) -> Tensor:
    """The lower factor, with a NaN diagonal if there is none. `from_last` reverses the coordinates."""
    if (
        not (is_traced() or in_forward_mode())
        and matrix.requires_grad
        and torch.is_grad_enabled()
        and unbroadcast(matrix, 2) is not matrix
    ):
        return cast(Tensor, _SharedCholesky.apply(matrix, from_last))  # type: ignore[no-untyped-call]
    return _factor_or_nan(matrix.flip(-2, -1) if from_last else matrix)


def invert_tril(tril: Tensor) -> Tensor:
    return cast(Tensor, torch.linalg.solve_triangular(tril, identity_like(tril), upper=False))


def _on_rows(operation: Callable[[Tensor, Tensor], Tensor], matrix: Tensor, rows: Tensor) -> Tensor:
    """`operation(matrix, rows)` for rows of shape (..., k, n), with all that share a matrix in one block."""
    if matrix.shape[:-2] == rows.shape[:-2]:
        return operation(matrix, rows)
    rows = rows[(None,) * (matrix.ndim - rows.ndim)] if rows.ndim < matrix.ndim else rows
    if math.prod(matrix.shape[:-2]) == 1:
        result = operation(matrix.reshape(matrix.shape[-2:]), rows.flatten(0, -2))
        return result.reshape(rows.shape[:-1] + result.shape[-1:])
    sizes = (1,) * (rows.ndim - matrix.ndim) + tuple(matrix.shape[:-2])
    shared = [axis for axis, size in enumerate(sizes) if size == 1]
    kept = [size for size in sizes if size != 1]
    places = list(range(len(kept), len(sizes)))
    rows = rows.movedim(shared, places)
    result = operation(matrix.reshape(*kept, *matrix.shape[-2:]), rows.flatten(len(kept), -2))
    return torch.unflatten(result, -2, rows.shape[len(kept) : -1]).movedim(places, shared)


def _product(matrix: Tensor, rows: Tensor) -> Tensor:
    return matmul(rows, matrix.mT)


def _solution(tril: Tensor, rows: Tensor) -> Tensor:
    return cast(Tensor, torch.linalg.solve_triangular(tril, rows.mT, upper=False).mT)


def multiply_rows(matrix: Tensor, rows: Tensor) -> Tensor:
    """`matrix @ v` for each row v."""
    return _on_rows(_product, matrix, rows)


def solve_rows(tril: Tensor, rows: Tensor) -> Tensor:
    """`inverse(tril) @ v` for each row v."""
    return _on_rows(_solution, tril, rows)


def sum_of_squares(matrix: Tensor) -> Tensor:
    return (matrix * matrix).sum((-2, -1))


def factor_if_definite(matrix: Tensor, miss: float) -> tuple[Tensor, Tensor]:
    """Whether a matrix is positive definite, and its factor, which is I where it is not.

    It may `miss` symmetry by that share of its scale. Both triangles count, as they do in the factor's gradient.
    """
    skew = matrix.mT - matrix
    matrix = torch.add(matrix, skew, alpha=0.5)
    tril, failure = torch.linalg.cholesky_ex(matrix.detach())
    scales = diagonal(matrix.detach()).sqrt()
    is_symmetric = (skew.detach().abs() <= miss * scales.unsqueeze(-1) * scales.unsqueeze(-2) + 1e-6).flatten(
        -2
    )
    inside = is_symmetric.all(-1) & (failure == 0)
    if needs_gradient(matrix):  # A failed factorisation would send NaN backwards.
        return inside, cholesky(torch.where(inside[..., None, None], matrix, identity_like(matrix)))
    return inside, torch.where(inside[..., None, None], tril, identity_like(matrix))


def keep_definite(matrix: Tensor) -> Tensor:
    """Add a few units in the last place to the diagonal of a product that rounding may have made singular."""
    size, own = matrix.shape[-1], torch.finfo(matrix.dtype)
    plain = matrix.detach().to(torch.promote_types(matrix.dtype, torch.float32))
    variances = diagonal(plain)
    margin = variances * (size * torch.finfo(plain.dtype).eps) + torch.finfo(plain.dtype).tiny
    failure = torch.linalg.cholesky_ex(plain - margin.diag_embed()).info
    boost = (variances * ((size + 2) * own.eps) + own.tiny) * failure.bool().unsqueeze(-1)
    return matrix + torch.diag_embed(boost.to(matrix.dtype))
