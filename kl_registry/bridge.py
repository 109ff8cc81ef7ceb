"""Registering a rule, here and with `torch.distributions.kl_divergence`."""

from collections.abc import Callable
from typing import Any, TypeVar

import torch
from torch import Tensor

from kl_registry.compute import kl_divergence
from kl_registry.operand import Operand
from kl_registry.rules import RULES, Rule

Formula = TypeVar("Formula", bound=Callable[[Any, Any], Tensor])


def _with_stand_ins(kind: type) -> tuple[type, ...]:
    return (kind, *kind._stand_ins()) if issubclass(kind, Operand) else (kind,)


def register_with_torch(p_type: type, q_type: type) -> None:
    """Send torch's KL of these two types here. Never a catch-all: hosts read torch's table as a promise."""
    for p in _with_stand_ins(p_type):
        for q in _with_stand_ins(q_type):
            # torch's rules between its own classes stay as they are.
            if issubclass(p, Operand) or issubclass(q, Operand) or (p, q) == (p_type, q_type):
                torch.distributions.register_kl(p, q)(kl_divergence)


def register_kl(
    type_p: type, type_q: type, *, applies: Callable[[Any, Any], bool] | None = None
) -> Callable[[Formula], Formula]:
    """Decorate `formula(p, q)` as the KL between two types. The most specific rule wins.

    The formula gets both without the event dimensions that they share from `event_dims`, which are summed
    afterwards. `applies(p, q)` says whether a rule that holds only for some instances holds for these.
    """
    for kind in (type_p, type_q):
        if not isinstance(kind, type):
            raise TypeError(f"register_kl takes two classes, got a {type(kind).__name__}")

    def register(formula: Formula) -> Formula:
        RULES.setdefault(type_p, {})[type_q] = Rule(formula, applies)
        register_with_torch(type_p, type_q)
        return formula

    return register
