"""Choices among classes."""

from tensordist._families.categorical.categorical import Categorical
from tensordist._families.categorical.dirichlet_multinomial import DirichletMultinomial
from tensordist._families.categorical.epsilon_greedy import EpsilonGreedy
from tensordist._families.categorical.linear_categorical import LinearCategorical
from tensordist._families.categorical.multi_categorical import MultiCategorical
from tensordist._families.categorical.multinomial import Multinomial
from tensordist._families.categorical.one_hot import OneHotCategorical, OneHotCategoricalStraightThrough
from tensordist._families.categorical.ordered_logistic import OrderedLogistic
from tensordist._families.categorical.plackett_luce import PlackettLuce
from tensordist._families.categorical.relaxed import ExpRelaxedCategorical, RelaxedOneHotCategorical
from tensordist._families.categorical.two_hot import TwoHot

__all__ = [
    "Categorical",
    "DirichletMultinomial",
    "EpsilonGreedy",
    "ExpRelaxedCategorical",
    "LinearCategorical",
    "MultiCategorical",
    "Multinomial",
    "OneHotCategorical",
    "OneHotCategoricalStraightThrough",
    "OrderedLogistic",
    "PlackettLuce",
    "RelaxedOneHotCategorical",
    "TwoHot",
]
