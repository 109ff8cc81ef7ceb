"""`fit`: closed forms first, then a numerical search for the parameters that are left."""

from __future__ import annotations

import functools
import math
from dataclasses import replace
from typing import Any, TypeVar

import torch
from torch import Size, Tensor
from torch.distributions import Distribution
from torch.utils._pytree import tree_map_only

from containers import Path
from tensordist._core import TensorDistribution
from tensordist._core.components import as_component
from tensordist._core.declared import Declared
from tensordist._core.evaluation import has_density, scalar_rows
from tensordist._core.support import innermost, satisfies, widened
from tensordist._fitting import observations
from tensordist._fitting.likelihood import Likelihood
from tensordist._fitting.minimise import minimised
from tensordist._fitting.observations import first_place, in_row, padded
from tensordist._fitting.operands import member_of, with_fixed
from tensordist._fitting.parameters import Layout, Values, forms_of, free_values, node_at, with_values
from tensordist._fitting.start import searched
from tensordist._kernels.precision import in_float64
from tensordist._wrappers.mixture_base import MixtureBase

Fitted = TypeVar("Fitted", bound=Distribution)

_BARRIERS = (1e-3, 1e-6, 1e-9, 1e-12)
# The log of the density, in units of the value itself, of a peak that is a millionth of that wide.
_SPIKE = 14.0
# Two searches whose mean log-probabilities are this close have found the same maximum, and a start that is this
# far behind another is not worth its long way.
_TIE, _HOPELESS = 1e-6, 10.0
# The probability of a mixture's component that explains no observation.
_UNUSED = 1e-6


def fit(family: type[Fitted] | Fitted, data: Any, weights: Any = None, **fixed: Any) -> Fitted:
    """The distribution of greatest likelihood for the observations along the first dimension of `data`.

    Each remaining batch position is a fit of its own, and a row of the result. That has no gradients.

    Args:
        family: a class, or a distribution to start from, as a wrapper or a mixture needs.
        weights: how much each observation counts, with the first dimensions of `data`. One of 0 is left out.
        fixed: parameters to hold at these values. Like bounds, they may have an entry for each observation,
            and then the result has that dimension too.

    Raises:
        ValueError: if the data are outside the support.
        RuntimeError: if the fit does not converge, as where the likelihood has no maximum.

    >>> tensordist.fit(tensordist.Normal, torch.tensor([[1.0, 10.0], [3.0, 30.0]])).scale
    tensor([ 1., 10.])
    """
    with torch.inference_mode(False), torch.enable_grad():
        data = observations.as_data(data)
        weights = observations.as_weights(weights, data).clone()
        data = observations.without_ignored(data.clone(), weights)
        event_dims = fixed.pop("event_dims", 0)
        leaves = observations.tensors_of(data)
        dtypes = [leaf.dtype for leaf in leaves if leaf.is_floating_point()]
        if is_class := isinstance(family, type):
            dtypes += [x.dtype for x in fixed.values() if isinstance(x, Tensor) and x.is_floating_point()]
        else:
            family = as_component(family, "fit", "family")  # type: ignore[assignment]
            dtypes.append(family.dtype)  # type: ignore[attr-defined]
        dtype = functools.reduce(torch.promote_types, dtypes or [torch.get_default_dtype()])
        like = leaves[0].new_zeros((), dtype=dtype)
        start, held = member_of(family, data, fixed, like) if is_class else with_fixed(family, fixed, like)
        rows = scalar_rows(start)
        plain = rows._unvalidated().clone()
        shape, paths, values = _best_values(
            like, plain, held, data, weights, is_class, dtype, leaves[0].dtype
        )
        result = with_values(rows.expand(shape), dict(zip(paths, values, strict=True)))
        return result.to_event(start.event_dims + event_dims)  # type: ignore[no-any-return]


@in_float64
def _best_values(
    like: Tensor,
    start: Any,
    held: set[Path],
    data: Any,
    weights: Tensor,
    is_class: bool,
    dtype: torch.dtype,
    data_dtype: torch.dtype,
) -> tuple[Size, list[Path], tuple[Tensor, ...]]:
    """The shape of the result, and the paths and values of the fitted parameters, which broadcast to it."""
    name = type(start).__name__
    data = data.to(like.dtype) if isinstance(data, Tensor) else data
    count, shape, varies = _shapes(start, data, weights)
    if isinstance(data, Tensor) and data_dtype.is_floating_point:
        data = widened(start.support, data.to(data_dtype), like.dtype)
    weights = padded(weights.to(like.dtype), 1 + len(shape))
    weights = weights / weights.amax(0)
    weights = (weights / weights.sum(0)).expand(count, *shape).reshape(count, shape.numel())
    event = data.shape[data.ndim - len(start.event_shape) :]
    data = data.expand(count, *shape, *event).reshape(*weights.shape, *event)
    template = start.expand(count if varies else 1, *shape).reshape(count if varies else 1, shape.numel())
    values = {path: value[:1] for path, value in free_values(template, held).items()}
    if not values:
        raise TypeError(f"fit: {name} has no parameter left to fit")
    _check_start(with_values(template, values))

    exact = {} if varies else _closed_forms(with_values(template, values), data, weights, values)
    template = with_values(template, values | exact)
    solved = {(form,) for (key,) in exact for form in forms_of(template, key)}
    values = {path: value for path, value in values.items() if path not in solved}
    is_found = torch.ones_like(weights[0], dtype=torch.bool)
    if values and shape.numel():
        likelihood = Likelihood(template, Layout(template, values), data, weights)
        likelihood = likelihood.with_moving_ends(likelihood.layout.vector(template, values))
        if not likelihood.moving_ends:
            _check_support(template, data, weights, shape)
        values = searched(likelihood, values, only_repair=not is_class)
        _check_support(with_values(template, values), data, weights, shape)
        _check_searchable(likelihood, values, shape)
        search = _search if is_class else _search_from_two_starts
        vector, is_found = search(likelihood, _start_vector(likelihood, values), dtype)
        values = likelihood.layout.values(template, vector[None])
    else:
        _check_support(template, data, weights, shape)
    values = {path: value.detach() for path, value in (values | exact).items()}
    is_found &= _is_usable(with_values(template, values), data, weights, dtype)
    if not is_found.all():
        raise RuntimeError(
            f"fit of {name} did not converge{in_row(~is_found.view(shape))}: the likelihood has no maximum "
            "that it could reach, as when all observations are equal, one is on a pole at the edge of the "
            "support, or a component narrows onto one. Fix a parameter, or start from another distribution"
        )
    shaped = tuple(value.reshape(shape + value.shape[2:]) for value in values.values())
    return Size((count, *shape)) if varies else shape, list(values), shaped


def _shapes(start: Any, data: Any, weights: Tensor) -> tuple[int, Size, bool]:
    """The number of observations, the shape of the rows, and whether `start` differs by observation."""
    name, event = type(start).__name__, start.event_shape
    ndim = data.ndim - len(event)
    if ndim < 1 or data.shape[ndim:] != event:
        raise ValueError(
            f"fit: {name} needs data of shape (observations, ..., {', '.join(map(str, event))}), "
            f"got {tuple(data.shape)}"
        )
    if weights.ndim > ndim:
        raise ValueError(f"fit: an observation of {name} has one weight, got shape {tuple(weights.shape)}")
    own = start._shape
    if len(own) > ndim or any(n != m and 1 not in (n, m) for n, m in zip(own[::-1], data.shape[:ndim][::-1])):
        raise ValueError(
            f"fit: the parameters of {name} have the batch shape {tuple(own)}, which does not broadcast to the "
            f"data's {tuple(data.shape[:ndim])}"
        )
    count, *shape = torch.broadcast_shapes(own, data.shape[:ndim])
    return count, Size(shape), len(own) == ndim and own[0] > 1


def _check_start(node: Any) -> None:
    for leaf in node._data.values():
        if isinstance(leaf, Declared):
            _check_start(leaf)
    node._check_values()


def _closed_forms(template: Any, data: Any, weights: Tensor, values: Values) -> Values:
    kind = type(template)
    author: Any = next(owner for owner in kind.__mro__ if "_maximum_likelihood" in vars(owner))
    # A subclass that changes the density must not inherit the estimates of another.
    heirs = kind.__mro__[: kind.__mro__.index(author)]
    if author is TensorDistribution or any(
        {"log_prob", "_log_prob", "_support"} & set(vars(x)) for x in heirs
    ):
        return {}
    if kind._declared is not author._declared and author._declared:
        return {}
    free = {path[0] for path in values if len(path) == 1}
    found = template[0]._maximum_likelihood(data, padded(weights, data.ndim), free)
    return {(key,): value[None] for key, value in found.items()}


def _check_support(d: Any, data: Any, weights: Tensor, shape: Size) -> None:
    support = d.support
    if support is None or not isinstance(data, Tensor):
        return
    is_outside = ~satisfies(support, data) & (weights > 0)
    if is_outside.any():
        observation, row = first_place(is_outside)
        place = first_place(is_outside.view(-1, *shape))
        raise ValueError(
            f"fit: the data are outside the support {innermost(d.expand(weights.shape)[observation, row].support)} "
            f"of {type(d).__name__}, with {data[observation, row].tolist()} at index {place}"
        )


def _start_vector(likelihood: Likelihood, values: Values) -> Tensor:
    return likelihood.layout.vector(likelihood.template, values).nan_to_num(0.0, 30.0, -30.0)


def _check_searchable(likelihood: Likelihood, values: Values, shape: Size) -> None:
    name, vector = type(likelihood.template).__name__, _start_vector(likelihood, values)
    log_probs = likelihood.log_probs(likelihood.distribution(vector.requires_grad_()))
    if not log_probs.isfinite().all():
        place = first_place(~log_probs.isfinite())
        raise ValueError(
            f"fit: the observation at index {first_place(~log_probs.isfinite().view(-1, *shape))} has the "
            f"log-probability {log_probs[place]} at the start, so it is outside the support of "
            f"{name} or on its edge"
        )
    # Without a slope the start would be returned, which is right only if it makes the data certain.
    if not log_probs.requires_grad and log_probs.any():
        raise TypeError(
            f"fit cannot estimate {name}, whose log-probability has no gradient in its parameters"
        )


def _search(likelihood: Likelihood, vector: Tensor, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
    """The best vectors, and the rows in which they were found."""
    best = vector
    for barrier in _BARRIERS if likelihood.moving_ends else (0.0,):
        vector, is_found = minimised(replace(likelihood, barrier=barrier), vector)
        # An end that is closer to the data than the result's dtype can hold may round past them.
        fits = _is_usable(likelihood.distribution(vector), likelihood.data, likelihood.weights, dtype)
        best = torch.where((fits | (barrier in (0, _BARRIERS[0])))[:, None], vector, best)
    return best, is_found & ~_is_spike(likelihood.distribution(best), likelihood.data)


def _search_from_two_starts(likelihood: Likelihood, own: Tensor, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
    """From the user's start and from one that the data suggest, since a far start may end on a plateau."""
    values = likelihood.layout.values(likelihood.template, own[None])
    suggested = _start_vector(likelihood, searched(likelihood, values, only_repair=False))
    if _mixtures(likelihood.template, values):
        # A mixture's start chooses among its maxima, unless it has left a component with nothing.
        (vector, is_found), second = _search(likelihood, own, dtype), suggested
        is_open = ~is_found
        for mixture in _mixtures(likelihood.distribution(vector), values):
            is_open |= (mixture._weights.probs[0] < _UNUSED).flatten(1).any(-1)
    else:
        # The suggestion has seen only some of the data.
        lead = (likelihood.loss(own) - likelihood.loss(suggested)).nan_to_num(-math.inf)
        first, second = (
            torch.where((lead > 0)[:, None], *pair) for pair in [(suggested, own), (own, suggested)]
        )
        vector, is_found = _search(likelihood, first, dtype)
        is_open = ~is_found | (lead.abs() < _HOPELESS)
    rows = (is_open & ~torch.isclose(own, suggested, 1e-12, 0).all(-1)).nonzero()[:, 0]
    if len(rows):
        part = likelihood.rows(rows)
        other, is_other_found = _search(part, second[rows], dtype)
        gain = part.loss(vector[rows]).nan_to_num(math.inf) - part.loss(other)
        # A search that failed at a greater likelihood still shows that the other is not at the maximum.
        wins = (gain > _TIE) | (~is_found[rows] & (gain > -_TIE))
        vector[rows[wins]], is_found[rows[wins]] = other[wins], is_other_found[wins]
    return vector, is_found


def _mixtures(d: Any, values: Values) -> list[Any]:
    nodes = [node_at(d, parent) for parent in {path[:end] for path in values for end in range(len(path))}]
    return [node for node in nodes if isinstance(node, MixtureBase)]


def _is_spike(d: Any, data: Any) -> Tensor:
    """Whether a density has narrowed onto equal observations, and stopped only for want of digits."""
    if not isinstance(data, Tensor) or not has_density(d):
        return torch.zeros(d.shape[1], dtype=torch.bool, device=d._reference().device)
    are_equal = (data == data[0]).all(0).reshape(d.shape[1], -1).all(-1)
    size = data[0].abs().reshape(d.shape[1], -1).amax(-1)
    return are_equal & (d.log_prob(data[:1]).amax(0) + size.log() > _SPIKE)  # type: ignore[no-any-return]


def _is_usable(d: Any, data: Any, weights: Tensor, dtype: torch.dtype) -> Tensor:
    """Whether the data still have a finite likelihood once the parameters are rounded."""
    d, data = d.to(dtype), tree_map_only(Tensor, lambda x: x.to(dtype) if x.is_floating_point() else x, data)
    return (d.log_prob(data).isfinite() | (weights == 0)).all(0)  # type: ignore[no-any-return]
