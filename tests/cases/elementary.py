import mpmath as mp

import tensordist as td
from tests.cases.table import Case, Exact, Pair, t

CASES = [
    Case("Uniform", lambda: td.Uniform(t(0, -2.5, 0.25), t(1, 4, 0.625))),
    Case("Uniform-extreme", lambda: td.Uniform(t(0, -1), t(1e-15, 1e15)), extreme=True),
    Case("Exponential", lambda: td.Exponential(t(1, 0.3, 7))),
    Case("Exponential-extreme", lambda: td.Exponential(t(1e-15, 1e15)), extreme=True),
    Case("Laplace", lambda: td.Laplace(t(0, -2.5, 4), t(1, 0.3, 7))),
    Case("Laplace-extreme", lambda: td.Laplace(t(0, 1e6), t(1e-15, 1e15)), extreme=True),
    Case("Logistic", lambda: td.Logistic(t(0, -2.5, 4), t(1, 0.3, 7))),
    Case("Logistic-extreme", lambda: td.Logistic(t(0, 1e6), t(1e-15, 1e15)), extreme=True),
    Case("Cauchy", lambda: td.Cauchy(t(0, -2.5, 4), t(1, 0.3, 70))),
    Case("Cauchy-extreme", lambda: td.Cauchy(t(0, 1e6), t(1e-15, 1e15)), extreme=True),
    Case("HalfCauchy", lambda: td.HalfCauchy(t(1, 0.3, 70))),
    Case("HalfCauchy-extreme", lambda: td.HalfCauchy(t(1e-15, 1e15)), extreme=True),
    Case("Gumbel", lambda: td.Gumbel(t(0, -0.5, 1), t(1, 0.75, 2))),
    Case("Gumbel-extreme", lambda: td.Gumbel(t(0, 1e6), t(1e-15, 1e15)), extreme=True),
    Case("Pareto", lambda: td.Pareto(t(1, 0.25, 2), t(5, 0.75, 12))),
    Case("Pareto-extreme", lambda: td.Pareto(t(1e-15, 1e10), t(0.2, 1e3)), extreme=True),
    Case(
        "GeneralizedPareto",
        lambda: td.GeneralizedPareto(t(0, -1, 2), t(1, 2, 0.5), t(0, 0.2, -0.4)),
        without={"round_trip_through_torch": "torch's log_prob raises in float64"},
    ),
    Case(
        "GeneralizedPareto-extreme",
        lambda: td.GeneralizedPareto(0.0, t(1e-10, 1, 1, 1e10), t(4, 1e-12, -1, -1.5)),
        extreme=True,
    ),
    Case("Weibull", lambda: td.Weibull(t(1, 0.5, 2), t(1, 0.7, 3))),
    Case("Weibull-extreme", lambda: td.Weibull(t(1, 1e10), t(0.15, 1e3)), extreme=True),
    Case("Kumaraswamy", lambda: td.Kumaraswamy(t(2, 0.5, 1), t(3, 0.75, 6))),
    Case("Kumaraswamy-extreme", lambda: td.Kumaraswamy(t(0.25, 200, 2), t(0.5, 3, 1e8)), extreme=True),
    Case("Delta", lambda: td.Delta(t(0, -2.5, 4))),
]

PAIRS = [
    Pair("Uniform-nested", lambda: (td.Uniform(t(0, 0.5), t(1, 0.75)), td.Uniform(-1.0, t(1, 3)))),
    Pair(
        "GeneralizedPareto-nested",
        lambda: (
            td.GeneralizedPareto(t(0.5, 0.1, 1), 1.0, t(-0.5, 1.5, 0.3)),
            td.GeneralizedPareto(0.0, 2.0, t(-0.25, 0.5, 0)),
        ),
    ),
]


def rows(names, *table):
    """Rows of `Exact`. A list after the parameters gives the values."""
    return [dict(zip([*names.split(), "at"], row, strict=False)) for row in table]


def from_hazard(hazard, log_rate):
    """The formulas of a law, from its cumulative hazard and the log of that one's derivative."""
    return {
        "log_prob": lambda x, **params: log_rate(x, **params) - hazard(x, **params),
        "cdf": lambda x, **params: -mp.expm1(-hazard(x, **params)),
        "survival": lambda x, **params: mp.exp(-hazard(x, **params)),
    }


def symmetric(density, cdf, entropy):
    """The formulas of a location-scale family, from those of its standard member."""
    return {
        "log_prob": lambda x, loc, scale: mp.log(density((x - loc) / scale) / scale),
        "cdf": lambda x, loc, scale: cdf((x - loc) / scale),
        "survival": lambda x, loc, scale: cdf((loc - x) / scale),
        "entropy": lambda loc, scale: entropy() + mp.log(scale),
    }


def from_moments(moment):
    return {
        "mean": lambda **params: moment(1, **params),
        "stddev": lambda **params: mp.sqrt(moment(2, **params) - moment(1, **params) ** 2),
        "variance": lambda **params: moment(2, **params) - moment(1, **params) ** 2,
    }


def exponential_kl(p_rate, q_rate):
    return mp.log(p_rate / q_rate) + q_rate / p_rate - 1


def uniform_kl(p, q):
    nested = q["low"] <= p["low"] and p["high"] <= q["high"]
    return mp.log((q["high"] - q["low"]) / (p["high"] - p["low"])) if nested else mp.inf


def laplace_kl(p, q):
    gap = abs(p["loc"] - q["loc"])
    return mp.log(q["scale"] / p["scale"]) + (gap + p["scale"] * mp.exp(-gap / p["scale"])) / q["scale"] - 1


def cauchy_kl(p, q):
    gap = p.get("loc", 0) - q.get("loc", 0)
    return mp.log(((p["scale"] + q["scale"]) ** 2 + gap**2) / (4 * p["scale"] * q["scale"]))


def gumbel_kl(p, q):
    ratio, shift = p["scale"] / q["scale"], (p["loc"] - q["loc"]) / q["scale"]
    return shift + mp.euler * (ratio - 1) + mp.exp(-shift) * mp.gamma(1 + ratio) - 1 - mp.log(ratio)


def pareto_kl(p, q):
    margin = mp.log(p["scale"] / q["scale"])
    return exponential_kl(p["alpha"], q["alpha"]) + q["alpha"] * margin if margin >= 0 else mp.inf


def weibull_kl(p, q):
    (s, k), (r, c) = p.values(), q.values()
    mean_log = mp.log(s) - mp.euler / k
    return mp.log(k / c * r**c / s**k) + (k - c) * mean_log + (s / r) ** c * mp.gamma(1 + c / k) - 1


def generalized_pareto_hazard(x, loc, scale, concentration):
    z = (x - loc) / scale
    return mp.log1p(concentration * z) / concentration if concentration else z


def kumaraswamy_entropy(concentration1, concentration0):
    a, b = concentration1, concentration0
    return 1 - 1 / b + (1 - 1 / a) * mp.harmonic(b) - mp.log(a * b)


LOCATION_SCALE = rows(
    "loc scale",
    (1e6, 1e12),
    (0, 1.001),
    (0, 1, [-1e30, -4e7, -200, -40, -1e-9, 0, 9, 200, 1e30]),
    (0.5, 0.75),
    (0, 1e-12),
)

EXACT = [
    Exact(
        td.Uniform,
        {
            "log_prob": lambda x, low, high: -mp.log(high - low),
            "cdf": lambda x, low, high: (x - low) / (high - low),
            "survival": lambda x, low, high: (high - x) / (high - low),
            "variance": lambda low, high: (high - low) ** 2 / 12,
            "kl": uniform_kl,
        },
        rows("low high", (-1e18, 1e18), (-1, 1e-6), (-1, 0, [-0.5, -1e-20]), (0, 1e-12), (1e6, 1e6 + 1)),
    ),
    Exact(
        td.Exponential,
        from_hazard(lambda x, rate: rate * x, lambda x, rate: mp.log(rate))
        | {"kl": lambda p, q: exponential_kl(p["rate"], q["rate"])},
        rows("rate", (1e-20, [1e-30, 1, 1e22]), (1, [1e-10, 2, 60, 1e4]), (1.001,), (1e20,)),
    ),
    Exact(
        td.Laplace,
        symmetric(
            lambda z: mp.exp(-abs(z)) / 2,
            lambda z: mp.exp(z) / 2 if z < 0 else 1 - mp.exp(-z) / 2,
            lambda: 1 + mp.log(2),
        )
        | {"kl": laplace_kl},
        LOCATION_SCALE,
    ),
    Exact(
        td.Logistic,
        symmetric(lambda z: mp.sech(z / 2) ** 2 / 4, lambda z: 1 / (1 + mp.exp(-z)), lambda: 2),
        LOCATION_SCALE,
    ),
    Exact(
        td.Cauchy,
        symmetric(
            lambda z: 1 / (mp.pi * (1 + z**2)), lambda z: mp.atan2(1, -z) / mp.pi, lambda: mp.log(4 * mp.pi)
        )
        | {"kl": cauchy_kl},
        LOCATION_SCALE,
    ),
    Exact(
        td.HalfCauchy,
        {
            "log_prob": lambda x, scale: mp.log(2 * scale / mp.pi / (scale**2 + x**2)),
            "cdf": lambda x, scale: 2 * mp.atan(x / scale) / mp.pi,
            "survival": lambda x, scale: 2 * mp.atan(scale / x) / mp.pi,
            "kl": cauchy_kl,
        },
        rows("scale", (1e-25,), (1, [1e-30, 1, 1e30]), (1.001,), (1e25,)),
    ),
    Exact(
        td.Gumbel,
        {
            "log_prob": lambda x, loc, scale: (loc - x) / scale - mp.exp((loc - x) / scale) - mp.log(scale),
            "cdf": lambda x, loc, scale: mp.exp(-mp.exp((loc - x) / scale)),
            "survival": lambda x, loc, scale: -mp.expm1(-mp.exp((loc - x) / scale)),
            "kl": gumbel_kl,
        },
        rows(
            "loc scale",
            (1e6, 1e12),
            (0, 1.001),
            (0, 1, [-100, -30, -4, 0, 20, 200, 1e30]),
            (-9, 20),
            (0, 1e-12),
        ),
    ),
    Exact(
        td.Pareto,
        from_hazard(
            lambda x, scale, alpha: alpha * mp.log(x / scale), lambda x, scale, alpha: mp.log(alpha / x)
        )
        | from_moments(lambda n, scale, alpha: alpha * scale**n / (alpha - n) if alpha > 2 else mp.inf)
        | {"kl": pareto_kl},
        rows("scale alpha", (1e-12, 2.5, [2e-12, 1, 1e30]), (3, 1e6), (3, 1.001e6), (1e12, 2.001), (1, 3)),
    ),
    Exact(
        td.GeneralizedPareto,
        from_hazard(
            generalized_pareto_hazard,
            lambda x, loc, scale, concentration: -mp.log(scale + concentration * (x - loc)),
        ),
        rows(
            "loc scale concentration",
            (0, 1, 0, [1e-20, 1, 500]),
            (0, 1, 1e-9, [1e-20, 1, 500, 1e12]),
            (0, 1e-10, -1e-4),
            (-3, 2, 5),
            (0, 1, -0.5, [1e-9, 1, 2 - 2**-20]),
            (0.3, 0.7, -0.3, [2.633, 2.63333]),
            (0, 1e10, 0.004),
        ),
    ),
    Exact(
        td.Weibull,
        from_hazard(
            lambda x, scale, concentration: (x / scale) ** concentration,
            lambda x, scale, concentration: mp.log(concentration / x * (x / scale) ** concentration),
        )
        | from_moments(lambda n, scale, concentration: scale**n * mp.gamma(1 + n / concentration))
        | {"kl": weibull_kl},
        rows(
            "scale concentration",
            (1e-10, 0.05),
            (1, 2, [1e-30, 1e-10, 2, 1e3, 1e30]),
            (1, 2.001),
            (1.001, 30),
            (3, 1e6),
            (1e12, 50),
        ),
    ),
    Exact(
        td.Kumaraswamy,
        from_hazard(
            lambda x, concentration1, concentration0: -concentration0 * mp.log1p(-(x**concentration1)),
            lambda x, concentration1, concentration0: mp.log(
                concentration1 * concentration0 / x / (x**-concentration1 - 1)
            ),
        )
        | from_moments(
            lambda n, concentration1, concentration0: (
                concentration0 * mp.beta(1 + n / concentration1, concentration0)
            )
        )
        | {"entropy": kumaraswamy_entropy},
        rows(
            "concentration1 concentration0",
            (0.25, 0.25),
            (2, 3, [1e-30, 0.5, 1 - 2**-24]),
            (1e6, 2),
            (3, 1e9),
            (0.012, 2e5),
            (1e-3, 1e-3, [1e-30, 0.5, 1 - 2**-20]),
            (1e4, 1e-5, [0.5, 0.9999]),
        ),
    ),
]
