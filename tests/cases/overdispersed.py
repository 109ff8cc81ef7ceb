"""Counts with more spread than the Poisson and the binomial, and the other families on the integers."""

import functools
import itertools

import mpmath as mp
import numpy as np

import tensordist as td
from tests.cases.counts import Law, long, negative_binomial, summed
from tests.cases.elementary import rows
from tests.cases.table import Case, Exact, Pair, t


def weights():
    return t([0.5, 1, 2], [3, 3, 0.7], [20, 5, 9])


WHOLE = {"training": "all its parameters are integers"}
CASES = [
    Case("GammaPoisson", lambda: td.GammaPoisson(t(0.4, 3, 25), t(0.3, 1.2, 2.3))),
    Case("GammaPoisson-extreme", lambda: td.GammaPoisson(t(1e-3, 1e9), t(0.01, 1e8)), extreme=True),
    Case("NegativeBinomial2", lambda: td.NegativeBinomial2(t(1.7, 0.3, 21.3), t(0.4, 3, 25))),
    Case("NegativeBinomial2-extreme", lambda: td.NegativeBinomial2(t(1e-9, 4.5), t(0.1, 1e12)), extreme=True),
    Case("BetaBinomial", lambda: td.BetaBinomial(t(0.4, 3.5, 25), t(0.7, 1.3, 12), t(5, 12, 300))),
    Case("BetaBinomial-shared", lambda: td.BetaBinomial(t(2.5, 0.5, 9), 3.3, 8)),
    Case(
        "BetaBinomial-extreme",
        lambda: td.BetaBinomial(t(1e-3, 3e11, 2), t(1e-3, 1e12, 9), t(9, 2e3, 0)),
        extreme=True,
    ),
    Case("DiscreteUniform", lambda: td.DiscreteUniform(t(0, -7, 3), t(2, 5, 43)), without=WHOLE),
    Case("DiscreteUniform-shared", lambda: td.DiscreteUniform(t(1, 1, 1), 7), without=WHOLE),
    Case("DiscreteUniform-extreme", lambda: td.DiscreteUniform(t(4, -1e5), t(4, 1e5)), extreme=True),
    Case("DirichletMultinomial", lambda: td.DirichletMultinomial(weights(), 6)),
    Case(
        "DirichletMultinomial-extreme",
        lambda: td.DirichletMultinomial(weights() * t([1e-3], [1e11], [1]), t(5, 7, 0)),
        extreme=True,
    ),
    Case(
        "OrderedLogistic",
        lambda: td.OrderedLogistic(t(0.3, -2, 1.5), t([-1, 0.5, 2], [-3, -2.5, 0], [0, 1, 4])),
    ),
    Case("OrderedLogistic-extreme", lambda: td.OrderedLogistic(t(-20, 300), t(-1, 0, 1e-4)), extreme=True),
    Case(
        "PlackettLuce", lambda: td.PlackettLuce(t([0, 1, -1, 0.5], [2, 0, 0.1, -1], [0.3, 0.2, 0.1, 0]), k=2)
    ),
    Case("PlackettLuce-all", lambda: td.PlackettLuce(weights().log())),
    Case(
        "PlackettLuce-extreme",
        lambda: td.PlackettLuce(t([300, 0, -np.inf, 1], [0, -90, -91, -200]), 3),
        extreme=True,
    ),
]

PAIRS = [
    Pair(
        "GammaPoisson-NegativeBinomial2",
        lambda: (td.GammaPoisson(t(2, 5), 0.5), td.NegativeBinomial2(t(3, 9), 4.0)),
    ),
    Pair("DiscreteUniform-nested", lambda: (td.DiscreteUniform(t(0, 2), 4), td.DiscreteUniform(-1, t(4, 9)))),
]


def beta_binomial(concentration1, concentration0, total_count):
    a, b, n = concentration1, concentration0, int(total_count)
    law = Law(
        lambda k: mp.log(mp.binomial(n, k)) + log_beta(a + k, b + n - k) - log_beta(a, b),
        lambda k: (n - k) / (k + 1) * (k + long(a)) / (n - k - 1 + long(b)),
        n * a / (a + b),
        1,
        n,
    )
    law.reach = n

    @functools.cache
    def masses():
        return np.exp(law.log_masses(law))

    law.tails = lambda k: tuple(mp.mpf(str(x.sum())) for x in np.split(masses(), [int(k) + 1]))
    return law


def log_beta(*concentrations):
    return sum(map(mp.loggamma, concentrations)) - mp.loggamma(sum(concentrations))


def dirichlet_multinomial_log_prob(counts, concentration, total_count):
    ways = mp.loggamma(total_count + 1) - sum(mp.loggamma(k + 1) for k in counts)
    return (
        ways
        + log_beta(*(a + k for a, k in zip(concentration, counts, strict=True)))
        - log_beta(*concentration)
    )


def ordered_log_prob(k, predictor, cutpoints):
    with mp.workdps(400):
        cdfs = [0, *(1 / (1 + mp.exp(predictor - cut)) for cut in cutpoints), 1]
        return mp.log(cdfs[int(k) + 1] - cdfs[int(k)])


def ranking_log_prob(order, logits):
    left, total = dict(enumerate(logits)), 0
    for index in order:
        total -= mp.log(sum(map(mp.exp, left.values()))) - left.pop(int(index))
    return total


def by_listing(log_prob, values):
    """The formulas of a family whose `values(**params)` are few."""

    def cross_entropy(p, q):
        return -sum(mp.exp(log_prob(x, **p)) * log_prob(x, **q) for x in values(**p))

    return {
        "log_prob": log_prob,
        "entropy": lambda **p: cross_entropy(p, p),
        "kl": lambda p, q: cross_entropy(p, q) - cross_entropy(p, p),
    }


def splits(concentration, total_count):
    n = int(total_count)
    return [(i, j, n - i - j) for i in range(n + 1) for j in range(n + 1 - i)]


EXACT = [
    Exact(
        td.GammaPoisson,
        summed(lambda concentration, rate: negative_binomial(concentration, logits=-mp.log(rate))),
        rows("concentration rate", (1e-6, 0.01), (30, 0.02), (1e9, 3e8), (1e12, 1e6, [0, 1e6, 1.003e6])),
    ),
    Exact(
        td.NegativeBinomial2,
        summed(
            lambda mean, concentration: negative_binomial(concentration, logits=mp.log(mean / concentration))
        ),
        rows(
            "mean concentration",
            (1e-12, 0.5, [0, 1, 30]),
            (3, 1e4),
            (3, 1e8),
            (3.1, 1e15, [0, 3, 500]),
            (1e6, 1e13, [0, 1e6, 1.003e6]),
            (200, 0.3),
        ),
    ),
    Exact(
        td.BetaBinomial,
        summed(beta_binomial),
        rows(
            "concentration1 concentration0 total_count",
            (2, 3, 30_000),
            (1e-3, 1e-2, 30_000, [0, 1, 150, 29_999]),
            (0.01, 500, 9000, [0, 200, 3000]),
            (3e7, 1e8, 9000, [0, 1500, 2077, 3000]),
            (3e14, 1e15, 9000, [0, 1500, 2077, 3000]),
            (1e12, 1e12, 230, [0, 100, 115, 229]),
            (50, 0.5, 200, [0, 7, 199]),
            (1e-9, 1, 10, [0, 1, 9]),
        ),
    ),
    Exact(
        td.DirichletMultinomial,
        by_listing(dirichlet_multinomial_log_prob, splits),
        [
            {"concentration": concentration, "total_count": 9, "at": [[9, 0, 0], [2, 3, 4], [0, 1, 8]]}
            for concentration in (
                [1e-6, 1e-3, 1e-9],
                [1, 2, 3],
                [1e7, 2e7, 3e7],
                [1e14, 2e14, 3],
                [1e9, 1, 1e-3],
            )
        ],
    ),
    Exact(
        td.DirichletMultinomial,
        {"log_prob": dirichlet_multinomial_log_prob},
        [
            {
                "concentration": [size, 3 * size],
                "total_count": 8e6,
                "at": [[2e6, 6e6], [2.001e6, 5.999e6], [1, 8e6 - 1]],
            }
            for size in (0.1, 1e6, 1e13)
        ],
    ),
    Exact(
        td.OrderedLogistic,
        by_listing(ordered_log_prob, lambda predictor, cutpoints: range(len(cutpoints) + 1)),
        [
            {"predictor": predictor, "cutpoints": cutpoints, "at": [0, 1, 2, 3]}
            for predictor, cutpoints in (
                (-20, [-1, 0, 2]),
                (20, [-1, 0, 2]),
                (-300, [0, 1e-6, 1]),
                (0.5, [-100, 0.5, 0.5001]),
            )
        ],
    ),
    Exact(
        td.PlackettLuce,
        by_listing(ranking_log_prob, lambda logits: itertools.permutations(range(len(logits)))),
        [
            {"logits": logits, "at": [[0, 1, 2, 3], [3, 2, 1, 0], [1, 3, 0, 2]]}
            for logits in (
                [0, 0, 0, 0],
                [200, 0, -1, -300],
                [1e4, 1e4 + 1, 1e4 - 2, 1e4],
                [0, -40, -40.5, -41],
            )
        ],
    ),
]
