"""Taking any torch distribution as a component: converted if it can be, and otherwise held as it is."""

from __future__ import annotations

from typing import Any

import torch
from torch import Generator, Size, Tensor
from torch.distributions import Distribution

from kl_registry import RULES, Rule, has_kl, kl_divergence, simplified
from tensordist._core import TensorDistribution
from tensordist._core.torch_twins import is_edition_of
from tensordist._wrappers.opaque import HoldsOpaque, Opaque

_BEHAVIOUR = ("sample", "rsample", "mean", "mode", "variance", "stddev", "entropy", "cdf", "icdf")


def as_component(distribution: Any, owner: str, name: str) -> TensorDistribution:
    if isinstance(distribution, TensorDistribution):
        return distribution
    if not isinstance(distribution, Distribution):
        raise TypeError(f"{owner}: {name} must be a distribution, got a {type(distribution).__name__}")
    converted = simplified(distribution)
    if isinstance(converted, TensorDistribution):
        kind, twin = type(distribution), converted._twin
        # Conversion would drop whatever a user's subclass overrides.
        if twin is None or is_edition_of(kind, twin):
            return converted
        if kind not in RULES and all(getattr(kind, x) is getattr(twin, x) for x in _BEHAVIOUR):
            return converted
    return Foreign(distribution)


def as_given(component: TensorDistribution) -> Any:
    """A component as its user knows it."""
    return component.held if type(component) is Foreign and not component._event_dims else component


def as_torch(component: TensorDistribution) -> Distribution:
    """torch's edition of a component, or itself where torch has none."""
    try:
        return component.to_torch()
    except NotImplementedError:
        return component


class Foreign(HoldsOpaque):
    """A distribution of an unknown class. It samples, scores and expands, but its rows cannot be moved."""

    def __init__(self, held: Distribution) -> None:
        opaque = Opaque(held)
        like = next((tensor for tensor in opaque.tensors() if tensor.is_floating_point()), torch.empty(0))
        # This carries the shape, dtype and device.
        data = {"like": like.new_zeros(()).expand(held.batch_shape)}
        self._store(data, held.batch_shape, None, None, None, None, {"held": opaque})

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

    def _draw(self, sampler: str, shape: Size, generator: Generator | None) -> Any:
        if generator is not None:
            raise TypeError(f"{type(self.held).__name__} cannot sample from a generator")
        return getattr(self.held, sampler)(self._sample_shape(shape))

    def _sample(self, shape: Size, generator: Generator | None) -> Any:
        return self._draw("sample", shape, generator)

    def _rsample(self, shape: Size, generator: Generator | None) -> Any:
        return self._draw("rsample", shape, generator)

    def log_prob(self, value: Any) -> Tensor:
        return self._sum_events(self.held.log_prob(value))

    def _log_prob(self, value: Tensor, given: Tensor | None = None) -> Any:
        return self.held.log_prob(value)

    def _entropy(self) -> Any:
        return self.held.entropy()

    def _cdf(self, value: Tensor) -> Any:
        return self.held.cdf(value)

    def _icdf(self, value: Tensor) -> Any:
        return self.held.icdf(value)

    def _summary(self, formula: str) -> Any:
        return (
            getattr(self.held, formula[1:])
            if hasattr(type(self.held), formula[1:])
            else super()._summary(formula)
        )

    _point = _summary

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
