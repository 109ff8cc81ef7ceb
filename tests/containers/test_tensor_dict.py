import copy
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from torch.utils import _pytree

import tensordist as td
from tests.containers.kinds import KINDS, assert_same, nested


def batch():
    return td.TensorDict({"a": torch.arange(6.0).view(3, 2), "n": {"b": torch.arange(3)}}, shape=(3,))


def test_entries_become_leaves():
    c = td.TensorDict({("x", "y"): [1, 2], "z": np.ones((2, 3))}, batch_size=[2], w=[[0.5], [1.5]])
    assert c.shape == torch.Size([2])
    assert c["x"]["y"].tolist() == [1, 2]
    assert (c["z"].dtype, c["w"].shape) == (torch.float64, (2, 1))
    assert td.TensorDict(a=1.5).shape == ()
    assert bool(td.TensorDict({}, (0,)))


def test_keys_are_looked_up_and_rows_are_counted():
    c = batch()
    assert (len(c), c.numel(), c.dim(), c.size(-1)) == (3, 3, 1, 3)
    assert ("n", "b") in c
    assert "b" not in c
    assert [row["n", "b"].item() for row in c] == [0, 1, 2]
    assert c.get("missing", 7) == 7
    assert c.pop(("n", "b")).tolist() == [0, 1, 2]
    del c["n"]
    assert list(c.keys()) == ["a"]


def test_key_operations_keep_shape_device_and_class():
    class Mine(td.TensorDict):
        pass

    c = Mine(batch(), device="cpu")
    results = {
        c.select(("n", "b")): ["n.b"],
        c.exclude("n"): ["a"],
        c.rename({"a": "n", "n": "a"}): ["n", "a.b"],
        c.flatten_keys().unflatten_keys(): ["a", "n.b"],
        c.like({"q": torch.zeros(3)}): ["q"],
    }
    for result, keys in results.items():
        assert (type(result), result.shape, result.device) == (Mine, (3,), torch.device("cpu"))
        assert list(result.flatten_keys().keys()) == keys
    assert c.to_dict()["n"]["b"] is c["n", "b"]


def test_stacking_matches_by_key():
    first, second = td.TensorDict(a=1, b=2), td.TensorDict(b=20, a=10)
    assert td.stack([first, second])["a"].tolist() == [1, 10]


@pytest.mark.parametrize(
    ("action", "error", "message"),
    [
        (
            lambda c: td.TensorDict({"n": {"b": torch.zeros(2)}}, (3,)),
            ValueError,
            r"\('n', 'b'\).*\(3,\).*\(2,\)",
        ),
        (
            lambda c: td.TensorDict({"a": torch.zeros(1, device="meta")}, (1,), "cpu"),
            ValueError,
            "'a'.*cpu.*meta",
        ),
        (lambda c: c["n", "c"], KeyError, r"\('n', 'c'\) is missing"),
        (lambda c: c.select("c"), KeyError, "'c' is missing"),
        (lambda c: c.exclude("c"), KeyError, "'c' is missing"),
        (lambda c: c.rename({"a": "n"}), KeyError, "'n' is given twice"),
        (lambda c: c.update({"n.b": c["a"]}).flatten_keys(), KeyError, "'n.b' is given twice"),
        (lambda c: c[0, 0], IndexError, "too many indices"),
        (lambda c: torch.stack([c, c.exclude(("n", "b"))]), ValueError, r"\('n', 'b'\) is missing"),
        (
            lambda c: torch.stack([c, c.like({**c.to_dict(), "a": torch.zeros(3, 5)})]),
            ValueError,
            "'a'.*event",
        ),
        (
            lambda c: torch.cat([c, c.like({**c.to_dict(), "a": td.Normal(c["a"], 1)})]),
            ValueError,
            "'a'.*Normal",
        ),
        (lambda c: torch.stack([c, td.Normal(torch.zeros(3), 1)]), ValueError, "TensorDict with a Normal"),
        (lambda c: c.apply(torch.sum), ValueError, "'a'.*batch shape"),
        (lambda c: c + c.exclude("a"), ValueError, "'a' is missing"),
        (lambda c: c.update(d=td.Normal(c["a"], 1)) * 2, TypeError, "'d'.*no arithmetic"),
    ],
)
def test_errors_name_the_key(action, error, message):
    with pytest.raises(error, match=message):
        action(batch())


@pytest.mark.parametrize(
    "late_entry", [{"b": torch.zeros(4)}, {"b": 0.5}, {"c": 1}, {}, {"b": "text"}, torch.zeros(())], ids=str
)
def test_a_failed_write_changes_nothing(late_entry):
    c = batch()
    with pytest.raises((ValueError, TypeError), match="'n'"):
        c[1] = {"a": torch.ones(2), "n": late_entry}
    assert_same(c, batch())


def test_a_failed_update_changes_nothing():
    c = batch()
    with pytest.raises(ValueError, match="'z'"):
        c.update({"a": torch.ones(3), "z": torch.ones(4)})
    assert_same(c, batch())


def test_writing_a_row_of_a_broadcast_leaf_changes_that_row_only():
    source = torch.zeros(2)
    c = td.TensorDict({"a": source}).expand(3)
    c[1] = 5
    assert c["a"].tolist() == [[0, 0], [5, 5], [0, 0]]
    assert source.tolist() == [0, 0]


def test_a_write_may_read_the_rows_that_it_changes():
    c = batch()
    c[1:] = c[:-1]
    assert c["n", "b"].tolist() == [0, 0, 1]


def test_a_floating_cast_leaves_integers_alone():
    for cast in (batch().half(), batch().to(torch.float16), batch().to("cpu", torch.float16)):
        assert (cast["a"].dtype, cast["n", "b"].dtype) == (torch.float16, torch.int64)
    assert batch().to("meta")["n", "b"].is_meta
    assert batch().requires_grad_()["a"].requires_grad
    assert not batch().requires_grad_().detach()["a"].requires_grad
    assert batch().share_memory_()["n", "b"].is_shared()


@pytest.mark.parametrize(
    "formula",
    [
        lambda x: 2 * x + x - 1,
        lambda x: 1 / (x + 1) ** 2,
        lambda x: abs(-x).sqrt().clamp(0.5, 2).log(),
        lambda x: torch.add(x, x, alpha=3).div(2).pow(2).sub(1).mul(x),
        lambda x: (x / 2).long(),
    ],
)
def test_arithmetic_is_leafwise(formula):
    c = batch()
    for key in ("a", ("n", "b")):
        torch.testing.assert_close(formula(c)[key], formula(c[key]))


def test_a_tensor_operand_meets_the_batch_dimensions():
    assert (batch() * torch.tensor([0, 1, 0]))["a"].tolist() == [[0, 0], [2, 3], [0, 0]]


def test_apply_matches_by_key_and_tree_map_follows_the_shape():
    c = batch()
    reordered = td.TensorDict({"n": c["n"], "a": c["a"]}, (3,))
    assert_same(c.apply(torch.add, reordered), c * 2)
    seen = []
    c.named_apply(lambda key, leaf: seen.append(key) or leaf)
    assert seen == ["a", ("n", "b")]
    assert_same(td.TensorContainer._tree_map(lambda leaf: leaf[:2], c), c[:2])
    assert_same(_pytree.tree_map(lambda leaf: leaf[None], c), c[None])


def test_unsafe_construction_is_for_this_thread_only():
    def build():
        return td.TensorDict({"a": torch.zeros(2)}, (3,))

    with td.TensorContainer.unsafe_construction(), ThreadPoolExecutor(1) as other_thread:
        assert build().shape == (3,)
        assert isinstance(other_thread.submit(build).exception(), ValueError)
    with pytest.raises(ValueError, match="'a'"):
        build()


@pytest.mark.parametrize("kind", [kind for kind in KINDS if kind.__name__ not in ("objects", "nested")])
def test_copies(kind):
    c = kind(torch.arange(3))
    for duplicate in (pickle.loads(pickle.dumps(c)), copy.deepcopy(c), c.clone()):
        assert_same(duplicate, c)
        duplicate[0] = duplicate[1]
        assert_same(c, kind(torch.arange(3)))
    assert all(a is b for a, b in zip(_pytree.tree_leaves(copy.copy(c)), _pytree.tree_leaves(c), strict=True))


def test_repr_shows_the_tree():
    text = repr(nested(torch.arange(3)))
    assert "obs: Tensor(shape=(3, 2), dtype=torch.float32)" in text
    assert "task='walk'" in text
    assert "event_dims=1" in text


def test_nested_lists_are_stacked():
    weight = torch.tensor(1.0, requires_grad=True)
    c = td.TensorDict({"w": [[weight], [weight]], "d": [[td.Normal(0.0, 1.0)] * 3] * 2}, (2,))
    assert torch.autograd.grad(c["w"].sum(), weight)[0] == 2
    assert (type(c["d"]), c["d"].shape) == (td.Normal, (2, 3))


def test_times_stay_times():
    times = np.array(["2020-01-01", "2021-01-01"], dtype="datetime64[ns]")
    assert isinstance(td.TensorDict({"t": times}, (2,))[1]["t"], np.datetime64)


def test_a_batched_torch_distribution_is_refused():
    with pytest.raises(TypeError, match=r"'policy'.*from_torch"):
        td.TensorDict({"policy": torch.distributions.Normal(torch.zeros(3), 1.0)}, (3,))


@pytest.mark.parametrize(
    "write",
    [
        lambda c: c.__setitem__(0, {"pixel": 300}),
        lambda c: c.__setitem__(slice(None), {"pixel": [1, 300]}),
        lambda c: torch.where(torch.tensor([True, False]), c, 0.5),
    ],
)
def test_a_number_that_a_leaf_cannot_hold_is_refused(write):
    c = td.TensorDict({"pixel": torch.zeros(2, dtype=torch.uint8)}, (2,))
    with pytest.raises(ValueError, match="'pixel'"):
        write(c)
    assert not c["pixel"].any()


def test_a_row_is_written_with_tuple_keys_and_wide_unsigned_leaves():
    c = td.TensorDict({"camera": {"depth": torch.zeros(3, dtype=torch.uint16), "id": [0, 0, 0]}}, (3,))
    c[[0, 2]] = {("camera", "depth"): 60_000, ("camera", "id"): [1, 2]}
    assert [leaf.tolist() for leaf in c["camera"].values()] == [[60_000, 0, 60_000], [1, 0, 2]]


def test_a_subclass_keeps_its_attributes():
    class Tagged(td.TensorDict):
        pass

    c = Tagged({"x": torch.zeros(2)}, (2,))
    c.tag = "replay"
    assert [x.tag for x in (c[0], c.copy(), torch.stack([c, c]))] == ["replay"] * 3


def test_in_does_not_search_rows():
    with pytest.raises(TypeError, match="tolist"):
        assert "a" in td.TensorDict({"name": ["a"]}, (1,))["name"]
