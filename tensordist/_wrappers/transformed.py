from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Generator, Size, Tensor
from torch.distributions import Distribution, Transform, constraints
from typing_extensions import Self

from containers import DeviceLike, HideableProperty, in_forward_mode, is_recorded
from tensordist._core import (
    TensorDistribution,
    call_sampler,
    elementwise,
    validate_args_of,
)
from tensordist._core.components import as_torch
from tensordist._core.evaluation import has_density
from tensordist._core.expectations import quadrature
from tensordist._core.support import atoms_of, bounds, innermost, interior_point, is_interval, is_real
from tensordist._core.tails import OPPOSITE, quantile_with_ends, tail_with_ends
from tensordist._kernels.checks import surely_satisfies
from tensordist._transforms.converters import Affine
from tensordist._transforms.images import lies_outside, pulled_inside, reduced_dims
from tensordist._transforms.steps import Step
from tensordist._wrappers.transformed_state import TransformedState


class TransformedDistribution(TransformedState):
    """The distribution of y = T(x), with x from the base and T the transforms in order: p(y) = p(x) / |det dT/dx|.

    Batch operations follow the tensors of torch's transforms. A value on an end of the support counts as the
    nearest float inside, and `rsample_and_log_prob` inverts nothing. Monotone transforms have a cdf and
    quantiles, and affine ones have moments and an entropy. A discrete base keeps its masses.

    A KL needs equal transforms, after leading affine ones have been folded into a Normal, Laplace, Cauchy or
    StudentT base. Under compile and vmap their tensors cannot be compared in time to raise, so unequal ones
    give NaN.

    >>> shift = tensordist.AffineTransform(torch.tensor([0.0, 10.0]), 2.0)
    >>> tensordist.TransformedDistribution(tensordist.Normal(0.0, 1.0), shift)[1].mean
    tensor(10.)
    """

    _log_prob_covers_outside = _cdf_covers_ends = True
    _always_has_entropy = False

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
        self._take_apart(base_distribution, transforms, validate_args, device)
        self._split_shape(shape, event_dims)

    @HideableProperty
    def base_distribution(self) -> Any:
        """`base_dist`, under the name that the constructor has for it."""
        return self.base_dist

    @property
    def has_rsample(self) -> bool:  # type: ignore[override]
        return self._base.has_rsample

    @property
    def has_enumerate_support(self) -> bool:  # type: ignore[override]
        return self._base.has_enumerate_support

    def _images(self, steps: list[Step]) -> list[tuple[Any, bool]]:
        """The support of the base and after each step, and whether each is the exact image of the last."""
        like = self._reference()
        images = [(innermost(self._base.support), False)]
        for step in steps:
            images.append(step.image(images[-1][0], like))
        return images

    @property
    def _support(self) -> Any:
        support = self._images(self._steps())[-1][0]
        dims = 0 if support is None else len(self._family_event_shape()) - support.event_dim
        return constraints.independent(support, dims) if dims > 0 else support

    def _is_discrete(self) -> bool:
        return bool(getattr(self._base.support, "is_discrete", False))

    def _count_atoms(self, value: Tensor) -> int:
        return self._family_event_shape().numel() if self._is_discrete() or not self._base._has_density else 0

    # Sampling

    def _sample(self, shape: Size, generator: Generator | None) -> Tensor:
        return self._pushed(call_sampler(self._base.sample, self._sample_shape(shape), generator))

    def _rsample(self, shape: Size, generator: Generator | None) -> Tensor:
        return self._pushed(call_sampler(self._base.rsample, self._sample_shape(shape), generator))

    def _pushed(self, x: Tensor) -> Tensor:
        steps = self._steps()
        for step in steps:
            x = step.transform(x)
        return _off_open_end(steps, x)

    def _rsample_and_log_prob(self, shape: Size, generator: Generator | None) -> tuple[Tensor, Tensor]:
        x, log_probs = self._base.rsample_and_log_prob(self._sample_shape(shape), generator)
        steps, discrete = self._steps(), self._is_discrete()
        for step in steps:
            y = step.transform(x)
            if not discrete:
                log_probs = log_probs - step.log_jacobian(x, y, x.ndim - len(shape))
            x = y
        return _off_open_end(steps, x), log_probs

    def _keep_inside(self, samples: Tensor) -> Tensor:
        support = innermost(self.float()._support)
        return pulled_inside(support, samples) if is_interval(support) else samples

    def _mapped(self, x: Tensor) -> Tensor:
        for step in self._steps():
            x = step.forward(x)
        return x

    def enumerate_support(self, expand: bool = True) -> Tensor:
        """The base's values, transformed. They can differ by row, so they are always expanded."""
        if self._event_dims:
            return super().enumerate_support(expand)
        return self._mapped(self._base.enumerate_support().to(self.dtype))

    # Densities

    def _log_prob(self, value: Tensor) -> Tensor:
        steps, rank = self._steps(), len(self._family_event_shape())
        images, discrete = self._images(steps), self._is_discrete()
        # Just inside an end one inverse is finite, but what follows it could overflow into a NaN gradient.
        fragile = (torch.is_grad_enabled() or in_forward_mode() or is_recorded()) and (
            len(steps) > 1 or not is_real(images[0][0])
        )
        y, outside, judged = value, None, False
        passes = []  # From the value back to the base: each step with its output and its input's rank.
        for step, (support, exact) in zip(steps[::-1], images[::-1]):
            domain, codomain = step.transform.domain, step.transform.codomain
            if not step.remembers(y):
                if not (judged or is_real(support) or surely_satisfies(support, y)):
                    strays = lies_outside(support, y)
                    if fragile and is_interval(support):
                        y = torch.where(strays, interior_point(support, y), y)
                    dims = rank - reduced_dims(support)
                    strays = strays.flatten(-dims).any(-1) if dims > 0 else strays
                    outside = strays if outside is None else outside | strays
                y = pulled_inside(codomain, y)
                if step.needs_all_rows or isinstance(codomain, (constraints.cat, constraints.stack)):
                    # Pieces with and without tensors of their own must come out in one shape.
                    y = y.expand(torch.broadcast_shapes(y.shape, (*self._full_shape, *[1] * rank)))
            rank += domain.event_dim - codomain.event_dim
            passes.append((step, y, rank))
            y, judged = step.inverse(y), exact
        if judged:  # Then only rounding can have put it outside the base's support.
            y = pulled_inside(images[0][0], y)
        if discrete:
            log_probs = self._base.log_prob(self._snapped(y, value))
        else:
            log_probs = self._base.log_prob(y)
            for step, output, rank in reversed(passes):
                log_probs, y = log_probs - step.log_jacobian(y, output, rank), output
        return log_probs if outside is None else log_probs.masked_fill(outside, -math.inf)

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
                sign = sign * step.sign()
            except NotImplementedError:
                raise self._lacks(
                    f"{quantity}, as {type(step.transform).__name__} is not monotone", "samples"
                ) from None
        return sign

    def _cdf(self, value: Tensor) -> Tensor:
        return self._tail("cdf", value)

    def _survival(self, value: Tensor) -> Tensor:
        return self._tail("survival", value)

    def _log_cdf(self, value: Tensor) -> Tensor:
        return self._tail("log_cdf", value)

    def _log_survival(self, value: Tensor) -> Tensor:
        return self._tail("log_survival", value)

    def _tail(self, name: str, value: Tensor) -> Tensor:
        sign, base = self._direction("cdf"), self._base

        def of_base(y: Tensor) -> Any:
            x = mirrored = y
            for step in reversed(self._steps()):
                x = mirrored = step.inverse(
                    x if step.remembers(x) else pulled_inside(step.transform.codomain, x)
                )
            if self._is_discrete():
                x = self._snapped(x, y)
                mirrored = x.ceil() - 1  # P(X >= x) is the survival of the integer before.
            if isinstance(sign, Tensor):
                return torch.where(sign > 0, getattr(base, name)(x), getattr(base, OPPOSITE[name])(mirrored))
            return getattr(base, name)(x) if sign > 0 else getattr(base, OPPOSITE[name])(mirrored)

        return tail_with_ends(of_base, name, innermost(self._support), value)

    def _icdf(self, value: Tensor) -> Tensor:
        sign = self._direction("quantile function")

        def of_base(level: Tensor) -> Tensor:
            if isinstance(sign, Tensor):
                return self._mapped_quantile(
                    torch.where(sign > 0, self._base.icdf(level), self._mirrored(level))
                )
            return self._mapped_quantile(self._base.icdf(level) if sign > 0 else self._mirrored(level))

        if self._is_discrete():
            lower, upper = (of_base(torch.full_like(value, level)).detach() for level in (0, 1))
        else:
            lower, upper = bounds(innermost(self._support))
        return quantile_with_ends(of_base, lower, upper, value)

    def _mapped_quantile(self, x: Tensor) -> Tensor:
        for step in self._steps():
            x = step.forward_quantile(x)
        return x

    def _mirrored(self, level: Tensor) -> Tensor:
        """The greatest x with P(X >= x) >= level in the base. `isf` has the least, so a tie must be broken."""
        if not self._is_discrete():
            return elementwise(self._base, "isf", level)  # type: ignore[no-any-return]
        return elementwise(self._base, "greatest_isf", level)  # type: ignore[no-any-return]

    def _quantile_at_logit(self, logit: Tensor) -> Tensor:
        sign = self._direction("quantile function")
        return self._mapped_quantile(elementwise(self._base, "quantile_at_logit", sign * logit))

    def _is_stepped(self) -> bool:
        return self._base._is_stepped()

    def _knots(self) -> Tensor:
        self._direction("cdf")
        knots = self._base._knots()
        ends = [(torch.zeros_like(knots[:1]) + end) for end in bounds(innermost(self._support))]
        lower, upper = bounds(innermost(self._base.support))
        inner = torch.where((knots <= lower) | (knots >= upper), knots.median(0).values, knots)
        return torch.cat([self._mapped(inner), *ends])

    def _quadrature(self) -> tuple[Tensor, Tensor]:
        # A monotone transform of a density can have a far heavier tail, which needs nodes of its own.
        is_smooth = has_density(self) and not atoms_of(self._base.support)
        if is_smooth and all(step.is_monotone for step in self._steps()):
            return super()._quadrature()
        nodes, weights = quadrature(self._base)
        return self._mapped(nodes), weights

    def _deterministic_sample(self) -> Tensor:
        return _off_open_end(self._steps(), self._mapped(self._base.deterministic_sample))

    # Affine transforms

    def _affine_steps(self, quantity: str, alternative: str) -> list[Step]:
        steps = self._steps()
        if not all(step.is_affine for step in steps):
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
        steps = self._affine_steps("variance", "the variance of samples")
        return functools.reduce(lambda spread, step: step.stretched(spread), steps, self._base.stddev)

    def _entropy(self) -> Tensor:
        if self._is_discrete() and all(step.transform.bijective for step in self._steps()):
            return self._base.entropy()
        steps, base = self._affine_steps("entropy", "the mean of -log_prob over samples"), self._base
        entropy, x = base.entropy(), self._reference().new_zeros(base._shape + base.event_shape)
        for step in steps:
            y = step.forward(x)
            entropy, x = entropy + step.log_jacobian(x, y, x.ndim - len(base._shape)), y
        return entropy

    def _unwrapped(self) -> TensorDistribution:
        steps = self._steps()
        if not steps:
            return self._base.to_event(self._event_dims)
        if not self._starts_with_a_rescaling():
            return self
        base: Any
        base, step = self._base._unwrapped(), steps[0].transform
        loc, scale = step.loc + step.scale * base.loc, abs(step.scale) * base.scale
        moved = base._new({**base._data, "loc": loc, "scale": scale}, base._shape)
        return TransformedDistribution(
            moved, [x.transform for x in steps[1:]], self._validate, event_dims=self._event_dims
        )

    def _starts_with_a_rescaling(self) -> bool:
        """Whether the first step is affine, and gives a distribution of the base's own family."""
        steps, base = self._steps(), self._base._unwrapped()
        return bool(steps) and isinstance(steps[0], Affine) and base._is_location_scale and base._is_symmetric

    def _to_torch(self) -> Distribution:
        return torch.distributions.TransformedDistribution(
            as_torch(self._base), self.transforms, self._validate
        )

    @classmethod
    def _from_torch(cls, theirs: Any) -> Self:
        return cls(theirs.base_dist, theirs.transforms, validate_args_of(theirs))


def _off_open_end(steps: list[Step], samples: Tensor) -> Tensor:
    """Move draws that have underflowed onto an end that the support lacks, unless a cache knows them."""
    last = steps[-1].transform if steps else None
    if last is not None and not last._cache_size and isinstance(last.codomain, constraints.greater_than):
        return pulled_inside(last.codomain, samples)
    return samples
