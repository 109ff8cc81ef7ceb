"""The Bernoulli distribution and its continuous relatives."""

from tensordist._families.binary.bernoulli import Bernoulli, SoftBernoulli
from tensordist._families.binary.continuous_bernoulli import ContinuousBernoulli
from tensordist._families.binary.relaxed_bernoulli import LogitRelaxedBernoulli, RelaxedBernoulli

__all__ = ["Bernoulli", "ContinuousBernoulli", "LogitRelaxedBernoulli", "RelaxedBernoulli", "SoftBernoulli"]
