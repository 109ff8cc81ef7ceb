"""Fixed quadrature rules on the unit interval, in the dtype and on the device of a given tensor."""

import functools
import math
import operator

import numpy as np
import torch
from torch import Tensor


def gauss_legendre(order: int, like: Tensor) -> tuple[Tensor, Tensor]:
    """Return the nodes and weights on (0, 1) that are exact below degree `2 * order`.

    The tensors are shared between calls, so do not write to them.

    >>> nodes, weights = gauss_legendre(2, torch.zeros(()))
    >>> (weights * nodes**3).sum()
    tensor(0.2500)
    """
    # The cache saves a copy to the device on each call, but must never hold a tracer's tensors.
    if torch.compiler.is_compiling() or type(like) is not Tensor:
        return _legendre_tensors(order, like.dtype, like.device)
    return _cached_legendre_tensors(order, like.dtype, like.device)


def tanh_sinh(order: int, like: Tensor, reach: float = 3.2) -> tuple[Tensor, Tensor, Tensor]:
    """Return `order` nodes on (0, 1), their distances to 1, and weights, for integrands singular at an end.

    Nodes near 1 round to 1, so use their distances to 1 there. The outermost nodes are
    `exp(-π sinh(reach))` from the ends: 2e-17 by default. Keep `reach` below 4 in float32 and 6 in float64.

    >>> nodes, complements, weights = tanh_sinh(33, torch.zeros(()))
    >>> (weights * complements.log()).sum()
    tensor(-1.0000)
    """
    steps = torch.linspace(-reach, reach, order, dtype=like.dtype, device=like.device)
    log_odds = math.pi * steps.sinh()
    nodes, complements = log_odds.sigmoid(), (-log_odds).sigmoid()
    return nodes, complements, nodes * complements * steps.cosh() * (2 * math.pi * reach / (order - 1))


def _legendre_table(order: int) -> tuple[tuple[float, ...], tuple[float, ...]]:
    nodes, weights = np.polynomial.legendre.leggauss(order)
    return tuple(((nodes + 1) / 2).tolist()), tuple((weights / 2).tolist())


# This is all that torch.compiler.assume_constant_result does, less importing the compiler.
_legendre_table._dynamo_marked_constant = True  # type: ignore[attr-defined]


def _legendre_tensors(order: int, dtype: torch.dtype, device: torch.device) -> tuple[Tensor, Tensor]:
    nodes, weights = _legendre_table(operator.index(order))  # The compiler needs a concrete int.
    return torch.tensor(nodes, dtype=dtype, device=device), torch.tensor(weights, dtype=dtype, device=device)


@functools.cache
def _cached_legendre_tensors(order: int, dtype: torch.dtype, device: torch.device) -> tuple[Tensor, Tensor]:
    # A tensor made under `torch.func` belongs to that one call.
    with torch.inference_mode(False), torch._C._DisableFuncTorch():
        return _legendre_tensors(order, dtype, device)
