import math

import mpmath as mp
import pytest
import torch

import tensordist as td

INF = math.inf
DTYPES = [torch.float16, torch.bfloat16, torch.float32, torch.float64]


def made(family, params, dtype=torch.float64, **options):
    """A distribution, and the one tensor that holds its parameters."""
    leaf = torch.tensor(params, dtype=dtype, requires_grad=True)
    return family(*leaf, **options), leaf


def label(value):
    return getattr(value, "__name__", str(value))


def test_the_ends_of_the_cauchy_quantile_function():
    quantiles = td.Cauchy(0.0, 1.0).icdf(torch.tensor([0, 1e-10, 0.5, 1]))
    assert quantiles.tolist() == pytest.approx([-INF, -3.18309886e9, 0, INF])


@pytest.mark.parametrize(
    ("family", "params", "values", "scores"),
    [
        (td.Uniform, (1, 3), [0.5, 1, 3, INF], [-INF, -math.log(2), -math.log(2), -INF]),
        (td.Exponential, (3,), [-INF, -1, 0, INF], [-INF, -INF, math.log(3), -INF]),
        (td.HalfCauchy, (1,), [-1, 0, INF], [-INF, math.log(2 / math.pi), -INF]),
        (td.Cauchy, (0, 1), [-INF, INF], [-INF, -INF]),
        (td.Laplace, (0, 1), [-INF, INF], [-INF, -INF]),
        (td.Logistic, (0, 1), [-INF, INF], [-INF, -INF]),
        (td.Gumbel, (0, 1), [-INF, -1000, INF], [-INF, -INF, -INF]),
        (td.Pareto, (2, 3), [-1, 0, 2, INF], [-INF, -INF, math.log(1.5), -INF]),
        (td.GeneralizedPareto, (1, 2, 0), [0, 1, INF], [-INF, -math.log(2), -INF]),
        (td.GeneralizedPareto, (1, 2, -0.5), [5, 6], [-INF, -INF]),
        (td.GeneralizedPareto, (1, 2, -1), [3, 4], [-math.log(2), -INF]),
        (td.GeneralizedPareto, (1, 2, -2), [2, 3], [INF, -INF]),
        (td.Weibull, (2, 0.5), [-1, 0, INF], [-INF, INF, -INF]),
        (td.Weibull, (2, 1), [-1, 0, INF], [-INF, -math.log(2), -INF]),
        (td.Weibull, (2, 3), [-1, 0, 1e30, INF], [-INF, -INF, -INF, -INF]),
        (td.Kumaraswamy, (0.5, 2), [-1, 0, 1, 2], [-INF, INF, -INF, -INF]),
        (td.Kumaraswamy, (1, 0.5), [0, 1], [math.log(0.5), INF]),
        (td.Kumaraswamy, (3, 1), [0, 1], [-INF, math.log(3)]),
        (td.Delta, (2,), [1, 2, INF], [-INF, 0, -INF]),
    ],
    ids=label,
)
def test_scores_at_and_past_the_ends(family, params, values, scores):
    d, _ = made(family, params, torch.float32, validate_args=False)
    got = d.log_prob(torch.tensor([*values, math.nan]))
    assert got.tolist() == pytest.approx([*scores, math.nan], nan_ok=True)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("extreme_noise", [False, True])
@pytest.mark.parametrize(
    ("family", "params"),
    [
        (td.Uniform, (1000, 1008)),
        (td.Exponential, (1e-4,)),
        (td.Laplace, (0, 2e4)),
        (td.Logistic, (0, 2e4)),
        (td.Cauchy, (0, 100)),
        (td.HalfCauchy, (100,)),
        (td.Gumbel, (1000, 0.25)),
        (td.Pareto, (10, 0.005)),
        (td.GeneralizedPareto, (0, 10, 100)),
        (td.GeneralizedPareto, (0.3, 0.7, -3)),
        (td.GeneralizedPareto, (-1, 0.3, -0.3)),
        (td.GeneralizedPareto, (6e4, 1e-3, -0.9)),
        (td.Weibull, (1, 0.005)),
        (td.Weibull, (3, 1e3)),
        (td.Kumaraswamy, (0.25, 0.25)),
        (td.Kumaraswamy, (0.005, 0.005)),
        (td.Kumaraswamy, (0.05, 1e4)),
    ],
    ids=label,
)
def test_own_samples_score_finitely(family, params, extreme_noise, dtype, monkeypatch):
    d, leaf = made(family, params, dtype, validate_args=True)
    if extreme_noise:

        def ends(self, shape, generator):
            return (
                torch.tensor([0, 1 - torch.finfo(self.dtype).eps / 2], dtype=self.dtype).expand(shape).clone()
            )

        monkeypatch.setattr(family, "_uniform", ends)
    generator = torch.Generator().manual_seed(0)
    for sample in (d.sample, d.rsample):
        draws = sample((1000, 2), generator)
        assert draws.isfinite().all()
        assert d.log_prob(draws).isfinite().all()
    assert not torch.autograd.grad(draws[0, 0], leaf)[0].isnan().any()


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
@pytest.mark.parametrize("concentration", [0, 1e-30, -1e-9, 1e-6, -1e-4, 0.004, 0.006, -0.02])
def test_generalized_pareto_gradients_through_concentration_zero(concentration, dtype):
    exact = {
        "log_prob": (2, lambda c: -(1 + c) * mp.log1p(2 * c) / c),
        "cdf": (2, lambda c: -mp.expm1(-mp.log1p(2 * c) / c)),
        "icdf": (0.875, lambda c: mp.expm1(c * mp.log(8)) / c),
    }
    for method, (value, formula) in exact.items():
        d, leaf = made(td.GeneralizedPareto, (0, 1, concentration), dtype)
        slope = torch.autograd.grad(getattr(d, method)(value), leaf)[0][2].item()
        with mp.workdps(60):
            want = float(mp.diff(formula, mp.mpf(leaf[2].item()), h=mp.mpf("1e-20")))
        tolerance = 1e-4 if dtype == torch.float32 else 1e-9
        assert slope == pytest.approx(want, rel=tolerance, abs=tolerance)


def test_generalized_pareto_samplers_agree():
    d = td.GeneralizedPareto(1.0, 2.0, torch.tensor([-2, -1e-30, 0, 1e-3, 3]))
    draws = [sample((100,), torch.Generator().manual_seed(0)) for sample in (d.sample, d.rsample)]
    torch.testing.assert_close(*draws)


def logistic_kl(p, q):
    def log_density(x, loc, scale):
        return 2 * mp.log(mp.sech((x - loc) / scale / 2)) - mp.log(4 * scale)

    cuts = sorted({loc + step * scale for loc, scale in (p, q) for step in (-40, -6, 0, 6, 40)})
    return mp.quad(lambda x: mp.exp(log_density(x, *p)) * (log_density(x, *p) - log_density(x, *q)), cuts)


def mean_over_hazard(log_ratio):
    """The mean of a function of p's cumulative hazard, which is a standard exponential variable."""
    return mp.quad(lambda hazard: mp.exp(-hazard) * log_ratio(hazard), [0, 1e-6, 1e-3, 0.1, 1, 3, 10, 30, 90])


def kumaraswamy_kl(p, q):
    def log_density(log_x, a, b):
        return mp.log(a * b) + (a - 1) * log_x + (b - 1) * mp.log(-mp.expm1(a * log_x))

    def log_ratio(hazard):
        t = hazard / p[1]
        log_x = (mp.log1p(-mp.exp(-t)) if t > 1 else mp.log(-mp.expm1(-t))) / p[0]
        return log_density(log_x, *p) - log_density(log_x, *q)

    return mean_over_hazard(log_ratio)


def generalized_pareto_kl(p, q):
    def log_ratio(hazard):
        x = p[0] + p[1] * (mp.expm1(p[2] * hazard) / p[2] if p[2] else hazard)
        z = (x - q[0]) / q[1]
        return (
            mp.log(q[1] / p[1])
            - (1 + p[2]) * hazard
            + (1 + q[2]) * (mp.log1p(q[2] * z) / q[2] if q[2] else z)
        )

    return mean_over_hazard(log_ratio)


@pytest.mark.parametrize(
    ("family", "oracle", "p", "q"),
    [
        (td.Logistic, logistic_kl, (0, 1), (0.01, 1.01)),
        (td.Logistic, logistic_kl, (3, 1e4), (0, 1e-2)),
        (td.Logistic, logistic_kl, (0, 1e-3), (500, 2)),
        (td.Kumaraswamy, kumaraswamy_kl, (2, 3), (2.02, 2.97)),
        (td.Kumaraswamy, kumaraswamy_kl, (0.01, 0.02), (300, 50)),
        (td.Kumaraswamy, kumaraswamy_kl, (100, 1e6), (0.1, 0.5)),
        (td.Kumaraswamy, kumaraswamy_kl, (2, 1e6), (3, 1e9)),
        (td.GeneralizedPareto, generalized_pareto_kl, (0, 1, 0.2), (0, 1.01, 0.21)),
        (td.GeneralizedPareto, generalized_pareto_kl, (0, 1, 3), (-1, 100, 1e-4)),
        (td.GeneralizedPareto, generalized_pareto_kl, (0, 1e4, 0), (0, 0.01, 2)),
        (td.GeneralizedPareto, generalized_pareto_kl, (1, 1, -5), (0, 3, -2)),
        (td.GeneralizedPareto, generalized_pareto_kl, (0, 1, 0.5), (0, 2, 0)),
        (td.GeneralizedPareto, generalized_pareto_kl, (0, 1, -0.25), (0, 2, -0.5)),
    ],
    ids=label,
)
def test_divergences_by_quadrature(family, oracle, p, q):
    with mp.workdps(16):
        want = float(oracle([mp.mpf(x) for x in p], [mp.mpf(x) for x in q]))
    (first, first_leaf), (second, second_leaf) = made(family, p), made(family, q)
    divergence = td.kl_divergence(first, second)
    assert divergence.item() == pytest.approx(want, rel=1e-9)
    assert all(grad.isfinite().all() for grad in torch.autograd.grad(divergence, (first_leaf, second_leaf)))


@pytest.mark.parametrize(
    ("p", "q"),
    [((0, 1, 0), (0.1, 1, 0)), ((0, 1, 0), (0, 1, -1e-3)), ((0, 2, -1), (0, 1, -1)), ((0, 1, 1), (0, 1, 0))],
)
def test_generalized_paretos_that_are_infinitely_far(p, q):
    assert td.kl_divergence(made(td.GeneralizedPareto, p)[0], made(td.GeneralizedPareto, q)[0]) == INF


@pytest.mark.parametrize(
    ("family", "params", "information"),
    [
        (td.Exponential, (2,), [[1 / 4]]),
        (td.Laplace, (1, 2), [[1 / 4, 0], [0, 1 / 4]]),
        (td.Cauchy, (1, 2), [[1 / 8, 0], [0, 1 / 8]]),
        (td.Logistic, (1, 2), [[1 / 12, 0], [0, (3 + math.pi**2) / 36]]),
    ],
    ids=label,
)
def test_the_curvature_of_the_kl_is_the_fisher_information(family, params, information):
    d, leaf = made(family, params)
    hessian = torch.autograd.functional.hessian(lambda x: td.kl_divergence(d.detach(), family(*x)), leaf)
    torch.testing.assert_close(hessian, torch.tensor(information, dtype=torch.float64))


@pytest.mark.parametrize("family", [td.Laplace, td.Logistic, td.Cauchy], ids=label)
def test_the_cdf_keeps_its_slope_at_the_centre(family):
    d, centre = family(1.0, 2.0), torch.tensor(1.0, requires_grad=True)
    torch.testing.assert_close(torch.autograd.grad(d.cdf(centre), centre)[0], d.log_prob(1.0).exp())


@pytest.mark.parametrize(
    ("d", "mode"),
    [
        (td.Uniform(1.0, 3.0), 2),
        (td.Weibull(2.0, 0.5), 0),
        (td.Weibull(2.0, 2.0), math.sqrt(2)),
        (td.Kumaraswamy(2.0, 2.0), math.sqrt(1 / 3)),
        (td.Kumaraswamy(0.5, 2.0), 0),
        (td.Kumaraswamy(2.0, 1.0), 1),
        (td.GeneralizedPareto(1.0, 2.0, -2.0), 2),
    ],
)
def test_modes(d, mode):
    assert d.mode.item() == pytest.approx(mode)


@pytest.mark.parametrize(
    "d",
    [
        td.Cauchy(1.0, 2.0),
        td.HalfCauchy(2.0),
        td.Pareto(1.0, 1e-3),
        td.GeneralizedPareto(0.0, 1.0, 2.0),
        td.Weibull(1.0, 0.01),
    ],
)
def test_a_law_without_a_finite_mean_still_has_a_deterministic_sample(d):
    assert not d.mean.isfinite()
    assert d.log_prob(d.deterministic_sample).isfinite()


@pytest.mark.parametrize(
    "d",
    [
        td.HalfCauchy(2.0),
        td.Gumbel(1.0, 2.0),
        td.Pareto(1.0, 3.0),
        td.Weibull(2.0, 3.0),
        td.Kumaraswamy(2.0, 3.0),
    ],
)
def test_base_dist_and_transforms_give_the_same_law(d):
    draws = d.base_dist.sample((2000,), torch.Generator().manual_seed(0))
    levels = d.cdf(td.transforms.ComposeTransform(d.transforms)(draws)).sort().values
    assert (levels - torch.linspace(0, 1, 2000)).abs().max() < 0.05


@pytest.mark.parametrize(
    ("low", "high", "name"), [(1, 1, "low"), (2, 1, "low"), (0, INF, "high"), (math.nan, 1, "low")]
)
def test_uniform_needs_finite_ordered_bounds(low, high, name):
    with pytest.raises(ValueError, match=f"expected {name}"):
        td.Uniform(low, high, validate_args=True)


def test_delta_passes_gradients_and_shares_no_memory():
    value = torch.tensor([1.0, 2.0], requires_grad=True)
    d = td.Delta(value)
    d.rsample((3,)).sum().backward()
    assert value.grad.tolist() == [3, 3]
    d.sample().zero_()
    assert value.tolist() == [1, 2]


def test_delta_is_a_step():
    d, points = td.Delta(torch.tensor([1.0, 2.0, 3.0])), torch.tensor(2.0)
    assert d.cdf(points).tolist() == [1, 1, 0]
    assert d.survival(points).tolist() == [0, 0, 1]
    assert d.icdf(0.3).tolist() == [1, 2, 3]
    assert d.entropy().tolist() == d.variance.tolist() == [0, 0, 0]
    assert td.kl_divergence(d, td.Delta(points)).tolist() == [INF, 0, INF]
    assert not td.has_kl(td.Delta, td.Normal)


@pytest.mark.skipif(not hasattr(torch.distributions, "GeneralizedPareto"), reason="this torch has none")
def test_generalized_pareto_round_trips_through_torch_in_float32():
    d = td.GeneralizedPareto(1.0, 2.0, torch.tensor([-0.25, 0, 0.5]))
    twin, value = d.to_torch(), torch.tensor(2.0)
    torch.testing.assert_close(twin.log_survival_function(value), d.log_survival_function(value))
    torch.testing.assert_close(td.from_torch(twin).log_prob(value), twin.log_prob(value))


@pytest.mark.parametrize("params", [(2, 0.1), (0.01, 3), (2, 3)], ids=label)
def test_kumaraswamy_scores_before_rounding_give_the_entropy_and_its_gradient(params):
    def entropy(a, b):
        return 1 - 1 / b + (1 - 1 / a) * mp.harmonic(b) - mp.log(a * b)

    leaf = torch.tensor(params, dtype=torch.float32).repeat(20_000, 1).requires_grad_()
    _, scores = td.Kumaraswamy(*leaf.T).rsample_and_log_prob(generator=torch.Generator().manual_seed(0))
    terms = -torch.cat((scores.detach()[:, None], *torch.autograd.grad(scores.sum(), leaf)), 1)
    exact = torch.tensor([float(mp.diff(entropy, params, order)) for order in ((0, 0), (1, 0), (0, 1))])
    assert ((terms.mean(0) - exact).abs() < 4 * terms.std(0) / len(terms) ** 0.5).all()
