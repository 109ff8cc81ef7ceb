"""Crossing a test with the table."""

import pytest
from torch import Tensor
from torch.utils import _pytree

from tensordist.testing._subject import answer


def each(cases):
    """Run a test for every case that does not say why it is exempt."""

    def cross(test):
        name = test.__name__.removeprefix("test_")
        return pytest.mark.parametrize("case", [c for c in cases if name not in c.without], ids=str)(test)

    return cross


def tensors_of(tree):
    return [leaf for leaf in _pytree.tree_leaves(tree) if isinstance(leaf, Tensor)]


def has(d, name, *arguments):
    return answer(d, name, *arguments) is not None
