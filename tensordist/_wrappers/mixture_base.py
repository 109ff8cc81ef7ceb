"""The mathematics of a mixture, however its components are stored."""

from __future__ import annotations

import math
from collections.abc import Callable
from operator import attrgetter
from typing import Any

import torch
from torch import Generator, Size, Tensor
from typing_extensions import Self

from containers import MismatchError, needs_gradient
from tensordist._core import TensorDistribution, elementwise, sum_last
from tensordist._core.evaluation import operands
from tensordist._core.expectations import quadrature
from tensordist._core.foreign import Foreign
from tensordist._core.intervals import derived_log_hazard
from tensordist._core.support import bounds, innermost, is_integer_range
from tensordist._core.tails import LIMITS, OPPOSITE
from tensordist._families.categorical import Categorical
from tensordist._families.gaussian import Normal, TanhNormal
from tensordist._kernels.broadcast import known_equal
from tensordist._kernels.clamping import clamp
from tensordist._kernels.elementary import HALF_LOG_TWO_PI, log1mexp
from tensordist._kernels.masking import padded_to
from tensordist._kernels.mixing import bounded_exp, following_root, least_float_where, log_sum_exp
from tensordist._kernels.row_chunks import may_occur
from tensordist._kernels.tanh_normal import squash, tanh_normal_sample_and_log_prob
from tensordist._wrappers.transformed import TransformedDistribution
from tensordist._wrappers.values import check_in_support, count_atoms, in_support, without_independent

_TAIL_FORMULAS = (*(f"_{name}" for name in LIMITS), "_log_tail", "_elementwise", "cdf")


def check_weights(weights: Any, owner: str, name: str, error: type[Exception] = TypeError) -> None:
    if not isinstance(weights, Categorical):
        raise error(f"{owner}: {name} must be a Categorical, got a {type(weights).__name__}")
    if weights._event_dims:
        raise MismatchError(
            f"{owner}: {name} must draw one index, got event shape {tuple(weights.event_shape)}; "
            f"give event_dims to the {owner} itself"
        )


class MixtureBase(TensorDistribution):
    """A subclass stores a Categorical and its members: a batch of components, or one member for each."""

    _log_prob_covers_outside = _cdf_covers_ends = True
    _always_has_entropy = False

    @property
    def _weights(self) -> Categorical:
        raise NotImplementedError

    def _member_keys(self) -> list[str]:
        raise NotImplementedError

    def _each(self, ask: Callable[..., Any], *values: Any, by_row: bool = False) -> Any:
        """`ask(member, *values)`, with the components along `_part_axis`, or along the last axis `by_row`."""
        raise NotImplementedError

    def _members(self) -> list[Any]:
        return [self._data[key] for key in self._member_keys()]

    def _with_members(self, members: list[Any]) -> Self:
        return self._new({**self._data, **dict(zip(self._member_keys(), members))}, self._shape)

    def _family_event_shape(self) -> Size:
        return self._members()[0].event_shape  # type: ignore[no-any-return]

    @property
    def _part_axis(self) -> int:
        """Where the components lie in a tensor that has their events too."""
        return -1 - len(self._family_event_shape())

    def _by_event(self, weights: Tensor) -> Tensor:
        return padded_to(weights, weights.ndim + len(self._family_event_shape()))

    def _absent(self) -> Tensor:
        return self._weights.logits == -math.inf

    def _picked(self, values: Tensor, index: Tensor) -> Tensor:
        index = self._by_event(index.unsqueeze(-1)).expand(*index.shape, 1, *self._family_event_shape())
        return values.gather(self._part_axis, index).squeeze(self._part_axis)

    def _chosen(self, ask: Callable[[Any], Any], index: Tensor) -> Any:
        """The answer of the component that `index` names."""
        return self._picked(self._each(ask), index)

    # Densities

    def _in_support(self, value: Any) -> Tensor:
        return self._each(in_support, value, by_row=True).any(-1)  # type: ignore[no-any-return]

    def _validate_sample(self, value: Tensor) -> None:
        check_in_support(self, value)

    def _log_probs_and_atoms(self, value: Any) -> tuple[Tensor, Tensor | int]:
        """Each component's log-probability. Beside another's mass at the same value, a density is nothing."""
        # A value outside one component's support may be in another's.
        log_probs = self._each(lambda part, x: part._unvalidated().log_prob(x), value, by_row=True)
        counts = self._each(count_atoms, value, by_row=True)
        if not isinstance(counts, Tensor):
            return log_probs, counts
        most = torch.where((log_probs > -math.inf) & ~self._absent(), counts, 0).amax(-1)
        return log_probs.masked_fill(counts < most.unsqueeze(-1), -math.inf), most

    def _count_atoms(self, value: Any) -> Tensor | int:
        counts = self._each(count_atoms, value, by_row=True)
        return self._log_probs_and_atoms(value)[1] if isinstance(counts, Tensor) else counts

    def _log_prob(self, value: Any) -> Tensor:
        return self._log_average(self._log_probs_and_atoms(value)[0], -1)

    def _log_average(self, logs: Tensor, axis: int) -> Tensor:
        """The log of the weighted sum of `exp(logs)`."""
        weights = self._weights
        log_weights = weights.logits
        log_weights = padded_to(log_weights, log_weights.ndim - 1 - axis)
        absent = log_weights == -math.inf
        if not may_occur(absent):
            return log_sum_exp(logs + log_weights, axis)
        total = log_sum_exp(_weighted(logs, log_weights, absent), axis)
        if not needs_gradient(log_weights) or not ("probs" in weights._data or "unimix" in weights._data):
            return total
        # A weight of 0 has a derivative, which its logarithm cannot carry. This adds it, and a value of 0.
        zeros = torch.where(absent, padded_to(weights.probs, absent.ndim), 0.0)
        return total + (zeros * bounded_exp(logs - total.unsqueeze(axis))).sum(axis).log1p()

    def responsibilities(self, value: Any) -> Categorical:
        """The distribution of the component that gave `value`.

        >>> weights = tensordist.Categorical(probs=torch.tensor([0.25, 0.75]))
        >>> parts = tensordist.Normal(torch.tensor([-1.0, 1.0]), 1.0)
        >>> tensordist.MixtureSameFamily(weights, parts).responsibilities(0.0).probs
        tensor([0.2500, 0.7500])
        """
        working, point, dtype = self._operands(value)
        log_weights = working._weights.logits
        logits = _weighted(working._log_probs_and_atoms(point)[0], log_weights, log_weights == -math.inf)
        top = logits.detach().amax(-1, keepdim=True)
        if self._validates(top):
            working._validate_sample(point)
            if not top.isfinite().all():
                place = tuple((~top[..., 0].isfinite()).nonzero()[0].tolist())
                raise ValueError(
                    f"{type(self).__name__}: responsibilities need a value with a finite log-probability"
                    + (f", and that at index {place} has none" if place else "")
                )
        # Far in a tail the logits are large, and a narrower dtype would lose their differences.
        logits = (logits - top).to(dtype)
        return Categorical(logits=logits, validate_args=self._validate, event_dims=self._event_dims)

    def _operands(self, value: Any) -> tuple[Any, Any, torch.dtype]:
        return operands(self, value)

    # Sampling

    def _sample(self, shape: Size, generator: Generator | None) -> Any:
        sample_shape = self._sample_shape(shape)
        index = self._weights.sample(sample_shape, generator)
        options = {} if generator is None else {"generator": generator}
        return self._chosen(lambda part: part.sample(sample_shape, **options), index)

    def _keep_inside(self, samples: Tensor) -> Tensor:
        # Each component moves the sample into its own support, and the one that moves it least had it there.
        def move(part: Any, x: Tensor) -> Any:
            return part._keep_inside(x.expand(torch.broadcast_shapes(x.shape, part.shape + part.event_shape)))

        moved = self._each(move, samples)
        distance = sum_last((moved.float() - samples.unsqueeze(self._part_axis)).abs(), -1 - self._part_axis)
        return self._picked(moved, distance.masked_fill(self._absent(), math.inf).argmin(-1))

    @property
    def has_rsample(self) -> bool:  # type: ignore[override]
        if not all(_has_smooth_cdf(member) for member in self._members()):
            return False
        jumps = self._jumps()
        return jumps is None or not self._may_read(jumps) or not jumps.any()

    def _has_pathwise_gradient(self) -> bool:
        return not learns_weights(self) and super()._has_pathwise_gradient()

    def _jumps(self) -> Tensor | None:
        """The rows in which a sample can jump as the parameters move, which no pathwise gradient sees."""
        ends = zip(*[bounds(innermost(member.support)) for member in self._members()])
        are_common = [all(not isinstance(end, Tensor) and end == side[0] for end in side) for side in ends]
        rank = len(self._family_event_shape())
        if all(are_common) or (any(are_common) and not rank):
            return None

        def end_of(part: Any, side: int) -> Any:
            zero = part._reference().new_zeros(()).expand(part.shape + part.event_shape)
            return (zero + bounds(innermost(part.support))[side]).detach()

        lower, upper = self._each(lambda part: end_of(part, 0)), self._each(lambda part: end_of(part, 1))
        if rank:
            first_lower, first_upper = (end.narrow(self._part_axis, 0, 1) for end in (lower, upper))
            return ((lower != first_lower) | (upper != first_upper)).flatten(self._part_axis).any(-1)  # type: ignore[no-any-return]
        starts_before = (lower.unsqueeze(-2) < lower.unsqueeze(-1)) & ~self._absent().unsqueeze(-2)
        reaches = starts_before & (upper.unsqueeze(-2) >= lower.unsqueeze(-1))
        return (starts_before.any(-1) & ~reaches.any(-1)).any(-1)  # type: ignore[no-any-return]

    def _before_squashing(self) -> tuple[Self, tuple[Tensor, ...]] | None:
        """For TanhNormals with common bounds, the mixture of their Normals, whose samples do not saturate."""
        members: list[Any] = [without_independent(member) for member in self._members()]
        if any(type(member) is not TanhNormal for member in members):
            return None
        squashed, ends = self._with_members(members), []
        for name in ("low", "high") if any(member._has_bounds() for member in members) else ():
            each = squashed._each(attrgetter(name))
            if not known_equal(each, each.narrow(self._part_axis, 0, 1)):
                return None
            ends.append(each.select(self._part_axis, 0))
        if any(map(needs_gradient, ends)):  # Each component is owed its own share of that gradient.
            return None
        normals = [Normal(x.loc, x.scale, validate_args=False).to_event(x._event_dims) for x in members]
        return self._with_members(normals), tuple(ends)

    def _rsample_and_log_prob(self, shape: Size, generator: Generator | None) -> tuple[Tensor, Tensor]:
        if (found := self._before_squashing()) is None:
            return super()._rsample_and_log_prob(shape, generator)
        (u, log_probs), ends = found[0]._rsample_and_log_prob(shape, generator), found[1]
        # At its own centre, a standard Normal's squashed density is a constant over the slope.
        samples, at_centre = tanh_normal_sample_and_log_prob(
            u, torch.ones_like(u), torch.zeros_like(u), *ends
        )
        return samples, log_probs + sum_last(at_centre + HALF_LOG_TWO_PI, -1 - self._part_axis)

    def _rsample(self, shape: Size, generator: Generator | None) -> Tensor:
        if (found := self._before_squashing()) is not None:
            return squash(found[0]._rsample(shape, generator), *found[1])
        alternative = "sample() with a score-function gradient"
        if not all(_has_smooth_cdf(member) for member in self._members()):
            needs = "its components are continuous, with a cdf and independent elements"
            raise self._lacks(f"reparameterised sampler unless {needs}", alternative)
        jumps = self._jumps()
        if jumps is not None and self._validates(jumps) and jumps.any():
            fault = "differ" if self._family_event_shape() else "leave a gap"
            raise self._lacks(f"reparameterised sampler where its components' supports {fault}", alternative)
        with torch.no_grad():
            samples: Tensor = self._sample(shape, generator).detach()
        if not torch.is_grad_enabled() and not needs_gradient(samples):
            return samples
        # Each element is the quantile of a mixture whose weights are conditioned on the elements before it.
        weights, evidence, elements = self._weights.probs, None, []
        points = samples.reshape(*shape, self._family_event_shape().numel()).unbind(-1)
        for marginal, point in zip(self._marginals(), points):
            if evidence is not None:
                total = self._log_average(evidence, -1).unsqueeze(-1)
                weights = self._weights.probs * bounded_exp(evidence - total)
            elements.append(marginal._at_fixed_level(point, weights, jumps))
            if len(elements) < len(points):
                log_probs = marginal._log_probs_and_atoms(elements[-1])[0]
                evidence = log_probs if evidence is None else evidence + log_probs
        return torch.stack(elements, -1).view(samples.shape)

    def _marginals(self) -> list[Self]:
        """The mixture of each element of the event."""
        if not self._family_event_shape():
            return [self]
        count, columns = self._family_event_shape().numel(), []
        for member in self._members():
            plain = without_independent(member)
            columns.append(plain._released(plain._event_dims).reshape(*member.shape, count).unbind(-1))
        return [self._with_members(list(members)) for members in zip(*columns)]

    def _at_fixed_level(self, point: Tensor, weights: Tensor, is_lost: Tensor | None = None) -> Tensor:
        """`point`, with the derivatives of the quantile at its level."""
        with torch.no_grad():
            log_probs = self._log_probs_and_atoms(point)[0]
            density = log_sum_exp(_weighted(log_probs, weights.log(), weights == 0), -1).exp().detach()
        density = clamp(density, min=torch.finfo(point.dtype).tiny)
        return following_root(lambda x: self._level(x, weights), point, density, is_lost)

    def _level(self, value: Tensor, weights: Tensor) -> Tensor:
        """The cdf but for a constant, from the tail that has the digits."""
        below, above = ((weights * tail).sum(-1) for tail in self._both_tails("cdf", value))
        return torch.where(below < 0.5, below, -above)

    # For components with events, these are the marginals of each element.

    def _average(self, terms: Tensor) -> Tensor:
        return (self._by_event(self._weights.probs) * terms).sum(self._part_axis)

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
        near, far = (self._log_average(tail, self._part_axis) for tail in self._both_tails(name, value))
        small = near < far
        return torch.where(small, near, log1mexp(far.masked_fill(small, -1)))

    def _both_tails(self, name: str, value: Tensor) -> list[Tensor]:
        near, far = name, OPPOSITE[name]
        return [
            self._each(lambda part, x: getattr(part, near)(x), value),
            self._each(lambda part, x: getattr(part, far)(x), value),
        ]

    def _icdf(self, value: Tensor) -> Tensor:
        if self._family_event_shape():
            raise self._lacks("quantile function for components with events", "torch.quantile of samples")
        fixed, level = self.detach(), value.detach()
        inside = (level > 0) & (level < 1)
        has_steps = isinstance(counts := self._count_atoms(level), Tensor) or counts > 0

        def reached(x: Tensor) -> Tensor:
            if has_steps:  # The steps must fall just where `cdf` puts them.
                return fixed._cdf(x) >= level
            below, above = (fixed._average(tail) for tail in fixed._both_tails("cdf", x))
            return torch.where(level > 0.5, above <= 1 - level, below >= level)

        # The answer lies between the components' own quantiles.
        own = fixed._each(lambda part, x: part._unvalidated().icdf(x).to(x.dtype), level)
        absent = fixed._absent()
        lower, upper = own.masked_fill(absent, math.inf).amin(-1), own.masked_fill(absent, -math.inf).amax(-1)
        end = torch.where(level == 0, lower, upper)
        lower, upper = torch.where(inside, lower, end), torch.where(inside, upper, end)
        is_whole = all(is_integer_range(member.support) for member in self._members())
        quantile = least_float_where(reached, lower, upper, is_whole)
        quantile = torch.where(inside & ~lower.isnan(), quantile, end)
        if is_whole or not (torch.is_grad_enabled() or needs_gradient(value)):
            return quantile
        on_atom = quantile.new_zeros(()) < fixed._count_atoms(quantile)
        is_free = inside & quantile.isfinite() & ~on_atom
        point = torch.where(is_free, quantile, fixed._deterministic_sample())
        density = clamp(fixed._log_prob(point).exp(), min=torch.finfo(point.dtype).tiny)
        weights, target = self._weights.probs, value.nan_to_num()
        moving = following_root(
            lambda x: self._level(x, weights) - target, point, density.where(is_free, 1.0)
        )
        if has_steps:
            quantile = torch.where(on_atom, self._following_atom(quantile), quantile)
        return torch.where(is_free, moving, quantile)

    def _following_atom(self, atom: Tensor) -> Tensor:
        """`atom` as a quantile of the component that has most of its mass, so that it moves with that one."""

        def own(part: Any, x: Tensor) -> Any:
            fixed = part.detach()._unvalidated()
            middle = fixed.cdf(x) - fixed.log_prob(x).exp() / 2
            return part._unvalidated().icdf(clamp(middle.nan_to_num(0.5), 1e-30, 1 - 1e-7)).to(x.dtype)

        with torch.no_grad():
            index = (
                (self._log_probs_and_atoms(atom)[0] + self._weights.logits).nan_to_num(-math.inf).argmax(-1)
            )
        found = self._picked(self._each(own, atom), index)
        return torch.where(found == atom, found, atom)

    def _log_mass_between(self, low: Tensor, high: Tensor) -> Tensor:
        # Between two modes both tails are large, and only the components know the little that lies there.
        log_masses = self._each(lambda part, *ends: elementwise(part, "log_prob_between", *ends), low, high)
        return self._log_average(log_masses, self._part_axis)

    def _log_hazard_rate(self, value: Tensor) -> Tensor:
        return derived_log_hazard(self, value, self._count_atoms(value) > 0)

    def _is_stepped(self) -> bool:
        return all(without_independent(member)._is_stepped() for member in self._members())

    def _side_by_side(self, points: Tensor) -> Tensor:
        """The points of all the components in a member, along the first dimension."""
        return points.movedim(-1, 0).flatten(0, 1) if points.ndim > 1 + len(self._full_shape) else points

    def _knots(self) -> Tensor:
        own = [quadrature(x)[0] if x._is_stepped() else x._knots() for x in self._members()]
        return torch.cat([self._side_by_side(knots) for knots in own])

    def _quadrature(self) -> tuple[Tensor, Tensor]:
        members, probs = self._members(), self._weights.probs
        nodes, weights = [], []
        for member, share in zip(members, [probs] if members[0].ndim > probs.ndim - 1 else probs.unbind(-1)):
            own_nodes, own_weights = quadrature(member)
            nodes.append(self._side_by_side(own_nodes))
            weights.append(self._side_by_side(own_weights * share))
        return torch.cat(nodes), torch.cat(weights)

    # Summaries

    def _present(self, moments: Tensor) -> Tensor:
        """Zero for an infinite moment that has no weight, whose product with it would be NaN."""
        return moments.masked_fill(self._by_event(self._absent()) & ~moments.isfinite(), 0)

    def _mean(self) -> Tensor:
        return self._average(self._present(self._each(lambda part: part.mean)))

    def _variance(self) -> Tensor:
        means = self._present(self._each(lambda part: part.mean))
        offsets = (means - self._average(means).unsqueeze(self._part_axis)).nan_to_num(0.0, 0.0, 0.0)
        return self._average(self._present(self._each(lambda part: part.variance) + offsets.square()))

    def _deterministic_sample(self) -> Any:
        if self.has_enumerate_support:
            try:
                return self._mode()
            except NotImplementedError:  # Binomials of unequal counts have no common list of values.
                pass
        return self._chosen(lambda part: part.deterministic_sample, self._weights.mode)

    def _table(self, quantity: str, alternative: str) -> tuple[Tensor, Tensor]:
        """Every value, and its log-probability in each row."""
        if not self.has_enumerate_support:
            raise self._lacks(f"{quantity} unless its components can be enumerated", alternative)
        values = self._enumerate_support()
        spread = values.reshape(values.shape[0], *[1] * len(self._full_shape), *values.shape[1:])
        return values, self._log_prob(spread)

    def _mode(self) -> Tensor:
        values, log_probs = self._table("mode", "deterministic_sample, or maximise log_prob")
        return values[log_probs.argmax(0)]

    def _entropy(self) -> Tensor:
        log_probs = self._table("entropy", "the mean of -log_prob over samples")[1]
        return -(log_probs.exp() * log_probs.masked_fill(log_probs == -math.inf, 0)).sum(0)


def _weighted(logs: Tensor, log_weights: Tensor, absent: Tensor) -> Tensor:
    """Their sum, which is -inf without weight even where a density is infinite."""
    return torch.where(absent, 0.0, logs) + log_weights


def learns_weights(d: TensorDistribution) -> bool:
    """Whether it holds a mixture whose weights need a gradient.

    Their pathwise gradient comes from the samples between the modes, which may be too rare ever to be seen.
    """
    if isinstance(d, MixtureBase) and any(tensor.requires_grad for _, tensor in d._weights._tensors()):
        return True
    return any(learns_weights(part) for part in d._components())


def _has_smooth_cdf(d: Any) -> bool:
    """Whether its elements are independent and reparameterised, each with a cdf and no atoms."""
    d = without_independent(d)
    if d._family_event_shape() or not d._has_density or not d.has_rsample or d.support is None:
        return False
    if d.support.is_discrete or getattr(innermost(d.support), "atoms", ()):
        return False
    if isinstance(d, Foreign):
        return not d._event_dims and type(d.held).cdf is not torch.distributions.Distribution.cdf
    if isinstance(d, TransformedDistribution):
        return all(step.is_monotone for step in d._steps()) and _has_smooth_cdf(d._base)
    return any(d._defines(formula) for formula in _TAIL_FORMULAS)
