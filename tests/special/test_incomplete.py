"""The incomplete gamma and beta functions and their inverses, against 80-digit continued fractions."""

import functools
import itertools
import math

import pytest
import scipy.special
import torch

from tensordist import special
from tensordist._kernels.incomplete import log_beta_tail_at_logit
from tensordist._kernels.incomplete_inverse import beta_quantile_logit, gamma_quantile_log_ratio
from tests.special.continued_fractions import exact_beta, exact_gamma, mp

INF, NAN = math.inf, math.nan


def double(values):
    return torch.tensor(values, dtype=torch.float64)


def gamma_points():
    for a in (1e-20, 1e-3, 0.3, 1.0, 2.9, 3.1, 8.0, 55.0, 1e3, 1e5, 1e8):
        around = [a + z * math.sqrt(a) for z in (-30.3, -4.1, -0.7, 0, 1.2, 6.1, 25.3)]
        yield from ((a, x) for x in (1e-200, 1e-7, 0.6, 2.999, 3.001, 12.0, 1e12, *around) if x > 0)


def beta_points():
    for a, b in itertools.product((1e-12, 1e-3, 0.5, 2.0, 6.5, 300.0, 1e8), repeat=2):
        mean, spread = a / (a + b), math.sqrt(a * b / (a + b + 1)) / (a + b)
        around = [mean + z * spread for z in (-9.3, -0.7, 1.9)]
        yield from ((a, b, x) for x in (1e-90, 0.49, 1 - 1e-13, 2.99 / b, 3.01 / b, *around) if 0 < x < 1)


FAMILIES = {
    "gamma": (gamma_points, exact_gamma, (special.log_gammainc, special.log_gammaincc)),
    "beta": (beta_points, exact_beta, (special.log_betainc, special.log_betaincc)),
}


@functools.cache
def table(family):
    points, exact, _ = FAMILIES[family]
    return [(point, exact(*map(mp.mpf, point))) for point in points()]


@pytest.mark.parametrize("upper", [False, True])
@pytest.mark.parametrize("family", FAMILIES)
def test_log_tails_have_full_relative_accuracy(family, upper):
    points, exact = zip(*table(family), strict=True)
    got = FAMILIES[family][2][upper](*double(points).T)
    for point, value, tails in zip(points, got.tolist(), exact, strict=True):
        want = float(tails[upper])
        # The tail itself to 1e-11 as far as float64 holds it; close to 0, its log is the other tail.
        assert abs(value - want) <= 1e-11 * min(abs(want), max(1, abs(want) / 10)) + 1e-300, point


@pytest.mark.parametrize("family", FAMILIES)
def test_gradients_of_the_smaller_tail(family):
    _, exact, functions = FAMILIES[family]
    rows = table(family)[::5]
    arguments = double([point for point, _ in rows]).requires_grad_()
    grads = [torch.autograd.grad(f(*arguments.T).sum(), arguments)[0] for f in functions]
    assert all(grad.isfinite().all() for grad in grads)
    for row, (point, tails) in enumerate(rows):
        upper = tails[1] < tails[0]
        for index, argument in enumerate(point):
            moved = [mp.mpf(value) for value in point]
            step = moved[index] * mp.mpf("1e-27")
            moved[index] += step
            want = float((exact(*moved)[upper] - tails[upper]) / step)
            got = grads[upper][row, index].item()
            assert got == pytest.approx(want, rel=1e-8, abs=1e-12 / argument), (point, index)


def test_huge_parameters_reach_the_normal_law():
    a, z = 2.0**90, double([-20.0, -3.0, 0.0, 1.0])
    want = torch.special.log_ndtr(z)
    torch.testing.assert_close(special.log_gammainc(a, a + z * 2.0**45), want, rtol=1e-11, atol=0)
    torch.testing.assert_close(
        special.log_betainc(2 * a, 2 * a, 0.5 + z * 2.0**-47), want, rtol=1e-11, atol=0
    )


def test_the_complement_and_the_logit_keep_digits_that_x_has_lost():
    assert special.betaincc(double(1.0), 2.0, 1.0, 1e-30).item() == pytest.approx(1e-60, rel=1e-12, abs=0)
    assert log_beta_tail_at_logit(*double([1.0, 2.0, 5e3]), upper=True).item() == pytest.approx(-1e4)


@pytest.mark.parametrize(
    ("name", "rows"),
    [
        *[(name, [(2, 0), (2, INF), (0, 1), (INF, 1), (0, 0), (-1, 1), (1, -1), (NAN, 1), (1, NAN), (3, 4)])
          for name in ("gammainc", "gammaincc")],
        *[(name, [(2, 0), (2, 1), (0.01, 0), (2, 1.5), (-1, 0.5), (2, NAN), (2, 0.3)])
          for name in ("gammaincinv", "gammainccinv")],
        *[(name, [(2, 3, 0), (2, 3, 1), (0.1, 0.1, 0), (2, 3, 1.5), (-1, 3, 0.5), (2, 3, NAN), (2, 3, 0.3)])
          for name in ("betainc", "betaincc", "betaincinv", "betainccinv")],
        pytest.param(
            "betainc", [(0, 3, 0.5), (3, 0, 0.5), (INF, 1, 0.9), (1, INF, 0.1)],
            marks=pytest.mark.skipif(math.isnan(scipy.special.betainc(0, 3, 0.5)), reason="needs SciPy 1.16"),
        ),
    ],
)  # fmt: skip
def test_ends_and_bad_arguments_agree_with_scipy(name, rows):
    arguments = double(rows).requires_grad_()
    got = getattr(special, name)(*arguments.T)
    want = torch.from_numpy(getattr(scipy.special, name)(*arguments.detach().numpy().T))
    torch.testing.assert_close(got, want, rtol=1e-12, atol=0, equal_nan=True)
    assert torch.autograd.grad(got.sum(), arguments)[0].isfinite().all()


SHAPES = double([1e-10, 1e-3, 0.05, 0.5, 1.0, 3.0, 40.0, 1e4, 1e8])
MASSES = double([1e-300, 1e-40, 1e-11, 1e-3, 0.2, 0.5, 0.8, 1 - 1e-12])


def assert_brackets(log_tail_at, root, p, upper):
    """The true root is within a few roundings of `root`, unless it is out of range on the same side."""
    margin = 1e-12 * root.abs().clamp(min=1) * (-1 if upper else 1)
    is_in_range = root.abs() < 600
    below, above = log_tail_at(root - margin), log_tail_at(root + margin)
    target, slack = p.log(), 1e-12 * p.log().abs()
    assert ((below <= target + slack) & (target - slack <= above))[is_in_range].all()
    at_limit = log_tail_at(root.clamp(-600, 600))
    assert ((at_limit > target) == ((root < 0) != upper))[~is_in_range].all()


@pytest.mark.parametrize("upper", [False, True])
def test_gamma_quantiles_invert_the_tails(upper):
    a, p = torch.cartesian_prod(SHAPES, MASSES).T
    root = gamma_quantile_log_ratio(a, p, upper=upper)
    assert_brackets(lambda t: FAMILIES["gamma"][2][upper](a, a * t.exp()), root, p, upper)


@pytest.mark.parametrize("upper", [False, True])
def test_beta_quantiles_invert_the_tails(upper):
    a, b, p = torch.cartesian_prod(SHAPES, SHAPES, MASSES).T
    root = beta_quantile_logit(a, b, p, upper=upper)
    assert_brackets(lambda t: log_beta_tail_at_logit(a, b, t, upper=upper), root, p, upper)


def arguments_for(name):
    shapes = [double([0.4, 7.0, 30.0]), double([2.0, 9.0, 40.0])]
    last = double([0.7, 5.0, 33.0]) if "gamma" in name and "inv" not in name else double([0.2, 0.7, 0.45])
    return (*shapes[: 1 if "gamma" in name else 2 if "beta" in name else 0], last)


@pytest.mark.parametrize("name", ["gammainc", "log_betaincc", "gammainccinv", "betaincinv"])
def test_first_and_second_derivatives(name):
    arguments = [argument.requires_grad_() for argument in arguments_for(name)]
    assert torch.autograd.gradcheck(getattr(special, name), arguments, fast_mode=True)
    assert torch.autograd.gradgradcheck(getattr(special, name), arguments, fast_mode=True)


@pytest.mark.parametrize("name", special.__all__)
def test_dtypes_meta_and_vmap(name):
    function, arguments = getattr(special, name), arguments_for(name)
    want = function(*arguments)
    for dtype in (torch.float32, torch.bfloat16):
        rounded = [argument.to(dtype) for argument in arguments]
        assert torch.equal(function(*rounded), function(*(x.double() for x in rounded)).to(dtype))
    assert function(*(argument.to("meta") for argument in arguments)).shape == want.shape
    torch.testing.assert_close(torch.vmap(function)(*arguments), want)
    assert torch.vmap(torch.func.grad(function))(*arguments).isfinite().all()
    assert function(*(argument[:0] for argument in arguments)).shape == (0,)


def test_an_inverse_compiles_to_one_graph():
    arguments = arguments_for("gammaincinv")
    compiled = torch.compile(special.gammaincinv, fullgraph=True, backend="eager")
    torch.testing.assert_close(compiled(*arguments), special.gammaincinv(*arguments))


def test_large_inputs_give_the_same_values_and_gradients_and_save_no_nodes():
    a, x = double(4.0).requires_grad_(), torch.linspace(0.1, 9, 5000, dtype=torch.float64)
    sizes = []
    with torch.autograd.graph.saved_tensors_hooks(lambda t: sizes.append(t.numel()) or t, lambda t: t):
        whole = special.gammainc(a, x)
    halves = torch.cat([special.gammainc(a, half) for half in x.chunk(2)])
    assert max(sizes) == 5000
    torch.testing.assert_close(whole, halves)
    torch.testing.assert_close(torch.autograd.grad(whole.sum(), a), torch.autograd.grad(halves.sum(), a))
