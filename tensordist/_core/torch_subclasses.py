"""The KL against a subclass of one of torch's families that has its own `log_prob`, as gpytorch's priors do.

torch takes any subclass for its family. Here it must also show the family's density, or there is no rule.
"""

from __future__ import annotations

from typing import Any

import torch

from containers import is_readable
from kl_registry import LAST_CONVERTERS
from tensordist._core.foreign import Foreign
from tensordist._core.torch_conversion import EDITIONS

_PROBES = 4


def _as_its_family(theirs: Any) -> Any:
    if isinstance(theirs, Foreign):
        ours = _as_its_family(theirs.held)
        return None if ours is None else ours.to_event(theirs.event_dims)
    family = next((kind for kind in type(theirs).__mro__ if kind in EDITIONS), None)
    if family is None:
        return None
    try:
        ours = EDITIONS[family]._from_torch(theirs)
        is_same = ours.event_shape == theirs.event_shape and _has_same_density(ours, theirs)
    except (AttributeError, NotImplementedError, TypeError, ValueError, RuntimeError):
        return None
    return ours if is_same else None


@torch.no_grad()
def _has_same_density(ours: Any, theirs: Any) -> bool:
    like = ours._reference()
    if not is_readable(like):
        return False
    tolerance = torch.finfo(like.dtype).eps ** 0.5
    for point in ours.sample((_PROBES,), torch.Generator(like.device).manual_seed(0)):
        expected, got = ours.log_prob(point), theirs.log_prob(point)
        if got.shape != expected.shape:  # Many an override only sums.
            expected, got = expected.sum(), got.sum()
        if not torch.allclose(got.to(expected.dtype), expected, tolerance, tolerance):
            return False
    return True


LAST_CONVERTERS.append(_as_its_family)
