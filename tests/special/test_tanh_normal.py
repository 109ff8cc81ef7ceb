"""Moments, entropy and mode of tanh(Normal) against brute-force sums in 50 digits."""

import functools
import math

import mpmath
import pytest
import torch
from mpmath import mpf

from tensordist._kernels.tanh_normal import (
    tanh_normal_entropy,
    tanh_normal_mean,
    tanh_normal_peak,
    tanh_normal_variance,
)

TOLERANCE = {torch.float32: 2e-5, torch.float64: 1e-10}
LAWS = [
    (0.125, 2**-20),
    (0.0, 0.5),
    (-0.75, 0.25),
    (0.0, 1.0),
    (1.5, 1.0),
    (14.0, 1.0),
    (-0.5, 1.0625),
    (-16.0, 1.0625),
    (10.0, 0.125),
    (4.0, 2.0),
    (16.0, 2.0),
    (-30.0, 3.0),
    (0.25, 20.0),
    (100.0, 20.0),
    (-1000.0, 2000.0),
]

pytestmark = pytest.mark.parametrize("dtype", TOLERANCE)


@functools.cache
def exact(loc, scale):
    """Return the mean, variance and entropy, each with its slopes in loc and scale."""
    with mpmath.workdps(50):
        # A fine trapezoid rule in asinh(u), which resolves both the bend of tanh and a wide normal.
        first, last = (mpmath.asinh(mpf(loc) + side * scale) for side in (-14, 14))
        count = 600 if scale > 10 else 250
        angles = mpmath.linspace(first, last, count)
        u = [mpmath.sinh(angle) for angle in angles]
        z = [(point - loc) / scale for point in u]
        weights = [mpmath.npdf(x) * mpmath.cosh(angle) for x, angle in zip(z, angles, strict=True)]
        total = mpmath.fsum(weights)
        scores = [[1] * count, [x / scale for x in z], [(x * x - 1) / scale for x in z]]

        def expect(values):
            weighted = [weight * value / total for weight, value in zip(weights, values, strict=True)]
            return [mpmath.fdot(weighted, score) for score in scores]

        squashed = [mpmath.tanh(point) for point in u]
        mean = expect(squashed)
        variance = expect([(y - mean[0]) ** 2 for y in squashed])
        log_slope = expect([-2 * mpmath.log(mpmath.cosh(point)) for point in u])
        normal_entropy = [mpmath.log(2 * mpmath.pi * mpmath.e * scale**2) / 2, 0, 1 / mpf(scale)]
        entropy = [a + b for a, b in zip(log_slope, normal_entropy, strict=True)]
        return {tanh_normal_mean: mean, tanh_normal_variance: variance, tanh_normal_entropy: entropy}


@pytest.mark.parametrize(
    ("function", "floor"), [(tanh_normal_mean, 0.01), (tanh_normal_variance, 1e-30), (tanh_normal_entropy, 1)]
)
def test_integrals_and_their_gradients(function, floor, dtype):
    for law in LAWS:
        loc, scale = (torch.tensor(number, dtype=dtype, requires_grad=True) for number in law)
        got = function(loc, scale)
        want, *slopes = map(float, exact(*law)[function])
        size = max(abs(want), floor)
        assert got.dtype == dtype
        assert abs(got.item() - want) <= TOLERANCE[dtype] * size, law
        for gradient, slope in zip(torch.autograd.grad(got, (loc, scale)), slopes, strict=True):
            assert abs(gradient.item() - slope) <= 20 * TOLERANCE[dtype] * max(abs(slope), size), law


def test_a_centred_law_has_a_mean_of_exactly_zero(dtype):
    scale = torch.tensor([0.01, 1, 50], dtype=dtype)
    assert tanh_normal_mean(torch.zeros_like(scale), scale).tolist() == [0, 0, 0]


@pytest.mark.parametrize("loc", [0.0, 1e-6, -1e-3, 0.5, -3.0])
def test_peak(loc, dtype):
    for scale in [1e-3, 0.3, 0.69, 0.72, 1.0, 5.0]:
        parameters = [torch.tensor(number, dtype=dtype, requires_grad=True) for number in (loc, scale)]
        shift, gain = abs(parameters[0].item()), 2 * mpf(parameters[1].item()) ** 2
        # Iterating the equation from above falls to its largest root.
        want = shift + float(gain)
        for _ in range(2000):
            want = shift + float(gain) * math.tanh(want)
        got = tanh_normal_peak(*parameters)
        assert got.item() == pytest.approx(math.copysign(want, loc), rel=TOLERANCE[dtype], abs=1e-30)
        slope = 1 / (1 - float(gain) / math.cosh(want) ** 2)
        assert torch.autograd.grad(got, parameters)[0].item() == pytest.approx(
            slope, rel=20 * TOLERANCE[dtype]
        )
