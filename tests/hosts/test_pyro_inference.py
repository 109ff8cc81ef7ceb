"""Pyro's inference on our distributions, against exact answers and the same model in Pyro's classes."""

import subprocess
import sys
from types import SimpleNamespace

import pytest
import torch
from torch.testing import assert_close

import tensordist as td

pyro = pytest.importorskip("pyro")
infer, autoguide, reparam = (
    pytest.importorskip(f"pyro.infer{name}") for name in ("", ".autoguide", ".reparam")
)
dist, poutine = pyro.distributions, pyro.poutine
pytestmark = pytest.mark.filterwarnings("error:Ambiguous kl_divergence")

DATA = torch.tensor([1.2, 0.4, 2.1, 1.7, 0.9, 1.5])
# The posterior of the mean of unit normals, under a standard normal prior.
POSTERIOR = td.Normal(DATA.sum() / 7, 7**-0.5)


def adapted(name):
    return lambda *args, **options: getattr(td, name)(*args, **options).to_pyro()


# Our families under the names of `pyro.distributions`, so that one model can be run with either.
ours = SimpleNamespace(**{name: adapted(name) for name in td.__all__})


@pytest.fixture(autouse=True)
def empty_param_store():
    pyro.clear_param_store()


def normal_mean(lib=ours, data=DATA):
    mean = pyro.sample("mean", lib.Normal(0.0, 1.0))
    with pyro.plate("data", len(DATA)):
        pyro.sample("x", lib.Normal(mean, 1.0), obs=data)


def fit(model, guide, elbo, steps, rate=0.1):
    optimiser = pyro.optim.ClippedAdam({"lr": rate, "lrd": 0.02 ** (1 / steps), "betas": (0.9, 0.9)})
    svi = infer.SVI(model, guide, optimiser, elbo)
    return [svi.step() for _ in range(steps)]


def many(elbo, particles, nesting=1):
    return elbo(num_particles=particles, vectorize_particles=True, max_plate_nesting=nesting)


def loss_and_gradient(elbo, model, guide, start):
    torch.manual_seed(1)
    theta = start.clone().requires_grad_()
    loss = elbo.differentiable_loss(model, guide, theta)
    return loss, torch.autograd.grad(loss, theta)[0]


@pytest.mark.parametrize("elbo", [infer.Trace_ELBO, infer.TraceMeanField_ELBO, infer.TraceEnum_ELBO])
@pytest.mark.filterwarnings("ignore:TraceEnum_ELBO found no sample sites")
def test_the_loss_and_gradient_are_those_of_pyros_classes(elbo):
    def run(lib):
        def model(theta):
            with pyro.plate("data", 6, subsample_size=4) as rows:
                z = pyro.sample("z", lib.Normal(torch.zeros(2), 1.0).to_event(1))
                pyro.sample("x", lib.Laplace(z.sum(-1), 1.0).mask(rows > 0), obs=DATA[rows])

        def guide(theta):
            with pyro.plate("data", 6, subsample_size=4):
                pyro.sample("z", lib.Normal(theta, theta.exp()).to_event(1))

        return loss_and_gradient(many(elbo, 3), model, guide, torch.tensor([0.3, -0.5]))

    assert_close(run(ours), run(dist))


DIAGONAL = torch.tensor([0.5, -1.0]), torch.tensor([0.7, 2.0])
FULL = torch.zeros(2), torch.tensor([[2.0, 0.5], [0.5, 1.0]])


@pytest.mark.parametrize(("in_guide", "in_model"), [(ours, ours), (ours, dist), (dist, ours)])
@pytest.mark.parametrize(
    ("q", "p"),
    [
        (lambda lib: lib.Gamma(2.0, 3.0), lambda lib: lib.Exponential(1.0)),
        (
            lambda lib: lib.Normal(*DIAGONAL).to_event(1),
            lambda lib: lib.Normal(0.0, torch.ones(2)).to_event(1),
        ),
        (lambda lib: lib.Normal(*DIAGONAL).to_event(1), lambda lib: lib.MultivariateNormal(*FULL)),
        (lambda lib: lib.Beta(2.0, 3.0).mask(torch.tensor(True)), lambda lib: lib.Beta(1.0, 4.0).mask(True)),
        (lambda lib: dist.Delta(torch.tensor(0.5)), lambda lib: lib.Normal(0.0, 2.0)),
    ],
    ids=["across-families", "events", "diagonal-full", "masked", "point-mass"],
)
def test_mean_field_uses_the_analytic_kl(q, p, in_guide, in_model):
    """With nothing observed, the loss from one draw is the KL only if no draw went into it."""

    def site(fn):
        with pyro.plate("rows", 3):
            pyro.sample("z", fn)

    loss = infer.TraceMeanField_ELBO().loss(lambda: site(p(in_model)), lambda: site(q(in_guide)))
    assert loss == pytest.approx(3 * torch.distributions.kl_divergence(q(dist), p(dist)).item(), rel=1e-5)


def test_mean_field_samples_where_there_is_no_kl():
    model, guide = (lambda fn=fn: pyro.sample("z", fn(0.0, 1.0)) for fn in (ours.Cauchy, ours.TanhNormal))
    expected = td.estimate_kl(td.TanhNormal(0.0, 1.0), td.Cauchy(0.0, 1.0), 20_000).item()
    assert many(infer.TraceMeanField_ELBO, 20_000, 0).loss(model, guide) == pytest.approx(expected, abs=0.02)


def test_a_conjugate_model_recovers_its_exact_posterior():
    counts = torch.tensor([3.0, 1.0, 4.0, 2.0])
    q = td.DistributionModule(td.Gamma(5.0, 5.0))

    def model():
        rate = pyro.sample("rate", ours.Gamma(2.0, 1.0))
        with pyro.plate("data", 4):
            pyro.sample("counts", ours.Poisson(rate), obs=counts)

    def guide():
        pyro.sample("rate", pyro.module("q", q)().to_pyro())

    fit(model, guide, many(infer.TraceMeanField_ELBO, 2000), 300, rate=0.2)
    assert_close((q().concentration.item(), q().rate.item()), (12.0, 5.0), rtol=0.02, atol=0)


def test_the_elbo_of_the_exact_posterior_is_the_evidence():
    evidence = td.MultivariateNormal(torch.zeros(6), torch.eye(6) + 1).log_prob(DATA)
    loss = infer.Trace_ELBO().loss(normal_mean, lambda: pyro.sample("mean", POSTERIOR.to_pyro()))
    assert -loss == pytest.approx(evidence.item(), rel=1e-5)


def test_auto_normal_finds_the_posterior():
    guide = autoguide.AutoNormal(normal_mean)
    fit(normal_mean, guide, many(infer.Trace_ELBO, 500), 150)
    assert_close((guide.locs.mean, guide.scales.mean), (POSTERIOR.loc, POSTERIOR.scale), rtol=0.02, atol=0)


@pytest.mark.parametrize("kind", ["AutoNormal", "AutoDelta", "AutoMultivariateNormal", "AutoNormalMessenger"])
def test_automatic_guides_keep_to_bounds_that_may_be_infinite(kind):
    prior = td.TruncatedNormal(
        0.0, 1.0, torch.tensor([1.0, 1.0, -torch.inf]), torch.tensor([2, torch.inf, 0])
    )

    def model():
        with pyro.plate("rows", 4):
            pyro.sample("z", prior.to_event(1).to_pyro())

    guide = getattr(autoguide, kind)(model)
    losses = fit(model, guide, infer.Trace_ELBO(), 30)
    assert losses[-1] < losses[0]
    assert prior.log_prob(guide()["z"]).isfinite().all()


def test_auto_normal_serves_a_subsample_of_another_size():
    def model(size):
        with pyro.plate("rows", 10, subsample_size=size):
            pyro.sample("z", ours.Uniform(2.0, 3.0))

    guide = autoguide.AutoNormal(
        model, create_plates=lambda size: pyro.plate("rows", 10, subsample_size=size)
    )
    assert [guide(size)["z"].shape for size in (4, 7)] == [(4,), (7,)]


def test_nuts_compiles_a_censored_gamma_model():
    times = torch.tensor([0.4, 1.1, 0.7, 1.9, 1.3, 0.9])

    def log_likelihood(concentration):
        lifetime = td.Gamma(concentration, 1.5)
        return lifetime.log_prob(times).sum(-1) + 4 * lifetime.log_survival(2.0).squeeze(-1)

    def model():
        concentration = pyro.sample("concentration", ours.LogNormal(0.0, 1.0))
        pyro.factor("lifetimes", log_likelihood(concentration.unsqueeze(-1)))

    kernel = infer.NUTS(model, jit_compile=True, ignore_jit_warnings=True, max_tree_depth=2)
    mcmc = infer.MCMC(kernel, 250, 50, disable_progbar=True)
    mcmc.run()
    grid = torch.linspace(0.2, 8, 400)
    a = grid[:, None]
    likelihood = (
        dist.Gamma(a, 1.5).log_prob(times).sum(-1)
        + 4 * torch.special.gammaincc(grid, torch.tensor(3.0)).log()
    )
    weights = (dist.LogNormal(0.0, 1.0).log_prob(grid) + likelihood).softmax(0)
    mean = weights @ grid
    draws = mcmc.get_samples()["concentration"]
    assert_close(
        (draws.mean(), draws.std()), (mean, (weights @ (grid - mean) ** 2).sqrt()), rtol=0, atol=0.15
    )


def test_nuts_samples_a_truncated_posterior():
    def model():
        mean = pyro.sample("mean", ours.TruncatedNormal(0.0, 1.0, 1.0, torch.inf))
        with pyro.plate("data", 6):
            pyro.sample("x", ours.Normal(mean, 1.0), obs=DATA)

    mcmc = infer.MCMC(infer.NUTS(model, max_tree_depth=3), 300, 60, disable_progbar=True)
    mcmc.run()
    draws, exact = (
        mcmc.get_samples()["mean"],
        td.TruncatedNormal(POSTERIOR.loc, POSTERIOR.scale, 1, torch.inf),
    )
    assert draws.min() > 1
    assert_close((draws.mean(), draws.std()), (exact.mean, exact.stddev), rtol=0, atol=0.07)


@pytest.mark.parametrize("parallel", [False, True])
def test_predictive_has_the_posterior_predictive_law(parallel):
    means = {"mean": POSTERIOR.sample((400,))}
    draws = infer.Predictive(normal_mean, means, parallel=parallel)(data=None)["x"]
    assert draws.shape == (400, 6)
    assert_close(draws.mean(), POSTERIOR.loc, rtol=0, atol=0.1)
    assert_close(draws.var(1).mean(), torch.tensor(1.0), rtol=0, atol=0.1)


def mixture_model(lib):
    @infer.config_enumerate
    def model(theta):
        flip = pyro.sample("flip", lib.Bernoulli(0.3))
        with pyro.plate("data", 6):
            kind = pyro.sample("kind", lib.Categorical(logits=theta))
            pyro.sample("x", lib.Normal(theta[kind] + flip, 1.0), obs=DATA)

    return model


def test_enumeration_and_its_marginals_match_pyros_classes():
    def run(lib):
        elbo, theta = infer.TraceEnum_ELBO(max_plate_nesting=1), torch.tensor([0.0, 1.0, 2.0])
        model, guide = mixture_model(lib), lambda theta: None
        marginals = {name: fn.probs for name, fn in elbo.compute_marginals(model, guide, theta).items()}
        best = poutine.trace(infer.infer_discrete(model, -2, temperature=0)).get_trace(theta)
        return loss_and_gradient(elbo, model, guide, theta), marginals, best.nodes["kind"]["value"]

    assert_close(run(ours), run(dist))


PROBS, PAYOFF = torch.tensor([0.2, 0.3, 0.5]), torch.tensor([1.0, -2.0, 0.5])


def one_hot_gradient(guide_fn):
    def model(theta):
        pyro.factor("payoff", pyro.sample("z", ours.OneHotCategorical(torch.ones(3))) @ PAYOFF)

    def guide(theta):
        pyro.sample("z", guide_fn(theta))

    return loss_and_gradient(many(infer.Trace_ELBO, 50_000, 0), model, guide, PROBS.log())[1]


@pytest.mark.parametrize(
    "guide_fn",
    [
        lambda theta: ours.OneHotCategorical(logits=theta),
        lambda theta: ours.OneHotCategoricalStraightThrough(logits=theta).has_rsample_(False),
    ],
    ids=["no-rsample", "rsample-turned-off"],
)
def test_the_score_function_gradient_is_unbiased(guide_fn):
    exact = torch.func.grad(lambda x: (x.softmax(0) * (x.log_softmax(0) - PAYOFF)).sum())(PROBS.log())
    assert_close(one_hot_gradient(guide_fn), exact, rtol=0, atol=0.015)


def test_the_straight_through_gradient_is_pyros():
    gradients = [
        one_hot_gradient(lambda theta, lib=lib: lib.OneHotCategoricalStraightThrough(logits=theta))
        for lib in (ours, dist)
    ]
    assert_close(*gradients, rtol=0, atol=0.015)


def test_turning_rsample_off_survives_events_and_plates():
    loc = torch.zeros(2, requires_grad=True)
    with pyro.plate("rows", 3):
        z = pyro.sample("z", td.Normal(loc, 1.0, event_dims=1).to_pyro().has_rsample_(False))
    assert z.shape == (3, 2)
    assert not z.requires_grad


def reparameterised(d, strategy, count=4000):
    def model():
        with pyro.plate("draws", count):
            return pyro.sample("z", d.to_pyro())

    return poutine.trace(poutine.reparam(model, strategy)).get_trace().nodes


@pytest.mark.parametrize(
    ("d", "reparameteriser", "auxiliary"),
    [
        (
            td.Normal(torch.tensor([2.0, -1.0]), 3.0, event_dims=1),
            reparam.LocScaleReparam(0.0),
            "z_decentered",
        ),
        (td.StudentT(4.0, 2.0, 3.0), reparam.LocScaleReparam(), "z_decentered"),
        (td.GeneralizedPareto(2.0, 3.0, 0.2), reparam.LocScaleReparam(0.3), "z_decentered"),
        (td.StudentT(4.0, 2.0, 3.0), reparam.StudentTReparam(), "z_gamma"),
        (
            td.TransformedDistribution(td.Normal(1.0, 0.5), td.ExpTransform()),
            reparam.TransformReparam(),
            "z_base",
        ),
        (td.Gumbel(2.0, 3.0), None, "z_decentered"),
    ],
)
def test_a_reparameterised_site_keeps_its_law(d, reparameteriser, auxiliary):
    nodes = reparameterised(d, {"z": reparameteriser} if reparameteriser else reparam.AutoReparam())
    levels = d.cdf(nodes["z"]["value"].detach()).flatten().sort().values
    assert auxiliary in nodes
    assert (levels - torch.linspace(0, 1, len(levels))).abs().max() < 0.03


@pytest.mark.parametrize(
    "d", [td.SymLog(1.0, 2.0), td.TanhNormal(1.0, 2.0), td.TruncatedNormal(1.0, 2.0, 0, 3)]
)
def test_loc_scale_reparam_refuses_other_families(d):
    with pytest.raises(NotImplementedError, match="not a location-scale family"):
        reparameterised(d, {"z": reparam.LocScaleReparam(0.0)})


@pytest.mark.parametrize(
    "d",
    [td.ClampedNormal(0.0, 1.0), td.TransformedDistribution(td.ClampedNormal(0.0, 1.0), td.ExpTransform())],
)
def test_a_latent_site_without_a_density_is_refused(d):
    def model():
        pyro.sample("z", d.to_pyro())

    for run in (autoguide.AutoNormal(model), infer.MCMC(infer.NUTS(model), 1, disable_progbar=True).run):
        with pytest.raises(NotImplementedError, match="ClampedNormal has no density"):
            run()


def test_a_marginal_that_is_not_of_the_family_is_refused():
    def model():
        z = pyro.sample("z", ours.Binomial(3, 0.5), infer={"enumerate": "parallel"})
        pyro.sample("x", ours.Normal(z, 1.0), obs=DATA[0])

    with pytest.raises(NotImplementedError, match="infer_discrete"):
        infer.TraceEnum_ELBO(max_plate_nesting=0).compute_marginals(model, lambda: None)


def test_a_joint_is_refused():
    joint = td.Joint({"a": td.Normal(torch.zeros(2), 1.0)})
    for d in (joint, td.Independent(joint, 1)):
        with pytest.raises(TypeError, match="give each part a site"):
            d.to_pyro()


def bare_model():
    with pyro.plate("rows", 3):
        pyro.sample("z", td.Normal(0.0, 1.0))


@pytest.mark.parametrize(
    "run",
    [
        lambda: pyro.sample("z", td.Normal(0.0, 1.0)),
        bare_model,
        lambda: infer.Trace_ELBO().loss(bare_model, bare_model),
        lambda: autoguide.AutoNormal(bare_model)(),
        lambda: infer.MCMC(infer.NUTS(bare_model), 1, disable_progbar=True).run(),
        lambda: infer.Predictive(bare_model, num_samples=2)(),
        lambda: td.Normal(0.0, 1.0).expand_by([3]),
    ],
    ids=["alone", "plate", "elbo", "autoguide", "nuts", "predictive", "expand_by"],
)
def test_a_bare_distribution_fails_and_names_to_pyro(run):
    with pytest.raises((TypeError, AttributeError), match="to_pyro"):
        run()


def bare_likelihood():
    mean = pyro.sample("mean", ours.Normal(0.0, 1.0))
    with pyro.plate("data", 6):  # Pyro's own class would score the one value six times.
        pyro.sample("x", td.Normal(mean, 1.0), obs=DATA[0])


def adapted_guide():
    with pyro.plate("rows", 3):
        pyro.sample("z", ours.Normal(0.0, 1.0))


@pytest.mark.parametrize(
    "run",
    [
        lambda: poutine.trace(bare_likelihood).get_trace(),
        lambda: infer.MCMC(infer.NUTS(bare_likelihood), 1, disable_progbar=True).run(),
        lambda: infer.Trace_ELBO().loss(bare_model, adapted_guide),
    ],
    ids=["observed", "nuts", "replayed"],
)
def test_a_bare_distribution_fails_where_pyro_draws_nothing(run):
    with pytest.raises(TypeError, match=r"at site '[xz]'.*to_pyro"):
        run()


def test_a_bare_distribution_fails_before_any_call_of_to_pyro():
    script = """
import pyro, torch, tensordist
with pyro.poutine.trace():
    pyro.sample("x", tensordist.Normal(0.0, 1.0), obs=torch.zeros(()))
"""
    assert (
        "pass d.to_pyro()"
        in subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stderr
    )
