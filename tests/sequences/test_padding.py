import math

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.nn.utils import rnn

import tensordist as td
from tests.containers.kinds import KINDS, Step, assert_same
from tests.containers.test_one_law import SEEDED, numbered

SIZES = st.integers(0, 3)


@st.composite
def uneven_shapes(draw):
    """Shapes that differ in one dimension, and that dimension."""
    base = draw(st.lists(SIZES, min_size=1, max_size=3))
    dim = draw(st.integers(-len(base), len(base) - 1))
    axis = dim % len(base)
    return [(*base[:axis], n, *base[axis + 1 :]) for n in draw(st.lists(SIZES, min_size=1, max_size=4))], dim


def padded_by_torch(tensors, axis, value):
    moved = [tensor.movedim(axis, 0) for tensor in tensors]
    return rnn.pad_sequence(moved, batch_first=True, padding_value=value).movedim(1, axis + 1)


@settings(SEEDED, max_examples=100)
@given(uneven_shapes(), st.sampled_from([torch.float32, torch.int16, torch.bfloat16]), st.integers(-3, 3))
def test_pad_sequence_matches_torch(drawn, dtype, value):
    shapes, dim = drawn
    axis = dim % len(shapes[0])
    tensors = [numbered(shape, 10 * i).to(dtype) for i, shape in enumerate(shapes)]
    want = padded_by_torch(tensors, axis, value)
    real = padded_by_torch([torch.ones(shape[: axis + 1], dtype=torch.bool) for shape in shapes], axis, 0)
    batch, mask = td.pad_sequence(tensors, dim, value)
    assert_same(batch, want)
    assert_same(mask, real)
    sets = [td.TensorSet(x, wide={"x": torch.stack([x, x], -1)}) for x in tensors]
    batch, mask = td.pad_sequence(sets, dim, value)
    assert_same(batch, td.TensorSet(want, wide={"x": torch.stack([want, want], -1)}))
    assert_same(mask, real)


@pytest.mark.parametrize("kind", KINDS)
@settings(SEEDED, max_examples=15)
@given(uneven_shapes())
def test_the_mask_gives_the_real_rows_back(kind, drawn):
    shapes, dim = drawn
    rows = [numbered(shape, 100 * i) for i, shape in enumerate(shapes)]
    batch, mask = td.pad_sequence([kind(x) for x in rows], dim)
    assert_same(batch[mask], kind(padded_by_torch(rows, dim % rows[0].ndim, -1)[mask]))
    longer = td.pad(kind(rows[0]), 2, dim)
    assert longer.size(dim) == rows[0].size(dim) + 2
    assert_same(longer.narrow(dim, 0, rows[0].size(dim)), kind(rows[0]))


@settings(SEEDED, max_examples=60)
@given(uneven_shapes(), SIZES)
def test_pad_matches_torch(drawn, amount):
    (shape, *_), dim = drawn
    x = numbered(shape)
    want = torch.cat([x.movedim(dim, 0), x.new_full((amount, *x.movedim(dim, 0).shape[1:]), -7)]).movedim(
        0, dim
    )
    assert_same(td.pad(x, amount, dim, -7), want)
    assert_same(td.TensorSet(x, y=x[..., None]).pad(amount, dim, -7), td.TensorSet(want, y=want[..., None]))


def test_images_pad_in_height_and_width():
    images = [torch.rand(3, 2, 5), torch.rand(3, 4, 1), torch.rand(3, 0, 2)]
    batch, mask = td.pad_sequence(images, dim=(1, 2), value=-1)
    want = torch.stack([F.pad(x, (0, 5 - x.shape[2], 0, 4 - x.shape[1]), value=-1) for x in images])
    assert_same(batch, want)
    assert_same(mask, want >= 0)


def test_values_by_key():
    x = torch.ones(1)
    s = td.TensorSet(x, a=x, rest=x, n={"b": x, "c": x, "d": {"e": x}}, m={"f": x, "g": x})
    values = {0: 2, "a": np.float32(3), "n": 4, ("n", "d", "e"): 5, "m": {"f": torch.tensor(6)}}
    last = s.pad(1, 0, values)[1].flatten_keys()
    assert last.to_dict() == {"0": 2, "a": 3, "rest": 0, "n.b": 4, "n.c": 4, "n.d.e": 5, "m.f": 6, "m.g": 0}


def test_a_value_may_be_a_row():
    step = Step(obs=torch.zeros(2, 3), done=torch.tensor([False, False]), shape=(2,))
    row = Step(obs=torch.arange(3.0), done=torch.tensor(True))
    assert_same(td.pad(step, 2, value=row), torch.cat([step, row.expand(2)]))


def test_objects_pad_with_none_unless_they_are_named():
    s = td.TensorSet(ids=[1, 2], word=["a", "b"], task="walk")
    assert s.pad(1, 0, -1)["word"].tolist() == ["a", "b", None]
    assert s.pad(1, 0, -1)["task"].tolist() == ["walk", "walk", None]
    assert s.pad(1, 0, {"word": "<pad>", "task": 0})[2].to_dict() == {"ids": 0, "word": "<pad>", "task": 0}
    assert td.pad_sequence([s["word"], s["word"][:0]])[0].tolist() == [["a", "b"], [None, None]]


PADDERS = [
    lambda s, value: s.pad(1, 0, value),
    lambda s, value: s.pad(0, 0, value),
    lambda s, value: td.pad_sequence([s, s], 0, {("in", "x"): value}),
    lambda s, value: td.stack_nt([s, s[:1]]).to_padded({"in": torch.tensor(np.array(value))}),
]


@pytest.mark.parametrize(
    ("dtype", "value"),
    [
        *[(torch.int64, value) for value in (0.5, math.nan, math.inf, 2.0**63)],
        *[(torch.uint8, value) for value in (-1, 256)],
        *[(torch.bool, value) for value in (-1, 2, 0.5)],
        *[(torch.float16, value) for value in (1e9, -1e9, 1e-10, 70000)],
        (torch.float32, 1e39),
        (torch.float32, 1j),
        (torch.complex64, 1e39j),
    ],
)
def test_a_value_that_the_dtype_cannot_hold_is_refused_by_key(dtype, value):
    s = td.TensorSet(**{"in": {"x": torch.ones(2, dtype=dtype)}})
    for padder in PADDERS:
        with pytest.raises(ValueError, match=rf"key \('in', 'x'\): {dtype} cannot hold"):
            padder(s, value)


@pytest.mark.parametrize(
    ("dtype", "value"),
    [
        *[(torch.int64, value) for value in (-100.0, 2**63 - 1, True)],
        *[(torch.float16, value) for value in (65504, -math.inf, math.nan, 0.1, 2**-24)],
        (torch.bool, 1.0),
        (torch.float64, 0.1),
        (torch.float32, torch.finfo(torch.float32).min),
        (torch.complex64, 1 + 2j),
    ],
)
def test_a_value_that_the_dtype_holds_is_kept(dtype, value):
    got = td.pad(torch.ones(1, dtype=dtype), 1, 0, value)[1]
    torch.testing.assert_close(got, torch.tensor(value, dtype=dtype), rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda s: s.pad(-1), ValueError, "0 or more"),
        (lambda s: s.pad(1.5), TypeError, "integer"),
        (lambda s: s.pad(1, 1), IndexError, "out of range"),
        (lambda s: s[0].pad(1), IndexError, r"batch shape is \(\)"),
        (lambda s: s.pad(1, 0, {"typo": 1}), KeyError, "'typo'"),
        (lambda s: s.pad(1, 0, {("a", "b"): 1}), KeyError, "has no keys"),
        (lambda s: s.pad(1, 0, "x"), TypeError, "key 'a'"),
        (lambda s: s.pad(1, 0, {"b": torch.ones(4)}), ValueError, "key 'b'.*broadcasts"),
        (lambda s: td.pad([1, 2], 1), TypeError, "got a list"),
        (lambda s: td.pad_sequence([]), ValueError, "at least one"),
        (lambda s: td.pad_sequence([s, s["a"]]), ValueError, "item 1 is a Tensor"),
        (lambda s: td.pad_sequence([s, s[None]]), ValueError, "one rank"),
        (lambda s: td.pad_sequence([s, s[["a"]]]), ValueError, "key 'b' is missing"),
        (lambda s: td.pad_sequence([s, s.like({"a": s["a"], "b": s["b"][:, :1]})]), ValueError, "key 'b'"),
        (lambda s: td.pad_sequence([s["b"], s["b"][:1, :1]]), ValueError, "differ only in dim=0"),
        (lambda s: td.pad_sequence([s, s], dim=(0, -1)), ValueError, "distinct"),
    ],
)
def test_bad_input(call, error, message):
    with pytest.raises(error, match=message):
        call(td.TensorSet(a=torch.ones(2), b=torch.ones(2, 3)))


def test_gradients_reach_the_items_and_a_learned_pad_value():
    items, value = [torch.ones(n, 2, requires_grad=True) for n in (3, 1)], torch.ones(2, requires_grad=True)
    weights = torch.arange(12.0).view(2, 3, 2)
    (td.pad_sequence(items, value=value)[0] * weights).sum().backward()
    assert torch.equal(items[0].grad, weights[0]) and torch.equal(items[1].grad, weights[1, :1])
    assert torch.equal(value.grad, weights[1, 1:].sum(0))


def test_the_device_is_kept():
    s = td.TensorSet(a=torch.ones(2), d=td.Normal(torch.ones(2), 1.0)).to("meta")
    batch, mask = td.pad_sequence([s, s[:1]])
    assert batch["a"].is_meta and batch["d"].scale.is_meta and mask.is_meta


def test_an_empty_episode_takes_the_types_of_the_others():
    batch, _ = td.pad_sequence(
        [td.TensorSet(action=[], name=[]), td.TensorSet(action=[1, 2], name=["a", "b"])]
    )
    assert batch["action"].dtype == torch.int64
    assert batch["name"].tolist() == [[None, None], ["a", "b"]]
