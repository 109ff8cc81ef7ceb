import math

import numpy as np
import pytest
import torch
from scipy import stats
from torch.testing import assert_close

import tensordist as td
from tests.cases.table import t

SEED = 0


def test_scores_at_large_parameters_in_float32():
    assert td.Binomial(1e7, 0.5).log_prob(5e6).item() == pytest.approx(-8.28483920)
    assert td.Poisson(1e7).log_prob(1e7).item() == pytest.approx(-8.97798637)
    assert td.Poisson(2.0**80).log_prob(2.0**80).item() == pytest.approx(
        -0.5 * math.log(2 * math.pi * 2.0**80)
    )


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize(
    ("family", "params"),
    [
        (td.Poisson, {"rate": 1e-3}),
        (td.Poisson, {"rate": 1e9}),
        (td.Poisson, {"rate": 1e11}),
        (td.Binomial, {"total_count": 1e9, "probs": 1e-9}),
        (td.Binomial, {"total_count": 1e9, "probs": 0.3}),
        (td.Binomial, {"total_count": 1.6e7, "logits": 18.0}),
        (td.NegativeBinomial, {"total_count": 1e-2, "logits": 20.0}),
        (td.NegativeBinomial, {"total_count": 1e9, "logits": -20.0}),
        (td.NegativeBinomial, {"total_count": 1e9, "probs": 0.5}),
        (td.NegativeBinomial, {"total_count": 2.0, "logits": 60.0}),
        (td.Geometric, {"probs": 1e-9}),
        (td.Geometric, {"logits": -60.0}),
        (td.Geometric, {"probs": 0.999}),
    ],
)
def test_sampler_fits_at_extreme_parameters(family, params, dtype):
    d = family(**{name: torch.tensor(value, dtype=dtype) for name, value in params.items()})
    draws = d.sample((40_000,), generator=torch.Generator().manual_seed(SEED))
    assert d.log_prob(draws).isfinite().all()
    edges = d.icdf(torch.tensor([0.002, 0.02, 0.1, 0.3, 0.5, 0.7, 0.9, 0.98, 0.998], dtype=dtype)).unique()
    # A draw is rounded to the nearest float, so a bin ends half way to the next.
    ends = (edges.double() + edges.nextafter(edges + edges + 1).double()) / 2
    shares = np.diff(d.double().cdf(ends if dtype is torch.float32 else edges), prepend=0, append=1)
    seen = torch.bucketize(draws, edges).bincount(minlength=len(shares))
    assert stats.chisquare(seen[shares > 0], shares[shares > 0] * len(draws)).pvalue > 1e-3


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize(
    "d", [td.Poisson(9.0), td.Binomial(30, 0.4), td.NegativeBinomial(0.5, 0.9), td.Geometric(0.2)], ids=repr
)
def test_quantile_steps_exactly_where_the_cdf_does(d, dtype):
    d, counts = d.to(dtype), torch.arange(22, dtype=dtype)
    levels = d.cdf(counts)
    assert torch.equal(d.icdf(levels), counts)
    assert torch.equal(d.icdf((levels + d.cdf(counts + 1)) / 2), counts + 1)


def test_median_at_an_exact_tie_is_the_lower_count():
    totals = torch.arange(1, 80, 2, dtype=torch.float64)
    assert torch.equal(td.Binomial(totals, 0.5).median, (totals - 1) / 2)


def test_quantiles_under_vmap_and_past_the_largest_float():
    rates = t(1, 50, 1e6)
    assert torch.equal(
        torch.vmap(lambda rate: td.Poisson(rate).icdf(0.3))(rates), td.Poisson(rates).icdf(0.3)
    )
    assert td.Geometric(logits=-100.0).median == math.inf
    assert td.Poisson(math.nan, validate_args=False).median.isnan()


@pytest.mark.parametrize("total", [1.0, 2.0, 30.0, 1e4, 1e9])
@pytest.mark.parametrize("logit", [25.0, 80.0])
def test_a_very_wide_negative_binomial_has_the_entropy_of_a_gamma(total, logit):
    entropy = td.NegativeBinomial(total, logits=t(logit)).entropy().item()
    assert entropy == pytest.approx(stats.gamma(total).entropy() + logit, rel=1e-10)


@pytest.mark.parametrize("rate", [1e4, 9.9e4, 1.1e5, 1e9])
def test_entropy_keeps_its_gradient_at_large_rates(rate):
    leaf = t(rate).requires_grad_()
    td.Poisson(leaf).entropy().backward()
    assert leaf.grad.item() == pytest.approx(1 / (2 * rate) + 1 / (12 * rate**2), rel=1e-6)


@pytest.mark.parametrize(
    ("family", "fixed", "name", "value", "certain"),
    [
        (td.Poisson, {}, "rate", 0.0, 0),
        (td.Binomial, {"total_count": 5}, "probs", 0.0, 0),
        (td.Binomial, {"total_count": 5000}, "probs", 1.0, 5000),
        (td.Binomial, {"total_count": 5}, "logits", math.inf, 5),
        (td.Binomial, {"total_count": 0}, "probs", 0.5, 0),
        (td.NegativeBinomial, {"total_count": 2.5}, "probs", 0.0, 0),
        (td.NegativeBinomial, {"total_count": 2.5}, "logits", -math.inf, 0),
        (td.NegativeBinomial, {"probs": 0.5}, "total_count", 0.0, 0),
        (td.Geometric, {}, "probs", 1.0, 0),
        (td.Geometric, {}, "logits", math.inf, 0),
    ],
)
def test_a_certain_count_is_exact_with_finite_gradients(family, fixed, name, value, certain):
    leaf = torch.tensor(value, requires_grad=True)
    d = family(**fixed, **{name: leaf}, validate_args=False)
    assert (d.sample((100,)) == certain).all()
    assert d.mean == d.mode == d.median == certain
    scores = d.log_prob(torch.tensor([certain, certain - 1.0, certain + 1.0]))
    assert scores[1:].tolist() == [-math.inf] * 2
    for zero in (scores[0], d.entropy(), d.variance, d.log_cdf(certain), td.kl_divergence(d, d)):
        assert zero == 0
        assert torch.autograd.grad(2 * zero, leaf)[0].isfinite()


@pytest.mark.parametrize("family", [td.Poisson, td.Geometric, td.NegativeBinomial, td.Binomial])
def test_values_that_are_no_counts(family):
    d = family(*(3.0, 0.5)[family in (td.Poisson, td.Geometric) :], validate_args=False)
    assert d.log_prob(torch.tensor([-1, -1e-30, 0.5, math.inf])).tolist() == [-math.inf] * 4
    assert d.log_prob(math.nan).isnan()
    assert d.cdf(1.9) == d.cdf(1.0)


def test_waits_past_the_largest_float_stay_in_the_support():
    for d in (td.Geometric(logits=-200.0), td.NegativeBinomial(torch.tensor([0, 1e-20, 1]), logits=200.0)):
        assert d.log_prob(d.sample((100,))).isfinite().all()
    far = td.kl_divergence(td.Geometric(logits=-1000.0), td.Geometric(logits=-1001.0))
    assert far.item() == pytest.approx(math.exp(-1))


def test_binomial_kl_is_infinite_just_where_p_leaves_the_support_of_q():
    p = td.Binomial(t(5, 5, 5, 3, 3, 0), t(1e-30, 0, 0.5, 0.5, 1, 0.5))
    q = td.Binomial(t(3, 3, 9, 5, 5, 2), t(0.5, 0.5, 0, 1, 0.5, 0.5))
    want = t(math.inf, math.log(8), math.inf, math.inf, math.log(3.2), math.log(4))
    assert_close(td.kl_divergence(p, q), want)


def test_negative_binomial_kl_is_differentiable_where_the_counts_meet():
    def divergence(first, second, logits):
        return td.kl_divergence(td.NegativeBinomial(first, logits=logits), td.NegativeBinomial(second, 0.3))

    assert torch.autograd.gradcheck(divergence, [t(x).requires_grad_() for x in (2, 2, 1)])


def test_binomial_enumerates_only_a_shared_total():
    assert td.Binomial(2, t(0.1, 0.2)).enumerate_support().tolist() == [[0, 0], [1, 1], [2, 2]]
    with pytest.raises(NotImplementedError, match="total_count"):
        td.Binomial(t(1, 2), 0.5).enumerate_support()


@pytest.mark.parametrize(
    ("family", "params", "culprit"),
    [
        (td.Poisson, {"rate": -1.0}, "rate"),
        (td.Binomial, {"total_count": 2.5, "probs": 0.5}, "total_count"),
        (td.Binomial, {"total_count": 2}, "exactly one"),
        (td.NegativeBinomial, {"total_count": 2, "probs": 1.0}, "probs"),
        (td.NegativeBinomial, {"total_count": 2, "logits": math.inf}, "logits"),
        (td.Geometric, {"probs": 0.0}, "probs"),
        (td.Geometric, {"logits": -math.inf}, "logits"),
    ],
)
def test_bad_parameters_are_named(family, params, culprit):
    with pytest.raises(ValueError, match=culprit):
        family(**params, validate_args=True)


COUNTS = torch.tensor([0, 1, 2, 3, 7, 40, 1e3, 1e7, 1.001e7, 2.0**50, 2.0**50 + 2.0**27, 2.0**51, 1e30])
CHANCES = [
    {"probs": torch.tensor([0, 1e-44, 1e-20, 1e-7, 0.3, 0.5, 1 - 2**-24])},
    {"logits": torch.tensor([-math.inf, -1e30, -201, -200, -30, 0, 2, 30, 200, 900])},
]


@pytest.mark.parametrize(
    "d",
    [td.Poisson(torch.cat([COUNTS, torch.tensor([-0.0, 1e-44, 1e-9, 0.3, 3e38])]))]
    + [td.Binomial(COUNTS[:, None], **form) for form in CHANCES]
    + [
        td.NegativeBinomial(torch.tensor([0, 1e-40, 0.01, 0.7, 1, 30, 1e7])[:, None], **form)
        for form in CHANCES
    ],
    ids=lambda d: type(d).__name__,
)
def test_the_float32_formulas_agree_with_those_for_float64(d):
    d = d.clone()
    d._validate_args = False
    counts = COUNTS[:, None, None]
    want = d.double().log_prob(counts.double()).float()
    assert_close(d.log_prob(counts), want, rtol=2e-6, atol=2e-6)
    leaf = d._data["rate" if isinstance(d, td.Poisson) else "logits" if "logits" in d._data else "probs"]
    leaf.requires_grad_()
    scores = d.log_prob(counts)
    assert_close(scores, want, rtol=2e-6, atol=2e-6)
    assert not torch.autograd.grad(scores[:6][want[:6].isfinite()].sum(), leaf)[0].isnan().any()


@pytest.mark.parametrize("form", ["probs", "logits"])
def test_float32_gradients_of_a_negative_binomial_agree_with_float64(form):
    def gradients(dtype):
        total = torch.tensor([1e-3, 0.5, 1, 4, 300], dtype=dtype).repeat(6, 1).requires_grad_()
        chance = torch.full_like(total, 0.375, requires_grad=True)
        scores = td.NegativeBinomial(total, **{form: chance}).log_prob(COUNTS[:6, None].to(dtype))
        return torch.stack(torch.autograd.grad(scores.sum(), (total, chance))).float()

    assert_close(gradients(torch.float32), gradients(torch.float64), rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("family", [td.Geometric, td.NegativeBinomial, td.Binomial])
@pytest.mark.parametrize("logit", [-800.0, -200.0, -95.0, 95.0, 200.0, 600.0])
def test_own_draws_at_saturated_logits_have_no_nan_gradient(family, logit, dtype):
    leaf = torch.tensor(logit, dtype=dtype, requires_grad=True)
    d = family(*() if family is td.Geometric else (3,), logits=leaf)
    assert not torch.autograd.grad(2 * d.log_prob(d.sample((8,))).sum(), leaf)[0].isnan()


@pytest.mark.parametrize("family", [td.Geometric, td.NegativeBinomial])
def test_an_overflowing_spread_has_no_nan_gradient(family):
    leaf = torch.tensor([-800.0, -200.0, 200.0, 800.0], requires_grad=True)
    d = family(*() if family is td.Geometric else (3,), logits=leaf)
    for spread in (d.variance, d.stddev):
        assert not torch.autograd.grad(2 * spread.sum(), leaf)[0].isnan().any()


@pytest.mark.filterwarnings("error")
def test_binomial_draws_under_vmap_with_a_shared_total():
    draw = torch.vmap(lambda probs: td.Binomial(1e6, probs).sample(), randomness="different")
    assert len(draw(torch.full((4, 3), 0.5)).unique(dim=0)) == 4


def test_two_compiled_binomial_draws_are_not_merged():
    def work(logits):
        d = td.Binomial(100, logits=logits)
        return (d.sample() - d.sample()) * logits

    assert torch.compile(work, fullgraph=True, backend="aot_eager")(torch.ones(50, requires_grad=True)).any()


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize(
    ("family", "chance", "count", "slope"),
    [(td.Binomial, 0.0, 0, -5), (td.Binomial, 1.0, 5, 5), (td.NegativeBinomial, 0.0, 0, -5)],
)
def test_a_certain_count_has_the_slope_of_its_closed_form(family, chance, count, slope, dtype):
    probs = torch.tensor(chance, dtype=dtype, requires_grad=True)
    assert torch.autograd.grad(family(5, probs).log_prob(count), probs)[0].item() == pytest.approx(slope)
