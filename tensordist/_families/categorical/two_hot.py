import math
from dataclasses import KW_ONLY
from typing import Any

import torch
from torch import Generator, Size, Tensor
from torch.distributions import constraints

from containers import MismatchError
from tensordist._core import Parameter, parameter, register_kl, setting, summary
from tensordist._families.categorical._base import classes_kl, logits_parameter, probs_parameter
from tensordist._families.categorical._ordered import OrderedClasses
from tensordist._kernels.broadcast import compact
from tensordist._kernels.clamping import clamp
from tensordist._kernels.class_tables import pick, sample_classes, search, table_divergence

_LOW, _HIGH = -20.0, 20.0


class _BinsOrAnyTarget(constraints.Constraint):
    """Samples are bins, but every real number has a log-probability."""

    is_discrete = True

    def check(self, value: Tensor) -> Tensor:
        return value == value


class _Increasing(constraints.Constraint):
    event_dim = 1

    def check(self, value: Tensor) -> Tensor:
        return (value.diff() > 0).all(-1) & value.isfinite().all(-1)

    def __repr__(self) -> str:
        return "'finite and increasing'"


class TwoHot(OrderedClasses):
    """DreamerV3's regression head: the number `bins[k]` with probability `softmax(logits)[k]`.

    `log_prob` takes any real target. It interpolates the log-probabilities of the two bins around it
    linearly, which is minus the cross-entropy of its two-hot code; a target past either end counts as that
    end. `deterministic_sample` is the mean. Without `bins`, they are `sign(t) * expm1(|t|)` for t evenly
    spaced from `low` to `high`. The keyword `probs` takes the place of `logits`.

    >>> tensordist.TwoHot(torch.zeros(255)).mean
    tensor(0.)
    >>> tensordist.TwoHot(torch.tensor([0.2, 0.8]).log(), torch.tensor([0.0, 10.0])).log_prob(7.5)
    tensor(-0.5697)
    """

    logits: Parameter = logits_parameter()
    bins: Parameter = parameter(
        constraints.real_vector,
        1,
        default=None,
        requires=_Increasing(),
        trained=False,
        pad=lambda d: torch.linspace(-1, 1, d.param_shape[-1]),
    )
    _: KW_ONLY
    probs: Parameter = probs_parameter(kw_only=True)
    low: float = setting(default=_LOW, kw_only=True)
    high: float = setting(default=_HIGH, kw_only=True)
    _support = _BinsOrAnyTarget()
    _takes_indices = _has_density = False
    _interpolates = True

    def _check_shapes(self) -> None:
        if self._num_events < 2:
            raise MismatchError(
                f"TwoHot needs at least two bins, got weights of shape {tuple(self.param_shape)}"
            )
        low, high = self.low, self.high
        if not isinstance(low, (int, float)) or not isinstance(high, (int, float)):
            raise TypeError("TwoHot: low and high must be numbers; pass a tensor as bins")
        if "bins" in self._data and (low != _LOW or high != _HIGH):
            raise ValueError("TwoHot takes either bins, or low and high")
        reach = 700 if self.dtype.itemsize == 8 else 88
        if not -reach <= low < high <= reach:
            raise ValueError(
                f"TwoHot: low and high are in symlog space, and need -{reach} <= low < high <= {reach}, "
                f"got {low} and {high}; pass bins to place them yourself"
            )

    def _bins(self) -> Tensor:
        """The bins, with no more batch dimensions than they need."""
        if "bins" in self._data:
            return compact(self._data["bins"], 1)
        like, last = self._table, self._num_events - 1
        # Whole numbers about zero make the bins exactly symmetric, which those of linspace are not.
        steps = torch.arange(-last, last + 1, 2, dtype=like.dtype, device=like.device)
        spaced = steps / last * ((self.high - self.low) / 2) + (self.high + self.low) / 2
        return spaced.abs().expm1().copysign(spaced)

    def _derive(self, name: str) -> Any:
        if name == "bins":
            return summary(self, "_bins").nan_to_num(math.nan).expand(self.param_shape)
        return super()._derive(name)

    def _count_up_to(self, value: Tensor) -> Tensor:
        return search(self._bins().detach(), value.detach(), right=True)

    def _number_of(self, index: Tensor) -> Tensor:
        return pick(self._bins(), index)

    def _sample(self, shape: Size, generator: Generator | None) -> Tensor:
        return self._number_of(sample_classes(self._probs(), shape, generator))

    def _log_prob(self, value: Tensor) -> Tensor:
        bins, log_probs = self._bins(), self._log_probs()
        value = value.expand(torch.broadcast_shapes(value.shape, log_probs.shape[:-1]))
        above = clamp(search(bins.detach(), value.detach(), right=True), 1, self._num_events - 1)
        neighbours = torch.stack([above - 1, above])
        lower, upper = pick(bins, neighbours).unbind()
        at_bins = pick(log_probs, neighbours)
        value = clamp(value, lower, upper)
        is_merged = upper == lower  # By a cast to a narrower dtype.
        weights = torch.stack([upper - value, value - lower]) / (upper - lower).masked_fill(is_merged, 1)
        weights = weights.masked_fill(is_merged, 0.5)
        impossible = at_bins == -math.inf
        total: Tensor = (weights * at_bins.masked_fill(impossible, 0)).sum(0)
        return total.masked_fill((impossible & (weights > 0)).any(0), -math.inf)

    def enumerate_support(self, expand: bool = True) -> Tensor:
        if self._event_dims:
            return super().enumerate_support(expand)
        values = self.bins.movedim(-1, 0)
        shared = not expand and "bins" not in self._data
        return values[(slice(None), *[slice(1)] * self.ndim)] if shared else values

    def _mean(self) -> Tensor:
        # Each term meets its mirror image first. In any other order, terms of 1e6 leave an error near 1.
        terms = self._probs() * self._bins()
        return (terms + terms.flip(-1)).sum(-1) / 2

    _deterministic_sample = _mean

    def _variance(self) -> Tensor:
        offsets = self._bins() - self._mean().unsqueeze(-1)
        return (self._probs() * offsets * offsets).sum(-1)

    def _kl_terms(self, other: Any) -> None:
        if isinstance(other, TwoHot) and self._may_read(self.bins):
            is_alike = self._num_events == other._num_events and bool((self.bins == other.bins).all())
            if not is_alike:
                raise ValueError(
                    "an estimated KL needs two TwoHots with the same bins; kl_divergence is exact"
                )

    def _mode(self) -> Tensor:
        return self._number_of(self._table.argmax(-1))


@register_kl(TwoHot, TwoHot)
def _two_hot_two_hot(p: TwoHot, q: TwoHot) -> Tensor:
    given = "bins" in p._data or "bins" in q._data
    if not given and (p.low, p.high, p._num_events) == (q.low, q.high, q._num_events):
        return classes_kl(p, q)
    # Bins are matched by value. Mass of p on a number that is no bin of q makes the KL infinite.
    rows = torch.broadcast_shapes(p.param_shape[:-1], q.param_shape[:-1])
    p_bins, q_bins = (d.bins.detach().expand(*rows, -1).contiguous() for d in (p, q))
    log_p, log_q = (d._log_probs().expand(*rows, -1) for d in (p, q))
    twin = clamp(torch.searchsorted(p_bins, q_bins), max=p._num_events - 1)
    on_q_bins = log_p.gather(-1, twin).masked_fill(p_bins.gather(-1, twin) != q_bins, -math.inf)
    twin = clamp(torch.searchsorted(q_bins, p_bins), max=q._num_events - 1)
    stranded = ((q_bins.gather(-1, twin) != p_bins) & (log_p > -math.inf)).any(-1)
    return table_divergence(on_q_bins, log_q).masked_fill(stranded, math.inf)
