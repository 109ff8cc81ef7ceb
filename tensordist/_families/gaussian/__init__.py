"""The Normal distribution and those made from it."""

from tensordist._families.gaussian.normal import Normal

__all__ = ["Normal"]
