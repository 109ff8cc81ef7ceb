"""Whether two log-probabilities can be subtracted: a mass less a density is no log ratio."""

import math
from typing import Any

import torch
from torch import Tensor
from torch.distributions import constraints

from kl_registry import LOG_RATIO_CHECKS
from tensordist._core import TensorDistribution
from tensordist._core.support import innermost, is_interval
from tensordist._wrappers.values import count_atoms

_SURFACES = tuple(
    type(x) for x in (constraints.simplex, constraints.corr_cholesky, constraints.positive_definite)
)


def _has_targets(d: TensorDistribution) -> bool:
    return d._interpolates or any(_has_targets(part) for part in d._components())


def _surfaces_differ(first: Any, second: Any) -> bool:
    if not isinstance(first, _SURFACES) or second is None or type(first) is type(second):
        return False
    return isinstance(second, _SURFACES) or is_interval(second)


def _checked_log_ratio(p: Any, q: Any, samples: Any, log_ratio: Tensor) -> Tensor:
    if not isinstance(p, TensorDistribution) or not isinstance(q, TensorDistribution):
        return log_ratio
    own, other = count_atoms(p, samples), count_atoms(q, samples)
    are_fixed = not isinstance(own, Tensor) and not isinstance(other, Tensor)
    supports = innermost(p.support), innermost(q.support)
    if _has_targets(q) and not _has_targets(p):
        cause = "the second's log_prob is no probability between its bins"
    elif are_fixed and own != other:
        cause = "one has masses where the other has a density"
    elif not (are_fixed and own) and (_surfaces_differ(*supports) or _surfaces_differ(*supports[::-1])):
        cause = "their densities are over sets of different dimension"
    else:
        return log_ratio if are_fixed else torch.where(own > other, math.inf, log_ratio)  # type: ignore[arg-type]
    raise ValueError(f"a KL needs one sample space, got {type(p).__name__} and {type(q).__name__}: {cause}")


LOG_RATIO_CHECKS.append(_checked_log_ratio)
