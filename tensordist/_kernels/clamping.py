"""One gradient for `clamp` on every torch.

Formulas clamp a branch's input to the range in which it is used, ends included, so a value on an end must keep
its whole gradient. From 2.14 on, torch gives it none or half.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from containers import needs_gradient


def _clamp_with_ends(x: Tensor, min: Any = None, max: Any = None) -> Tensor:
    clamped = x.clamp(min, max)
    return torch.where(clamped == x, x, clamped) if needs_gradient(clamped) else clamped


clamp: Callable[..., Tensor] = _clamp_with_ends if torch.__version__ >= "2.14.0.dev0" else torch.clamp
