"""Bounded memory for functions that spread each row of a distribution over many points."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from containers import Node, is_free_to_read, is_traced
from tensordist._kernels.chunked import chunk_size
from tensordist._kernels.precision import first_tensor

_POINTS_AT_ONCE = 2**18


def in_row_chunks(function: Callable[..., Tensor], points: int, *arguments: Any) -> Tensor:
    """`function(*arguments)`, for tensors and containers whose shapes broadcast, a few rows at a time.

    Each row costs about `points` numbers. The result may have dimensions of its own in front of the rows'.
    The backward pass computes each chunk again, and reaches the weights of a shared module too.
    """
    if is_traced():
        return function(*arguments)
    shape = torch.broadcast_shapes(*(argument.shape for argument in arguments))
    rows = max(1, chunk_size(first_tensor(arguments).device, _POINTS_AT_ONCE) // max(1, points))
    if shape.numel() <= rows:
        return function(*arguments)
    try:
        pieces = [argument.expand(shape).reshape(-1).split(rows) for argument in arguments]
    except TypeError:  # It holds an object whose rows cannot be told apart.
        return function(*arguments)
    results = [_recomputed(function, chunk) for chunk in zip(*pieces, strict=True)]
    return torch.cat(results, -1).unflatten(-1, shape)  # type: ignore[no-any-return]


def _recomputed(function: Callable[..., Tensor], chunk: tuple[Any, ...]) -> Tensor:
    if not torch.is_grad_enabled():
        return function(*chunk)
    from torch.utils.checkpoint import checkpoint  # On torch 2.6 it loads SymPy, which is slow.

    # Autograd notices an edit before the backward pass only in the tensors that `checkpoint` is given.
    nodes = [node for argument in chunk if isinstance(argument, Node) for node in argument._nodes()]
    held = [x for node in nodes for x in node._held() if x.is_floating_point()]
    inputs = (*chunk, *held, *(leaf for node in nodes for leaf in node._data.values()))
    watched = [x for x in inputs if isinstance(x, Tensor) and not x.is_inference()]
    return checkpoint(lambda *_: function(*chunk), *watched, use_reentrant=False, preserve_rng_state=False)  # type: ignore[no-any-return]


def may_occur(condition: Tensor) -> bool:
    """False if `condition` is seen to hold nowhere, so that a slow branch can be left out.

    Only on the CPU is it free to look.
    """
    return not is_free_to_read(condition) or bool(condition.any())


def is_seen(condition: Tensor) -> bool:
    """True if `condition` is seen to hold somewhere. For a rare branch that is too slow to take unasked."""
    return is_free_to_read(condition) and bool(condition.any())
