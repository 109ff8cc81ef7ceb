"""Distributions of vectors and matrices."""

from tensordist._families.multivariate.low_rank_multivariate_normal import LowRankMultivariateNormal
from tensordist._families.multivariate.multivariate_normal import MultivariateNormal

__all__ = ["LowRankMultivariateNormal", "MultivariateNormal"]
