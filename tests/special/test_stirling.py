"""The cancellation-free pieces against mpmath, and the gamma sampler against its law."""

import itertools
import math

import mpmath
import pytest
import scipy.special
import scipy.stats
import torch

from tensordist._kernels import stirling
from tensordist._kernels.gamma_sampler import sample_log_gamma

mp = mpmath.mp.clone()
mp.dps = 80
SIZES = [1e-12, 1e-3, 0.4, 1.0, 3.9, 4.1, 9.9, 10.1, 300.0, 1e7, 1e15]
SINGLES = [(x,) for x in SIZES]
PAIRS = list(itertools.product(SIZES, SIZES))
CLOSE_PAIRS = [(x, x * ratio) for x in SIZES for ratio in (1 + 1e-6, 0.99, 1.3, 1.66, 1.68, 0.59)]

# name: (exact value, points, the size below which the error is absolute)
CASES = {
    "stirling_remainder": (
        lambda x: mp.loggamma(x) - (x - 0.5) * mp.log(x) + x - mp.log(2 * mp.pi) / 2,
        SINGLES,
        lambda x: 1 if x < 11 else 0,
    ),
    "digamma_remainder": (
        lambda x: mp.digamma(x) - mp.log(x) + 1 / (2 * x),
        SINGLES,
        lambda x: 0.1 if x < 11 else 0,
    ),
    "log1pmx": (
        lambda x: mp.log1p(x) - x,
        [(x,) for x in (-0.999, -0.11, -0.099, -1e-9, 0, 1e-4, 0.099, 0.11, 5, 1e20)],
        lambda x: 0,
    ),
    "deviance": (lambda x, m: x * mp.log(x / m) + m - x, PAIRS + CLOSE_PAIRS, lambda x, m: 1e-30),
    "log_beta": (lambda a, b: mp.loggamma(a) + mp.loggamma(b) - mp.loggamma(a + b), PAIRS, lambda a, b: 3),
    "log_gamma_kernel": (
        lambda a, x: a * mp.log(x) - x - mp.loggamma(a),
        PAIRS + CLOSE_PAIRS,
        lambda a, x: 1,
    ),
}


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("name", CASES)
def test_values_and_gradients(name, dtype):
    exact, points, floor = CASES[name]
    arguments = torch.tensor(points, dtype=dtype, requires_grad=True)
    got = getattr(stirling, name)(*arguments.T)
    assert got.dtype == dtype
    assert torch.autograd.grad(got.sum(), arguments)[0].isfinite().all()
    for point, value in zip(arguments.tolist(), got.tolist(), strict=True):
        want = float(exact(*map(mp.mpf, point)))
        assert abs(value - want) <= 50 * torch.finfo(dtype).eps * max(abs(want), floor(*point)), point


@pytest.mark.parametrize("name", CASES)
def test_derivatives_hold_across_the_switches(name):
    first = torch.tensor([0.1, 1.0, 4.0, 9.0, 10.0, 11.0], dtype=torch.float64, requires_grad=True)
    second = torch.tensor([0.1, 3.0, 2.0, 15.0, 10.0, 0.5], dtype=torch.float64, requires_grad=True)
    arguments = (first, second)[: len(CASES[name][1][0])]
    assert torch.autograd.gradcheck(getattr(stirling, name), arguments, fast_mode=True)


def test_deviance_at_zero():
    x = torch.tensor([0.0, 0.0, 2.0], requires_grad=True)
    mean = torch.tensor([0.0, 3.0, 0.0], requires_grad=True)
    got = stirling.deviance(x, mean)
    assert got.tolist() == [0, 3, math.inf]
    assert [grad.tolist() for grad in torch.autograd.grad(got.sum(), (x, mean))] == [[0, 0, 0], [1, 1, 0]]


@pytest.mark.parametrize("concentration", [1e-8, 1e-3, 0.7, 5.0, 1e5])
def test_log_gamma_draws_have_the_law_and_unbiased_gradients(concentration):
    size, state = 20_000, torch.get_rng_state()
    a = torch.full((size,), concentration, requires_grad=True)
    draws = sample_log_gamma(a, torch.Generator().manual_seed(0))
    assert torch.equal(state, torch.get_rng_state())
    assert scipy.stats.kstest(draws.detach().double(), scipy.stats.loggamma(concentration).cdf).pvalue > 1e-3
    grad = torch.autograd.grad(draws.sum(), a)[0].double()
    want = float(scipy.special.polygamma(1, concentration))
    assert abs(grad.mean() - want) < 4 * grad.std() / math.sqrt(size) + 1e-4 * want
