import copy
import io
import itertools
import warnings

import numpy as np
import pytest
import safetensors.torch
import scipy.stats
import torch
from torch.testing import assert_close

import tensordist as td
from tests.test_policy_head import MIXED, SPACES, assert_all_contained, box, compiled_with_count, spaces

BOUNDED = box([[0, -3], [1e-3, 1e3]], [[1, 7], [2e-3, 2e3]])
FAMILIES = {
    "auto": td.TanhNormal,
    "tanh": td.TanhNormal,
    "normal": td.Normal,
    "truncated": td.TruncatedNormal,
    "beta": td.ScaledBeta,
}


def trained(space, **options):
    head = td.PolicyHead(6, space, **options)
    for weights in head.parameters():
        torch.nn.init.normal_(weights, std=0.4)
    return head


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("count", [1, 3])
@pytest.mark.parametrize("dependent", [True, False])
def test_every_choice_acts_inside_the_space_and_trains(family, count, dependent):
    space = spaces.Dict(push=BOUNDED, pick=spaces.Discrete(3), turn=spaces.Box(-1, 1, ()))
    head = trained(space, box_family=family, mixture_components=count, state_dependent_scale=dependent)
    for size in (1, 30, 1e30):
        policy = head(size * torch.randn(8, 6))
        push = policy["push"].component_distribution if count > 1 else policy["push"]
        assert type(push) is FAMILIES[family]
        assert (push.shape, push.event_shape) == ((8, 3) if count > 1 else (8,), (2, 2))
        action, log_prob = policy.sample_and_log_prob()
        assert_all_contained(head, action)
        assert_all_contained(head, policy.deterministic_sample)
        log_prob.sum().backward()
        assert log_prob.isfinite().all()
    assert all(weights.grad.isfinite().all() and weights.grad.all() for weights in head.parameters())
    assert head(torch.zeros(0, 6)).sample().shape == (0,)


@pytest.mark.parametrize("family", ["auto", "normal", "truncated"])
@pytest.mark.parametrize("name", [name for name in SPACES if "box" in name or name == "nested"])
def test_families_that_take_any_box(family, name):
    head = trained(SPACES[name][0], box_family=family, mixture_components=2, state_dependent_scale=False)
    action, log_prob = head(torch.randn(8, 6)).sample_and_log_prob()
    assert_all_contained(head, action)
    assert log_prob.isfinite().all()


@pytest.mark.parametrize("scale", [0.002, 0.3, 50.0])
@pytest.mark.parametrize("dependent", [True, False])
def test_the_initial_scale(scale, dependent):
    space = spaces.Tuple([spaces.Discrete(2), box([2], [6]), spaces.Box(-np.inf, np.inf, (2,))])
    options = {"initial_scale": scale, "state_dependent_scale": dependent}
    for family, unit in [("auto", 1), ("normal", 2), ("truncated", 2)]:
        head = trained(space, box_family=family, **options)
        head.reset_parameters()
        policy = head(torch.zeros(6))
        assert_close(policy["1"].scale, torch.tensor([unit * scale]), atol=0, rtol=1e-5)
        assert_close(policy["2"].scale, torch.tensor([scale] * 2), atol=0, rtol=1e-5)
        assert policy["0"].probs.tolist() == [0.5, 0.5]
    beta = td.PolicyHead(6, box([2], [6]), box_family="beta", **options)(torch.zeros(6))
    half = 1 + 0.5 / scale**2
    assert beta.stddev.item() == pytest.approx(scipy.stats.beta(half, half, 2, 4).std(), rel=1e-5)


def test_a_free_scale_ignores_the_features():
    head = trained(spaces.Dict(b=BOUNDED, a=MIXED, c=spaces.Discrete(2)), state_dependent_scale=False)
    first, second = head(torch.randn(2, 6))
    for key in "ab":
        assert torch.equal(first[key].scale, second[key].scale)
        assert (first[key].loc != second[key].loc).all()
    assert (head.linear.out_features, head.spread.shape) == (12, (10,))
    discrete = td.PolicyHead(6, spaces.Discrete(2), state_dependent_scale=False)
    assert list(discrete.state_dict()) == ["linear.weight", "linear.bias"]


def test_a_mixture_imitates_two_modes():
    head = td.PolicyHead(1, spaces.Box(-2, 2, (1,)), box_family="normal", mixture_components=2)
    shown = torch.cat([torch.randn(150, 1) / 10 - 1, torch.randn(50, 1) / 10 + 1])
    optimiser = torch.optim.Adam(head.parameters(), 0.05)
    for _ in range(150):
        optimiser.zero_grad()
        (-head(torch.zeros(1)).log_prob(shown).mean()).backward()
        optimiser.step()
    policy = head(torch.zeros(1))
    locs, order = policy.component_distribution.loc.flatten().sort()
    assert_close(locs, torch.tensor([-1.0, 1.0]), atol=0.05, rtol=0)
    assert_close(policy.mixture_distribution.probs[order], torch.tensor([0.75, 0.25]), atol=0.03, rtol=0)


@torch.no_grad()
def test_options_compile():
    space = spaces.Dict(b=BOUNDED, a=spaces.Discrete(2))
    head = trained(space, box_family="truncated", mixture_components=2, state_dependent_scale=False)
    features = torch.randn(4, 6)
    action, expected = head(features).sample_and_log_prob()
    assert_close(compiled_with_count(lambda x, a: head(x).log_prob(a))[0](features, action), expected)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"box_family": "mixture"}, "box_family must be one of .* mixture_components"),
        ({"box_family": "beta"}, "Box at key 'a' needs finite bounds"),
        ({"box_family": "tanh"}, "Box at key 'a' needs finite bounds"),
        ({"mixture_components": 0}, "at least 1"),
        ({"initial_scale": 0.0}, "above 0.001"),
        ({"initial_scale": np.nan}, "above 0.001"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(ValueError, match=message):
        td.PolicyHead(6, spaces.Dict(a=MIXED), **options)


def ordered(names):
    inner = {"x": spaces.Box(-1, 1, (1,)), "y": spaces.Box(0, 3, (2,))}
    arm = spaces.Tuple([spaces.Dict([(name, inner[name]) for name in names[3:]])])
    outer = {"a": arm, "g": spaces.Discrete(4), "s": spaces.Box(-1, 1, (2,))}
    return spaces.Dict([(name, outer[name]) for name in names[:3]])


def by_torch_save(state):
    torch.save(state, file := io.BytesIO())
    return torch.load(io.BytesIO(file.getvalue()))


def by_safetensors(state):
    return safetensors.torch.load(safetensors.torch.save(state))


def averaged(state):
    return {key: 0.3 * x.double() + 0.7 * x.double() for key, x in state.items()}


def assert_same_policy(first, second):
    features = torch.randn(5, 6)
    action, log_prob = first(features).sample_and_log_prob()
    assert_close(second(features).log_prob(action), log_prob)


@pytest.mark.parametrize("route", [copy.deepcopy, by_torch_save, by_safetensors, averaged])
@pytest.mark.parametrize("options", [{}, {"state_dependent_scale": False, "mixture_components": 2}])
def test_weights_follow_their_keys(route, options):
    for saved, loaded in itertools.product(["agsxy", "agsyx", "sgaxy", "gsayx"], repeat=2):
        source, target = (torch.nn.Sequential(trained(ordered(x), **options)) for x in (saved, loaded))
        state = route(source.state_dict())
        if saved == "agsxy" != loaded and not hasattr(state, "_metadata"):
            with pytest.warns(UserWarning, match="does not say in which order"):
                target.load_state_dict(state)
            continue
        with warnings.catch_warnings():
            warnings.simplefilter("error")
            target.load_state_dict(state)
        assert_same_policy(source, target)
        assert_close(dict(state), dict(route(source.state_dict())))


@pytest.mark.filterwarnings("error")
def test_a_checkpoint_of_the_first_release_loads_by_position():
    source, target = trained(ordered("sgayx")), trained(ordered("sgayx"))
    target.load_state_dict(torch.nn.ModuleDict({"linear": source.linear}).state_dict())
    assert_same_policy(source, target)


@pytest.mark.parametrize("space", [space for space, _ in SPACES.values()], ids=list(SPACES))
def test_the_layout_covers_every_weight(space):
    head = td.PolicyHead(6, space)
    assert sum(rows for rows, _ in head._layout().values()) == head.linear.out_features
    assert list(head.state_dict()) == ["linear.weight", "linear.bias"]
    assert not head.linear.bias.any()


def test_a_checkpoint_of_another_space():
    def head(**sizes):
        return trained(spaces.Dict(**{name: spaces.Discrete(n) for name, n in sizes.items()}))

    source = head(b=2, a=3)
    for other in (head(b=3, a=2), head(a=3, c=2)):
        before = copy.deepcopy(other.state_dict())
        with pytest.raises(RuntimeError, match="would go to other actions"):
            other.load_state_dict(source.state_dict())
        assert_close(other.state_dict(), before)
    with pytest.raises(RuntimeError, match="size mismatch"):
        head(b=2, a=4).load_state_dict(source.state_dict())
    with pytest.raises(RuntimeError, match="damaged"):
        source.load_state_dict(source.state_dict() | {"_extra_state": torch.zeros(3)})
    renamed = head(b=2, z=3)
    renamed.load_state_dict(source.state_dict())
    assert torch.equal(renamed.linear.weight, source.linear.weight)
