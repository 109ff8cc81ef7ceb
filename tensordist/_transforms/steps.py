"""A transform as one step of a `TransformedDistribution`: how it is stored, and its mathematics."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, ClassVar, TypeVar

from torch import Size, Tensor
from torch.distributions import Transform

from tensordist._core import sum_last
from tensordist._core.broadcasting import broadcast_pair
from tensordist._core.declarations import Declaration
from tensordist._core.shared import Shared
from tensordist._transforms.conditional import made_from
from tensordist._transforms.images import interval_image, reduced_dims
from tensordist._transforms.tensor_transform import InverseTransform, TensorTransform, with_rows

Converter = TypeVar("Converter", bound=type["Step"])


class Step:
    """A transform of an unknown class, which is stored whole and shared by the rows.

    A subclass is the converter for a known one. It says what the transform is made of, so that batch
    operations reach its tensors, and mends those of torch's formulas that lose digits.
    """

    name = "opaque"  # As files have it.
    parameters: ClassVar[dict[str, Declaration]] = {}
    is_affine = False
    is_injective = True
    is_monotone = False
    needs_all_rows = False  # Whether an input must have the whole batch shape, and not just broadcast to it.
    is_verbatim = True  # Whether the user's object does just what a rebuilt one would.

    def __init__(self, transform: Any) -> None:
        self.transform = transform

    # What it is made of, for an input of `shape`

    def options(self, shape: Size) -> tuple[Any, ...]:
        return ()

    def parts(self, shape: Size) -> list[tuple[Transform, Size]]:
        """The transforms inside it, each with the shape of its input."""
        return []

    def values(self, shape: Size) -> dict[str, tuple[Any, Size]]:
        """What is stored, each with the shape that it broadcasts to. The name "" is for the transform itself."""
        return {"": (Shared(self.transform), shape)}

    def mixes_rows(self, shape: Size, ndim: int) -> bool:
        """Whether it treats the first `ndim` dimensions in a way that its leaves cannot follow."""
        return False

    @classmethod
    def build(cls, options: Any, parts: list[Transform], values: dict[str, Any], cache_size: int) -> Any:
        return values[""].value

    # Its mathematics

    def flattened(self) -> list[Step]:
        """The steps that do the work, without those that group them or widen their events."""
        return [self]

    def shape_after(self, shape: Size, backward: bool = False) -> Size:
        if not self.parameters:
            return Size(
                self.transform.inverse_shape(shape) if backward else self.transform.forward_shape(shape)
            )
        for name in self.parameters:
            value = getattr(self.transform, name)
            own = value.batch_shape if hasattr(value, "batch_shape") else Size(getattr(value, "shape", ()))
            shape = broadcast_pair(shape, own, self.name, name)
        return shape

    def forward(self, x: Tensor) -> Any:
        """`transform(x)`, leaving the latest sample in its cache."""
        return self.transform._call(x) if self.transform._cache_size else self.transform(x)

    def forward_quantile(self, x: Tensor) -> Any:
        """`forward`, with a slope that is right far into the tails."""
        return self.forward(x)

    def inverse(self, y: Tensor) -> Any:
        return self.transform.inv(y)

    def remembers(self, y: Tensor) -> bool:
        """Whether the transform's cache holds the exact preimage of `y`."""
        return bool(self.transform._cache_size) and y is self.transform._cached_x_y[1]

    def log_jacobian(self, x: Tensor, y: Tensor, rank: int) -> Any:
        """log |det dy/dx| over the last `rank` dimensions of x. It broadcasts to the other dimensions."""
        return sum_last(self.transform.log_abs_det_jacobian(x, y), rank - reduced_dims(self.transform.domain))

    def sign(self) -> Any:
        """1 or -1, as a number or tensor. NotImplementedError if the step is not monotone."""
        return self.transform.sign

    def image(self, support: Any, like: Tensor) -> tuple[Any, bool]:
        """Where it sends an elementwise `support`, and whether that is exact and not just its codomain."""
        return interval_image(self, support, like)

    def stretched(self, spread: Tensor, backward: bool = False) -> Tensor:
        """What an affine step makes of a standard deviation."""
        raise NotImplementedError


class Rows(Step):
    """A `TensorTransform`, which is a container already."""

    name = "rows"

    def __init__(self, transform: Any) -> None:
        self.transform = transform
        upright = transform.inv if isinstance(transform, InverseTransform) else transform
        self.is_monotone = type(upright).sign is not Transform.sign

    def values(self, shape: Size) -> dict[str, tuple[Any, Size]]:
        return {"": (self.transform, shape[: len(shape) - self.transform.domain.event_dim])}

    @classmethod
    def build(cls, options: Any, parts: list[Transform], values: dict[str, Any], cache_size: int) -> Any:
        return values[""]

    def shape_after(self, shape: Size, backward: bool = False) -> Size:
        side = self.transform.codomain if backward else self.transform.domain
        return super().shape_after(with_rows(self.transform, shape, side.event_dim), backward)


BY_CLASS: dict[type, type[Step]] = {}
BY_NAME: dict[str, type[Step]] = {Step.name: Step, Rows.name: Rows}


def converts(kind: type, name: str = "") -> Callable[[Converter], Converter]:
    """Register the converter of one of torch's classes. A user's subclass of that may differ, and is unknown."""

    def register(converter: Converter) -> Converter:
        converter.name, converter.kind = name or kind.__name__, kind  # type: ignore[attr-defined]
        BY_CLASS[kind] = BY_NAME[converter.name] = converter
        return converter

    return register


def as_step(transform: Any) -> Step:
    return (
        Rows(transform)
        if isinstance(transform, TensorTransform)
        else BY_CLASS.get(type(transform), Step)(transform)
    )


def steps_of(chain: Sequence[Transform]) -> list[Step]:
    return [step for transform in chain for step in as_step(transform).flattened()]


def working_steps(chain: Sequence[Transform]) -> list[Step]:
    """The steps, with each conditional one made, so that its network and its caches serve a whole call."""
    steps = []
    for step in steps_of(chain):
        made = made_from(step.transform) if isinstance(step, Rows) else None
        for inner in [step] if made is None else working_steps([made]):
            inner.needs_all_rows = made is not None
            steps.append(inner)
    return steps


def shape_after(chain: Sequence[Transform], shape: Size, backward: bool = False) -> Size:
    for step in steps_of(chain)[:: -1 if backward else 1]:
        shape = step.shape_after(shape, backward)
    return shape


def input_shapes(chain: Sequence[Transform], shape: Size) -> list[tuple[Transform, Size]]:
    """Each transform of a chain with the shape of its input."""
    pairs: list[tuple[Transform, Size]] = []
    for transform in chain:
        pairs.append((transform, shape_after([pairs[-1][0]], pairs[-1][1]) if pairs else shape))
    return pairs
