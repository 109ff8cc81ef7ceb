"""Containers and policy heads under torch.compile, vmap, torch.func and export. Breadth is in families/."""

import gc

import pytest
import torch
from torch import nn

import tensordist as td
from tests.containers.kinds import KINDS, assert_same, hollow, nested, objects

SIZES = (9, 10, 13, 16, 21, 32, 50, 64)
HEADS = {
    "Normal": lambda x: td.Normal(x, x.exp(), event_dims=1),
    "TanhNormal": lambda x: td.TanhNormal(x, x.exp(), event_dims=1),
    "TruncatedNormal": lambda x: td.TruncatedNormal(x, x.exp(), -1.0, 2.0, event_dims=1),
    "Categorical": lambda x: td.Categorical(logits=x, mask=x >= x[..., :1]),
}
OF_TENSORS = [kind for kind in KINDS if kind not in (objects, nested, hollow)]


@pytest.fixture(autouse=True)
def cold_compiler():
    torch.compiler.reset()


def counted(function):
    """The function compiled with no graph break allowed, and the list of its graphs."""
    graphs = []
    backend = lambda graph, _: graphs.append(graph) or graph.forward  # noqa: E731
    return torch.compile(function, backend=backend, fullgraph=True), graphs


def policy_step(head):
    def step(x, old):
        new = head(x)
        action, score = new.sample_and_log_prob()
        both = torch.stack([old, new])
        return (
            td.TensorDict({"policy": both[1], "action": action}, x.shape[:1]),
            score,
            td.kl_divergence(old, new),
        )

    return step


@pytest.mark.parametrize("kind", OF_TENSORS)
def test_batch_operations(kind):
    def moves(x, index):
        x = torch.cat([x[1:], x[:1].detach()]).view(-1, 2).transpose(0, 1)[..., index]
        x = torch.where(index > 1, x, x.flip(0)).unsqueeze(0).expand(2, -1, -1).flatten(0, 1).clone()
        x[0] = x[1]
        return td.stack(x.unbind(0)[:2], 1).roll(1, 0).squeeze()

    compiled, graphs = counted(moves)
    for size in SIZES:
        rows, index = torch.arange(2 * size), torch.tensor([3, 0, 2])
        assert_same(compiled(kind(rows), index), kind(moves(rows, index)))
    assert len(graphs) <= 2


@pytest.mark.parametrize("kind", OF_TENSORS)
def test_a_view_that_needs_a_copy_is_refused(kind):
    with pytest.raises(RuntimeError, match="view"):
        counted(lambda c: c.transpose(0, 1).view(-1))[0](kind(torch.arange(6).view(2, 3)))


def test_two_calls_of_a_random_operator_are_not_merged():
    def work(x):
        return [(d.sample() - d.sample()) * x for d in (td.VonMises(x, 1.0), td.Binomial(100, logits=x))]

    assert all(
        y.any()
        for y in torch.compile(work, fullgraph=True, backend="aot_eager")(torch.ones(50, requires_grad=True))
    )


def test_a_view_copies_a_broadcast_leaf():
    d = td.Normal(torch.zeros(2, 3), torch.tensor([1.0, 2.0, 3.0]))
    assert_same(counted(lambda d: d.view(-1))[0](d), d.view(-1))


def test_a_count_that_would_be_rounded_is_refused():
    build = torch.compile(lambda probs, count: td.Binomial(count, probs).mean, backend="eager")
    assert [build(torch.ones(1), count).item() for count in (3, 4, 2**24 + 2)] == [3, 4, 2**24 + 2]
    with pytest.raises(ValueError, match="cannot hold"):
        build(torch.ones(1), 2**24 + 1)


@pytest.mark.parametrize("kind", OF_TENSORS)
def test_containers_are_built_inside(kind):
    rows = torch.arange(6).view(2, 3)
    assert_same(counted(kind)[0](rows), kind(rows))


@pytest.mark.parametrize("name", HEADS)
def test_eight_batch_sizes_cost_two_compiles(name):
    compiled, graphs = counted(policy_step(HEADS[name]))
    for size in SIZES:
        x, old = torch.randn(size, 4), HEADS[name](torch.randn(size, 4))
        out, score, divergence = compiled(x, old)
        torch.testing.assert_close(score, HEADS[name](x).log_prob(out["action"]))
        torch.testing.assert_close(divergence, td.kl_divergence(old, out["policy"]))
    assert len(graphs) <= 2


@pytest.mark.parametrize("name", HEADS)
def test_inductor(name):
    def step(x, action):
        d = HEADS[name](x)
        return d, d.sample(), d.log_prob(action)

    x = torch.randn(512, 4).requires_grad_()
    eager = HEADS[name](x)
    d, draws, scores = torch.compile(step, fullgraph=True)(x, action := eager.sample())
    want = eager.log_prob(action)
    assert type(d) is type(eager)
    torch.testing.assert_close(scores, want, rtol=1e-4, atol=1e-4)
    torch.testing.assert_close(
        *(torch.autograd.grad(s.sum(), x) for s in (scores, want)), rtol=1e-3, atol=1e-3
    )
    excess = eager.log_prob(draws) - want  # Two draws of one law have the same mean score.
    assert excess.mean().abs() < 5 * excess.std() / len(excess) ** 0.5


def test_a_thousand_calls_leak_nothing():
    compiled, graphs = counted(policy_step(HEADS["Normal"]))

    def live_after(calls):
        for _ in range(calls):
            compiled(torch.randn(8, 4), HEADS["Normal"](torch.randn(8, 4)))
        gc.collect()
        live = gc.get_objects()
        return len(live), sum(issubclass(type(x), (torch.Tensor, td.TensorContainer)) for x in live)

    (before, tensors_before), (after, tensors_after) = live_after(10), live_after(1000)
    assert tensors_after <= tensors_before
    assert after - before < 100
    assert len(graphs) == 1


@pytest.mark.parametrize("kind", OF_TENSORS)
def test_vmap_in_and_out(kind):
    rows = torch.arange(12).view(3, 4)
    assert_same(torch.vmap(lambda x: x.flip(0)[1:], in_dims=1)(kind(rows)), kind(rows.t().flip(1)[:, 1:]))
    assert_same(torch.vmap(kind, out_dims=1)(rows), kind(rows.t()))


class Policy(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(3, 4)

    def forward(self, batch):
        out = self.layer(batch["obs"])
        parts = {"move": HEADS["TanhNormal"](out[..., :2]), "pick": td.Categorical(logits=out[..., 2:])}
        policy = td.Joint(parts)
        return td.TensorDict({"policy": policy, "score": policy.log_prob(batch["action"])}, batch.shape)


def experience(size):
    action = {"move": torch.rand(size, 2), "pick": torch.randint(2, (size,))}
    return td.TensorDict({"obs": torch.randn(size, 3), "action": action}, (size,))


def test_per_sample_gradients():
    policy, batch = Policy(), experience(5)
    weights = dict(policy.named_parameters())
    score = lambda weights, row: torch.func.functional_call(policy, weights, (row,))["score"]  # noqa: E731
    each = torch.vmap(torch.func.grad(score), in_dims=(None, 0))(weights, batch)["layer.weight"]
    for row, got in zip(batch, each, strict=True):
        torch.testing.assert_close(got, torch.autograd.grad(policy(row)["score"], policy.layer.weight)[0])


def test_the_gradient_of_a_container_is_a_container():
    d = td.Normal(torch.tensor([0.0, 1.0]), torch.ones(2))
    slopes = torch.func.grad(lambda d: d.log_prob(torch.ones(2)).sum())(d)
    assert (slopes.loc.tolist(), slopes.scale.tolist()) == ([1, 0], [0, -1])


def test_vmap_draws_differ():
    policy, batch = Policy(), experience(1).expand(50)
    draws = torch.vmap(lambda row: policy(row)["policy"].sample(), randomness="different")(batch)
    assert (draws.shape, len(draws["move"].unique()), len(draws["pick"].unique())) == ((50,), 100, 2)


@pytest.mark.parametrize("strict", [False, True])
def test_export(strict):
    policy, batch = Policy(), experience(5)
    got, want = torch.export.export(policy, (experience(5),), strict=strict).module()(batch), policy(batch)
    assert got.shape == (5,)
    torch.testing.assert_close(got["score"], want["score"])
    torch.testing.assert_close(got["policy"].log_prob(batch["action"]), want["score"])


def test_a_compiled_write_through_a_view_is_whole_or_refused():
    def write(d, row):
        d[:2][0] = row

    d, row = td.Normal(torch.zeros(3), 1.0), td.Normal(5.0, 9.0)
    dense = d.clone()
    with pytest.raises(Exception, match="stored once"):
        torch.compile(write, backend="eager", fullgraph=True)(d, row)
    assert not d.loc.any()
    torch.compile(write, backend="eager", fullgraph=True)(dense, row)
    assert (dense.loc[0], dense.scale[0]) == (5, 9)
