"""The public forms of the incomplete gamma and beta functions and of their inverses."""

import functools
import math
from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

from containers import plain
from tensordist._kernels.devices import moved, tensor_on
from tensordist._kernels.incomplete import log_beta_tail, log_gamma_tail
from tensordist._kernels.incomplete_inverse import beta_quantile_logit, gamma_quantile_log_ratio
from tensordist._kernels.precision import uses_float64

Number = Tensor | float


def _evaluate(formula: Callable[..., Tensor], *arguments: Number) -> Tensor:
    """`formula` of the arguments as broadcast float64 tensors, in the floating dtype that they promote to."""
    tensors = [argument for argument in arguments if isinstance(argument, Tensor)]
    if any(tensor.is_complex() for tensor in tensors):
        raise TypeError("Expected real arguments, but got a complex tensor.")
    # As in torch, a tensor with dimensions decides before a 0-d one.
    floats = [tensor for tensor in tensors if tensor.is_floating_point()]
    dtypes = [tensor.dtype for tensor in floats if tensor.ndim] or [tensor.dtype for tensor in floats]
    dtype = functools.reduce(torch.promote_types, dtypes or [torch.get_default_dtype()])
    device = next((tensor.device for tensor in tensors if tensor.ndim or not tensor.is_cpu), None)
    device = tensors[0].device if device is None and tensors else device
    return _evaluate_like(torch.empty((), dtype=dtype, device=device), formula, arguments)


@uses_float64
def _evaluate_like(like: Tensor, formula: Callable[..., Tensor], arguments: tuple[Number, ...]) -> Tensor:
    doubles = [
        moved(x, like.device).double()
        if isinstance(x, Tensor)
        else tensor_on(like.device, plain(x, "an argument"), torch.float64)
        for x in arguments
    ]
    return formula(*torch.broadcast_tensors(*doubles)).to(like.dtype)


def _gamma(a: Number, x: Number, *, upper: bool, log: bool) -> Tensor:
    def tail(a: Tensor, x: Tensor) -> Tensor:
        log_tail = log_gamma_tail(a, x, upper=upper)
        return log_tail if log else log_tail.exp()

    return _evaluate(tail, a, x)


def _beta(a: Number, b: Number, x: Number, complement: Number | None, *, upper: bool, log: bool) -> Tensor:
    def tail(a: Tensor, b: Tensor, x: Tensor, y: Tensor | None = None) -> Tensor:
        log_tail = log_beta_tail(a, b, x, 1 - x if y is None else y, upper=upper)
        return log_tail if log else log_tail.exp()

    return _evaluate(tail, a, b, x) if complement is None else _evaluate(tail, a, b, x, complement)


def _gamma_inverse(a: Number, p: Number, *, upper: bool) -> Tensor:
    def quantile(a: Tensor, p: Tensor) -> Tensor:
        log_ratio = gamma_quantile_log_ratio(a, p, upper=upper)
        is_finite = log_ratio < math.inf
        return torch.where(is_finite, a * torch.where(is_finite, log_ratio, 0.0).exp(), log_ratio.detach())

    return _evaluate(quantile, a, p)


def _beta_inverse(a: Number, b: Number, p: Number, *, upper: bool) -> Tensor:
    # The gradient of a plain sigmoid is 0 as soon as its value rounds to 1.
    return _evaluate(lambda *parts: logsigmoid(beta_quantile_logit(*parts, upper=upper)).exp(), a, b, p)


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
