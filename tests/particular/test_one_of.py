"""OneOf against the Categorical of all its outcomes, and in PolicyHead against Gymnasium."""

import math

import numpy as np
import pytest
import torch
from torch.testing import assert_close

import tensordist as td
from tests.cases.mixtures import one_of
from tests.cases.table import t


def tree(x):
    options = {"a": td.Categorical(logits=x[2:5]), "b": td.Categorical(logits=x[5:])}
    return td.OneOf(td.Categorical(logits=x[:2]), options)


def flat(x):
    choice = x[:2].softmax(0)
    return torch.distributions.Categorical(
        torch.cat([choice[0] * x[2:5].softmax(0), choice[1] * x[5:].softmax(0)])
    )


def test_it_is_the_categorical_of_its_outcomes():
    x, y = torch.randn(2, 7, dtype=torch.float64, requires_grad=True)
    values = tree(x).enumerate_support()
    for got, want in (
        (tree(x).log_prob(values), flat(x).logits),
        (tree(x).entropy(), flat(x).entropy()),
        (td.kl_divergence(tree(x), tree(y)), torch.distributions.kl_divergence(flat(x), flat(y))),
        (tree(x).log_prob(tree(x).mode), flat(x).logits.max()),
    ):
        assert_close(got, want)
        assert_close(torch.autograd.grad(got.sum(), x), torch.autograd.grad(want.sum(), x))
    assert abs(td.estimate_kl(tree(x), tree(y), 20_000) - td.kl_divergence(tree(x), tree(y))) < 0.1


def test_only_the_chosen_option_counts():
    d = one_of().clone().requires_grad_()
    value = d.sample()
    value["choice"] = torch.arange(3)
    value["move"][1:], value["use", "tool"][0], value["wait"][:2] = math.nan, -100, math.inf
    own = [d[name][k].log_prob(value[name][k]) for k, name in enumerate(d.options)]
    log_probs = d.log_prob(value)
    assert_close(log_probs, d.choice.log_prob(value["choice"]) + torch.stack(own))
    assert_close(d.log_prob_parts(value)["move"], t(own[0].item(), 0, 0))
    (gradient,) = torch.autograd.grad(log_probs.sum(), d["move"].loc)
    assert gradient[0].all() and not gradient[1:].any()
    value["use", "tool"][1] = 5
    with pytest.raises(ValueError, match=r"'tool'.*support"):
        d.log_prob(value)


def test_rsample_keeps_the_options_gradients():
    d = one_of().clone().requires_grad_()
    value, log_probs = d.rsample_and_log_prob((4,))
    assert value["move"].requires_grad and value["use", "force"].requires_grad and not d.has_rsample
    assert_close(log_probs, d.log_prob(value))


def test_an_infinite_kl_counts_only_if_its_option_can_be_chosen():
    logits = torch.tensor([[0, -math.inf], [0, -500.0]], requires_grad=True)
    p, q = (
        td.OneOf(td.Categorical(logits=logits), {"a": td.Normal(0.0, 1.0), "b": td.Uniform(0.0, high)})
        for high in (2.0, 1.0)
    )
    divergence = td.kl_divergence(p, q)
    assert divergence.tolist() == [0, math.inf]
    assert torch.autograd.grad(divergence[0], logits)[0].isfinite().all()


def test_errors():
    coin, normal = td.Categorical(torch.ones(2)), td.Normal(0.0, 1.0)
    d, swapped = (td.OneOf(coin, dict.fromkeys(names, normal)) for names in ("ab", "ba"))
    for error, words, work in (
        (td.MismatchError, "names", lambda: torch.stack([d, swapped])),
        (NotImplementedError, "options are", lambda: td.kl_divergence(d, swapped)),
        (ValueError, "in that order", lambda: td.estimate_kl(d, swapped, 2)),
        (td.MismatchError, "2 classes", lambda: td.OneOf(coin, {"a": normal})),
        (ValueError, "named 'choice'", lambda: td.OneOf(coin, {"a": normal, "choice": normal})),
        (TypeError, "must be a Categorical", lambda: td.OneOf(normal, {"a": normal})),
        (TypeError, "dict of distributions", lambda: td.OneOf(coin, [normal, normal])),
        (KeyError, "'b'.*missing", lambda: d.log_prob({"choice": 0, "a": 0.0})),
        (ValueError, "'choice'.*support", lambda: d.log_prob({"choice": 2, "a": 0.0, "b": 0.0})),
    ):
        with pytest.raises(error, match=words):
            work()


@pytest.fixture
def spaces():
    return pytest.importorskip("gymnasium").spaces


def either(spaces):
    aim = spaces.Tuple(
        [spaces.Box(1.0, 2.0, (2,)), spaces.OneOf([spaces.MultiBinary(2), spaces.Discrete(2)])]
    )
    return spaces.OneOf([spaces.Discrete(3, start=-1), aim])


@pytest.mark.parametrize("options", [{}, {"state_dependent_scale": False, "mixture_components": 2}])
@pytest.mark.parametrize("nested", [False, True])
def test_a_head_goes_to_the_space_and_back(spaces, nested, options):
    from gymnasium.vector.utils import batch_space, iterate

    space = spaces.Dict(act=either(spaces), go=spaces.Discrete(2)) if nested else either(spaces)
    head, batched = td.PolicyHead(4, space, **options), batch_space(space, 12)
    policy = head(torch.randn(12, 4))
    action, log_probs = policy.sample_and_log_prob()
    values = head.to_space(action)
    assert batched.contains(values) and all(space.contains(x) for x in iterate(batched, values))
    assert_close(policy.log_prob(head.from_space(values)), log_probs)
    assert_close(policy[0].log_prob(head.from_space(head.to_space(action[0]))), log_probs[0])
    assert policy.log_prob(head.from_space(batched.sample())).isfinite().all()


def test_a_head_takes_masks_and_refuses_bad_values(spaces):
    head, features = td.PolicyHead(4, either(spaces)), torch.randn(20, 4)
    only_last = np.array([0, 0, 1], np.int8)
    assert set(head.to_space(head(features, {"choice": [True, False], "0": only_last}).sample())) == {(0, 1)}
    assert (head(features, (only_last, None)).sample()["0"] == 2).all()
    for error, words, work in (
        (ValueError, "a mask for each", lambda: head(features, (None,))),
        (ValueError, "from 0 to 1", lambda: head.from_space((2, 0))),
        (ValueError, "from -1 to 1", lambda: head.from_space((0, 5))),
        (ValueError, "one index and one value", lambda: head.from_space((0, 0, 0))),
        (TypeError, "a pair", lambda: head.from_space(3)),
    ):
        with pytest.raises(error, match=words):
            work()
