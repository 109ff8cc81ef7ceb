"""Continuous families with a parameter for their skew or for the weight of their tails."""

import functools

import mpmath as mp

import tensordist as td
from tests.cases.elementary import from_hazard, from_moments, rows
from tests.cases.table import Case, Exact, Pair, t

GEV = td.GeneralizedExtremeValue
CASES = [
    Case("GeneralizedExtremeValue", lambda: GEV(t(0, -1, 2), t(1, 1.5, 0.8), t(0, 0.15, -0.3))),
    Case(
        "GeneralizedExtremeValue-extreme",
        lambda: GEV(0.0, t(1e-10, 1, 1, 1e10), t(3, 1e-12, -1, -0.03)),
        extreme=True,
    ),
    Case("SkewNormal", lambda: td.SkewNormal(t(0, -2.5, 1), t(1, 0.7, 3), t(0, 4, -1.5))),
    Case("SkewNormal-extreme", lambda: td.SkewNormal(0.0, t(1e-10, 1e10), t(1e4, -300)), extreme=True),
    Case("InverseGaussian", lambda: td.InverseGaussian(t(1, 0.3, 4), t(1, 2.5, 0.7))),
    Case("InverseGaussian-extreme", lambda: td.InverseGaussian(t(1e-10, 1e12), t(1e-4, 5e10)), extreme=True),
    Case("LogLogistic", lambda: td.LogLogistic(t(1, 0.5, 3), t(6, 4.5, 12))),
    Case("LogLogistic-extreme", lambda: td.LogLogistic(t(1e-10, 1e10), t(0.5, 1e3)), extreme=True),
    Case("LogUniform", lambda: td.LogUniform(t(1, 0.015625, 2.5), t(2, 5, 40))),
    Case("LogUniform-extreme", lambda: td.LogUniform(t(1e-20, 1), t(1e20, 1.01)), extreme=True),
    Case("AsymmetricLaplace", lambda: td.AsymmetricLaplace(t(0, -2.5, 4), t(1, 0.3, 7), t(1, 2.5, 0.4))),
    Case(
        "AsymmetricLaplace-extreme",
        lambda: td.AsymmetricLaplace(0.0, t(1e-10, 1e10), t(1e4, 1e-4)),
        extreme=True,
    ),
    Case("GeneralizedNormal", lambda: td.GeneralizedNormal(t(0, -2.5, 1), t(1, 1.3, 4), t(2, 0.8, 4.5))),
    Case(
        "GeneralizedNormal-extreme",
        lambda: td.GeneralizedNormal(0.0, t(1e-10, 1e10), t(0.15, 300)),
        extreme=True,
    ),
    Case("Triangular", lambda: td.Triangular(t(0, -2.5, 0.25), t(0.5, 3, 0.375), t(1, 4, 2.25))),
    Case(
        "Triangular-extreme", lambda: td.Triangular(t(0, -1e15), t(1e-17, 1e14), t(1e-12, 1e15)), extreme=True
    ),
    Case("Gompertz", lambda: td.Gompertz(t(1, 0.05, 6), t(1, 0.7, 2))),
    Case("Gompertz-extreme", lambda: td.Gompertz(t(1e-15, 1e10), t(1e-6, 1e3)), extreme=True),
]

PAIRS = [
    Pair(
        "GeneralizedExtremeValue-nested",
        lambda: (
            GEV(t(0.5, 0, 1, 0), 1.0, t(0.3, -0.5, 0.6, -0.6)),
            GEV(0.0, t(2, 2, 1.5, 1), t(0.1, -0.25, 0, 0)),
        ),
    ),
    Pair("LogUniform-nested", lambda: (td.LogUniform(t(1, 2), 3.0), td.LogUniform(1.0, t(3, 90)))),
    Pair(
        "Triangular-nested",
        lambda: (td.Triangular(0.0, t(0, 0.3, 1), 1.0), td.Triangular(t(0, -1, 0), 0.6, t(1, 2, 3))),
    ),
]


def mean_over(log_density, function, knots):
    with mp.workdps(20):
        return mp.quad(lambda x: mp.exp(log_density(x)) * function(x), sorted(set(knots)))


def integrated(formulas, knots):
    """Adds the entropy and the KL, as integrals between the `knots(**params)` of the distributions."""
    log_prob = formulas["log_prob"]

    def kl(p, q):
        own, other = knots(**p), knots(**q)
        inner = [x for x in other if min(own) < x < max(own)]
        return mean_over(
            lambda x: log_prob(x, **p), lambda x: log_prob(x, **p) - log_prob(x, **q), [*own, *inner]
        )

    def entropy(**p):
        return mean_over(lambda x: log_prob(x, **p), lambda x: -log_prob(x, **p), knots(**p))

    return {"log_prob": log_prob, "entropy": entropy, "kl": kl}


def gumbel_variate(x, loc, scale, concentration):
    z = (x - loc) / scale
    return mp.log1p(concentration * z) / concentration if concentration else z


def extreme_value_moment(n, loc, scale, concentration):
    with mp.workdps(150):
        c = concentration or mp.mpf("1e-50")
        shift, factor = loc - scale / c, scale / c
        return sum(
            mp.binomial(n, k) * shift ** (n - k) * factor**k * mp.gamma(1 - k * c) for k in range(n + 1)
        )


def extreme_value_knots(loc, scale, concentration):
    c = concentration or mp.mpf("1e-50")
    return [loc + scale * mp.expm1(c * g) / c for g in (-5.5, -4, -3, -2, 0, 3, 8, 16, 30, 45)]


EXTREME_VALUE = {
    "log_prob": lambda x, **p: (
        -(1 + p["concentration"]) * (g := gumbel_variate(x, **p)) - mp.exp(-g) - mp.log(p["scale"])
    ),
    "cdf": lambda x, **p: mp.exp(-mp.exp(-gumbel_variate(x, **p))),
    "survival": lambda x, **p: -mp.expm1(-mp.exp(-gumbel_variate(x, **p))),
}


@functools.cache
def skew_normal_cdf(z, skew):
    """From Owen's T, whose integral is written over the part of the line that does not cancel."""
    if skew < 0 and z < 0:
        return 2 * mp.ncdf(z) - skew_normal_cdf(z, -skew)
    if z > 0:
        outer = skew_normal_cdf(-z, abs(skew))
        return mp.erf(z / mp.sqrt(2)) + outer if skew >= 0 else 1 - outer
    if z == 0:
        return mp.atan2(1, skew) / mp.pi
    scale = 1 / (z * z * skew + abs(z))
    knots = sorted({0, 1, 30, 1000, *(x / scale for x in (1 + skew, 100 * (1 + skew)) if x < scale), mp.inf})
    with mp.workdps(22):
        total = mp.quad(
            lambda u: (
                mp.exp(-z * z * (s := u * scale) * (skew + s / 2)) / (1 + (skew + s) ** 2) * (1 + skew**2)
            ),
            knots,
        )
    return total * scale * mp.exp(-z * z * (1 + skew**2) / 2) / mp.pi / (1 + skew**2)


SKEW_NORMAL = {
    "log_prob": lambda x, loc, scale, skew: mp.log(
        2 * mp.npdf(x, loc, scale) * mp.ncdf(skew * (x - loc) / scale)
    ),
    "cdf": lambda x, loc, scale, skew: skew_normal_cdf((x - loc) / scale, skew),
    "survival": lambda x, loc, scale, skew: skew_normal_cdf((loc - x) / scale, -skew),
}


def skew_normal_knots(loc, scale, skew):
    return [loc + scale * x for x in (-11, -4, 0, 4, 11, *(x / mp.hypot(1, skew) for x in (-9, -3, 3, 9)))]


def skew_normal_mode(loc, scale, skew):
    def slope(y):
        return mp.log(y * mp.ncdf(y) / mp.npdf(y) / skew**2)

    return loc + scale * mp.exp(mp.findroot(lambda w: slope(mp.exp(w)), (-80, 3), "anderson")) / skew


def inverse_gaussian_tail(sign):
    def tail(x, loc, concentration):
        root = mp.sqrt(concentration / x)
        with mp.workdps(120):
            mirrored = mp.exp(2 * concentration / loc) * mp.ncdf(-root * (x / loc + 1))
            return mp.ncdf(sign * root * (x / loc - 1)) + sign * mirrored

    return lambda x, **params: mp.workdps(120)(tail)(x, **params) if x > 0 else mp.mpf(sign < 0)


def inverse_gaussian_log_prob(x, loc, concentration):
    return mp.log(concentration / (2 * mp.pi * x**3)) / 2 - concentration * (x - loc) ** 2 / (2 * loc**2 * x)


def asymmetric_laplace_cdf(z, asymmetry):
    share = asymmetry**2 / (1 + asymmetry**2)
    return share * mp.exp(z / asymmetry) if z < 0 else share - mp.expm1(-z * asymmetry) / (1 + asymmetry**2)


def asymmetric_laplace_log_prob(x, loc, scale, asymmetry):
    z = (x - loc) / scale
    return (z / asymmetry if z < 0 else -z * asymmetry) - mp.log(scale * (asymmetry + 1 / asymmetry))


def generalized_normal_cdf(z, power):
    fall, a = abs(z) ** power, 1 / power
    if fall < 1e-3:
        return (1 + mp.sign(z) * mp.gammainc(a, 0, fall, regularized=True)) / 2
    tail = mp.gammainc(a, fall, regularized=True) / 2 if fall < 1e100 else mp.mpf(0)
    return tail if z < 0 else 1 - tail


def generalized_normal_log_prob(x, loc, scale, power):
    return -(abs((x - loc) / scale) ** power) - mp.log(2 * scale * mp.gamma(1 + 1 / power))


def triangular_cdf(x, low, peak, high):
    if x < peak or peak == high:
        return (x - low) ** 2 / (peak - low) / (high - low)
    return 1 - (high - x) ** 2 / (high - peak) / (high - low)


def triangular_log_prob(x, low, peak, high):
    height = (x - low) / (peak - low) if x < peak or peak == high else (high - x) / (high - peak)
    return mp.log(2 * height / (high - low)) if height else mp.mpf(-1e3)


GOMPERTZ = from_hazard(
    lambda x, concentration, rate: concentration * mp.expm1(min(rate * x, 1e4)),
    lambda x, concentration, rate: mp.log(concentration * rate) + rate * x,
)


def gompertz_knots(concentration, rate):
    return [mp.log1p(hazard / concentration) / rate for hazard in (0, 1e-12, 1e-6, 1e-3, 0.1, 2, 10, 30, 90)]


def gompertz_moment(n, **params):
    knots = gompertz_knots(**params)
    unit = knots[5]  # The tolerance of mpmath's quadrature is absolute.
    return unit**n * mean_over(lambda x: GOMPERTZ["log_prob"](x, **params), lambda x: (x / unit) ** n, knots)


EXACT = [
    Exact(
        GEV,
        EXTREME_VALUE | from_moments(extreme_value_moment),
        rows(
            "loc scale concentration",
            (0, 1, 0, [-4, 0, 20, 500]),
            (0, 1, 1e-9, [-4, 1e-20, 20, 500, 1e12]),
            (0, 1, -1e-7, [-4, 1, 500]),
            (0, 1e-10, -1e-3),
            (0, 1, 0.039),
            (0, 1, -0.041),
            (-3, 2, 0.45),
            (0, 1, -0.5, [-15, 1, 2 - 2**-20]),
        ),
    ),
    Exact(
        GEV,
        integrated(EXTREME_VALUE, extreme_value_knots),
        rows(
            "loc scale concentration",
            (0, 1, 0, [0]),
            (0.5, 9, 0, [0]),
            (0.5, 9.01, 1e-6, [0]),
            (1, 2, 1e-3, [0]),
            (2, 1, 0.3, [2]),
        ),
    ),
    Exact(
        td.SkewNormal,
        SKEW_NORMAL | {"mode": skew_normal_mode},
        rows(
            "loc scale skew",
            (0, 1, 5, [-30, -3, -0.01, 0, 0.3, 30]),
            (0, 1, -1e4, [-9, -1e-3, -1e-6, 1e-4, 0.5]),
            (0, 1e-6, 1e-5, [-1e-5, 0, 4e-5]),
        ),
    ),
    Exact(
        td.SkewNormal,
        integrated(SKEW_NORMAL, skew_normal_knots),
        rows(
            "loc scale skew", (0, 1, 300, [1]), (0.5, 2, -1, [0]), (0.5, 2.01, -1.01, [0]), (0, 0.1, 1e3, [0])
        ),
    ),
    Exact(
        td.InverseGaussian,
        {
            "log_prob": inverse_gaussian_log_prob,
            "cdf": inverse_gaussian_tail(1),
            "survival": inverse_gaussian_tail(-1),
        },
        rows(
            "loc concentration",
            (1, 2, [1e-4, 0.5, 1, 90, 1e3, 1e9]),
            (1, 1e7),
            (1e6, 1e-6),
            (1e-12, 1e-12),
            (1, 1e-4, [0.3, 1, 1e4, 1e7]),
        ),
    ),
    Exact(
        td.InverseGaussian,
        integrated(
            {"log_prob": inverse_gaussian_log_prob},
            lambda loc, concentration: [loc * 4.0**k for k in range(-7, 9)],
        ),
        rows("loc concentration", (1, 2, [1]), (1.001, 2.002, [1]), (3, 0.05, [1]), (0.5, 20, [1])),
    ),
    Exact(
        td.LogLogistic,
        {
            "log_prob": lambda x, scale, concentration: mp.log(
                concentration / x / (2 + 2 * mp.cosh(concentration * mp.log(x / scale)))
            ),
            "cdf": lambda x, scale, concentration: 1 / (1 + (scale / x) ** concentration) if x else 0,
            "survival": lambda x, scale, concentration: 1 / (1 + (x / scale) ** concentration),
        }
        | from_moments(lambda n, scale, concentration: scale**n / mp.sincpi(n / concentration)),
        rows("scale concentration", (1e-10, 2.001), (1, 3, [1e-30, 1, 1e30]), (3, 1e6), (1e12, 62), (1, 64)),
    ),
    Exact(
        td.LogUniform,
        {
            "log_prob": lambda x, low, high: -mp.log(x * mp.log(high / low)),
            "cdf": lambda x, low, high: mp.log(x / low) / mp.log(high / low),
            "survival": lambda x, low, high: mp.log(high / x) / mp.log(high / low),
        }
        | from_moments(lambda n, low, high: (high**n - low**n) / n / mp.log(high / low)),
        rows("low high", (1e-25, 1e18), (1, 1.06), (1, 1.07), (1e6, 1e6 + 8)),
    ),
    Exact(
        td.AsymmetricLaplace,
        integrated(
            {"log_prob": asymmetric_laplace_log_prob},
            lambda loc, scale, asymmetry: [
                loc + scale * x * asymmetry ** -mp.sign(x) for x in (-50, -8, 0, 8, 50)
            ],
        )
        | {
            "cdf": lambda x, loc, scale, asymmetry: asymmetric_laplace_cdf((x - loc) / scale, asymmetry),
            "survival": lambda x, loc, scale, asymmetry: asymmetric_laplace_cdf(
                (loc - x) / scale, 1 / asymmetry
            ),
        },
        rows(
            "loc scale asymmetry", (0, 1, 1e-4), (0.5, 2, 3, [-1e4, 0.5, 300]), (0.501, 2, 3), (0, 1e-6, 1e4)
        ),
    ),
    Exact(
        td.GeneralizedNormal,
        {
            "log_prob": generalized_normal_log_prob,
            "cdf": lambda x, loc, scale, power: generalized_normal_cdf((x - loc) / scale, power),
            "survival": lambda x, loc, scale, power: generalized_normal_cdf((loc - x) / scale, power),
            "variance": lambda loc, scale, power: scale**2 * mp.gamma(3 / power) / mp.gamma(1 / power),
        },
        rows(
            "loc scale power",
            (0, 1e-10, 0.1),
            (0, 1, 2, [-30, -1e-12, 0, 0.5, 1e4]),
            (0, 1, 500, [-1.01, -0.5, 0.95, 1]),
            (1, 1e6, 0.7),
        ),
    ),
    Exact(
        td.GeneralizedNormal,
        integrated(
            {"log_prob": generalized_normal_log_prob},
            lambda loc, scale, power: [
                loc + s * scale * x ** (1 / power) for x in (0, 1e-6, 0.1, 2, 8, 20, 45, 100) for s in (-1, 1)
            ],
        ),
        rows(
            "loc scale power",
            (0, 5, 12, [0]),
            (1, 1, 1, [0]),
            (0, 2, 0.5, [1]),
            (0.3, 1, 40, [0]),
            (0.31, 1, 40, [0]),
        ),
    ),
    Exact(
        td.Triangular,
        integrated({"log_prob": triangular_log_prob}, lambda **params: list(params.values()))
        | {
            "cdf": triangular_cdf,
            "survival": lambda x, low, peak, high: triangular_cdf(-x, -high, -peak, -low),
            "variance": lambda low, peak, high: ((high - low) ** 2 - (peak - low) * (high - peak)) / 18,
        },
        rows(
            "low peak high",
            (-1e12, 0, 1e12),
            (-1, 0.25, 1),
            (-1, 0.2501, 1),
            (0, 0, 1, [1e-20, 0.5, 1 - 2**-24]),
            (0, 1e-12, 1e-12),
        ),
    ),
    Exact(
        td.Gompertz,
        GOMPERTZ,
        rows("concentration rate", (1e-20, 1e-3), (1, 1, [1e-30, 1, 30]), (1e9, 1e-6), (1e-3, 1e9)),
    ),
    Exact(
        td.Gompertz,
        integrated(GOMPERTZ, gompertz_knots) | from_moments(gompertz_moment),
        rows(
            "concentration rate",
            (1e-3, 12, [0.1]),
            (1, 1, [1]),
            (1.001, 1, [1]),
            (1e-12, 3, [1]),
            (1e7, 1e4, [1e-11]),
        ),
    ),
]
