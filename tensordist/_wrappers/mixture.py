from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Generator, Size, Tensor
from torch.distributions import Distribution, constraints
from typing_extensions import Self

from containers import DeviceLike, MismatchError, is_readable
from tensordist._core import (
    TensorDistribution,
    call_sampler,
    sum_last,
    validate_args_of,
)
from tensordist._core.components import as_torch, torch_component
from tensordist._core.support import bounds, innermost, satisfies
from tensordist._core.tails import OPPOSITE
from tensordist._families.categorical import Categorical
from tensordist._kernels.elementary import log1mexp
from tensordist._kernels.mixing import least_float_where, log_sum_exp
from tensordist._wrappers.joint import Joint

_NAME = "MixtureSameFamily"


class MixtureSameFamily(TensorDistribution):
    """The density sum_k w[k] p[k](x), over the last batch dimension of the components p.

    The weights w are the probabilities of a Categorical. The support is the union of the components', and
    `deterministic_sample` is that of the heaviest component. `icdf` is differentiable once.

    >>> weights = tensordist.Categorical(probs=torch.tensor([0.25, 0.75]))
    >>> d = tensordist.MixtureSameFamily(weights, tensordist.Uniform(torch.tensor([0.0, 2.0]), 3.0))
    >>> d.log_prob(1.0).exp(), d.icdf(0.5)
    (tensor(0.0833), tensor(2.4000))
    """

    component_distribution: Any = torch_component(event_rank=1)
    mixture_distribution: Categorical = torch_component()
    _log_prob_covers_outside = _cdf_covers_ends = True
    _always_has_entropy = False

    def __init__(
        self,
        mixture_distribution: Distribution,
        component_distribution: Distribution,
        validate_args: bool | None = None,
        *,
        device: DeviceLike | None = None,
        shape: Sequence[int] | None = None,
        event_dims: int | None = None,
    ) -> None:
        if not isinstance(mixture_distribution, Distribution):
            raise _not_categorical(mixture_distribution)
        options = {"validate_args": validate_args, "device": device, "shape": shape, "event_dims": event_dims}
        super().__init__(component_distribution, mixture_distribution, **options)  # type: ignore[call-arg, arg-type]

    def _check_shapes(self) -> None:
        weights, parts = self.mixture_distribution, self._parts
        if not isinstance(weights, Categorical):
            raise _not_categorical(weights)
        if weights._event_dims:
            raise MismatchError(
                f"{_NAME}: mixture_distribution must draw one index, got event shape "
                f"{tuple(weights.event_shape)}; give event_dims to the mixture itself"
            )
        if isinstance(parts, Joint):
            raise TypeError(f"{_NAME} cannot mix Joints: its components must draw tensors")
        count = weights.param_shape[-1]
        if parts._shape[-1] != count:
            raise MismatchError(
                f"{_NAME}: mixture_distribution has {count} classes, so the batch shape of "
                f"component_distribution must end with {count}, got {tuple(parts._shape)}"
            )

    @property
    def _parts(self) -> TensorDistribution:
        return self._data["component_distribution"]  # type: ignore[no-any-return]

    @property
    def has_enumerate_support(self) -> bool:  # type: ignore[override]
        # A family that writes the public method has values that can differ by row, and so by component.
        parts = self._parts
        is_shared = type(parts).enumerate_support is TensorDistribution.enumerate_support
        return is_shared and parts.has_enumerate_support and not parts._components()

    @property
    def _part_axis(self) -> int:
        """Where the components lie in a tensor that has their events too."""
        return -1 - len(self._parts.event_shape)

    @property
    def _support(self) -> Any:
        support = self._parts.support
        varies = support is not None and any(
            isinstance(x, (Tensor, constraints.Constraint, list)) for x in vars(innermost(support)).values()
        )
        return _Union(support, self._parts._shape) if varies else support

    def _by_event(self, weights: Tensor) -> Tensor:
        return weights.reshape(*weights.shape, *[1] * len(self._parts.event_shape))

    def _picked(self, values: Tensor, index: Tensor) -> Tensor:
        index = self._by_event(index.unsqueeze(-1)).expand(*index.shape, 1, *self._parts.event_shape)
        return values.gather(self._part_axis, index).squeeze(self._part_axis)

    def _sample(self, shape: Size, generator: Generator | None) -> Tensor:
        sample_shape = self._sample_shape(shape)
        index = self.mixture_distribution.sample(sample_shape, generator)
        return self._picked(call_sampler(self._parts.sample, sample_shape, generator), index)

    def _keep_inside(self, samples: Tensor) -> Tensor:
        # Each component moves the sample into its own support, and the one that moves it least had it there.
        rows, event = samples.shape[: samples.ndim + self._part_axis + 1], self._parts.event_shape
        spread = samples.unsqueeze(self._part_axis).expand(*rows, self._parts._shape[-1], *event)
        moved = self._parts._keep_inside(spread)
        distance = sum_last((moved.float() - spread).abs(), len(event))
        absent = self.mixture_distribution.logits == -math.inf
        return self._picked(moved, distance.masked_fill(absent, math.inf).argmin(-1))

    def _log_prob(self, value: Tensor) -> Tensor:
        # A value outside one component's support may be in another's.
        log_probs = self._parts._unvalidated().log_prob(value.unsqueeze(self._part_axis))
        return log_sum_exp(log_probs + self.mixture_distribution.logits, -1)

    # For components with events, these are the marginals of each element.

    def _average(self, terms: Tensor) -> Tensor:
        return (self._by_event(self.mixture_distribution.probs) * terms).sum(self._part_axis)

    def _cdf(self, value: Tensor) -> Tensor:
        return self._mixed_tail("cdf", value)

    def _survival(self, value: Tensor) -> Tensor:
        return self._mixed_tail("survival", value)

    def _mixed_tail(self, name: str, value: Tensor) -> Tensor:
        # The weights add up to 1 only roughly, so a probability near 1 comes from its complement.
        near, far = (self._average(tail) for tail in self._both_tails(name, value))
        return torch.where(near < 0.5, near, 1 - far)

    def _log_cdf(self, value: Tensor) -> Tensor:
        return self._mixed_log_tail("log_cdf", value)

    def _log_survival(self, value: Tensor) -> Tensor:
        return self._mixed_log_tail("log_survival", value)

    def _mixed_log_tail(self, name: str, value: Tensor) -> Tensor:
        log_weights = self._by_event(self.mixture_distribution.logits)
        near, far = (
            log_sum_exp(log_weights + tail, self._part_axis) for tail in self._both_tails(name, value)
        )
        small = near < far
        return torch.where(small, near, log1mexp(far.masked_fill(small, -1)))

    def _both_tails(self, name: str, value: Tensor) -> list[Tensor]:
        spread = value.unsqueeze(self._part_axis) if value.ndim >= -self._part_axis - 1 else value
        return [getattr(self._parts, side)(spread) for side in (name, OPPOSITE[name])]

    def _icdf(self, value: Tensor) -> Tensor:
        if self._parts.event_shape:
            raise self._lacks("quantile function for components with events", "torch.quantile of samples")
        fixed, level = self.detach(), value.detach()
        inside = (level > 0) & (level < 1)
        discrete = getattr(self._support, "is_discrete", False)

        def reached(x: Tensor) -> Tensor:
            if discrete:  # The steps must fall just where `cdf` puts them.
                return fixed._cdf(x) >= level
            below, above = (fixed._average(tail) for tail in fixed._both_tails("cdf", x))
            return torch.where(level > 0.5, above <= 1 - level, below >= level)

        # The answer lies between the components' own quantiles.
        own = fixed._parts._unvalidated().icdf(level.unsqueeze(-1)).to(level.dtype)
        absent = fixed.mixture_distribution.logits == -math.inf
        lower, upper = own.masked_fill(absent, math.inf).amin(-1), own.masked_fill(absent, -math.inf).amax(-1)
        end = torch.where(level == 0, lower, upper)
        lower, upper = torch.where(inside, lower, end), torch.where(inside, upper, end)
        quantile = least_float_where(reached, lower, upper, discrete, is_readable(lower))
        quantile = torch.where(inside & ~lower.isnan(), quantile, end)
        if discrete or not torch.is_grad_enabled():
            return quantile
        # The implicit gradient: a Newton step whose value is zero.
        usable = inside & quantile.isfinite()
        point = torch.where(usable, quantile, fixed._deterministic_sample())
        gap = self._cdf(point) - value.nan_to_num()
        density = fixed._log_prob(point).exp().clamp(min=torch.finfo(point.dtype).tiny)
        return quantile - torch.where(usable, (gap - gap.detach()) / density, 0.0)

    # Summaries

    def _present(self, moments: Tensor) -> Tensor:
        """Zero for an infinite moment that has no weight, whose product with it would be NaN."""
        absent = self._by_event(self.mixture_distribution.logits == -math.inf)
        return moments.masked_fill(absent & ~moments.isfinite(), 0)

    def _mean(self) -> Tensor:
        return self._average(self._present(self._parts.mean))

    def _variance(self) -> Tensor:
        means = self._present(self._parts.mean)
        offsets = (means - self._average(means).unsqueeze(self._part_axis)).nan_to_num(0.0, 0.0, 0.0)
        return self._average(self._present(self._parts.variance + offsets.square()))

    def _deterministic_sample(self) -> Tensor:
        if self.has_enumerate_support:
            try:
                return self._mode()
            except NotImplementedError:  # Binomials of unequal counts have no common list of values.
                pass
        return self._picked(self._parts.deterministic_sample, self.mixture_distribution.mode)

    def _enumerate_support(self) -> Tensor:
        if not self.has_enumerate_support:
            raise self._lacks("list of values", "sample()")
        return self._parts.enumerate_support(expand=False).flatten(0, len(self._parts._shape))

    def _table(self, quantity: str, alternative: str) -> tuple[Tensor, Tensor]:
        """Every value, and its log-probability in each row."""
        if not self.has_enumerate_support:
            raise self._lacks(f"{quantity} unless its components can be enumerated", alternative)
        values = self._enumerate_support()
        spread = values.reshape(len(values), *[1] * len(self._full_shape), *values.shape[1:])
        return values, self._log_prob(spread)

    def _mode(self) -> Tensor:
        values, log_probs = self._table("mode", "deterministic_sample, or maximise log_prob")
        return values[log_probs.argmax(0)]

    def _entropy(self) -> Tensor:
        log_probs = self._table("entropy", "the mean of -log_prob over samples")[1]
        return -(log_probs.exp() * log_probs.masked_fill(log_probs == -math.inf, 0)).sum(0)

    def _to_torch(self) -> Distribution:
        weights: Any = self.mixture_distribution.to_torch()
        return torch.distributions.MixtureSameFamily(weights, as_torch(self._parts), self._validate)

    @classmethod
    def _from_torch(cls, theirs: Any) -> Self:
        return cls(theirs.mixture_distribution, theirs.component_distribution, validate_args_of(theirs))


class _Union(constraints.Constraint):
    """What lies in the support of any component."""

    def __init__(self, support: Any, batch: Size) -> None:
        self.parts = support
        self.is_discrete, self.event_dim = support.is_discrete, support.event_dim
        if not self.event_dim:
            lower, upper = bounds(support)
            self.lower_bound = lower.expand(batch).amin(-1) if isinstance(lower, Tensor) else lower
            self.upper_bound = upper.expand(batch).amax(-1) if isinstance(upper, Tensor) else upper

    def check(self, value: Tensor) -> Tensor:
        return satisfies(self.parts, value.unsqueeze(-1 - self.event_dim)).any(-1)

    def __repr__(self) -> str:
        return f"Union({type(innermost(self.parts)).__name__.lstrip('_')} of each component)"


def _not_categorical(weights: Any) -> ValueError:
    return ValueError(f"{_NAME}: mixture_distribution must be a Categorical, got a {type(weights).__name__}")
