"""Choices among classes."""

from tensordist._families.categorical.categorical import Categorical
from tensordist._families.categorical.one_hot import OneHotCategorical, OneHotCategoricalStraightThrough

__all__ = ["Categorical", "OneHotCategorical", "OneHotCategoricalStraightThrough"]
