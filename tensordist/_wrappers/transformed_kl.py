"""The KL of two transformed distributions, which is that of their bases if they share a bijection."""

import math
from typing import Any

import torch
from torch import Tensor

from containers import Node
from kl_registry import has_kl, kl_divergence
from tensordist._core import (
    register_kl,
)
from tensordist._transforms.storage import without_caches
from tensordist._wrappers.transformed import TransformedDistribution


def _parameter_pairs(p: Any, q: Any) -> list[tuple[Any, Any]] | None:
    """The transforms' tensors that must be equal in value, or None if anything else differs."""
    if without_caches(p._static["transforms"]) != without_caches(q._static["transforms"]):
        return None
    return _field_pairs(p, q, skipped=("base_dist", "transforms", "event_shape"))


def _field_pairs(first: Node, second: Node, skipped: tuple[str, ...] = ()) -> list[tuple[Any, Any]] | None:
    mine, theirs = {**first._static, **first._data}, {**second._static, **second._data}
    if sorted(mine) != sorted(theirs):
        return None
    pairs = []
    for key, left in mine.items():
        right = theirs[key]
        if key in skipped or left is right:
            continue
        if isinstance(left, Node):
            inner = _field_pairs(left, right) if type(left) is type(right) else None
            if inner is None:
                return None
            pairs += inner
        elif isinstance(left, Tensor) or isinstance(right, Tensor):
            pairs.append((left, right))
        elif not left == right:  # noqa: SIM201 (dynamo cannot derive != from __eq__)
            return None
    return pairs


def _share_a_bijection(p: TransformedDistribution, q: TransformedDistribution) -> bool:
    if p.event_shape != q.event_shape:
        return True  # So that the registry goes on to name the shapes.
    pairs = _parameter_pairs(p, q)
    if pairs is None or not all(step.is_injective for step in p._steps()) or not has_kl(p._base, q._base):
        return False
    if p._may_read(p._reference()):
        return all(bool((left == right).all()) for left, right in pairs)
    # Unable to compare, prefer the route that is right for unequal transforms too.
    return not (pairs and p._starts_with_a_rescaling() and q._starts_with_a_rescaling())


@register_kl(TransformedDistribution, TransformedDistribution, applies=_share_a_bijection)
def _transformed_transformed(p: TransformedDistribution, q: TransformedDistribution) -> Tensor:
    divergence = kl_divergence(p._base, q._base)
    if not p._may_read(p._reference()):  # Nobody could check that the transforms agree, or raise.
        for left, right in _parameter_pairs(p, q) or ():
            divergence = torch.where((left == right).all(), divergence, math.nan)
    return divergence
