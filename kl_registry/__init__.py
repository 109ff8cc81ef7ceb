"""Register, look up, compute and estimate KL divergences. Import these names from `tensordist`."""

from kl_registry.bridge import register_kl, register_with_torch
from kl_registry.compute import check_comparable, has_kl, kl_divergence
from kl_registry.estimate import estimate_kl
from kl_registry.operand import (
    CONVERTERS,
    LAST_CONVERTERS,
    LOG_RATIO_CHECKS,
    SAMPLE_MOVERS,
    Operand,
    simplified,
)
from kl_registry.result_dtype import autocast_dtype, check_dtype, may_autocast, result_dtype
from kl_registry.rules import RULES, Rule

__all__ = [
    "CONVERTERS",
    "LAST_CONVERTERS",
    "LOG_RATIO_CHECKS",
    "RULES",
    "SAMPLE_MOVERS",
    "Operand",
    "Rule",
    "autocast_dtype",
    "check_comparable",
    "check_dtype",
    "estimate_kl",
    "has_kl",
    "kl_divergence",
    "may_autocast",
    "register_kl",
    "register_with_torch",
    "result_dtype",
    "simplified",
]
