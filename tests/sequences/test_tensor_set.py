import pickle

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import tensordist as td
from tests.containers.kinds import assert_same, normal, objects, vector
from tests.containers.operations import SHAPES, reads
from tests.containers.test_one_law import SEEDED, numbered, read_both, write_both


def columns(rows):
    return td.TensorSet(rows.clone(), vector(rows, 3), policy=normal(rows), label=objects(rows), task="walk")


def unlabelled(rows):
    return columns(rows).exclude("task")


@settings(SEEDED, max_examples=80)
@given(data=st.data())
def test_the_one_law(data):
    rows = numbered(data.draw(SHAPES))
    container = unlabelled(rows)
    write_both(data, rows, container, unlabelled)
    assert_same(container, unlabelled(rows))
    if results := read_both(data.draw(reads(tuple(rows.shape))), rows, container, unlabelled):
        want, got = (x if isinstance(x, tuple) else (x,) for x in results)
        for piece, piece_rows in zip(got, want, strict=True):
            assert_same(piece, unlabelled(piece_rows))


@pytest.mark.parametrize(
    ("entries", "shape"),
    [
        ([], ()),
        ([torch.zeros(4, 5, 6)], (4, 5, 6)),
        ([torch.zeros(4, 5, 6), torch.zeros(4, 5, 7), torch.zeros(4, 5)], (4, 5)),
        ([torch.zeros(4, 3), torch.zeros(5, 3)], ()),
        ([torch.zeros(4, 3), "shared", td.NonTensorData(len)], (4, 3)),
        ([torch.zeros(2, 3), ["a", "b"]], (2,)),
        ([np.zeros((2, 3, 4)), [[1, 2, 3], [4, 5, 6]]], (2, 3)),
        ([torch.zeros(2, 3), {"inner": {"x": torch.zeros(2, 4)}}], (2,)),
        ([torch.zeros(2, 3), td.Normal(torch.zeros(2, 3), 1.0, event_dims=1)], (2,)),
    ],
)
def test_the_shape_is_what_the_columns_share(entries, shape):
    assert td.TensorSet(*entries).shape == shape
    assert td.TensorSet(**{f"c{i}": entry for i, entry in enumerate(entries)}).shape == shape


def test_a_given_shape_is_checked():
    assert td.TensorSet(torch.zeros(4, 3), shape=(4,)).shape == (4,)
    with pytest.raises(ValueError, match="key '1'"):
        td.TensorSet(torch.zeros(4), torch.zeros(3), shape=(4,))
    with pytest.raises(TypeError, match="no column names"):
        td.TensorSet(shape=torch.zeros(4))
    with pytest.raises(KeyError, match="twice"):
        td.TensorSet(torch.zeros(4), **{"0": torch.zeros(4)})


def test_columns_keep_their_positions():
    given = [torch.full((3,), i) for i in range(12)]
    s = td.TensorSet(*given, data=given[0], self=given[1])
    assert all(a is b for a, b in zip(s.select(*reversed(s.keys())).columns, given, strict=True))
    assert list(s.named_columns) == ["data", "self"]
    assert s.named_columns["self"] is given[1]


def test_a_list_of_keys_picks_columns_and_a_list_of_numbers_rows():
    s = td.TensorSet(a=torch.arange(3), b=torch.ones(3, 2), c={"d": torch.ones(3), "e": torch.ones(3)})
    picked = s[["b", ("c", "d")]]
    assert type(picked) is td.TensorSet and picked.shape == (3,)
    assert list(picked.flatten_keys().keys()) == ["b", "c.d"] and picked["b"] is s["b"]
    assert s[[2, 0]]["a"].tolist() == s.iloc[[2, 0]]["a"].tolist() == [2, 0]
    assert s[[]].shape == (0,)
    with pytest.raises(KeyError, match="'z' is missing"):
        s[["a", "z"]]


def test_writes_to_columns_and_through_iloc():
    s = td.TensorSet(a=torch.arange(3), b=torch.ones(3))
    s.iloc[1] = {"a": 7, "b": 0.5}
    with pytest.raises(ValueError, match="key 'b'"):
        s[["a", "b"]] = {"a": torch.zeros(3), "b": torch.zeros(4)}
    s[["b", "c"]] = td.TensorSet(b=s["b"] * 2, c=s["a"] + 1, unused=s["a"])
    assert {key: x.tolist() for key, x in s.items()} == {"a": [0, 7, 2], "b": [2, 1, 2], "c": [1, 8, 3]}


def test_it_survives_files_and_pickles(tmp_path):
    s = columns(numbered((2, 3))).exclude("label")
    td.save(s, tmp_path / "set")
    torch.save(s, tmp_path / "torch")
    for loaded in (td.load(tmp_path / "set"), torch.load(tmp_path / "torch"), pickle.loads(pickle.dumps(s))):
        assert_same(loaded.exclude("task"), s.exclude("task"))
        assert loaded["task"].item() == "walk" and len(loaded.columns) == 2
