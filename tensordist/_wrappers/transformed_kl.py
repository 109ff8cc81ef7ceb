"""The KL of two transformed distributions, which is that of their bases if they share a bijection."""

import math
from typing import Any

import torch
from torch import Tensor
from torch.distributions import transforms

from containers import Node
from kl_registry import has_kl, kl_divergence, register_kl
from tensordist._core.parameterized import values_are_readable
from tensordist._wrappers.transform_records import without_caches
from tensordist._wrappers.transformed import TransformedDistribution


def _parameter_pairs(p: Any, q: Any) -> list[tuple[Any, Any]] | None:
    """The transforms' tensors that must be equal in value, or None if anything else differs."""
    if without_caches(p._static["transforms"]) != without_caches(q._static["transforms"]):
        return None
    mine, theirs = {**p._static, **p._data}, {**q._static, **q._data}
    pairs = []
    for key, left in mine.items():
        right = theirs[key]
        if key in ("base_dist", "transforms", "event_shape") or left is right:
            continue
        if isinstance(left, Node):
            tensors, others = dict(left._tensors()), dict(right._tensors())
            if (
                type(left) is not type(right)
                or left._static != right._static
                or list(tensors) != list(others)
            ):
                return None
            pairs += [(tensor, others[path]) for path, tensor in tensors.items()]
        elif isinstance(left, Tensor) or isinstance(right, Tensor):
            pairs.append((left, right))
        elif not left == right:  # noqa: SIM201 (dynamo cannot derive != from __eq__)
            return None
    return pairs


def _share_a_bijection(p: TransformedDistribution, q: TransformedDistribution) -> bool:
    if p.event_shape != q.event_shape:
        return True  # So that the registry goes on to name the shapes.
    pairs = _parameter_pairs(p, q)
    folds = any(
        isinstance(step, (transforms.AbsTransform, transforms.SoftmaxTransform)) for step in p._steps()
    )
    if pairs is None or folds or not has_kl(p._base, q._base):
        return False
    if values_are_readable(p._reference()):
        return all(bool((left == right).all()) for left, right in pairs)
    # Unable to compare, prefer the route that is right for unequal transforms too.
    return not (pairs and p._starts_with_a_rescaling() and q._starts_with_a_rescaling())


@register_kl(TransformedDistribution, TransformedDistribution, applies=_share_a_bijection)
def _transformed_transformed(p: TransformedDistribution, q: TransformedDistribution) -> Tensor:
    divergence = kl_divergence(p._base, q._base)
    if not values_are_readable(divergence):  # Nobody could check that the transforms agree, or raise.
        for left, right in _parameter_pairs(p, q) or ():
            divergence = torch.where((left == right).all(), divergence, math.nan)
    return divergence
