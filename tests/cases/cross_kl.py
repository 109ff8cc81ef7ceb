"""Operands whose supports nest, which crossing the ordinary cases seldom gives."""

import tensordist as td
from tests.cases.table import Pair, t


def within_unit_interval():
    return td.Uniform(t(0, 0.25, 0.5), t(1, 0.3, 1))


PAIRS = [
    Pair("Uniform-Beta", lambda: (within_unit_interval(), td.Beta(t(0.5, 20, 3), t(2, 50, 0.7)))),
    Pair("Uniform-Pareto", lambda: (td.Uniform(t(1, 3), t(2, 3.1)), td.Pareto(1.0, t(0.5, 4)))),
    Pair("Beta-Uniform", lambda: (td.Beta(t(2, 3), 4.0), td.Uniform(t(-1, 0), t(1, 0.9)))),
    Pair("Pareto-Normal", lambda: (td.Pareto(1.0, t(0.5, 1.5, 4)), td.Normal(t(0, 1, 2), 2.0))),
    Pair("Chi2-Exponential", lambda: (td.Chi2(t(1, 5)), td.Exponential(t(1, 0.2)))),
    Pair("Exponential-Chi2", lambda: (td.Exponential(t(1, 0.2)), td.Chi2(t(1, 5)))),
]
