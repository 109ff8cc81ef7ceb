import mpmath as mp

import tensordist as td
from tests.cases.table import Case, Exact, Pair, t


def locs():
    return t([0, 1, -2], [0.5, 0, 0], [3, -1, 0.2])


def trils():
    return t(
        [[1, 0, 0], [0.5, 2, 0], [-0.3, 0.4, 0.7]],
        [[0.5, 0, 0], [-1, 1, 0], [0, 0.2, 1.5]],
        [[2, 0, 0], [0, 1, 0], [1, -1, 1]],
    )


def definite():
    return trils() @ trils().mT


def variances():
    return t([1, 0.5, 2], [0.3, 1, 1], [2, 2, 0.7])


def dense():
    return td.MultivariateNormal(locs(), scale_tril=trils())


def low_rank():
    return td.LowRankMultivariateNormal(locs().flip(0), trils()[..., :2].flip(1), variances())


def diagonal():
    return td.Normal(locs() / 2, variances(), event_dims=1)


UNBOUNDED = {"mode": "the density of the first row grows without bound towards singular matrices"}
CASES = [
    Case("MultivariateNormal-covariance", lambda: td.MultivariateNormal(locs(), definite())),
    Case("MultivariateNormal-precision", lambda: td.MultivariateNormal(locs(), precision_matrix=definite())),
    Case("MultivariateNormal-scale_tril", dense),
    Case("MultivariateNormal-shared", lambda: td.MultivariateNormal(locs(), definite()[0])),
    Case(
        "MultivariateNormal-extreme",
        lambda: td.MultivariateNormal(t(0, 0, 0), scale_tril=trils() * t([1e-8], [1], [1e8])),
        extreme=True,
    ),
    Case("LowRankMultivariateNormal", low_rank),
    Case(
        "LowRankMultivariateNormal-shared",
        lambda: td.LowRankMultivariateNormal(locs(), locs()[:, :1], t(1, 2, 3)),
    ),
    Case(
        "LowRankMultivariateNormal-extreme",
        lambda: td.LowRankMultivariateNormal(t(0, 0, 0), t([1, 1], [2, 2], [3, 3]), t(1e-7, 1e-7, 1e-7)),
        extreme=True,
    ),
    Case("Wishart-covariance", lambda: td.Wishart(t(4.5, 6, 20), definite())),
    Case("Wishart-precision", lambda: td.Wishart(t(5, 7, 9), precision_matrix=definite()[0])),
    Case("Wishart-scale_tril", lambda: td.Wishart(t(3.5, 5, 8), scale_tril=trils()[:, :2, :2])),
    Case("Wishart-extreme", lambda: td.Wishart(t(3, 1e5, 1e3), definite()), extreme=True, without=UNBOUNDED),
    Case("LKJCholesky", lambda: td.LKJCholesky(4, t(1, 1.7, 5))),
    Case("LKJCholesky-two", lambda: td.LKJCholesky(2, t(1.5, 2, 9))),
    Case("LKJCholesky-extreme", lambda: td.LKJCholesky(3, t(0.1, 1e4)), extreme=True, without=UNBOUNDED),
    Case("LogisticNormal", lambda: td.LogisticNormal(locs(), variances())),
    Case("LogisticNormal-two", lambda: td.LogisticNormal(t([0.3], [-1], [2]), t([2], [0.5], [1]))),
    Case(
        "LogisticNormal-extreme",
        lambda: td.LogisticNormal(t([-30, 0], [0, -9]), t([1, 1], [1e-3, 2])),
        extreme=True,
    ),
]


def trace(matrix):
    return sum(matrix[i, i] for i in range(matrix.rows))


def normal_formulas(covariance):
    def log_prob(x, loc, **rest):
        shift, cov = mp.matrix(x) - mp.matrix(loc), covariance(**rest)
        return -((shift.T * cov**-1 * shift)[0] + mp.log(mp.det(2 * mp.pi * cov))) / 2

    def entropy(loc, **rest):
        return mp.log(mp.det(2 * mp.pi * mp.e * covariance(**rest))) / 2

    def kl(p, q):
        of_p, of_q = (covariance(**{k: v for k, v in d.items() if k != "loc"}) for d in (p, q))
        return trace(of_q**-1 * of_p) / 2 - log_prob(p["loc"], **q) - entropy(**p)

    return {"log_prob": log_prob, "entropy": entropy, "kl": kl}


def scale_matrix(scale_tril=None, covariance_matrix=None, precision_matrix=None):
    if scale_tril:
        return mp.matrix(scale_tril) * mp.matrix(scale_tril).T
    return mp.matrix(covariance_matrix) if covariance_matrix else mp.matrix(precision_matrix) ** -1


def wishart_score(df, cov, log_det, moment):
    """The log density, which is linear in the value and in the log of its determinant."""
    size = cov.rows
    log_gamma = size * (size - 1) * mp.log(mp.pi) / 4 + sum(mp.loggamma((df - i) / 2) for i in range(size))
    return (
        (df - size - 1) * log_det - trace(cov**-1 * moment) - df * mp.log(mp.det(2 * cov))
    ) / 2 - log_gamma


def wishart_cross_entropy(p, q):
    of_p, of_q = (scale_matrix(**{k: v for k, v in d.items() if k != "df"}) for d in (p, q))
    log_det = mp.log(mp.det(2 * of_p)) + sum(mp.digamma((p["df"] - i) / 2) for i in range(of_p.rows))
    return -wishart_score(q["df"], of_q, log_det, p["df"] * of_p)


def lkj_of_two(concentration):
    return td.LKJCholesky(2, concentration)


def lkj_cross_entropy(a, b):
    """The one correlation r has the density (1 - r**2)**(a - 1) / B(a, 1/2)."""
    return mp.log(mp.beta(b, 0.5)) - (b - 1) * (mp.digamma(a) - mp.digamma(a + 0.5))


def logistic_log_prob(x, loc, scale):
    logits = [mp.log(x[k] * (len(loc) - k) / sum(x[k + 1 :])) for k in range(len(loc))]
    return sum(mp.log(mp.npdf(*row)) for row in zip(logits, loc, scale, strict=True)) - sum(map(mp.log, x))


ORIGIN, AWAY = [0, 0], [[0, 0], [1, -2], [300, 1e-3]]
EXACT = [
    Exact(
        td.MultivariateNormal,
        normal_formulas(scale_matrix),
        [
            {"loc": ORIGIN, "scale_tril": [[1e-12, 0], [1e-12, 1e-10]], "at": AWAY},
            {"loc": ORIGIN, "scale_tril": [[2, 0], [1, 3]], "at": AWAY},
            {"loc": [0, 1e-3], "scale_tril": [[2.001, 0], [1.001, 3]], "at": AWAY},
            {"loc": [5, 1], "precision_matrix": [[1e6, 0.5], [0.5, 1e-6]], "at": AWAY},
            {"loc": [5, 1], "covariance_matrix": [[1e20, 1e14], [1e14, 1e10]], "at": AWAY},
        ],
    ),
    Exact(
        td.LowRankMultivariateNormal,
        normal_formulas(lambda cov_factor, cov_diag: scale_matrix(cov_factor) + mp.diag(cov_diag)),
        [
            {
                "loc": ORIGIN,
                "cov_factor": [[1], [2]],
                "cov_diag": [1e-7, 1e-7],
                "at": [[1, 2], [1, 2.001], [9, 0]],
            },
            {"loc": ORIGIN, "cov_factor": [[1, 1], [2, 2]], "cov_diag": [1e-5, 1e-5], "at": [[1, 2], [9, 0]]},
            {"loc": ORIGIN, "cov_factor": [[1], [2]], "cov_diag": [1e-9, 1], "at": AWAY},
            {"loc": ORIGIN, "cov_factor": [[1.001], [2]], "cov_diag": [1e-9, 1], "at": AWAY},
            {"loc": [1, 1], "cov_factor": [[1e-6], [0]], "cov_diag": [1e8, 3], "at": AWAY},
        ],
    ),
    Exact(
        td.Wishart,
        {
            "log_prob": lambda x, df, **rest: wishart_score(
                df, scale_matrix(**rest), mp.log(mp.det(mp.matrix(x))), mp.matrix(x)
            ),
            "entropy": lambda **p: wishart_cross_entropy(p, p),
            "kl": lambda p, q: wishart_cross_entropy(p, q) - wishart_cross_entropy(p, p),
        },
        [
            {
                "df": 1.001,
                "covariance_matrix": [[2, 1], [1, 3]],
                "at": [[[1, 0], [0, 1e-20]], [[900, 5], [5, 1]]],
            },
            {"df": 30, "precision_matrix": [[1e-14, 0], [0, 1]], "at": [[[1e-30, 0], [0, 30]]]},
            {
                "df": 1e7,
                "scale_tril": [[1, 0], [0, 1]],
                "at": [[[1e7, 0], [0, 1e7]], [[1.0003e7, 2e3], [2e3, 1e7]]],
            },
            {"df": 1.0001e7, "scale_tril": [[1, 0], [1e-4, 0.9999]], "at": [[[1e7, 0], [0, 1e7]]]},
        ],
    ),
    Exact(
        lkj_of_two,
        {
            "entropy": lambda concentration: lkj_cross_entropy(concentration, concentration),
            "kl": lambda p, q: (
                lkj_cross_entropy(p["concentration"], q["concentration"])
                - lkj_cross_entropy(p["concentration"], p["concentration"])
            ),
        },
        [{"concentration": concentration} for concentration in (1e-6, 1, 1.001, 1e8, 1.1e8, 3)],
    ),
    Exact(
        td.LogisticNormal,
        {"log_prob": logistic_log_prob},
        [
            {"loc": loc, "scale": scale, "at": [[1, 1e-12, 1e-20], [1e-30, 0.5, 0.5], [0.25, 0.5, 0.25]]}
            for loc, scale in (([0, 0], [1, 1]), ([28, 18], [0.5, 30]))
        ],
    ),
]
lkj_of_two.__name__ = "LKJCholesky"

PAIRS = [
    Pair("MultivariateNormal-Normal", lambda: (dense(), diagonal())),
    Pair(
        "Normal-MultivariateNormal",
        lambda: (diagonal(), td.MultivariateNormal(locs()[0], None, definite()[0])),
    ),
    Pair("LowRankMultivariateNormal-Normal", lambda: (low_rank(), diagonal())),
    Pair("Normal-LowRankMultivariateNormal", lambda: (diagonal(), low_rank())),
]
