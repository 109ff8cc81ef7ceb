"""Distributions made of other distributions."""

from tensordist._families.composite import transformed_kl  # noqa: F401 (it registers its rule)
from tensordist._families.composite.independent import Independent
from tensordist._families.composite.joint import Joint
from tensordist._families.composite.mixture import MixtureSameFamily
from tensordist._families.composite.transformed import TransformedDistribution

__all__ = ["Independent", "Joint", "MixtureSameFamily", "TransformedDistribution"]
