"""Random nested containers, with every family, come back from every way of storing them."""

import copy
import pickle

import pytest
import torch
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import tensordist as td
from tests.cases import CASES
from tests.storage.samples import Buffer, Step, assert_same

sizes = st.lists(st.integers(0, 3), max_size=2).map(tuple)
hashable = (
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats(allow_nan=False)
    | st.text(max_size=3)
    | st.binary(max_size=3)
)
plain = st.recursive(
    hashable | st.sets(hashable, max_size=2) | st.complex_numbers(),
    lambda inner: (
        st.lists(inner, max_size=2) | st.tuples(inner) | st.dictionaries(hashable, inner, max_size=2)
    ),
    max_leaves=3,
)
dtypes = st.sampled_from(
    [torch.float32, torch.float64, torch.bfloat16, torch.cdouble, torch.int64, torch.uint8, torch.bool]
)


def picked(draw, rows, shape):
    """Some of `rows`, in a batch of `shape` that is broadcast along some dimensions."""
    held = [draw(st.sampled_from([length, 1])) for length in shape]
    return rows[torch.randint(len(rows), held)].expand((*shape, *rows.shape[1:]))


def leaf(draw, shape, depth):
    kind = draw(
        st.sampled_from(["tensor", "family", "shared", "objects", "dict", "dataclass"][: 6 if depth else 4])
    )
    if kind == "tensor":
        return picked(draw, (50 * torch.rand(5, *draw(sizes))).to(draw(dtypes)), shape)
    if kind == "family":
        return picked(draw, draw(st.sampled_from(CASES)).build().reshape(-1), shape)
    if kind == "shared":
        return td.NonTensorData(draw(plain), shape)
    if kind == "objects":
        return picked(
            draw, td.NonTensorData.from_list(draw(st.lists(plain, min_size=1, max_size=3)), ndim=1), shape
        )
    shape += draw(sizes)[:1]
    if kind == "dataclass":
        return Step(
            torch.rand(shape), leaf(draw, shape, depth - 1), task=draw(st.text(max_size=3)), shape=shape
        )
    return tree(draw, shape, depth - 1)


def tree(draw, shape, depth):
    keys = draw(st.lists(st.text(max_size=2), min_size=1, max_size=4, unique=True))
    return draw(st.sampled_from([td.TensorDict, Buffer]))(
        {key: leaf(draw, shape, depth) for key in keys}, shape
    )


def check_every_route(container, path):
    td.save(container, path)
    copies = [
        td.load(path),
        td.load(path, mmap=True),
        pickle.loads(pickle.dumps(container)),
        copy.deepcopy(container),
    ]
    for got in copies:
        assert_same(got, container)
    return copies


@settings(
    max_examples=150, derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
@given(data=st.data())
def test_random_containers(data, tmp_path):
    torch.manual_seed(data.draw(st.integers(0, 99)))
    shape = data.draw(sizes)
    container = tree(data.draw, shape, depth=2)
    if shape and data.draw(st.booleans()):
        container = container.movedim(0, -1)[1::2]
    check_every_route(container, tmp_path / "data")


@pytest.mark.parametrize("case", CASES, ids=str)
def test_every_family_scores_as_before(case, tmp_path):
    original = case.build()
    torch.save(original, tmp_path / "pickle")
    nested = td.TensorDict({"a": {"policy": original}}, original.shape)
    copies = [got["a", "policy"] for got in check_every_route(nested, tmp_path / "data")]
    draws = original.sample((2,))
    for got in [*copies, torch.load(tmp_path / "pickle")]:
        assert_same(got, original)
        torch.testing.assert_close(got.log_prob(draws), original.log_prob(draws))
