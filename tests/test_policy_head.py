import copy
import math
import pickle

import numpy as np
import pytest
import scipy.stats
import torch
from torch.testing import assert_close
from torch.utils import _pytree

import tensordist as td

gym = pytest.importorskip("gymnasium")
spaces, batch_space, iterate = gym.spaces, gym.vector.utils.batch_space, gym.vector.utils.iterate
INF, BIGGEST = np.inf, np.finfo(np.float32).max


def box(low, high, dtype=np.float32):
    return spaces.Box(np.array(low, dtype), np.array(high, dtype), dtype=dtype)


MIXED = box([[-1, 3, -INF], [-INF, 0.25, 100]], [[2, INF, -5], [INF, 0.25, 100.5]])
NESTED = spaces.Dict(
    arm=spaces.Tuple([box([-2, 0], [2, 1]), spaces.Dict(grip=spaces.MultiBinary(2), rest=MIXED)]),
    gear=spaces.Discrete(3, start=-1),
    keys=spaces.MultiDiscrete([2, 3]),
)
SPACES = {
    "unit box": (spaces.Box(-1, 1, (3,)), "TanhNormal"),
    "bounded box": (box([[0, -3], [1e-3, 1e6]], [[1, 7], [2e-3, 2e6]]), "TanhNormal"),
    "scalar box": (spaces.Box(0, 5, ()), "TanhNormal"),
    "unbounded box": (spaces.Box(-INF, INF, (2, 1, 2)), "Normal"),
    "box to the largest float": (spaces.Box(-BIGGEST, BIGGEST, (2,)), "Normal"),
    "half-bounded box": (box([0, -INF, 2], [INF, 1e4, BIGGEST]), "TruncatedNormal"),
    "mixed box": (MIXED, "PinnedNormal"),
    "constant box": (spaces.Box(2, 2, (2,)), "PinnedNormal"),
    "float64 box": (box([0.1, -1 / 3], [0.7, 1e-9], np.float64), "TanhNormal"),
    "box beyond float32": (box([1, 1e300, -1e300], [1 + 1e-12, 2e300, 0.1], np.float64), "PinnedNormal"),
    "float16 box": (box([-INF, 0.1, 0], [INF, 0.2, INF], np.float16), "TruncatedNormal"),
    "uint8 box": (spaces.Box(0, 255, (2, 2), np.uint8), "TanhNormal"),
    "bool box": (spaces.Box(0, 1, (3,), np.bool_), "TanhNormal"),
    "unbounded int8 box": (spaces.Box(-INF, INF, (2,), np.int8), "Normal"),
    "int64 box": (box([-3, 4, 0, 2**63 - 9], [3, 4, 2**63 - 1, 2**63 - 1], np.int64), "PinnedNormal"),
    "discrete": (spaces.Discrete(4), "Categorical"),
    "discrete with start": (spaces.Discrete(3, start=-7), "Categorical"),
    "one choice": (spaces.Discrete(1, start=5), "Categorical"),
    "multi-discrete": (spaces.MultiDiscrete([2, 5, 1], start=[-1, 10, 3]), "MultiCategorical"),
    "multi-discrete grid": (spaces.MultiDiscrete([[2, 3], [4, 100]], np.int8), "MultiCategorical"),
    "multi-binary": (spaces.MultiBinary(3), "Bernoulli"),
    "multi-binary grid": (spaces.MultiBinary([2, 3]), "Bernoulli"),
    "tuple": (spaces.Tuple([spaces.Discrete(2, start=1), spaces.Box(0, 1, (2,))]), "Joint"),
    "keys that are no strings": (spaces.Dict({1: spaces.Discrete(2), 2: spaces.MultiBinary(1)}), "Joint"),
    "nested": (NESTED, "Joint"),
}
each_space = pytest.mark.parametrize("space", [space for space, _ in SPACES.values()], ids=list(SPACES))


def head_for(space):
    """A head whose outputs are about as large as its features."""
    head = td.PolicyHead(6, space)
    torch.nn.init.normal_(head.linear.weight, std=0.4)
    return head


def assert_all_contained(head, actions):
    space, values = head.action_space, head.to_space(actions)
    rows = [head.to_space(action) for action in actions]
    assert all(space.contains(row) for row in rows)
    np.testing.assert_equal(list(iterate(batch_space(space, len(rows)), values)), rows)
    assert all(np.isfinite(leaf).all() for leaf in _pytree.tree_leaves(values))


@pytest.mark.parametrize(("space", "family"), SPACES.values(), ids=list(SPACES))
@pytest.mark.parametrize("batch", [(), (0,), (2, 3)])
def test_family_and_shapes(space, family, batch):
    policy = head_for(space)(torch.randn(*batch, 6))
    action = policy.sample()
    assert type(policy).__name__ == family
    assert policy.shape == policy.log_prob(action).shape == policy.entropy().shape == batch
    assert not isinstance(space, spaces.Box) or action.shape == batch + space.shape


@each_space
@pytest.mark.parametrize("size", [1, 30, 1e4, 1e30])
def test_actions_fit_and_numbers_are_finite_for_features_of_any_size(space, size):
    head = head_for(space)
    policy, other = head(size * torch.randn(2, 24, 6))
    action, score = policy.sample_and_log_prob()
    assert_all_contained(head, action)
    assert_all_contained(head, policy.deterministic_sample)
    terms = torch.stack([score, policy.entropy(), td.kl_divergence(policy, other)])
    terms.sum().backward()
    assert terms.isfinite().all()
    assert head.linear.bias.grad.isfinite().all()


@each_space
def test_values_of_the_space_are_scored_and_come_back(space):
    head = head_for(space)
    values = head.to_space(head(3 * torch.randn(16, 6)).sample())
    actions = head.from_space(values)
    policy = head(torch.randn(16, 6))
    assert policy.log_prob(actions).isfinite().all()
    assert_close(head.to_space(actions), values, rtol=1e-6, atol=0)
    first = next(iterate(batch_space(space, 16), values))
    assert_close(policy[0].log_prob(head.from_space(first)), policy.log_prob(actions)[0])


@each_space
def test_a_rollout_stacks_and_is_saved(space, tmp_path):
    head, features = head_for(space), torch.randn(4, 3, 6)
    steps = [td.TensorDict(policy=(d := head(x)), action=d.sample(), shape=(3,)) for x in features]
    td.save(torch.stack(steps), tmp_path / "rollout")
    batch = td.load(tmp_path / "rollout").flatten()[[7, 2]]
    fresh = head(features.flatten(0, 1)[[7, 2]])
    assert_close(fresh.log_prob(batch["action"]), batch["policy"].log_prob(batch["action"]))
    assert_close(td.kl_divergence(batch["policy"], fresh), torch.zeros(2), atol=1e-5, rtol=0)


@pytest.mark.parametrize("name", ["bounded box", "half-bounded box", "mixed box", "uint8 box", "nested"])
def test_entropy_and_kl_are_the_means_of_scores(name):
    p, q = head_for(SPACES[name][0]).double()(torch.randn(2, 6, dtype=torch.float64))
    draws, scores = p.sample_and_log_prob((10_000,))
    for exact, terms in [(p.entropy(), -scores), (td.kl_divergence(p, q), scores - q.log_prob(draws))]:
        assert abs(exact - terms.mean()) < 4 * terms.std() / 100


def test_a_mixed_box_is_truncated_normals_and_pins():
    policy = head_for(MIXED).double()(torch.randn(6, dtype=torch.float64)).detach()
    free = MIXED.low < MIXED.high
    loc, scale = policy.loc[free].numpy(), policy.scale[free].numpy()
    oracle = scipy.stats.truncnorm(
        (MIXED.low[free] - loc) / scale, (MIXED.high[free] - loc) / scale, loc, scale
    )
    action = policy.sample()
    np.testing.assert_allclose(policy.log_prob(action), oracle.logpdf(action[free]).sum())
    for ours, expected, at_pin in [
        (policy.mean, oracle.mean(), 0.25),
        (policy.median, oracle.median(), 0.25),
        (policy.variance, oracle.var(), 0),
        (policy.cdf(action), oracle.cdf(action[free]), 1),
    ]:
        np.testing.assert_allclose(ours[free], expected, rtol=1e-7)
        assert ours[1, 1] == at_pin
    policy._validate_args = False
    assert policy.log_prob(action + torch.tensor(~free)) == -math.inf
    assert td.kl_divergence(*[head_for(box([x], [x]))(torch.zeros(6)) for x in (1, 2)]) == math.inf


def test_starts_and_rounding():
    assert td.PolicyHead(1, spaces.Discrete(3, start=-7)).to_space(torch.tensor(2)) == -5
    grid = td.PolicyHead(1, spaces.MultiDiscrete([[2, 3], [4, 5]], start=[[0, 10], [-4, 1]]))
    assert grid.to_space(torch.tensor([1, 2, 0, 4])).tolist() == [[1, 12], [-4, 5]]
    assert grid.from_space([[1, 12], [-4, 5]]).tolist() == [1, 2, 0, 4]
    whole = td.PolicyHead(1, spaces.Box(-2, 2, (4,), np.int32))
    assert whole.to_space(torch.tensor([-2.5, -0.6, 0.4, math.inf])).tolist() == [-2, -1, 0, 2]
    assert td.PolicyHead(1, box([0.1], [0.7])).from_space([0.1]) == torch.tensor(0.1)


def int8(*codes):
    return np.array(codes, np.int8)


@pytest.mark.parametrize(
    ("space", "mask"),
    [
        (spaces.Discrete(4, start=2), int8(0, 1, 0, 1)),
        (spaces.Discrete(4, start=2), int8(0, 0, 0, 0)),
        (spaces.MultiDiscrete([3, 2], start=[5, -1]), (int8(0, 1, 1), int8(0, 0))),
        (spaces.MultiDiscrete([[2], [3]]), ((int8(1, 1),), (int8(1, 0, 1),))),
        (spaces.MultiBinary([2, 2]), int8([0, 1], [2, 2])),
        (spaces.Tuple([spaces.Discrete(2), spaces.MultiBinary(2)]), (None, int8(1, 2))),
        (
            spaces.Dict(a=spaces.Discrete(3), b=spaces.Tuple([spaces.Discrete(2)])),
            {"a": int8(1, 1, 0), "b": (int8(0, 1),)},
        ),
    ],
)
def test_a_mask_allows_what_it_does_in_gymnasium(space, mask):
    head = td.PolicyHead(6, space)
    policy, unmasked = head(torch.randn(200, 6), mask), head(torch.randn(200, 6))
    action = policy.sample()
    space.seed(0)
    assert {repr(head.to_space(row)) for row in action} == {repr(space.sample(mask)) for _ in range(200)}
    both = torch.stack([policy, unmasked])
    terms = both.log_prob(action) + both.entropy() + td.kl_divergence(policy, both)
    terms.sum().backward()
    assert terms.isfinite().all()
    assert head.linear.weight.grad.isfinite().all()


def test_bool_masks_by_row():
    head, allowed = head_for(NESTED), torch.rand(50, 10) < 0.5
    allowed[:, [1, 3, 7]] = True
    gear, keys, grip = allowed.split([3, 5, 2], -1)
    mask = td.TensorDict({"gear": gear, "keys": keys, ("arm", "1", "grip"): grip}, shape=(50,))
    action = head(torch.randn(50, 6), mask).sample()
    assert gear.gather(-1, action["gear"][:, None]).all()
    assert keys.gather(-1, action["keys"] + torch.tensor([0, 2])).all()
    assert set(action["arm", "1", "grip"][~grip].tolist()) == {0}
    assert set(action["arm", "1", "grip"][grip].tolist()) == {0, 1}


def test_a_stored_policy_keeps_the_mask_that_it_had():
    mask = np.array([True, False])
    policy = td.PolicyHead(1, spaces.Discrete(2))(torch.zeros(1), mask)
    mask[1] = True
    assert policy.probs.tolist() == [1, 0]


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64])
def test_casts_never_round_the_bounds(dtype):
    space = box([0.1, 1000.01], [0.7, 1000.02], np.float64)
    head = head_for(space).half().to(dtype)
    policy = head(torch.randn(8, 6, dtype=dtype))
    assert torch.equal(policy.low[0], torch.tensor(space.low).to(torch.promote_types(dtype, torch.float32)))
    assert_all_contained(head, policy.sample())


def test_autocast_copies_and_the_meta_device():
    head, features = head_for(NESTED), torch.randn(4, 6)
    with torch.autocast("cpu"):
        assert head(features).entropy().dtype is torch.float32
    assert list(head.state_dict()) == ["linear.weight", "linear.bias"]
    with torch.device("meta"):
        loaded = td.PolicyHead(6, NESTED)
    loaded.to_empty(device="cpu").load_state_dict(head.state_dict())
    with torch.device("meta"):
        assigned = td.PolicyHead(6, NESTED)
    assigned.load_state_dict(head.state_dict(), assign=True)
    for twin in (loaded, assigned, copy.deepcopy(head), pickle.loads(pickle.dumps(head))):
        assert torch.equal(twin(features).entropy(), head(features).entropy())


def compiled_with_count(function):
    torch.compiler.reset()
    graphs = []

    def counting(graph, _):
        graphs.append(graph)
        return graph.forward

    return torch.compile(function, backend=counting, fullgraph=True), graphs


@torch.no_grad()
def test_a_whole_step_compiles():
    head, features, codes = head_for(NESTED), torch.randn(4, 6), torch.randint(2, (4, 5))
    mask = {"gear": int8(1, 0, 1), "keys": codes, "arm": (None, {"grip": codes[:, :2].bool()})}

    def act(features, mask, old):
        policy = head(features, mask)
        action = policy.sample()
        return action, policy.log_prob(action), policy.entropy(), td.kl_divergence(policy, old)

    policy, old = head(features, mask), head(-features)
    action, *numbers = compiled_with_count(act)[0](features, mask, old)
    assert_close(numbers, [policy.log_prob(action), policy.entropy(), td.kl_divergence(policy, old)])


def test_batch_sizes_cost_two_compilations():
    head = head_for(NESTED)
    compiled, graphs = compiled_with_count(head)
    for size in (11, 13, 17):
        features, mask = torch.randn(size, 6), {"keys": torch.randint(2, (size, 5))}
        assert_close(compiled(features, mask).entropy(), head(features, mask).entropy())
    assert len(graphs) <= 2


@pytest.mark.parametrize(
    ("space", "error", "message"),
    [
        (spaces.Text(4), TypeError, "takes Gymnasium's Box.* got a Text"),
        (spaces.Dict(a=spaces.Tuple([spaces.Sequence(MIXED)])), TypeError, r"Sequence at key \('a', '0'\)"),
        (3, TypeError, "got a int"),
        (spaces.Dict(a=spaces.Tuple([])), ValueError, "Tuple at key 'a' has no elements"),
        (spaces.Box(0, 1, (0,)), ValueError, "Box has no elements"),
        (spaces.Dict([(1, MIXED), ("1", MIXED)]), ValueError, "equal as strings"),
    ],
)
def test_unsupported_spaces(space, error, message):
    with pytest.raises(error, match=message):
        td.PolicyHead(6, space)


@pytest.mark.parametrize(
    ("mask", "error", "message"),
    [
        ({"gears": None}, KeyError, "has the keys .* got .'gears'"),
        (int8(1, 1, 1), TypeError, "Dict takes the entries"),
        ({"arm": (None,)}, ValueError, "Tuple at key 'arm' takes 2 entries"),
        ({"arm": (int8(1, 1), None)}, ValueError, "Box at key .* cannot be masked"),
        ({"gear": int8(1)}, ValueError, r"ends with \(3,\)"),
        ({"gear": torch.ones(5, 3)}, ValueError, r"broadcasts to \(4, 3\), got \(5, 3\)"),
        ({"gear": torch.ones(1, 4, 3)}, ValueError, "broadcasts to"),
        ({"gear": int8(1, 2, 0)}, ValueError, "from 0 to 1, got 2"),
        ({"gear": [0.0, -math.inf, 0.0]}, ValueError, "from 0 to 1, got -inf"),
        ({"gear": "all"}, TypeError, "mask of bools or numbers"),
        ({"gear": [False] * 3}, ValueError, "at least one class is allowed"),
        ({"keys": (int8(1, 1),)}, ValueError, r"nest to the shape \(2,\)"),
    ],
)
def test_bad_masks(mask, error, message):
    with pytest.raises(error, match=message):
        td.PolicyHead(6, NESTED)(torch.zeros(4, 6), mask)


@pytest.mark.parametrize(
    ("name", "method", "given", "message"),
    [
        ("unit box", "forward", torch.zeros(5), "expected 6 features"),
        ("unit box", "to_space", torch.zeros(2), r"ends with \(3,\), got \(2,\)"),
        ("unit box", "to_space", torch.tensor([0, math.nan, 0]), r"got nan at index \(1,\)"),
        ("unit box", "from_space", [0, 0, 1.5], "from -1.0 to 1.0, got 1.5"),
        ("discrete with start", "to_space", torch.tensor(3), "from 0 to 2, got 3"),
        ("discrete with start", "from_space", 0, "from -7 to -5, got 0"),
        ("discrete", "from_space", 1.5, "whole numbers"),
        ("tuple", "from_space", ([1, 2], [0.5, 0.5]), "one batch shape"),
    ],
)
def test_bad_values(name, method, given, message):
    with pytest.raises(ValueError, match=message):
        getattr(td.PolicyHead(6, SPACES[name][0]), method)(given)
