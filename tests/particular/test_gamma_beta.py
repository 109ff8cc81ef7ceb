"""What is particular to the families built on the gamma and beta functions."""

import math

import mpmath as mp
import pytest
import scipy.stats
import torch

import tensordist as td
from tests.cases.gamma_beta import dirichlet_cross_entropy, dirichlet_kl, gamma_kl, log_beta
from tests.cases.table import t

INF = math.inf
DTYPES = [torch.float16, torch.bfloat16, torch.float32, torch.float64]
TINY = {
    "Gamma": lambda a: td.Gamma(a, 1e-2),
    "InverseGamma": lambda a: td.InverseGamma(a, 1e-2),
    "Beta": lambda a: td.Beta(a, a),
    "ScaledBeta": lambda a: td.ScaledBeta(a, a, 0.0, 3.0),
    "Dirichlet": lambda a: td.Dirichlet(torch.stack((a, a, 2 * a), -1)),
    "StudentT": lambda a: td.StudentT(a, 1.0, 0.1),
    "FisherSnedecor": lambda a: td.FisherSnedecor(a, a),
}


def seeded():
    return torch.Generator().manual_seed(0)


def assert_mean_is(draws, want, slack=1e-6):
    draws = draws.detach().double()
    assert abs(draws.mean() - want) <= 4 * draws.std() / math.sqrt(len(draws)) + slack * abs(want)


def test_values_that_torch_lacks_or_loses():
    a = torch.tensor(2.0, requires_grad=True)
    assert torch.autograd.grad(td.Gamma(a, 1.0).cdf(1.0), a)[0].item() == pytest.approx(-0.276196046)
    assert td.StudentT(1e8).log_prob(0.0).item() == pytest.approx(-0.918938536, rel=1e-5)
    assert td.StudentT(3.0).cdf(1.0).item() == pytest.approx(0.804498891)
    assert td.Beta(2.0, 3.0).cdf(0.25).item() == pytest.approx(0.26171875)
    assert td.Gamma(2.0, 1.0).icdf(0.5).item() == pytest.approx(1.67834699)


@pytest.mark.parametrize("dirichlet", [False, True])
def test_tiny_concentrations_leave_the_middle_nearly_empty(dirichlet):
    d = td.Dirichlet(torch.full((2,), 1e-3)) if dirichlet else td.Beta(1e-3, 1e-3)
    draws = d.sample((200_000,), seeded()).view(200_000, -1)[:, 0]
    assert_mean_is((draws - 0.5).abs() < 0.1, 4.05e-4)
    assert_mean_is(draws > 0.5, 0.5)


@pytest.mark.parametrize("name", sorted(TINY.keys() - {"Dirichlet"}))
def test_tiny_concentrations_keep_the_law_across_float32(name):
    d = TINY[name](torch.tensor(0.01))
    draws = d.sample((20_000,), seeded())
    for point in (-1e36, -1e20, 1e-37, 1e-20, 0.5, 1e20, 1e36):
        assert_mean_is(draws <= point, d.cdf(point).item(), slack=1e-4)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("name", TINY)
def test_own_draws_score_finite(name, dtype):
    d = TINY[name](torch.tensor([1e-3, 0.1, 1e4], dtype=dtype))
    draws = d.sample((2000,), seeded())
    assert draws.dtype == dtype
    assert d.log_prob(draws).isfinite().all()


@pytest.mark.parametrize("name", TINY)
def test_a_concentration_whose_square_underflows_leaves_no_nan(name):
    a = torch.tensor(1e-30, requires_grad=True)
    draws = TINY[name](a).rsample((20,), seeded())
    for result in (draws, TINY[name](a).log_prob(draws.detach())):
        assert not torch.autograd.grad(result.sum(), a)[0].isnan()


@pytest.mark.parametrize("size", [0.3, 1e5, 1e8])
def test_beta_pathwise_gradients_are_unbiased(size):
    a, b = torch.full((20_000,), size, requires_grad=True), torch.full((20_000,), 2.0, requires_grad=True)
    by_a, by_b = torch.autograd.grad(td.Beta(a, b).rsample(generator=seeded()).sum(), (a, b))
    assert_mean_is(by_a, 2 / (size + 2) ** 2, slack=1e-3)
    assert_mean_is(by_b, -size / (size + 2) ** 2, slack=1e-3)


@pytest.mark.parametrize("name", ["Beta", "ScaledBeta", "Dirichlet"])
def test_scores_before_rounding_give_the_entropy_and_its_gradient(name):
    a = torch.full((20_000,), 0.01, requires_grad=True)
    d = TINY[name](a)
    _, scores = d.rsample_and_log_prob(generator=seeded())
    assert_mean_is(-scores, d.entropy()[0].item())
    slope = torch.autograd.grad(d.entropy()[0], a, retain_graph=True)[0][0]
    assert_mean_is(-torch.autograd.grad(scores.sum(), a)[0], slope.item())


@pytest.mark.parametrize(
    ("family", "parameters", "value", "want"),
    [
        (td.Gamma, ([0.5, 1, 2], [3, 3, 3]), 0.0, [INF, math.log(3), -INF]),
        (td.Gamma, ([0.5, 1, 2], [3, 3, 3]), INF, [-INF] * 3),
        (td.InverseGamma, ([0.5, 1, 2], [3, 3, 3]), INF, [-INF] * 3),
        (td.FisherSnedecor, ([1, 2, 5], [3, 3, 3]), INF, [-INF] * 3),
        (td.Beta, ([0.5, 1, 2], [3, 3, 3]), 0.0, [INF, math.log(3), -INF]),
        (td.Beta, ([3, 3, 3], [0.5, 1, 2]), 1.0, [INF, math.log(3), -INF]),
    ],
)
def test_scores_at_the_ends(family, parameters, value, want):
    parameters = t(*parameters).requires_grad_()
    scores = family(*parameters).log_prob(value)
    assert scores.tolist() == pytest.approx(want)
    if value < INF:
        assert torch.autograd.grad(scores[1], parameters)[0].isfinite().all()


def test_modes_without_a_peak():
    assert td.Beta(t(0.5, 1, 0.2, 0.7, 1, 2), t(2, 0.5, 0.7, 0.2, 1, 1)).mode.tolist() == [0, 1, 0, 1, 0.5, 1]
    modes = td.Dirichlet(t([0.2, 0.7, 0.3], [1, 0.5, 1], [0.5, 2, 4])).mode
    assert modes.tolist() == [[0, 1, 0], [0.5, 0, 0.5], [0, 0.25, 0.75]]
    assert 0 < td.FisherSnedecor(1.0, 5.0).mode < 1e-37


def test_moments_that_do_not_exist():
    sizes = t(0.5, 1, 2, 3, 4, 5)
    for ours, reference in [
        (td.InverseGamma(sizes, 1.0), scipy.stats.invgamma(sizes)),
        (td.FisherSnedecor(3.0, sizes), scipy.stats.f(3, sizes)),
        (td.StudentT(sizes), scipy.stats.t(sizes)),
    ]:
        assert ours.variance.tolist() == pytest.approx(reference.var(), nan_ok=True)
        assert ours.mean.isfinite().tolist() == [math.isfinite(mean) for mean in reference.mean()]
        assert ours.log_prob(ours.deterministic_sample).isfinite().all()


def test_student_t_of_infinite_df_is_normal():
    d, normal, x = td.StudentT(t(INF), 1.0, 2.0), td.Normal(t(1), 2.0), t(-30, 0.3, 1, 9)
    for method in ("log_prob", "log_cdf", "survival"):
        torch.testing.assert_close(getattr(d, method)(x), getattr(normal, method)(x), rtol=1e-9, atol=0)
    torch.testing.assert_close(d.icdf(t(1e-9, 0.7)), normal.icdf(t(1e-9, 0.7)))
    torch.testing.assert_close((d.entropy(), d.variance), (normal.entropy(), normal.variance))
    torch.testing.assert_close(
        td.kl_divergence(d, td.StudentT(t(INF))), td.kl_divergence(normal, td.Normal(0, 1))
    )
    assert scipy.stats.kstest(d.sample((5000,), seeded())[:, 0], scipy.stats.norm(1, 2).cdf).pvalue > 1e-3


def test_student_t_is_smooth_at_its_centre():
    d, x, level = td.StudentT(t(4), 0.0, 2.0), t(0).requires_grad_(), t(0.5).requires_grad_()
    assert torch.autograd.grad(d.cdf(x), x)[0].item() == pytest.approx(0.1875)
    assert torch.autograd.grad(d.icdf(level), level)[0].item() == pytest.approx(1 / 0.1875)
    assert torch.autograd.functional.hessian(d.log_prob, x).item() == pytest.approx(-5 / 16)


@pytest.mark.parametrize("gap", [1e-6, 2.9e-4, 3.1e-4, 1e-2])
@pytest.mark.parametrize("a", [1e-4, 0.7, 9.0, 49.9, 1e8])
def test_kl_keeps_its_digits_between_close_laws(a, gap):
    c = a * (1 + gap)
    with mp.workdps(60):
        own, other = (mp.mpf(a), mp.mpf(2)), (mp.mpf(c), mp.mpf(2))
        want = [gamma_kl(dict(enumerate(own)), dict(enumerate(other))), dirichlet_kl(own, other)]
    got = [td.kl_divergence(family(t(a), 2.0), family(t(c), 2.0)).item() for family in (td.Gamma, td.Beta)]
    assert got == pytest.approx([float(value) for value in want], rel=1e-6, abs=0)


def test_kl_of_a_narrow_beta_against_a_gamma():
    a, b, c, rate = 2, 1e8, 3, 1e8
    with mp.workdps(60):
        cross = (
            mp.loggamma(c)
            - c * mp.log(rate)
            - (c - 1) * (mp.digamma(a) - mp.digamma(a + b))
            + rate * a / (a + b)
        )
        want = float(cross - dirichlet_cross_entropy([a, b], [a, b]))
    assert td.kl_divergence(td.Beta(a, b), td.Gamma(c, rate)).item() == pytest.approx(want)


@pytest.mark.parametrize("name", TINY)
def test_kl_of_a_law_against_itself_is_zero(name):
    d = TINY[name](torch.tensor([1e-3, 3.0, 1e8]))
    assert td.kl_divergence(d, d.clone()).tolist() == [0, 0, 0]


def test_dirichlet_score_ignores_the_rounding_of_the_sum():
    d = td.Dirichlet(torch.tensor([1e8, 2e8, 4e8]))
    draws, scores = d.rsample_and_log_prob((100,), seeded())
    torch.testing.assert_close(d.log_prob(draws), scores, rtol=0, atol=0.01)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_scaled_beta_scores_a_bound_as_the_nearest_float_inside(dtype):
    params = torch.tensor([[0.5, 3], [3, 0.5], [0, -2], [1, 5]], dtype=dtype, requires_grad=True)
    d, ends = td.ScaledBeta(*params), params[2:].detach()
    scores = d.log_prob(ends)
    assert scores.isfinite().all()
    torch.testing.assert_close(scores, d.log_prob(ends.nextafter(ends.flip(0))))
    assert torch.autograd.grad(scores.sum(), params)[0].isfinite().all()


@pytest.mark.parametrize(("low", "high", "name"), [(1, 1, "low"), (-INF, 1, "low"), (0, INF, "high")])
def test_scaled_beta_refuses_bad_bounds(low, high, name):
    with pytest.raises(ValueError, match=f"expected {name}"):
        td.ScaledBeta(2.0, 2.0, low, high, validate_args=True)


def nested_beta_kl(a, b, c, d, low, high):
    """Of Beta(a, b) against Beta(c, d) on (low, high), as an integral over the logit of the first."""
    normaliser = log_beta([a, b])

    def kernel(x, y):
        return (c - 1) * mp.log(x - low) + (d - 1) * mp.log(high - 1 + y)

    def integrand(u):
        x, y = 1 / (1 + mp.exp(-u)), 1 / (1 + mp.exp(u))
        return mp.exp(a * mp.log(x) + b * mp.log(y) - normaliser) * (kernel(x, y) - at_mean)

    at_mean = kernel(a / (a + b), b / (a + b))
    peak, width = mp.log(a / b), min(1, mp.sqrt(1 / a + 1 / b))
    cuts = {peak + side * z * width for z in (0, 2, 5, 12, 30) for side in (-1, 1)}
    cuts |= {peak - z / a for z in (3, 12, 50) if a < 3} | {peak + z / b for z in (3, 12, 50) if b < 3}
    bends = [side * mp.log(margin) for side, margin in ((1, -low), (-1, high - 1)) if margin]
    cuts |= {u + z for u in bends for z in (-30, -5, 0, 5, 30) if min(cuts) < u + z < max(cuts)}
    mean = at_mean + mp.quad(integrand, sorted(cuts), method="gauss-legendre", maxdegree=4)
    return (
        log_beta([c, d]) + (c + d - 1) * mp.log(high - low) - mean - dirichlet_cross_entropy([a, b], [a, b])
    )


@pytest.mark.parametrize(
    "numbers",
    [
        (2, 3, 2, 3, 0, 2),
        (2, 3, 2, 3, -(2**-6), 1 + 2**-6),
        (2**-10, 2**-9, 5, 0.5, -(2**-70), 1 + 2**-23),
        (2**-7, 1e8, 3, 1e6, -(2**-50), 1),
        (1e8, 2e8, 4e8, 5e8, -1, 2),
        (0.5, 40, 1e4, 1e4, -1e6, 1e6),
    ],
)
def test_scaled_beta_kl_against_wider_bounds(numbers):
    with mp.workdps(25):
        want = float(nested_beta_kl(*map(mp.mpf, numbers)))
    for dtype, tolerance in ((torch.float32, 1e-6), (torch.float64, 1e-9)):
        params = torch.tensor(numbers, dtype=dtype, requires_grad=True)
        p, q = td.ScaledBeta(*params[:2], 0.0, 1.0), td.ScaledBeta(*params[2:])
        divergence = td.kl_divergence(p, q)
        assert divergence.item() == pytest.approx(want, rel=tolerance)
        assert torch.autograd.grad(divergence, params)[0].isfinite().all()
        assert td.kl_divergence(q, p) == INF


def test_scaled_beta_kl_has_its_gradient_in_the_bounds_too():
    def divergence(params):
        return td.kl_divergence(td.ScaledBeta(*params[0]), td.ScaledBeta(*params[1]))

    assert torch.autograd.gradcheck(divergence, t([0.4, 3, 0, 1], [2, 0.7, -0.01, 3]).requires_grad_())


def test_dirichlet_refuses_an_empty_event():
    with pytest.raises(ValueError, match="concentration needs at least one"):
        td.Dirichlet(torch.ones(3, 0))


def test_chi2_is_a_gamma_with_one_parameter():
    d = td.Chi2(t(3, 8))
    assert isinstance(d, td.Gamma)
    assert list(d.params.keys()) == list(d.arg_constraints) == ["df"]
    assert (d.concentration.tolist(), d.rate.tolist()) == ([1.5, 4], [0.5, 0.5])


def test_inverse_gamma_has_the_parts_of_a_transformed_distribution():
    d, x = td.InverseGamma(t(3, 8), 2.0), t(0.4, 1)
    rebuilt = torch.distributions.TransformedDistribution(d.base_dist, d.transforms)
    torch.testing.assert_close(rebuilt.log_prob(x), d.log_prob(x))


@pytest.mark.parametrize("name", TINY)
def test_a_large_broadcast_batch_keeps_its_shape(name):
    one = TINY[name](t(3))
    many, x = one.expand(5000), one.deterministic_sample
    for method in (lambda d: d.log_prob(x), lambda d: d.entropy(), lambda d: td.kl_divergence(d, d)):
        torch.testing.assert_close(method(many), method(one).expand(5000))
    assert many.sample(generator=seeded()).unique().numel() >= 5000
