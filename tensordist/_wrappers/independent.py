from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Generator, Size, Tensor
from torch.distributions import Distribution, constraints
from typing_extensions import Self

from containers import DeviceLike, HideableProperty
from kl_registry import register_with_torch
from tensordist._core import (
    TensorDistribution,
    call_sampler,
    elementwise,
    setting,
    sum_last,
    validate_args_of,
)
from tensordist._core.components import as_component, as_torch, torch_component
from tensordist._core.declarations import Declaration


class Independent(TensorDistribution):
    """A distribution whose last batch dimensions count as one event, so that `log_prob` sums over them.

    `base.to_event(n)` is the same distribution, without the wrapper.

    >>> d = tensordist.Independent(tensordist.Normal(torch.zeros(8, 3), 1.0), 1)
    >>> d[:2].log_prob(torch.zeros(3))
    tensor([-2.7568, -2.7568])
    """

    base_dist: Any = torch_component()
    reinterpreted_batch_ndims: int = setting()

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
        self._hold({"base_dist": base}, base._shape[:kept], static, validate_args, device)
        self._split_shape(shape, event_dims)

    @property
    def _base(self) -> TensorDistribution:
        return self._data["base_dist"]  # type: ignore[no-any-return]

    @HideableProperty
    def base_distribution(self) -> Any:
        """`base_dist`, under the name that the constructor has for it."""
        return self.base_dist

    def _declaration(self, key: str) -> Declaration:
        return replace(super()._declaration(key), event_rank=self.reinterpreted_batch_ndims)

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

    def _summed(self, terms: Tensor) -> Tensor:
        return sum_last(terms, self.reinterpreted_batch_ndims + self._event_dims)

    def sample(self, sample_shape: Sequence[int] = (), generator: Generator | None = None) -> Any:
        return call_sampler(self._base.sample, sample_shape, generator)

    def rsample(self, sample_shape: Sequence[int] = (), generator: Generator | None = None) -> Any:
        return call_sampler(self._base.rsample, sample_shape, generator)

    def rsample_and_log_prob(
        self, sample_shape: Sequence[int] = (), generator: Generator | None = None
    ) -> tuple[Any, Tensor]:
        samples, log_probs = self._base.rsample_and_log_prob(sample_shape, generator)
        return samples, self._summed(log_probs)

    def log_prob(self, value: Any) -> Tensor:
        return self._summed(self._base.log_prob(value))

    def entropy(self) -> Tensor:
        return self._summed(self._base.entropy())

    def _elementwise(self, method: str, *value: Any) -> Any:
        return elementwise(self._base, method, *value)

    def _is_stepped(self) -> bool:
        return self._base._is_stepped()

    def _has_atoms(self) -> bool:
        return self._base._has_atoms()

    def _keep_inside(self, samples: Tensor) -> Tensor:
        return self._base._keep_inside(samples)

    def enumerate_support(self, expand: bool = True) -> Tensor:
        return self._unwrapped().enumerate_support(expand)

    def _unwrapped(self) -> TensorDistribution:
        return self._base.to_event(self.reinterpreted_batch_ndims + self._event_dims)

    def _to_torch(self) -> Distribution:
        return torch.distributions.Independent(
            as_torch(self._base), self.reinterpreted_batch_ndims, self._validate
        )

    @classmethod
    def _from_torch(cls, theirs: Any) -> Self:
        return cls(theirs.base_dist, theirs.reinterpreted_batch_ndims, validate_args_of(theirs))


# Its KL is that of what it wraps, so only the instances can tell whether there is one.
for _partner in (Independent, TensorDistribution, Distribution):
    register_with_torch(Independent, _partner)
    register_with_torch(_partner, Independent)
