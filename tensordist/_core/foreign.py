"""Objects of unknown classes, held whole because nobody has declared their parameters."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Generator, Size, Tensor
from torch.distributions import Distribution
from typing_extensions import Self

from containers import Path, TensorFn
from kl_registry import RULES, Rule, has_kl, kl_divergence, simplified
from tensordist._core.distribution import TensorDistribution
from tensordist._core.evaluation import log_prob_anywhere, sum_last
from tensordist._core.shared import Shared


class HoldsForeign(TensorDistribution):
    """What it holds may have rows of its own, and no batch operation leaves those behind."""

    def _check_rows_can_move(self, ndim: int) -> None:
        """Raise a TypeError if a held object tells the rows of the first `ndim` dimensions apart."""

    def _move(self, fn: TensorFn, shape: Size, ndim: int) -> Self:
        try:
            self._check_rows_can_move(ndim)
        except TypeError:
            if not _only_broadcasts(fn, self._shape, ndim):
                raise
        return super()._move(fn, shape, ndim)

    def _scatter(self, fn: Callable[[Tensor], Sequence[Tensor]], shapes: list[Size], ndim: int) -> list[Self]:
        self._check_rows_can_move(ndim)
        return super()._scatter(fn, shapes, ndim)

    def _alike(self, items: Sequence[Any], ndim: int, path: Path) -> Sequence[Any]:
        self._check_rows_can_move(ndim)
        return super()._alike(items, ndim, path)

    def _plan_write(self, write: Any, source: Any, path: Path) -> None:
        self._check_rows_can_move(write.ndim)
        super()._plan_write(write, source, path)


def _only_broadcasts(fn: TensorFn, old: Size, ndim: int) -> bool:
    """Whether `fn` leaves each row where broadcasting would, as `expand` and `clone` do."""
    rows = torch.arange(old[:ndim].numel(), device="cpu").view(old[:ndim])
    moved = fn(rows)
    fits = moved.ndim >= ndim and all(n in (1, m) for n, m in zip(rows.shape[::-1], moved.shape[::-1]))
    return fits and bool((moved == rows).all())


class Foreign(HoldsForeign):
    """A distribution of an unknown class. It samples, evaluates and expands, but its rows cannot be moved."""

    def __init__(self, held: Distribution) -> None:
        whole = Shared(held)
        like = next((tensor for tensor in whole.tensors() if tensor.is_floating_point()), torch.empty(0))
        carrier = like.new_zeros(()).expand(held.batch_shape)  # Of the shape, dtype and device.
        self._hold({"like": carrier}, held.batch_shape, {"held": whole}, None, None)

    @property
    def held(self) -> Any:
        held, shape = self._static["held"].value, self._full_shape
        return held if held.batch_shape == shape else held.expand(shape)

    def _check_rows_can_move(self, ndim: int) -> None:
        held = self._static["held"].value
        if ndim > len(self._full_shape) - len(held.batch_shape):
            raise TypeError(
                f"batch operations cannot follow the parameters of {type(held).__name__}, which is none of "
                "torch's families; write it as a subclass of TensorDistribution"
            )

    @property
    def has_rsample(self) -> bool:  # type: ignore[override]
        return bool(self.held.has_rsample)

    @property
    def has_enumerate_support(self) -> bool:  # type: ignore[override]
        return bool(self.held.has_enumerate_support)

    @property
    def _support(self) -> Any:
        try:
            return self.held.support
        except NotImplementedError:
            return None

    def _family_event_shape(self) -> Size:
        return Size(self._static["held"].value.event_shape)

    def _sample_with(self, sampler: str, shape: Size, generator: Generator | None) -> Any:
        if generator is not None:
            raise TypeError(f"{type(self.held).__name__} cannot sample from a generator")
        return getattr(self.held, sampler)(self._sample_shape(shape))

    def _sample(self, shape: Size, generator: Generator | None) -> Any:
        return self._sample_with("sample", shape, generator)

    def _rsample(self, shape: Size, generator: Generator | None) -> Any:
        return self._sample_with("rsample", shape, generator)

    def log_prob(self, value: Any) -> Tensor:
        # Turning our validation off does not reach the held object's, so that gets only values that it takes.
        is_free = self._validate is False and isinstance(value, Tensor)
        return sum_last(
            log_prob_anywhere(self, value) if is_free else self._log_prob(value), self._event_dims
        )

    def _log_prob(self, value: Tensor) -> Any:
        return self.held.log_prob(value)

    def _entropy(self) -> Any:
        return self.held.entropy()

    def _cdf(self, value: Tensor) -> Any:
        return self.held.cdf(value)

    def _icdf(self, value: Tensor) -> Any:
        return self.held.icdf(value) if self._defines("_icdf") else super()._icdf(value)

    def _defines(self, formula: str) -> bool:
        if formula not in ("_cdf", "_icdf"):
            return super()._defines(formula)
        return getattr(type(self._static["held"].value), formula[1:]) is not getattr(
            Distribution, formula[1:]
        )

    def _elementwise(self, method: str, *value: Any) -> Any:
        is_its_own = not value and method not in ("skewness", "kurtosis") and hasattr(type(self.held), method)
        return getattr(self.held, method) if is_its_own else super()._elementwise(method, *value)

    def _mean(self) -> Any:
        return self.held.mean

    def _mode(self) -> Any:
        return self.held.mode

    def _enumerate_support(self) -> Any:
        return self.held.enumerate_support(expand=False).reshape(-1, *self._family_event_shape())

    def _to_torch(self) -> Any:
        return self.held

    def _unwrapped(self) -> Any:
        converted = simplified(self.held)
        return converted.to_event(self._event_dims) if isinstance(converted, TensorDistribution) else self


# Not through register_kl: torch never sees this class, and the rule is whichever the held classes have.
RULES[Foreign] = {
    Foreign: Rule(
        lambda p, q: kl_divergence(p.held, q.held),
        lambda p, q: not p.event_dims and not q.event_dims and has_kl(p.held, q.held),
    )
}
