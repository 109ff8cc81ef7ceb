"""The incomplete gamma and beta functions and their inverses, differentiable in every argument.

Names and argument orders are SciPy's. Arguments are tensors or numbers, and broadcast. The work is done in
float64, and the result has the arguments' dtype. An argument outside the domain gives NaN. At the ends of the
domain the value is exact and the gradient is zero.

`symlog` and `symexp` take a tensor, and work in its dtype.
"""

from tensordist._kernels.regularised import (
    betainc,
    betaincc,
    betainccinv,
    betaincinv,
    gammainc,
    gammaincc,
    gammainccinv,
    gammaincinv,
    log_betainc,
    log_betaincc,
    log_gammainc,
    log_gammaincc,
)
from tensordist._kernels.warped_normal import symexp, symlog

__all__ = [
    "betainc",
    "betaincc",
    "betainccinv",
    "betaincinv",
    "gammainc",
    "gammaincc",
    "gammainccinv",
    "gammaincinv",
    "log_betainc",
    "log_betaincc",
    "log_gammainc",
    "log_gammaincc",
    "symexp",
    "symlog",
]
