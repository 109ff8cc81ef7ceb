"""Fixed quadrature rules on the unit interval, in the dtype and on the device of a given tensor."""

import functools
import math
import operator

import numpy as np
import torch
from torch import Tensor

from tensordist._kernels.devices import constant_table


def gauss_legendre(order: int, like: Tensor) -> tuple[Tensor, Tensor]:
    """Return the nodes and weights on (0, 1) that are exact below degree `2 * order`.

    The tensors are shared between calls, so do not write to them.

    >>> nodes, weights = gauss_legendre(2, torch.zeros(()))
    >>> (weights * nodes**3).sum()
    tensor(0.2500)
    """
    nodes, weights = _legendre_table(operator.index(order))  # The compiler needs a concrete int.
    return constant_table(nodes, like), constant_table(weights, like)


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


@functools.cache
def _legendre_numbers(order: int) -> tuple[tuple[float, ...], tuple[float, ...]]:
    nodes, weights = np.polynomial.legendre.leggauss(order)
    return tuple(((nodes + 1) / 2).tolist()), tuple((weights / 2).tolist())


def _legendre_table(order: int) -> tuple[tuple[float, ...], tuple[float, ...]]:
    return _legendre_numbers(order)


# This is all that torch.compiler.assume_constant_result does, less importing the compiler. It would look
# inside a function that is itself cached.
_legendre_table._dynamo_marked_constant = True  # type: ignore[attr-defined]
