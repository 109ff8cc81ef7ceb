"""The univariate families whose cdf and quantiles are elementary functions."""

from tensordist._families.elementary.asymmetric_laplace import AsymmetricLaplace
from tensordist._families.elementary.cauchy import Cauchy
from tensordist._families.elementary.delta import Delta
from tensordist._families.elementary.exponential import Exponential
from tensordist._families.elementary.generalized_extreme_value import GeneralizedExtremeValue
from tensordist._families.elementary.generalized_pareto import GeneralizedPareto
from tensordist._families.elementary.gompertz import Gompertz
from tensordist._families.elementary.gumbel import Gumbel
from tensordist._families.elementary.half_cauchy import HalfCauchy
from tensordist._families.elementary.kumaraswamy import Kumaraswamy
from tensordist._families.elementary.laplace import Laplace
from tensordist._families.elementary.log_logistic import LogLogistic
from tensordist._families.elementary.log_uniform import LogUniform
from tensordist._families.elementary.logistic import Logistic
from tensordist._families.elementary.pareto import Pareto
from tensordist._families.elementary.triangular import Triangular
from tensordist._families.elementary.uniform import Uniform
from tensordist._families.elementary.weibull import Weibull

__all__ = [
    "AsymmetricLaplace",
    "Cauchy",
    "Delta",
    "Exponential",
    "GeneralizedExtremeValue",
    "GeneralizedPareto",
    "Gompertz",
    "Gumbel",
    "HalfCauchy",
    "Kumaraswamy",
    "Laplace",
    "LogLogistic",
    "LogUniform",
    "Logistic",
    "Pareto",
    "Triangular",
    "Uniform",
    "Weibull",
]
