import mpmath as mp
import torch

import tensordist as td
from tests.cases.composite import joint, normals, weights
from tests.cases.table import Case, Exact, Pair, t


def mixture(name, *components, **options):
    return Case(f"Mixture-{name}", lambda: td.Mixture(weights(), [make() for make in components]), **options)


def other_joint():
    arm = {"kind": td.Categorical(t([1, 3], [2, 1], [1, 1])), "turn": td.Laplace(t(2, 0, -1), 1.0)}
    return td.Joint({"arm": arm, "move": td.StudentT(4.0, normals().loc.flip(0), 1.0)}, shape=(3,))


def one_of():
    choice = td.Categorical(logits=t([0, 1, -1], [0.5, -1, 0], [0, 0, 2]))
    options = {"move": normals(), "use": {"tool": weights(), "force": td.Gamma(t(2, 3, 1), 2.0)}}
    return td.OneOf(choice, options | {"wait": td.Bernoulli(t(0.2, 0.5, 0.9))}, shape=(3,))


def particles():
    return td.Empirical(t([0.5, -1, 0.5, 3], [2, 0, 1, -4], [7, 7, 7, 9]), t([0, 1, -1, 0.5]))


CASES = [
    mixture("heavy", lambda: normals()[:, 0], lambda: td.StudentT(5.0, t(2, -1, 0), 1.5)),
    mixture("bounded", lambda: td.Beta(t(2, 3, 1.5), 2.0), lambda: td.Uniform(0.5, t(2, 1.5, 3))),
    mixture("positive", lambda: td.Gamma(t(2, 1.5, 4), 1.0), lambda: td.LogNormal(t(0, 1, -1), 0.5)),
    mixture("counts", lambda: td.Poisson(t(1, 9, 4)), lambda: td.Geometric(t(0.3, 0.5, 0.1))),
    mixture("classes", lambda: td.Bernoulli(t(0.2, 0.5, 0.9)), lambda: td.Categorical(t([1, 2, 3, 1]))),
    mixture("events", lambda: normals().to_event(1), lambda: td.Logistic(t([1, -1]), 0.5, event_dims=1)),
    mixture("Joint", joint, other_joint),
    Case("Empirical", particles),
    Case("Empirical-unweighted", lambda: td.Empirical(particles().samples + t(0, 0, 0.25, 0))),
    Case("Empirical-many", lambda: td.Empirical(torch.arange(5000.0).double().sin()[None]), extreme=True),
    Case("OneOf", one_of),
    Case(
        "OneOf-enumerable",
        lambda: td.OneOf(weights(), {"a": td.Bernoulli(t(0.2, 0.5, 0.9)), "b": td.Categorical(t([1, 2, 3]))}),
    ),
]


def two(logit, first, second):
    return td.Mixture(td.Categorical(logits=torch.stack([torch.zeros_like(logit), logit])), [first, second])


def normal_and_cauchy(logit, loc, scale):
    return two(logit, td.Normal(loc, scale), td.Cauchy(0.0, torch.ones_like(loc)))


def exponential_and_weibull(logit, rate, power):
    return two(logit, td.Exponential(rate), td.Weibull(1.0, power))


def poisson_and_geometric(logit, rate, probs):
    return two(logit, td.Poisson(rate), td.Geometric(probs))


def table(family, density, cdf, survival, rows):
    """Each function gives the pair of the components' own."""

    def mixed(pair):
        def formula(x, logit, **params):
            first, second = pair(x, **params)
            return (first + mp.exp(logit) * second) / (1 + mp.exp(logit))

        return formula

    formulas = {"cdf": mixed(cdf), "survival": mixed(survival)}
    return Exact(family, formulas | {"log_prob": lambda x, **p: mp.log(mixed(density)(x, **p))}, rows)


def share(holds):
    def formula(x, samples, log_weights):
        kept = sum(mp.exp(w) for sample, w in zip(samples, log_weights) if holds(sample, x))
        return kept / sum(map(mp.exp, log_weights))

    return formula


def moment(samples, log_weights, power, about=0):
    terms = [mp.exp(w) * (x - about) ** power for x, w in zip(samples, log_weights)]
    return sum(terms) / sum(map(mp.exp, log_weights))


EXACT = [
    table(
        normal_and_cauchy,
        lambda x, loc, scale: (mp.npdf(x, loc, scale), 1 / (mp.pi * (1 + x * x))),
        lambda x, loc, scale: (mp.ncdf(mp.mpf(max(min(x, 1e9), -1e9)), loc, scale), mp.atan2(1, -x) / mp.pi),
        lambda x, loc, scale: (mp.ncdf(-mp.mpf(max(min(x, 1e9), -1e9)), -loc, scale), mp.atan2(1, x) / mp.pi),
        [
            {"logit": -60, "loc": 0, "scale": 1, "at": [-1e20, -12, -5, 0, 10.5, 40, 1e15]},
            {"logit": 2, "loc": 1e3, "scale": 10, "at": [-1e8, 0, 900, 1e3, 1e8]},
        ],
    ),
    table(
        exponential_and_weibull,
        lambda x, rate, power: (rate * mp.exp(-rate * x), power * x ** (power - 1) * mp.exp(-(x**power))),
        lambda x, rate, power: (-mp.expm1(-rate * x), -mp.expm1(-(x**power))),
        lambda x, rate, power: (mp.exp(-rate * x), mp.exp(-(x**power))),
        [
            {"logit": -20, "rate": 3, "power": 0.5, "at": [1e-25, 1e-6, 1, 8, 1e3, 1e8]},
            {"logit": 25, "rate": 1e-3, "power": 3, "at": [1e-12, 0.5, 3, 1e6]},
        ],
    ),
    table(
        poisson_and_geometric,
        lambda k, rate, probs: (mp.exp(-rate) * rate**k / mp.factorial(k), probs * (1 - probs) ** k),
        lambda k, rate, probs: (mp.gammainc(k + 1, rate, regularized=True), 1 - (1 - probs) ** (k + 1)),
        lambda k, rate, probs: (mp.gammainc(k + 1, 0, rate, regularized=True), (1 - probs) ** (k + 1)),
        [{"logit": -50, "rate": 200, "probs": 0.125, "at": [0, 30, 200, 350, 2000]}],
    ),
    Exact(
        td.Empirical,
        {
            "log_prob": lambda x, **params: mp.log(share(lambda a, b: a == b)(x, **params)),
            "cdf": share(lambda a, b: a <= b),
            "survival": share(lambda a, b: a > b),
            "mean": lambda **params: moment(**params, power=1),
            "variance": lambda **params: moment(**params, power=2, about=moment(**params, power=1)),
        },
        [
            {"samples": [5, -3, 5, 9, 0], "log_weights": [-400, -900, -401, -60, 0], "at": [-3, 0, 1, 5, 9]},
            {"samples": [1e6, 1e6 + 1, 1e6 + 0.5], "log_weights": [0, 1, 2], "at": [0, 1e6, 1e6 + 0.5]},
        ],
    ),
]

PAIRS = [Pair("Empirical", lambda: (particles(), td.Empirical(particles().samples.flip(-1))))]
