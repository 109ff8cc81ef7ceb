"""The Normal distribution, those made from it, and its counterpart on the circle."""

from tensordist._families.gaussian.clamped_normal import ClampedNormal
from tensordist._families.gaussian.generalized_normal import GeneralizedNormal
from tensordist._families.gaussian.half_normal import HalfNormal
from tensordist._families.gaussian.inverse_gaussian import InverseGaussian
from tensordist._families.gaussian.log_normal import LogNormal
from tensordist._families.gaussian.normal import Normal
from tensordist._families.gaussian.skew_normal import SkewNormal
from tensordist._families.gaussian.sym_log import SymLog
from tensordist._families.gaussian.tanh_normal import TanhNormal
from tensordist._families.gaussian.truncated_normal import TruncatedNormal
from tensordist._families.gaussian.von_mises import VonMises

__all__ = [
    "ClampedNormal",
    "GeneralizedNormal",
    "HalfNormal",
    "InverseGaussian",
    "LogNormal",
    "Normal",
    "SkewNormal",
    "SymLog",
    "TanhNormal",
    "TruncatedNormal",
    "VonMises",
]
