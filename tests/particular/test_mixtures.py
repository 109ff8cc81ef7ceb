"""What is particular to the two mixtures and to Empirical."""

import math

import numpy as np
import pytest
import torch
from torch.autograd import gradcheck
from torch.testing import assert_close

import tensordist as td
from tests.cases.composite import joint, weights
from tests.cases.mixtures import other_joint
from tests.cases.table import t

stats = pytest.importorskip("scipy.stats")


def alike(weights, parts):
    return td.MixtureSameFamily(weights, parts)


def listed(weights, parts):
    return td.Mixture(weights, list(parts.unbind(-1)))


both = pytest.mark.parametrize("mix", [alike, listed])


def halves():
    return td.Categorical(t(0.5, 0.5))


@both
def test_a_weight_of_zero_has_its_derivatives(mix):
    probs, locs = t(0, 0.5, 0.5).requires_grad_(), t(0, 1, 2)
    d = mix(td.Categorical(probs), td.Normal(locs, 1.0))
    assert_close(torch.autograd.grad(d.log_prob(0.3), probs)[0][0].item(), 0.877356581)
    for name, function in (("log_prob", "pdf"), ("log_cdf", "cdf"), ("log_survival", "sf")):
        terms = torch.tensor(getattr(stats.norm, function)(0.3, locs))

        def ours(probs, name=name):
            return getattr(mix(td.Categorical(probs), td.Normal(locs, 1.0)), name)(0.3)

        def plain(probs, terms=terms):
            return (probs @ terms / probs.sum()).log()

        for derivative in (torch.func.grad, torch.func.hessian):
            assert_close(derivative(ours)(probs), derivative(plain)(probs))


@both
def test_a_component_without_weight_may_have_any_density(mix):
    assert_close(mix(td.Categorical(t(0, 1)), td.Gamma(t(0.5, 1), 2.0)).log_prob(0.0).item(), math.log(2))
    probs = torch.tensor([0.0, 1.0], requires_grad=True)
    far = mix(td.Categorical(probs), td.Normal(torch.tensor([0.0, 100.0]), 1.0)).log_prob(0.0)
    gradient = torch.autograd.grad(2 * far, probs)[0]
    assert gradient[0] > 1e28 and gradient.isfinite().all()


@both
def test_responsibilities_are_the_posterior(mix):
    d, x = mix(td.Categorical(t(0.2, 0.8)), td.Normal(t(0, 3), t(1, 2))), t(-200, 0, 2, 50)
    logits = torch.tensor(np.log([0.2, 0.8]) + stats.norm.logpdf(x[:, None], [0, 3], [1, 2]))
    assert_close(d.responsibilities(x).logits, logits.log_softmax(-1))
    assert d.expand(4).to_event(1).responsibilities(x).event_shape == (4,)
    assert d.bfloat16().responsibilities(0.0).dtype == torch.bfloat16
    apart = mix(td.Categorical(t(0, 1)), td.Uniform(t(0, 2), t(1, 3)))
    assert apart.responsibilities(2.5).probs.tolist() == [0, 1]
    with pytest.raises(ValueError, match="support"):
        apart.responsibilities(1.5)
    with pytest.raises(ValueError, match="finite log-probability"):
        apart.responsibilities(0.5)


@both
def test_a_sample_moves_as_the_quantile_at_its_level(mix):
    def build(x):
        return mix(td.Categorical(logits=x[:2]), td.Normal(x[2:4], x[4:]))

    x = t(0.3, -0.2, -1, 1, 0.7, 1.5).requires_grad_()
    sample = build(x).rsample(generator=torch.Generator().manual_seed(1))
    level = build(x).cdf(sample).detach()
    assert gradcheck(lambda x: build(x).icdf(level), x, check_forward_ad=True, fast_mode=True)
    (slopes,) = torch.autograd.grad(sample, x, create_graph=True)

    def slopes_of_quantile(x):
        return torch.autograd.grad(build(x).icdf(level), x)[0]

    assert_close(slopes, slopes_of_quantile(x))
    step = 1e-5 * torch.eye(6, dtype=torch.float64)[0]
    curvature = (slopes_of_quantile(x + step) - slopes_of_quantile(x - step)) / 2e-5
    assert_close(torch.autograd.grad(slopes[0], x)[0], curvature, rtol=1e-5, atol=1e-7)


@both
def test_diagonal_samples_have_the_gradient_of_a_cross_moment(mix):
    count, loc = 20_000, t([-0.5, 1], [0.8, -0.4]).requires_grad_()
    probs = t(0.3, 0.7).expand(count, 2).clone().requires_grad_()
    d = mix(td.Categorical(probs), td.Independent(td.Normal(loc, 1.0), 1))
    ours = torch.autograd.grad(d.rsample().prod(-1).mean(), (probs, loc))
    exact = torch.autograd.grad((d._weights.probs @ loc.prod(-1)).mean(), (probs, loc))
    assert_close((ours[0].sum(0), ours[1]), (exact[0].sum(0), exact[1]), rtol=0, atol=0.04)


@pytest.mark.parametrize(
    "parts",
    [
        td.Poisson(t(1, 2)),
        td.Delta(t(1, 2)),
        td.ClampedNormal(t(0, 1), 1.0),
        td.Uniform(t(0, 2), t(1, 3)),
        td.Uniform(t([0, 0], [0.5, 0]), 1.0, event_dims=1),
        td.MultivariateNormal(t([0, 0], [1, 1]), torch.eye(2)),
    ],
    ids=lambda d: type(d).__name__,
)
@both
def test_rsample_is_refused_where_it_would_be_biased(mix, parts):
    assert not mix(halves(), parts).has_rsample
    with pytest.raises(NotImplementedError, match="score-function"):
        mix(halves(), parts).rsample()


def test_an_unchecked_gap_gives_a_nan_gradient_in_its_row():
    logits = torch.zeros(2, 2, requires_grad=True)
    parts = td.Uniform(torch.tensor([[0, 0.5], [0, 2]]), torch.tensor([1.0, 3.0]))
    samples = td.MixtureSameFamily(td.Categorical(logits=logits), parts, validate_args=False).rsample()
    assert samples.isfinite().all()
    assert torch.autograd.grad(samples.sum(), logits)[0].isnan().tolist() == [[False] * 2, [True] * 2]


def test_estimates_learn_the_weights_of_distant_modes():
    probs, parts = t(0.2, 0.8).requires_grad_(), td.Normal(t(-50, 50), 1.0)
    p = alike(td.Categorical(probs), parts)
    exact = td.kl_divergence(td.Categorical(probs), halves())
    estimate = td.estimate_kl(p, alike(halves(), parts), 20_000)
    assert_close(*(torch.autograd.grad(x, probs) for x in (estimate, exact)), rtol=0.05, atol=0)
    pytest.importorskip("pyro")
    assert not p.to_pyro().has_rsample and p.detach().to_pyro().has_rsample


def test_a_mass_outweighs_any_density():
    place = t(1.0)[0].requires_grad_()
    slab = td.Mixture(halves(), [td.Delta(place), td.Normal(0.0, 1.0)])
    assert_close(slab.log_prob(t(1, 2)).exp(), t(0.5, stats.norm.pdf(2) / 2))
    assert slab.responsibilities(t(1, 2)).probs.tolist() == [[1, 0], [0, 1]]
    quantiles = slab.icdf(t(0.1, 0.6))
    assert_close(quantiles, t(stats.norm.ppf(0.2), 1))
    assert torch.autograd.grad(quantiles.sum(), place)[0] == 1
    nested = td.Mixture(halves(), [slab, td.Poisson(t(2.0)[0])])
    masses = stats.poisson.pmf([1, 2], 2) / 2
    assert_close(nested.log_prob(t(1, 2, 2.5)).exp(), t(0.25 + masses[0], masses[1], stats.norm.pdf(2.5) / 4))
    clamped = alike(halves(), td.ClampedNormal(0.0, 1.0, -3.0, t(1, 2)))
    assert_close(clamped.log_prob(1.0).exp().item(), stats.norm.sf(1) / 2)
    unweighted = td.Mixture(td.Categorical(t(0, 1)), slab.components)
    assert_close(unweighted.log_prob(1.0).item(), stats.norm.logpdf(1))


def test_the_crps_of_counts_and_a_density():
    d = td.Mixture(td.Categorical(torch.tensor([0.25, 0.75])), [td.Poisson(t(2.0)[0]), td.Gamma(2.0, 1.0)])

    def square(x):
        return (0.25 * stats.poisson.cdf(x, 2) + 0.75 * stats.gamma.cdf(x, 2) - (x >= 1)) ** 2

    want = sum(pytest.importorskip("scipy.integrate").quad(square, k, k + 1)[0] for k in range(25))
    assert_close(d.crps(1.0), t(want)[0])


def test_joints_mix_as_wholes():
    parts = [joint(), other_joint()]
    d = td.Mixture(weights(), parts)
    x, probs = d.sample((5,)), weights().probs
    terms = torch.stack([part.log_prob(x) for part in parts], -1) + probs.log()
    assert_close(d.log_prob(x), terms.logsumexp(-1))
    assert_close(d.responsibilities(x).logits, terms.log_softmax(-1))
    assert_close(d.mean["move"], sum(probs[:, k, None] * parts[k].mean["move"] for k in range(2)))
    assert_close(
        d.cdf(0.5)["arm", "turn"], sum(probs[:, k] * parts[k]["arm", "turn"].cdf(0.5) for k in range(2))
    )
    assert_close(d.deterministic_sample["move"][0], parts[1]["move"].deterministic_sample[0])
    assert_close(d.to_event(1).mean["move"], d.mean["move"])
    x["arm", "kind"][2, 1] = 7
    with pytest.raises(ValueError, match=r"support of some component.*\(2, 1\)"):
        d.log_prob(x)

    classes = [td.Joint({"a": td.Bernoulli(p), "b": td.Bernoulli(p)}) for p in t(0, 1)]
    twins = td.Mixture(td.Categorical(t(0.25, 0.75)), classes)
    x = twins.sample((2000,))
    assert torch.equal(x["a"], x["b"]) and abs(x["a"].mean() - 0.75) < 0.05
    assert_close(twins.entropy(), twins.weights.entropy())


@both
def test_masked_components_leave_out_missing_features(mix):
    x, loc = t([0.5, math.nan], [1, 2]), t([0, 1], [3, -1])
    parts = td.Masked(td.Normal(loc, 1.0), ~x.isnan()[:, None], event_dims=1)
    assert_close(mix(halves(), parts).log_prob(x)[0], mix(halves(), td.Normal(loc[:, 0], 1.0)).log_prob(0.5))


def test_a_class_of_torch_is_asked_only_about_its_own_support():
    class Waiting(torch.distributions.Exponential):
        def log_prob(self, value):
            return super().log_prob(value)

    d = td.Mixture(halves().to_torch(), [Waiting(t(1.0)[0]), torch.distributions.Normal(0.0, 1.0)])
    x = t(-1, 2)
    assert_close(d.log_prob(x).exp(), torch.tensor(stats.expon.pdf(x) + stats.norm.pdf(x)) / 2)
    assert d.has_rsample and isinstance(d.components[0], Waiting)


def test_a_module_names_the_components():
    d = td.Mixture(halves(), [td.Normal(0.0, 1.0), td.Gamma(2.0, 1.0)])
    module = td.DistributionModule(d, ["weights", "components.1.rate"])
    assert [name for name, _ in module.named_parameters()] == ["weights.logits", "components_1.log_rate"]


@pytest.mark.parametrize("count", [1, 10, 49])
def test_empirical_agrees_with_numpy(count):
    x, levels = torch.randint(6, (3, count)).float(), torch.linspace(0.013, 0.987, 20)[:, None]
    d = td.Empirical(x)
    assert_close(d.icdf(levels), torch.tensor(np.quantile(x, levels[:, 0], 1, method="inverted_cdf")))
    assert torch.equal(d.icdf(d.cdf(x.T)), x.T)
    assert_close((d.mean, d.variance), (x.mean(1), x.var(1, correction=0)))
    assert d.mode.tolist() == stats.mode(x, 1).mode.tolist()
    assert_close(
        d.entropy(), torch.tensor([stats.entropy(row.unique(return_counts=True)[1]) for row in x]).float()
    )
    assert d.log_prob(0.5).isneginf().all()
    assert td.Empirical(x, validate_args=False).log_prob(math.nan).isnan().all()


def test_empirical_ignores_samples_without_weight():
    log_weights = t(-math.inf, 0, 0, -math.inf).requires_grad_()
    d, plain = td.Empirical(t(-9, 1, 2, 9), log_weights), td.Empirical(t(1, 2))
    assert d.icdf(t(0, 1)).tolist() == [1, 2]
    total = d.entropy() + d.variance + td.kl_divergence(d, plain) + d.log_cdf(1.0) + d.log_prob(2.0)
    assert_close(total.item(), 0.25 - math.log(2))
    assert torch.autograd.grad(total, log_weights)[0].isfinite().all()
    assert td.kl_divergence(td.Empirical(d.samples), d) == math.inf
    assert torch.stack([d, td.Empirical(d.samples)]).mean.tolist() == [1.5, 0.75]


@pytest.mark.parametrize(
    ("error", "words", "build"),
    [
        (TypeError, "weights must be a Categorical, got a Tensor", lambda n: td.Mixture(t(1, 1), [n, n])),
        (TypeError, "list of distributions", lambda n: td.Mixture(halves(), n)),
        (TypeError, r"components\[1\] must be a distribution", lambda n: td.Mixture(halves(), [n, 1.0])),
        (td.MismatchError, "2 classes, got 0", lambda n: td.Mixture(halves(), [])),
        (td.MismatchError, "one event shape", lambda n: td.Mixture(halves(), [n, n.to_event(1)])),
        (td.MismatchError, "'a'.*'b'", lambda n: td.Mixture(halves(), [td.Joint({x: n}) for x in "ab"])),
        (td.MismatchError, r"components\[1\] does not broadcast", lambda n: td.Mixture(halves(), [n, n[:2]])),
        (td.MismatchError, "at least one sample", lambda n: td.Empirical(torch.zeros(3, 0))),
        (td.MismatchError, "size", lambda n: td.Empirical(torch.zeros(3), torch.zeros(2))),
        (ValueError, "samples", lambda n: td.Empirical(t(0, math.inf))),
        (ValueError, "log_weights", lambda n: td.Empirical(t(0, 1), t(-math.inf, -math.inf))),
    ],
)
def test_errors(error, words, build):
    with pytest.raises(error, match=words):
        build(td.Normal(torch.zeros(3), 1.0))


@pytest.mark.parametrize("ends", [(), (-2.0, 4.0)])
def test_a_mixture_of_saturated_tanh_normals(ends):
    logits, loc = (
        torch.zeros(2, requires_grad=True),
        torch.tensor([[10.0, -0.5], [0, 0.5]], requires_grad=True),
    )
    d = td.MixtureSameFamily(td.Categorical(logits=logits), td.TanhNormal(loc, 4.0, *ends, event_dims=1))
    samples, log_probs = d.rsample_and_log_prob((20_000,))
    # The oracle draws from each component, in float64 and before the tanh, and weighs them.
    parts = torch.distributions.Normal(loc.double(), 4.0)
    u, half_width = parts.rsample((20_000,)), (ends[1] - ends[0]) / 2 if ends else 1
    density = (parts.log_prob(u.unsqueeze(-2)).sum(-1) + logits.log_softmax(0)).logsumexp(-1)
    exact = density + (2 * u.cosh().log() - math.log(half_width)).sum(-1)
    action = (sum(ends) / 2 + half_width * u.tanh()).mean(-1)
    for got, by_part in ((log_probs, exact), (samples, action)):
        both = [got.mean(), by_part.mean(0) @ logits.softmax(0).double()]
        both = [
            torch.cat(
                [x.view(1), *(g.flatten() for g in torch.autograd.grad(x, (logits, loc), retain_graph=True))]
            )
            for x in both
        ]
        torch.testing.assert_close(both[0].double(), both[1], rtol=0.05, atol=0.05)
