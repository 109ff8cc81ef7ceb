import functools
from math import inf

import mpmath as mp

import tensordist as td
from tests.cases.normal import normal_kl
from tests.cases.table import Case, Exact, Pair, t

ATOMS = {"pathwise_gradient": "the straight-through gradient is biased on purpose"}
PERIODIC = dict.fromkeys(
    ["normalisation", "sampler_fit", "moments", "entropy", "cdf"],
    "the density is periodic, so it has no integral over the line",
) | {"reference": "SciPy's variance is the linear one"}

CASES = [
    Case("TanhNormal", lambda: td.TanhNormal(t(0, -0.7, 0.4), t(0.5, 0.3, 1.1))),
    Case("TanhNormal-bounds", lambda: td.TanhNormal(t(0.3, -1, 1), t(1, 0.4, 0.6), t(-2, 0, -1), t(2, 1, 5))),
    Case("TanhNormal-extreme", lambda: td.TanhNormal(t(0, 3), t(1e-6, 0.01)), extreme=True),
    Case("TruncatedNormal", lambda: td.TruncatedNormal(t(0.3, 2, -1), t(0.5, 1.2, 4), t(-1, -1, -2), 1.0)),
    Case(
        "TruncatedNormal-open",
        lambda: td.TruncatedNormal(t(1, 0.5), t(2, 1), t(0, -inf), t(inf, -1)),
        without={"reference": "SciPy's entropy is NaN with an infinite bound"},
    ),
    Case(
        "TruncatedNormal-extreme",
        lambda: td.TruncatedNormal(t(-300, 0.2), t(1, 1e4), t(0, -1), t(inf, 1)),
        extreme=True,
    ),
    Case("LogNormal", lambda: td.LogNormal(t(0, -2, 1.5), t(1, 0.25, 0.6))),
    Case("LogNormal-extreme", lambda: td.LogNormal(t(0, -40), t(1e-3, 2)), extreme=True),
    Case("HalfNormal", lambda: td.HalfNormal(t(1, 0.2, 7))),
    Case("HalfNormal-extreme", lambda: td.HalfNormal(t(1e-15, 1e15)), extreme=True),
    Case("SymLog", lambda: td.SymLog(t(0, -2, 0.4), t(0.5, 0.25, 1.2))),
    Case("SymLog-default", lambda: td.SymLog(t(0.5))),
    Case("SymLog-extreme", lambda: td.SymLog(t(0, -30), t(1e-3, 0.5)), extreme=True),
    Case("ClampedNormal", lambda: td.ClampedNormal(t(0, 0.9, -1.5), t(0.3, 1, 0.5)), without=ATOMS),
    Case(
        "ClampedNormal-open",
        lambda: td.ClampedNormal(t(1, 0), 2.0, t(0, -inf), t(inf, 3)),
        without=ATOMS | {"kl": "with other bounds, log_prob would set a mass against a density"},
    ),
    Case("VonMises", lambda: td.VonMises(t(0, 2.5, -1), t(1, 0.2, 30)), without=PERIODIC),
    Case("VonMises-extreme", lambda: td.VonMises(t(1, 0), t(1e-8, 1e8)), extreme=True, without=PERIODIC),
]


def normal_log_pdf(x, loc, scale):
    return -(((x - loc) / scale) ** 2) / 2 - mp.log(scale * mp.sqrt(2 * mp.pi))


def warped(unwarp, slope):
    """The formulas of a law whose `unwarp` is normal."""
    return {
        "log_prob": lambda x, loc, scale, **b: (
            normal_log_pdf(unwarp(x, **b), loc, scale) + mp.log(slope(x, **b))
        ),
        "cdf": lambda x, loc, scale, **b: mp.ncdf(unwarp(x, **b), loc, scale),
        "survival": lambda x, loc, scale, **b: mp.ncdf(-unwarp(x, **b), -loc, scale),
    }


def unsquash(x, low=-1, high=1):
    return mp.atanh((2 * x - low - high) / (high - low)) if x > low else -mp.inf


def unsquash_slope(x, low=-1, high=1):
    return (high - low) / (2 * (x - low) * (high - x))


def symexp_moment(power, loc, scale):
    """Each half of the line, by the binomial theorem."""
    return mp.fsum(
        side**power
        * mp.binomial(power, k)
        * (-1) ** (power - k)
        * mp.exp(k * side * loc + (k * scale) ** 2 / 2)
        * mp.ncdf(side * loc / scale + k * scale)
        for side in (1, -1)
        for k in range(power + 1)
    )


def normal_parts(loc, scale, low, high):
    """The masses below, between and above the bounds, and the first two moments of z between them."""
    a, b = (low - loc) / scale, (high - loc) / scale
    between = mp.ncdf(-a) - mp.ncdf(-b) if a > 0 else mp.ncdf(b) - mp.ncdf(a)
    edge = sum(side * z * mp.npdf(z) for side, z in ((1, a), (-1, b)) if mp.isfinite(z))
    return mp.ncdf(a), between, mp.ncdf(-b), mp.npdf(a) - mp.npdf(b), between + edge


def clamped_moment(power, origin, loc, scale, low, high):
    on_low, between, on_high, first, second = normal_parts(loc, scale, low, high)
    shift = loc - origin
    inner = shift * between + scale * first
    inner = inner if power == 1 else shift * (inner + scale * first) + scale**2 * second
    return inner + sum(
        mass * (end - origin) ** power for mass, end in ((on_low, low), (on_high, high)) if mass
    )


def clamped_cross_entropy(p, q):
    (p_low, between, p_high, first, second), (q_low, _, q_high, *_) = normal_parts(**p), normal_parts(**q)
    shift, ratio = (p["loc"] - q["loc"]) / q["scale"], p["scale"] / q["scale"]
    inner = between * normal_log_pdf(shift * q["scale"], 0, q["scale"]) - ratio * (
        shift * first + ratio * second / 2
    )
    return -inner - sum(mass * mp.log(other) for mass, other in ((p_low, q_low), (p_high, q_high)) if mass)


def clamped_kl(p, q):
    same_bounds = (p["low"], p["high"]) == (q["low"], q["high"])
    return clamped_cross_entropy(p, q) - clamped_cross_entropy(p, p) if same_bounds else mp.inf


def clamped_log_prob(x, loc, scale, low, high):
    if x in (low, high):
        return mp.log(mp.ncdf((x - loc) / scale if x == low else (loc - x) / scale))
    return normal_log_pdf(x, loc, scale)


@functools.cache
def bessel(order, concentration):
    return mp.besseli(order, concentration)


def mean_cosine(concentration):
    return bessel(1, concentration) / bessel(0, concentration)


def von_mises_log_prob(x, loc, concentration):
    return concentration * mp.cos(x - loc) - mp.log(2 * mp.pi * bessel(0, concentration))


@functools.cache
def von_mises_tail(angle, concentration):
    """The mass from `angle` to pi, on pieces that grow away from the integrand's peak."""
    if angle < 0:
        return 1 - von_mises_tail(-angle, concentration)
    width = 1 / (concentration * abs(mp.sin(angle)) + mp.sqrt(concentration))
    cuts = sorted({angle, *(min(angle + width * k, mp.pi) for k in (3, 12, 60))})
    with mp.workdps(14):
        arc = mp.quad(
            lambda s: mp.exp(-2 * concentration * mp.sin(s / 2) * mp.sin(angle + s / 2)),
            [cut - angle for cut in cuts],
            method="gauss-legendre",
        )
    return (arc if angle < mp.pi else 0) * mp.exp(von_mises_log_prob(angle, 0, concentration))


def von_mises_kl(p, q):
    pull = p["concentration"] - q["concentration"] * mp.cos(p["loc"] - q["loc"])
    normalisers = mp.log(bessel(0, q["concentration"]) / bessel(0, p["concentration"]))
    return normalisers + mean_cosine(p["concentration"]) * pull


def rows(names, *numbers):
    return [dict(zip(names.split(), row, strict=False)) for row in numbers]


EXACT = [
    Exact(
        td.TanhNormal,
        warped(unsquash, unsquash_slope) | {"kl": normal_kl},
        rows("loc scale", (0, 1e-10), (0.1, 0.01), (-2, 0.5), (1, 1.5)),
    ),
    Exact(
        td.TanhNormal,
        warped(unsquash, unsquash_slope),
        rows(
            "loc scale low high at",
            (-20, 1, 0, 1, [1e-25, 1e-18, 1e-12, 0.5]),
            (8, 0.5, -3, 0, [-1e-9, -1e-6, -2.999]),
            (0, 1e-6, -2, 2, [-1e-5, 0, 3e-6]),
            (0.5, 2, 100, 101, [100.00001, 100.5, 100.9999]),
        ),
    ),
    Exact(
        td.LogNormal,
        warped(mp.log, lambda x: 1 / x)
        | {
            "mean": lambda loc, scale: mp.exp(loc + scale**2 / 2),
            "stddev": lambda loc, scale: mp.sqrt(mp.expm1(scale**2) * mp.exp(2 * loc + scale**2)),
            "kl": normal_kl,
        },
        rows("loc scale at", (0, 1e-25, [1]), (0, 1e-4), (3, 1), (-100, 10, [1e-30, 1, 1e30])),
    ),
    Exact(
        td.HalfNormal,
        {
            "log_prob": lambda x, scale: normal_log_pdf(x, 0, scale) + mp.log(2),
            "cdf": lambda x, scale: mp.erf(x / scale / mp.sqrt(2)),
            "survival": lambda x, scale: mp.erfc(x / scale / mp.sqrt(2)),
            "kl": lambda p, q: normal_kl({"loc": 0, **p}, {"loc": 0, **q}),
        },
        rows("scale at", (1e12,), (1, [1e-20, 0.99, 1.01, 9, 200]), (1.001,), (1e-5,)),
    ),
    Exact(
        td.SymLog,
        warped(lambda x: mp.sign(x) * mp.log1p(abs(x)), lambda x: 1 / (1 + abs(x)))
        | {
            "mean": lambda loc, scale: symexp_moment(1, loc, scale),
            "variance": lambda loc, scale: symexp_moment(2, loc, scale) - symexp_moment(1, loc, scale) ** 2,
            "kl": normal_kl,
        },
        rows("loc scale", (1e-9, 1e-8), (-1e-6, 1), (0.3, 0.05), (2, 0.9), (-0.5, 1.1), (25, 0.1), (-3, 5)),
    ),
    Exact(
        td.ClampedNormal,
        {
            "log_prob": clamped_log_prob,
            "mean": lambda **law: clamped_moment(1, 0, **law),
            "variance": lambda **law: clamped_moment(2, clamped_moment(1, 0, **law), **law),
            "entropy": lambda **law: clamped_cross_entropy(law, law),
            "kl": clamped_kl,
        },
        rows(
            "loc scale low high at",
            (0.2, 0.5, -1, 1, [-1, 0.3, 1]),
            (0.21, 0.51, -1, 1, [1]),
            (3, 0.25, -1, 1, [-1, 0.9, 1]),
            (0.5, 1e-3, -1, 1, [-1, 0.5]),
            (-30, 100, -1, 1, [-1, 0, 1]),
            (-8, 1, 0, inf, [0, 2]),
            (1, 2, 0, inf, [0, 2]),
        ),
    ),
    Exact(
        td.VonMises,
        {
            "log_prob": von_mises_log_prob,
            "cdf": lambda x, loc, concentration: von_mises_tail(loc - x, concentration),
            "survival": lambda x, loc, concentration: von_mises_tail(x - loc, concentration),
            "variance": lambda loc, concentration: 1 - mean_cosine(concentration),
            "entropy": lambda loc, concentration: (
                -von_mises_log_prob(0, 0, concentration) + concentration * (1 - mean_cosine(concentration))
            ),
            "kl": von_mises_kl,
        },
        rows(
            "loc concentration at",
            (0, 1e-8, [-3, 0.5]),
            (1, 0.7, [-2, 1, 3]),
            (0, 11, [-3.1, -0.5, 2]),
            (0, 12.5, [-2.5, 0.1]),
            (0.1, 33, [-2.9, 1.5]),
            (0, 120, [-3, -0.9, 0.05]),
            (0, 0.9e8, [-1e-3, 1e-5]),
            (1e-5, 1e8, [-2, 4e-4]),
        ),
    ),
]

PAIRS = [
    Pair(
        "TanhNormal-nested",
        lambda: (
            td.TanhNormal(t(0.3, -1, 0), t(1, 0.2, 1.5)),
            td.TanhNormal(0.2, 0.7, t(-1, -1.01, -4), 1.5),
        ),
    ),
    Pair(
        "TruncatedNormal-Uniform", lambda: (td.TruncatedNormal(t(0, 3), 1, -1, 1), td.Uniform(t(-1, -2), 1))
    ),
]
