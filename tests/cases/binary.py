import math

import mpmath as mp

import tensordist as td
from tests.cases.table import Case, Exact, t

CASES = [
    Case("Bernoulli", lambda: td.Bernoulli(t(0.1, 0.45, 0.8))),
    Case("Bernoulli-logits", lambda: td.Bernoulli(logits=t(-2, 0.3, 4))),
    Case("Bernoulli-certain", lambda: td.Bernoulli(t(0, 1e-20, 1)), extreme=True),
    Case("Bernoulli-infinite", lambda: td.Bernoulli(logits=t(-math.inf, 200, math.inf)), extreme=True),
    Case("SoftBernoulli", lambda: td.SoftBernoulli(logits=t(-2, 0.3, 1.5))),
    Case("ContinuousBernoulli", lambda: td.ContinuousBernoulli(t(0.1, 0.45, 0.8))),
    Case("ContinuousBernoulli-logits", lambda: td.ContinuousBernoulli(logits=t(-6, 0.3, 2))),
    Case(
        "ContinuousBernoulli-extreme",
        lambda: td.ContinuousBernoulli(logits=t(-1e9, 0, 1e-7, 300)),
        extreme=True,
    ),
    Case("RelaxedBernoulli", lambda: td.RelaxedBernoulli(t(0.9, 1.5, 4), t(0.2, 0.45, 0.8))),
    Case(
        "RelaxedBernoulli-extreme",
        lambda: td.RelaxedBernoulli(t(0.05, 1e3), logits=t(-1, 30)),
        extreme=True,
        without=dict.fromkeys(["entropy", "gradients"], "a seventh of the mass is within one float of 1"),
    ),
    Case("LogitRelaxedBernoulli", lambda: td.LogitRelaxedBernoulli(t(0.2, 1, 4), logits=t(-2, 0.3, 1.5))),
    Case(
        "LogitRelaxedBernoulli-extreme",
        lambda: td.LogitRelaxedBernoulli(t(1e-6, 1e6), t(0, 0.5)),
        extreme=True,
    ),
]


def chances(probs=None, logits=None):
    """Of success and of failure."""
    return (probs, 1 - probs) if logits is None else (sigmoid(logits), sigmoid(-logits))


def sigmoid(x):
    return 1 / (1 + mp.exp(-x))


def bernoulli_kl(p, q):
    return sum(a * mp.log(a / b) for a, b in zip(chances(**p), chances(**q), strict=True))


def continuous_log_prob(x, logits):
    return logits * x + mp.log(logits / mp.expm1(logits))


def continuous_mean(logits):
    return -1 / mp.expm1(-logits) - 1 / logits


def continuous_kl(p, q):
    mean = continuous_mean(**p)
    return continuous_log_prob(mean, **p) - continuous_log_prob(mean, **q)


def logit(x):
    return mp.log(x / (1 - x))


def logit_log_prob(y, temperature, logits):
    z = temperature * y - logits
    return mp.log(temperature) - 2 * mp.log(2 * mp.cosh(z / 2))


def expectation(function, temperature, logits):
    """Of a function of the relaxed logit. Scaled by a first estimate, since mpmath's error is absolute."""

    def integrand(noise):
        return function((noise + logits) / temperature) / (2 * mp.cosh(noise / 2)) ** 2

    with mp.workdps(13):
        marks = {centre + side * width for centre in (0, -logits) for side in (-1, 1) for width in (0, 5, 45)}
        scale = max(abs(integrand(mark)) for mark in marks)
        return scale * mp.quad(lambda noise: integrand(noise) / scale, sorted(marks))


def relaxed_variance(temperature, logits):
    mean = expectation(sigmoid, temperature, -abs(logits))
    return expectation(lambda y: (sigmoid(y) - mean) ** 2, temperature, -abs(logits))


EXACT = [
    Exact(
        td.Bernoulli,
        {
            "log_prob": lambda x, **form: mp.log(chances(**form)[1 - int(x)]),
            "cdf": lambda x, **form: chances(**form)[1] if x < 1 else mp.mpf(1),
            "survival": lambda x, **form: chances(**form)[0] if x < 1 else mp.mpf(0),
            "variance": lambda **form: mp.fprod(chances(**form)),
            "entropy": lambda **form: -sum(p * mp.log(p) for p in chances(**form)),
            "kl": bernoulli_kl,
        },
        [
            {**form, "at": [0, 1]}
            for form in (
                {"probs": 1e-30},
                {"logits": 120},
                {"logits": -2},
                {"logits": -2.001},
                {"probs": 0.9999},
            )
        ],
    ),
    Exact(
        td.ContinuousBernoulli,
        {
            "log_prob": continuous_log_prob,
            "cdf": lambda x, logits: mp.expm1(logits * x) / mp.expm1(logits),
            "survival": lambda x, logits: mp.expm1(logits * (x - 1)) / mp.expm1(-logits),
            "mean": continuous_mean,
            "variance": lambda logits: 1 / logits**2 - 1 / (2 * mp.sinh(logits / 2)) ** 2,
            "entropy": lambda logits: -continuous_log_prob(continuous_mean(logits), logits),
            "kl": continuous_kl,
        },
        [
            {"logits": logits}
            for logits in (-1e9, -90, -0.49, -0.101, -1e-8, 0.0019, 0.0021, 0.099, 0.51, 20, 1e4)
        ],
    ),
    Exact(
        td.LogitRelaxedBernoulli,
        {
            "log_prob": logit_log_prob,
            "cdf": lambda y, temperature, logits: sigmoid(temperature * y - logits),
            "survival": lambda y, temperature, logits: sigmoid(logits - temperature * y),
        },
        [{"temperature": 1e-6, "logits": 3}, {"temperature": 50, "logits": -40, "at": [-100, -0.8, 100]}],
    ),
    Exact(
        td.RelaxedBernoulli,
        {
            "log_prob": lambda x, **params: logit_log_prob(logit(x), **params) - mp.log(x * (1 - x)),
            "cdf": lambda x, temperature, logits: sigmoid(temperature * logit(x) - logits),
            "survival": lambda x, temperature, logits: sigmoid(logits - temperature * logit(x)),
            "mean": lambda **params: expectation(sigmoid, **params),
            "variance": relaxed_variance,
            "entropy": lambda temperature, logits: (
                2 - mp.log(temperature) + expectation(lambda y: logit_log_prob(y, 1, 0), temperature, logits)
            ),
            "kl": lambda p, q: expectation(lambda y: logit_log_prob(y, **p) - logit_log_prob(y, **q), **p),
        },
        [
            {"temperature": 0.01, "logits": 2, "at": [1e-30, 0.5, 1 - 2**-20]},
            {"temperature": 1, "logits": -30},
            {"temperature": 40, "logits": 3},
        ],
    ),
]
