from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Generator, Size, Tensor
from torch.distributions import Distribution, constraints
from typing_extensions import Self

from containers import DeviceLike
from kl_registry import register_with_torch
from tensordist._core import TensorDistribution, draw
from tensordist._wrappers.composite import Composite, sum_last
from tensordist._wrappers.foreign import as_component, as_given, as_torch


class Independent(Composite):
    """A distribution whose last batch dimensions count as one event, so that its scores are summed over them.

    `base.to_event(n)` is the same distribution, without the wrapper.

    >>> d = tensordist.Independent(tensordist.Normal(torch.zeros(8, 3), 1.0), 1)
    >>> d[:2].log_prob(torch.zeros(3))
    tensor([-2.7568, -2.7568])
    """

    def __init__(
        self,
        base_distribution: Distribution,
        reinterpreted_batch_ndims: int,
        validate_args: bool | None = None,
        *,
        device: DeviceLike | None = None,
        shape: Sequence[int] | None = None,
        event_dims: int | None = None,
    ) -> None:
        base = as_component(base_distribution, "Independent", "base_distribution")
        kept = len(base._shape) - reinterpreted_batch_ndims
        if kept < 0 or reinterpreted_batch_ndims < 0:
            raise ValueError(
                f"Independent: reinterpreted_batch_ndims must be from 0 to {len(base._shape)} for batch "
                f"shape {tuple(base._shape)}, got {reinterpreted_batch_ndims}"
            )
        static = {"reinterpreted_batch_ndims": reinterpreted_batch_ndims}
        self._store({"base_dist": base}, base._shape[:kept], validate_args, device, shape, event_dims, static)

    @property
    def base_dist(self) -> Any:
        return as_given(self._base)

    @property
    def _base(self) -> TensorDistribution:
        return self._data["base_dist"]  # type: ignore[no-any-return]

    @property
    def reinterpreted_batch_ndims(self) -> int:
        return self._static["reinterpreted_batch_ndims"]  # type: ignore[no-any-return]

    @property
    def has_rsample(self) -> bool:  # type: ignore[override]
        return self._base.has_rsample

    @property
    def has_enumerate_support(self) -> bool:  # type: ignore[override]
        return not self.reinterpreted_batch_ndims and self._base.has_enumerate_support

    @property
    def _support(self) -> Any:
        support, dims = self._base.support, self.reinterpreted_batch_ndims
        return constraints.independent(support, dims) if dims and support is not None else support

    def _family_event_shape(self) -> Size:
        base = self._base
        return base._shape[len(base._shape) - self.reinterpreted_batch_ndims :] + base.event_shape

    def _sum_events(self, terms: Tensor) -> Tensor:
        return sum_last(terms, self.reinterpreted_batch_ndims + self._event_dims)

    def sample(self, sample_shape: Sequence[int] = (), generator: Generator | None = None) -> Any:
        return draw(self._base.sample, sample_shape, generator)

    def rsample(self, sample_shape: Sequence[int] = (), generator: Generator | None = None) -> Any:
        return draw(self._base.rsample, sample_shape, generator)

    def rsample_and_log_prob(
        self, sample_shape: Sequence[int] = (), generator: Generator | None = None
    ) -> tuple[Any, Tensor]:
        draws, scores = self._base.rsample_and_log_prob(sample_shape, generator)
        return draws, self._sum_events(scores)

    def log_prob(self, value: Any) -> Tensor:
        return self._sum_events(self._base.log_prob(value))

    def entropy(self) -> Tensor:
        return self._sum_events(self._base.entropy())

    def icdf(self, value: Any) -> Tensor:
        return self._base.icdf(value)

    def _tail(self, formula: str, value: Any, below: float, above: float) -> Any:
        return getattr(self._base, formula[1:])(value)

    def _summary(self, formula: str) -> Any:
        return getattr(self._base, formula[1:])

    _point = _summary

    def _narrowed(self, draws: Tensor) -> Tensor:
        return self._base._narrowed(draws)

    def _has_pathwise_gradient(self) -> bool:
        return self._base._has_pathwise_gradient()

    def enumerate_support(self, expand: bool = True) -> Tensor:
        return self._unwrapped().enumerate_support(expand)

    def _unwrapped(self) -> TensorDistribution:
        return self._base.to_event(self.reinterpreted_batch_ndims + self._event_dims)

    def _to_torch(self) -> Distribution:
        return torch.distributions.Independent(
            as_torch(self._base), self.reinterpreted_batch_ndims, self._validate
        )

    @classmethod
    def _from_torch(cls, twin: Any) -> Self:
        return cls(twin.base_dist, twin.reinterpreted_batch_ndims, vars(twin).get("_validate_args"))


# Its KL is that of what it wraps, so only the instances can tell whether there is one.
for _partner in (Independent, TensorDistribution, Distribution):
    register_with_torch(Independent, _partner)
    register_with_torch(_partner, Independent)
