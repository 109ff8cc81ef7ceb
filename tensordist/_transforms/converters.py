"""The converter for each of torch's transforms. Names, options and their order are part of the file format."""

from __future__ import annotations

import math
from typing import Any, ClassVar

import torch
from torch import Size, Tensor
from torch.distributions import Transform, constraints, transforms
from torch.nn.functional import logsigmoid

from tensordist._core import sum_last
from tensordist._core.components import as_component, as_given
from tensordist._core.declarations import Declaration
from tensordist._core.support import bounds, is_interval
from tensordist._kernels.broadcast import compact
from tensordist._kernels.elementary import xlogy
from tensordist._kernels.open_interval import with_sigmoid_slope
from tensordist._transforms.steps import Step, as_step, converts, input_shapes, shape_after, steps_of


def _tensor(pad: float) -> Declaration:
    return Declaration("parameter", constraint=constraints.real, pad=pad, trained=False, group="transforms")


class _Known(Step):
    """torch's constructor takes the parts, the parameters and the options, in that order."""

    kind: ClassVar[Any]

    def values(self, shape: Size) -> dict[str, tuple[Any, Size]]:
        return {name: (getattr(self.transform, name), shape) for name in self.parameters}

    @classmethod
    def build(cls, options: Any, parts: list[Transform], values: dict[str, Any], cache_size: int) -> Any:
        return cls.kind(*parts, *[as_given(values[name]) for name in cls.parameters], *options, cache_size)


for _kind, _facts in (
    (transforms.AbsTransform, {"is_injective": False}),
    (transforms.CorrCholeskyTransform, {}),
    (transforms.ExpTransform, {"is_monotone": True}),
    (transforms.LowerCholeskyTransform, {}),
    (transforms.PositiveDefiniteTransform, {}),
    (transforms.SoftmaxTransform, {"is_injective": False}),
    (transforms.SoftplusTransform, {"is_monotone": True}),
    (transforms.StickBreakingTransform, {}),
):
    converts(_kind)(type(_kind.__name__, (_Known,), _facts))


@converts(transforms.TanhTransform)
class _Tanh(_Known):
    is_monotone = True

    def forward_quantile(self, x: Tensor) -> Any:
        return with_sigmoid_slope(self.forward(x), 2 * x, -1.0, 1.0)


@converts(transforms.SigmoidTransform)
class _Sigmoid(_Known):
    is_monotone = True

    def forward_quantile(self, x: Tensor) -> Any:
        return with_sigmoid_slope(self.forward(x), x, 0.0, 1.0)

    def log_jacobian(self, x: Tensor, y: Tensor, rank: int) -> Any:
        return sum_last(x.sub(logsigmoid(x), alpha=2).neg_(), rank)  # Half the work of torch's own.


@converts(transforms.AffineTransform)
class Affine(_Known):
    parameters: ClassVar[dict[str, Declaration]] = {"loc": _tensor(0), "scale": _tensor(1)}
    is_affine = is_monotone = True

    def options(self, shape: Size) -> tuple[Any, ...]:
        return (self.transform.event_dim,)

    def log_jacobian(self, x: Tensor, y: Tensor, rank: int) -> Any:
        # torch's own misses the event dimensions along which the scale is broadcast.
        scale, event = self.transform.scale, x.shape[x.ndim - rank :]
        if not isinstance(scale, Tensor):
            return math.log(abs(scale)) * math.prod(event)
        terms = compact(scale).abs().log()
        return sum_last(terms.expand(*terms.shape[:-rank], *event), rank) if rank else terms

    def image(self, support: Any, like: Tensor) -> tuple[Any, bool]:
        ends, loc, scale = bounds(support), self.transform.loc, self.transform.scale
        are_units = all(not isinstance(end, Tensor) and end in (-1, 0, 1) for end in ends)
        if not (are_units and is_interval(support) and isinstance(scale, Tensor)):
            return super().image(support, like)
        # Such an end multiplies the scale exactly, so this rounds as the step does.
        loc, scale = (compact(x.detach()) if isinstance(x, Tensor) else x for x in (loc, scale))
        first, second = (torch.add(loc, scale, alpha=end) for end in ends)
        return constraints.interval(torch.minimum(first, second), torch.maximum(first, second)), True

    def stretched(self, spread: Tensor, backward: bool = False) -> Tensor:
        factor = abs(self.transform.scale)
        return spread / factor if backward else spread * factor  # type: ignore[no-any-return]


@converts(transforms.PowerTransform)
class _Power(_Known):
    parameters: ClassVar[dict[str, Declaration]] = {"exponent": _tensor(1)}
    is_monotone = True

    @classmethod
    def build(cls, options: Any, parts: list[Transform], values: dict[str, Any], cache_size: int) -> Any:
        power = super().build(options, parts, values, cache_size)
        power.exponent = values["exponent"]  # The constructor's view has no gradient if made under no_grad.
        return power

    def log_jacobian(self, x: Tensor, y: Tensor, rank: int) -> Any:
        exponent = self.transform.exponent  # torch's own takes the log of y / x, which overflows.
        return sum_last(xlogy(exponent - 1, x) + compact(exponent).abs().log(), rank)

    def sign(self) -> Any:
        return self.transform.exponent.sign()  # torch remembers the first, whatever is written later.


@converts(transforms.CumulativeDistributionTransform)
class _Cumulative(_Known):
    parameters: ClassVar[dict[str, Declaration]] = {
        "distribution": Declaration("component", trained=False, group="transforms")
    }
    is_monotone = True

    def values(self, shape: Size) -> dict[str, tuple[Any, Size]]:
        return {"distribution": (as_component(self.transform.distribution, self.name, "distribution"), shape)}


@converts(transforms.ReshapeTransform)
class _Reshape(_Known):
    is_affine = True

    def options(self, shape: Size) -> tuple[Any, ...]:
        return tuple(self.transform.in_shape), tuple(self.transform.out_shape)

    def image(self, support: Any, like: Tensor) -> tuple[Any, bool]:
        is_same = is_interval(support) and not any(isinstance(end, Tensor) for end in bounds(support))
        return (support, True) if is_same else super().image(support, like)

    def stretched(self, spread: Tensor, backward: bool = False) -> Tensor:
        return self.transform._inverse(spread) if backward else self.forward(spread)  # type: ignore[no-any-return]


@converts(transforms.IndependentTransform)
class _Independent(_Known):
    def options(self, shape: Size) -> tuple[Any, ...]:
        return (self.transform.reinterpreted_batch_ndims,)

    def parts(self, shape: Size) -> list[tuple[Transform, Size]]:
        return [(self.transform.base_transform, shape)]

    def flattened(self) -> list[Step]:
        return steps_of([self.transform.base_transform])


class _OfSeveral(_Known):
    @classmethod
    def build(cls, options: Any, parts: list[Transform], values: dict[str, Any], cache_size: int) -> Any:
        return cls.kind(parts, *options, cache_size=cache_size)


@converts(transforms.ComposeTransform)
class _Compose(_OfSeveral):
    def parts(self, shape: Size) -> list[tuple[Transform, Size]]:
        return input_shapes(self.transform.parts, shape)

    def flattened(self) -> list[Step]:
        return steps_of(self.transform.parts)


@converts(transforms.StackTransform)
class _Stack(_OfSeveral):
    is_verbatim = False

    def _axis(self, shape: Size) -> int:
        return int(self.transform.dim + len(shape) * (self.transform.dim < 0))

    def _piece_shapes(self) -> list[tuple[int, ...]]:
        return [()] * len(self.transform.transforms)

    def mixes_rows(self, shape: Size, ndim: int) -> bool:
        return not ndim <= self._axis(shape) < len(shape)

    def options(self, shape: Size) -> tuple[Any, ...]:
        # Counted from the right, the axis stays put when batch or sample dimensions come and go.
        return (self._axis(shape) - len(shape),)

    def parts(self, shape: Size) -> list[tuple[Transform, Size]]:
        axis, pieces = self._axis(shape), zip(self.transform.transforms, self._piece_shapes(), strict=True)
        return [(piece, Size((*shape[:axis], *own, *shape[axis + 1 :]))) for piece, own in pieces]


@converts(transforms.CatTransform)
class _Cat(_Stack):
    def _piece_shapes(self) -> list[tuple[int, ...]]:
        return [(length,) for length in self.transform.lengths]

    def options(self, shape: Size) -> tuple[Any, ...]:
        return (*super().options(shape), tuple(self.transform.lengths))


@converts(transforms._InverseTransform, "inverse")
class _Inverse(_Known):
    def __init__(self, transform: Any) -> None:
        self.transform, self.upright = transform, as_step(transform.inv)
        self.is_affine, self.is_monotone = self.upright.is_affine, self.upright.is_monotone

    def parts(self, shape: Size) -> list[tuple[Transform, Size]]:
        return [(self.transform.inv, shape_after([self.transform], shape))]

    @classmethod
    def build(cls, options: Any, parts: list[Transform], values: dict[str, Any], cache_size: int) -> Any:
        return parts[0].inv

    def flattened(self) -> list[Step]:
        steps = self.upright.flattened()
        return [self] if steps == [self.upright] else [as_step(step.transform.inv) for step in steps[::-1]]

    def shape_after(self, shape: Size, backward: bool = False) -> Size:
        return self.upright.shape_after(shape, not backward)

    def forward(self, x: Tensor) -> Any:
        return self.transform.inv._inverse(x) if self.transform._cache_size else self.transform(x)

    def remembers(self, y: Tensor) -> bool:
        return bool(self.transform._cache_size) and y is self.transform.inv._cached_x_y[0]

    def log_jacobian(self, x: Tensor, y: Tensor, rank: int) -> Any:
        growth = self.transform.codomain.event_dim - self.transform.domain.event_dim
        return -self.upright.log_jacobian(y, x, rank + growth)

    def sign(self) -> Any:
        return self.upright.sign()

    def image(self, support: Any, like: Tensor) -> tuple[Any, bool]:
        is_reshape = isinstance(self.upright, _Reshape)
        return self.upright.image(support, like) if is_reshape else super().image(support, like)

    def stretched(self, spread: Tensor, backward: bool = False) -> Tensor:
        return self.upright.stretched(spread, not backward)
