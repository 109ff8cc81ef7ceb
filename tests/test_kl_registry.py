import pytest
import torch
from torch import distributions as torch_distributions

import tensordist as td


def family(name, *bases):
    return type(name, bases or (td.TensorDistribution,), {"level": td.parameter(td.constraints.real)})


def test_the_most_specific_rule_wins_and_ambiguity_is_an_error():
    parent = family("Parent")
    child = family("Child", parent)
    td.register_kl(parent, parent)(lambda p, q: p.level + 1)
    td.register_kl(child, parent)(lambda p, q: p.level + 2)
    assert (td.kl_divergence(parent(0.0), child(0.0)), td.kl_divergence(child(0.0), child(0.0))) == (1, 2)
    td.register_kl(parent, child)(lambda p, q: p.level + 3)
    with pytest.raises(TypeError, match="ambiguous"):
        td.kl_divergence(child(0.0), child(0.0))


def test_a_missing_pair_names_both_types_and_the_estimate():
    p, q = td.TanhNormal(0.0, 1.0), td.StudentT(3.0)
    assert not td.has_kl(p, q)
    with pytest.raises(NotImplementedError, match=r"TanhNormal.*StudentT.*estimate_kl"):
        td.kl_divergence(p, q)
    with pytest.raises(NotImplementedError):
        torch_distributions.kl_divergence(p, q)


def test_a_missing_kl_of_joints_names_the_parts():
    p = td.Joint({"a": td.Normal(0.0, 1.0), "b": td.TanhNormal(0.0, 1.0)})
    with pytest.raises(NotImplementedError, match=r"\['b'\] have none"):
        td.kl_divergence(p, td.Joint({"a": td.Normal(0.0, 1.0), "b": td.StudentT(3.0)}))


@pytest.mark.parametrize("compute", [td.kl_divergence, torch_distributions.kl_divergence])
@pytest.mark.parametrize("right", [td, torch_distributions])
@pytest.mark.parametrize("left", [td, torch_distributions])
def test_either_side_may_be_torchs(left, right, compute):
    loc, scale = torch.randn(2, 3, 4), torch.rand(2, 3, 4) + 0.5
    want = torch_distributions.kl_divergence(*map(torch_distributions.Normal, loc, scale))
    p, q = left.Normal(loc[0], scale[0]), right.Normal(loc[1], scale[1])
    torch.testing.assert_close(compute(p, q), want)
    torch.testing.assert_close(compute(left.Independent(p, 1), right.Independent(q, 1)), want.sum(-1))
    if left is td:
        torch.testing.assert_close(compute(p.to_event(1), right.Independent(q, 1)), want.sum(-1))


def test_unlike_shapes_are_refused():
    d = td.Normal(torch.zeros(3, 2), 1.0)
    with pytest.raises(ValueError, match="event shapes"):
        td.kl_divergence(d, d.to_event(1))
    with pytest.raises(ValueError, match="broadcast"):
        td.kl_divergence(d, d.t())


def test_rounding_never_makes_it_negative():
    logits = torch.randn(2000, 7)
    assert (td.kl_divergence(td.Categorical(logits=logits), td.Categorical(logits=logits + 3)) >= 0).all()


@pytest.mark.parametrize(
    "build",
    [lambda x: td.Normal(x, 1.5), lambda x: td.Bernoulli(logits=x), lambda x: td.Poisson(x.exp())],
)
def test_the_estimate_and_its_gradient_approach_the_exact_ones(build):
    x = torch.tensor([0.3, -1.0], requires_grad=True)
    q, state = build(torch.ones(2)), torch.get_rng_state()
    exact = td.kl_divergence(build(x), q)
    estimate = td.estimate_kl(build(x), q, 200_000, torch.Generator().manual_seed(0))
    torch.testing.assert_close(estimate, exact, atol=0.02, rtol=0)
    torch.testing.assert_close(
        *(torch.autograd.grad(kl.sum(), x) for kl in (estimate, exact)), atol=0.02, rtol=0
    )
    assert torch.equal(state, torch.get_rng_state())
    with pytest.raises(ValueError, match="num_samples"):
        td.estimate_kl(q, q, 0)


UNLIKE = {
    "classes and bins": lambda: (td.Categorical(torch.ones(3)), td.TwoHot(torch.zeros(3))),
    "other bins": lambda: (td.TwoHot(torch.zeros(3)), td.TwoHot(torch.zeros(5))),
    "counts and reals": lambda: (td.Poisson(3.0), td.Normal(3.0, 1.0)),
    "reals and counts": lambda: (td.Gamma(3.0, 1.0), torch.distributions.Poisson(3.0)),
    "a point and reals": lambda: (td.Delta(0.0), td.Normal(0.0, 1.0)),
    "a density and a loss": lambda: (td.Beta(2.0, 2.0), td.SoftBernoulli(0.5)),
    "a simplex and a space": lambda: (
        td.Dirichlet(torch.ones(2)),
        td.Normal(torch.zeros(2), 1.0, event_dims=1),
    ),
    "parts": lambda: (td.Joint({"x": td.Poisson(3.0)}), td.Joint({"x": td.Normal(3.0, 1.0)})),
}


@pytest.mark.parametrize("name", UNLIKE)
def test_the_estimate_refuses_unlike_sample_spaces(name):
    with pytest.raises(ValueError, match=r"one sample space|same bins"):
        td.estimate_kl(*UNLIKE[name](), 100)


def test_the_estimate_sees_atoms():
    clamped, bins = td.ClampedNormal(0.0, 1.0), td.TwoHot(torch.zeros(3))
    assert td.estimate_kl(clamped, td.Normal(0.0, 1.0), 100) == torch.inf
    assert td.estimate_kl(td.Uniform(-1.0, 1.0), clamped, 100).isfinite()
    assert td.estimate_kl(clamped, clamped, 100) == td.estimate_kl(bins, bins, 100) == 0
