"""Any enumerable distribution has a KL against masses on its values. Listing these pairs tells torch's table too."""

from itertools import product

from kl_registry import RULES
from tensordist._core import register_kl
from tensordist._core.enumerated_kl import can_enumerate_kl, enumerated_kl
from tensordist._families.binary import Bernoulli
from tensordist._families.categorical import Categorical, EpsilonGreedy, LinearCategorical
from tensordist._families.counts import Binomial, Geometric, NegativeBinomial, Poisson

_FINITE = (Bernoulli, Binomial, Categorical, EpsilonGreedy, LinearCategorical)

for _source, _target in product(_FINITE, (*_FINITE, Geometric, NegativeBinomial, Poisson)):
    if _target not in RULES.get(_source, ()):
        register_kl(_source, _target, applies=can_enumerate_kl)(enumerated_kl)
