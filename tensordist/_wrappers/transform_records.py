"""torch's transforms taken apart into plain data and leaves, so that batch operations reach their tensors.

A record is `(class name, cache size, other arguments, records of the transforms inside)`. A transform's place
is a key such as "0.1", and its parameters are stored under "0.1.loc": tensors as leaves, and numbers as
static fields. A transform of any other class is stored whole, as a static field.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from torch import Size, Tensor
from torch.distributions import Transform, transforms

from tensordist._wrappers.foreign import as_component, as_given
from tensordist._wrappers.opaque import Opaque
from tensordist._wrappers.transform_steps import flattened, shape_after

Record = tuple[str, int, tuple[Any, ...], tuple[Any, ...]]

_PLAIN = (
    *("AbsTransform", "CorrCholeskyTransform", "ExpTransform", "LowerCholeskyTransform", "SigmoidTransform"),
    *("PositiveDefiniteTransform", "SoftmaxTransform", "SoftplusTransform", "StickBreakingTransform"),
    "TanhTransform",
)
_OPAQUE: Record = ("opaque", 0, (), ())


class Recorder:
    """Records transforms for inputs whose first `ndim` dimensions are the batch."""

    def __init__(self, ndim: int) -> None:
        self.ndim = ndim
        self.parameters: dict[str, tuple[Any, Size]] = {}  # Each with the shape that it broadcasts to.
        self.opaque: dict[str, Opaque] = {}
        self.verbatim = True  # Whether the given objects do just what rebuilt ones would.

    def chain(self, parts: Sequence[Transform], prefix: str, shape: Size) -> tuple[Record, ...]:
        records = []
        for position, part in enumerate(parts):
            records.append(self._record(part, f"{prefix}{position}", shape))
            if position + 1 < len(parts):
                shape = shape_after(flattened([part]), shape)
        return tuple(records)

    def _record(self, transform: Any, key: str, shape: Size) -> Record:
        kind = type(transform)
        name = kind.__name__ if kind.__module__ == transforms.__name__ else ""
        options: tuple[Any, ...] = ()
        inner: tuple[Record, ...] = ()
        if name == "AffineTransform":
            self.parameters[f"{key}.loc"] = transform.loc, shape
            self.parameters[f"{key}.scale"] = transform.scale, shape
            options = (transform.event_dim,)
        elif name == "PowerTransform":
            self.parameters[f"{key}.exponent"] = transform.exponent, shape
        elif name == "CumulativeDistributionTransform":
            distribution = as_component(transform.distribution, name, "distribution")
            self.parameters[f"{key}.distribution"] = distribution, shape
            self.verbatim &= distribution is transform.distribution and distribution.shape == shape
        elif name == "ReshapeTransform":
            options = (tuple(transform.in_shape), tuple(transform.out_shape))
        elif name == "ComposeTransform":
            inner = self.chain(transform.parts, f"{key}.", shape)
        elif name == "IndependentTransform":
            options = (transform.reinterpreted_batch_ndims,)
            inner = self.chain([transform.base_transform], f"{key}.", shape)
        elif name == "_InverseTransform":
            name, inner = (
                "inverse",
                self.chain([transform.inv], f"{key}.", shape_after(flattened([transform]), shape)),
            )
        elif name in ("CatTransform", "StackTransform") and self._is_event_axis(transform.dim, shape):
            options, inner = self._pieces(transform, key, shape)
        elif name not in _PLAIN:
            self.opaque[key] = Opaque(transform)
            return _OPAQUE
        return name, transform._cache_size, options, inner

    def _is_event_axis(self, dim: int, shape: Size) -> bool:
        return self.ndim <= (dim if dim >= 0 else dim + len(shape)) < len(shape)

    def _pieces(self, transform: Any, key: str, shape: Size) -> tuple[tuple[Any, ...], tuple[Record, ...]]:
        # Counted from the right, the axis stays put when batch or sample dimensions come and go.
        axis = transform.dim % len(shape)
        self.verbatim &= transform.dim < 0
        lengths = tuple(transform.lengths) if isinstance(transform, transforms.CatTransform) else None
        records = []
        for position, piece in enumerate(transform.transforms):
            middle = () if lengths is None else (lengths[position],)
            piece_shape = Size((*shape[:axis], *middle, *shape[axis + 1 :]))
            records.append(self._record(piece, f"{key}.{position}", piece_shape))
        return (axis - len(shape), *(() if lengths is None else (lengths,))), tuple(records)


def rebuilt(records: Sequence[Record], values: dict[str, Any], prefix: str = "") -> list[Transform]:
    """The transforms again, around the leaves and static fields in `values`."""
    return [_rebuilt(record, values, f"{prefix}{position}") for position, record in enumerate(records)]


def _rebuilt(record: Record, values: dict[str, Any], key: str) -> Any:
    name, cache_size, options, records = record
    inner = rebuilt(records, values, f"{key}.")
    if name == "opaque":
        return values[key].value
    if name == "inverse":
        return inner[0].inv
    if name == "AffineTransform":
        return transforms.AffineTransform(
            values[f"{key}.loc"], values[f"{key}.scale"], options[0], cache_size
        )
    if name == "PowerTransform":
        exponent: Tensor = values[f"{key}.exponent"]
        power = transforms.PowerTransform(exponent, cache_size)
        power.exponent = (
            exponent  # The constructor's view of it would carry no gradient if made under no_grad.
        )
        return power
    if name == "CumulativeDistributionTransform":
        return transforms.CumulativeDistributionTransform(as_given(values[f"{key}.distribution"]), cache_size)
    if name == "IndependentTransform":
        return transforms.IndependentTransform(inner[0], options[0], cache_size)
    if name in ("ComposeTransform", "CatTransform", "StackTransform"):
        return getattr(transforms, name)(inner, *options, cache_size=cache_size)
    if name in _PLAIN or name == "ReshapeTransform":
        return getattr(transforms, name)(*options, cache_size=cache_size)
    raise ValueError(f"TransformedDistribution: {name!r} is not one of torch's transforms")


def without_caches(records: Sequence[Record]) -> tuple[Record, ...]:
    return tuple((name, 0, options, without_caches(inner)) for name, _, options, inner in records)
