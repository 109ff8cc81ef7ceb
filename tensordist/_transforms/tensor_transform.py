from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from torch import Size, Tensor
from torch.distributions import Transform

from tensordist._core import component
from tensordist._core.broadcasting import broadcast_pair
from tensordist._core.declared import Declared

if TYPE_CHECKING:
    from tensordist._core.static_typing import Declares as _Base
else:
    _Base = Declared


class TensorTransform(_Base, Transform):
    """A `torch.distributions.Transform` that is also a container of its parameters.

    A subclass declares them with `parameter` and `shared`, and writes what torch's transforms do: `domain`,
    `codomain`, `_call`, `_inverse`, `log_abs_det_jacobian`, and `sign` if it is monotone. Its batch shape
    broadcasts with an input's, less the `event_dim` of its domain. It caches nothing.

    >>> class Shift(tensordist.TensorTransform):
    ...     by: tensordist.Parameter = tensordist.parameter(tensordist.constraints.real)
    ...     domain = codomain = tensordist.constraints.real
    ...     def _call(self, x):
    ...         return x + self.by
    >>> Shift(torch.arange(3.0))[1:](torch.ones(2))
    tensor([2., 3.])
    """

    bijective = True
    _cache_size = 0
    __hash__ = object.__hash__

    if TYPE_CHECKING:

        def _call(self, x: Tensor) -> Tensor: ...
        def _inverse(self, y: Tensor) -> Tensor: ...
        def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor: ...

    @property
    def inv(self) -> TensorTransform:
        return InverseTransform(self)

    def with_cache(self, cache_size: int = 1) -> TensorTransform:
        return self

    def __call__(self, x: Tensor) -> Tensor:
        return self._call(x)

    def forward_shape(self, shape: Sequence[int]) -> Size:
        return with_rows(self, shape, self.domain.event_dim)

    def inverse_shape(self, shape: Sequence[int]) -> Size:
        return with_rows(self, shape, self.codomain.event_dim)


def with_rows(transform: TensorTransform, shape: Sequence[int], event_dim: int) -> Size:
    """`shape`, with the dimensions before its event broadcast against the transform's rows."""
    shape, ndim = Size(shape), max(len(shape) - event_dim, 0)
    return broadcast_pair(shape[:ndim], transform.shape, type(transform).__name__, "its rows") + shape[ndim:]


class InverseTransform(TensorTransform):
    """What `inv` gives."""

    transform: TensorTransform = component()

    @property
    def inv(self) -> TensorTransform:
        return self.transform

    if not TYPE_CHECKING:
        domain = property(lambda self: self.transform.codomain)
        codomain = property(lambda self: self.transform.domain)
        bijective = property(lambda self: self.transform.bijective)
        sign = property(lambda self: self.transform.sign)

    def _call(self, x: Tensor) -> Tensor:
        return self.transform._inverse(x)

    def _inverse(self, y: Tensor) -> Tensor:
        return self.transform._call(y)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return -self.transform.log_abs_det_jacobian(y, x)

    def forward_shape(self, shape: Sequence[int]) -> Size:
        return self.transform.inverse_shape(shape)

    def inverse_shape(self, shape: Sequence[int]) -> Size:
        return self.transform.forward_shape(shape)
