"""The methods that have a kernel in `native/formulas/`. Each family's own formula is the reference for it."""

from typing import Any

from torch import Tensor

from tensordist._core import fuse, fuse_sampler
from tensordist._families.binary import Bernoulli, RelaxedBernoulli
from tensordist._families.categorical import (
    Categorical,
    DirichletMultinomial,
    Multinomial,
    RelaxedOneHotCategorical,
)
from tensordist._families.counts import (
    BetaBinomial,
    Binomial,
    GammaPoisson,
    Geometric,
    NegativeBinomial,
    NegativeBinomial2,
    Poisson,
)
from tensordist._families.elementary import (
    AsymmetricLaplace,
    Cauchy,
    Exponential,
    GeneralizedPareto,
    Laplace,
    Pareto,
)
from tensordist._families.gamma_beta import Beta, Chi2, Dirichlet, FisherSnedecor, Gamma, StudentT
from tensordist._families.gaussian import Normal, TanhNormal
from tensordist._kernels.tanh_normal import tanh_normal_sample_and_log_prob


def _squashed(loc: Tensor, scale: Tensor, low: Any, high: Any, noise: Tensor) -> tuple[Tensor, Tensor]:
    is_bounded = isinstance(low, Tensor) or isinstance(high, Tensor)
    bounds = [x if isinstance(x, Tensor) else noise.new_full((), x) for x in (low, high) if is_bounded]
    return tanh_normal_sample_and_log_prob(loc, scale, noise, *bounds)


fuse(Normal, "normal", "log_prob")
fuse(Normal, "normal", "entropy", unused=("loc",))
fuse(TanhNormal, "tanh_normal", "log_prob", "entropy")
fuse_sampler(TanhNormal, "tanh_normal_sample_and_log_prob", _squashed)
fuse(Categorical, "categorical", "log_prob", "entropy", takes=("logits", "mask", "softmax_temperature"))
fuse(Gamma, "gamma", "log_prob", "tail", "icdf")
fuse(Beta, "beta", "log_prob", "tail", "icdf")
fuse(Dirichlet, "dirichlet", "log_prob")
fuse(StudentT, "student_t", "log_prob", "tail", "icdf")
fuse(Chi2, "chi2", "log_prob")
fuse(FisherSnedecor, "fisher_snedecor", "log_prob")
fuse(GeneralizedPareto, "generalized_pareto", "log_prob")
fuse(Exponential, "exponential", "log_prob")
fuse(Laplace, "laplace", "log_prob")
fuse(Cauchy, "cauchy", "log_prob")
fuse(Pareto, "pareto", "log_prob")
fuse(Bernoulli, "bernoulli", "log_prob")
fuse(Geometric, "geometric", "log_prob")
fuse(RelaxedBernoulli, "relaxed_bernoulli", "log_prob")
fuse(Multinomial, "multinomial", "log_prob", takes=("probs", "logits", "total_count"))
fuse(RelaxedOneHotCategorical, "relaxed_one_hot", "log_prob", takes=("temperature", "probs", "logits"))
fuse(Poisson, "poisson", "log_prob", "tail", "icdf", "entropy")
fuse(Binomial, "binomial", "log_prob", "tail", "icdf", "entropy")
fuse(NegativeBinomial, "negative_binomial", "log_prob", "tail", "icdf", "entropy")
fuse(GammaPoisson, "gamma_poisson", "log_prob")
fuse(NegativeBinomial2, "negative_binomial2", "log_prob")
fuse(BetaBinomial, "beta_binomial", "log_prob")
fuse(DirichletMultinomial, "dirichlet_multinomial", "log_prob")
fuse(AsymmetricLaplace, "asymmetric_laplace", "log_prob")
