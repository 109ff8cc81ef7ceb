"""The distribution under test, with the draws and the integrals that several properties share."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property
from typing import Any

import torch
from torch import Generator, Tensor

from containers import Node
from tensordist._core import TensorDistribution
from tensordist._wrappers import Masked
from tensordist.testing._measure import Measure, measure_of
from tensordist.testing._report import Broken, NotApplicable

MOST_ROWS = 8
NO_SUPPORT = "it declares no _support"


def _descendants(node: Node) -> Iterator[Node]:
    yield node
    for leaf in node._data.values():
        if isinstance(leaf, Node):
            yield from _descendants(leaf)


def unvalidated(d: Any) -> Any:
    """A detached copy that evaluates any value."""
    return d.detach()._unvalidated()


def elementwise(d: Any) -> Any:
    """With `event_dims`, `Independent` and `Masked` undone, which only sum the family's own answers."""
    d = d._unwrapped()
    if isinstance(d, Masked):
        return elementwise(d._base)
    return d.to_event(-d.event_dims) if d.event_dims else d


def answer(d: Any, name: str, *arguments: Any) -> Any:
    """A method's or property's result, or None if the family has none."""
    try:
        found = getattr(d, name)
        return found(*arguments) if callable(found) else found
    except NotImplementedError:
        return None


class Subject:
    def __init__(self, d: Any, num_samples: int, seed: int, reference: Any = None, label: str = "") -> None:
        self.d, self.num_samples, self.seed, self.reference, self.label = (
            d,
            num_samples,
            seed,
            reference,
            label,
        )

    def generator(self, stream: int = 0) -> Generator:
        return Generator(self.d.device).manual_seed(self.seed * 1009 + stream)

    @cached_property
    def precise(self) -> Any:
        """In float64, where a formula's errors are not hidden by rounding."""
        return unvalidated(self.d.double())

    @cached_property
    def samples(self) -> Tensor:
        return self.d.sample((self.num_samples,), generator=self.generator())  # type: ignore[no-any-return]

    @cached_property
    def measure(self) -> Measure:
        pilot = self.d.sample((self.num_samples // 2,), generator=self.generator(1))
        measure = measure_of(self.precise, pilot, torch.finfo(self.d.dtype), self.generator(2))
        if measure.error > 0.1:
            raise NotApplicable("the density could not be integrated to within 10%")
        return measure

    @property
    def exact_measure(self) -> Measure | None:
        try:
            return self.measure if self.measure.is_exact else None
        except NotApplicable:
            return None

    @cached_property
    def rows(self) -> list[Subject]:
        """Single rows spread over the batch, of at least 32 bits. A joint distribution gives those of its parts."""
        d = elementwise(self.d.detach())
        if not isinstance(d.sample(generator=self.generator()), Tensor):
            return [
                row
                for name, part in _parts(d)
                for row in Subject(part, self.num_samples, self.seed, label=f"{self.label}{name}, ").rows
            ]
        if d.support is None:
            raise Broken(f"{self.label}{NO_SUPPORT}")
        flat = d.reshape(-1).to(torch.promote_types(d.dtype, torch.float32))
        chosen = torch.linspace(0, len(flat) - 1, min(len(flat), MOST_ROWS)).round().long().tolist()
        return [
            Subject(
                flat[i],
                self.num_samples,
                self.seed + i,
                label=f"{self.label}row {i}: " if d.shape else self.label,
            )
            for i in chosen
        ]


def _parts(node: Node) -> Iterator[tuple[str, Any]]:
    for name, leaf in node._data.items():
        if isinstance(leaf, TensorDistribution):
            yield name, leaf
        elif isinstance(leaf, Node):
            yield from _parts(leaf)
