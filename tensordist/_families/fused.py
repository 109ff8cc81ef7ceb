"""The methods that have a kernel in `native/formulas/`. Each family's own formula is the reference for it."""

from typing import Any

from torch import Tensor

from tensordist._core import fuse, fuse_sampler
from tensordist._families.categorical import Categorical
from tensordist._families.counts import Binomial, NegativeBinomial, Poisson
from tensordist._families.elementary import GeneralizedPareto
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
fuse(Categorical, "categorical", "log_prob", "entropy", takes=("logits", "mask", "temperature"))
fuse(Gamma, "gamma", "log_prob", "tail", "icdf")
fuse(Beta, "beta", "log_prob", "tail", "icdf")
fuse(Dirichlet, "dirichlet", "log_prob")
fuse(StudentT, "student_t", "log_prob", "tail", "icdf")
fuse(Chi2, "chi2", "log_prob")
fuse(FisherSnedecor, "fisher_snedecor", "log_prob")
fuse(GeneralizedPareto, "generalized_pareto", "log_prob")
fuse(Poisson, "poisson", "log_prob", "tail", "icdf", "entropy")
fuse(Binomial, "binomial", "log_prob", "tail", "icdf", "entropy")
fuse(NegativeBinomial, "negative_binomial", "log_prob", "tail", "icdf", "entropy")
