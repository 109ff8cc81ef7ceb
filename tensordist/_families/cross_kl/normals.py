"""The KL of a Normal or a LogNormal against the priors that are often put on locations and on scales."""

import math

from torch import Tensor

from kl_registry import kl_divergence
from tensordist._core import register_kl
from tensordist._families.elementary import Cauchy, Exponential, HalfCauchy, Logistic
from tensordist._families.gamma_beta import Gamma, InverseGamma, StudentT
from tensordist._families.gaussian import HalfNormal, LogNormal, Normal
from tensordist._kernels.gamma_forms import log_peak
from tensordist._kernels.near_zero import expm1mx
from tensordist._kernels.normal import normal_entropy
from tensordist._kernels.precision import in_float64
from tensordist._kernels.tanh_normal import tanh_normal_entropy


def _against_log_of_gamma(loc: Tensor, scale: Tensor, concentration: Tensor, log_rate: Tensor) -> Tensor:
    """The KL of Normal(loc, scale) against the log of a gamma variable."""
    spread = scale.square() / 2
    mean_fall = expm1mx(loc + spread + log_rate - concentration.log()) + spread
    return concentration * mean_fall - log_peak(concentration) - normal_entropy(scale)


@register_kl(LogNormal, Gamma)
@in_float64
def _log_normal_gamma(p: LogNormal, q: Gamma) -> Tensor:
    return _against_log_of_gamma(p.loc, p.scale, q.concentration, q.rate.log())


@register_kl(LogNormal, Exponential)
@in_float64
def _log_normal_exponential(p: LogNormal, q: Exponential) -> Tensor:
    return _against_log_of_gamma(p.loc, p.scale, q.rate.new_ones(()), q.rate.log())


@register_kl(LogNormal, InverseGamma)
@in_float64
def _log_normal_inverse_gamma(p: LogNormal, q: InverseGamma) -> Tensor:
    return _against_log_of_gamma(-p.loc, p.scale, q.concentration, q.rate.log())


@register_kl(LogNormal, HalfNormal)
@in_float64
def _log_normal_half_normal(p: LogNormal, q: HalfNormal) -> Tensor:
    # The square of a HalfNormal is a gamma variable.
    log_rate = -math.log(2) - 2 * q.scale.log()
    return _against_log_of_gamma(2 * p.loc, 2 * p.scale, q.scale.new_full((), 0.5), log_rate)


@register_kl(LogNormal, HalfCauchy)
@in_float64
def _log_normal_half_cauchy(p: LogNormal, q: HalfCauchy) -> Tensor:
    # Its log has the density 1 / (pi cosh u), and the entropy of tanh U is that of U less 2 E[log cosh U].
    loc = p.loc - q.scale.log()
    scale = p.scale.expand_as(loc)
    return math.log(math.pi) - (normal_entropy(scale) + tanh_normal_entropy(loc, scale)) / 2


@register_kl(Normal, Logistic)
@in_float64
def _normal_logistic(p: Normal, q: Logistic) -> Tensor:
    # tanh(z / 2) of a standard logistic variable is uniform from -1 to 1.
    return math.log(2) - tanh_normal_entropy((p.loc - q.loc) / (2 * q.scale), p.scale / (2 * q.scale))


@register_kl(Normal, StudentT)
def _normal_student_t(p: Normal, q: StudentT) -> Tensor:
    return kl_divergence(StudentT(math.inf, p.loc, p.scale, validate_args=False), q)


@register_kl(Normal, Cauchy)
def _normal_cauchy(p: Normal, q: Cauchy) -> Tensor:
    return _normal_student_t(p, StudentT(1.0, q.loc, q.scale, validate_args=False))
