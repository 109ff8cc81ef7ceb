"""What the wrappers of one scalar distribution share: checks of the base, and summaries by quadrature."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, ClassVar

import torch
from torch import Generator, Size, Tensor

from containers import is_readable
from tensordist._core import TensorDistribution, call_sampler, component
from tensordist._core.evaluation import is_discrete, scalar_rows
from tensordist._core.expectations import by_rows, density_rule, divergence, quadrature, weighted_sum
from tensordist._core.quantiles import ends
from tensordist._core.support import atoms_of, bounds
from tensordist._kernels.clamping import clamp
from tensordist._kernels.elementary import log1mexp
from tensordist._kernels.panels import leading
from tensordist._kernels.row_chunks import is_seen
from tensordist._wrappers._scalar_base import (
    check_masses_are_declared,
    check_scalar,
    has_cdf,
    name_of,
)

_MOST_LISTED = 2**12


class UnivariateWrapper(TensorDistribution):
    """Its formulas take any value, so they pass on to the base what lies outside their own support."""

    base: TensorDistribution = component()
    _log_prob_covers_outside = _cdf_covers_ends = True
    _always_has_entropy = False
    _needs_cdf: ClassVar[bool] = True
    _needs_density: ClassVar[bool] = True

    def _check_shapes(self) -> None:
        owner, base = type(self).__name__, self.base
        check_scalar(owner, base)
        if self._needs_density:
            check_masses_are_declared(owner, base)
        if self._needs_cdf and not has_cdf(base):
            raise NotImplementedError(
                f"{owner} needs the cdf of its base, and {name_of(base)} has none; use a subclass that has one"
            )

    def _base_log_prob(self, value: Tensor) -> Tensor:
        return self.base._unvalidated().log_prob(value)

    def _base_sample(self, shape: Size, generator: Generator | None) -> Tensor:
        samples: Tensor = call_sampler(self.base.sample, self._sample_shape(shape), generator)
        return samples.to(self.dtype)

    def _base_rsample(self, shape: Size, generator: Generator | None) -> Tensor:
        if not self.has_rsample:
            raise self._lacks(f"reparameterised sampler over {name_of(self.base)}", "sample()")
        return call_sampler(self.base.rsample, self._sample_shape(shape), generator)  # type: ignore[no-any-return]

    def _inverted_noise(self, shape: Size, generator: Generator | None) -> Tensor:
        noise = self._uniform(shape, generator)
        return self._quantile_at_logit(clamp(noise, min=torch.finfo(noise.dtype).eps / 4).logit())

    def _log_tails(self, value: Tensor) -> tuple[Tensor, Tensor]:
        """The logs of the cdf and the survival function. Only the smaller needs all its digits."""
        raise NotImplementedError

    def _log_tail(self, value: Tensor, upper: bool) -> Tensor:
        below, above = self._log_tails(value)
        near, far = (above, below) if upper else (below, above)
        is_small = near < far
        return torch.where(is_small, near, log1mexp(far.masked_fill(is_small, -1)))

    # Values

    def _common_range(self) -> range | None:
        """Its values, if they are a few integers and the same in every row."""
        if not is_discrete(self):
            return None
        limits = []
        for end in bounds(self._support):
            if isinstance(end, Tensor):
                if not is_readable(end) or not end.numel() or end.amin() != end.amax():
                    return None
                end = end.amin().item()
            limits.append(end)
        first, last = limits
        return range(int(first), int(last) + 1) if last - first < _MOST_LISTED else None

    @property
    def has_enumerate_support(self) -> bool:  # type: ignore[override]
        return self._common_range() is not None

    def _enumerate_support(self) -> Tensor:
        values = self._common_range()
        if values is None:
            raise self._lacks(
                f"list of values unless all rows share at most {_MOST_LISTED} integers", "sample()"
            )
        return torch.arange(values.start, values.stop, dtype=self.dtype, device=self._reference().device)

    # Summaries

    def _rule_with(self, kinks: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        """A `_quadrature` for an integrand that follows the density, and may have more knots of its own."""
        return super()._quadrature() if is_discrete(self) else density_rule(self, kinks)

    def _base_rule_with(self, kinks: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        base = self.base
        return base._rule_with(kinks) if isinstance(base, UnivariateWrapper) else density_rule(base, kinks)

    def _quadrature(self) -> tuple[Tensor, Tensor]:
        return self._rule_with([])

    def _mean(self) -> Tensor:
        return by_rows(self, lambda rows: _mean_and_variance(rows)[0])

    def _variance(self) -> Tensor:
        return by_rows(self, lambda rows: _mean_and_variance(rows)[1])

    def _entropy(self) -> Tensor:
        def of_rows(rows: UnivariateWrapper) -> Tensor:
            nodes, weights = rows._rule_with([])
            return weighted_sum(weights, -rows._log_prob(nodes))

        return by_rows(self, of_rows)

    def _peaks(self) -> list[Tensor]:
        """The points, apart from its ends and atoms, at or beside which it may be highest."""
        base = self.base
        if isinstance(base, UnivariateWrapper):
            return base._candidate_modes()
        lower, upper = bounds(base.support)
        has_classes = not isinstance(lower, Tensor) and not isinstance(upper, Tensor) and upper < _MOST_LISTED
        if has_classes and base.has_enumerate_support:
            return list(base.enumerate_support().to(self.dtype))
        return [base.mode.to(self.dtype), *ends(base)]

    def _candidate_modes(self) -> list[Tensor]:
        zero, support = self._reference().new_zeros(self._full_shape), self._support
        lower, upper = ends(self)
        points = [clamp(zero + x, lower, upper) for x in (*self._peaks(), lower, upper, *atoms_of(support))]
        if support.is_discrete:
            return [x + step for step in (0, -1, 1) for x in points]
        atoms = [(zero + x).detach() for x in atoms_of(support)]
        return points + [x.nextafter(zero + way * math.inf) for x in atoms for way in (-1, 1)]

    def _best_candidate(self) -> tuple[Tensor, Tensor]:
        best, *others = points = self._candidate_modes()
        log_probs = self.detach()._log_prob(torch.stack(points).detach())
        peak, place = log_probs.nan_to_num(-math.inf, math.inf, -math.inf).max(0)
        for index, point in enumerate(others, 1):  # A gather would keep them all for the backward pass.
            best = torch.where(place == index, point, best)
        return best, peak

    def _mode(self) -> Tensor:
        best, peak = self._best_candidate()
        # The base tells only its highest peak. If that was cut off, another may stand above the candidates.
        fixed = scalar_rows(self.detach())._unvalidated()
        levels = leading(torch.linspace(0.02, 0.98, 25, dtype=best.dtype, device=best.device), best.ndim)
        rival = fixed._log_prob(fixed.icdf(levels)).amax(0)
        is_beaten = rival > peak + 1e-4 * (1 + rival.abs())
        if is_seen(is_beaten):
            raise self._lacks(
                f"mode, as this {name_of(self.base)} has several peaks", "median, or maximise log_prob"
            )
        return best.masked_fill(is_beaten, math.nan)

    def _deterministic_sample(self) -> Tensor:
        if is_discrete(self):
            try:
                return self._mode()
            except NotImplementedError:
                pass
        return self._median()

    def _why_no_kl(self, other: Any) -> str:
        if type(other) is not type(self):
            return ""
        return f", as their bases, {name_of(self.base)} and {name_of(other.base)}, have none"


def _mean_and_variance(d: UnivariateWrapper) -> tuple[Tensor, Tensor]:
    nodes, weights = quadrature(d)
    # Measured from the heaviest node, a small spread about a large mean keeps its digits.
    origin = nodes.detach().gather(0, weights.detach().argmax(0, keepdim=True))[0]
    first = weights * (nodes - origin)
    centred = nodes - origin - first.sum(0)
    second = weights * centred * centred
    mean = origin + first.sum(0) + divergence(nodes, weights, first)
    return mean, second.sum(0) + divergence(nodes, weights, second)
