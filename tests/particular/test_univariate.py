"""The wrappers of one scalar base: other people's bases, refusals, and gradients against mpmath."""

import math
from math import inf

import mpmath as mp
import pytest
import torch
from scipy import stats
from torch.distributions import constraints
from torch.testing import assert_close

import tensordist as td
from tests.cases import univariate_exact as exact
from tests.cases.table import t
from tests.cases.univariate import Bell

WRAPPERS = {
    "Truncated": lambda base: td.Truncated(base, 0.5, 3.0),
    "Censored": lambda base: td.Censored(base, 1.0, 3.0),
    "Discretized": lambda base: td.Discretized(base, 0, 5),
    "ZeroInflated": lambda base: td.ZeroInflated(base, 0.25),
    "Hurdle": lambda base: td.Hurdle(base, 0.25),
    "Folded": td.Folded,
}
NEED_A_CDF = ("Truncated", "Censored", "Discretized")


class Density(td.TensorDistribution):
    """A user's exponential family, with no cdf."""

    rate: td.Parameter = td.parameter(constraints.positive)
    _support = constraints.nonnegative

    def _sample(self, shape, generator):
        return -self._uniform(shape, generator).log() / self.rate

    def _log_prob(self, value):
        return self.rate.log() - self.rate * value


class WithTail(Density):
    def _log_survival(self, value):
        return -self.rate * value


class InTorch(torch.distributions.Distribution):
    """The same, written for torch, which validates its values."""

    arg_constraints, support = {}, constraints.nonnegative

    def __init__(self, rate):
        self.rate = rate
        super().__init__(rate.shape, validate_args=True)

    def sample(self, sample_shape=()):
        return -torch.rand(self._extended_shape(sample_shape)).log() / self.rate

    def log_prob(self, value):
        self._validate_sample(value)
        return self.rate.log() - self.rate * value

    def cdf(self, value):
        self._validate_sample(value)
        return -torch.expm1(-self.rate * value)


@pytest.mark.parametrize("family", [WithTail, InTorch, torch.distributions.Exponential])
@pytest.mark.parametrize("name", WRAPPERS)
def test_any_base_gives_what_ours_does(name, family):
    rate = torch.tensor([0.5, 2.0])
    d, ours = (WRAPPERS[name](kind(rate)) for kind in (family, td.Exponential))
    x = torch.cat([d.sample((3,)), ours.sample((3,))])
    assert_close(d.log_prob(x), ours.log_prob(x))
    assert_close(d.log_survival(x), ours.log_survival(x))
    assert_close(d.mean, ours.mean)


@pytest.mark.parametrize("name", WRAPPERS)
def test_a_base_without_a_cdf_serves_or_is_refused(name):
    if name in NEED_A_CDF:
        with pytest.raises(NotImplementedError, match=f"{name} needs the cdf of its base, and Density"):
            WRAPPERS[name](Density(2.0))
        return
    d = WRAPPERS[name](Density(2.0))
    x = d.sample((20,))
    assert_close(d.log_prob(x), WRAPPERS[name](td.Exponential(2.0)).log_prob(x))
    with pytest.raises(NotImplementedError, match="Density has no exact cdf"):
        d.cdf(1.0)


@pytest.mark.parametrize(
    ("build", "error", "message"),
    [
        (lambda: td.Truncated(td.Normal(0.0, 1.0), 2.0, 1.0), ValueError, "low <= high"),
        (lambda: td.Truncated(td.Normal(0.0, 1.0), 1.0, 1.0), ValueError, "not empty"),
        (lambda: td.Truncated(td.Logistic(0.0, 1.0), 1.0, 1.0), ValueError, "not empty"),
        (lambda: td.Truncated(td.Gamma(2.0, 1.0), high=t(1, -1)), ValueError, r"not empty.*index \(1,\)"),
        (lambda: td.Truncated(td.Poisson(2.0), 1.2, 1.8), ValueError, "holds an integer"),
        (lambda: td.Truncated(td.Categorical(t(0.5, 0, 0.5)), 1, 1), ValueError, "not empty"),
        (lambda: td.Truncated(Bell(0.0, 1.0), 1e6).log_prob(1e6), ValueError, "log of the mass"),
        (lambda: td.Censored(td.Normal(0.0, 1.0), low=inf), ValueError, "not empty"),
        (lambda: td.Censored(td.Poisson(2.0), high=2.5), ValueError, "whole number"),
        (lambda: td.Discretized(td.Normal(0.0, 1.0), 0.2, 0.8), ValueError, "holds an integer"),
        (lambda: td.Hurdle(td.Poisson(t(1, 0)), 0.5), ValueError, "mass away from 0"),
        (lambda: td.ZeroInflated(td.Poisson(1.0)), ValueError, "exactly one of"),
        (lambda: td.Folded(td.Normal(t(0, 1), 1.0, event_dims=1)), ValueError, "event_dims to Folded itself"),
        (lambda: td.Folded(td.Delta(1.0)), TypeError, "where Delta has a mass"),
        (lambda: td.Truncated(td.TwoHot(t(0, 1, 2))), TypeError, "where TwoHot has a mass"),
        (lambda: td.Folded(t(1)), TypeError, "must be a distribution"),
        (lambda: td.Truncated(td.Poisson(1.0), 1).rsample(), NotImplementedError, "reparameterised"),
        (lambda: td.Discretized(td.Cauchy(0.0, 1.0)).entropy(), NotImplementedError, "counts"),
    ],
)
def test_refusals(build, error, message):
    with pytest.raises(error, match=message):
        build()


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("family", [td.Normal, Bell])
@pytest.mark.parametrize("row", [(0, 1, 6, 7), (0.5, 2, -120, -100), (0.25, 1, 2, 2 + 2**-14)])
def test_samples_and_their_gradients_follow_the_exact_quantile(row, family, dtype):
    given = [torch.tensor(x, dtype=dtype, requires_grad=True) for x in map(float, row)]
    d = td.Truncated(family(*given[:2]), *given[2:])
    samples = d.rsample((2000,), torch.Generator().manual_seed(0))
    assert stats.kstest(samples.detach(), td.testing.to_scipy(td.TruncatedNormal(*t(*row))).cdf).pvalue > 1e-4
    with mp.workdps(40):
        x, point = mp.mpf(samples[0].item()), [mp.mpf(x) for x in row]
        # A sample moves so that its cdf stays the same.
        cdf_slopes = partials(lambda *p: exact.bell_share(p[2], x, *p), point)
        want = [-slope / exact.bell_density(x, *point) for slope in cdf_slopes]
    assert_slopes(samples[0], given, want, 1e-2 if dtype is torch.float32 else 1e-7)


def partials(function, point):
    orders = [[int(i == j) for j in range(len(point))] for i in range(len(point))]
    return [
        mp.diff(function, point, order, h=mp.mpf(10) ** -15 * min(1, abs(x) or 1))
        for order, x in zip(orders, point)
    ]


def assert_slopes(result, given, want, tolerance):
    got = torch.stack(torch.autograd.grad(result, given, materialize_grads=True)).double()
    assert_close(got, t(*map(float, want)), rtol=tolerance, atol=tolerance)


FORMULAS = {table.family: table.formulas for table in exact.EXACT}


@pytest.mark.parametrize(
    ("family", "row", "value"),
    [
        (exact.truncated_bell, {"loc": 0, "scale": 1, "low": 50, "high": 51}, 50.125),
        (exact.truncated_bell, {"loc": 0.5, "scale": 2, "low": 2, "high": 2 + 2**-16}, 2 + 2**-18),
        (exact.truncated_gamma, {"concentration": 2.5, "low": 900, "high": 950}, 903),
        (exact.censored_normal, {"loc": 0.25, "scale": 1, "low": -200, "high": 300}, 299),
        (exact.discretized_cauchy, {"scale": 0.5}, 2**20),
        (exact.discretized_cauchy, {"scale": 0.5}, -(2**20)),
        (exact.inflated_poisson, {"rate": 200, "logits": -198}, 0),
        (exact.inflated_poisson, {"rate": 2, "logits": 90}, 70),
        (exact.hurdle_poisson, {"rate": 2**-40, "logits": -50}, 2),
        (exact.folded_normal, {"loc": -40, "scale": 1}, 2**-6),
    ],
    ids=lambda x: getattr(x, "__name__", ""),
)
def test_gradients_against_mpmath(family, row, value):
    formulas = FORMULAS[family]
    for method, name in (("log_prob", "log_prob"), ("log_cdf", "cdf"), ("log_survival", "survival")):

        def formula(*point, name=name):
            answer = formulas[name](mp.mpf(value), **dict(zip(row, point)))
            return answer if name == "log_prob" else mp.log(answer)

        with mp.workdps(50):
            want = partials(formula, [mp.mpf(x) for x in row.values()])
        for dtype, tolerance in ((torch.float32, 1e-4), (torch.float64, 1e-8)):
            given = [torch.tensor(float(x), dtype=dtype, requires_grad=True) for x in row.values()]
            assert_slopes(getattr(family(*given), method)(value), given, want, tolerance)


def test_a_general_truncation_compiles():
    def work(rate):
        d = td.Truncated(td.Exponential(rate), 6.0, 7.0)
        return d.log_prob(d.rsample())

    results = []
    for function in (work, torch.compile(work, backend="eager", fullgraph=True)):
        torch.manual_seed(0)
        results.append(function(t(1, 50)))
    assert_close(*results)


def test_a_certain_or_impossible_extra_zero_has_its_slope():
    probs, rate = t(0, 1, 0).requires_grad_(), t(2, 2, 2).requires_grad_()
    log_probs = td.ZeroInflated(td.Poisson(rate), probs).log_prob(t(0, 0, 3))
    assert_close(log_probs, t(-2, 0, stats.poisson(2).logpmf(3)))
    slopes = torch.autograd.grad(log_probs.sum(), [probs, rate])
    assert_close(slopes, (t(math.expm1(2), -math.expm1(-2), -1), t(-1, 0, 0.5)))
    assert td.ZeroInflated(td.Poisson(2.0), logits=t(inf, -inf)).log_prob(1.0)[0] == -inf


def test_censoring_gives_the_survival_likelihood():
    scale, time, seen = t(1, 2, 3).requires_grad_(), t(0.5, 4, 900), torch.tensor([True, False, False])
    log_probs = td.Censored(td.Weibull(scale, 2.0), high=time.masked_fill(seen, inf)).log_prob(time)
    want = torch.where(seen, (2 * time / scale**2).log(), 0) - (time / scale) ** 2
    assert_close(log_probs, want)
    assert_close(*(torch.autograd.grad(x.sum(), scale) for x in (log_probs, want)))


def test_bounds_that_meet_or_miss_the_support():
    d = td.Censored(td.Uniform(0.0, 1.0), t(0.5, 2, -3, 0), t(0.5, 3, -2, 1))
    assert_close(d.log_prob(t(0.5, 2, -2, 0)), t(0, 0, 0, 0))
    assert_close(d.mean, t(0.5, 2, -2, 0.5))
    assert_close(d.variance, t(0, 0, 0, 1 / 12))


def test_the_estimated_kl_of_a_censored_has_the_exact_gradient():
    loc = t(0.3).requires_grad_()
    p, q = (td.Censored(td.Normal(x, 1.0), low=0.0) for x in (loc, t(2)))
    estimate = td.estimate_kl(p, q, 50_000, torch.Generator().manual_seed(0))
    assert_close(
        *(torch.autograd.grad(x, loc) for x in (estimate, td.kl_divergence(p, q))), rtol=0.03, atol=0
    )
    pytest.importorskip("pyro")
    assert p.has_rsample and not p.to_pyro().has_rsample


def test_moments_and_divergences_that_do_not_exist():
    d = td.Truncated(td.Pareto(1.0, t(0.5, 1.5, 3)), low=2.0)
    assert_close(d.mean, t(inf, 6, 3))
    assert_close(d.variance, t(inf, inf, 3))
    heavy, light = (td.Truncated(x, 2.0, t(inf, 5)) for x in (td.Pareto(1.0, t(0.5)), td.Exponential(t(1))))
    assert td.kl_divergence(heavy, light).isinf().tolist() == [True, False]
    counts = td.Truncated(td.Poisson(t(1)), 1, t(inf, 500))
    assert td.kl_divergence(counts, counts.flip(0)).isinf().tolist() == [True, False]


def two_peaks():
    return td.MixtureSameFamily(td.Categorical(t(0.5, 0.5)), td.Normal(t(0, 20), 1.0))


def test_a_valley_between_two_peaks_has_its_own_quantiles():
    d = td.Truncated(two_peaks(), 9.0, 11.5)
    levels = t(0.01, 0.5)
    assert_close(d.cdf(d.icdf(levels)), levels)


def test_modes():
    assert td.Truncated(td.ZeroInflated(td.Poisson(6.5), 0.9), low=1).mode == 6
    assert td.Truncated(td.Categorical(t(0.4, 0.05, 0.3, 0.05, 0.2)), low=1).mode == 2
    with pytest.raises(NotImplementedError, match="several peaks"):
        _ = td.Truncated(td.TanhNormal(t(0.1), 1.1), high=0.0).mode


def test_atoms_survive_nesting():
    base = td.Censored(td.Normal(t(0), 1.0), -1.0, 0.5)
    below, above = stats.norm.cdf(-1), stats.norm.sf(0.5)
    assert_close(td.Folded(base).log_prob(t(0.5, 1)).exp(), t(above, below))
    assert_close(td.Truncated(base, low=0.5).log_prob(0.5), t(0))
    assert_close(td.Censored(base, high=0.5).log_prob(0.5).exp(), t(above))
    spike_and_slab = td.Mixture(td.Categorical(t(0.3, 0.7)), [td.Delta(t(0)), td.Normal(t(0), 1.0)])
    assert_close(td.Truncated(spike_and_slab, low=0.0).log_prob(0.0).exp(), t(0.3 / 0.65))


@pytest.mark.parametrize(
    ("wrap", "truth", "start"),
    [
        (lambda d: td.Truncated(d, low=0.5), td.Normal(1.0, 2.0), td.Normal(0.0, 1.0)),
        (lambda d: td.Truncated(d, low=1), td.Poisson(1.5), td.Poisson(5.0)),
        (lambda d: td.Censored(d, high=2.0), td.Weibull(2.0, 1.5), td.Weibull(1.0, 1.0)),
        (lambda d: td.Discretized(d, 0, 9), td.Logistic(3.0, 2.0), td.Logistic(0.0, 1.0)),
        (lambda d: td.ZeroInflated(d, 0.3), td.NegativeBinomial(4.0, 0.6), td.NegativeBinomial(1.0, 0.5)),
        (lambda d: td.Hurdle(d, 0.3), td.Gamma(0.7, 2.0), td.Gamma(1.0, 1.0)),
        (td.Folded, td.Normal(2.0, 1.0), td.Normal(1.0, 2.0)),
    ],
)
def test_fit_reaches_a_maximum_near_the_truth(wrap, truth, start):
    truth = wrap(truth.double())
    data = truth.sample((1000,), torch.Generator().manual_seed(0))
    fitted = td.fit(wrap(start.double()), data)
    # Twice the gain is about chi-squared, with a degree of freedom for each parameter.
    assert 0 <= (fitted.log_prob(data) - truth.log_prob(data)).sum() < 10
    module = td.DistributionModule(fitted)
    module().log_prob(data).mean().backward()
    assert all(free.grad.abs() < 1e-5 for free in module.parameters())
