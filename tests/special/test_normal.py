import math

import mpmath
import pytest
import torch

from tensordist._kernels.normal import normal_cdf, normal_icdf, normal_log_cdf

TOLERANCE = {torch.float32: 2e-5, torch.float64: 1e-12}
POINTS = [-1e15, -1e4, -200.0, -12.0, -3.0, -1e-3, 0.0, 1e-3, 0.5, 6.0, 12.0, 1e4]

pytestmark = pytest.mark.parametrize("dtype", TOLERANCE)


@pytest.fixture(autouse=True)
def _many_digits():
    with mpmath.workdps(80):
        yield


def value_and_slope(function, points, dtype):
    x = torch.tensor(points, dtype=dtype, requires_grad=True)
    y = function(x)
    assert y.dtype == dtype
    return x.tolist(), y.tolist(), torch.autograd.grad(y.sum(), x)[0].tolist()


def close_to(want, dtype):
    return pytest.approx(float(want), rel=TOLERANCE[dtype], abs=torch.finfo(dtype).tiny)


def test_cdf(dtype):
    for z, value, slope in zip(*value_and_slope(normal_cdf, POINTS, dtype), strict=True):
        assert value == close_to(mpmath.ncdf(z), dtype)
        assert slope == close_to(mpmath.npdf(z), dtype)


def test_log_cdf(dtype):
    for z, value, slope in zip(*value_and_slope(normal_log_cdf, POINTS, dtype), strict=True):
        assert value == close_to(mpmath.log(mpmath.ncdf(z)), dtype)
        assert slope == close_to(mpmath.npdf(z) / mpmath.ncdf(z), dtype)


def test_icdf(dtype):
    points = [1e-30, 1e-10, 0.01, 0.5, 0.7, 1 - 2**-20]
    for p, value, slope in zip(*value_and_slope(normal_icdf, points, dtype), strict=True):
        z = mpmath.sqrt(2) * mpmath.erfinv(2 * mpmath.mpf(p) - 1)
        assert value == close_to(z, dtype)
        assert slope == close_to(1 / mpmath.npdf(z), dtype)


@pytest.mark.parametrize(
    ("function", "points", "want"),
    [
        (normal_cdf, [-math.inf, math.inf], [0, 1]),
        (normal_log_cdf, [-math.inf, math.inf], [-math.inf, 0]),
        (normal_icdf, [0.0, 1.0], [-math.inf, math.inf]),
    ],
)
def test_ends_are_exact_and_send_no_gradient(function, points, want, dtype):
    _, values, slopes = value_and_slope(function, points, dtype)
    assert values == want
    assert slopes == [0, 0]
