"""`fit` against SciPy, against the conditions for a maximum, and on bad input."""

import math

import numpy as np
import pytest
import torch
from scipy import optimize, stats

import tensordist as td
from tensordist import constraints, fit, parameter
from tensordist._fitting.parameters import forms_of, free_values
from tests.cases import ORDINARY
from tests.cases.table import t


def sample(d, count=200):
    return d.sample((count,), generator=torch.Generator().manual_seed(0))


class Delayed(td.TensorDistribution):
    """An exponential wait after `delay`, with no hook to help."""

    delay = parameter(constraints.real)
    rate = parameter(constraints.positive)

    @property
    def _support(self):
        return constraints.greater_than(self.delay)

    def _log_prob(self, value):
        return self.rate.log() - self.rate * (value - self.delay)


class Peaked(td.Laplace):
    """Its own density keeps it from inheriting the closed form."""

    def _log_prob(self, value):
        return super()._log_prob(value / 2) - math.log(2)


def mixture(probs, loc, scale):
    return td.MixtureSameFamily(td.Categorical(probs=probs), td.Normal(loc, scale))


AGAINST_SCIPY = [
    (td.Normal(t(0, 1e3), t(1, 1e-3)), stats.norm, {}),
    (td.LogNormal(t(0, 5), 2.0), stats.lognorm, {"floc": 0}),
    (td.HalfNormal(t(1, 30)), stats.halfnorm, {"floc": 0}),
    (td.Exponential(t(1, 1e-4)), stats.expon, {"floc": 0}),
    (td.Laplace(t(0, 5), 2.0), stats.laplace, {}),
    (td.Uniform(t(-101, 3), t(-100, 9)), stats.uniform, {}),
    (td.Pareto(t(2, 1e-3), 3.0), stats.pareto, {"floc": 0}),
    (td.Gamma(t(0.2, 500), t(1e-3, 4)), stats.gamma, {"floc": 0}),
    (td.InverseGamma(t(3, 0.7), 2.0), stats.invgamma, {"floc": 0}),
    (td.Weibull(t(1, 1e4), t(0.3, 40)), stats.weibull_min, {"floc": 0}),
    (td.Beta(t(0.3, 20), 2.0), stats.beta, {"floc": 0, "fscale": 1}),
    (td.StudentT(t(3, 1e6), 500.0, 0.1), stats.t, {}),
    (td.Cauchy(t(0, 1e5), t(1e-3, 30)), stats.cauchy, {}),
    (td.Gumbel(t(0, 3000), t(1, 200)), stats.gumbel_r, {}),
    (td.Logistic(t(0, -40), 2.0), stats.logistic, {}),
    (td.GeneralizedPareto(0.0, 2.0, t(0.3, -0.3)), stats.genpareto, {}),
    (td.Chi2(t(1, 30)), stats.chi2, {"floc": 0, "fscale": 1}),
    (td.VonMises(t(3, -1), t(2, 50)), stats.vonmises, {"fscale": 1}),
]


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(("truth", "theirs", "fixed"), AGAINST_SCIPY, ids=lambda x: type(x).__name__)
def test_is_as_likely_as_scipys(truth, theirs, fixed):
    data = sample(truth)
    ours = fit(type(truth), data).log_prob(data).sum(0)
    assert (ours > truth.log_prob(data).sum(0)).all()
    for got, column in zip(ours, data.T.numpy(), strict=True):
        assert got >= theirs.logpdf(column, *theirs.fit(column, **fixed)).sum() - 1e-7
    assert fit(type(truth), data.float()).log_prob(data.float()).isfinite().all()


WITH_A_STATIONARY_POINT = [
    (td.Poisson(t(0.3, 40)), None, {}),
    (td.Geometric(t(0.3, 0.01)), None, {}),
    (td.Bernoulli(t(0.3, 0.9)), None, {}),
    (td.Binomial(10, t(0.3, 0.9)), None, {"total_count": 10}),
    (td.NegativeBinomial(t(3, 0.5), logits=t(1, 4)), None, {}),
    (td.NegativeBinomial(3.0, logits=t(1, 4)), None, {"total_count": 3.0}),
    (td.Categorical(t([0.2, 0.5, 0.3], [0.6, 0.2, 0.2])), None, {}),
    (td.OneHotCategorical(t(0.2, 0.5, 0.3)), None, {}),
    (td.Multinomial(7, t(0.2, 0.5, 0.3)), None, {}),
    (td.MultiCategorical(t(0, 1, 0, 1, 0), (2, 3)), None, {}),
    (td.Dirichlet(t([1, 2, 3], [9, 0.5, 2])), None, {}),
    (td.MultivariateNormal(t([0, 1], [5, 5]), t([2, 1], [1, 1])), None, {}),
    (td.Wishart(t(5), t([2, 1], [1, 1])), None, {}),
    (td.LogisticNormal(t(0, 1), t(1, 0.5)), None, {}),
    (td.Normal(t(1, 2), 2.0), None, {"loc": t(0, 1)}),
    (td.Gamma(t(1, 2), 2.0), None, {"rate": 3.0}),
    (td.Weibull(t(1, 2), 2.0), None, {"concentration": 3.0}),
    (td.TanhNormal(t(0, 0.5), 0.5, 0.0, 4.0), None, {"low": 0.0, "high": 4.0}),
    (td.TruncatedNormal(t(0, 1), 1.0, -1.0, 2.0), td.TruncatedNormal(0.0, 3.0, -1.0, 2.0), {}),
    (td.ClampedNormal(t(0, 1), 1.0), None, {}),
    (td.StudentT(t(3, 2), 5.0, 2.0), td.StudentT(10.0), {}),
    (td.Independent(td.Gamma(t(1, 2), 2.0), 1), td.Independent(td.Gamma(torch.ones(2), 1.0), 1), {}),
    (mixture(t(0.3, 0.7), t(-2, 3), t(0.5, 1)), mixture(torch.ones(2), torch.zeros(2), 1.0), {}),
    (mixture(t(0.3, 0.7), t(-2, 3), 1.0), mixture(torch.ones(2), t(-1, 1), 5.0), {"scale": 1.0}),
    (
        td.Joint({"a": td.Normal(t(1, 2), 2.0), "b": td.Poisson(t(3, 4))}),
        td.Joint({"a": td.Normal(0.0, 1.0), "b": td.Poisson(1.0)}),
        {},
    ),
]


@pytest.mark.parametrize(("truth", "start", "fixed"), WITH_A_STATIONARY_POINT, ids=lambda x: type(x).__name__)
def test_the_weighted_gradient_vanishes(truth, start, fixed):
    data = sample(truth)
    data = data.double() if isinstance(data, torch.Tensor) else data
    weights = torch.rand(len(data), *truth.shape, generator=torch.Generator().manual_seed(1)).double()
    found = fit(type(truth) if start is None else start, data, weights, **fixed)
    assert type(found) is type(truth) and found.shape == truth.shape and found.dtype == torch.float64
    assert fixed or (weights * (found.log_prob(data) - truth.log_prob(data))).sum(0).min() > 0
    found = found.clone()._unvalidated().requires_grad_()
    (weights * found.log_prob(data)).mean().backward()
    checked = 0
    for *path, name in free_values(found, set()):
        node = found
        for key in path:
            node = node._data[key]
        leaf = node._data.get(name, node._data.get("probs"))
        if name in fixed:
            assert (leaf == fixed[name]).all()
        else:
            checked += 1
            assert (leaf.grad.tril() if name == "scale_tril" else leaf.grad).abs().max() < 1e-6
    assert checked


@pytest.mark.parametrize("family", [td.Weibull, td.Laplace, td.Uniform, td.Gumbel])
def test_weights_count_observations_and_zero_hides_one(family):
    data = sample(td.Gamma(t(2, 5), 1.0), 30)
    counts = torch.arange(60).view(30, 2) % 7 % 3
    found = fit(family, data.masked_fill(counts == 0, math.nan), counts)
    for column in range(2):
        alone = fit(family, data[:, column].repeat_interleave(counts[:, column]))
        for name, value in alone.params.items():
            torch.testing.assert_close(found[column].params[name], value, rtol=1e-6, atol=0)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("start", [Delayed, Delayed(1e4, 1.0)], ids=["class", "impossible start"])
def test_a_users_support_may_depend_on_a_parameter(start, dtype):
    data = (sample(td.Exponential(t(2, 0.01))) + t(-5, 1000)).to(dtype)
    found = fit(start, data)
    assert found.log_prob(data).isfinite().all()
    torch.testing.assert_close(
        found.delay, data.amin(0), rtol=1e-9 if dtype is torch.float64 else 1e-5, atol=0
    )
    torch.testing.assert_close(found.rate, 1 / (data.mean(0) - data.amin(0)), rtol=1e-4, atol=0)


def test_a_maximum_on_a_kink_is_found():
    data = sample(td.Laplace(t(0, 5, -300), t(1, 0.01, 40)), 51)
    found, exact = fit(Peaked, data), fit(td.Laplace, data / 2)
    torch.testing.assert_close(found.loc, exact.loc, rtol=1e-7, atol=1e-7)
    torch.testing.assert_close(found.scale, exact.scale, rtol=1e-5, atol=0)


AGES, DEPTHS = t(55, 62, 70, 74, 78, 80, 80, 80), t(-55, -62, -70, -74, -78, -50, -50, -50)
HEIGHTS, SIZES = 170 + 5 * t(-1.7, -0.6, -0.4, -0.1, 0, 0.2, 0.3, 0.7, 1.1, 5), t(2, 2.5, 3, 3.5, 4)


def gompertz(concentration, rate):
    return stats.gompertz(concentration, scale=1 / rate)


def censored(family, high):
    return lambda x, *p: np.where(x < high, family(*p).logpdf(x), family(*p).logsf(high))


def folded(x, loc, scale):
    return stats.foldnorm.logpdf(x, abs(loc) / scale, scale=scale)


POOR_STARTS = [
    (td.Censored(td.Gompertz(1.0, 1.0), high=80.0), AGES, censored(gompertz, 80), (2e-4, 0.1)),
    (td.Gompertz(1.0, 1.0), AGES, censored(gompertz, math.inf), (3e-6, 0.16)),
    (td.Censored(td.Gumbel(0.0, 1.0), high=-50.0), DEPTHS, censored(stats.gumbel_r, -50), (-60, 10)),
    (td.Gumbel(0.0, 1.0), DEPTHS, stats.gumbel_r.logpdf, (-60, 10)),
    (td.Independent(td.Gumbel(t(0), 1.0), 1), DEPTHS[:, None], stats.gumbel_r.logpdf, (-60, 10)),
    (
        td.Truncated(td.StudentT(3.0, 0.0, 1.0), 160.0),
        HEIGHTS,
        lambda x, *p: stats.t.logpdf(x, *p) - stats.t.logsf(160, *p),
        (3, 170, 5),
    ),
    (td.Folded(td.Normal(0.0, 1.0)), SIZES, folded, (3, 1)),
    (td.Folded(td.Normal(0.0, 10.0)), SIZES * 1e-3, folded, (3e-3, 1e-3)),
]


@pytest.mark.parametrize(("start", "data", "log_pdf", "near"), POOR_STARTS)
def test_a_poor_start_reaches_the_maximum(start, data, log_pdf, near):
    best = optimize.minimize(
        lambda x: -log_pdf(data.numpy(), *np.exp(x) * near).sum(), np.zeros(len(near)), method="Nelder-Mead"
    )
    assert fit(start, data).log_prob(data).sum().item() == pytest.approx(-best.fun, abs=1e-6)


def test_the_search_alone_gets_away_from_huge_slopes(monkeypatch):
    expected = fit(td.Gumbel, DEPTHS)
    monkeypatch.setattr("tensordist._fitting.start._SWEEPS", 0)
    torch.testing.assert_close(fit(td.Gumbel(0.0, 1.0), DEPTHS).loc, expected.loc)


def test_a_joint_and_mixtures_may_start_far_from_the_data():
    even = td.Categorical(t(1, 1))
    for build in (
        lambda a, b: td.Joint({"a": td.Gumbel(a, 1.0), "b": td.Gumbel(b, 1.0)}),
        lambda a, b: td.MixtureSameFamily(even, td.Gumbel(t(a, b), 1.0)),
        lambda a, b: td.Mixture(even, [td.Gumbel(a, 1.0), td.Normal(b, 1.0)]),
    ):
        truth = build(-70.0, -50.0).double()
        data = sample(truth, 60)
        assert fit(build(0.0, 1.0), data).log_prob(data).sum() > truth.log_prob(data).sum()


@pytest.mark.parametrize("unit", [1e-3, 1.0])
def test_a_factor_of_zero_is_left(unit):
    data = unit * sample(td.LowRankMultivariateNormal(t(0, 0, 0), t([2], [2], [-2]), t(1, 1, 1)))
    found = fit(td.LowRankMultivariateNormal(t(0, 0, 0), torch.zeros(3, 1), t(1, 1, 1)), data)
    # One factor has as many parameters as a covariance of this size.
    torch.testing.assert_close(found.covariance_matrix, data.T.cov(correction=0), rtol=1e-5, atol=0)


@pytest.mark.parametrize("unit", [1e-4, 1e4])
def test_a_matrix_has_the_units_of_the_data(unit):
    data = sample(td.MultivariateStudentT(4.0, t(5, 9), t([1, 0], [2, 1])))
    plain, scaled = (fit(td.MultivariateStudentT, x) for x in (data, data * unit))
    torch.testing.assert_close(scaled.df, plain.df, rtol=1e-5, atol=0)
    torch.testing.assert_close(scaled.scale_tril, plain.scale_tril * unit, rtol=1e-5, atol=0)


@pytest.mark.parametrize("is_wrapped", [False, True])
def test_directions_agree_with_scipy(is_wrapped):
    data = sample(
        td.VonMisesFisher(torch.cat([torch.eye(3), -torch.eye(3)]).double(), t(1, 9, 500, 9, 1, 50))
    )
    if is_wrapped:
        found = fit(td.Independent(td.VonMisesFisher(t([1, 0, 0]), 1.0), 1), data[:, :, None]).base_dist[:, 0]
    else:
        found = fit(td.VonMisesFisher, data)
    for row in range(6):
        loc, concentration = stats.vonmises_fisher.fit(data[:, row].numpy())
        np.testing.assert_allclose(found.loc[row], loc, atol=1e-6)
        np.testing.assert_allclose(found.concentration[row], concentration, rtol=1e-6)


def test_the_data_give_the_sizes():
    found = fit(td.OrderedLogistic, torch.tensor([0, 1, 2, 1, 1, 0, 2, 2]), predictor=0.0)
    torch.testing.assert_close(found.cutpoints, torch.tensor([2 / 8, 5 / 8]).logit())
    rankings = sample(td.PlackettLuce(t(0, 1, 2, 0), k=2))
    assert fit(td.PlackettLuce, rankings, k=2).logits.shape == (4,)
    assert fit(td.DirichletMultinomial, sample(td.DirichletMultinomial(t(1, 2, 3), 7))).total_count == 7
    assert fit(td.LKJCholesky, sample(td.LKJCholesky(3, 2.0)), dim=3).event_shape == (3, 3)


FAMILIES = {
    name: next(case for case in ORDINARY if case.name.split("-")[0] == name)
    for name in td.__all__
    if getattr(getattr(td, name), "__module__", "").startswith("tensordist._families")
    and isinstance(getattr(td, name), type)
}
NOT_BY_CLASS = {
    "DiscreteUniform": "no parameter left",
    "EpsilonGreedy": "no gradient",
    "LinearCategorical": "weight|to start from",
}


@pytest.mark.parametrize("name", FAMILIES)
def test_every_class_fits_its_own_samples(name):
    truth = FAMILIES[name].build().reshape(-1)[0].float()
    data, free = sample(truth, 60), free_values(truth, set())
    fixed = {k: x for k, x in truth._data.items() if not any((f,) in free for f in forms_of(truth, k))}
    fixed |= {"bins": truth.bins} if name == "TwoHot" else {}
    if name in NOT_BY_CLASS:
        with pytest.raises(TypeError, match=NOT_BY_CLASS[name]):
            fit(type(truth), data, **fixed)
        return
    found = fit(type(truth), data, **fixed)
    assert found.shape == () and found.event_shape == truth.event_shape
    assert found.log_prob(data).sum() >= truth.log_prob(data).sum()
    if name != "LowRankMultivariateNormal":  # Samples do not show the rank.
        assert all(x.shape == free[path].shape for path, x in free_values(found, set()).items())


def test_fixed_parameters_may_differ_by_observation():
    data, scale = t(1, 2, 7), t(1, 0.5, 3)
    found = fit(td.Normal, data, scale=scale)
    torch.testing.assert_close(found.loc, ((data / scale**2).sum() / (1 / scale**2).sum()).expand(3))
    assert torch.equal(found.scale, scale)


def test_inputs_and_modes():
    with torch.inference_mode():
        assert fit(td.Logistic, torch.tensor([1.0, 2.0, 3.0])).loc == 2
    assert fit(td.Poisson, [1, 2, 6]).rate.dtype == torch.float32
    assert fit(torch.distributions.Normal, np.array([3.0, 1.0])[::-1]).scale.dtype == torch.float64
    assert fit(torch.distributions.Poisson(1.0), t(1, 2, 6).requires_grad_()).rate.tolist() == 3
    assert fit(td.Normal, torch.rand(5, 4, 3), event_dims=1).event_shape == (3,)
    assert fit(td.Gumbel, torch.rand(5, 0)).shape == (0,)
    assert fit(td.Categorical(torch.ones(4)), torch.tensor([0, 1, 1, 1])).probs.tolist() == [0.25, 0.75, 0, 0]
    assert fit(td.Bernoulli, torch.zeros(5)).probs == 0
    start = td.Gumbel(t(0), t(1))
    fit(start, t([1], [2], [5]))
    assert start.loc == 0


SPIKE = torch.cat([sample(td.Normal(t(0)[0], 1.0), 50), t(30)])
REFUSED = [
    (
        ValueError,
        r"outside the support .* of Gamma, with -1.0 at index \(1, 0\)",
        td.Gamma,
        t([1], [-1], [2]),
        {},
    ),
    (ValueError, "outside the support", td.Beta, t(0.5, 1.5), {}),
    (ValueError, "outside the support", td.Poisson, t(1, 2.5), {}),
    (ValueError, "outside the support", td.Pareto, t(-1, 2), {}),
    (ValueError, "outside the support", td.Categorical, t(-1, 2), {}),
    (ValueError, "outside the support", td.Uniform, t(1, 2), {"low": 1.5}),
    (ValueError, "outside the support", td.Binomial, t(1, 12), {"total_count": 10}),
    (ValueError, "outside the support", Delayed, t(1, 2), {"delay": 1.5}),
    (ValueError, "must be finite, got nan", td.Normal, t(1, math.nan), {}),
    (ValueError, "needs observations", td.Normal, torch.zeros(0), {}),
    (ValueError, "at least 0", td.Normal, t(1, 2), {"weights": t(1, -1)}),
    (
        ValueError,
        r"all weights are 0 in row \(1,\)",
        td.Normal,
        torch.rand(2, 2),
        {"weights": t([1, 0], [1, 0])},
    ),
    (ValueError, "shape of weights", td.Normal, torch.rand(5, 2), {"weights": t(1, 1)}),
    (ValueError, "expected scale", td.Normal, t(1, 2), {"scale": -1.0}),
    (ValueError, "does not broadcast", td.Normal(torch.zeros(3), 1.0), torch.rand(5, 2), {}),
    (RuntimeError, r"did not converge in row \(1,\)", td.Normal, t([1, 0.1], [2, 0.1], [3, 0.1]), {}),
    (RuntimeError, "did not converge", td.Weibull, t(2, 2), {}),
    (RuntimeError, "did not converge", td.Gamma, t(0.1, 0.1, 0.1), {}),
    (RuntimeError, "did not converge", td.Beta, t(0.1, 0.1, 0.1), {}),
    (RuntimeError, "did not converge", td.Logistic, t(0, 0), {}),
    (RuntimeError, "did not converge", td.MultivariateNormal, t([0.1, 0.3], [0.7, 0.2]), {}),
    (RuntimeError, "did not converge", mixture(t(1, 1), t(0, 30), 1.0), SPIKE, {}),
    (TypeError, "no parameter sigma", td.Normal, t(1, 2), {"sigma": 1.0}),
    (TypeError, "no parameter sigma", td.Normal(0.0, 1.0), t(1, 2), {"sigma": 1.0}),
    (TypeError, "fix it with low=", td.TruncatedNormal, t(1, 2), {}),
    (TypeError, "to start from", td.MixtureSameFamily, t(1, 2), {}),
    (TypeError, "to start from", td.TwoHot, t(1, 2), {"low": 0.0, "high": 3.0}),
    (TypeError, "no gradient", td.EpsilonGreedy(t(1, 0), 0.1), t(1, 1), {}),
    (TypeError, "no parameter left", td.Poisson, t(1, 2), {"rate": 1.0}),
    (TypeError, "takes a family", int, t(1, 2), {}),
]


@pytest.mark.parametrize(("error", "message", "family", "data", "options"), REFUSED)
def test_refusals(error, message, family, data, options):
    with pytest.raises(error, match=message):
        fit(family, data, **options)
