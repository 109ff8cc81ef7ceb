"""The wrappers of one scalar base, each over continuous, discrete, bounded and heavy-tailed ones."""

from dataclasses import replace
from math import inf

import tensordist as td
from tests.cases.table import Case, Pair, t

SUMMED = dict.fromkeys(
    [
        "jit_trace",
        "fake_tensors",
        "a_traced_module_passes_the_check_of_its_graph",
        "the_answers_of_the_cpu_with_no_wait",
        "a_single_row_with_no_wait",
    ],
    "how many terms its entropy and KL have depends on the values of its bounds",
)


class Bell(td.Normal):
    """A user's subclass, which `Truncated` must treat as any other base."""


def normal():
    return td.Normal(t(0.5, -1), t(1, 2))


def negative_binomial():
    return td.NegativeBinomial(t(3, 0.7), logits=t(0.2, 1))


CASES = [
    Case("Truncated-Normal", lambda: td.Truncated(normal(), t(6, -inf), t(7, 0))),
    Case("Truncated-Logistic", lambda: td.Truncated(td.Logistic(t(0, 1), t(1, 0.5)), t(-1, 4), t(2, inf))),
    Case("Truncated-Poisson", lambda: td.Truncated(td.Poisson(t(0.5, 6)), 1, 8), without=SUMMED),
    Case(
        "Censored-Weibull",
        lambda: td.Censored(td.Weibull(t(1, 2), t(1.5, 0.8)), high=t(1.25, inf)),
        without={"kl": "with other bounds, log_prob would set a mass against a density"},
    ),
    Case("Censored-Geometric", lambda: td.Censored(td.Geometric(t(0.3, 0.1)), t(1, 0), 6), without=SUMMED),
    Case(
        "Discretized-Logistic", lambda: td.Discretized(td.Logistic(t(0.3, 5), t(1, 2)), 0, 7), without=SUMMED
    ),
    Case("ZeroInflated-NegativeBinomial", lambda: td.ZeroInflated(negative_binomial(), logits=t(-1, 0.5))),
    Case("ZeroInflated-Normal", lambda: td.ZeroInflated(normal(), probs=t(0.3, 0.6))),
    Case("Hurdle-Poisson", lambda: td.Hurdle(td.Poisson(t(0.2, 5)), probs=t(0.1, 0.5))),
    Case("Hurdle-LogNormal", lambda: td.Hurdle(td.LogNormal(t(0, 1), 0.8), logits=t(-1, 1))),
    Case("Folded-Normal", lambda: td.Folded(normal()[1:])),
    Case("Folded-Discretized", lambda: td.Folded(td.Discretized(normal(), -3, 2)), without=SUMMED),
]
# Poles, ends, atoms and heavy tails in the base.
_EXTREME = [
    Case("Truncated-Kumaraswamy", lambda: td.Truncated(td.Kumaraswamy(t(0.7), 2.0), high=0.6)),
    Case("Truncated-Cauchy", lambda: td.Truncated(td.Cauchy(t(0), 1.0), low=0.0)),
    Case("Truncated-far", lambda: td.Truncated(Bell(0.0, t(1, 1e4)), t(300, -1), t(inf, 1))),
    Case("Censored-Uniform", lambda: td.Censored(td.Uniform(0.0, t(1)), 0.25, 2.0)),
    Case("Censored-Cauchy", lambda: td.Censored(td.Cauchy(t(3), 1.0), -2.0, 40.0)),
    Case("Discretized-Normal", lambda: td.Discretized(normal())),
    Case("Discretized-Uniform", lambda: td.Discretized(td.Uniform(t(-0.25, 1), t(3, 5.75)))),
    Case("Discretized-Cauchy", lambda: td.Discretized(td.Cauchy(t(0, 3), 1.0), t(-4, 0), 20)),
    Case("ZeroInflated-Kumaraswamy", lambda: td.ZeroInflated(td.Kumaraswamy(t(0.7, 3), 2.0), probs=0.2)),
    Case("ZeroInflated-Pareto", lambda: td.ZeroInflated(td.Pareto(t(1, 2), t(0.8, 5)), logits=0.0)),
    Case("Hurdle-Categorical", lambda: td.Hurdle(td.Categorical(t([0.5, 0.1, 0.4], [0.1, 0.6, 0.3])), 0.25)),
    Case("Hurdle-Censored", lambda: td.Hurdle(td.Censored(normal()[:1], 0.0), probs=0.3)),
    Case("Folded-Uniform", lambda: td.Folded(td.Uniform(t(-1), 3.0))),
    Case("Folded-Cauchy", lambda: td.Folded(td.Cauchy(t(0), 1.0))),
]
CASES += [replace(case, extreme=True) for case in _EXTREME]

PAIRS = [
    Pair(
        "Truncated-kink",
        lambda: tuple(td.Truncated(td.Laplace(x, 1.0), -1.0, x + 2) for x in (t(0.25), t(1.1, -1))),
    ),
    Pair(
        "Truncated-counts",
        lambda: (td.Truncated(td.Poisson(t(2, 9)), 1), td.Truncated(td.Geometric(t(0.2)), 1)),
        is_summed=True,
    ),
    Pair("Censored", lambda: tuple(td.Censored(d, -0.5, 1.0) for d in (normal(), normal().flip(0)))),
    Pair(
        "Hurdle-ZeroInflated",
        lambda: (td.Hurdle(td.Poisson(t(1, 4)), 0.3), td.ZeroInflated(td.Poisson(t(2)), 0.1)),
    ),
]
