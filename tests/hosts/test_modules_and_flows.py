"""gpytorch's priors, zuko's flows, and classes that are both a module and a distribution."""

import pytest
import torch
from torch import nn
from torch.testing import assert_close

import tensordist as td

priors, flows = pytest.importorskip("gpytorch.priors"), pytest.importorskip("zuko.flows")
D, ONE, EYE = torch.distributions, torch.ones(2), torch.eye(2)
PRIORS = {
    "Normal": ((ONE, 1.0), (0 * ONE, 2.0)),
    "HalfNormal": ((ONE,), (3 * ONE,)),
    "LogNormal": ((ONE, 1.0), (0 * ONE, 2.0)),
    "Gamma": ((ONE, 2.0), (3 * ONE, 0.5)),
    "Uniform": ((0 * ONE, 1.0), (-ONE, 2.0)),
    "MultivariateNormal": ((ONE, EYE), (0 * ONE, 2 * EYE)),
}


@pytest.mark.parametrize("name", PRIORS)
@pytest.mark.parametrize("kl_divergence", [D.kl_divergence, td.kl_divergence])
def test_the_kl_against_a_gpytorch_prior(name, kl_divergence):
    first, second = PRIORS[name]
    ours, prior = getattr(td, name)(*first), getattr(priors, f"{name}Prior")(*second)
    plain, state = (getattr(D, name)(*first), getattr(D, name)(*second)), torch.get_rng_state()
    assert_close(kl_divergence(ours, prior), D.kl_divergence(*plain))
    assert_close(kl_divergence(prior, ours), D.kl_divergence(*plain[::-1]))
    assert torch.equal(torch.get_rng_state(), state)


def test_a_subclass_must_show_its_family_s_density():
    class Summed(D.Normal):
        def log_prob(self, value):
            return super().log_prob(value).sum(-1)

    loc = torch.zeros(2, requires_grad=True)
    divergence = td.kl_divergence(td.Normal(ONE, 1.0), Summed(loc, 1.0))
    assert divergence.tolist() == [0.5, 0.5]
    assert torch.autograd.grad(divergence.sum(), loc)[0].tolist() == [-1, -1]
    whole = D.Independent(priors.NormalPrior(0 * ONE, 1.0), 1)
    assert td.kl_divergence(td.Normal(ONE, 1.0, event_dims=1), whole) == 1
    with pytest.raises(NotImplementedError, match="no exact KL"):
        D.kl_divergence(td.Normal(1.0, 1.0), priors.NormalPrior(0.0, 1.0, transform=torch.exp))


@pytest.mark.parametrize("kind", ["MAF", "NSF", "NICE", "GF", "NAF"])
@pytest.mark.parametrize("conditional", [False, True])
def test_detach_cuts_the_gradient_into_a_zuko_flow(kind, conditional):
    flow, context = getattr(flows, kind)(2, 3 * conditional, transforms=2), torch.randn(3, requires_grad=True)
    d = td.TransformedDistribution(
        td.Normal(0 * ONE, 1.0, event_dims=1), flow.transform(context if conditional else None).inv
    )
    x = torch.randn(4, 2)
    for cut in (d.detach(), td.TensorDict(d=d).detach()["d"]):
        assert_close(cut.log_prob(x), d.log_prob(x))
        assert not cut.rsample().requires_grad
        if cut.log_prob(x).requires_grad:  # NAF finds its Jacobian by autograd.
            cut.log_prob(x).sum().backward()
        assert all(weights.grad is None for weights in (*flow.parameters(), context))
    d.log_prob(x).sum().backward()
    assert all(weights.grad is not None for weights in flow.parameters())


@pytest.mark.parametrize("bases", [(nn.Module, td.Normal), (td.Normal, nn.Module)])
@pytest.mark.parametrize("scale", [1.0, torch.ones(3, 2)])
def test_a_module_that_is_a_distribution_has_its_parameter_or_is_refused(bases, scale):
    class Q(*bases):
        def __init__(self, loc, keep):
            nn.Module.__init__(self)
            if keep:
                self.location = loc
            td.Normal.__init__(self, loc, scale)

    loc = nn.Parameter(torch.zeros(2))
    with pytest.raises(
        TypeError, match=r"would lack the nn\.Parameter given as loc; use .*DistributionModule"
    ):
        Q(loc, keep=False)
    assert [id(x) for x in Q(loc, keep=True).parameters()] == [id(loc)]
    assert Q(torch.zeros(2), keep=False).mean.sum() == 0
