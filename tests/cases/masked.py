import torch

import tensordist as td
from tests.cases.composite import joint, normals
from tests.cases.table import Case, Pair, t

COUNTED = torch.tensor([True, False, True])
WITHOUT = {
    "outside_the_support_scores_minus_infinity": "a row that does not count takes any value",
    "kl": "a row that does not count is no distribution to integrate over",
}


def masked(name, base):
    return Case(f"Masked-{name}", lambda: td.Masked(base(), COUNTED), without=WITHOUT)


def gammas():
    return td.Gamma(t(0.7, 2, 5), t(1, 0.5, 3))


def counted(d):
    return td.Masked(d, COUNTED | True)


CASES = [
    masked("Categorical", lambda: td.Categorical(logits=t([0, 1, -1], [0.5, -1, 2], [0, 0, 1]))),
    masked("Gamma", gammas),
    masked("events", lambda: normals().to_event(1)),
    masked("Joint", joint),
]

PAIRS = [
    Pair("Masked", lambda: (counted(gammas()), counted(gammas().flip(0)))),
    Pair("Masked-left", lambda: (counted(gammas()), gammas().flip(0))),
    Pair("Masked-right", lambda: (gammas(), counted(gammas().flip(0)))),
]
