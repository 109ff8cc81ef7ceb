"""The public forms of the incomplete gamma and beta functions and of their inverses."""

import math

import torch
from torch import Tensor

from tensordist._kernels.incomplete import Number, as_float64, log_beta_tail, log_gamma_tail
from tensordist._kernels.incomplete_inverse import beta_quantile_logit, gamma_quantile_log_ratio


def _gamma(a: Number, x: Number, *, upper: bool, log: bool) -> Tensor:
    (a, x), dtype = as_float64(a, x)
    log_tail = log_gamma_tail(a, x, upper=upper)
    return (log_tail if log else log_tail.exp()).to(dtype)


def _beta(a: Number, b: Number, x: Number, complement: Number | None, *, upper: bool, log: bool) -> Tensor:
    if complement is None:
        (a, b, x), dtype = as_float64(a, b, x)
        complement = 1 - x
    else:
        (a, b, x, complement), dtype = as_float64(a, b, x, complement)
    log_tail = log_beta_tail(a, b, x, complement, upper=upper)
    return (log_tail if log else log_tail.exp()).to(dtype)


def _gamma_inverse(a: Number, p: Number, *, upper: bool) -> Tensor:
    (a, p), dtype = as_float64(a, p)
    log_ratio = gamma_quantile_log_ratio(a, p, upper=upper)
    is_finite = log_ratio < math.inf
    return torch.where(is_finite, a * torch.where(is_finite, log_ratio, 0.0).exp(), log_ratio.detach()).to(
        dtype
    )


def _beta_inverse(a: Number, b: Number, p: Number, *, upper: bool) -> Tensor:
    (a, b, p), dtype = as_float64(a, b, p)
    # The gradient of a plain sigmoid is 0 as soon as its value rounds to 1.
    return torch.nn.functional.logsigmoid(beta_quantile_logit(a, b, p, upper=upper)).exp().to(dtype)


def gammainc(a: Number, x: Number) -> Tensor:
    """P(a, x), the regularised lower incomplete gamma function: the cdf of Gamma(a, 1) at x.

    >>> a = torch.tensor(2.0, requires_grad=True)
    >>> torch.autograd.grad(tensordist.special.gammainc(a, 1.0), a)
    (tensor(-0.2762),)
    """
    return _gamma(a, x, upper=False, log=False)


def gammaincc(a: Number, x: Number) -> Tensor:
    """Q(a, x) = 1 - P(a, x), accurate where it is tiny."""
    return _gamma(a, x, upper=True, log=False)


def log_gammainc(a: Number, x: Number) -> Tensor:
    """log P(a, x), accurate where P underflows or rounds to 1."""
    return _gamma(a, x, upper=False, log=True)


def log_gammaincc(a: Number, x: Number) -> Tensor:
    """log Q(a, x), accurate where Q underflows or rounds to 1.

    >>> tensordist.special.log_gammaincc(1.0, 5000.0)
    tensor(-5000.)
    """
    return _gamma(a, x, upper=True, log=True)


def gammaincinv(a: Number, p: Number) -> Tensor:
    """The x at which `gammainc(a, x)` is p.

    >>> tensordist.special.gammaincinv(2.0, torch.tensor([0.0, 0.5, 1.0]))
    tensor([0.0000, 1.6783,    inf])
    """
    return _gamma_inverse(a, p, upper=False)


def gammainccinv(a: Number, p: Number) -> Tensor:
    """The x at which `gammaincc(a, x)` is p."""
    return _gamma_inverse(a, p, upper=True)


def betainc(a: Number, b: Number, x: Number, complement: Number | None = None) -> Tensor:
    """I_x(a, b), the regularised incomplete beta function: the cdf of Beta(a, b) at x.

    Pass `complement`, which is 1 - x, where you have more digits of it than x holds. Only the smaller of the
    two is read, and gets a gradient.

    >>> tensordist.special.betainc(2.0, 3.0, 0.25)
    tensor(0.2617)
    """
    return _beta(a, b, x, complement, upper=False, log=False)


def betaincc(a: Number, b: Number, x: Number, complement: Number | None = None) -> Tensor:
    """1 - I_x(a, b), accurate where it is tiny. `complement` is as in `betainc`."""
    return _beta(a, b, x, complement, upper=True, log=False)


def log_betainc(a: Number, b: Number, x: Number, complement: Number | None = None) -> Tensor:
    """The log of `betainc`, accurate where that underflows or rounds to 1."""
    return _beta(a, b, x, complement, upper=False, log=True)


def log_betaincc(a: Number, b: Number, x: Number, complement: Number | None = None) -> Tensor:
    """The log of `betaincc`, accurate where that underflows or rounds to 1."""
    return _beta(a, b, x, complement, upper=True, log=True)


def betaincinv(a: Number, b: Number, p: Number) -> Tensor:
    """The x at which `betainc(a, b, x)` is p. Its complement 1 - x is `betainccinv(b, a, p)`."""
    return _beta_inverse(a, b, p, upper=False)


def betainccinv(a: Number, b: Number, p: Number) -> Tensor:
    """The x at which `betaincc(a, b, x)` is p."""
    return _beta_inverse(a, b, p, upper=True)
