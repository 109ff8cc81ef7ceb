"""Properties of forward mode and of second derivatives. Each takes one row, and moves all its parameters at once."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

import torch
from torch import Tensor
from torch.autograd import forward_ad

from tensordist._core.support import bounds, innermost
from tensordist.testing._gradient_properties import calls_of, joint_curve, require_gradient, slopes_of
from tensordist.testing._report import NotApplicable, require, require_close
from tensordist.testing._subject import Subject, answer

Function = Callable[[Tensor], Tensor]
Functions = dict[str, tuple[Function, Tensor]]

_TORCH_LACKS_A_RULE = re.compile(
    r"forward AD|forward mode AD|derivative for .* is not impl|once_differentiable"
)


def functions_of(row: Subject, calls: dict[str, tuple[Tensor, ...]]) -> Functions:
    """Each method as a function from positions on one curve to a number for each, and the positions to try.

    A continuous argument moves with the parameters.
    """
    d, curve = row.precise, joint_curve(row)
    start = row.samples.new_zeros(4, dtype=torch.float64)
    argument_moves = not d.event_shape and not d.support.is_discrete and d._has_density

    def evaluate(name: str, position: Tensor) -> Tensor:
        moved = curve(position)
        if name == "rsample":
            result = moved.rsample(generator=row.generator(4))
        else:
            found = getattr(moved, name)
            arguments = [x * (1 + position / 4) if argument_moves else x for x in calls[name]]
            result = found(*arguments) if callable(found) else found
        elements = result.reshape(*position.shape, -1)
        # Unequal weights, since the plain sum of a point on a simplex never moves.
        return (elements * torch.linspace(1, 2, elements.shape[-1]).to(start)).sum(-1)  # type: ignore[no-any-return]

    present = [name for name, arguments in calls.items() if answer(d, name, *arguments) is not None]
    functions = {name: (partial(evaluate, name), start if calls[name] else start[:1]) for name in present}
    return functions | ({"rsample": (partial(evaluate, "rsample"), start)} if d.has_rsample else {})


def slope_function(function: Function) -> Function:
    """The derivative by a backward pass, which can be differentiated again."""

    def slopes(position: Tensor) -> Tensor:
        with torch.enable_grad():
            position = position if position.requires_grad else position.clone().requires_grad_()
            return slopes_of(function(position), position, create_graph=True)

    return slopes


@contextmanager
def _unless_torch_lacks_a_rule(lacking: list[str], name: str) -> Iterator[None]:
    """An operation with no such derivative raises, which is a limit and not a wrong number."""
    try:
        yield
    except RuntimeError as error:
        if not _TORCH_LACKS_A_RULE.search(str(error)):
            raise
        lacking.append(name)


def require_forward_mode(functions: Functions) -> None:
    lacking: list[str] = []
    for name, (function, start) in functions.items():
        with _unless_torch_lacks_a_rule(lacking, name), forward_ad.dual_level():
            values, tangents = forward_ad.unpack_dual(function(forward_ad.make_dual(start, start + 1)))
        if name not in lacking:
            got = torch.zeros_like(start) if tangents is None else tangents
            want, finite = slope_function(function)(start).detach(), values.isfinite()
            slack = 1e-6 * want.abs() + 1e-9 * (1 + values.abs())
            what = f"the forward-mode derivative of {name}"
            require_close(what, got[finite], want[finite], slack[finite], "a backward pass gives")
    if lacking:
        raise NotApplicable(f"an operation in {', '.join(lacking)} has no forward mode")


def require_second_derivatives(functions: Functions) -> None:
    lacking: list[str] = []
    for name, (function, start) in functions.items():
        with _unless_torch_lacks_a_rule(lacking, name):
            if name == "rsample":  # A rejection sampler takes another path when the parameters move.
                curvatures = slope_function(slope_function(function))(start)
                require(~curvatures.isnan(), "the second derivative of rsample is NaN")
            elif (function(start).abs() < 1e50).all():
                require_gradient(f"the second derivative of {name}", slope_function(function), start)
    if lacking:
        raise NotApplicable(f"an operation in {', '.join(lacking)} has no second derivative")


def roomy_calls(row: Subject) -> dict[str, tuple[Tensor, ...]]:
    """At samples that leave room for a difference, and whose inverse squares are floats."""
    points = row.samples[:1000].double()
    is_cramped = (points != 0) & (points.abs() < 1e-50) | (points.abs() > 1e50)
    if not row.d.support.is_discrete:
        for end in bounds(innermost(row.precise.support)):
            is_cramped |= (points - end).abs() < 1e-4 * points.abs()
    roomy = points[~is_cramped.reshape(len(points), -1).any(-1)]
    calls = calls_of(row.precise, (roomy if len(roomy) >= 4 else points)[:4]) | {"mode": ()}
    return {name: at for name, at in calls.items() if len(roomy) >= 4 or not at}


def forward_mode(row: Subject) -> None:
    require_forward_mode(functions_of(row, roomy_calls(row)))


def second_derivatives(row: Subject) -> None:
    require_second_derivatives(functions_of(row, roomy_calls(row)))
