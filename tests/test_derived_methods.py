"""What the base class derives for a user's family, and the names that such a family may already use."""

import math

import mpmath as mp
import pytest
import torch
from scipy import stats

import tensordist as td
from tensordist import constraints, parameter
from tensordist._core import expectation
from tensordist._kernels import row_chunks
from tests.cases.table import t


def assert_close(got, want, rtol=1e-9):
    want = torch.as_tensor(want, dtype=torch.float64)
    torch.testing.assert_close(got, want.expand_as(got), rtol=rtol, atol=0, equal_nan=True)


class OnlyCdf(td.TensorDistribution):
    """The log-logistic distribution. Its formula is inf / inf far out."""

    power = parameter(constraints.positive)
    _support = constraints.positive

    def _cdf(self, value):
        return value**self.power / (1 + value**self.power)


class Fisk(OnlyCdf):
    def _log_prob(self, value):
        log_odds = self.power * value.log()
        return self.power.log() - value.log() - log_odds.abs() - 2 * (-log_odds.abs()).exp().log1p()


class Waiting(td.TensorDistribution):
    """A Weibull distribution with the survival exp(-x**power), and helpers named like the methods."""

    power = parameter(constraints.positive)
    _support = constraints.positive

    def _log_hazard(self, value):
        return self.power * value.log()

    def _log_survival(self, value):
        return -self._log_hazard(value).exp()

    def _log_prob(self, value):
        return (self.power / value).log() + self._log_hazard(value) + self._log_survival(value)

    _skewness = _kurtosis = _isf = _crps = _interval = _log_prob_between = "the user's own"


class Counts(td.TensorDistribution):
    """A geometric distribution."""

    ratio = parameter(constraints.unit_interval)
    _support = constraints.nonnegative_integer

    def _log_prob(self, value):
        return value * self.ratio.log() + torch.log1p(-self.ratio)

    def _log_survival(self, value):
        return (value + 1) * self.ratio.log()


@pytest.mark.parametrize("family", [OnlyCdf, Fisk])
def test_quantiles_from_a_cdf_have_two_orders_of_gradients(family):
    power, level = t(0.7, 5).requires_grad_(), t([1e-12], [0.3], [0.99]).requires_grad_()
    found, exact = family(power).icdf(level), (level.logit() / power).exp()
    for _ in range(3):
        assert_close(found, exact)
        if found.requires_grad:
            found, exact = (
                torch.cat(
                    [g.flatten() for g in torch.autograd.grad(x.sum(), (power, level), create_graph=True)]
                )
                for x in (found, exact)
            )
    assert family(2.0).icdf(t(0, 1)).tolist() == [0, math.inf]
    assert_close(family(t(2)).median, 1.0)
    assert family(math.nan, validate_args=False).icdf(0.3).isnan()


def test_moments_of_a_heavy_tail_exist_only_where_they_should():
    d = Fisk(t(9, 4.5, 3.5, 2.5, 1.5))
    skewness, kurtosis = stats.fisk(d.power.numpy()).stats("sk")
    assert_close(d.skewness, [*skewness[:3], math.inf, math.nan], 1e-7)
    assert_close(d.kurtosis, [*kurtosis[:2], math.inf, math.inf, math.nan], 1e-7)
    assert td.StudentT(t(0.4, 0.6)).crps(0.0).isinf().tolist() == [True, False]
    assert_close(td.Cauchy(t(0), 1.0).crps(0.0), 2 * math.log(2) / math.pi)


class Gaussian(torch.distributions.Distribution):
    """A foreign class, whose cdf has no digits in either tail."""

    support, arg_constraints = constraints.real, {}

    def __init__(self, loc):
        self.loc = loc
        super().__init__(loc.shape)

    def log_prob(self, value):
        return -((value - self.loc) ** 2 + math.log(2 * math.pi)) / 2

    def cdf(self, value):
        return (1 + torch.erf((value - self.loc) / math.sqrt(2))) / 2


def test_the_density_gives_the_tails_that_a_cdf_loses():
    loc, power = t(0, 3).requires_grad_(), t(0.7, 5).requires_grad_()
    x = t([-60], [-7], [9], [40])

    def answers(d):
        return d.log_prob_between(x, x + 1), d.log_hazard(x), d.isf(1e-30), d.icdf(-900.0, log=True)

    pairs = list(zip(answers(td.Independent(Gaussian(loc), 0)), answers(td.Normal(loc, 1.0)), strict=True))
    pairs.append((Fisk(power).isf(1e-30), 1e30 ** (1 / power)))
    for got, want in pairs:
        assert_close(got, want)
        assert_close(
            *(sum(torch.autograd.grad(y.sum(), (loc, power), materialize_grads=True)) for y in (got, want)),
            1e-7,
        )
    assert OnlyCdf(2.0).isf(1e-30).isnan()


def test_far_tails_of_a_users_family():
    d = Waiting(t(0.5, 3))
    x = t([0.3], [1e4], [1e12], [1e50])
    assert_close(d.log_hazard(x).exp(), d.power * x ** (d.power - 1), 1e-9)
    assert_close(d.isf(-1e9, log=True), 1e9 ** (1 / d.power))
    assert_close(d.log_prob_between(2.0, 2 + 2**-40), d.log_prob(2 + 2**-41) - 40 * math.log(2))
    assert_close(d.skewness, stats.weibull_min([0.5, 3]).stats("s"))
    assert_close(d.crps(1.0), td.Weibull(1.0, d.power).crps(1.0))


def test_a_users_counts():
    d, ours = Counts(t(0.5, 0.99)), td.Geometric(t(0.5, 0.01))
    assert torch.equal(d.icdf(t([0.75], [0.9])), ours.icdf(t([0.75], [0.9])))
    assert d.isf(-1000 * math.log(2), log=True)[0] == 999
    for name in ("crps", "log_hazard"):
        assert_close(getattr(d, name)(t([3], [1e14])), getattr(ours, name)(t([3], [1e14])))
    assert_close(d.log_hazard(1e14), (1 - d.ratio).log())
    assert_close(d.kurtosis, ours.kurtosis)
    assert_close(td.kl_divergence(td.Binomial(3, t(0.4)), d), td.kl_divergence(td.Binomial(3, t(0.4)), ours))
    with pytest.raises(NotImplementedError, match="more than 4194304 counts"):
        Counts(t(1 - 1e-9)).crps(0.0)


NAMES = ["isf", "interval", "log_prob_between", "log_hazard", "skewness", "kurtosis", "crps"]


@pytest.mark.parametrize("name", NAMES)
def test_a_users_name_hides_ours(name):
    declared = type("Declared", (td.Exponential,), {name: parameter(constraints.real)})

    class Assigned(td.Exponential):
        def __init__(self, rate, own):
            super().__init__(rate)
            setattr(self, name, own)

    for d in (declared(t(1, 2), 7.0), Assigned(t(1, 2), 7.0)):
        assert getattr(d[1], name) == 7
        mirrored = td.TransformedDistribution(d, td.AffineTransform(0.0, -1.0))
        assert_close(mirrored.icdf(1e-30), math.log(1e-30) / d.rate)
        assert_close(td.Independent(d, 1).skewness, 2.0)
        assert_close(td.Joint({"x": d}).interval(0.5)[1]["x"], math.log(4) / d.rate)


def test_a_subclass_with_its_own_formulas_inherits_no_closed_form():
    class Squared(td.Exponential):
        _log_prob_covers_outside = False

        def _log_prob(self, value):
            return (2 * value).log() + super()._log_prob(value.square())

        def _log_survival(self, value):
            return super()._log_survival(value.square())

        def _log_cdf(self, value):
            return super()._log_cdf(value.square())

        def _icdf(self, value):
            return super()._icdf(value).sqrt()

    assert_close(Squared(t(1)).isf(1e-20), math.sqrt(20 * math.log(10)))
    assert_close(Squared(t(1)).skewness, stats.rayleigh.stats(moments="s"))


def test_the_kit_finds_a_wrong_closed_form():
    class Wrong(td.Normal):
        def _ranked_probability_score(self, value):
            return (value - self.loc).abs()

    report = td.testing.check_distribution(Wrong(0.0, 1.0), laws=["closed_forms"])
    assert "_ranked_probability_score" in str(report) and not report


def test_steps_keep_their_ties_through_a_mirror():
    d = td.TransformedDistribution(td.Binomial(5, t(0.5)), td.AffineTransform(0.0, -0.1))
    for narrow in (d, d.float()):
        points = narrow.enumerate_support().flip(0)
        assert torch.equal(narrow.icdf(narrow.cdf(points)), points)
        torch.testing.assert_close(
            narrow.log_prob_between(points[:-1], points[1:]), narrow.log_prob(points[1:])
        )


def test_between_the_modes_of_a_mixture():
    d = td.MixtureSameFamily(td.Categorical(probs=t(0.3, 0.7)), td.Normal(t(-50, 50), 1.0))
    assert_close(d.log_prob_between(-1.0, 1.0), float(mp.log(mp.ncdf(-49) - mp.ncdf(-51))))
    assert_close(d.crps(0.0), 50 - 0.21 * 100 - 0.58 / math.sqrt(math.pi))
    assert_close(d.skewness, -0.21 * 0.4 * 100**3 / 2101**1.5)
    rare = td.Categorical(logits=t(0, -200, 0))
    assert_close(rare.log_prob_between(0, 1), -200 - math.log(2))


MIRRORED = td.TransformedDistribution(td.Exponential(t(1, 2)), td.AffineTransform(1.0, -1.0))


@pytest.mark.parametrize("d", [td.Gumbel(t(0, 1), 2.0), MIRRORED], ids=["Gumbel", "mirrored"])
def test_the_methods_trace(d):
    def answers(d, x):
        found = d.icdf(x), d.isf(x), d.icdf(-x, log=True), d.log_prob_between(x, x + 0.1)
        return found if d._components() else (*found, d.log_hazard(x), d.crps(x), d.skewness)

    x = t(0.2, 0.4)
    torch.testing.assert_close(torch.compile(answers, backend="eager", fullgraph=True)(d, x), answers(d, x))
    torch.testing.assert_close(torch.vmap(answers)(d, x), answers(d, x))


def test_chunks_change_neither_values_nor_gradients(monkeypatch):
    scale = torch.linspace(0.5, 2, 6, dtype=torch.float64).view(2, 3).requires_grad_()

    def answers():
        d = td.Gumbel(0.0, scale)
        values = d.crps(t([[0]], [[1]])), expectation(d, lambda x, q: -q.log_prob(x), d)
        return *values, *(torch.autograd.grad(x.sum(), scale)[0] for x in values)

    whole = answers()
    monkeypatch.setattr(row_chunks, "_POINTS_AT_ONCE", 5000)
    torch.testing.assert_close(answers(), whole, rtol=1e-12, atol=0)
    assert_close(whole[1], td.Gumbel(0.0, scale).entropy())
    assert_close(whole[3], 1 / scale)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: td.Normal(0.0, 1.0).isf(1.5), ValueError, "isf takes probabilities from 0 to 1"),
        (lambda: td.Normal(0.0, 1.0).icdf(0.5, log=True), ValueError, "icdf takes log-probabilities"),
        (lambda: td.Normal(0.0, 1.0).interval(95), ValueError, "interval takes a mass from 0 to 1"),
        (lambda: td.Dirichlet(t(1, 2)).isf(0.5), NotImplementedError, "no exact quantile"),
        (lambda: td.Dirichlet(t(1, 2)).skewness, NotImplementedError, "events of several elements"),
        (lambda: td.Dirichlet(t(1, 2)).log_hazard(t(0.5, 0.5)), NotImplementedError, "no exact hazard"),
        (
            lambda: td.kl_divergence(td.Bernoulli(0.5), td.Normal(0.0, 1.0)),
            NotImplementedError,
            "no exact KL",
        ),
        (lambda: td.kl_divergence(td.Bernoulli(0.5), td.TwoHot(t(0, 0))), NotImplementedError, "no exact KL"),
    ],
)
def test_refusals(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_the_kl_of_an_enumerable_distribution():
    p = td.MixtureSameFamily(td.Categorical(probs=t(0.3, 0.7)), td.Binomial(4, t(0.1, 0.8)))
    q, counts = td.Poisson(t([1], [3])), range(5)
    masses = 0.3 * stats.binom.pmf(counts, 4, 0.1) + 0.7 * stats.binom.pmf(counts, 4, 0.8)
    want = [
        [sum(masses * (torch.tensor(masses).log().numpy() - stats.poisson.logpmf(counts, x)))] for x in (1, 3)
    ]
    assert td.has_kl(p, q)
    assert_close(td.kl_divergence(p, q), want)
    unequal = td.Binomial(t(2, 300), 0.001)
    assert td.kl_divergence(unequal, td.Categorical(torch.ones(290))).isinf().tolist() == [False, True]
    coins = td.Bernoulli(t(0.2, 0.5), event_dims=1)
    assert_close(td.kl_divergence(td.OneHotCategorical(t(1, 0)), coins), -math.log(0.1))
    assert td.kl_divergence(td.OneHotCategorical(t(1, 1)), td.Multinomial(2, t(1, 1))) == math.inf
