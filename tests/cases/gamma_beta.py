import functools

import mpmath as mp

import tensordist as td
from tests.cases.table import Case, Exact, Pair, t
from tests.special import continued_fractions

UNDERFLOWS = {"entropy": "half of the mass is out of float64's range, so the scores of draws fall short"}
SATURATES = {**UNDERFLOWS, "gradients": "draws are the floats next to an end, with no room for a difference"}

CASES = [
    Case("Gamma", lambda: td.Gamma(t(0.7, 2.5, 14), t(1, 0.3, 7))),
    Case("Gamma-extreme", lambda: td.Gamma(t(0.05, 1e8), t(1e6, 1e3)), extreme=True),
    Case("Gamma-tiny", lambda: td.Gamma(t(1e-3), 1e-3), extreme=True, without=UNDERFLOWS),
    Case("Chi2", lambda: td.Chi2(t(1.5, 4, 30))),
    Case("InverseGamma", lambda: td.InverseGamma(t(1.5, 6, 14), t(1, 0.3, 7))),
    Case("InverseGamma-extreme", lambda: td.InverseGamma(t(0.02, 1e8), t(1e-3, 1e3)), extreme=True),
    Case("Beta", lambda: td.Beta(t(0.7, 2, 14), t(1.5, 3, 4))),
    Case("Beta-extreme", lambda: td.Beta(t(0.05, 1e8, 2), t(0.7, 2e8, 1e8)), extreme=True),
    Case("Beta-tiny", lambda: td.Beta(t(1e-3), 1e-3), extreme=True, without=SATURATES),
    Case("ScaledBeta", lambda: td.ScaledBeta(t(0.9, 2, 14), t(1.5, 3, 4), -2.0, 3.0)),
    Case("ScaledBeta-extreme", lambda: td.ScaledBeta(t(1e8, 300), t(2e8, 2), -5.0, 0.0), extreme=True),
    Case("Dirichlet", lambda: td.Dirichlet(t([0.8, 1.5, 3], [2, 2, 2], [14, 4, 6]))),
    Case("Dirichlet-extreme", lambda: td.Dirichlet(t([0.05, 0.1, 0.05], [1e8, 2e8, 3e8])), extreme=True),
    Case("Dirichlet-tiny", lambda: td.Dirichlet(t([1e-3, 2e-3, 1e-3])), extreme=True, without=UNDERFLOWS),
    Case("StudentT", lambda: td.StudentT(t(1.5, 6, 30), t(0, -2.5, 4), t(1, 0.3, 7))),
    Case("StudentT-extreme", lambda: td.StudentT(t(0.02, 1e8), t(0, 1), t(1e-3, 1e6)), extreme=True),
    Case("FisherSnedecor", lambda: td.FisherSnedecor(t(1.5, 5, 30), t(12, 3, 20))),
    Case(
        "FisherSnedecor-extreme", lambda: td.FisherSnedecor(t(0.02, 1e8, 3), t(0.02, 2e8, 1e8)), extreme=True
    ),
]

PAIRS = [
    Pair("Chi2-Gamma", lambda: (td.Chi2(t(3, 8)), td.Gamma(t(2, 3), 0.7))),
    Pair("Gamma-Chi2", lambda: (td.Gamma(t(2, 3), 0.7), td.Chi2(t(3, 8)))),
    Pair("ScaledBeta-nested", lambda: (td.ScaledBeta(t(2, 3), 2.0, -1, t(0.5, 1)), td.ScaledBeta(3.0, 4.0))),
    Pair("ScaledBeta-overhang", lambda: (td.ScaledBeta(t(2, 3), 2.0, -1, 2), td.ScaledBeta(t(2, 3), 4.0))),
]


def tails(oracle, arguments):
    """The formulas `cdf` and `survival`, given the oracle's arguments at a value."""

    @functools.cache
    def both(x, **params):
        logs = oracle(*map(continued_fractions.mp.mpf, arguments(x, **params)))
        return [mp.exp(mp.mpf(log)) for log in logs]

    return {"cdf": lambda x, **p: both(x, **p)[0], "survival": lambda x, **p: both(x, **p)[1]}


def integral(integrand, points):
    """To 16 digits, of an integrand whose terms may cancel."""
    with mp.workdps(16):
        return mp.quad(mp.workdps(30)(integrand), [-mp.inf, *sorted(points), mp.inf], maxdegree=5)


def gamma_score(x, concentration, rate):
    return (
        concentration * mp.log(rate)
        + mp.log(x ** (concentration - 1))
        - rate * x
        - mp.loggamma(concentration)
    )


def gamma_entropy(concentration, rate):
    a = concentration
    return a - mp.log(rate) + mp.loggamma(a) + (1 - a) * mp.digamma(a)


def gamma_kl(p, q):
    (a, r), (c, s) = p.values(), q.values()
    return (a - c) * mp.digamma(a) - mp.loggamma(a) + mp.loggamma(c) + c * mp.log(r / s) + a * (s - r) / r


def log_beta(sizes):
    return sum(map(mp.loggamma, sizes)) - mp.loggamma(sum(sizes))


def dirichlet_score(x, concentration):
    return sum(mp.log(v ** (a - 1)) for v, a in zip(x, concentration, strict=True)) - log_beta(concentration)


def dirichlet_cross_entropy(own, other):
    logs = [mp.digamma(a) - mp.digamma(sum(own)) for a in own]
    return log_beta(other) - sum((c - 1) * log for c, log in zip(other, logs, strict=True))


def dirichlet_kl(own, other):
    return dirichlet_cross_entropy(own, other) - dirichlet_cross_entropy(own, own)


def dirichlet_variance(concentration):
    total = sum(concentration)
    return [a * (total - a) / total**2 / (total + 1) for a in concentration]


def pair(params):
    return params["concentration1"], params["concentration0"]


def scaled_beta_score(x, low, high, **p):
    return dirichlet_score([(x - low) / (high - low), (high - x) / (high - low)], pair(p)) - mp.log(
        high - low
    )


@functools.cache
def student_peak(df):
    return -log_beta([df / 2, mp.mpf(0.5)]) - mp.log(df) / 2


def student_score(x, df, loc, scale):
    return student_peak(df) - mp.log(scale) - (df + 1) / 2 * mp.log1p(((x - loc) / scale) ** 2 / df)


def student_entropy(df, loc, scale):
    return mp.log(scale) - student_peak(df) + (df + 1) / 2 * (mp.digamma((df + 1) / 2) - mp.digamma(df / 2))


def student_cdf(x, df, loc, scale):
    square = continued_fractions.mp.mpf((x - loc) / scale) ** 2
    if not square:
        return mp.mpf(0.5)
    sizes = [continued_fractions.mp.mpf(size) for size in (df / 2, 0.5)]
    outer = mp.exp(mp.mpf(continued_fractions.exact_beta(*sizes, 1 / (1 + square / df))[0])) / 2
    return outer if x < loc else 1 - outer


def student_kl(p, q):
    """In u, with x = q's loc + q's scale * sinh(u), which draws in the heavy tails."""

    def integrand(u):
        x = q["loc"] + q["scale"] * mp.sinh(u)
        return mp.exp(student_score(x, **p)) * student_score(x, **q) * q["scale"] * mp.cosh(u)

    shift = p["loc"] - q["loc"]
    decades = [10**k for k in range(4, 16, 2) if 10**k * p["scale"] < 100 * abs(shift)]
    steps = [sign * z * p["scale"] for z in (0, 2, 8, 100, *decades) for sign in (-1, 1)]
    marks = {mp.asinh((shift + step) / q["scale"]) for step in steps}
    return -student_entropy(**p) - integral(integrand, [0, *marks])


@functools.cache
def fisher_constant(df1, df2):
    return df1 / 2 * mp.log(df1 / df2) - log_beta([df1 / 2, df2 / 2])


def fisher_score(x, df1, df2):
    return fisher_constant(df1, df2) + (df1 / 2 - 1) * mp.log(x) - (df1 + df2) / 2 * mp.log1p(df1 * x / df2)


def fisher_cross_entropy(p, q):
    width = min(1, mp.sqrt(2 / p["df1"] + 2 / p["df2"]))
    marks = [z * width for z in (-1000, -100, -25, -8, -2, 0, 2, 8, 25, 100, 1000)]
    return -integral(lambda u: mp.exp(u + fisher_score(mp.exp(u), **p)) * fisher_score(mp.exp(u), **q), marks)


def fisher_entropy(df1, df2):
    a, b = df1 / 2, df2 / 2
    logs = (a + b) * (mp.digamma(a + b) - mp.digamma(b)) - (a - 1) * (
        mp.digamma(a) - mp.digamma(b) + mp.log(b / a)
    )
    return logs - fisher_constant(df1, df2)


def rows(names, *values):
    """Each row's values by name. One more is the list of points."""
    return [dict(zip([*names.split(), "at"], row, strict=False)) for row in values]


BETA = {
    "log_prob": lambda x, **p: dirichlet_score([x, 1 - x], pair(p)),
    **tails(continued_fractions.exact_beta, lambda x, **p: (*pair(p), x)),
    "entropy": lambda **p: dirichlet_cross_entropy(pair(p), pair(p)),
    "variance": lambda **p: dirichlet_variance(pair(p))[0],
    "kl": lambda p, q: dirichlet_kl(pair(p), pair(q)),
}

EXACT = [
    Exact(
        td.Gamma,
        {
            "log_prob": gamma_score,
            **tails(
                continued_fractions.exact_gamma, lambda x, concentration, rate: (concentration, rate * x)
            ),
            "entropy": gamma_entropy,
            "kl": gamma_kl,
        },
        rows(
            "concentration rate",
            (1e-6, 1e-6, [1e-30, 1, 1e8]),
            (1, 3, [1e-30, 0.5, 1e4]),
            (9.5, 1e12),
            (11, 1e12),
            (3e4, 0.7),
            (3.01e4, 0.7),
        ),
    ),
    Exact(
        td.Gamma,
        {"log_prob": gamma_score, "entropy": gamma_entropy, "kl": gamma_kl},
        rows("concentration rate", (1e8, 3e7), (1.0001e8, 3e7), (1e13, 1e13), (1, 2, [0]), (3, 2, [0])),
    ),
    Exact(
        td.InverseGamma,
        {
            "log_prob": lambda x, **p: gamma_score(1 / x, **p) - 2 * mp.log(x),
            **tails(
                lambda a, x: continued_fractions.exact_gamma(a, x)[::-1],
                lambda x, concentration, rate: (concentration, rate / x),
            ),
            "entropy": lambda concentration, rate: (
                gamma_entropy(concentration, rate) + 2 * (mp.log(rate) - mp.digamma(concentration))
            ),
            "kl": gamma_kl,
        },
        rows("concentration rate", (1e-3, 1e-3, [1e-6, 1, 1e30]), (3, 1e-12), (3e4, 7)),
    ),
    Exact(
        td.Beta,
        BETA,
        rows(
            "concentration1 concentration0",
            (1e-3, 2e-3, [1e-30, 0.5, 1 - 2**-24]),
            (1, 1, [1e-30, 0.5]),
            (9, 12),
            (2, 1e8),
            (2.001, 1e8),
            (0.5, 1e15),
            (1e6, 3),
            (1e4, 2e4),
        ),
    ),
    Exact(
        td.Beta,
        {name: BETA[name] for name in ("log_prob", "entropy", "variance", "kl")},
        rows("concentration1 concentration0", (1e8, 2e8), (1.0001e8, 2e8)),
    ),
    Exact(
        td.ScaledBeta,
        {
            "log_prob": scaled_beta_score,
            **tails(
                continued_fractions.exact_beta, lambda x, low, high, **p: (*pair(p), (x - low) / (high - low))
            ),
            "variance": lambda low, high, **p: dirichlet_variance(pair(p))[0] * (high - low) ** 2,
        },
        rows("concentration1 concentration0 low high", (2, 0.5, -3, 0), (3, 1e8, 0, 1e4), (5, 7, 1000, 1001)),
    ),
    Exact(
        td.Dirichlet,
        {
            "log_prob": dirichlet_score,
            "entropy": lambda concentration: dirichlet_cross_entropy(concentration, concentration),
            "variance": dirichlet_variance,
            "kl": lambda p, q: dirichlet_kl(p["concentration"], q["concentration"]),
        },
        rows(
            "concentration",
            ([1e-4, 1e-3, 1e-4], [[2**-20, 0.5, 0.5 - 2**-20]]),
            ([1, 2, 3], [[0, 0.25, 0.75], [0.5, 0, 0.5]]),
            ([1e8, 1e8, 2e8], [[0.25, 0.25, 0.5], [0.25 + 2**-14, 0.25, 0.5 - 2**-14]]),
            ([1.0001e8, 1e8, 2e8], [[0.125, 0.375, 0.5]]),
            ([1e8, 1e-3, 1], [[1 - 2**-23, 2**-24, 2**-24]]),
        ),
    ),
    Exact(
        td.StudentT,
        {
            "log_prob": student_score,
            "cdf": student_cdf,
            "survival": lambda x, df, loc, scale: student_cdf(-x, df, -loc, scale),
            "entropy": student_entropy,
            "kl": student_kl,
        },
        rows(
            "df loc scale",
            (0.05, 0, 1),
            (1, 0, 1e-6, [-1e30, 0, 1e-20, 1e-6]),
            (5, 300, 2),
            (5.01, 300, 2),
            (21, 0, 1e-3),
            (1e8, 0, 1, [-50, -1, 0, 1e-5, 6]),
            (3, 1, 1e4),
            (0.3, 0, 1),
            (0.02, 1e6, 1e-6, [0]),
        ),
    ),
    Exact(
        td.FisherSnedecor,
        {
            "log_prob": fisher_score,
            **tails(
                continued_fractions.exact_beta,
                lambda x, df1, df2: (df1 / 2, df2 / 2, df1 * x / (df1 * x + df2)),
            ),
            "entropy": fisher_entropy,
            "kl": lambda p, q: fisher_cross_entropy(p, q) - fisher_entropy(**p),
        },
        rows(
            "df1 df2",
            (3, 1e8),
            (0.05, 0.5, [1e-30, 1, 1e30]),
            (1e8, 3),
            (5, 9),
            (5.01, 9),
            (2e4, 4e4),
            (2.2e4, 4e4),
        ),
    ),
]
