"""Public methods that one kernel computes whole: the ends of the support, validation and the sum over events.

On a small batch those steps cost more than a family's formula. The method's own body stays the reference.
"""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, cast

import torch
from torch import Tensor

from tensordist._core.evaluation import operands, sum_last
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


@dataclass(slots=True)
class _Route:
    kernel: Kernel
    names: tuple[str, ...]
    absent: tuple[float | None, ...]  # What stands in for each parameter if it is not stored.
    known: frozenset[str]
    settings: dict[torch.dtype, tuple[bool, ...]]


# For each method, the routes of exact classes: a subclass may have changed any formula.
_ROUTES: dict[str, dict[type, _Route]] = {name: {} for name in _SETTINGS}
_SAMPLERS: dict[type, _Route] = {}
_BODIES: dict[str, Callable[..., Tensor]] = {}


def fusable(method: Formula) -> Formula:
    """For a method of the base class that takes a value, or nothing."""
    name = method.__name__
    _BODIES[name], is_summed = method, name in ("log_prob", "_total_entropy")

    @functools.wraps(method)
    def routed(self: Any, *given: Any, **options: Any) -> Any:
        route = _ROUTES[name].get(type(self)) if may_run_natively() and not options else None
        if route is None or not route.known.issuperset(data := self._data):
            return method(self, *given, **options)
        settings, event_dims = (
            route.settings.get(self._reference().dtype),
            self._event_dims if is_summed else 0,
        )
        if settings is None:
            return method(self, *given)
        values, data = given, {**data, **self._static} if self._static else data
        if given:
            value = given[0]
            if not (isinstance(value, Tensor) and (self._takes_indices or value.is_floating_point())):
                values = (operands(self, value)[1], *given[1:])
            if event_dims and self._validate_args and values[0].shape != self._full_shape:
                check_event_shape(self, values[0])
        arguments = (*map(data.get, route.names, route.absent), *values, *settings)
        # A kernel's result is finite only at a value in the support. At any other, the body validates.
        return route.kernel.run(arguments, event_dims, lambda: method(self, *given))

    return cast(Formula, routed)


def fusable_sampler(method: Formula) -> Formula:
    """For `rsample_and_log_prob`. The noise is torch's, so one seed gives the same samples on both back ends."""

    @functools.wraps(method)
    def routed(self: Any, sample_shape: Any = (), generator: Any = None) -> Any:
        route = _SAMPLERS.get(type(self)) if may_run_natively() else None
        if route is None or not route.known.issuperset(data := self._data):
            return method(self, sample_shape, generator)
        if self._reference().dtype not in route.settings or not self._reference().is_cpu:
            return method(self, sample_shape, generator)
        kernel, noise = route.kernel, self._normal(self._extended(sample_shape), generator)
        arguments = (*map(data.get, route.names, route.absent), noise)

        def in_torch() -> tuple[Tensor, Tensor]:
            samples, log_probs = kernel.formula(*arguments)
            return samples, sum_last(log_probs, self._event_dims)

        return kernel.run(arguments, self._event_dims, in_torch)

    return cast(Formula, routed)


def fuse(
    family: Any, prefix: str, *kinds: str, takes: tuple[str, ...] = (), unused: tuple[str, ...] = ()
) -> None:
    """Serve each kind of method of `family` by the kernel `{prefix}_{kind}`.

    The kernel gets all but the `unused` parameters in their order: a default as a number, and a form that was not
    given as NaN. Or it gets the arguments that it `takes`, with None for an absent one, and then serves only
    if no other is stored.
    """
    names = takes or tuple(name for name in family._leaf_names if name not in unused)
    absent = tuple(None if takes else _stand_in(family._declared[name].default) for name in names)
    for kind in kinds:
        for method in _METHODS.get(kind, (kind,)):
            kernel = Kernel(f"{prefix}_{kind}", functools.partial(_by_body, family, method, names, unused))
            settings = {torch.float32: _SETTINGS[method](True), torch.float64: _SETTINGS[method](False)}
            _ROUTES[method][family] = _Route(kernel, names, absent, frozenset(names + unused), settings)


def fuse_sampler(family: Any, name: str, formula: Callable[..., tuple[Tensor, Tensor]]) -> None:
    """Serve `rsample_and_log_prob` by a kernel of the parameters, as in `fuse`, and then of standard normal noise."""
    names = family._leaf_names
    absent = tuple(_stand_in(family._declared[key].default) for key in names)
    settings: dict[torch.dtype, tuple[bool, ...]] = {torch.float32: (), torch.float64: ()}
    _SAMPLERS[family] = _Route(Kernel(name, formula), names, absent, frozenset(names), settings)


def _stand_in(default: Any) -> float:
    return default if isinstance(default, (int, float)) else math.nan


def _by_body(
    family: Any, method: str, names: tuple[str, ...], unused: tuple[str, ...], *arguments: Any
) -> Tensor:
    """The method as a formula of the kernel's arguments."""
    stored = {
        name: x for name, x in zip(names, arguments) if isinstance(x, Tensor) or name in family._static_names
    }
    d = family(**stored, **dict.fromkeys(unused, 0.0), validate_args=False)
    return _BODIES[method](d, *arguments[len(names) : len(names) + 1])
