"""Distributions of counts."""

from tensordist._families.counts.beta_binomial import BetaBinomial
from tensordist._families.counts.binomial import Binomial
from tensordist._families.counts.discrete_uniform import DiscreteUniform
from tensordist._families.counts.gamma_poisson import GammaPoisson, NegativeBinomial2
from tensordist._families.counts.geometric import Geometric
from tensordist._families.counts.negative_binomial import NegativeBinomial
from tensordist._families.counts.poisson import Poisson

__all__ = [
    "BetaBinomial",
    "Binomial",
    "DiscreteUniform",
    "GammaPoisson",
    "Geometric",
    "NegativeBinomial",
    "NegativeBinomial2",
    "Poisson",
]
