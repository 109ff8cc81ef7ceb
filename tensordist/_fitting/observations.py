"""The data and weights of a fit, checked and brought into one form."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map_only

from containers import Node, as_tensor


def as_data(data: Any) -> Any:
    if not isinstance(data, (Tensor, Node)):
        data = as_tensor(data, "fit: the data").clone()
    if not data.ndim or not len(data):
        raise ValueError(f"fit needs observations along the first dimension, got shape {tuple(data.shape)}")
    return data.detach()


def tensors_of(data: Any) -> list[Tensor]:
    return [leaf for leaf in tree_leaves(data) if isinstance(leaf, Tensor)]


def padded(tensor: Tensor, ndim: int) -> Tensor:
    return tensor.reshape(*tensor.shape, *[1] * (ndim - tensor.ndim))


def as_weights(weights: Any, data: Any) -> Tensor:
    """Weights whose dimensions are the first of the data's."""
    device = tensors_of(data)[0].device
    if weights is None:
        return torch.ones(len(data), device=device)
    weights = as_data(weights).to(device)
    sizes = zip(weights.shape[1:], data.shape[1:])
    if weights.ndim > data.ndim or len(weights) != len(data) or any(n not in (1, m) for n, m in sizes):
        raise ValueError(
            f"fit: the shape of weights must be the start of the data's {tuple(data.shape)}, "
            f"got {tuple(weights.shape)}"
        )
    is_valid = weights.isfinite() & (weights >= 0)
    if not is_valid.all():
        place = first_place(~is_valid)
        raise ValueError(f"fit: weights must be finite and at least 0, got {weights[place]} at index {place}")
    if not (is_used := (weights > 0).any(0)).all():
        raise ValueError(f"fit: all weights are 0{in_row(~is_used)}")
    return weights  # type: ignore[no-any-return]


def without_ignored(data: Any, weights: Tensor) -> Any:
    """The data with each observation of no weight, which may be anything, replaced by one that counts."""
    heaviest = (weights > 0).byte().argmax(0, keepdim=True)

    def replaced(leaf: Tensor) -> Tensor:
        stand_in = leaf.take_along_dim(padded(heaviest, leaf.ndim), 0)
        return torch.where(padded(weights > 0, leaf.ndim), leaf, stand_in)

    if not (weights > 0).all():
        data = tree_map_only(Tensor, replaced, data)
    for leaf in tensors_of(data):
        if not leaf.isfinite().all():
            place = first_place(~leaf.isfinite())
            raise ValueError(
                f"fit: the data must be finite, got {leaf[place]} at index {place}; "
                "a weight of 0 leaves an observation out"
            )
    return data


def first_place(where: Tensor) -> tuple[int, ...]:
    return tuple(where.nonzero()[0].tolist())


def in_row(where: Tensor) -> str:
    """Which rows an error is about."""
    if not where.ndim:
        return ""
    others = int(where.sum()) - 1
    return f" in row {first_place(where)}" + (f" and {others} more" if others else "")
