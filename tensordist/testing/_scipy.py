"""Each family in SciPy's parameterisation."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from tensordist.testing._subject import elementwise


class _Arrays:
    """A distribution's attributes as float64 arrays."""

    def __init__(self, d: Any) -> None:
        self._d = d.detach().cpu().double()

    def __getattr__(self, name: str) -> Any:
        value = getattr(self._d, name)
        return value.numpy().copy()[()] if isinstance(value, torch.Tensor) else value


Frozen = Callable[[Any, Any], Any]

_BATCHED: dict[str, Frozen] = {
    "AsymmetricLaplace": lambda s, d: s.laplace_asymmetric(d.asymmetry, d.loc, d.scale),
    "Bernoulli": lambda s, d: s.bernoulli(d.probs),
    "Beta": lambda s, d: s.beta(d.concentration1, d.concentration0),
    "BetaBinomial": lambda s, d: s.betabinom(
        np.asarray(d.total_count, dtype=int), d.concentration1, d.concentration0
    ),
    "Binomial": lambda s, d: s.binom(np.asarray(d.total_count, dtype=int), d.probs),
    "Cauchy": lambda s, d: s.cauchy(d.loc, d.scale),
    "Chi2": lambda s, d: s.chi2(d.df),
    "DiscreteUniform": lambda s, d: s.randint(
        np.asarray(d.low, dtype=int), np.asarray(d.high, dtype=int) + 1
    ),
    "Exponential": lambda s, d: s.expon(scale=1 / d.rate),
    "FisherSnedecor": lambda s, d: s.f(d.df1, d.df2),
    "Gamma": lambda s, d: s.gamma(d.concentration, scale=1 / d.rate),
    "GammaPoisson": lambda s, d: s.nbinom(d.concentration, d.rate / (1 + d.rate)),
    "GeneralizedExtremeValue": lambda s, d: s.genextreme(-d.concentration, d.loc, d.scale),
    "GeneralizedNormal": lambda s, d: s.gennorm(d.power, d.loc, d.scale),
    "GeneralizedPareto": lambda s, d: s.genpareto(d.concentration, d.loc, d.scale),
    "Geometric": lambda s, d: s.geom(d.probs, loc=-1),
    "Gompertz": lambda s, d: s.gompertz(d.concentration, scale=1 / d.rate),
    "Gumbel": lambda s, d: s.gumbel_r(d.loc, d.scale),
    "HalfCauchy": lambda s, d: s.halfcauchy(scale=d.scale),
    "HalfNormal": lambda s, d: s.halfnorm(scale=d.scale),
    "InverseGamma": lambda s, d: s.invgamma(d.concentration, scale=d.rate),
    "InverseGaussian": lambda s, d: s.invgauss(d.loc / d.concentration, scale=d.concentration),
    "Laplace": lambda s, d: s.laplace(d.loc, d.scale),
    "LogLogistic": lambda s, d: s.fisk(d.concentration, scale=d.scale),
    "LogNormal": lambda s, d: s.lognorm(d.scale, scale=np.exp(d.loc)),
    "LogUniform": lambda s, d: s.loguniform(d.low, d.high),
    "Logistic": lambda s, d: s.logistic(d.loc, d.scale),
    "NegativeBinomial": lambda s, d: s.nbinom(d.total_count, 1 - d.probs),
    "NegativeBinomial2": lambda s, d: s.nbinom(d.concentration, d.concentration / (d.concentration + d.mean)),
    "Normal": lambda s, d: s.norm(d.loc, d.scale),
    "Pareto": lambda s, d: s.pareto(d.alpha, scale=d.scale),
    "Poisson": lambda s, d: s.poisson(d.rate),
    "ScaledBeta": lambda s, d: s.beta(d.concentration1, d.concentration0, d.low, d.high - d.low),
    "SkewNormal": lambda s, d: s.skewnorm(d.skew, d.loc, d.scale),
    "StudentT": lambda s, d: s.t(d.df, d.loc, d.scale),
    "Triangular": lambda s, d: s.triang((d.peak - d.low) / (d.high - d.low), d.low, d.high - d.low),
    "TruncatedNormal": lambda s, d: s.truncnorm(
        (d.low - d.loc) / d.scale, (d.high - d.loc) / d.scale, d.loc, d.scale
    ),
    "Uniform": lambda s, d: s.uniform(d.low, d.high - d.low),
    "VonMises": lambda s, d: s.vonmises(d.concentration, d.loc),
    "Weibull": lambda s, d: s.weibull_min(d.concentration, scale=d.scale),
}
_ONE_ROW: dict[str, Frozen] = {
    "Categorical": lambda s, d: s.rv_discrete(values=(np.arange(len(d.probs)), d.probs))(),
    "Dirichlet": lambda s, d: s.dirichlet(d.concentration),
    "DirichletMultinomial": lambda s, d: s.dirichlet_multinomial(d.concentration, int(d.total_count)),
    "InverseWishart": lambda s, d: s.invwishart(float(d.df), d.covariance_matrix),
    "LowRankMultivariateNormal": lambda s, d: s.multivariate_normal(d.loc, d.covariance_matrix),
    "Multinomial": lambda s, d: s.multinomial(int(d.total_count), d.probs),
    "MultivariateNormal": lambda s, d: s.multivariate_normal(d.loc, d.covariance_matrix),
    "MultivariateStudentT": lambda s, d: s.multivariate_t(d.loc, d.covariance_matrix, df=float(d.df)),
    "OneHotCategorical": lambda s, d: s.multinomial(1, d.probs),
    "OneHotCategoricalStraightThrough": lambda s, d: s.multinomial(1, d.probs),
    "OrderedLogistic": lambda s, d: s.rv_discrete(values=(np.arange(len(d.probs)), d.probs))(),
    "VonMisesFisher": lambda s, d: s.vonmises_fisher(d.loc / np.linalg.norm(d.loc), float(d.concentration)),
    "Wishart": lambda s, d: s.wishart(float(d.df), d.covariance_matrix),
}


def to_scipy(d: Any) -> Any:
    """The frozen SciPy distribution that is equal to it. It evaluates each element, so `event_dims` are not summed.

    Raises NotImplementedError for a family that SciPy lacks. SciPy's multivariate classes take no batch.

    >>> float(tensordist.testing.to_scipy(tensordist.Normal(1.0, 2.0)).std())
    2.0
    """
    from scipy import stats

    d = elementwise(d)
    name = type(d).__name__
    if not type(d).__module__.startswith("tensordist") or name not in _BATCHED | _ONE_ROW:
        raise NotImplementedError(f"SciPy has no counterpart of {name}")
    if name in _ONE_ROW and d.shape:
        raise ValueError(
            f"SciPy's {name} takes no batch, got shape {tuple(d.shape)}; convert one row at a time"
        )
    return (_BATCHED | _ONE_ROW)[name](stats, _Arrays(d))
