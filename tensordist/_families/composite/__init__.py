"""Distributions made of other distributions."""

from tensordist._families.composite.independent import Independent
from tensordist._families.composite.joint import Joint

__all__ = ["Independent", "Joint"]
