"""What every family gets from its declarations."""

import subprocess
import sys

import pytest
import torch

import tensordist as td
from tensordist import tensor_distribution


@pytest.mark.parametrize(
    "build",
    [
        lambda loc: td.Normal(loc, torch.ones(4), shape=(32,)),
        lambda loc: td.Normal(loc, 1.0, event_dims=1),
        lambda loc: td.Normal(loc, 1).to_event(1),
        lambda loc: td.Independent(td.Normal(loc, 1), 1),
    ],
)
def test_the_ways_to_make_an_event(build):
    d = build(torch.zeros(32, 4))
    assert d.shape == d.batch_shape == (32,)
    assert d.sample().shape == (32, 4)
    assert d.log_prob(d.sample()).shape == d.entropy().shape == td.kl_divergence(d, d).shape == (32,)
    assert d.expand(2, 32).shape == d.expand((2, 32)).shape == d.expand([2, 32]).shape == (2, 32)
    assert isinstance(d.params, td.TensorDict)


@pytest.mark.parametrize(
    ("build", "error", "message"),
    [
        (lambda: td.Normal(0.0, torch.tensor([1.0, -2.0])), ValueError, r"scale.*-2.*index \(1,\)"),
        (lambda: td.Normal(torch.nan, 1.0), ValueError, "loc"),
        (lambda: td.TanhNormal(0.0, 1.0, 2.0, 2.0), ValueError, "low.*high|high.*low"),
        (lambda: td.TruncatedNormal(0.0, 1.0, 2.0, 1.0), ValueError, "low.*high|high.*low"),
        (lambda: td.Normal(torch.zeros(3), torch.ones(2)), ValueError, r"\(2,\) of scale"),
        (lambda: td.Normal(torch.zeros(3), torch.ones(3, device="meta")), ValueError, "scale on device cpu"),
        (lambda: td.Normal(torch.zeros(3, 2), 1.0, shape=(2,)), ValueError, r"shape=\(2,\)"),
        (lambda: td.Normal(torch.zeros(3), 1.0, event_dims=2), ValueError, "event_dims"),
        (lambda: td.Normal(0.0), TypeError, "scale"),
        (lambda: td.Normal(0.0, std=1.0, scale=1.0), TypeError, "std"),
        (lambda: td.Normal("0", 1.0), TypeError, "loc"),
        (lambda: td.Bernoulli(0.5, 0.0), ValueError, "exactly one of"),
        (lambda: td.Normal(torch.zeros(3), 1.0).log_prob(torch.zeros(2)), ValueError, r"got shape \(2,\)"),
        (
            lambda: torch.stack([td.Normal(0.0, 1.0), td.Laplace(0.0, 1.0)]),
            ValueError,
            "Normal with a Laplace",
        ),
        (lambda: td.Normal(0.0, 1.0).to(torch.long), TypeError, "floating"),
        (lambda: td.Binomial(2**24 + 1, 0.5), ValueError, "total_count: torch.float32 cannot hold 16777217"),
        (lambda: td.Poisson(1.0).rsample(), NotImplementedError, r"sample\(\)"),
    ],
)
def test_errors_name_the_parameter(build, error, message):
    with pytest.raises(error, match=message):
        build()


def test_validation_follows_torch():
    assert td.Normal(0.0, -1.0, validate_args=False).scale == -1
    torch.distributions.Distribution.set_default_validate_args(False)
    assert td.Exponential(3.0).log_prob(-1.0) == -torch.inf
    with pytest.raises(ValueError, match="scale"):
        td.Normal(0.0, -1.0, validate_args=True)


def test_nothing_goes_stale():
    logits = torch.zeros(2, 2)
    d = td.Categorical(logits=logits)
    assert d.probs[0].tolist() == [0.5, 0.5]
    logits[0, 0] = -torch.inf
    d[1] = td.Categorical(probs=torch.tensor([1.0, 0.0]))
    assert d.probs.tolist() == [[0, 1], [1, 0]]


def test_forms_and_defaults_stack():
    mixed = torch.stack([td.Bernoulli(probs=0.25), td.Bernoulli(logits=0.0)])
    torch.testing.assert_close(mixed.probs, torch.tensor([0.25, 0.5]))
    assert torch.stack([td.TanhNormal(0.0, 1.0), td.TanhNormal(0.0, 1.0, high=3.0)]).high.tolist() == [1, 3]


def test_a_failed_write_leaves_a_distribution_as_it_was():
    d = td.Normal(torch.zeros(3, 2), torch.ones(3, 2), event_dims=1)
    with pytest.raises(ValueError, match="loc"):
        d[0] = td.Normal(torch.ones(5), 2.0, event_dims=1)
    with pytest.raises(ValueError, match="scale"):
        d.scale = -1.0
    assert (d.loc.unique().tolist(), d.scale.unique().tolist()) == ([0], [1])


def test_an_assigned_parameter_broadcasts_and_replaces_its_other_form():
    d = td.Bernoulli(probs=torch.tensor([0.1, 0.2], dtype=torch.float64))
    d.logits = 0.0
    assert (list(d.params.keys()), d.probs.tolist(), d.dtype) == (["logits"], [0.5, 0.5], torch.float64)
    with pytest.raises(ValueError, match=r"probs must broadcast to \(2,\)"):
        d.probs = torch.rand(3)


def test_cross_entropy():
    p, q = td.Normal(0.0, 1.0), td.Normal(1.0, 2.0)
    torch.testing.assert_close(p.cross_entropy(q), -q.log_prob(p.mean) + p.variance / (2 * q.variance))


def test_every_name_of_torch_distributions_is_here():
    assert set(torch.distributions.__all__) <= set(td.__all__)
    assert all(hasattr(td, name) for name in td.__all__)
    from tensordist.constraints import positive
    from tensordist.kl import kl_divergence
    from tensordist.transforms import TanhTransform

    assert positive is torch.distributions.constraints.positive
    assert td.constraints is torch.distributions.constraints
    assert TanhTransform is torch.distributions.TanhTransform
    assert kl_divergence is td.kl_divergence


def test_every_family_has_a_tensor_name_and_a_case():
    from tests.cases import ORDINARY

    exported = [getattr(td, name) for name in td.__all__]
    families = {x for x in exported if isinstance(x, type) and issubclass(x, td.TensorDistribution)}
    families.remove(td.TensorDistribution)
    assert all(getattr(tensor_distribution, f"Tensor{family.__name__}") is family for family in families)
    assert families <= {type(case.build()) for case in ORDINARY}


def test_importing_changes_no_setting_and_loads_no_extra():
    program = """
import gc, sys, torch
def settings():
    return (torch.distributions.Distribution._validate_args, torch.get_default_dtype(), torch.get_num_threads(),
            torch.get_rng_state().tolist(), gc.isenabled())
before, loaded = settings(), set(sys.modules)
import tensordist
assert settings() == before
print(*(set(sys.modules) - loaded))
"""
    added = subprocess.run(
        [sys.executable, "-c", program], capture_output=True, text=True, check=True
    ).stdout.split()
    assert "tensordist" in added
    assert not {
        "scipy",
        "pyro",
        "matplotlib",
        "tensordict",
        "torchrl",
        "gymnasium",
        "torch._dynamo",
        "sympy",
    } & set(added)


def test_overrides_with_torchs_signatures_are_used():
    class Summed(td.Normal):
        def sample(self, sample_shape=()):
            return super().sample(sample_shape).abs()

        def rsample(self, sample_shape=()):
            return super().rsample(sample_shape).abs()

        def log_prob(self, value):
            return super().log_prob(value).sum(-1)

    d = Summed(torch.zeros(20, 3), 1.0)
    for draws, scores in (d.sample_and_log_prob(), d.rsample_and_log_prob()):
        assert (draws > 0).all()
        assert torch.equal(scores, d.log_prob(draws))
    assert not td.estimate_kl(d, d, 10).any()


def test_a_namesake_of_torchs_family_keeps_its_law():
    class Normal(torch.distributions.Normal):
        def log_prob(self, value):
            return 0 * super().log_prob(value)

    assert td.Independent(Normal(torch.zeros(2), 1.0), 1).log_prob(torch.zeros(2)) == 0


def test_a_plain_attribute_survives_half_precision():
    d = td.Categorical(logits=torch.zeros(2, 3, dtype=torch.bfloat16))
    d.masks = torch.ones(2, 3)
    assert d.sample().shape == (2,)


@pytest.mark.parametrize(
    ("change", "error"),
    [
        (lambda params: params.update(loc=torch.ones(2), scale=torch.ones(2, 2)), ValueError),
        (lambda params: params.__setitem__("sclae", torch.ones(2)), KeyError),
        (lambda params: params.pop("loc"), KeyError),
    ],
)
def test_params_takes_only_what_the_distribution_can_hold(change, error):
    d = td.Normal(torch.zeros(2), 1.0)
    with pytest.raises(error):
        change(d.params)
    assert (d.loc.tolist(), list(d.params.keys())) == ([0, 0], ["loc", "scale"])
    d.params["loc"] = torch.ones(2)
    assert d.mean.tolist() == [1, 1]


def test_an_estimate_outside_the_support_is_infinite():
    assert td.estimate_kl(td.Normal(0.0, 1.0), td.Gamma(1.0, 1.0), 100) == torch.inf


def test_a_subclass_may_note_its_device():
    class Placed(td.Normal):
        def __init__(self, device):
            self.device = device
            super().__init__(torch.zeros(2, device=self.device), 1.0)
            self.device = device

    d = Placed("meta")
    assert d[0].device == torch.device("meta")
    with pytest.raises(ValueError, match=r"'loc'.*device"):
        d.device = "cpu"


@pytest.mark.parametrize("sample_shape", [[2, 3], torch.tensor([2, 3]), torch.tensor([2, 3]).numpy()])
def test_a_sample_shape_is_any_sequence(sample_shape):
    d = td.Normal(0.0, 1.0)
    assert d.sample(sample_shape).shape == d.rsample(sample_shape).shape == (2, 3)
