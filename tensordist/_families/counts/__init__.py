"""Distributions of counts."""

from tensordist._families.counts.binomial import Binomial
from tensordist._families.counts.geometric import Geometric
from tensordist._families.counts.negative_binomial import NegativeBinomial
from tensordist._families.counts.poisson import Poisson

__all__ = ["Binomial", "Geometric", "NegativeBinomial", "Poisson"]
