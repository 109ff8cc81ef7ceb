"""Families built on the gamma and beta functions."""

from tensordist._families.gamma_beta.beta import Beta
from tensordist._families.gamma_beta.chi2 import Chi2
from tensordist._families.gamma_beta.dirichlet import Dirichlet
from tensordist._families.gamma_beta.fisher_snedecor import FisherSnedecor
from tensordist._families.gamma_beta.gamma import Gamma
from tensordist._families.gamma_beta.inverse_gamma import InverseGamma
from tensordist._families.gamma_beta.scaled_beta import ScaledBeta
from tensordist._families.gamma_beta.student_t import StudentT

__all__ = ["Beta", "Chi2", "Dirichlet", "FisherSnedecor", "Gamma", "InverseGamma", "ScaledBeta", "StudentT"]
