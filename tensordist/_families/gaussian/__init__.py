"""The Normal distribution and those made from it."""

from tensordist._families.gaussian.normal import Normal
from tensordist._families.gaussian.tanh_normal import TanhNormal
from tensordist._families.gaussian.truncated_normal import TruncatedNormal

__all__ = ["Normal", "TanhNormal", "TruncatedNormal"]
