from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Generator, Size, Tensor
from torch.distributions import Distribution, Transform, constraints
from typing_extensions import Self

from containers import DeviceLike, HideableProperty, in_forward_mode, is_recorded
from tensordist._core import (
    IntervalWithAtoms,
    TensorDistribution,
    call_sampler,
    elementwise,
    sum_last,
    validate_args_of,
)
from tensordist._core.components import as_torch
from tensordist._core.evaluation import has_density, is_discrete
from tensordist._core.expectations import quadrature
from tensordist._core.intervals import derived_log_hazard, derived_log_mass
from tensordist._core.support import (
    atoms_of,
    bounds,
    innermost,
    interior_point,
    is_atom,
    is_interval,
    is_real,
)
from tensordist._core.tails import OPPOSITE, quantile_with_ends, tail_with_ends
from tensordist._kernels.checks import surely_satisfies
from tensordist._kernels.clamping import clamp
from tensordist._kernels.precision import in_float64
from tensordist._transforms.converters import Affine
from tensordist._transforms.images import lies_outside, pulled_inside, reduced_dims
from tensordist._transforms.steps import Step
from tensordist._wrappers.atoms import mass_off_atoms, nearest_atom
from tensordist._wrappers.jumps import Jumps, jumps_of, may_be_finite
from tensordist._wrappers.transformed_state import TransformedState
from tensordist._wrappers.values import as_value, count_atoms

# A value counts as the image of an atom within this many roundings.
_SLACK = 4


class TransformedDistribution(TransformedState):
    """The distribution of y = T(x), with x from the base and T the transforms in order: p(y) = p(x) / |det dT/dx|.

    Batch operations follow the tensors of torch's transforms. A value on an end of the support counts as the
    nearest float inside, and `rsample_and_log_prob` inverts nothing. Monotone transforms have a cdf and
    quantiles, and affine ones have moments and an entropy. The base's masses move unchanged to
    the images of their points, whether it is discrete or has a density too.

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
        steps = self._steps()
        images = self._images(steps)
        support, atoms = images[-1][0], atoms_of(images[0][0])
        if atoms and is_interval(support) and _are_elementwise(steps):
            lower, upper = (self._reference().new_zeros(()) + end for end in bounds(support))
            support = IntervalWithAtoms(lower, upper, [self._atom_image(atom) for atom in atoms])
        dims = 0 if support is None else len(self._family_event_shape()) - support.event_dim
        return constraints.independent(support, dims) if dims > 0 else support

    # Atoms

    @property
    def _has_density(self) -> bool:  # type: ignore[override]
        return self._base._has_density

    def _has_atoms(self) -> bool:
        return self._base._has_atoms()

    _computes_atoms = _has_atoms

    def _count_atoms(self, value: Tensor) -> Tensor | int:
        if self._is_stepped() or not self._has_atoms():
            return self._family_event_shape().numel() if self._is_stepped() or not self._has_density else 0
        return count_atoms(self._base, self._snapped(as_value(self, value))[0])

    def _spread(self, x: Any) -> Tensor:
        """With a number for each element of the base, as a transform may need."""
        return self._reference().new_zeros(self._base._shape + self._base.event_shape) + x  # type: ignore[no-any-return]

    def _atom_image(self, atom: Any) -> Tensor:
        atom, support = self._spread(atom), self._base.support
        is_there = atom.isfinite()
        image = self._mapped(
            torch.where(is_there, atom, 0.0 if support is None else interior_point(support, atom))
        )
        return image.masked_fill(~is_there, math.inf) if image.shape == atom.shape else image

    def _inverted(self, y: Tensor) -> Tensor:
        for step in reversed(self._steps()):
            if step.needs_all_rows:
                y = y.expand(torch.broadcast_shapes(y.shape, self._full_shape + self._family_event_shape()))
            y = step.inverse(y if step.remembers(y) else pulled_inside(step.transform.codomain, y))
        return y

    def _snapped(self, value: Tensor) -> tuple[Tensor, Tensor]:
        """The preimage, and where that is an atom which maps to `value`. Rounding in the inverse can miss one."""
        x, steps = self._inverted(value), self._steps()
        atom = nearest_atom(self._base, x)
        image = self._atom_image(atom.detach()).detach()
        hits = _is_near(image, value) | (value == _off_open_end(steps, image))
        if not _are_elementwise(steps) and (rank := len(self._family_event_shape())):
            hits = hits.flatten(-rank).all(-1)[(..., *[None] * len(self._base.event_shape))]
        hits = hits & atom.isfinite()
        return torch.where(hits, atom, x), hits

    def _nearest_atom(self, value: Tensor) -> Tensor:
        return self._atom_image(nearest_atom(self._base, self._inverted(value)))

    def _is_on_atom(self, x: Tensor) -> Tensor:
        """For each element of a value of the base."""
        base = self._base
        if base._computes_atoms():
            return _is_near(nearest_atom(base, x), x)
        return nearest_atom(base, x) == x

    def _jacobian_mask(self, x: Tensor) -> Tensor | None:
        """The elements of a value of the base that have a mass, and so no Jacobian. None if they all have."""
        base, steps = self._base, self._steps()
        is_injective = all(step.is_injective for step in steps)
        if is_discrete(base) or (is_injective and base._is_stepped()):
            return None
        if not (is_injective and _are_elementwise(steps)):
            raise self._lacks(
                "log-probability over a base with atoms, unless its transforms are invertible and elementwise",
                "its samples",
            )
        # In a mixture, an element may lie on the atom of a component that cannot have given the value.
        count = x.new_zeros(()) + count_atoms(base, x)
        return self._is_on_atom(x) & (count > 0)[(..., *[None] * len(base.event_shape))]

    def _less_jacobians(
        self, log_probs: Tensor, x: Tensor, passes: list[tuple[Step, Tensor, Tensor]]
    ) -> Tensor:
        """For a base with atoms, its value `x`, and each step with its input and its output."""
        if (is_mass := self._jacobian_mask(x)) is None:
            return log_probs
        terms = sum((step.log_jacobian(u, y, 0) for step, u, y in passes), torch.zeros_like(x))
        return log_probs - sum_last(torch.where(is_mass, 0.0, terms), len(self._base.event_shape))

    # Sampling

    def _sample(self, shape: Size, generator: Generator | None) -> Tensor:
        return self._pushed(call_sampler(self._base.sample, self._sample_shape(shape), generator))

    def _rsample(self, shape: Size, generator: Generator | None) -> Tensor:
        return self._pushed(call_sampler(self._base.rsample, self._sample_shape(shape), generator))

    def _pushed(self, x: Tensor) -> Tensor:
        steps, y = self._steps(), x
        for step in steps:
            y = step.transform(y)
        return self._kept_off_end(steps, x, y)

    def _kept_off_end(self, steps: list[Step], x: Tensor, y: Tensor) -> Tensor:
        """`_off_open_end`, but an atom that the support lists may lie on that end."""
        moved = _off_open_end(steps, y)
        if (
            moved is y
            or not atoms_of(support := innermost(self._base._support))
            or not _are_elementwise(steps)
        ):
            return moved
        return torch.where(is_atom(support, x), y, moved)

    def _rsample_and_log_prob(self, shape: Size, generator: Generator | None) -> tuple[Tensor, Tensor]:
        has_atoms = self._base._has_atoms()
        if has_atoms and not self._is_stepped():
            return super()._rsample_and_log_prob(shape, generator)
        x, log_probs = self._base.rsample_and_log_prob(self._sample_shape(shape), generator)
        steps = self._steps()
        for step in steps:
            y = step.transform(x)
            if not has_atoms:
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
        images = self._images(steps)
        x, hits = self._snapped(value) if self._base._has_atoms() else (value, None)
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
                    if hits is not None and _are_elementwise(steps):
                        strays = strays & ~hits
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
        if hits is None:
            log_probs = self._base.log_prob(y)
            for step, output, rank in reversed(passes):
                log_probs, y = log_probs - step.log_jacobian(y, output, rank), output
        else:
            x, outputs = torch.where(hits, x, y), [output for _, output, _ in reversed(passes)]
            log_probs = self._less_jacobians(
                self._base.log_prob(x), x, list(zip(steps, [y, *outputs], outputs))
            )
        return log_probs if outside is None else log_probs.masked_fill(outside, -math.inf)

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
        sign, base, support = self._direction("cdf"), self._base, innermost(self._support)
        has_atoms = base._has_atoms()

        def of_base(y: Tensor) -> Any:
            x = mirrored = self._snapped(y)[0] if has_atoms else self._inverted(y)
            if has_atoms:  # P(X >= x) is the survival of the point before.
                mirrored = torch.where(self._is_on_atom(x), _before(x, base._computes_atoms()), x)
            if isinstance(sign, Tensor):
                return torch.where(sign > 0, getattr(base, name)(x), getattr(base, OPPOSITE[name])(mirrored))
            return getattr(base, name)(x) if sign > 0 else getattr(base, OPPOSITE[name])(mirrored)

        if has_atoms:  # The cdf is not 0 at a lower end that has a mass.
            lower, upper = (self._spread(end).detach() for end in bounds(support))
            lower = torch.where(self._snapped(lower)[1], _before(lower), lower)
            support = constraints.interval(lower, upper)
        return tail_with_ends(of_base, name, support, value)

    def _log_mass_between(self, low: Tensor, high: Tensor) -> Tensor:
        return self._keeping_atoms(derived_log_mass, low, high)

    def _log_hazard_rate(self, value: Tensor) -> Tensor:
        if self._family_event_shape() or not self._has_atoms():
            return derived_log_hazard(self, value)
        return self._keeping_atoms(lambda d, y: derived_log_hazard(d, y, d._count_atoms(y) > 0), value)

    def _keeping_atoms(self, formula: Callable[..., Tensor], *values: Tensor) -> Tensor:
        """A formula in float64, where a value that is on an atom follows that to its more exact place."""
        if not self._has_atoms():
            return formula(self, *values)
        self._direction("cdf")
        return _at_wide_atoms(self, *values, hits=[self._snapped(y)[1] for y in values], formula=formula)

    def _icdf(self, value: Tensor) -> Tensor:
        sign = self._direction("quantile function")

        def of_base(level: Tensor) -> Tensor:
            if isinstance(sign, Tensor):
                return self._mapped_quantile(
                    torch.where(sign > 0, self._base.icdf(level), self._mirrored(level))
                )
            return self._mapped_quantile(self._base.icdf(level) if sign > 0 else self._mirrored(level))

        if self._is_stepped():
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
        if not self._has_atoms():
            return elementwise(self._base, "isf", level)  # type: ignore[no-any-return]
        return elementwise(self._base, "greatest_isf", level)  # type: ignore[no-any-return]

    def _quantile_at_logit(self, logit: Tensor) -> Tensor:
        sign = self._direction("quantile function")
        x = elementwise(self._base, "quantile_at_logit", sign * logit)
        return self._mapped_quantile(x.to(self.dtype) if self._has_atoms() else x)

    def _is_stepped(self) -> bool:
        return self._base._is_stepped()

    def _knots(self) -> Tensor:
        self._direction("cdf")
        knots = self._base._knots()
        ends = [(torch.zeros_like(knots[:1]) + end) for end in bounds(innermost(self._support))]
        lower, upper = bounds(innermost(self._base.support))
        inner = torch.where((knots <= lower) | (knots >= upper), knots.median(0).values, knots)
        return torch.cat([self._mapped(inner), *ends])

    def _density_jumps(self) -> Jumps:
        steps, jumps = self._steps(), jumps_of(self._base)
        is_monotone = all(step.is_monotone for step in steps)

        def image(point: Any) -> Tensor:
            x = self._spread(point)
            for step in steps:  # An infinity has an image, but would spoil the gradient.
                y, is_far = step.forward(x).detach(), ~x.isfinite()
                live = step.forward(x.masked_fill(is_far, 1))
                x = torch.where(is_far, y, live) if y.shape == x.shape else live
            return x

        # Only a squashing step brings an infinite end within reach.
        has_limits = is_monotone and any(not is_real(innermost(step.transform.codomain)) for step in steps)
        jumps = jumps.map(lambda points: [image(x) if may_be_finite(x) or has_limits else x for x in points])
        return jumps._replace(are_points=jumps.are_points and _are_elementwise(steps))

    def _quadrature(self) -> tuple[Tensor, Tensor]:
        # A monotone transform of a density can have a far heavier tail, which needs nodes of its own.
        is_smooth = has_density(self) and not self._has_atoms()
        if is_smooth and all(step.is_monotone for step in self._steps()):
            return super()._quadrature()
        nodes, weights = quadrature(self._base)
        return self._mapped(nodes), weights

    def _deterministic_sample(self) -> Tensor:
        x = self._base.deterministic_sample
        return self._kept_off_end(self._steps(), x, self._mapped(x))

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
        if not is_discrete(self._base) and not (self._is_stepped() and self._is_bijective()):
            self._affine_steps("mode", "deterministic_sample, or maximise log_prob")
        return self._mapped(self._base.mode)

    def _stddev(self) -> Tensor:
        steps = self._affine_steps("variance", "the variance of samples")
        return functools.reduce(lambda spread, step: step.stretched(spread), steps, self._base.stddev)

    def _entropy(self) -> Tensor:
        if self._is_stepped() and self._is_bijective():
            return self._base.entropy()
        steps, base = self._affine_steps("entropy", "the mean of -log_prob over samples"), self._base
        entropy, x = base.entropy(), self._reference().new_zeros(base._shape + base.event_shape)
        share = mass_off_atoms(base) if base._has_atoms() else None
        for step in steps:
            y, rank = step.forward(x), x.ndim - len(base._shape)
            if share is None:
                entropy = entropy + step.log_jacobian(x, y, rank)
            elif _are_elementwise([step]):  # Only the density is stretched.
                entropy = entropy + sum_last(share * step.log_jacobian(x, y, 0), rank)
            else:
                raise self._lacks("entropy over atoms unless its transforms are elementwise", "samples")
            x = y
        return entropy

    def _is_bijective(self) -> bool:
        return all(step.transform.bijective for step in self._steps())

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


def _are_elementwise(steps: list[Step]) -> bool:
    return all(
        (step.is_affine and step.is_monotone)
        or step.transform.domain.event_dim == step.transform.codomain.event_dim == 0
        for step in steps
    )


def _is_near(atom: Tensor, value: Tensor) -> Tensor:
    # `isclose` has no batching rule for vmap.
    return (atom == value) | ((atom / value - 1).abs() <= _SLACK * torch.finfo(value.dtype).eps)


def _before(x: Tensor, is_computed: bool = False) -> Tensor:
    """The next float down, or the first that no longer counts as an atom that a transform has put at `x`."""
    x, info = x.detach(), torch.finfo(x.dtype)
    return x - clamp(x.abs() * info.eps * (2 * _SLACK + 1 if is_computed else 0.51), info.tiny, info.max)


@in_float64
def _at_wide_atoms(
    d: TransformedDistribution, *values: Tensor, hits: list[Tensor], formula: Callable[..., Tensor]
) -> Tensor:
    return formula(d, *[torch.where(on.to(y.device), d._nearest_atom(y), y) for y, on in zip(values, hits)])


def _off_open_end(steps: list[Step], samples: Tensor) -> Tensor:
    """Move draws that have underflowed onto an end that the support lacks, unless a cache knows them."""
    last = steps[-1].transform if steps else None
    if last is not None and not last._cache_size and isinstance(last.codomain, constraints.greater_than):
        return pulled_inside(last.codomain, samples)
    return samples
