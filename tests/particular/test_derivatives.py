"""Derivatives at points where a plain formula, or one of torch's own rules, gets them wrong."""

import math

import mpmath as mp
import pytest
import torch
from torch import func
from torch.autograd import forward_ad
from torch.testing import assert_close

import tensordist as td
from tensordist._kernels import devices
from tensordist._kernels.clamping import clamp
from tensordist._kernels.gamma_sampler import sample_beta_logit
from tensordist._kernels.pathwise import exact_slope
from tests.cases.table import t
from tests.derivatives import SECOND_ORDER, backward, forward


def test_a_rule_first_used_under_torch_func_outlives_the_call():
    devices._kept_table.cache_clear()
    hessian = func.hessian(lambda loc: td.TruncatedNormal(loc, 1.0, -1.0, 1.0).entropy())
    assert hessian(torch.tensor(0.3)) == hessian(torch.tensor(0.3)) != 0


@pytest.mark.parametrize("mode", SECOND_ORDER)
@pytest.mark.parametrize("size", [4096, 4097])
def test_chunks_keep_second_derivatives(size, mode):
    curvature = SECOND_ORDER[mode](lambda loc: td.TanhNormal(loc, 0.7).entropy())(t(0.3).repeat(size))
    assert_close(curvature, t(-1.4012).expand(size), rtol=0, atol=5e-5)


def test_chunks_work_under_saved_tensor_hooks_and_with_batched_gradients():
    loc = t(0.3).repeat(4097).requires_grad_()
    want = backward(lambda loc: td.TanhNormal(loc, 0.7).entropy())(t(0.3)).expand(4097)
    with torch.autograd.graph.save_on_cpu():
        td.TanhNormal(loc, 0.7).entropy().sum().backward()
    assert_close(loc.grad, want)
    entropy, weights = td.TanhNormal(loc, 0.7).entropy(), t([1], [2]).expand(2, 4097)
    assert_close(torch.vmap(lambda row: torch.autograd.grad(entropy, loc, row)[0])(weights), weights * want)


@pytest.mark.parametrize("logit", [-19.0, -25.0, -60.0])
@pytest.mark.parametrize("family", [td.Categorical, td.OneHotCategorical, td.Multinomial])
def test_kl_keeps_the_slope_of_a_rare_class(family, logit):
    slope = backward(lambda logits: td.kl_divergence(family(logits=logits), family(logits=torch.zeros(2))))
    assert slope(torch.tensor([0, logit]))[1].item() == pytest.approx(logit * math.exp(logit), 1e-4, 0)


f32, INF = torch.tensor, math.inf
FIRST_ORDER = {"backward": backward, "forward": forward}
SLOPES = {
    "a count": (lambda n: td.NegativeBinomial(n, logits=t(0.5)).log_prob(t(3)), t(4), -0.357410318),
    "Exponential.cdf": (td.Exponential(1.0).cdf, f32(20.0), 2.0611536e-9),
    "a cdf from a log survival": (td.Pareto(1.0, 2.0).cdf, f32(1e6), 2e-18),
    "a quantile on a bound": (td.TruncatedNormal(0.0, 1.0, 1.0, 2.0).icdf, f32(1e-8), 0.56165936),
    "a quantile through tanh": (
        td.TransformedDistribution(td.Logistic(0.0, 0.5), td.TanhTransform()).icdf,
        f32(1e-20),
        2,
    ),
    "a quantile through a sigmoid": (
        td.TransformedDistribution(td.Logistic(0.0, 1.0), td.SigmoidTransform()).isf,
        f32(1e-20),
        -1,
    ),
    "a quantile through a decreasing transform": (
        td.TransformedDistribution(td.Exponential(1.0), td.AffineTransform(0.0, -1.0)).icdf,
        f32(1e-20),
        1e20,
    ),
    "an upper quantile on a bound": (td.TruncatedNormal(0.0, 1.0, -2.0, -1.0).isf, f32(1e-20), -0.56165936),
    "an upper quantile, stretched": (td.ScaledBeta(1.0, 1.0, 0.0, 3.0).isf, f32(1e-20), -3),
    "a huge value": (lambda s: td.Cauchy(0.0, s).log_survival(1e35), f32(1e-4), 1e4),
    "a huge value, below": (lambda s: td.Cauchy(0.0, s).log_cdf(-1e38), f32(1e-10), 1e10),
    "a huge value, folded": (lambda s: td.HalfCauchy(s).log_survival(1e35), f32(1e-4), 1e4),
    "a tiny value, folded": (lambda s: td.HalfCauchy(s).log_cdf(1e-35), f32(1e6), -1e-6),
    "a tiny value, HalfNormal": (lambda s: td.HalfNormal(s).log_cdf(1e-35), f32(1e6), -1e-6),
    "a tiny value, GeneralizedPareto": (
        lambda s: td.GeneralizedPareto(0.0, s, 0.1).log_cdf(1e-35),
        f32(1e6),
        -1e-6,
    ),
    "Poisson(0) at 1": (lambda r: td.Poisson(r).log_prob(1.0), f32(0.0), INF),
    "Poisson(0) at 0": (lambda r: td.Poisson(r).log_prob(0.0), f32(0.0), -1),
    "Bernoulli(0) at 1": (lambda p: td.Bernoulli(p).log_prob(1.0), f32(0.0), INF),
    "Bernoulli(1) at 0": (lambda p: td.Bernoulli(p).log_prob(0.0), f32(1.0), -INF),
    "Binomial(5, 1) at 3": (lambda p: td.Binomial(5, p).log_prob(3.0), f32(1.0), -INF),
    "Geometric(1) at 2": (lambda p: td.Geometric(p).log_prob(2.0), f32(1.0), -INF),
    "NegativeBinomial(4, 0) at 2": (lambda p: td.NegativeBinomial(4, p).log_prob(2.0), f32(0.0), INF),
    "NegativeBinomial(0, 0.5) at 2": (lambda n: td.NegativeBinomial(n, 0.5).log_prob(2.0), f32(0.0), INF),
    "a class of weight 0": (
        lambda w: td.Categorical(torch.stack([w, f32(1.0)])).log_prob(f32(0)),
        f32(0.0),
        INF,
    ),
    "a count of weight 0": (
        lambda w: td.Multinomial(3, torch.stack([w, f32(1.0)])).log_prob(f32([1.0, 2.0])),
        f32(0.0),
        INF,
    ),
    "a KL of certain coins": (lambda q: td.kl_divergence(td.Bernoulli(0.0), td.Bernoulli(q)), f32(0.0), 1),
    "a KL of certain trials": (
        lambda q: td.kl_divergence(td.Binomial(3, 1.0), td.Binomial(3, q)),
        f32(1.0),
        -3,
    ),
    "a KL of certain waits": (lambda q: td.kl_divergence(td.Geometric(1.0), td.Geometric(q)), f32(1.0), -1),
    "a KL against a weight of 0": (
        lambda w: td.kl_divergence(
            td.Categorical(f32([0.0, 1.0])), td.Categorical(torch.stack([w, f32(2.0)]))
        ),
        f32(0.0),
        0.5,
    ),
    "a log tail with a weight of 0": (
        lambda w: td.Categorical(torch.stack([f32(1.0), w, f32(3.0)])).log_cdf(1.0),
        f32(0.0),
        0.75,
    ),
    "Beta(1, b) at 0": (lambda b: td.Beta(1.0, b).log_prob(0.0), f32(2.0), 0.5),
    "Gamma(1, r) at 0": (lambda r: td.Gamma(1.0, r).log_prob(0.0), f32(2.0), 0.5),
    "Poisson(0).cdf": (lambda r: td.Poisson(r).cdf(0.0), f32(0.0), -1),
    "Poisson(0).survival": (lambda r: td.Poisson(r).survival(0.0), f32(0.0), 1),
    "Poisson(0).cdf, further on": (lambda r: td.Poisson(r).cdf(1.0), f32(0.0), 0),
    "Binomial(5, 0).log_cdf": (lambda p: td.Binomial(5, p).log_cdf(0.0), f32(0.0), -5),
    "Binomial(5, 1).cdf": (lambda p: td.Binomial(5, p).cdf(4.0), f32(1.0), -5),
    "Geometric(1).cdf": (lambda p: td.Geometric(p).cdf(0.0), f32(1.0), 1),
    "NegativeBinomial(4, 0).survival": (lambda p: td.NegativeBinomial(4, p).survival(0.0), f32(0.0), 4),
    "a rare class's tail": (
        lambda x: td.Categorical(logits=torch.stack([x, f32(0.0), f32(1.0)])).log_cdf(0.0),
        f32(-200.0),
        1,
    ),
}
CURVATURES = {
    "far in the normal's tail": (td.Normal(0.0, 1.0).log_cdf, f32(-1000.0), -0.999999),
    "where its series starts": (
        td.Normal(0.0, 1.0).log_survival,
        f32(7.1),
        float(mp.diff(lambda x: mp.log(mp.ncdf(x)), -7.1, 2)),
    ),
    "farther, in float64": (td.Normal(t(0), 1.0).log_cdf, t(-1e9), -1),
    "a logit of 0": (lambda x: td.RelaxedBernoulli(0.5, logits=x).variance, t(0), -0.0556033),
    "a rate of 0": (lambda r: td.Poisson(r).log_prob(0.0).exp(), t(0), 1),
    "a saturated tanh": (lambda x: td.TanhNormal(x, 0.5).entropy().square(), f32(60.0), 8),
    "the Fisher information": (
        lambda x: td.kl_divergence(td.Normal(0.0, 0.5), td.Normal(x, 0.5)),
        f32(0.0),
        4,
    ),
}


@pytest.mark.parametrize("mode", FIRST_ORDER)
@pytest.mark.parametrize("name", SLOPES)
def test_slope(name, mode):
    function, point, want = SLOPES[name]
    tolerance = 1e-8 if point.dtype is torch.float64 else 1e-5
    assert FIRST_ORDER[mode](function)(point).item() == pytest.approx(want, tolerance, 0)


@pytest.mark.parametrize("mode", SECOND_ORDER)
@pytest.mark.parametrize("name", CURVATURES)
def test_curvature(name, mode):
    function, point, want = CURVATURES[name]
    assert SECOND_ORDER[mode](function)(point).item() == pytest.approx(want, 1e-5, 0)


@pytest.mark.parametrize("name", [name for name, row in SLOPES.items() if math.isinf(row[2])])
def test_an_infinite_slope_stays_behind_a_mask(name):
    function, point, _ = SLOPES[name]
    assert backward(lambda x: function(x).masked_fill(f32(True), 0))(point) == 0


@pytest.mark.parametrize("method", ["cdf", "survival", "log_cdf"])
@pytest.mark.parametrize("value", [1e32, 1e38])
@pytest.mark.parametrize(
    "family", [td.Normal, td.Laplace, td.Logistic, td.Gumbel, lambda _, s: td.HalfNormal(s)]
)
def test_a_tail_that_has_run_out_has_no_slope_in_the_scale(family, value, method):
    assert backward(lambda scale: getattr(family(0.0, scale), method)(value))(f32(1e-4)) == 0


@pytest.mark.parametrize("mode", SECOND_ORDER)
@pytest.mark.parametrize("concentration", [0.05, 0.7, 3.0, 400.0])
def test_a_gamma_sample_bends_as_its_quantile_does(concentration, mode):
    stats, a = pytest.importorskip("scipy.stats"), t(concentration).repeat(5)

    def sample(a):
        return td.Gamma(a, 1.0).rsample(generator=torch.Generator().manual_seed(0))

    levels, step = stats.gamma.cdf(sample(a).numpy(), concentration), 1e-4 * concentration
    before, at, after = (t(*stats.gamma.ppf(levels, concentration + k * step)) for k in (-1, 0, 1))
    assert_close(forward(sample)(a), (after - before) / (2 * step), rtol=2e-3, atol=0)
    assert_close(SECOND_ORDER[mode](sample)(a), (after - 2 * at + before) / step**2, rtol=1e-4, atol=2e-9)


def test_a_gamma_sample_has_a_third_derivative_and_a_hessian_under_vmap():
    stats, a = pytest.importorskip("scipy.stats"), t(2, 2)

    def sample(a):
        torch.manual_seed(0)
        return td.Gamma(a, 1.0).rsample()

    levels = stats.gamma.cdf(sample(a).numpy(), 2)
    near = t(*(stats.gamma.ppf(levels, 2 + k / 100).tolist() for k in (-2, -1, 0, 1, 2)))
    assert_close(
        backward(backward(backward(sample)))(a), t(-0.5, 1, 0, -1, 0.5) @ near * 1e6, rtol=1e-3, atol=0
    )
    hessian = func.jacfwd(func.jacrev(lambda a: sample(a).sum()), randomness="same")(a)
    assert_close(hessian, (t(0, 1, -2, 1, 0) @ near * 1e4).diag(), rtol=1e-3, atol=0)


@pytest.mark.parametrize("concentrations", [(2.0, 2.0), (0.5, 0.5), (1.0, 5.0), (10.0, 3.0)])
@pytest.mark.parametrize("family", ["Beta", "Dirichlet", "InverseGamma", "FisherSnedecor", "StudentT"])
def test_pathwise_gradients_are_no_noisier_than_torchs(family, concentrations):
    def variances(library):
        both = t(*concentrations).repeat(50_000, 1).requires_grad_()
        samples = getattr(library, family)(*([both] if family == "Dirichlet" else both.unbind(-1))).rsample()
        return torch.autograd.grad(samples.view(len(both), -1)[:, 0].atan().sum(), both)[0].var(0)

    assert (
        variances(td) < 1.1 * variances(torch.distributions)
    ).all()  # Two estimates differ by several percent.


@pytest.mark.parametrize("mode", SECOND_ORDER)
@pytest.mark.parametrize(("a", "b"), [(0.3, 0.4), (2.0, 2.0), (3.0, 1e5)])
@pytest.mark.parametrize(
    "family", [td.Beta, lambda a, b: td.Dirichlet(torch.stack([a, b], -1))], ids=["Beta", "Dirichlet"]
)
def test_a_beta_sample_moves_and_bends_as_its_quantile_does(family, a, b, mode):
    stats, start = pytest.importorskip("scipy.stats"), t(1, 1, 1)

    def sample(s):
        return family(a * s, b * s * s).rsample(generator=torch.Generator().manual_seed(0)).view(3, -1)[:, 0]

    levels = stats.beta.cdf(sample(start).numpy(), a, b)
    near = t(*(stats.beta.ppf(levels, a * s, b * s * s).tolist() for s in (0.999, 1, 1.001)))
    assert_close(forward(sample)(start), t(-500, 0, 500) @ near, rtol=3e-3, atol=0)
    assert_close(SECOND_ORDER[mode](sample)(start), t(1e6, -2e6, 1e6) @ near, rtol=1e-2, atol=0)


def test_the_quick_slope_of_a_beta_sample_is_near_the_exact_one():
    sizes = t(1e-4, 0.02, 0.5, 1, 2, 5, 10, 50, 299, 301, 1e3, 1e4, 1e5, 1e7, 1e10)
    a, b = (x.repeat(40).requires_grad_() for x in torch.cartesian_prod(sizes, sizes).unbind(-1))
    logits = sample_beta_logit(a, b, a.shape, None)
    with torch.no_grad():
        want = exact_slope(a, b, logits), -exact_slope(b, a, -logits)
    assert_close(torch.autograd.grad(logits.sum(), (a, b)), want, rtol=1e-2, atol=0)


def test_a_dirichlet_samples_first_two_derivatives_are_unbiased():
    direction = t(1, 0, -0.5)

    def product(s):
        x = td.Dirichlet(t(1, 2, 3) + s[:, None] * direction).rsample()
        return x[:, 0] * x[:, 2]

    def mean(s):
        return (1 + s) * (3 - s / 2) / ((6 + s / 2) * (7 + s / 2))

    for derivative in (backward, SECOND_ORDER["backward twice"]):
        each = derivative(product)(torch.zeros(5000).double())
        assert (each.mean() - derivative(mean)(t(0))).abs() < 5 * each.std() / math.sqrt(len(each))


@pytest.mark.parametrize(
    "family", [td.Beta, lambda a, b: td.Dirichlet(torch.stack([a, b, a], -1)), td.InverseGamma]
)
def test_a_compiled_sample_has_the_eager_gradient(family):
    def sample(a):
        return family(a, a + 1).rsample().square().sum()

    gradients = []
    for function in (sample, torch.compile(sample, backend="aot_eager", fullgraph=True)):
        torch.manual_seed(0)
        a = t(0.5, 2, 30).requires_grad_()
        gradients.append(torch.autograd.grad(function(a), a))
    assert_close(*gradients)


@pytest.mark.parametrize("form", ["covariance_matrix", "precision_matrix", "scale_tril"])
@pytest.mark.parametrize("family", [td.MultivariateNormal, td.Wishart])
def test_a_shared_matrix_in_forward_mode_while_it_needs_a_gradient(family, form):
    first = torch.zeros(3, 2).double() if family is td.MultivariateNormal else t(3, 4, 5)

    def log_prob(root):
        d = family(first, **{form: root.tril() if form == "scale_tril" else root @ root.mT})
        return d.log_prob(t([2, 1], [1, 2]).expand(3, 2, 2)[:, 0] if first.ndim == 2 else t([2, 1], [1, 2]))

    root = t([1, 0.2], [0.5, 2]).requires_grad_()
    with forward_ad.dual_level():
        tangents = forward_ad.unpack_dual(log_prob(forward_ad.make_dual(root, torch.ones_like(root)))).tangent
    assert_close(tangents.sum(), backward(log_prob)(root).sum())


WITH_NO_VOLUME = {
    "Wishart": (td.Wishart(5.0, torch.eye(2).double()), t([2, 1], [1, 2])),
    "Dirichlet": (td.Dirichlet(t(2, 3, 4), validate_args=False), t(0.2, 0.3, 0.5)),
    "LogisticNormal": (td.LogisticNormal(t(0, 1), 1.0, validate_args=False), t(0.2, 0.3, 0.5)),
    "RelaxedOneHot": (td.RelaxedOneHotCategorical(0.5, t(1, 2, 3), validate_args=False), t(0.2, 0.3, 0.5)),
    "LKJCholesky": (td.LKJCholesky(2, t(3)[0], validate_args=False), t([1, 0], [0.6, 0.8])),
    "stick-breaking": (
        td.TransformedDistribution(td.Normal(t(0, 1), 1.0), td.StickBreakingTransform(), validate_args=False),
        t(0.2, 0.3, 0.5),
    ),
}


@pytest.mark.parametrize("name", WITH_NO_VOLUME)
def test_gradcheck_in_a_value_whose_support_has_no_volume(name):
    d, value = WITH_NO_VOLUME[name]

    def log_prob(x):  # The zeros of a factor are exact.
        return d.log_prob(x.tril() if name == "LKJCholesky" else x)

    assert torch.autograd.gradcheck(log_prob, value.clone().requires_grad_(), check_forward_ad=True)


@pytest.mark.parametrize("name", WITH_NO_VOLUME)
def test_a_near_miss_of_the_support_has_a_log_prob_and_a_clear_one_has_none(name):
    d, value = WITH_NO_VOLUME[name]
    d, miss = d._unvalidated(), torch.zeros_like(value)
    miss.view(-1)[2] = 1
    assert_close(d.log_prob(value + 1e-5 * miss), d.log_prob(value), rtol=0, atol=1e-3)
    assert d.log_prob(value + 0.05 * miss) == -INF


@pytest.mark.parametrize("mode", [backward, forward])
def test_a_value_on_a_bound_keeps_its_gradient(mode):
    for ends in ((0, 1), (t(0), t(1))):
        assert_close(mode(lambda x, ends=ends: clamp(x, *ends))(t(-1, 0, 0.5, 1, 2)), t(0, 1, 1, 1, 0))
