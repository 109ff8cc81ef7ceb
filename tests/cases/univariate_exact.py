"""The wrappers of one scalar base, far in both tails and on narrow intervals, in mpmath."""

from math import inf

import mpmath as mp
import torch

import tensordist as td
from tests.cases.table import Exact
from tests.cases.univariate import Bell


def normal_between(a, b):
    return mp.ncdf(-a) - mp.ncdf(-b) if a > 0 else mp.ncdf(b) - mp.ncdf(a)


def truncated_bell(loc, scale, low, high):
    return td.Truncated(Bell(loc, scale), low, high)


def bell_share(a, b, loc, scale, low, high):
    a, b, low, high = ((x - loc) / scale for x in (a, b, low, high))
    return normal_between(a, b) / normal_between(low, high)


def bell_density(x, loc, scale, low, high):
    return mp.npdf(x, loc, scale) / normal_between((low - loc) / scale, (high - loc) / scale)


def bell_edge(function, x, loc, scale):
    return function((x - loc) / scale) * mp.npdf((x - loc) / scale) if mp.isfinite(x) else 0


def bell_moment(function, loc, scale, low, high):
    change = bell_edge(function, low, loc, scale) - bell_edge(function, high, loc, scale)
    return change / normal_between((low - loc) / scale, (high - loc) / scale)


def bell_entropy(loc, scale, low, high):
    mass = normal_between((low - loc) / scale, (high - loc) / scale)
    return (
        mp.log(mp.sqrt(2 * mp.pi * mp.e) * scale * mass) + bell_moment(lambda z: z, loc, scale, low, high) / 2
    )


def truncated_cauchy(low, high):
    return td.Truncated(td.Cauchy(0.0, torch.ones_like(low)), low, high)


def cauchy_between(a, b):
    with mp.workdps(150):
        return (mp.atan(b) - mp.atan(a)) / mp.pi


def truncated_gamma(concentration, low, high):
    return td.Truncated(td.Gamma(concentration, 1.0), low, high)


def gamma_between(a, b, concentration):
    if a > concentration:
        return mp.gammainc(concentration, a) - mp.gammainc(concentration, b)
    return mp.gammainc(concentration, 0, b) - mp.gammainc(concentration, 0, a)


def gamma_moment(power, concentration, low, high):
    return gamma_between(low, high, concentration + power) / gamma_between(low, high, concentration)


def poisson(k, rate):
    return mp.exp(-rate) * rate**k / mp.factorial(k)


def poisson_between(first, last, rate):
    """Both ends are included."""
    if last == mp.inf:
        return mp.gammainc(first, 0, rate, regularized=True) if first else 1
    return mp.fsum(poisson(k, rate) for k in range(int(first), int(last) + 1))


def summed(mass, values):
    """Formulas for the mean, variance and entropy of masses at some values."""

    def mean_of(function, **params):
        masses = [(k, mass(mp.mpf(k), **params)) for k in values(**params)]
        return mp.fsum(function(k, m) * m for k, m in masses if m)

    def variance(**params):
        centre = mean_of(lambda k, _: k, **params)
        return mean_of(lambda k, _: (k - centre) ** 2, **params)

    return {
        "log_prob": lambda k, **params: mp.log(mass(k, **params)),
        "mean": lambda **params: mean_of(lambda k, _: k, **params),
        "variance": variance,
        "entropy": lambda **params: mean_of(lambda _, m: -mp.log(m), **params),
    }


def truncated_poisson(rate, low, high):
    return td.Truncated(td.Poisson(rate), low, high)


def censored_normal(loc, scale, low, high):
    return td.Censored(td.Normal(loc, scale), low, high)


def censored_log_prob(x, loc, scale, low, high):
    z = (x - loc) / scale
    return mp.log(mp.ncdf(z) if x == low else mp.ncdf(-z) if x == high else mp.npdf(z) / scale)


def censored_mean(loc, scale, low, high):
    a, b = (low - loc) / scale, (high - loc) / scale
    atoms = sum(x * mass for x, mass in ((low, mp.ncdf(a)), (high, mp.ncdf(-b))) if mass)
    return atoms + loc * normal_between(a, b) + scale * (mp.npdf(a) - mp.npdf(b))


def censored_pareto(alpha, high):
    return td.Censored(td.Pareto(1.0, alpha), high=high)


def censored_pareto_moment(power, alpha, high):
    return 1 + power * (high ** (power - alpha) - 1) / (power - alpha)


def discretized_logistic(loc, scale, low, high):
    return td.Discretized(td.Logistic(loc, scale), low, high)


def logistic_below(k, loc, scale, low, high):
    return 0 if k < low else 1 if k >= high else mp.sigmoid((k + 0.5 - loc) / scale)


def logistic_above(k, loc, scale, low, high):
    return 1 if k < low else 0 if k >= high else mp.sigmoid((loc - k - 0.5) / scale)


def logistic_bin(k, **params):
    if k < params["loc"]:
        return logistic_below(k, **params) - logistic_below(k - 1, **params)
    return logistic_above(k - 1, **params) - logistic_above(k, **params)


def discretized_cauchy(scale):
    return td.Discretized(td.Cauchy(0.0, scale))


def inflated_poisson(rate, logits):
    return td.ZeroInflated(td.Poisson(rate), logits=logits)


def inflated_mass(k, rate, logits):
    return mp.sigmoid(logits) * (k == 0) + mp.sigmoid(-logits) * poisson(k, rate)


def inflated_normal(loc, probs):
    return td.ZeroInflated(td.Normal(loc, 1.0), probs)


def hurdle_poisson(rate, logits):
    return td.Hurdle(td.Poisson(rate), logits=logits)


def hurdle_weight(rate, logits):
    return mp.sigmoid(-logits) / -mp.expm1(-rate)


def hurdle_mass(k, rate, logits):
    return hurdle_weight(rate, logits) * poisson(k, rate) if k else mp.sigmoid(logits)


def first_counts(rate, **_):
    return range(int(2 * rate) + 60)


def count_kl(mass):
    return lambda p, q: mp.fsum(mass(k, **p) * mp.log(mass(k, **p) / mass(k, **q)) for k in first_counts(**p))


def folded_normal(loc, scale):
    return td.Folded(td.Normal(loc, scale))


def folded_mean(loc, scale):
    return 2 * scale * mp.npdf(loc / scale) + loc * mp.erf(loc / scale / mp.sqrt(2))


def folded_cdf(x, loc, scale):
    with mp.workdps(150):
        return normal_between((-x - loc) / scale, (x - loc) / scale) if x > 0 else 0


def rows(names, *table):
    """Each line has the parameters, and may end with a list of the values to evaluate at."""
    return [dict(zip([*names.split(), "at"], line)) for line in table]


EXACT = [
    Exact(
        truncated_bell,
        {
            "log_prob": lambda x, **p: mp.log(bell_density(x, **p)),
            "cdf": lambda x, **p: bell_share(p["low"], x, **p),
            "survival": lambda x, **p: bell_share(x, p["high"], **p),
            "mean": lambda **p: p["loc"] + p["scale"] * bell_moment(lambda z: 1, **p),
            "variance": lambda **p: (
                p["scale"] ** 2 * (1 + bell_moment(lambda z: z, **p) - bell_moment(lambda z: 1, **p) ** 2)
            ),
            "entropy": bell_entropy,
        },
        rows(
            "loc scale low high",
            (0, 1, 6, 7),
            (0, 1, -inf, -40),
            (-300, 1, 0, inf),
            (0.3, 1, 0, 1e-12),
            (0.2, 1e6, -1, 2),
        ),
    ),
    Exact(
        truncated_cauchy,
        {
            "log_prob": lambda x, low, high: -mp.log(mp.pi * (1 + x * x) * cauchy_between(low, high)),
            "cdf": lambda x, low, high: cauchy_between(low, x) / cauchy_between(low, high),
            "survival": lambda x, low, high: cauchy_between(x, high) / cauchy_between(low, high),
            "mean": lambda low, high: (
                mp.log((1 + high**2) / (1 + low**2)) / (2 * mp.pi * cauchy_between(low, high))
            ),
        },
        rows("low high", (1e10, inf), (-inf, 3), (0, 1e15)),
    ),
    Exact(
        truncated_gamma,
        {
            "log_prob": lambda x, concentration, low, high: (
                (concentration - 1) * mp.log(x) - x - mp.log(gamma_between(low, high, concentration))
            ),
            "cdf": lambda x, concentration, low, high: (
                gamma_between(low, x, concentration) / gamma_between(low, high, concentration)
            ),
            "survival": lambda x, concentration, low, high: (
                gamma_between(x, high, concentration) / gamma_between(low, high, concentration)
            ),
            "mean": lambda **p: gamma_moment(1, **p),
            "variance": lambda **p: gamma_moment(2, **p) - gamma_moment(1, **p) ** 2,
        },
        rows("concentration low high", (2.5, 1000, inf), (50.5, 0, 1e-8)),
    ),
    Exact(
        truncated_poisson,
        {
            "cdf": lambda k, rate, low, high: (
                poisson_between(low, k, rate) / poisson_between(low, high, rate)
            ),
            "survival": lambda k, rate, low, high: (
                poisson_between(k + 1, high, rate) / poisson_between(low, high, rate)
            ),
            **summed(
                lambda k, rate, low, high: poisson(k, rate) / poisson_between(low, high, rate),
                lambda rate, low, high: range(int(low), int(min(high, low + 40)) + 1),
            ),
        },
        rows("rate low high", (1e-20, 1, inf, [1, 2, 9]), (2, 300, inf), (1000, 2, 12)),
    ),
    Exact(
        censored_normal,
        {
            "log_prob": censored_log_prob,
            "cdf": lambda x, loc, scale, low, high: 1 if x >= high else mp.ncdf(x, loc, scale),
            "survival": lambda x, loc, scale, low, high: 0 if x >= high else mp.ncdf(-x, -loc, scale),
            "mean": censored_mean,
        },
        rows(
            "loc scale low high",
            (0.25, 1, -200, 300, [-200, -199, 0.5, 299, 300]),
            (-10, 1, 0, inf, [0, 1e-20, 50]),
            (0.5, 2, 1, 1.001, [1, 1.0005, 1.001]),
        ),
    ),
    Exact(
        censored_pareto,
        {
            "log_prob": lambda x, alpha, high: -alpha * mp.log(x) + (mp.log(alpha / x) if x < high else 0),
            "mean": lambda **p: censored_pareto_moment(1, **p),
            "variance": lambda **p: censored_pareto_moment(2, **p) - censored_pareto_moment(1, **p) ** 2,
        },
        rows("alpha high", (1.5, 1e15, [2, 1e14, 1e15]), (0.25, 1e6, [1e6])),
    ),
    Exact(
        discretized_logistic,
        {
            "cdf": logistic_below,
            "survival": logistic_above,
            **summed(
                logistic_bin, lambda loc, scale, low, high: range(int(max(low, -90)), int(min(high, 255)) + 1)
            ),
        },
        rows(
            "loc scale low high",
            (0.25, 1, -inf, inf, [-1e8, -180, 0, 1, 180, 1e8]),
            (100.4, 0.01, 0, 255, [0, 1, 100, 101, 254, 255]),
            (3, 1e9, 0, 255, [0, 1, 100, 255]),
        ),
    ),
    Exact(
        discretized_cauchy,
        {
            "log_prob": lambda k, scale: mp.log(cauchy_between((k - 0.5) / scale, (k + 0.5) / scale)),
            "cdf": lambda k, scale: cauchy_between(-inf, (k + 0.5) / scale),
            "survival": lambda k, scale: cauchy_between((k + 0.5) / scale, inf),
        },
        rows("scale", (1, [-1e25, -1e9, 0, 3, 1e9, 1e25]), (1e-12, [-1, 0, 5])),
    ),
    Exact(
        inflated_poisson,
        {
            "cdf": lambda k, rate, logits: (
                mp.sigmoid(logits) + mp.sigmoid(-logits) * poisson_between(0, k, rate)
            ),
            "survival": lambda k, rate, logits: mp.sigmoid(-logits) * poisson_between(k + 1, inf, rate),
            "kl": count_kl(inflated_mass),
            **summed(inflated_mass, first_counts),
        },
        rows(
            "rate logits",
            (200, -150, [0, 1, 200, 900]),
            (3, 60, [0, 1, 80]),
            (1e-10, 0, [0, 1, 7]),
            (2e-10, 0.01, [0]),
        ),
    ),
    Exact(
        inflated_normal,
        {
            "log_prob": lambda x, loc, probs: mp.log((1 - probs) * mp.npdf(x, loc) if x else probs),
            "cdf": lambda x, loc, probs: (1 - probs) * mp.ncdf(x, loc) + probs * (x >= 0),
            "survival": lambda x, loc, probs: (1 - probs) * mp.ncdf(-x, -loc) + probs * (x < 0),
            "mean": lambda loc, probs: (1 - probs) * loc,
            "variance": lambda loc, probs: (1 - probs) * (1 + probs * loc**2),
        },
        rows(
            "loc probs",
            (30, 1e-25, [-100, -1e-20, 0, 1e-20, 30, 200]),
            (-40, 1 - 2**-22, [-200, -40, -1, 0, 5]),
        ),
    ),
    Exact(
        hurdle_poisson,
        {
            "cdf": lambda k, **p: (
                mp.sigmoid(p["logits"]) + hurdle_weight(**p) * poisson_between(1, k, p["rate"])
            ),
            "survival": lambda k, **p: hurdle_weight(**p) * poisson_between(k + 1, inf, p["rate"]),
            "kl": count_kl(hurdle_mass),
            **summed(hurdle_mass, first_counts),
        },
        rows(
            "rate logits",
            (200, -300, [0, 1, 200, 900]),
            (3, 60, [0, 1, 80]),
            (1e-25, 0, [0, 1, 2, 7]),
            (1e-3, -9, [0, 2]),
        ),
    ),
    Exact(
        folded_normal,
        {
            "log_prob": lambda x, loc, scale: mp.log(mp.npdf(x, loc, scale) + mp.npdf(-x, loc, scale)),
            "cdf": folded_cdf,
            "survival": lambda x, loc, scale: mp.ncdf(-x, loc, scale) + mp.ncdf(-x, -loc, scale),
            "mean": folded_mean,
            "variance": lambda loc, scale: loc**2 + scale**2 - folded_mean(loc, scale) ** 2,
        },
        rows("loc scale", (0.5, 1, [1e-25, 1e-3, 1, 300]), (-40, 1, [1e-10, 1, 40, 500])),
    ),
]
