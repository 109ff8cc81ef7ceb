import copy
import pickle

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.utils import _pytree
from torch.utils.data import DataLoader

import tensordist as td
from tests.containers.kinds import KINDS, Step, assert_same
from tests.containers.test_one_law import SEEDED, numbered

pytestmark = pytest.mark.filterwarnings("ignore:The PyTorch API of nested tensors")
SIZES = st.sampled_from([1, 2, 3, 2, 3, 0])


@st.composite
def uneven_rows(draw):
    """Tensors of one rank, of whose dimensions any may differ."""
    base = draw(st.lists(st.one_of(st.none(), SIZES), min_size=1, max_size=3))
    count = draw(st.integers(1, 4))
    return [numbered([draw(SIZES) if n is None else n for n in base], 100 * i) for i in range(count)]


def padded_by_hand(tensors, value):
    longest = [max(sizes) for sizes in zip(*(x.shape for x in tensors), strict=True)]
    batch = tensors[0].new_full((len(tensors), *longest), value)
    for row, x in zip(batch, tensors, strict=True):
        row[tuple(map(slice, x.shape))] = x
    return batch


def assert_items(batch, items):
    assert len(batch) == len(items)
    for got, want in zip(batch.unbind(), items, strict=True):
        assert_same(got, want)


def episodes():
    return [
        td.TensorSet(
            obs=torch.rand(n, 3), id=torch.arange(n), policy=td.Normal(torch.rand(n), 2.0), task=task
        )
        for n, task in [(2, "walk"), (4, "run"), (1, "hop")]
    ]


@settings(SEEDED, max_examples=80)
@given(uneven_rows())
def test_leaves_and_padding_match_plain_tensors(rows):
    batch = td.stack_nt([td.TensorSet(x, wide=x[..., None] * 0.5) for x in rows])
    varying = sum(len(set(sizes)) > 1 for sizes in zip(*(x.shape for x in rows), strict=True))
    for leaf in (batch.columns[0], td.stack_nt(rows).tensor):
        assert leaf.is_nested and leaf.layout is (torch.strided if varying > 1 else torch.jagged)
        assert all(torch.equal(got, x) for got, x in zip(leaf.unbind(), rows, strict=True))
    want = padded_by_hand(rows, -2)
    assert_same(batch.to_padded({0: -2, "wide": -1}), td.TensorSet(want, wide=want[..., None] * 0.5))
    assert_same(batch.mask(), want >= 0)


@pytest.mark.parametrize("kind", KINDS)
@settings(SEEDED, max_examples=20)
@given(rows=uneven_rows(), data=st.data())
def test_rows_are_the_items(kind, rows, data):
    items = [kind(x) for x in rows]
    batch = td.stack_nt(items)
    picks = data.draw(st.lists(st.integers(-len(rows), len(rows) - 1), max_size=4))
    chosen = torch.arange(len(rows)) % 2 == 0
    assert_items(batch[picks], [items[i] for i in picks])
    assert_items(batch[1:], items[1:])
    assert_items(batch[chosen], items[::2])
    assert_items(torch.cat([batch.flip(0), batch.clone()]), items[::-1] + items)
    assert_same(batch[-1], items[-1])
    assert batch[:0].to_padded().shape[0] == 0
    numbers = padded_by_hand(rows, -1)
    assert_same(batch.to_padded()[numbers >= 0], kind(numbers[numbers >= 0]))


@pytest.mark.parametrize("operation", ["sum", "mean"])
@settings(SEEDED, max_examples=80)
@given(rows=uneven_rows(), data=st.data())
def test_reductions_match_plain_tensors(operation, rows, data):
    ndim, rows = rows[0].ndim, [x.double() for x in rows]
    axes = sorted(data.draw(st.sets(st.integers(0, ndim - 1), min_size=1)))
    dims = [data.draw(st.sampled_from([axis + 1, axis - ndim])) for axis in axes]
    batch = td.stack_nt([td.TensorSet(x, x[..., None].expand(*x.shape, 2), task="walk") for x in rows])
    result = getattr(batch, operation)(dims)
    for got, x in zip(result, rows, strict=True):
        want = getattr(x, operation)(axes)
        assert type(got) is td.TensorSet and got.shape == want.shape
        torch.testing.assert_close(got.columns, (want, torch.stack([want, want], -1)), equal_nan=True)
    assert len(getattr(batch[:0], operation)(dims)) == 0


@pytest.mark.parametrize("kind", [lambda rows: rows, *KINDS])
@settings(SEEDED, max_examples=20)
@given(rows=uneven_rows(), data=st.data())
def test_index_select_matches_plain_tensors(kind, rows, data):
    axis = data.draw(st.integers(0, rows[0].ndim - 1))
    shortest = min(x.size(axis) for x in rows)
    index = torch.tensor(
        data.draw(st.lists(st.integers(0, shortest - 1), max_size=3)) if shortest else []
    ).long()
    batch = td.stack_nt([kind(x) for x in rows])
    assert_items(batch.index_select(axis + 1, index), [kind(x.index_select(axis, index)) for x in rows])
    assert len(batch[:0].index_select(axis + 1, index)) == 0
    with pytest.raises(IndexError, match=f"has size {shortest} in dimension {axis + 1}"):
        batch.index_select(axis + 1, torch.tensor([shortest]))


def test_images_of_unequal_height_and_width_beside_labels():
    images = [torch.randint(256, (3, h, w), dtype=torch.uint8) for h, w in [(2, 5), (4, 3)]]
    batch = td.stack_nt([td.TensorDict(image=x, label=i, name=f"n{i}") for i, x in enumerate(images)])
    assert "image: Tensor(shape=(2, 3, irregular, irregular), dtype=torch.uint8)" in repr(batch)
    assert batch["label"].tolist() == [0, 1] and batch["name"].tolist() == ["n0", "n1"]
    means = batch.mean((2, 3))
    assert type(means) is td.TensorDict and means["label"].tolist() == [0, 1]
    torch.testing.assert_close(means["image"], torch.stack([x.float().mean((1, 2)) for x in images]))
    want = torch.stack([F.pad(x, (0, 5 - x.shape[2], 0, 4 - x.shape[1])) for x in images])
    assert_same(batch.to_padded()["image"], want)
    assert batch.mask("image").sum((1, 2, 3)).tolist() == [30, 36]
    with pytest.raises(ValueError, match="no batch dimension to mask"):
        batch.mask()


def test_a_tensor_set_whose_columns_are_equally_long_by_chance():
    items = [
        td.TensorSet(source=torch.ones(n), target=torch.ones(m), task="add") for n, m in [(2, 2), (3, 1)]
    ]
    assert td.stack_nt(items).sum(1).to_dict()["target"].tolist() == [2, 1]


def test_jagged_leaves_work_in_torch():
    items = episodes()
    batch, layer = td.stack_nt(items), torch.nn.Linear(3, 2)
    scaled = layer(batch["obs"]) * batch.detach()["policy", "loc"].unsqueeze(-1)
    for got, item in zip(scaled.unbind(), items, strict=True):
        torch.testing.assert_close(got, layer(item["obs"]) * item["policy"].loc[:, None])
    assert torch.equal(batch["obs"].to_padded_tensor(0.0), batch.to_padded()["obs"])


def test_a_reduction_keeps_an_object_that_fills_its_item():
    assert td.stack_nt(episodes()).exclude("policy").mean(1)["task"].tolist() == ["walk", "run", "hop"]


def test_a_long_sum_keeps_its_digits():
    items = [torch.full((n,), 0.1) for n in (300_000, 5)]
    torch.testing.assert_close(td.stack_nt(items).mean(1), torch.full((2,), 0.1))


@pytest.mark.parametrize(
    "route",
    [
        lambda batch: batch.to_padded().sum(),
        lambda batch: sum(x.sum() for x in batch.tensor.unbind()),
        lambda batch: batch.sum(2).sum(1).sum(),
        lambda batch: sum(x.sum() for x in batch[[1, 0]].double().clone()),
        lambda batch: batch[0].sum() + batch[1].sum(),
    ],
)
@pytest.mark.parametrize("width", [3, 5])
def test_gradients_reach_the_items(route, width):
    items = [torch.rand(2, 3, requires_grad=True), torch.rand(4, width, requires_grad=True)]
    route(td.stack_nt([x**2 for x in items])).backward()
    torch.testing.assert_close([x.grad for x in items], [2 * x.detach() for x in items])


def test_casts_and_copies():
    items = [x.exclude("task").requires_grad_() for x in episodes()]
    batch = td.stack_nt(items)
    assert_items(batch.double(), [x.double() for x in items])
    assert batch["obs"].requires_grad and not batch.detach()["obs"].requires_grad
    assert batch.to("meta").to_padded()["obs"].is_meta and batch.to("meta").device.type == "meta"
    plain = batch.detach()
    for twin in (plain.clone(), copy.deepcopy(plain), pickle.loads(pickle.dumps(plain))):
        assert_items(twin, items)
        twin[0]["obs"].zero_()
        assert not twin["obs"].unbind()[0].any()
    assert_items(plain, items)


def test_it_is_a_leaf_of_other_containers_and_a_collate_function(tmp_path):
    items = [x.exclude("task") for x in episodes()]
    outer = td.TensorDict({"steps": td.stack_nt(items), "score": [1, 2, 3]}, shape=(3,))
    assert_items(outer[outer["score"] > 1]["steps"], items[1:])
    assert_same(outer[1]["steps"], items[1])
    torch.save(outer, tmp_path / "outer")
    assert_items(torch.load(tmp_path / "outer")["steps"], items)
    with pytest.raises(TypeError, match=r"key 'steps'.*cannot be stored"):
        td.save(outer, tmp_path / "refused")
    assert not (tmp_path / "refused").exists()
    assert_items(next(iter(DataLoader(items, batch_size=2, collate_fn=td.stack_nt))), items[:2])


def test_keys():
    batch = td.stack_nt([td.TensorSet(a=x["id"], n={"b": x["id"], "c": x["obs"]}) for x in episodes()])
    assert list(batch.keys()) == [key for key, _ in batch.items()] == ["a", "n"]
    assert ("n", "b") in batch and "b" not in batch
    assert list(batch[[("n", "c")]].to_padded().flatten_keys().keys()) == ["n.c"]
    assert list(batch.exclude(("n", "c")).to_padded().flatten_keys().keys()) == ["a", "n.b"]


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda b: b[3], IndexError, "out of bounds"),
        (lambda b: b["typo"], KeyError, "'typo' is missing"),
        (lambda b: b[None], TypeError, "to_padded"),
        (lambda b: b.view(1, 3), TypeError, "to_padded"),
        (lambda b: torch.stack([b, b]), TypeError, "to_padded"),
        (lambda b: b.__setitem__(0, b[1]), TypeError, "to_padded"),
        (lambda b: b.apply(torch.neg), TypeError, "to_padded"),
        (lambda b: _pytree.tree_map(torch.neg, b), TypeError, "to_padded"),
        (lambda b: td.pad(b, 1), TypeError, "to_padded"),
        (lambda b: td.stack_nt([b, b]), TypeError, "to_padded"),
        (lambda b: b.to(torch.int64), TypeError, "must stay floating"),
        (lambda b: b.sum(1), TypeError, "key 'policy'.*exclude"),
        (lambda b: b.sum(0), ValueError, "across its items"),
        (lambda b: b.sum(3), IndexError, "out of range"),
        (lambda b: b.sum((1, 2)), ValueError, "key 'id'.*only some"),
        (lambda b: b.index_select(1, [0]), TypeError, "vector of int64"),
        (lambda b: b.to_padded({"typo": 1}), KeyError, "'typo'"),
        (lambda b: td.stack_nt([]), ValueError, "at least one"),
        (lambda b: td.stack_nt([b["obs"]]), TypeError, "nested"),
        (lambda b: td.stack_nt([b[0], b[1].exclude("id")]), ValueError, "key 'id' is missing"),
        (
            lambda b: td.stack_nt([td.TensorDict(x=x) for x in (b[0]["obs"], b[0]["id"])]),
            ValueError,
            "'x'.*rank",
        ),
        (lambda b: td.stack_nt([td.TensorSet(w=["a", "b"])]).sum(1), TypeError, "key 'w'.*several objects"),
        (lambda b: td.stack_nt([td.Categorical(torch.ones(n)) for n in (2, 3)]), ValueError, "event shape"),
        (
            lambda b: td.stack_nt([Step(b[0]["id"], b[0]["id"], task=x) for x in "ab"]),
            ValueError,
            "must agree",
        ),
    ],
)
def test_what_makes_no_sense_fails_clearly(call, error, message):
    with pytest.raises(error, match=message):
        call(td.stack_nt(episodes()))
