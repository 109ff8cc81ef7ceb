"""Register, look up, compute and estimate KL divergences. Import these names from `tensordist`."""

from kl_registry.bridge import register_kl, register_with_torch
from kl_registry.compute import has_kl, kl_divergence
from kl_registry.estimate import estimate_kl
from kl_registry.operand import CONVERTERS, LAST_CONVERTERS, LOG_RATIO_CHECKS, Operand, simplified
from kl_registry.rules import RULES, Rule

__all__ = [
    "CONVERTERS",
    "LAST_CONVERTERS",
    "LOG_RATIO_CHECKS",
    "RULES",
    "Operand",
    "Rule",
    "estimate_kl",
    "has_kl",
    "kl_divergence",
    "register_kl",
    "register_with_torch",
    "simplified",
]
