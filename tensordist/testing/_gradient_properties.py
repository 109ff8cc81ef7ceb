"""Properties of gradients: autograd against finite differences. Each takes one row."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Generator, Tensor
from torch.distributions import constraints, transform_to

from containers import Node, Path
from tensordist._core.support import innermost
from tensordist.testing._measure import preimage
from tensordist.testing._report import Broken, NotApplicable, require, require_close
from tensordist.testing._subject import Subject, answer

Curve = Callable[[Tensor], Any]


def _learnable(node: Node, path: Path = ()) -> Iterator[tuple[Path, Tensor, Any]]:
    declared = getattr(node, "_declared", {})
    for name, leaf in node._data.items():
        if isinstance(leaf, Node):
            yield from _learnable(leaf, (*path, name))
            continue
        constraint = declared[name].constraint if name in declared else None
        if constraint is None or constraints.is_dependent(constraint):
            constraint = constraints.real
        if leaf.is_floating_point() and not constraint.is_discrete:
            yield (*path, name), leaf, constraint


def _line(leaf: Tensor, constraint: Any, generator: Generator) -> Curve:
    """A line of valid values through a parameter's own. It takes a batch of positions."""
    transform = transform_to(constraint)
    free = preimage(transform, leaf)
    direction = 0.5 + torch.rand(free.shape, generator=generator, dtype=free.dtype, device=free.device)
    origin = free.masked_fill(~free.isfinite(), 0)
    # A value on the boundary, such as a probability of 0 or an infinite bound, stays there.
    movable = free.isfinite().all() if innermost(constraint).event_dim else free.isfinite()

    def at(position: Tensor) -> Tensor:
        shift = position.reshape(position.shape + (1,) * free.ndim) * direction
        return torch.where(movable, leaf + (transform(origin + shift) - transform(origin)), leaf)

    return at


def _curve(d: Any, lines: dict[Path, Curve]) -> Curve:
    """The distributions that `d` becomes as those parameters move along their lines."""

    def at(position: Tensor) -> Any:
        moved = d.expand(position.shape)
        for path, line in lines.items():
            owner = moved
            for name in path[:-1]:
                owner = owner._data[name]
            owner._data[path[-1]] = line(position)
        return moved

    return at


def _curves(row: Subject) -> Iterator[tuple[str, Curve]]:
    for path, leaf, constraint in _learnable(row.precise):
        yield ".".join(path), _curve(row.precise, {path: _line(leaf, constraint, row.generator(3))})


def joint_curve(row: Subject) -> Curve:
    """A curve on which all parameters move, so that its second derivative has every mixed one in it."""
    generator = row.generator(3)
    return _curve(
        row.precise, {path: _line(leaf, kind, generator) for path, leaf, kind in _learnable(row.precise)}
    )


def slopes_of(result: Tensor, positions: Tensor, create_graph: bool = False) -> Tensor:
    if not result.requires_grad:
        return torch.zeros_like(positions)
    (slopes,) = torch.autograd.grad(
        result.sum(), positions, create_graph=create_graph, materialize_grads=True
    )
    return slopes


def require_gradient(what: str, function: Callable[[Tensor], Tensor | None], start: Tensor) -> None:
    """`function` maps positions, of any shape that ends with that of `start`, each to one result."""
    positions = start.clone().requires_grad_()
    result = function(positions)
    if result is None or not result.is_floating_point():
        return
    slopes, values = slopes_of(result, positions), result.detach().reshape(len(start), -1)
    size = values.abs().sum(-1)

    def compare(step: float) -> None:
        with torch.no_grad():
            shifted: Any = function(start + step * start.new_tensor([-2, -1, 1, 2])[:, None])
        shifted = shifted.reshape(4, len(start), -1).sum(-1)
        near, far = (shifted[2] - shifted[1]) / (2 * step), (shifted[3] - shifted[0]) / (4 * step)
        smooth = near.isfinite() & far.isfinite() & size.isfinite()
        kink = (shifted[2] + shifted[1] - 2 * values.sum(-1)).abs() / step
        slack = 1e-5 * near.abs() + 4 * (near - far).abs() + kink + 1e-13 * (1 + size) / step
        require_close(what, slopes[smooth], near[smooth], slack[smooth], "finite differences give")

    try:
        compare(1e-6)
    except Broken:  # The step may have been wider than the distribution.
        compare(1e-6 / max(float((slopes.abs() / (1 + size)).nan_to_num(0.0, 0.0).max()), 1.0))


def calls_of(d: Any, points: Tensor) -> dict[str, tuple[Tensor, ...]]:
    """The methods to differentiate, each with its four arguments or none."""
    calls: dict[str, tuple[Tensor, ...]] = {"log_prob": (points,), "entropy": (), "mean": (), "variance": ()}
    if not d.event_shape:
        calls |= {"cdf": (points,), "log_survival": (points,)}
        calls |= {} if d.support.is_discrete else {"icdf": (points.new_tensor([0.013, 0.31, 0.64, 0.987]),)}
    return calls


def gradients(row: Subject) -> None:
    d, points = row.precise, row.samples[:4].double()
    calls, start = calls_of(d, points), points.new_zeros(4)
    for parameter, curve in _curves(row):
        for name, arguments in calls.items():
            require_gradient(
                f"the gradient of {name} in {parameter}",
                lambda position: answer(curve(position), name, *arguments),  # noqa: B023
                start if arguments else start[:1],
            )
    if not d.event_shape and not d.support.is_discrete:
        for name, arguments in calls.items():
            if arguments:
                require_gradient(
                    f"the gradient of {name} in its argument",
                    lambda position: answer(d, name, arguments[0] * (1 + position)),  # noqa: B023
                    start,
                )


def pathwise_gradient(row: Subject) -> None:
    """The gradient of a bounded function's mean through `rsample`, against how that mean really moves."""
    if not row.d._has_pathwise_gradient():
        raise NotApplicable("no rsample with a true gradient")
    samples, count = row.samples.double(), row.num_samples // 2
    lower, upper = samples.quantile(samples.new_tensor([0.2, 0.7]), dim=0)
    width = torch.where(upper > lower, upper - lower, 1.0)

    def statistic(d: Any, *shape: int) -> Tensor:
        squashed = ((d.rsample(shape, generator=row.generator(4)) - upper) / width).tanh()
        return squashed.reshape(count, -1).sum(-1)  # type: ignore[no-any-return]

    for parameter, curve in _curves(row):
        positions = samples.new_zeros(count, requires_grad=True)
        slopes = slopes_of(statistic(curve(positions)), positions)
        require(slopes.isfinite(), f"the gradient of rsample in {parameter} is not finite")
        size = float(slopes.square().mean().sqrt())
        step = samples.new_tensor(0.1 / max(size, 1.0))
        change = (statistic(curve(step), count) - statistic(curve(-step), count)) / (2 * step)
        if change.isfinite().all():  # A step may take one bound past the other.
            slack = 6 * (change - slopes).std() / math.sqrt(count) + 0.05 * size + 1e-9
            require_close(
                f"the mean gradient of rsample in {parameter}",
                slopes.mean(),
                change.mean(),
                slack,
                "draws move by",
            )
