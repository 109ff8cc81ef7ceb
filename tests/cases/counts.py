import functools
import math

import mpmath as mp
import numpy as np

import tensordist as td
from tests.cases.binary import chances
from tests.cases.table import Case, Exact, Pair, t

CASES = [
    Case("Poisson", lambda: td.Poisson(t(0.3, 4.5, 60.2))),
    Case("Poisson-extreme", lambda: td.Poisson(t(0, 1e-12, 1e9)), extreme=True),
    Case("Binomial", lambda: td.Binomial(t(1, 12, 40), t(0.3, 0.8, 0.45))),
    Case("Binomial-logits", lambda: td.Binomial(7, logits=t(-2, 0.2, 1.5))),
    Case("Binomial-extreme", lambda: td.Binomial(t(0, 1e9, 1e5), logits=t(1, -19, 0.5)), extreme=True),
    Case("NegativeBinomial", lambda: td.NegativeBinomial(t(0.4, 3, 25), t(0.8, 0.45, 0.31))),
    Case("NegativeBinomial-logits", lambda: td.NegativeBinomial(2.5, logits=t(-2, 0.2, 1.5))),
    Case(
        "NegativeBinomial-extreme", lambda: td.NegativeBinomial(t(1e-3, 1e9), logits=t(5, -19)), extreme=True
    ),
    Case("Geometric", lambda: td.Geometric(t(0.05, 0.4, 0.9))),
    Case("Geometric-logits", lambda: td.Geometric(logits=t(-2, 0.2, 1.5))),
    Case("Geometric-extreme", lambda: td.Geometric(t(1e-9, 1 - 1e-6, 1)), extreme=True),
]


class Law:
    """One mass in mpmath, and its neighbours from the ratio of each mass to the one before."""

    def __init__(self, log_mass, ratio, mean, dispersion, largest=math.inf):
        self.log_mass, self.ratio, self.mean, self.largest = log_mass, ratio, mean, largest
        self.reach = int(10 * mp.sqrt(mean * dispersion) + 40 * dispersion)

    def walk(self, first, last):
        """The ratio of each mass to the one before, from one count to another, up or down."""
        ratios = self.ratio(np.arange(min(first, last), max(first, last)).astype(np.longdouble))
        return np.concatenate(([1], ratios if first < last else 1 / ratios[::-1]))

    def tails(self, k):
        k = int(k)
        if k >= self.largest:
            return mp.mpf(1), mp.mpf(0)
        is_lower = k + 1 <= self.mean
        first, last = (k, max(k - self.reach, 0)) if is_lower else (k + 1, min(k + self.reach, self.largest))
        tail = mp.exp(self.log_mass(first)) * float(self.walk(first, last).cumprod().sum())
        return (tail, 1 - tail) if is_lower else (1 - tail, tail)

    def log_masses(self, like):
        """At the counts that hold all the mass of `like`."""
        first, last = max(int(like.mean) - like.reach, 0), min(int(like.mean) + like.reach, like.largest)
        return long(self.log_mass(first)) + np.log(self.walk(first, last)).cumsum()

    def entropy(self):
        logs = self.log_masses(self)
        return -float((np.exp(logs) * logs).sum())

    def kl(self, other):
        if self.largest > other.largest:
            return mp.inf
        logs = self.log_masses(self)
        return float((np.exp(logs) * (logs - other.log_masses(self))).sum())


def long(number):
    return np.longdouble(mp.nstr(number, 25))


def poisson(rate):
    return Law(
        lambda k: k * mp.log(rate) - rate - mp.loggamma(k + 1), lambda k: long(rate) / (k + 1), rate, 1
    )


def binomial(total_count, **form):
    n, (p, q) = int(total_count), chances(**form)
    return Law(
        lambda k: mp.log(mp.binomial(n, k) * p**k * q ** (n - k)),
        lambda k: (n - k) / (k + 1) * long(p / q),
        n * p,
        1,
        n,
    )


def negative_binomial(total_count, **form):
    r, (p, q) = total_count, chances(**form)
    return Law(
        lambda k: mp.log(mp.binomial(k + r - 1, k) * p**k * q**r),
        lambda k: (k + long(r)) / (k + 1) * long(p),
        r * p / q,
        1 / q,
    )


def summed(law):
    @functools.cache
    def tails(k, **params):
        return law(**params).tails(k)

    return {
        "log_prob": lambda k, **params: law(**params).log_mass(k),
        "cdf": lambda k, **params: tails(k, **params)[0],
        "survival": lambda k, **params: tails(k, **params)[1],
        "mean": lambda **params: law(**params).mean,
        "entropy": lambda **params: law(**params).entropy(),
        "kl": lambda p, q: law(**p).kl(law(**q)),
    }


def geometric(formula):
    return lambda *value, **form: formula(*value, *chances(**form))


def geometric_kl(first, second):
    (p, q), (other_p, other_q) = chances(**first), chances(**second)
    return mp.log(p / other_p) + q / p * mp.log(q / other_q)


EXACT = [
    Exact(
        td.Poisson,
        summed(poisson),
        [
            {"rate": 1e-20, "at": [0, 1, 5000]},
            {"rate": 0.7},
            {"rate": 101, "at": [0, 101, 3000]},
            {"rate": 2500},
            {"rate": 2500.5, "at": [1999, 2001, 2334, 3000, 3001]},
            {"rate": 9e4},
            {"rate": 1e9, "at": [1e9 - 2e5, 1e9]},
        ],
    ),
    Exact(
        td.Binomial,
        summed(binomial),
        [
            {"total_count": 1e9, "probs": 1e-9},
            {"total_count": 1e8, "probs": 0.25, "at": [0, 2.5e7, 2.501e7, 1e8]},
            {"total_count": 1e8, "probs": 0.25001, "at": [2.5e7]},
            {"total_count": 1e8, "logits": 17, "at": [1e8 - 8, 1e8]},
            {"total_count": 3e5, "logits": 0.5},
            {"total_count": 299_990, "logits": 0.5, "at": [186_700]},
            {"total_count": 180, "probs": 0.5},
            {"total_count": 10, "logits": 900, "at": [0, 9, 10]},
            {"total_count": 10, "probs": 1e-14, "at": [0, 1, 10]},
            {"total_count": 20, "probs": 0.9},
        ],
    ),
    Exact(
        td.NegativeBinomial,
        summed(negative_binomial),
        [
            {"total_count": 1e-6, "probs": 0.99},
            {"total_count": 0.3, "logits": 6},
            {"total_count": 30, "logits": 4},
            {"total_count": 30, "logits": 4.01, "at": [0, 1600]},
            {"total_count": 1e9, "logits": -19},
            {"total_count": 1e7, "probs": 0.5, "at": [1e7, 1.002e7]},
            {"total_count": 5, "logits": -900, "at": [0, 1, 7]},
        ],
    ),
    Exact(
        td.Geometric,
        {
            "log_prob": geometric(lambda k, p, q: mp.log(p * q**k)),
            "cdf": geometric(lambda k, p, q: 1 - q ** (k + 1)),
            "survival": geometric(lambda k, p, q: q ** (k + 1)),
            "mean": geometric(lambda p, q: q / p),
            "variance": geometric(lambda p, q: q / p**2),
            "entropy": geometric(lambda p, q: -q / p * mp.log(q) - mp.log(p)),
            "kl": geometric_kl,
        },
        [
            {"probs": 1e-9},
            {"logits": -60},
            {"probs": 0.3},
            {"probs": 0.3001},
            {"logits": 50, "at": [0, 1, 1e6]},
        ],
    ),
]

PAIRS = [
    Pair(
        "Binomial-unequal", lambda: (td.Binomial(t(3, 150, 400), t(0.2, 0.9, 0.5)), td.Binomial(400, t(0.5)))
    ),
    Pair("Poisson-Bernoulli", lambda: (td.Poisson(t(0, 2)), td.Bernoulli(t(0.3)))),
    Pair("Poisson-Binomial", lambda: (td.Poisson(t(0, 2)), td.Binomial(4, t(0.3)))),
]
