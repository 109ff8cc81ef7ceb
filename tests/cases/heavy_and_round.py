"""Vectors with heavy tails or on the sphere, and inverse Wishart matrices."""

import functools
import math

import mpmath as mp

import tensordist as td
from tests.cases.multivariate import (
    AWAY,
    ORIGIN,
    definite,
    locs,
    scale_matrix,
    trils,
    wishart_cross_entropy,
    wishart_score,
)
from tests.cases.table import Case, Exact, t


def directions(vectors):
    return vectors / vectors.norm(dim=-1, keepdim=True)


MISCOUNTED = {"reference": "SciPy's entropy takes log(2) once, where it is due for each dimension"}
CASES = [
    Case("MultivariateStudentT", lambda: td.MultivariateStudentT(t(9, 12.5, 30), locs(), trils())),
    Case(
        "MultivariateStudentT-shared",
        lambda: td.MultivariateStudentT(10.0, locs(), precision_matrix=definite()[0]),
    ),
    Case(
        "MultivariateStudentT-extreme",
        lambda: td.MultivariateStudentT(t(0.8, 1e12), t(0, 0), trils()[:2, :2, :2] * t([1e-8], [1e8])),
        extreme=True,
    ),
    Case(
        "InverseWishart-covariance",
        lambda: td.InverseWishart(t(14.5, 16, 30), definite()),
        without=MISCOUNTED,
    ),
    Case(
        "InverseWishart-scale_tril",
        lambda: td.InverseWishart(t(12.5, 15, 20), scale_tril=trils()[0, :2, :2]),
        without=MISCOUNTED,
    ),
    Case(
        "InverseWishart-extreme",
        lambda: td.InverseWishart(t(3, 1e5), precision_matrix=definite()[:2]),
        extreme=True,
    ),
    Case("VonMisesFisher", lambda: td.VonMisesFisher(directions(locs()), t(0.5, 4, 30))),
    Case("VonMisesFisher-circle", lambda: td.VonMisesFisher(directions(t(-3, 4)), t(0.3, 2, 15))),
    Case(
        "VonMisesFisher-extreme",
        lambda: td.VonMisesFisher(directions(t(1, 2, 3, 4, 5, 6)), t(1e-6, 1e6)),
        extreme=True,
    ),
]


def student_log_prob(x, df, loc, **form):
    shift, scale = mp.matrix(x) - mp.matrix(loc), scale_matrix(**form)
    power = (df + len(loc)) / 2
    height = mp.loggamma(power) - mp.loggamma(df / 2) - mp.log(mp.det(df * mp.pi * scale)) / 2
    return height - power * mp.log1p((shift.T * scale**-1 * shift)[0] / df)


def student_kl(p, q):
    """In two dimensions, where the mean over a circle of log(a + b cos) is known if both scales are round."""
    ratio, gap = (
        p["scale_tril"][0][0] / q["scale_tril"][0][0],
        mp.norm(mp.matrix(p["loc"]) - mp.matrix(q["loc"])),
    )
    gap, own, other = gap / q["scale_tril"][0][0], p["df"], q["df"]

    def integrand(log_level):
        radius = ratio * mp.sqrt(own * mp.expm1(2 * log_level / own))
        near, far = (mp.sqrt(1 + (radius + sign * gap) ** 2 / other) for sign in (-1, 1))
        return mp.exp(-log_level) * ((other + 2) * mp.log((near + far) / 2) - (own + 2) * log_level / own)

    with mp.workdps(30):
        return mp.quad(integrand, [0, 0.01, 0.3, 1, 3, 10, 30, 90, 400]) - 2 * mp.log(ratio)


def inverted(df, **form):
    return {"df": df, "precision_matrix": scale_matrix(**form).tolist()}


def inverse_wishart_log_prob(x, df, **form):
    log_det = mp.log(mp.det(mp.matrix(x)))
    return (
        wishart_score(df, scale_matrix(**form) ** -1, -log_det, mp.matrix(x) ** -1) - (len(x) + 1) * log_det
    )


def inverse_wishart_entropy(df, **form):
    scale, of_inverse = scale_matrix(**form), inverted(df, **form)
    log_det = mp.log(mp.det(scale / 2)) - sum(mp.digamma((df - i) / 2) for i in range(scale.rows))
    return wishart_cross_entropy(of_inverse, of_inverse) + (scale.rows + 1) * log_det


@functools.cache
def log_bessel(order, kappa):
    return mp.log(mp.besseli(order, kappa, maxterms=10**6))


def sphere_log_prob(x, loc, concentration):
    order, cosine = len(loc) / 2 - 1, mp.fdot(x, loc) / mp.sqrt(mp.fdot(x, x) * mp.fdot(loc, loc))
    height = (
        order * mp.log(concentration) - (order + 1) * mp.log(2 * mp.pi) - log_bessel(order, concentration)
    )
    return height + concentration * cosine


def sphere_mean(loc, concentration):
    order = len(loc) / 2 - 1
    length = mp.exp(log_bessel(order + 1, concentration) - log_bessel(order, concentration))
    return [x * length / mp.sqrt(mp.fdot(loc, loc)) for x in loc]


def sphere_cross_entropy(p, q):
    """The log density is linear in the value, so its mean is that at the mean."""
    loc, kappa = q["loc"], q["concentration"]
    cosine = mp.fdot(sphere_mean(**p), loc) / mp.sqrt(mp.fdot(loc, loc))
    return kappa * (1 - cosine) - sphere_log_prob(loc, **q)


def turned(size, angle):
    return [math.cos(angle), math.sin(angle), *[0] * (size - 2)]


def round_scale(df, x, size):
    return {"df": df, "loc": [x, 0], "scale_tril": [[size, 0], [0, size]], "at": [[0, 0]]}


EXACT = [
    Exact(
        td.MultivariateStudentT,
        {"log_prob": student_log_prob},
        [
            {"df": 0.01, "loc": ORIGIN, "scale_tril": [[1e-12, 0], [1e-12, 1e-10]], "at": [*AWAY, [1e20, 1]]},
            {"df": 3, "loc": [5, 1], "precision_matrix": [[1e6, 0.5], [0.5, 1e-6]], "at": AWAY},
            {"df": 1e12, "loc": [0, 1], "covariance_matrix": [[4, 1], [1, 3]], "at": AWAY},
        ],
    ),
    Exact(
        td.MultivariateStudentT,
        {"kl": student_kl},
        [round_scale(*row) for row in ((3, 0, 1), (3.01, 0.01, 1), (0.5, 2, 1e-3), (1e9, 0, 30), (7, 9, 2))],
    ),
    Exact(
        td.InverseWishart,
        {
            "log_prob": inverse_wishart_log_prob,
            "entropy": inverse_wishart_entropy,
            "kl": lambda p, q: (
                wishart_cross_entropy(inverted(**p), inverted(**q))
                - wishart_cross_entropy(inverted(**p), inverted(**p))
            ),
        },
        [
            {
                "df": 1.001,
                "covariance_matrix": [[2, 1], [1, 3]],
                "at": [[[1, 0], [0, 1e20]], [[900, 5], [5, 1]]],
            },
            {"df": 30, "precision_matrix": [[1e-14, 0], [0, 1]], "at": [[[1e30, 0], [0, 0.03]]]},
            {
                "df": 1e7,
                "scale_tril": [[1, 0], [0, 1]],
                "at": [[[1e-7, 0], [0, 1e-7]], [[1.0003e-7, 2e-11], [2e-11, 1e-7]]],
            },
            {"df": 1.0001e7, "scale_tril": [[1, 0], [1e-4, 0.9999]], "at": [[[1e-7, 0], [0, 1e-7]]]},
        ],
    ),
    *(
        Exact(
            td.VonMisesFisher,
            {
                "log_prob": sphere_log_prob,
                "mean": sphere_mean,
                "entropy": lambda **p: sphere_cross_entropy(p, p),
                "kl": lambda p, q: sphere_cross_entropy(p, q) - sphere_cross_entropy(p, p),
            },
            [
                {
                    "loc": turned(size, 0.01 * i),
                    "concentration": kappa,
                    "at": [turned(size, 0.01 * i + x) for x in (0, 1e-3, 3)],
                }
                for i, kappa in enumerate((1e-6, 1, 25, 900, 1e6))
            ],
        )
        for size in (2, 3, 10, 1000)
    ),
]
