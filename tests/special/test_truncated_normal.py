"""The truncated normal against closed forms in 150 digits, on random parameters from each regime."""

import functools
import math
import os
import random

import mpmath
import pytest
import torch
from mpmath import mpf

from tensordist._kernels.truncated_normal import Truncation
from tensordist._kernels.truncated_normal_integrals import (
    Grid,
    Parameters,
    divergence,
    divergence_from_uniform,
    log_odds,
    quantile,
)

TOLERANCE = {torch.float32: 1e-4, torch.float64: 1e-9}
GRADIENT_TOLERANCE = {torch.float32: 1e-3, torch.float64: 1e-7}
LAWS_PER_REGIME = int(os.environ.get("LAWS_PER_REGIME", "3"))

# Each gives the interval's start and width in deviations, from a source of log-uniform numbers.
REGIMES = {
    "body": lambda draw: (1 - draw(0.1, 5), draw(0.1, 10)),
    "near tail": lambda draw: (draw(1, 50), draw(0.01, 10)),
    "far tail": lambda draw: (draw(30, 5000), draw(1e-3, 100)),
    "half line": lambda draw: (draw(0.1, 3000) - 5, math.inf),
    "narrow": lambda draw: (draw(1e-2, 40), draw(2e-5, 0.1)),
    "nearly uniform": lambda draw: (-(width := draw(1e-9, 0.1)) * draw(0.01, 3), width),
    "nearly whole": lambda draw: (-draw(5, 1e4), draw(1e4, 1e5)),
}

pytestmark = [pytest.mark.parametrize("dtype", TOLERANCE), pytest.mark.parametrize("regime", REGIMES)]


@pytest.fixture(autouse=True)
def _many_digits():
    with mpmath.workdps(150):
        yield


def laws(regime, dtype):
    """Yield parameters that the dtype holds exactly, with a source of random numbers."""
    source = random.Random(regime)

    def draw(least, most):
        return least * (most / least) ** source.random()

    for index in range(LAWS_PER_REGIME):
        start, width = REGIMES[regime](draw)
        scale = draw(1e-12, 1e12) if index % 3 == 2 else draw(0.01, 100)
        low = source.choice([0, -start, -min(width, 1) * source.random()]) * scale
        loc, high = low - start * scale, low + width * scale
        law = (loc, scale, low, high) if index % 2 else (-loc, scale, -high, -low)
        yield rounded(law, dtype), source


def rounded(numbers, dtype):
    return torch.tensor([float(number) for number in numbers], dtype=dtype).tolist()


@functools.cache
def mass(loc, scale, low, high):
    a, b = (low - loc) / scale, (high - loc) / scale
    return mpmath.ncdf(-a) - mpmath.ncdf(-b) if a > 0 else mpmath.ncdf(b) - mpmath.ncdf(a)


@functools.cache
def edge_term(power, loc, scale, low, high):
    ends = [(bound - loc) / scale for bound in (low, high)]
    first, second = (z**power * mpmath.npdf(z) if mpmath.isfinite(z) else 0 for z in ends)
    return (first - second) / mass(loc, scale, low, high)


def mean(*law):
    return law[0] + law[1] * edge_term(0, *law)


def stddev(*law):
    return law[1] * mpmath.sqrt(1 + edge_term(1, *law) - edge_term(0, *law) ** 2)


def log_normaliser(*law):
    return mpmath.log(mpmath.sqrt(2 * mpmath.pi) * law[1] * mass(*law))


def entropy(*law):
    return log_normaliser(*law) + (1 + edge_term(1, *law)) / 2


def log_density(loc, scale, low, high, value):
    return -(((value - loc) / scale) ** 2) / 2 - log_normaliser(loc, scale, low, high)


def exact_log_odds(loc, scale, low, high, value):
    return mpmath.log(mass(loc, scale, low, value) / mass(loc, scale, value, high))


def exact_divergence(*both):
    p, q = both[:4], both[4:]
    return ((mean(*p) - q[0]) ** 2 + stddev(*p) ** 2) / (2 * q[1] ** 2) + log_normaliser(*q) - entropy(*p)


def exact_quantile(loc, scale, low, high, probability, start):
    """Run Newton's method on the smaller tail, which needs only a rough start."""
    if probability > 0.5:
        return -exact_quantile(-loc, scale, -high, -low, 1 - probability, -start)
    law = (loc, scale, low, high)
    value = max(start, low + stddev(*law) * probability * mpf("1e-6"))
    for _ in range(100):
        cdf = mass(loc, scale, low, value) / mass(*law)
        step = mpmath.log(probability / cdf) * cdf / mpmath.exp(log_density(*law, value))
        value = max(value + step, (value + 9 * low) / 10)
        if abs(mpmath.log(probability / cdf)) < mpf("1e-30"):
            return value
    raise AssertionError("the oracle did not converge")


def check(function, oracle, numbers, dtype, *, floor, unit=None, slack=0):
    """Compare a value and, given the size of a natural change in it, its gradient in each argument."""
    arguments = [torch.tensor(number, dtype=dtype, requires_grad=True) for number in numbers]
    exact = [mpf(number) for number in numbers]
    got, want = function(*arguments), oracle(*exact)
    assert got.dtype == dtype
    assert abs(got.item() - want) <= TOLERANCE[dtype] * max(abs(want), floor) + slack, (numbers, got, want)
    gradients = torch.autograd.grad(got, arguments, materialize_grads=True)
    assert all(gradient.isfinite() for gradient in gradients), numbers
    if unit is None:
        return
    spread, scale = stddev(*exact[:4]), exact[1]
    # The changes in loc, scale and a position that each alter the law by about as much.
    tilt = min(scale**2 / spread, 10 * scale + abs(exact[0] - mean(*exact[:4])))
    changes = [tilt, scale, spread, spread, spread]
    for index, change in enumerate(changes[: len(numbers)]):
        moved = list(exact)
        moved[index] += change * mpf("1e-20")
        slope = (oracle(*moved) - want) / (change * mpf("1e-20"))
        error = abs(gradients[index].item() - slope)
        assert error <= GRADIENT_TOLERANCE[dtype] * max(abs(slope), unit / change), (numbers, index, slope)


def points_inside(law, source, dtype):
    exact = [mpf(number) for number in law]
    points = [mean(*exact) + stddev(*exact) * source.uniform(-reach, reach) for reach in (1, 1, 20)]
    return [point for point in rounded(points, dtype) if law[2] < point < law[3]]


def test_moments_and_entropy(regime, dtype):
    for law, _ in laws(regime, dtype):
        spread = stddev(*map(mpf, law))
        check(lambda *p: Grid(Parameters(*p)).mean(), mean, law, dtype, floor=spread / 50, unit=spread)
        check(lambda *p: Grid(Parameters(*p)).stddev(), stddev, law, dtype, floor=0, unit=spread)
        check(lambda *p: Grid(Parameters(*p)).entropy(), entropy, law, dtype, floor=1, unit=1)


def test_density_and_cdf(regime, dtype):
    for law, source in laws(regime, dtype):
        for point in points_inside(law, source, dtype):
            numbers = [*law, point]
            check(
                lambda *p: Truncation(*p[:4]).log_density(p[4]), log_density, numbers, dtype, floor=1, unit=1
            )
            check(
                lambda *p: log_odds(Parameters(*p[:4]), p[4]),
                exact_log_odds,
                numbers,
                dtype,
                floor=0.1,
                unit=1,
            )


def test_quantile(regime, dtype):
    for law, source in laws(regime, dtype):
        parameters = Parameters(*torch.tensor(law, dtype=dtype))
        for probability in rounded([source.random(), 10 ** source.uniform(-37, -2), 1 - 2**-20], dtype):
            start = mpf(quantile(parameters, torch.tensor(probability, dtype=dtype)).item())
            want = exact_quantile(*map(mpf, law), mpf(probability), start)
            floor = min(stddev(*map(mpf, law)) / 50, want - law[2], law[3] - want)
            check(
                lambda *p: quantile(Parameters(*p[:4]), p[4]),
                lambda *_, want=want: want,
                [*law, probability],
                dtype,
                floor=max(floor, torch.finfo(dtype).tiny * 1e4),
            )


@pytest.mark.parametrize("route", ["draw", "quantile"])
def test_pathwise_gradient(regime, dtype, route):
    for law, source in laws(regime, dtype):
        noise = torch.tensor(source.uniform(0.01, 0.99), dtype=dtype)

        def function(*p, noise=noise):
            return Truncation(*p).sample(noise) if route == "draw" else quantile(Parameters(*p), noise)

        start = mpf(function(*torch.tensor(law, dtype=dtype)).item())
        start = exact_quantile(*map(mpf, law), mpf(noise.item()), start)
        spread = stddev(*map(mpf, law))

        def oracle(*p, noise=noise, start=start):
            return exact_quantile(*p, mpf(noise.item()), start)

        check(function, oracle, law, dtype, floor=4 * spread, unit=spread)


def test_divergence(regime, dtype):
    for law, source in laws(regime, dtype):
        loc, scale, low, high = law
        spread = float(stddev(*map(mpf, law)))
        for change in (1e-3, 0.03, 0.15, 0.5, 3):
            moved = (
                loc + change * scale * source.uniform(-1, 1),
                scale * 2 ** source.uniform(-change, change),
            )
            for margin in (0, change * spread, math.inf):
                other = rounded([*moved, low - margin, high + margin], dtype)
                function = lambda *p: divergence(Parameters(*p[:4]), Parameters(*p[4:]))  # noqa: E731
                check(function, exact_divergence, law + other, dtype, floor=1e-3)


def test_divergence_from_uniform(regime, dtype):
    for law, _ in laws(regime, dtype):
        width = law[3] - law[2]
        if math.isinf(width):
            assert divergence_from_uniform(Parameters(*torch.tensor(law)), *torch.tensor([-1, 1])) == math.inf
            continue
        for margin in (0, width / 64, 100 * width):
            check(
                lambda *p: divergence_from_uniform(Parameters(*p[:4]), *p[4:]),
                lambda *p: mpmath.log(p[5] - p[4]) - entropy(*p[:4]),
                law + rounded([law[2] - margin, law[3] + margin], dtype),
                dtype,
                floor=1e-3,
            )
