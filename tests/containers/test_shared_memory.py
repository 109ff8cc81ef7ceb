"""A write changes its own rows of its own leaves, whatever memory they shared before."""

import math

import pytest
import torch
from torch.utils._pytree import tree_map

import tensordist as td

ROW = {"x": 9.0, "name": "Z", "task": "run"}


def named():
    return td.TensorDict({"x": torch.arange(3.0), "name": ["a", "b", "c"], "task": "walk"}, (3,))


def contents(c):
    return {key: leaf.tolist() for key, leaf in c.items()}


COPIES = {
    "apply": lambda c: c.apply(torch.zeros_like),
    "tree_map": lambda c: tree_map(torch.clone, c),
    "to": lambda c: c.to(copy=True),
    "device": lambda c: c.to("meta"),
    "arithmetic": lambda c: c + 1,
}
ALIASES = {
    "cpu": lambda c: c.cpu(),
    "float": lambda c: c.float(),
    "detach": lambda c: c.detach(),
    "select": lambda c: c.select(*c.keys()),
    "exclude": lambda c: c.exclude(),
}


@pytest.mark.parametrize("name", COPIES)
def test_a_copy_has_its_own_objects(name):
    c = named()
    copy = COPIES[name](c)
    copy[0] = ROW
    assert contents(c) == contents(named())
    assert (copy["name"].tolist(), copy["task"].tolist()) == (["Z", "b", "c"], ["run", "walk", "walk"])


@pytest.mark.parametrize("name", ALIASES)
def test_an_alias_writes_every_leaf_of_its_parent(name):
    c, want = named(), named()
    c["once"] = want["once"] = torch.zeros(()).expand(3)
    ALIASES[name](c)[1][...] = want[1] = ROW | {"once": 1.0}
    assert contents(c) == contents(want)


@pytest.mark.parametrize("view", [lambda d: d.params, lambda d: d.to_event(0)])
def test_views_of_a_distribution_write_a_broadcast_parameter(view):
    d = td.Normal(torch.zeros(2, 2), 1.0)
    view(d)[0][1] = view(td.Normal(1.0, 2.0))
    assert (d.loc.tolist(), d.scale.tolist()) == ([[0, 1], [0, 0]], [[1, 2], [1, 1]])


def test_views_that_were_taken_together_each_reach_the_parent():
    c = td.TensorDict({"d": td.TanhNormal(torch.zeros(3), 1.0), "task": "walk"}, (3,))
    for i, row in enumerate(c):
        row[...] = {"d": td.TanhNormal(float(i), i + 2.0, high=i + 5.0), "task": str(i)}
    d = c["d"]
    assert [x.tolist() for x in (d.loc, d.scale, d.high)] == [[0, 1, 2], [2, 3, 4], [5, 6, 7]]
    assert c["task"].tolist() == ["0", "1", "2"]


def test_an_expanded_template_is_filled_through_views():
    source = named()
    c, want = source.expand(2, 3), source.repeat(2, 1)
    for i, row in enumerate(c):
        row[i] = want[i, i] = ROW
    assert contents(c) == contents(want)
    assert contents(source) == contents(named())

    blank = td.TensorDict(x=math.nan).expand(3)
    blank[0][...] = 1.0
    assert blank["x"].isnan().tolist() == [False, True, True]


def test_a_write_spares_the_siblings_of_a_freed_parent():
    first, second = td.Normal(torch.zeros(2, 3), torch.ones(3)).unbind()
    first[0] = td.Normal(5.0, 7.0)
    assert (first.scale.tolist(), second.scale.tolist()) == ([7, 1, 1], [1, 1, 1])


def test_a_leaf_that_was_put_into_a_view_stays():
    c = td.TensorDict(x=torch.zeros(()).expand(2, 2), shape=(2, 2))
    c[0, 0] = 1.0
    for _ in range(20):  # Often enough for the memory that `c` had to be used again.
        view = c[1]
        view["x"] = torch.full((2,), 5.0)
        view[0] = 2.0
        assert (view["x"].tolist(), c["x"][1].tolist()) == ([2, 5], [0, 0])


@pytest.mark.parametrize(
    ("make", "read"),
    [
        (lambda x: x, lambda leaf: leaf),
        (lambda x: td.TensorDict(x=x, shape=x.shape), lambda leaf: leaf["x"]),
        (lambda x: td.Normal(x, 1.0), lambda leaf: leaf.loc),
        (lambda x: td.NonTensorData.from_list([[x.tolist()]])[0, 0], lambda leaf: leaf),
    ],
    ids=["tensor", "dict", "distribution", "objects"],
)
def test_one_leaf_under_two_keys(make, read):
    leaf = make(torch.zeros(2))
    c = td.TensorDict(a=leaf, b=leaf, shape=(2,))
    c[0] = td.TensorDict(a=make(torch.tensor(1.0)), b=make(torch.tensor(2.0)))
    assert (read(c["a"]).tolist(), read(c["b"]).tolist()) == ([1, 0], [2, 0])


def test_one_leaf_under_two_keys_through_a_view():
    both = torch.ones(2, 2)
    d = td.Beta(both, both)
    d[0][1] = td.Beta(2.0, 3.0)
    assert (d.concentration1.tolist(), d.concentration0.tolist()) == ([[1, 2], [1, 1]], [[1, 3], [1, 1]])

    c = td.TensorDict(prior=d, posterior=d, shape=(2, 2))
    row = {"prior": td.Beta(4.0, 4.0), "posterior": td.Beta(5.0, 5.0)}
    with pytest.raises(ValueError, match=r"'posterior'.*two keys"):
        c[0][0] = row
    assert d.concentration1[0, 0] == 1
    copy = c.clone()
    copy[0, 0] = row
    assert (copy["prior"].concentration1[0, 0], copy["posterior"].concentration1[0, 0]) == (4, 5)


def test_a_write_stays_in_shared_memory():
    d = td.Normal(torch.zeros(3), 1.0).share_memory_()
    d[0] = td.Normal(1.0, 2.0)
    assert d.scale.is_shared()
