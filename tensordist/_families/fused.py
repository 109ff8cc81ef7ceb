"""The methods that have a kernel in `native/formulas/`. Each family's own formula is the reference for it."""

from tensordist._core import fuse
from tensordist._families.categorical import Categorical
from tensordist._families.counts import Binomial, NegativeBinomial, Poisson
from tensordist._families.gamma_beta import Beta, Dirichlet, Gamma, StudentT
from tensordist._families.gaussian import Normal, TanhNormal

fuse(Normal, "normal", "log_prob")
fuse(Normal, "normal", "entropy", unused=("loc",))
fuse(TanhNormal, "tanh_normal", "log_prob", "entropy")
fuse(Categorical, "categorical", "log_prob", "entropy", takes=("logits", "mask", "temperature"))
fuse(Gamma, "gamma", "log_prob", "tail", "icdf")
fuse(Beta, "beta", "log_prob", "tail", "icdf")
fuse(Dirichlet, "dirichlet", "log_prob")
fuse(StudentT, "student_t", "log_prob", "tail", "icdf")
fuse(Poisson, "poisson", "log_prob", "tail", "icdf", "entropy")
fuse(Binomial, "binomial", "log_prob", "tail", "icdf", "entropy")
fuse(NegativeBinomial, "negative_binomial", "log_prob", "tail", "icdf", "entropy")
