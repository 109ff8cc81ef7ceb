"""`dtype=` for `log_prob`, `entropy` and `cross_entropy`. No formula, wrapper or subclass has to know of it."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.distributions import Distribution

from containers import is_ours
from kl_registry import autocast_dtype, check_dtype, may_autocast, result_dtype
from tensordist._kernels.precision import working_dtype

_KEYWORD = inspect.Parameter("dtype", inspect.Parameter.KEYWORD_ONLY, default=None)


def takes_dtype(method: Callable[..., Tensor], is_foreign: bool = False) -> Callable[..., Tensor]:
    """Give a method the keyword, by calling it on a distribution that is wide enough.

    Autocast alone does not widen the `self` of a user's method, which may keep state there.
    """

    @functools.wraps(method)
    def with_dtype(self: Any, *arguments: Any, dtype: torch.dtype | None = None, **options: Any) -> Tensor:
        if dtype is not None:
            check_dtype(dtype)
            return method(self._widened(working_dtype(dtype)), *arguments, **options).to(dtype)
        if not may_autocast() or not autocast_dtype(self._reference().device):
            return method(self, *arguments, **options)
        result = method(self if is_foreign else self._widened(torch.float32), *arguments, **options)
        return result.to(result_dtype(result.dtype, result)) if isinstance(result, Tensor) else result

    signature = inspect.signature(method)
    parameters = sorted([*signature.parameters.values(), _KEYWORD], key=lambda parameter: parameter.kind)
    with_dtype.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
    return with_dtype


def add_dtype_keyword(cls: type) -> None:
    """To each of these methods that a class has overridden without it."""
    for name in ("log_prob", "entropy", "cross_entropy"):
        method = inspect.getattr_static(cls, name)
        if not inspect.isfunction(method) or method is Distribution.entropy:
            continue
        if "dtype" not in inspect.signature(method).parameters:
            own = method if name in vars(cls) else _inherited(cls, name, method)
            setattr(cls, name, takes_dtype(own, is_foreign=not is_ours(cls)))


def _inherited(cls: type, name: str, method: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """A mixin's method, looked up at each call, so that the order of a further subclass's bases still counts."""

    @functools.wraps(method)
    def call(self: Any, *arguments: Any, **options: Any) -> Any:
        return getattr(super(cls, self), name)(*arguments, **options)

    return call
