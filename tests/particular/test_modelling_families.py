"""What the table cannot say of the families from Pyro, NumPyro and SciPy."""

import itertools
import math

import pyro
import pyro.distributions
import pytest
import torch
from pyro.infer import Trace_ELBO
from scipy import stats
from torch.testing import assert_close

import tensordist as td
from tests.cases import ORDINARY
from tests.cases.table import t

IN_PYRO = [
    "AsymmetricLaplace",
    "BetaBinomial",
    "DirichletMultinomial",
    "GammaPoisson",
    "MultivariateStudentT",
    "OrderedLogistic",
]


def ordinary(name):
    return next(case for case in ORDINARY if case.name.split("-")[0] == name).build()


@pytest.mark.parametrize("name", IN_PYRO)
def test_a_model_has_the_same_elbo_with_pyros_class(name):
    d = ordinary(name)
    data, (first, *others) = d.sample((5,)), d.params.values()

    def loss_and_gradient(make):
        centre = torch.tensor(0.1, dtype=torch.float64, requires_grad=True)

        def model():
            factor = pyro.sample("factor", pyro.distributions.LogNormal(0 * centre.detach(), 1.0))
            with pyro.plate("rows", 3, dim=-1), pyro.plate("data", 5, dim=-2):
                pyro.sample("x", make(first * factor, *others), obs=data)

        def guide():
            pyro.sample("factor", pyro.distributions.LogNormal(centre, 0.2))

        torch.manual_seed(0)
        loss = Trace_ELBO().differentiable_loss(model, guide)
        return loss, torch.autograd.grad(loss, centre)

    ours = loss_and_gradient(lambda *arguments: type(d)(*arguments).to_pyro())
    assert_close(ours, loss_and_gradient(getattr(pyro.distributions, name)))


@pytest.mark.parametrize(
    "name", ["OrderedLogistic", "VonMisesFisher", "Triangular", "LogUniform", "InverseWishart"]
)
def test_any_weights_of_a_module_give_a_valid_distribution(name):
    d = ordinary(name)
    module = td.DistributionModule(d)
    value = d.sample()
    assert_close(module().log_prob(value), d.log_prob(value))
    assert len(list(module.parameters())) == len(d.params.keys())
    with torch.no_grad():
        for weights in module.parameters():
            weights.normal_(0, 3)
    assert type(d)(**module().params, validate_args=True).sample().isfinite().all()


@pytest.mark.parametrize(
    "trainable", [["peak"], ["low"], ["high"], ["low", "peak"], ["peak", "high"], ["low", "high"], True]
)
def test_training_keeps_three_bounds_in_order(trainable):
    d = td.Triangular(t(0, 0, 0), t(0, 0.3, 1), t(1, 1, 1))
    module = td.DistributionModule(d, trainable)
    assert_close(dict(module().params), dict(d.params))
    for size in (-50, 4, 50):
        with torch.no_grad():
            for weights in module.parameters():
                weights.fill_(size)
        found = module()
        assert ((found.low <= found.peak) & (found.peak <= found.high)).all()


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: td.OrderedLogistic(0.0, t(1, 0)), "cutpoints"),
        (lambda: td.VonMisesFisher(t(1, 1), 1.0), "loc"),
        (lambda: td.VonMisesFisher(t(1), 1.0), "two coordinates"),
        (lambda: td.Triangular(0.0, 2.0, 1.0), "peak <= high"),
        (lambda: td.Triangular(1.0, 1.0, 1.0), "low < high"),
        (lambda: td.LogUniform(1.0, math.inf), "high < inf"),
        (lambda: td.DiscreteUniform(0.5, 3), "low"),
        (lambda: td.DiscreteUniform(3, 2), "low <= high"),
        (lambda: td.DiscreteUniform(0, 2**24 + 1), "cannot hold"),
        (lambda: td.PlackettLuce(t(0, 0), k=3), "k must be from 1"),
        (lambda: td.PlackettLuce(t(0, -math.inf)), "at least k"),
        (lambda: td.PlackettLuce(t(0, 0, 0), k=2).log_prob(torch.tensor([1, 1])), "support"),
        (lambda: td.DirichletMultinomial(t(), 3), "one entry"),
        (lambda: td.InverseWishart(1.0, torch.eye(3)), "df > 2"),
    ],
)
def test_bad_input_is_named(build, message):
    with pytest.raises(ValueError, match=message):
        build()


def test_rankings_are_listed_only_where_they_are_few():
    assert sorted(td.PlackettLuce(torch.zeros(5), k=3).enumerate_support().tolist()) == [
        list(order) for order in itertools.permutations(range(5), 3)
    ]
    d = td.PlackettLuce(torch.zeros(1000), k=300)
    assert_close(d.log_prob(d.sample()), torch.tensor(math.lgamma(701) - math.lgamma(1001)))
    assert not d.has_enumerate_support and not td.has_kl(d, d)
    for call in (d.entropy, lambda: td.kl_divergence(d, d)):
        with pytest.raises(NotImplementedError, match="100,000 rankings"):
            call()


@pytest.mark.parametrize("size", [2, 3, 1000])
@pytest.mark.parametrize("concentration", [1e-6, 5.0, 1e6])
def test_samples_on_the_sphere_and_their_gradients(size, concentration):
    torch.manual_seed(0)
    loc = torch.nn.functional.normalize(torch.randn(size, dtype=torch.float64), dim=0)
    kappa = t(concentration).repeat(1000).requires_grad_()
    d = td.VonMisesFisher(loc, kappa)
    cosines = d.rsample() @ loc
    (slopes,) = torch.autograd.grad(cosines.sum(), kappa)
    mean = d[0].mean @ loc
    (slope,) = torch.autograd.grad(mean, kappa)
    for found, exact in ((cosines, mean), (slopes, slope[0])):
        assert abs(found.mean() - exact) < 5 * found.std() / math.sqrt(len(found))


def test_inverse_gaussian_samples_move_as_their_quantiles_do():
    parameters = t(1e6, 1, 1e-3).requires_grad_(), t(1, 2, 1e3).requires_grad_()
    d = td.InverseGaussian(*parameters)
    samples = d.rsample()
    quantiles = d.icdf(d.cdf(samples).detach())
    got, want = (torch.autograd.grad(x.sum(), parameters) for x in (samples, quantiles))
    assert_close(got, want, rtol=1e-6, atol=0)


def test_inverse_wishart_has_scipys_density_and_moments():
    d = ordinary("InverseWishart")[0]
    theirs, value = td.testing.to_scipy(d), d.sample()
    want = theirs.logpdf(value.numpy()), theirs.mean(), theirs.var(), theirs.mode()
    assert_close((d.log_prob(value), d.mean, d.variance, d.mode), tuple(map(torch.as_tensor, want)))


def test_the_concentration_has_no_false_gradient_at_the_poisson_limit():
    log_concentration = t(20, 30, 40).requires_grad_()
    log_probs = td.NegativeBinomial2(4.5, log_concentration.exp()).log_prob(9.0)
    (slopes,) = torch.autograd.grad(log_probs.sum(), log_concentration)
    assert_close(slopes, (9 - 4.5**2) / 2 / log_concentration.detach().exp(), rtol=1e-5, atol=1e-13)


def test_beta_binomial_sums_over_a_billion_trials():
    d = td.BetaBinomial(t(2), 3.0, 1e9)
    assert_close(d.cdf(2e8), t(stats.beta(2, 3).cdf(0.2)), rtol=1e-7, atol=0)
    assert_close(d.entropy(), t(stats.beta(2, 3).entropy() + math.log(1e9)), rtol=1e-8, atol=0)
