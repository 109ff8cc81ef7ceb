"""Distributions of vectors and matrices."""

from tensordist._families.multivariate.inverse_wishart import InverseWishart
from tensordist._families.multivariate.lkj_cholesky import LKJCholesky
from tensordist._families.multivariate.logistic_normal import LogisticNormal
from tensordist._families.multivariate.low_rank_multivariate_normal import LowRankMultivariateNormal
from tensordist._families.multivariate.multivariate_normal import MultivariateNormal
from tensordist._families.multivariate.multivariate_student_t import MultivariateStudentT
from tensordist._families.multivariate.von_mises_fisher import VonMisesFisher
from tensordist._families.multivariate.wishart import Wishart

__all__ = [
    "InverseWishart",
    "LKJCholesky",
    "LogisticNormal",
    "LowRankMultivariateNormal",
    "MultivariateNormal",
    "MultivariateStudentT",
    "VonMisesFisher",
    "Wishart",
]
