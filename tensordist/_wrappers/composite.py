"""What the distributions that are made of other distributions share."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from torch import Size, Tensor
from torch.distributions import Distribution

from containers import NO_STATIC, DeviceLike, as_device, check_fit
from tensordist._core import TensorDistribution
from tensordist._core.support import HALF


class Composite(TensorDistribution):
    """Its leaves depend on the constructor's arguments, so it stores them itself and declares none."""

    def _store(
        self,
        data: dict[str, Any],
        batch: Size,
        validate_args: bool | None,
        device: DeviceLike | None,
        shape: Sequence[int] | None,
        event_dims: int | None,
        static: dict[str, Any] = NO_STATIC,
    ) -> None:
        self._data, self._shape, self._static = data, batch, static
        self._validate, self._event_dims = validate_args, 0
        self._device = None if device is None else as_device(device)
        if device is not None:
            for name, leaf in data.items():
                check_fit(leaf, batch, self._device, (name,))
        if shape is not None or event_dims is not None:
            self._split_shape(shape, event_dims)

    def log_prob(self, value: Any) -> Tensor:
        working, point, dtype = self._operands(value)
        # A simplex in half precision sums to 1 only within its own rounding.
        given = value if isinstance(value, Tensor) and value.dtype in HALF else point
        if self._validates(point):
            working._validate_sample(given)
        scores = self._sum_events(working._log_prob(point, given))
        return scores if scores.dtype is dtype else scores.to(dtype)

    def _log_prob(self, value: Tensor, given: Tensor | None = None) -> Tensor:
        """The score, -inf outside the support. `given` is the value before it was widened."""
        return super()._log_prob(value)

    def _sample_shape(self, shape: Size) -> Size:
        """The dimensions that a sampling formula's `shape` has in front of the parameters' own."""
        return shape[: len(shape) - len(self._shape) - self._event_dims]


class EntropyOfSome:
    """An `entropy` that only some instances have. The class shows torch's, so TorchRL expects none."""

    def __get__(self, instance: Any, owner: type) -> Any:
        if instance is None:
            return Distribution.entropy
        return lambda: instance._sum_events(instance._summary("_entropy_if_exact"))


def sum_last(terms: Tensor, dims: int) -> Tensor:
    if dims <= 0:
        return terms
    return terms.sum(-1) if dims == 1 else terms.sum(tuple(range(-dims, 0)))
