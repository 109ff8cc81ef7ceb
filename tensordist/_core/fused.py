"""Public methods that one kernel computes whole: the ends of the support, validation and the sum over events.

On a small batch those steps cost more than a family's formula. The method's own body stays the reference.
"""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple, cast

import torch
from torch import Tensor

from tensordist._core.evaluation import operands
from tensordist._core.validation import check_event_shape
from tensordist._kernels.native import Formula, Kernel, may_run_natively

# What a kernel takes after the value, for parameters in float64 and in float32.
_SETTINGS: dict[str, Callable[[bool], tuple[bool, ...]]] = {
    "log_prob": lambda _: (),
    "_total_entropy": lambda _: (),
    "cdf": lambda is_float32: (False, False, is_float32),
    "survival": lambda is_float32: (True, False, is_float32),
    "log_cdf": lambda is_float32: (False, True, is_float32),
    "log_survival": lambda is_float32: (True, True, is_float32),
    "icdf": lambda is_float32: (is_float32,),
}
_METHODS = {"entropy": ("_total_entropy",), "tail": ("cdf", "survival", "log_cdf", "log_survival")}


class _Route(NamedTuple):
    kernel: Kernel
    parameters: tuple[tuple[str, float], ...]  # Each name, and what stands in for it if it is not stored.
    settings: dict[torch.dtype, tuple[bool, ...]]


# For each method, the routes of exact classes: a subclass may have changed any formula.
_ROUTES: dict[str, dict[type, _Route]] = {name: {} for name in _SETTINGS}
_BODIES: dict[str, Callable[..., Tensor]] = {}


def fusable(method: Formula) -> Formula:
    """For a method of the base class that takes a value, or nothing."""
    routes, is_summed = _ROUTES[method.__name__], method.__name__ in ("log_prob", "_total_entropy")
    _BODIES[method.__name__] = method

    @functools.wraps(method)
    def routed(self: Any, *given: Any, **options: Any) -> Any:
        route = routes.get(type(self)) if may_run_natively() and not options else None
        dtype = None if route is None else self._reference().dtype
        if route is None or dtype not in route.settings:
            return method(self, *given, **options)
        data, event_dims = self._data, self._event_dims if is_summed else 0
        arguments = [data.get(name, absent) for name, absent in route.parameters]
        for value in given:
            if not (isinstance(value, Tensor) and value.is_floating_point()):
                value = operands(self, value)[1]
            if event_dims and value.shape != self._full_shape and self._validate_args:
                check_event_shape(self, value)
            arguments.append(value)
        # A kernel's result is finite only at a value in the support. At any other, the body validates.
        return route.kernel.run((*arguments, *route.settings[dtype]), event_dims, lambda: method(self, *given))

    return cast(Formula, routed)


def fuse(family: Any, prefix: str, *kinds: str, unused: tuple[str, ...] = ()) -> None:
    """Serve each kind of method of `family` by the kernel `{prefix}_{kind}`.

    The kernel takes the parameters in their declared order, less those `unused`. It gets a default as a number,
    and a form that was not given as NaN.
    """
    defaults = {name: family._declared[name].default for name in family._leaf_names if name not in unused}
    parameters = tuple((name, x if isinstance(x, (int, float)) else math.nan) for name, x in defaults.items())
    for kind in kinds:
        for name in _METHODS.get(kind, (kind,)):
            formula = functools.partial(_by_body, family, name, tuple(defaults), unused)
            settings = {torch.float32: _SETTINGS[name](True), torch.float64: _SETTINGS[name](False)}
            _ROUTES[name][family] = _Route(Kernel(f"{prefix}_{kind}", formula), parameters, settings)


def _by_body(family: Any, method: str, names: tuple[str, ...], unused: tuple[str, ...], *arguments: Any) -> Tensor:
    """The method as a formula of the kernel's arguments."""
    stored = {name: x for name, x in zip(names, arguments) if isinstance(x, Tensor)}
    d = family(**stored, **dict.fromkeys(unused, 0.0), validate_args=False)
    return _BODIES[method](d, *arguments[len(names) : len(names) + 1])
