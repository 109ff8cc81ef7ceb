"""The HTML view, read back with a parser."""

import tracemalloc
from xml.etree import ElementTree

import pytest
import torch

import tensordist as td
from tests.cases import ORDINARY

MARKUP = "<script>alert('x')</script>&amp;\""


def parsed(container):
    return ElementTree.fromstring(container._repr_html_())


def text_of(element):
    return "".join(element.itertext())


def summaries(container):
    return [text_of(summary) for summary in parsed(container).iter("summary")]


def nested(width, depth):
    tree = torch.zeros(())
    for _ in range(depth):
        tree = td.TensorDict(dict.fromkeys(map(str, range(width)), tree))
    return tree


class Step(td.TensorDataClass):
    reward: torch.Tensor
    name: str


def test_each_container_is_a_branch_and_each_tensor_shows_its_first_values():
    batch = td.TensorDict(
        obs={"deep": {"x": torch.arange(8.0).view(2, 4).flip(0)}},
        policy=td.Normal(torch.zeros(2, 3, requires_grad=True), 1.0, event_dims=1),
        step=Step(reward=torch.tensor([True, False]), name="run", shape=(2,)),
        note=["a", "b"],
        shape=(2,),
    )
    assert summaries(batch) == [
        "TensorDict shape=(2,)",
        "obs: TensorDict shape=(2,)",
        "deep: TensorDict shape=(2,)",
        "policy: Normal shape=(2,), event_dims=1",
        "step: Step shape=(2,)",
    ]
    text = text_of(parsed(batch))
    assert "x: Tensor shape=(2, 4), dtype=torch.float32 [4, 5, 6, 7, 0, 1, ...]" in text
    for part in ("requires_grad=True", "name = 'run'", "[True, False]", "note: NonTensorData(['a', 'b']"):
        assert part in text


def test_a_tensor_set_and_irregular_leaves():
    items = [td.TensorSet(torch.ones(n), obs={"image": torch.ones(n, n + 1)}) for n in (2, 3)]
    assert summaries(items[0])[0] == "TensorSet shape=(2,)"
    batch = td.stack_nt(items)
    assert any(summary.startswith("obs: ") for summary in summaries(batch))
    assert "image: Tensor(shape=(2, irregular, irregular)" in text_of(parsed(batch))
    assert "irregular" in text_of(parsed(td.TensorDict(episodes=batch, shape=(2,))))


@pytest.mark.parametrize("case", ORDINARY, ids=str)
def test_every_family_shows_its_parameters(case):
    d = case.build()
    keys = {text_of(key) for key in parsed(d).iter("b")}
    assert summaries(d)[0].startswith(type(d).__name__) and keys >= set(d.params.keys())


@pytest.mark.parametrize(
    "leaf",
    [
        torch.ones(2, device="meta"),
        torch.eye(2).to_sparse(),
        torch.ones(2, 0),
        torch.ones(2, dtype=torch.complex64),
        torch.ones(2, dtype=torch.bfloat16),
        torch.ones(()).expand(2, 2**30, 2**30),
    ],
    ids=["meta", "sparse", "empty", "complex", "bfloat16", "broadcast"],
)
def test_any_tensor_shows(leaf):
    assert f"shape={tuple(leaf.shape)}, dtype={leaf.dtype}" in text_of(
        parsed(td.TensorDict(x=leaf, shape=(2,)))
    )


class Marked:
    def __repr__(self):
        return "<img src=x>"


@pytest.mark.parametrize(
    ("container", "shown"),
    [
        (td.TensorDict({MARKUP: torch.ones(())}), MARKUP),
        (td.TensorDict({MARKUP: {"x": torch.ones(())}}), MARKUP),
        (td.stack_nt([td.TensorDict({MARKUP: torch.ones(n)}) for n in (1, 2)]), MARKUP),
        (td.TensorDict(x=["<i>a</i>"], shape=(1,)), "<i>a</i>"),
        (td.NonTensorData(Marked()), "<img src=x>"),
        (Step(reward=torch.ones(()), name="<i>{}</i>", shape=()), "<i>{}</i>"),
        (type("<i>Odd", (td.TensorDict,), {})(), "<i>Odd"),
        (td.TensorDict({"a\0\ud800é": torch.ones(())}), "a\\x00\\ud800é"),
    ],
    ids=["key", "branch", "irregular", "string", "object", "static", "class", "unprintable"],
)
def test_users_text_stays_text(container, shown):
    tree = parsed(container)
    assert shown in text_of(tree)
    assert {element.tag for element in tree.iter()} <= {"div", "details", "summary", "span", "b"}
    assert not any("color" in element.get("style", "") for element in tree.iter())


def test_a_million_rows_are_not_read():
    rows = 1_000_000
    batch = td.TensorDict(x=torch.ones(2, rows).T, note=["a"] * rows, shape=(rows,))
    tracemalloc.start()
    html = batch._repr_html_()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert len(html) < 2000 and peak < 200_000


@pytest.mark.parametrize(("width", "depth"), [(10_000, 1), (100, 2), (10, 4), (1, 60)])
def test_a_large_tree_is_cut_and_says_so(width, depth):
    tree = nested(width, depth)
    assert len(list(parsed(tree).iter("b"))) <= 400 and " more" in text_of(parsed(tree))
    assert len(tree._repr_html_()) < 150_000


def test_the_text_beside_it_is_cut_too():
    wide = nested(10_000, 1)
    assert "9,950 more" in wide._repr_html_() and "9,800 more" in repr(wide)
    assert len(td.TensorDict({"k" * 10**6: "v" * 10**6})._repr_html_()) < 1000
