"""The table of rules, and the search for the most specific one.

Nothing is memoised: a cache that fills during `torch.compile` would cost a second compilation.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from torch import Tensor


class Rule(NamedTuple):
    formula: Callable[[Any, Any], Tensor]
    applies: Callable[[Any, Any], bool] | None


RULES: dict[type, dict[type, Rule]] = {}


def registered_pairs() -> list[tuple[type, type]]:
    return [(p, q) for p, partners in RULES.items() for q in partners]


def find_rule(p_type: type, q_type: type) -> Rule | None:
    if p_type in RULES and q_type in RULES[p_type]:
        return RULES[p_type][q_type]
    matches = [(p, q) for p in p_type.__mro__ if p in RULES for q in q_type.__mro__ if q in RULES[p]]
    best = [
        (p, q)
        for p, q in matches
        if not any((a is not p or b is not q) and issubclass(a, p) and issubclass(b, q) for a, b in matches)
    ]
    if not best:
        return None
    rule = RULES[best[0][0]][best[0][1]]
    if any(RULES[p][q].formula is not rule.formula for p, q in best):
        rivals = " and ".join(f"({p.__name__}, {q.__name__})" for p, q in best)
        raise TypeError(
            f"the KL of {p_type.__name__} against {q_type.__name__} is ambiguous between the rules for "
            f"{rivals}; register one for the pair itself"
        )
    return rule
