"""Deterministic means over a scalar distribution: sums over its values, or quadrature between its quantiles."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from containers import is_readable, is_recorded, needs_gradient
from tensordist._core.evaluation import has_density, is_discrete, own_log_prob, scalar_rows
from tensordist._core.quantiles import ends, has_tails
from tensordist._core.support import atoms_of
from tensordist._core.tails import tail
from tensordist._kernels.clamping import clamp
from tensordist._kernels.devices import constant_table
from tensordist._kernels.panels import PANEL_ORDER, closed_knots, knots_within, leading, panel_rule
from tensordist._kernels.precision import in_float64
from tensordist._kernels.quadrature import tanh_sinh
from tensordist._kernels.row_chunks import in_row_chunks, may_occur

_KNOT_LOGITS = (-22.0, -13.0, -7.0, -3.5, -1.5, -0.5, 0.0, 0.5, 1.5, 3.5, 7.0, 13.0, 22.0)
_USUAL_POINTS = 30 * PANEL_ORDER
# A sum over counts leaves out the tails past this logit, and refuses more terms than this.
_COUNTED_LOGIT, _MOST_COUNTS = 60.0, 2**22
_FEW_COUNTS = 256  # It is quicker to sum them all than to search for the tails.
_SAMPLES = "the mean over samples"


def expectation(d: Any, function: Callable[..., Tensor], *arguments: Any) -> Tensor:
    """The mean of `function(x, *arguments)` for x from a scalar distribution, in float64 and in chunks.

    x has one more dimension in front. `arguments` are tensors or distributions that broadcast with the rows;
    `function` must get all that differs by row through them. Where the mean diverges it is inf or NaN.
    """

    def mean(rows: Any, *chunk: Any) -> Tensor:
        nodes, weights = quadrature(rows, max([x.ndim for x in chunk], default=0))
        values = function(nodes, *chunk)
        terms = weights * values.masked_fill((weights == 0) & ~values.isfinite(), 0)
        return terms.sum(0) + divergence(nodes, weights, terms)

    return by_rows(d, mean, *arguments)


def by_rows(d: Any, function: Callable[..., Tensor], *arguments: Any) -> Tensor:
    """`function(d, *arguments)` in float64 and in chunks, for one that calls `quadrature(d)` or `d._knots()`."""
    if d._family_event_shape():
        raise d._lacks("quadrature over events of several elements", _SAMPLES)
    return _chunked(scalar_rows(d)._unvalidated(), function, *arguments)


@in_float64
def _chunked(d: Any, function: Callable[..., Tensor], *arguments: Any) -> Tensor:
    return in_row_chunks(function, _points(d), d, *arguments)


def _points(d: Any) -> int:
    """About how many numbers the quadrature of one row takes."""
    like = d._reference()
    if not is_readable(like) or not d._shape.numel():
        return _USUAL_POINTS
    parts = max([part._full_shape.numel() // d._shape.numel() for part in d._components()], default=1)
    if d.has_enumerate_support:
        with contextlib.suppress(NotImplementedError):  # Its rows may have different numbers of values.
            return len(d.enumerate_support(expand=False)) * parts
    if is_discrete(d) and has_tails(d):
        first, last = _counted_range(d)
        return int(clamp((last - first).nan_to_num(0.0), max=_MOST_COUNTS).max()) * parts + 1
    return _USUAL_POINTS * parts**2


def quadrature(d: Any, ndim: int = 0) -> tuple[Tensor, Tensor]:
    """`d._quadrature()`, with the same shape for both, and at least `ndim` dimensions behind the first."""
    nodes, weights = d._quadrature()
    shape = (nodes.shape[0], *[1] * (ndim - len(d._full_shape)), *d._full_shape)
    whole = (nodes.shape[0], *d._full_shape)
    return nodes.expand(whole).reshape(shape), weights.expand(whole).reshape(shape)


def weighted_sum(weights: Tensor, terms: Tensor) -> Tensor:
    """The sum over the nodes. One with no weight adds nothing, even if its term is infinite."""
    return (weights * terms.masked_fill((weights == 0) & ~terms.isfinite(), 0)).sum(0)


def divergence(nodes: Tensor, weights: Tensor, terms: Tensor) -> Tensor:
    """0 if the farthest nodes of a power tail add nothing to a sum. Else the infinity they lead to, or NaN."""
    nodes, weights, terms = nodes.detach(), weights.detach(), terms.detach()
    offsets = nodes - nodes.gather(0, weights.argmax(0, keepdim=True))
    sizes = offsets.abs() / offsets.abs().masked_fill(weights < 1e-10, 0).amax(0)
    reach = sizes.masked_fill(weights == 0, 0).amax(0)
    is_far = ((sizes > 1e25) & (sizes > reach**0.75)) | (offsets.abs() > 1e280)
    total = terms.abs().sum(0)
    # A tail that leaves the floats takes some of the mass with it.
    result = torch.zeros_like(total).masked_fill((weights.sum(0) - 1).abs() > 1e-6, math.nan)
    for side in (offsets < 0, offsets > 0):
        far = torch.where(is_far & side, terms, 0.0).sum(0)
        share = far.abs() / total
        limit = torch.where((share > 0.1) | far.isinf(), far * math.inf, math.nan)
        result = result + torch.where((share > 1e-6) | far.isinf(), limit, 0.0)
    return result


def derived_knots(d: Any) -> Tensor:
    like, shape = d._reference(), d._full_shape
    quantiles = d._quantile_at_logit(leading(constant_table(_KNOT_LOGITS, like), len(shape)))
    quantiles = quantiles.expand(-1, *shape)
    # An atom that is not finite stands for none in that row.
    atoms = [like.new_zeros(shape) + atom for atom in atoms_of(d._support)]
    atoms = [torch.where(atom.isfinite(), atom, quantiles[0]) for atom in atoms]
    return torch.cat([quantiles, torch.stack([*(end.expand(shape) for end in ends(d)), *atoms])])


def derived_quadrature(d: Any) -> tuple[Tensor, Tensor]:
    if d.has_enumerate_support or is_discrete(d):
        values = _values(d)
        return values, own_log_prob(d, values).exp()
    if not has_tails(d) and not d._defines("_icdf") and not d._defines("_quantile_at_logit"):
        raise d._lacks("quadrature without a cdf or a quantile function", _SAMPLES)
    if has_tails(d) and has_density(d) and d._defines("_log_prob"):
        return density_rule(d)
    levels, rests, weights = tanh_sinh(8 * PANEL_ORDER, d._reference(), 2.68)
    ndim = len(d._full_shape)
    return d._quantile_at_logit(leading(levels.log() - rests.log(), ndim)), leading(weights, ndim)


def _counted_range(d: Any) -> tuple[Tensor, Tensor]:
    first, last = (end.detach().expand(d._full_shape) for end in ends(d))
    if not may_occur(~(last - first < _FEW_COUNTS)):
        return first, last
    logits = leading(constant_table((-_COUNTED_LOGIT, _COUNTED_LOGIT), d._reference()), len(d._full_shape))
    with torch.no_grad():
        first, last = d.detach()._quantile_at_logit(logits)
    return first, last


def _values(d: Any) -> Tensor:
    """Every value that has any mass to speak of."""
    like = d._reference()
    if d.has_enumerate_support and d._shape.numel():
        try:
            return d.enumerate_support(expand=False).to(like.dtype)  # type: ignore[no-any-return]
        except NotImplementedError:  # Its rows have different numbers of values.
            pass
    if like.is_meta:
        return like.new_empty(1, *d._full_shape)  # type: ignore[no-any-return]
    if is_recorded() and not torch.compiler.is_compiling():
        raise d._lacks("sum over its counts in a trace, as their number depends on values", _SAMPLES)
    first, last = _counted_range(d)
    spans = (last - first).nan_to_num(0.0)
    count = float(spans.max()) + 1 if spans.numel() else 1
    if count > _MOST_COUNTS:
        raise d._lacks(f"sum over more than {_MOST_COUNTS} counts", _SAMPLES)
    return first + leading(torch.arange(int(count), device=like.device), first.ndim)


def guarded_tail(d: Any, name: str, points: Tensor, centre: Tensor) -> Tensor:
    """The cdf or the survival at points so far out that a formula, or its gradient, may overflow there."""
    plain = clamp(tail(d.detach(), name, points.detach()), 0, 1)  # That of an angle goes on past a turn.
    plain = torch.where(
        plain.isnan(), (points > centre if name == "cdf" else points <= centre).to(plain.dtype), plain
    )
    if not (torch.is_grad_enabled() or needs_gradient(points)):
        return plain
    is_flat = (plain < 1e-100) | (plain == 1)
    return torch.where(is_flat, plain, tail(d, name, torch.where(is_flat, centre, points)))


def density_rule(d: Any, kinks: Sequence[Tensor] = ()) -> tuple[Tensor, Tensor]:
    """`kinks` are more knots, where the integrand is not smooth."""
    knots, centre, width = closed_knots(torch.cat([*(knots_within(x, *ends(d)) for x in kinks), d._knots()]))
    nodes, lengths = panel_rule(knots, centre, width)
    # Far out a formula may overflow, and on a knot there may be an atom or a pole. Such nodes are left out.
    is_inside = (nodes > knots[:-1, None]) & (nodes < knots[1:, None])
    log_densities = own_log_prob(d.detach(), nodes.detach())
    is_used = is_inside & (log_densities < math.inf) & (log_densities + lengths.detach().log() > -700)
    heaviest = (
        (log_densities + lengths.detach().log()).masked_fill(~is_used, -math.inf).flatten(0, 1).argmax(0)
    )
    nodes = torch.where(is_used, nodes, nodes.detach().flatten(0, 1).gather(0, heaviest[None]))
    if torch.is_grad_enabled() or needs_gradient(nodes):
        log_densities = own_log_prob(d, nodes)
    weights = (log_densities + lengths.masked_fill(~is_used, 1).log()).masked_fill(~is_used, -math.inf).exp()

    # The mass that a panel's nodes miss is at a pole or on an atom, and so at one of its ends.
    below, above = (guarded_tail(d, name, knots, centre) for name in ("cdf", "survival"))
    missed = torch.where(below[1:] < 0.5, below.diff(dim=0), -above.diff(dim=0)) - weights.sum(1)
    # Less than this is rounding. A panel of no length has no mass, but may be about to get some.
    has_length = knots.diff(dim=0) > 1e-13 * knots[1:].abs()
    is_noise = (missed.abs() < 1e-13) & has_length
    densities = log_densities.detach().masked_fill(~is_used, -math.inf)
    first_half, second_half = (
        densities[:, : PANEL_ORDER // 2].amax(1),
        densities[:, PANEL_ORDER // 2 :].amax(1),
    )
    is_at_start = torch.where(first_half == second_half, knots[:-1] < centre, first_half > second_half)
    margins = knots.detach().abs() * torch.finfo(knots.dtype).eps + 1e-300
    places = torch.where(is_at_start, (knots + margins)[:-1], (knots - margins)[1:])
    # The mass that it gets lies about its middle, which matters to second derivatives.
    to_middle = (knots[:-1] + knots[1:]) / 2 - places
    places = torch.where(has_length, places, places + (to_middle - to_middle.detach()))
    for atom in atoms_of(d._support):
        places = torch.where(knots[1:] == atom, atom, places)
    is_noise = torch.cat([below[:1] < 1e-13, is_noise])
    missed = torch.cat([below[:1].masked_fill(knots[:1] < -1e299, 0), missed]).masked_fill(is_noise, 0)
    places = torch.where(is_noise, nodes[0, 0].detach(), torch.cat([knots[:1], places]))
    return torch.cat([places, nodes.flatten(0, 1)]), torch.cat([missed, weights.flatten(0, 1)])
