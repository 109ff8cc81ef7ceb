import math

import mpmath as mp
import torch

import tensordist as td
from tests.cases.table import Case, Exact, Pair, t

INF = math.inf


def logits():
    return t([0, 1, -0.5, 0.25], [2, -1, 0.5, 0], [-3, 0, 1.5, 1])


def probs():
    return t([0.1, 0.2, 0.3, 0.4], [0.65, 0.05, 0.25, 0.05], [0.125, 0.25, 0.5, 0.125])


def mask():
    return t([1, 1, 0, 1], [0, 1, 1, 0], [1, 1, 1, 1]).bool()


def extreme_logits():
    return t([-INF, 0, -INF, 1], [1e4, 9999, 0, -1e30], [-1e9] * 4, [0, -INF, -INF, -INF])


def plain_cases(family):
    name = family.__name__
    return [
        Case(f"{name}-mask-unimix", lambda: family(logits=logits(), mask=mask(), unimix=t(0.01, 0.2, 0.5))),
        Case(f"{name}-logits", lambda: family(logits=logits())),
        Case(f"{name}-probs", lambda: family(probs())),
        Case(f"{name}-extreme", lambda: family(logits=extreme_logits()), extreme=True),
    ]


OWN_BINS = {"float32": "default bins are rounded to each dtype, so the float64 law has its atoms elsewhere"}

CASES = [
    *plain_cases(td.Categorical),
    Case("Categorical-zeros", lambda: td.Categorical(t([0, 2, 1e-20], [1e-30, 0, 3e-30])), extreme=True),
    *plain_cases(td.OneHotCategorical),
    *plain_cases(td.OneHotCategoricalStraightThrough)[::3],
    Case("EpsilonGreedy", lambda: td.EpsilonGreedy(logits(), t(0.1, 0.5, 0.9), mask=mask())),
    Case(
        "EpsilonGreedy-extreme", lambda: td.EpsilonGreedy(extreme_logits(), t(0, 1e-20, 0.3, 1)), extreme=True
    ),
    Case("MultiCategorical", lambda: td.MultiCategorical(torch.cat([logits(), probs()], -1), [3, 1, 4])),
    Case("MultiCategorical-mask", lambda: td.MultiCategorical(logits(), [2, 2], mask=mask(), unimix=0.1)),
    Case("Multinomial", lambda: td.Multinomial(7, logits=logits())),
    Case("Multinomial-many", lambda: td.Multinomial(120, probs()[:, :3])),
    Case("Multinomial-extreme", lambda: td.Multinomial(300, logits=extreme_logits()[:2]), extreme=True),
    Case("TwoHot", lambda: td.TwoHot(logits(), low=-2, high=3), without=OWN_BINS),
    Case(
        "TwoHot-bins",
        lambda: td.TwoHot(logits(), 4 * probs().cumsum(-1) - 1),
        without={"kl": "between bins, log_prob is a loss and not the log of a mass"},
    ),
    Case("TwoHot-extreme", lambda: td.TwoHot(extreme_logits()), extreme=True, without=OWN_BINS),
    Case("RelaxedOneHotCategorical", lambda: td.RelaxedOneHotCategorical(t(0.7, 1, 3), logits=logits())),
    Case("RelaxedOneHotCategorical-shared", lambda: td.RelaxedOneHotCategorical(1.5, probs())),
    Case("ExpRelaxedCategorical", lambda: td.ExpRelaxedCategorical(t(0.1, 1, 3), logits=logits())),
    Case("ExpRelaxedCategorical-shared", lambda: td.ExpRelaxedCategorical(0.5, probs())),
]


def masses(logits):
    weights = [mp.exp(logit - max(logits)) for logit in logits]
    return [weight / sum(weights) for weight in weights]


def index_moment(logits, power, about=0):
    return sum(mass * (k - about) ** power for k, mass in enumerate(masses(logits)))


def index_kl(p, q):
    pairs = zip(masses(p["logits"]), masses(q["logits"]), strict=True)
    return sum(a * (mp.log(a) - mp.log(b)) for a, b in pairs if a)


def concrete_log_density(x, temperature, logits):
    terms = [mass * value**-temperature for mass, value in zip(masses(logits), x, strict=True)]
    scale = mp.factorial(len(x) - 1) * temperature ** (len(x) - 1)
    return mp.log(scale * mp.fprod(term / sum(terms) / value for term, value in zip(terms, x, strict=True)))


EXACT = [
    Exact(
        td.Categorical,
        {
            "log_prob": lambda x, logits: mp.log(masses(logits)[int(x)]),
            "cdf": lambda x, logits: mp.fsum(masses(logits)[: int(x) + 1]),
            "survival": lambda x, logits: mp.fsum(masses(logits)[int(x) + 1 :]),
            "entropy": lambda logits: -sum(mass * mp.log(mass) for mass in masses(logits) if mass),
            "mean": lambda logits: index_moment(logits, 1),
            "variance": lambda logits: index_moment(logits, 2, index_moment(logits, 1)),
            "kl": index_kl,
        },
        [
            {"logits": row, "at": [0, 1, 2, 3]}
            for row in (
                [0, 1, 2, 3],
                [0.01, 1, 2.02, 3],
                [-900, -40, 0, -25],
                [1e4, 9999, 0, 9950],
                [-1e9, -1e9, -1e9, -1e9],
                [-INF, 3, -INF, 2],
                [0, 0, 0, -800],
            )
        ],
    ),
    Exact(
        td.RelaxedOneHotCategorical,
        {"log_prob": concrete_log_density},
        [
            {"temperature": temperature, "logits": row, "at": [[0.5, 0.25, 0.25], [1, 1e-30, 1e-17]]}
            for temperature, row in [(1e-3, [0, 1, 2]), (0.5, [1e4, 9990, 9800]), (200, [0, -3, 0])]
        ],
    ),
]

PAIRS = [
    Pair(
        "OneHotCategorical-straight-through",
        lambda: (td.OneHotCategoricalStraightThrough(logits=logits()), td.OneHotCategorical(probs()[0])),
    ),
    Pair(
        "TwoHot-more-bins",
        lambda: (td.TwoHot(logits()[:, :2], t(1, 3)), td.TwoHot(logits(), t(0, 1, 2, 3))),
    ),
]
