import pytest
import torch
from torch.utils import _pytree

import tensordist as td
from tests.cases import ORDINARY

tensordict = pytest.importorskip("tensordict")


class Decision(td.TensorDataClass):
    obs: torch.Tensor
    policy: td.TensorDistribution
    extra: torch.Tensor | None = None
    task: str = "walk"


def decision(task="walk"):
    policy = td.MultiCategorical(torch.randn(2, 3, 5), [2, 3])
    return Decision(obs=torch.randn(2, 3, 4), policy=policy, task=task, shape=(2, 3))


def rollout():
    entries = {
        "done": torch.rand(2, 3) < 0.5,
        "agents": td.TensorDict(position=torch.randn(2, 3, 5, 2), shape=(2, 3, 5)),
        "nothing": {},
        "decision": decision(),
        "policy": td.TanhNormal(torch.randn(2, 3, 2), 1.0, event_dims=1),
        "shared": "one for all",
        "notes": [[[row, column] if column else "first" for column in range(3)] for row in range(2)],
    }
    return td.TensorDict(entries, shape=(2, 3))


def assert_same(ours, expected, shared=False):
    leaves, structure = _pytree.tree_flatten(ours)
    wanted, wanted_structure = _pytree.tree_flatten(expected)
    assert (ours.shape, structure) == (expected.shape, wanted_structure)
    torch.testing.assert_close(leaves, wanted, rtol=0, atol=0)
    assert not shared or all(a is b for a, b in zip(leaves, wanted, strict=True))


def test_their_side_has_our_tensors_and_objects():
    ours = rollout()
    theirs = td.to_tensordict(ours)
    assert type(theirs) is tensordict.TensorDict
    assert (theirs.batch_size, theirs["agents"].batch_size) == ((2, 3), (2, 3, 5))
    assert theirs["agents", "position"] is ours["agents", "position"]
    assert theirs["decision", "obs"] is ours["decision"].obs
    assert theirs["policy", "loc"] is ours["policy"].loc
    assert (theirs["shared"], theirs["decision", "task"]) == ("one for all", "walk")
    assert theirs[1, 2]["notes"] is ours[1, 2]["notes"]
    assert_same(td.from_tensordict(theirs), ours, shared=True)


@pytest.mark.parametrize("case", ORDINARY, ids=lambda case: type(case.build()).__name__)
def test_every_family_comes_back_from_their_indexing(case):
    d = case.build()
    d = d.expand(3, *d.shape).clone()
    back, value = td.from_tensordict(td.to_tensordict(d)[1:]), d[1:].sample()
    assert (type(back), back.shape, back.event_shape) == (type(d), d[1:].shape, d.event_shape)
    torch.testing.assert_close(back.log_prob(value), d[1:].log_prob(value))


@pytest.mark.parametrize(
    "operation",
    [
        lambda x: x[1],
        lambda x: x[1, 2],
        lambda x: x[:, torch.tensor([2, 0])],
        lambda x: x.reshape(6),
        lambda x: x.permute(1, 0),
        lambda x: torch.stack([x, x], 1),
        lambda x: torch.cat([x, x], 1),
    ],
)
def test_their_operations_agree_with_ours(operation):
    ours = rollout()
    back, expected = td.from_tensordict(operation(td.to_tensordict(ours))), operation(ours)
    objects = ("notes", "shared")
    assert_same(back.exclude(*objects), expected.exclude(*objects))
    for key in objects:
        assert back.reshape(-1)[key].tolist() == expected.reshape(-1)[key].tolist()


def test_their_files(tmp_path):
    ours = rollout().select("decision", "policy")
    td.to_tensordict(ours).memmap(tmp_path)
    back = td.from_tensordict(tensordict.TensorDict.load_memmap(tmp_path))
    assert torch.stack([back, ours])["decision"].policy.sizes == (2, 3)
    # Their tensors are of a subclass, which takes the torch formulas. Its clones are plain.
    assert torch.equal(back["policy"].clone().entropy(), ours["policy"].entropy())
    torch.testing.assert_close(back["policy"].entropy(), ours["policy"].entropy())


def test_gradients_and_the_device_pass():
    loc = torch.zeros(3, requires_grad=True)
    theirs = td.to_tensordict(td.TensorDict(policy=td.Normal(loc, 1.0), shape=(3,), device="cpu"))
    assert theirs.device == torch.device("cpu")
    td.from_tensordict(theirs)["policy"].log_prob(2.0).sum().backward()
    assert loc.grad.tolist() == [2, 2, 2]


def test_a_transform_that_no_file_could_hold():
    class Doubling(td.AffineTransform):
        pass

    d = td.TransformedDistribution(td.Normal(torch.randn(3), 1.0), [Doubling(0.0, 2.0)])
    assert torch.equal(td.from_tensordict(td.to_tensordict(d)).log_prob(1.0), d.log_prob(1.0))


def test_objects_alone_and_empty_batches():
    names = td.NonTensorData.from_list(["a", None, {"b": 1}])
    assert td.from_tensordict(td.to_tensordict(names)).tolist() == names.tolist()
    empty = td.from_tensordict(td.to_tensordict(rollout()[:0]))
    assert (empty["notes"].shape, empty["decision"].policy.shape) == ((0, 3), (0, 3))


def test_their_other_kinds():
    @tensordict.tensorclass
    class Pair:
        x: torch.Tensor
        name: str

    x, gain = torch.randn(2, 3), torch.randn(7)
    entries = {"pair": Pair(x, "p", batch_size=[2]), "gain": tensordict.UnbatchedTensor(gain)}
    ours = td.from_tensordict(tensordict.TensorDict(entries, [2]))
    assert ours["pair", "x"] is x
    assert ours["pair", "name"].tolist() == ["p", "p"]
    assert (type(ours["gain"]), ours["gain"].shape) == (torch.Tensor, (2, 7))
    assert ours["gain"].data_ptr() == gain.data_ptr()
    lazy = tensordict.lazy_stack([tensordict.TensorDict(x=row, name=str(i)) for i, row in enumerate(x)])
    assert torch.equal(td.from_tensordict(lazy)["x"], x)
    assert td.from_tensordict(lazy)["name"].tolist() == ["0", "1"]


@pytest.mark.parametrize("join", [torch.stack, torch.cat])
def test_static_fields_that_differ_are_refused(join):
    tasks = ("walk", "run")
    if "run" not in str(join([tensordict.TensorDict(task=task, batch_size=[1]) for task in tasks]).to_dict()):
        pytest.skip("this release of tensordict drops the second object itself")
    with pytest.raises(ValueError, match="key 'task' is static and must agree"):
        td.from_tensordict(join([td.to_tensordict(decision(task)) for task in tasks]))


def test_what_would_be_lost_is_refused():
    one = tensordict.TensorDict(a=torch.zeros(1))
    with pytest.raises(ValueError, match="key 'b' is in only some"):
        td.from_tensordict(tensordict.lazy_stack([one, tensordict.TensorDict(a=torch.zeros(1), b=1)]))
    with pytest.raises(ValueError, match="cannot make whole tensors"):
        td.from_tensordict(tensordict.lazy_stack([one, tensordict.TensorDict(a=torch.zeros(2))]))
    with pytest.raises(TypeError, match="to_padded"):
        td.to_tensordict(td.stack_nt([td.TensorDict(a=torch.zeros(n)) for n in (1, 2)]))
    grown = td.to_tensordict(decision()).set("index", torch.zeros(2, 3))
    with pytest.raises(ValueError, match=r"was a Decision .* exclude '__tensordist__'"):
        td.from_tensordict(grown)
    assert "index" in td.from_tensordict(grown.exclude("__tensordist__"))


@pytest.mark.parametrize("convert", [td.to_tensordict, td.from_tensordict])
def test_a_plain_dict_is_neither_kind(convert):
    with pytest.raises(TypeError, match="got a dict"):
        convert({"a": torch.zeros(1)})
