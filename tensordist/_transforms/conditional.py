from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from torch import Size, Tensor
from torch.distributions import ComposeTransform, IndependentTransform, Transform, constraints
from torch.distributions.transforms import _InverseTransform

from tensordist._core import Parameter, parameter, setting, shared, sum_last
from tensordist._transforms.tensor_transform import InverseTransform, TensorTransform, with_rows


def _checked_rank(event_dim: Any) -> Any:
    if event_dim is not None and (type(event_dim) is not int or event_dim < 0):
        raise ValueError(f"ConditionalTransform: event_dim must be a count of dimensions, got {event_dim!r}")
    return event_dim


class _OnNoRows(Transform):
    """A transform's shapes alone, for an empty batch, which the layers of flows cannot reshape."""

    def __init__(self, like: Transform) -> None:
        super().__init__()
        self.like, self.domain, self.codomain = like, like.domain, like.codomain
        self.bijective = like.bijective

    def forward_shape(self, shape: Any) -> Any:
        return self.like.forward_shape(shape)

    def inverse_shape(self, shape: Any) -> Any:
        return self.like.inverse_shape(shape)

    def _call(self, x: Tensor) -> Tensor:
        return x.reshape(self.forward_shape(x.shape))

    def _inverse(self, y: Tensor) -> Tensor:
        return y.reshape(self.inverse_shape(y.shape))

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return sum_last(x, self.domain.event_dim)


class ConditionalTransform(TensorTransform):
    """The transform `make(context)`, where `context` has a vector for each row and all rows share `make`.

    `make` is a function or a module, such as one of zuko's lazy transforms, or has a method `condition`, as
    Pyro's conditional transforms do. `detach()` cuts the gradient to its weights too.

    `event_dim` says how many dimensions of an input belong to one row, where the transform itself claims fewer,
    as an elementwise one does. In a `TransformedDistribution` it defaults to those of the input's event.

    >>> shift = tensordist.ConditionalTransform(lambda c: tensordist.AffineTransform(c, 2.0), torch.eye(2))
    >>> tensordist.TransformedDistribution(tensordist.Normal(torch.zeros(2), 1.0, event_dims=1), shift)[1].mean
    tensor([0., 1.])
    """

    make: Any = shared()
    context: Parameter = parameter(constraints.real_vector, 1, trained=False)
    event_dim: Any = setting(default=None, kw_only=True, convert=_checked_rank)

    def _check_shapes(self) -> None:
        if isinstance(self.make, (Tensor, Transform)) or self.make is None:
            raise TypeError(
                "ConditionalTransform: make must give a Transform for a context, "
                f"got a {type(self.make).__name__}"
            )

    def _made(self) -> Any:
        is_empty = 0 in self._shape
        context = self.context.new_zeros(self.context.shape[-1:]) if is_empty else self.context
        made = getattr(self.make, "condition", self.make)(context)
        if not isinstance(made, Transform):
            raise TypeError(
                f"ConditionalTransform: make(context) must be a Transform, got a {type(made).__name__}; "
                "of a whole flow, pass only the transform"
            )
        if is_empty and not type(made).__module__.startswith("torch."):
            made = _OnNoRows(made)
        elif type(made).__call__ is ComposeTransform.__call__:  # Pyro's subclass only holds the parameters.
            made = ComposeTransform(list(made.parts))  # type: ignore[attr-defined]
        extra = (self._static["event_dim"] or 0) - made.domain.event_dim
        return IndependentTransform(made, extra, made._cache_size) if extra > 0 else made

    if not TYPE_CHECKING:
        domain = property(lambda self: self._made().domain)
        codomain = property(lambda self: self._made().codomain)
        bijective = property(lambda self: self._made().bijective)
        sign = property(lambda self: self._made().sign)

    def _expanded(self, value: Tensor, side: Any) -> Tensor:
        """Many layers need an input with every row of their context."""
        return value.expand(with_rows(self, value.shape, side.event_dim))

    def _call(self, x: Tensor) -> Tensor:
        made = self._made()
        return made(self._expanded(x, made.domain))  # type: ignore[no-any-return]

    def _inverse(self, y: Tensor) -> Tensor:
        made = self._made()
        return made.inv(self._expanded(y, made.codomain))  # type: ignore[no-any-return]

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        made = self._made()
        return made.log_abs_det_jacobian(self._expanded(x, made.domain), self._expanded(y, made.codomain))  # type: ignore[no-any-return]

    def forward_shape(self, shape: Any) -> Size:
        made = self._made()
        return Size(made.forward_shape(with_rows(self, shape, made.domain.event_dim)))

    def inverse_shape(self, shape: Any) -> Size:
        made = self._made()
        return Size(made.inverse_shape(with_rows(self, shape, made.codomain.event_dim)))


def made_from(transform: Any) -> Transform | None:
    """What a ConditionalTransform or its inverse stands for, and None for any other transform."""
    if isinstance(transform, ConditionalTransform):
        return transform._made()  # type: ignore[no-any-return]
    made = made_from(transform.inv) if isinstance(transform, InverseTransform) else None
    if made is None:
        return None
    # A flow's own inverse may take its Jacobian in the slow direction.
    return made.inv if type(made)._inverse is Transform._inverse else _InverseTransform(made)


def with_event_dims(chain: Sequence[Any], rank: int) -> list[Transform]:
    """The chain, with each ConditionalTransform told the rank of its events, given that of the first input."""
    told = []
    for transform in chain:
        told.append(transform := _told(transform, rank))
        if len(told) < len(chain):
            rank = max(rank - transform.domain.event_dim, 0) + transform.codomain.event_dim
    return told


def _told(transform: Any, rank: int) -> Any:
    if type(transform) is ComposeTransform:
        parts = with_event_dims(transform.parts, rank)
        return transform if all(a is b for a, b in zip(parts, transform.parts)) else ComposeTransform(parts)
    if isinstance(transform, InverseTransform) and isinstance(transform.inv, ConditionalTransform):
        growth = transform.codomain.event_dim - transform.domain.event_dim
        return _told(transform.inv, rank + growth).inv
    if not isinstance(transform, ConditionalTransform) or transform._static["event_dim"] is not None:
        return transform
    told = transform._new(dict(transform._data), transform._shape)
    told._static = {**transform._static, "event_dim": rank}
    return told
