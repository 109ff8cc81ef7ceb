"""What the properties found, and the ways in which a property ends."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Literal

import torch
from torch import Tensor


class Broken(AssertionError):
    """A property does not hold."""


class NotApplicable(Exception):
    """A property says nothing about this distribution."""


@dataclass(frozen=True)
class Outcome:
    """How the check of one property ended. `detail` says what was wrong, or why the property was skipped."""

    law: str
    status: Literal["passed", "failed", "skipped"]
    detail: str = ""


@dataclass(frozen=True, repr=False)
class Report:
    """One outcome for each property. It is true when none failed, so `assert report` prints the table."""

    subject: str
    outcomes: tuple[Outcome, ...]

    @property
    def failures(self) -> tuple[Outcome, ...]:
        return tuple(outcome for outcome in self.outcomes if outcome.status == "failed")

    @property
    def passed(self) -> bool:
        return not self.failures

    def __bool__(self) -> bool:
        return self.passed

    def __getitem__(self, law: str) -> Outcome:
        return {outcome.law: outcome for outcome in self.outcomes}[law]

    def __repr__(self) -> str:
        verdict = (
            f"{len(self.failures)} of {len(self.outcomes)} properties failed"
            if self.failures
            else "no property failed"
        )
        lines = [f"  {o.status:8}{o.law:19}{o.detail}".rstrip() for o in self.outcomes]
        return "\n".join([f"{self.subject}: {verdict}", *lines])


def require(holds: Any, complaint: str) -> None:
    if not bool(torch.as_tensor(holds).all()):
        raise Broken(complaint)


def require_close(what: str, got: Tensor, want: Any, slack: Any, source: str) -> None:
    """Equal infinities agree, and so do two NaNs."""
    got, want = torch.broadcast_tensors(
        got.detach().double(), torch.as_tensor(want, device=got.device).double()
    )
    agree = (((got - want).abs() <= slack) & want.isfinite()) | (got == want) | (got.isnan() & want.isnan())
    if not agree.all():
        place = tuple((~agree).nonzero()[0].tolist())
        got, want = got.expand(agree.shape)[place], want.expand(agree.shape)[place]
        raise Broken(f"{what} is {got:.10g}, but {source} {want:.10g}")
