from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Generator, Size, Tensor
from torch.distributions import Distribution, Transform, constraints, transforms
from typing_extensions import Self

from containers import DeviceLike
from tensordist._core import TensorDistribution, draw
from tensordist._core.support import bounds, innermost, interior_point
from tensordist._families.elementary.cauchy import Cauchy
from tensordist._families.elementary.laplace import Laplace
from tensordist._families.gamma_beta.student_t import StudentT
from tensordist._families.gaussian.normal import Normal
from tensordist._wrappers.composite import EntropyOfSome
from tensordist._wrappers.foreign import as_torch
from tensordist._wrappers.transform_steps import (
    call_uncached,
    direction,
    flattened,
    image,
    is_interval,
    is_real,
    lies_outside,
    log_jacobian,
    middle,
    pulled_inside,
    reduced_dims,
    remembers,
    upright,
)
from tensordist._wrappers.transformed_state import TransformedState

_SYMMETRIC_LOCATION_SCALE = (Cauchy, Laplace, Normal, StudentT)
_OPPOSITE = {"cdf": "survival", "survival": "cdf", "log_cdf": "log_survival", "log_survival": "log_cdf"}


class TransformedDistribution(TransformedState):
    """The law of y = T(x), with x from the base and T the transforms in order: p(y) = p(x) / |det dT/dx|.

    Batch operations follow the tensors of torch's transforms. A value on an end of the support scores as the
    nearest float inside, and `rsample_and_log_prob` inverts nothing. Monotone transforms have a cdf and
    quantiles, and affine ones have moments and an entropy. A discrete base keeps its masses.

    A KL needs equal transforms, after leading affine ones have been folded into a Normal, Laplace, Cauchy or
    StudentT base. Under compile and vmap their tensors cannot be compared in time to raise, so unequal ones
    give NaN.

    >>> shift = tensordist.AffineTransform(torch.tensor([0.0, 10.0]), 2.0)
    >>> tensordist.TransformedDistribution(tensordist.Normal(0.0, 1.0), shift)[1].mean
    tensor(10.)
    """

    _cdf_covers_ends = True
    entropy = EntropyOfSome()

    def __init__(
        self,
        base_distribution: Distribution,
        transforms: Transform | list[Transform],
        validate_args: bool | None = None,
        *,
        device: DeviceLike | None = None,
        shape: Sequence[int] | None = None,
        event_dims: int | None = None,
    ) -> None:
        self._take_apart(base_distribution, transforms, validate_args, device, shape, event_dims)

    @property
    def has_rsample(self) -> bool:  # type: ignore[override]
        return self._base.has_rsample

    @property
    def has_enumerate_support(self) -> bool:  # type: ignore[override]
        return self._base.has_enumerate_support

    def _has_pathwise_gradient(self) -> bool:
        return self._base._has_pathwise_gradient()

    def _steps(self) -> list[Any]:
        return flattened(self._chain())

    def _images(self, steps: list[Any]) -> list[tuple[Any, bool]]:
        """The support of the base and after each step, and whether each is the exact image of the last."""
        like = self._reference()
        images = [(innermost(self._base.support), False)]
        for step in steps:
            images.append(image(step, images[-1][0], like))
        return images

    @property
    def _support(self) -> Any:
        support = self._images(self._steps())[-1][0]
        dims = 0 if support is None else len(self._family_event_shape()) - support.event_dim
        return constraints.independent(support, dims) if dims > 0 else support

    def _is_discrete(self) -> bool:
        return bool(getattr(self._base.support, "is_discrete", False))

    # Sampling

    def _sample(self, shape: Size, generator: Generator | None) -> Tensor:
        return self._pushed(draw(self._base.sample, self._sample_shape(shape), generator))

    def _rsample(self, shape: Size, generator: Generator | None) -> Tensor:
        return self._pushed(draw(self._base.rsample, self._sample_shape(shape), generator))

    def _pushed(self, x: Tensor) -> Tensor:
        steps = self._steps()
        for step in steps:
            x = step(x)
        return _off_open_end(steps, x)

    def _rsample_and_log_prob(self, shape: Size, generator: Generator | None) -> tuple[Tensor, Tensor]:
        x, scores = self._base.rsample_and_log_prob(self._sample_shape(shape), generator)
        steps, discrete = self._steps(), self._is_discrete()
        for step in steps:
            y = step(x)
            if not discrete:
                scores = scores - log_jacobian(step, x, y, x.ndim - len(shape))
            x = y
        return _off_open_end(steps, x), scores

    def _keep_inside(self, draws: Tensor) -> Tensor:
        support = innermost(self.float()._support)
        return pulled_inside(support, draws) if is_interval(support) else draws

    def _mapped(self, x: Tensor) -> Tensor:
        for step in self._steps():
            x = call_uncached(step, x)
        return x

    def enumerate_support(self, expand: bool = True) -> Tensor:
        """The base's values, transformed. They can differ by row, so they are always expanded."""
        if self._event_dims:
            return super().enumerate_support(expand)
        return self._mapped(self._base.enumerate_support().to(self.dtype))

    # Scoring

    def _log_prob(self, value: Tensor, given: Tensor | None = None) -> Tensor:
        steps, rank = self._steps(), len(self._family_event_shape())
        images, discrete = self._images(steps), self._is_discrete()
        # Just inside an end one inverse is finite, but what follows it could overflow into a NaN gradient.
        fragile = torch.is_grad_enabled() and (len(steps) > 1 or not is_real(images[0][0]))
        y, outside, judged = value, None, False
        points, ranks = [], [rank]  # From the value back to the base.
        for step, (support, exact) in zip(steps[::-1], images[::-1]):
            if not remembers(step, y):
                original = given if y is value and given is not None and support.event_dim else y
                if not judged and not is_real(support):
                    strays = lies_outside(support, original)
                    if fragile and is_interval(support):
                        y = torch.where(strays, middle(support, y), y)
                    dims = rank - reduced_dims(support)
                    strays = strays.flatten(-dims).any(-1) if dims > 0 else strays
                    outside = strays if outside is None else outside | strays
                y = pulled_inside(step.codomain, y, original)
                if isinstance(upright(step), (transforms.CatTransform, transforms.StackTransform)):
                    # Pieces with and without tensors of their own must come out in one shape.
                    y = y.expand(torch.broadcast_shapes(y.shape, (*self._full_shape, *[1] * rank)))
            points.append(y)
            y, judged = step.inv(y), exact
            rank += step.domain.event_dim - step.codomain.event_dim
            ranks.append(rank)
        if judged:  # Then only rounding can have put it outside the base's support.
            y = pulled_inside(images[0][0], y)
        points.append(y)
        scores = self._base.log_prob(self._snapped(y, value) if discrete else y)
        for position, step in enumerate(() if discrete else steps[::-1], 1):
            scores = scores - log_jacobian(step, points[position], points[position - 1], ranks[position])
        return scores if outside is None else scores.masked_fill(outside, -math.inf)

    def _snapped(self, x: Tensor, value: Tensor) -> Tensor:
        """The integer that maps to `value`, where there is one, which rounding in the inverse can miss."""
        whole = x.round()
        hits = torch.isclose(self._mapped(whole), value, rtol=4 * torch.finfo(value.dtype).eps, atol=0.0)
        return torch.where(hits, whole, x) if hits.shape == x.shape else x

    # Monotone transforms

    def _direction(self, quantity: str) -> Any:
        sign = 1
        for step in self._steps():
            try:
                sign = sign * direction(step)
            except NotImplementedError:
                raise self._lacks(
                    f"{quantity}, as {type(step).__name__} is not monotone", "samples"
                ) from None
        return sign

    def _tail(self, formula: str, value: Any, below: float, above: float) -> Tensor:
        working, point, dtype = self._operands(value)
        name, sign, steps = formula[1:], working._direction("cdf"), working._steps()
        support = innermost(working._support)
        lower, upper = bounds(support)
        is_below, is_above = point <= lower, point >= upper
        x = (
            point
            if is_real(support)
            else torch.where(is_below | is_above, interior_point(support, point), point)
        )
        for step in reversed(steps):
            x = step.inv(x if remembers(step, x) else pulled_inside(step.codomain, x))
        mirrored, base = x, working._base
        if working._is_discrete():
            x = working._snapped(x, point)
            mirrored = x.ceil() - 1  # P(X >= x) is the survival of the integer before.
        if isinstance(sign, Tensor):
            result = torch.where(sign > 0, getattr(base, name)(x), getattr(base, _OPPOSITE[name])(mirrored))
        else:
            result = getattr(base, name)(x) if sign > 0 else getattr(base, _OPPOSITE[name])(mirrored)
        return torch.where(is_below, below, torch.where(is_above, above, result)).to(dtype)

    def _icdf(self, value: Tensor) -> Tensor:
        sign = self._direction("quantile function")
        inside = (value > 0) & (value < 1)
        level = torch.where(inside, value, 0.5)
        if isinstance(sign, Tensor):
            level = torch.where(sign > 0, level, 1 - level)
        elif sign < 0:
            level = 1 - level
        quantile = self._mapped(self._base.icdf(level))
        if self._is_discrete():
            lower, upper = (self._mapped(self._base.icdf(torch.zeros_like(level) + end)) for end in (0, 1))
            lower, upper = torch.minimum(lower, upper).detach(), torch.maximum(lower, upper).detach()
        else:
            lower, upper = bounds(innermost(self._support))
        end = torch.where(
            value == 0, lower, torch.where(value == 1, upper, torch.full_like(quantile, math.nan))
        )
        return torch.where(inside, quantile, end)

    def _median(self) -> Tensor:
        return self._icdf(self._reference().new_full((), 0.5))

    def _deterministic_sample(self) -> Tensor:
        return _off_open_end(self._steps(), self._mapped(self._base.deterministic_sample))

    # Affine transforms

    def _affine_steps(self, quantity: str, alternative: str) -> list[Any]:
        steps = self._steps()
        if any(
            type(upright(x)) not in (transforms.AffineTransform, transforms.ReshapeTransform) for x in steps
        ):
            raise self._lacks(f"{quantity} unless its transforms are affine", alternative)
        return steps

    def _mean(self) -> Tensor:
        self._affine_steps("mean", "the mean of samples")
        return self._mapped(self._base.mean)

    def _mode(self) -> Tensor:
        if not self._is_discrete():
            self._affine_steps("mode", "deterministic_sample, or maximise log_prob")
        return self._mapped(self._base.mode)

    def _stddev(self) -> Tensor:
        steps, spread = self._affine_steps("variance", "the variance of samples"), self._base.stddev
        for step in steps:
            core = upright(step)
            if isinstance(core, transforms.ReshapeTransform):
                spread = call_uncached(step, spread)
            else:
                spread = spread * abs(core.scale) if core is step else spread / abs(core.scale)
        return spread

    def _entropy_if_exact(self) -> Tensor:
        if self._is_discrete() and all(step.bijective for step in self._steps()):
            return self._base.entropy()
        steps, base = self._affine_steps("entropy", "the mean of -log_prob over samples"), self._base
        entropy, x = base.entropy(), self._reference().new_zeros(base._shape + base.event_shape)
        for step in steps:
            y = call_uncached(step, x)
            entropy, x = entropy + log_jacobian(step, x, y, x.ndim - len(base._shape)), y
        return entropy

    def _unwrapped(self) -> TensorDistribution:
        steps = self._steps()
        if not steps:
            return self._base.to_event(self._event_dims)
        if not self._starts_with_a_rescaling():
            return self
        base, step = self._base._unwrapped(), steps[0]
        loc, scale = step.loc + step.scale * base._data["loc"], abs(step.scale) * base._data["scale"]
        moved = base._new({**base._data, "loc": loc, "scale": scale}, base._shape)
        return TransformedDistribution(moved, steps[1:], self._validate, event_dims=self._event_dims)

    def _starts_with_a_rescaling(self) -> bool:
        """Whether the first step is affine, and gives a law of the base's own family."""
        steps = self._steps()
        is_affine = bool(steps) and type(steps[0]) is transforms.AffineTransform
        return is_affine and type(self._base._unwrapped()) in _SYMMETRIC_LOCATION_SCALE

    def _to_torch(self) -> Distribution:
        return torch.distributions.TransformedDistribution(
            as_torch(self._base), self.transforms, self._validate
        )

    @classmethod
    def _from_torch(cls, twin: Any) -> Self:
        return cls(twin.base_dist, twin.transforms, vars(twin).get("_validate_args"))


def _off_open_end(steps: list[Any], draws: Tensor) -> Tensor:
    """Move draws that have underflowed onto an end that the support lacks, unless a cache knows them."""
    if steps and not steps[-1]._cache_size and isinstance(steps[-1].codomain, constraints.greater_than):
        return pulled_inside(steps[-1].codomain, draws)
    return draws
