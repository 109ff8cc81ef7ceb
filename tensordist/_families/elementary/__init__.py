"""The univariate families whose cdf and quantiles are elementary functions."""

from tensordist._families.elementary.exponential import Exponential
from tensordist._families.elementary.uniform import Uniform

__all__ = ["Exponential", "Uniform"]
