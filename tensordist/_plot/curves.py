"""A distribution as its marginals of single numbers: one for each row, and for each coordinate of an event."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import Generator, Tensor

import tensordist as td
from tensordist._core.foreign import Foreign
from tensordist._kernels.class_tables import sum_of_others
from tensordist._wrappers.values import draws_records
from tensordist.testing._subject import _descendants, elementwise, unvalidated

Array = NDArray[np.float64]
MOST_CURVES = 10  # As many as matplotlib has colours.


@dataclass
class Curve:
    marginal: Any  # Of one number, in float64 on the CPU, and able to evaluate any value.
    source: Any  # The row that it is a view of, whose own sampler the histogram should show.
    coordinate: int | None
    place: str = ""

    def draw(self, count: int, generator: Generator) -> Array:
        draws = self.source.sample((count,), generator=generator)
        if self.coordinate is not None:
            draws = draws.reshape(count, -1)[:, self.coordinate]
        elif isinstance(self.source, td.OneHotCategorical):
            draws = draws.argmax(-1)
        elif isinstance(self.source, td.VonMises):  # Onto the turn over which its cdf rises from 0 to 1.
            start = self.source.loc - math.pi
            draws = start + (draws - start) % math.tau
        return np.asarray(draws, dtype=float)


def curves_of(d: Any) -> list[Curve]:
    # A family that is another in other parameters keeps its own name for the legend.
    d = elementwise(d) if isinstance(d, Foreign) or d._components() else d.to_event(-d.event_dims)
    name = type(d).__name__
    if draws_records(d):
        keys = f": {list(d.keys())}" if hasattr(d, "keys") else ""
        raise NotImplementedError(f"plot one part of a Joint or a OneOf at a time, as d[name].plot(){keys}")
    for part in _descendants(d):
        if isinstance(part, Foreign):  # It neither evaluates outside its support nor takes a generator.
            raise NotImplementedError(
                f"plot cannot draw a {type(part.held).__name__}; write it as a TensorDistribution"
            )
    split = _splitter(d)
    coordinates = 1 if isinstance(d, td.OneHotCategorical) else d.event_shape.numel()
    count = d.numel() * coordinates
    if not 0 < count <= MOST_CURVES:
        raise ValueError(
            f"plot draws from 1 to {MOST_CURVES} curves, and this {name} has {count:,} "
            f"(shape {tuple(d.shape)}"
            + (f", with {coordinates} coordinates each" if coordinates != 1 else "")
            + "); index it first, or build the marginals that you want"
        )
    if d._reference().is_meta:
        raise ValueError(f"plot needs values, and this {name} is on the meta device")
    d = unvalidated(d.detach().cpu().double())
    for path, tensor in d._tensors():
        if tensor.isnan().any():
            raise ValueError(f"plot: {name}'s {'.'.join(path)} holds NaN")

    curves = []
    for index in itertools.product(*map(range, d.shape)):
        row, place = (d[index], str(list(index))) if index else (d, "")
        if isinstance(row, td.OneHotCategorical):
            curves.append(Curve(unvalidated(td.Categorical(probs=row.probs)), row, None, place))
        elif row.event_shape:
            marginals = enumerate(map(unvalidated, split(row)))
            curves += [Curve(marginal, row, i, f"{place} x[{i}]".strip()) for i, marginal in marginals]
        else:
            curves.append(Curve(row, row, None, place))
    return curves


def _splitter(d: Any) -> Callable[[Any], Any]:
    """The function from one row of `d` to the exact distributions of its coordinates."""
    if not d.event_shape:
        return lambda row: [row]
    if isinstance(d, (td.MultivariateNormal, td.LowRankMultivariateNormal)):
        return lambda row: td.Normal(row.mean, row.stddev)
    if isinstance(d, td.Dirichlet) and d.event_shape[0] > 1:
        return lambda row: td.Beta(row.concentration, sum_of_others(row.concentration))
    if isinstance(d, td.MultivariateStudentT):
        return lambda row: td.StudentT(row.df, row.loc, row.scale_tril.norm(dim=-1))
    if isinstance(d, td.DirichletMultinomial) and d.event_shape[0] > 1:
        return lambda row: td.BetaBinomial(
            row.concentration, sum_of_others(row.concentration), row.total_count
        )
    if isinstance(d, td.Multinomial):
        return lambda row: td.Binomial(row.total_count, row.probs)
    if isinstance(d, td.OneHotCategorical):
        return lambda row: td.Bernoulli(row.probs)
    if isinstance(d, td.MultiCategorical):
        return lambda row: [td.Categorical(probs=head) for head in row.probs.split(list(row.sizes))]
    if isinstance(d, td.MixtureSameFamily):
        split = _splitter(elementwise(d._parts))

        def mixed(row: Any) -> list[Any]:
            columns = zip(*[_marginals(part, split) for part in row._parts], strict=True)
            return [td.MixtureSameFamily(row.mixture_distribution, td.stack(column)) for column in columns]

        return mixed
    if isinstance(d, td.Mixture):
        splits = [_splitter(elementwise(part)) for part in d._members()]
        return lambda row: [
            td.Mixture(row.weights, column)
            for column in zip(*map(_marginals, row._members(), splits), strict=True)
        ]
    raise NotImplementedError(
        f"plot knows no marginals of a {type(d).__name__} with event shape {tuple(d.event_shape)}; "
        "draw a histogram of one coordinate of d.sample((n,))"
    )


def _marginals(component: Any, split: Callable[[Any], Any]) -> list[Any]:
    return [x for each in elementwise(component).reshape(-1) for x in split(each)]


def legend_of(curves: list[Curve]) -> tuple[str, list[str]]:
    """The family with the numbers that its curves share, and for each curve its own numbers or its index."""
    family, tables = type(curves[0].source).__name__, [_numbers(curve.source) for curve in curves]
    shared = [text for text in tables[0] if all(text in table for table in tables)]
    labels = [", ".join(text for text in table if text not in shared) for table in tables]
    if len(set(labels)) < len(curves):
        labels = [curve.place for curve in curves]
    return f"{family}({', '.join(shared)})" if shared else family, labels


def _numbers(row: Any) -> list[str]:
    if not all(isinstance(leaf, Tensor) and not leaf.ndim for leaf in row._data.values()):
        return []
    return [f"{key}={float(leaf):.4g}" for key, leaf in row._data.items()]
