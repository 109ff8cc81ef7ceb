"""What stands between a public method and a family's formula: dtypes, validation and event dimensions."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor
from torch.compiler import is_compiling
from torch.distributions import Distribution
from typing_extensions import Self

from tensordist._core.parameterized import Parameterized, values_are_readable
from tensordist._core.support import HALF


class Evaluation(Parameterized):
    __slots__ = ()

    if TYPE_CHECKING:

        @property
        def _support(self) -> Any: ...
    else:
        _support = None  # The family's constraint on one draw, before `event_dims`.

    def _operands(self, value: Any) -> tuple[Self, Tensor, torch.dtype]:
        """This distribution and `value` in one dtype of at least 32 bits, and the dtype of the answer."""
        like = self._reference()
        dtype = like.dtype
        if not isinstance(value, Tensor):
            value = torch.tensor(value, dtype=torch.float32 if dtype in HALF else dtype, device=like.device)
        elif value.dtype is dtype:
            if dtype not in HALF:
                return self, value, dtype
        elif value.is_floating_point() and (value.ndim or not like.ndim):
            dtype = torch.promote_types(dtype, value.dtype)
        working = torch.float32 if dtype in HALF else dtype
        return self if like.dtype is working else self.to(working), value.to(working), dtype

    def _summary(self, formula: str) -> Tensor:
        """Call a formula that takes no value, in float32 if the parameters are narrower."""
        dtype = self._reference().dtype
        if dtype not in HALF:
            return getattr(self, formula)()  # type: ignore[no-any-return]
        result: Tensor = getattr(self.float(), formula)()
        return result.to(dtype) if result.is_floating_point() else result

    def _point(self, formula: str) -> Tensor:
        """As `_summary`, for a formula that gives a point of the support."""
        if self._reference().dtype not in HALF:
            return getattr(self, formula)()  # type: ignore[no-any-return]
        return self._narrowed(getattr(self.float(), formula)())

    def _narrowed(self, draws: Tensor) -> Tensor:
        if not draws.is_floating_point():
            return draws
        largest = torch.finfo(self.dtype).max
        return self._keep_inside(draws.clamp(-largest, largest).to(self.dtype))

    def _keep_inside(self, draws: Tensor) -> Tensor:
        """Move draws that rounding to their dtype has put where the score is not finite."""
        return draws

    def _sum_events(self, terms: Tensor) -> Tensor:
        dims = self._event_dims
        if not dims:
            return terms
        return terms.sum(-1) if dims == 1 else terms.sum(tuple(range(-dims, 0)))

    def _validates(self, value: Tensor) -> bool:
        if is_compiling():
            return False
        validate = Distribution._validate_args if self._validate is None else self._validate
        return validate and values_are_readable(value) and not self._reference().is_meta

    def _lacks(self, quantity: str, alternative: str) -> NotImplementedError:
        return NotImplementedError(f"{type(self).__name__} has no exact {quantity}; use {alternative}")
