"""The kinds of row in the table."""

from collections.abc import Callable
from dataclasses import dataclass, field

import torch


def t(*values):
    """A float64 tensor: `t(1, 2, 3)` is a vector, and `t([1, 2], [3, 4])` a matrix."""
    return torch.tensor(values, dtype=torch.float64)


@dataclass
class Case:
    """A distribution in float64, best with three rows that differ. Its name starts with that of its family.

    An extreme case is past the reach of SciPy, torch and half precision, and meets only the laws of the kit.
    `without` maps a law of the kit, or the name of a test without its `test_`, to the reason why it does not
    apply. The reason is a fact about the mathematics or the peer, never a failure of ours.
    """

    name: str
    build: Callable
    extreme: bool = False
    without: dict = field(default_factory=dict)

    def __str__(self):
        return self.name


@dataclass
class Exact:
    """Rows of parameters, each a dict of numbers or lists, against formulas in mpmath at 60 digits.

    `formulas` maps a method to a function of the value, if the method takes one, and the parameters by name.
    `cdf` and `survival` check their logs and `icdf` too, and `kl` takes two dicts of parameters and is checked
    between neighbouring rows. A row's key "at" lists its values; by default they are quantiles far into both
    tails. Parameters and values are rounded to float32 first.
    """

    family: type
    formulas: dict
    rows: list

    def __str__(self):
        return self.family.__name__


@dataclass
class Pair:
    """A function that builds two operands of a KL, beyond those that crossing the ordinary cases gives."""

    name: str
    build: Callable
    is_summed: bool = False  # Over as many counts as the parameters call for.

    def __str__(self):
        return self.name
