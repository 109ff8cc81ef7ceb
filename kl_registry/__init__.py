"""Register, look up, compute and estimate KL divergences. Import these names from `tensordist`."""

from kl_registry.bridge import register_kl
from kl_registry.compute import has_kl, kl_divergence
from kl_registry.estimate import estimate_kl

__all__ = ["estimate_kl", "has_kl", "kl_divergence", "register_kl"]
