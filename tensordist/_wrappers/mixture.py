from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Generator, Size, Tensor
from torch.distributions import Distribution, constraints
from typing_extensions import Self

from containers import DeviceLike, MismatchError
from tensordist._core import TensorDistribution, draw
from tensordist._core.broadcasting import _broadcast_pair, _placed
from tensordist._core.parameterized import values_are_readable
from tensordist._core.support import bounds, innermost, satisfies
from tensordist._families.categorical import Categorical
from tensordist._kernels.elementary import log1mexp
from tensordist._kernels.mixing import least_float_where, log_sum_exp
from tensordist._wrappers.composite import Composite, EntropyOfSome
from tensordist._wrappers.foreign import as_component, as_given, as_torch
from tensordist._wrappers.joint import Joint

_NAME = "MixtureSameFamily"


class MixtureSameFamily(Composite):
    """The density sum_k w[k] p[k](x), over the last batch dimension of the components p.

    The weights w are the probabilities of a Categorical. The support is the union of the components', and
    `deterministic_sample` is that of the heaviest component. `icdf` is differentiable once.

    >>> weights = tensordist.Categorical(probs=torch.tensor([0.25, 0.75]))
    >>> d = tensordist.MixtureSameFamily(weights, tensordist.Uniform(torch.tensor([0.0, 2.0]), 3.0))
    >>> d.log_prob(1.0).exp(), d.icdf(0.5)
    (tensor(0.0833), tensor(2.4000))
    """

    _cdf_covers_ends = True
    entropy = EntropyOfSome()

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
        weights: Any = mixture_distribution
        if isinstance(weights, Distribution):
            weights = as_component(weights, _NAME, "mixture_distribution")
        if not isinstance(weights, Categorical):
            kind = type(mixture_distribution).__name__
            raise ValueError(f"{_NAME}: mixture_distribution must be a Categorical, got a {kind}")
        if weights._event_dims:
            raise MismatchError(
                f"{_NAME}: mixture_distribution must draw one index, got event shape "
                f"{tuple(weights.event_shape)}; give event_dims to the mixture itself"
            )
        parts = as_component(component_distribution, _NAME, "component_distribution")
        if isinstance(parts, Joint):
            raise TypeError(f"{_NAME} cannot mix Joints: its components must draw tensors")
        count = weights.param_shape[-1]
        if not parts._shape or parts._shape[-1] != count:
            raise MismatchError(
                f"{_NAME}: mixture_distribution has {count} classes, so the batch shape of "
                f"component_distribution must end with {count}, got {tuple(parts._shape)}"
            )
        batch = _broadcast_pair(weights._shape, parts._shape[:-1], _NAME, "component_distribution")
        like, weights_like = parts._reference(), weights._reference()
        if like.dtype is not weights_like.dtype or like.device != weights_like.device:
            dtype = torch.promote_types(like.dtype, weights_like.dtype)
            weights = _placed(_NAME, "mixture_distribution", weights, dtype, like.device)
            parts = _placed(_NAME, "component_distribution", parts, dtype, like.device)
        data = {
            "component_distribution": parts if parts._shape[:-1] == batch else parts.expand(*batch, count),
            "mixture_distribution": weights if weights._shape == batch else weights.expand(batch),
        }
        self._store(data, batch, validate_args, device, shape, event_dims)

    @property
    def mixture_distribution(self) -> Categorical:
        return self._data["mixture_distribution"]  # type: ignore[no-any-return]

    @property
    def component_distribution(self) -> Any:
        return as_given(self._parts)

    @property
    def _parts(self) -> TensorDistribution:
        return self._data["component_distribution"]  # type: ignore[no-any-return]

    @property
    def has_enumerate_support(self) -> bool:  # type: ignore[override]
        # A family that writes the public method has values that can differ by row, and so by component.
        parts = self._parts
        is_shared = type(parts).enumerate_support is TensorDistribution.enumerate_support
        return is_shared and parts.has_enumerate_support and not isinstance(parts, Composite)

    def _family_event_shape(self) -> Size:
        return self._parts.event_shape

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
        return self._picked(draw(self._parts.sample, sample_shape, generator), index)

    def _narrowed(self, draws: Tensor) -> Tensor:
        if not draws.is_floating_point():
            return draws
        # Each component rounds the draw into its own support, and the one that moves it least had it there.
        spread = draws.unsqueeze(self._part_axis)
        spread = spread.expand(
            *draws.shape[: draws.ndim + self._part_axis + 1], self._parts._shape[-1], *self._parts.event_shape
        )
        rounded = self._parts._narrowed(spread)
        distance = (
            (rounded - spread)
            .abs()
            .reshape(*spread.shape[: spread.ndim + self._part_axis + 1], self._parts.event_shape.numel())
        )
        distance = distance.sum(-1).masked_fill(self.mixture_distribution.logits == -math.inf, math.inf)
        return self._picked(rounded, distance.argmin(-1))

    def _log_prob(self, value: Tensor, given: Tensor | None = None) -> Tensor:
        point = given if given is not None and given.ndim else value
        scores = _unvalidated(self._parts).log_prob(point.unsqueeze(self._part_axis))
        return log_sum_exp(scores + self.mixture_distribution.logits, -1)

    # For components with events, these are the marginals of each element.

    def _average(self, terms: Tensor) -> Tensor:
        return (self._by_event(self.mixture_distribution.probs) * terms).sum(self._part_axis)

    def _cdf(self, value: Tensor) -> Tensor:
        return self._chance("cdf", "survival", value)

    def _survival(self, value: Tensor) -> Tensor:
        return self._chance("survival", "cdf", value)

    def _chance(self, tail: str, other_tail: str, value: Tensor) -> Tensor:
        # The weights add up to 1 only roughly, so a chance near 1 comes from its complement.
        near = self._average(getattr(self._parts, tail)(self._spread(value)))
        far = self._average(getattr(self._parts, other_tail)(self._spread(value)))
        return torch.where(near < 0.5, near, 1 - far)

    def _log_cdf(self, value: Tensor) -> Tensor:
        return self._log_chance("log_cdf", "log_survival", value)

    def _log_survival(self, value: Tensor) -> Tensor:
        return self._log_chance("log_survival", "log_cdf", value)

    def _log_chance(self, tail: str, other_tail: str, value: Tensor) -> Tensor:
        log_weights = self._by_event(self.mixture_distribution.logits)
        near, far = (
            log_sum_exp(log_weights + getattr(self._parts, name)(self._spread(value)), self._part_axis)
            for name in (tail, other_tail)
        )
        small = near < far
        return torch.where(small, near, log1mexp(far.masked_fill(small, -1)))

    def _spread(self, value: Tensor) -> Tensor:
        return value.unsqueeze(self._part_axis) if value.ndim >= -self._part_axis - 1 else value

    def _icdf(self, value: Tensor) -> Tensor:
        if self._parts.event_shape:
            raise self._lacks("quantile function for components with events", "torch.quantile of samples")
        fixed, level = self.detach(), value.detach()
        inside = (level > 0) & (level < 1)
        discrete = getattr(self._support, "is_discrete", False)

        def reached(x: Tensor) -> Tensor:
            if discrete:  # The steps must fall just where `cdf` puts them.
                return fixed._cdf(x) >= level
            below, above = (
                fixed._average(f(x.unsqueeze(-1))) for f in (fixed._parts.cdf, fixed._parts.survival)
            )
            return torch.where(level > 0.5, above <= 1 - level, below >= level)

        # The answer lies between the components' own quantiles.
        own = _unvalidated(fixed._parts).icdf(level.unsqueeze(-1)).to(level.dtype)
        absent = fixed.mixture_distribution.logits == -math.inf
        lower, upper = own.masked_fill(absent, math.inf).amin(-1), own.masked_fill(absent, -math.inf).amax(-1)
        end = torch.where(level == 0, lower, upper)
        lower, upper = torch.where(inside, lower, end), torch.where(inside, upper, end)
        quantile = least_float_where(reached, lower, upper, discrete, values_are_readable(lower))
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
        """Every value, and its score in each row."""
        if not self.has_enumerate_support:
            raise self._lacks(f"{quantity} unless its components can be enumerated", alternative)
        values = self._enumerate_support()
        spread = values.reshape(len(values), *[1] * len(self._full_shape), *values.shape[1:])
        return values, self._log_prob(spread)

    def _mode(self) -> Tensor:
        values, scores = self._table("mode", "deterministic_sample, or maximise log_prob")
        return values[scores.argmax(0)]

    def _entropy_if_exact(self) -> Tensor:
        scores = self._table("entropy", "the mean of -log_prob over samples")[1]
        return -(scores.exp() * scores.masked_fill(scores == -math.inf, 0)).sum(0)

    def _to_torch(self) -> Distribution:
        weights: Any = self.mixture_distribution.to_torch()
        return torch.distributions.MixtureSameFamily(weights, as_torch(self._parts), self._validate)

    @classmethod
    def _from_torch(cls, twin: Any) -> Self:
        return cls(twin.mixture_distribution, twin.component_distribution, vars(twin).get("_validate_args"))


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


def _unvalidated(distribution: TensorDistribution) -> TensorDistribution:
    """A view that scores a value outside its support as -inf, since another component may hold it."""
    nested = {
        key: _unvalidated(leaf)
        for key, leaf in distribution._data.items()
        if isinstance(leaf, TensorDistribution)
    }
    if not nested and not distribution._validate_args:
        return distribution
    view = distribution._new(distribution._data, distribution._shape)
    view._data, view._validate = distribution._data | nested, False
    return view
