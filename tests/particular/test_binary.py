import math

import pytest
import torch
from torch.nn.functional import binary_cross_entropy_with_logits
from torch.testing import assert_close

import tensordist as td
from tests.cases.table import t

INF = math.inf


@pytest.mark.parametrize("family", [td.Bernoulli, td.SoftBernoulli])
@pytest.mark.parametrize("learned", [False, True])
@pytest.mark.parametrize(("name", "values"), [("probs", (0, 1)), ("logits", (-INF, INF))])
def test_certain_outcomes_are_exact_with_finite_gradients(family, learned, name, values):
    leaf = t(*values).requires_grad_(learned)
    d = family(**{name: leaf})
    scores = d.log_prob(t([0], [1]))
    assert scores.tolist() == [[0, -INF], [-INF, 0]]
    assert (d.sample((1000,)) == t(0, 1)).all()
    assert d.entropy().tolist() == d.variance.tolist() == [0, 0]
    divergences = td.kl_divergence(d[:, None], d)
    assert divergences.tolist() == [[0, INF], [INF, 0]]
    assert_close(td.kl_divergence(d, family(t(0.25))), -t(0.75, 0.25).log())
    if learned:
        for result in (scores.diag(), d.entropy(), d.stddev, divergences.diag()):
            assert torch.autograd.grad(2 * result.sum(), leaf)[0].isfinite().all()


def test_bernoulli_kl_keeps_its_digits_near_and_far():
    near = td.kl_divergence(td.Bernoulli(logits=0.0), td.Bernoulli(logits=2.0**-20))
    assert near.item() == pytest.approx(2.0**-43, rel=1e-5, abs=0)
    assert td.kl_divergence(td.Bernoulli(logits=0.0), td.Bernoulli(logits=-110.0)).item() == pytest.approx(
        54.3068528
    )


def test_only_the_soft_family_scores_a_fraction():
    logits, targets = t(-3, 0.5, 40), t(0.2, 0.5, 0.9)
    want = -binary_cross_entropy_with_logits(logits, targets, reduction="none")
    assert_close(td.SoftBernoulli(logits=logits).log_prob(targets), want)
    assert (td.Bernoulli(logits=logits, validate_args=False).log_prob(targets) == -INF).all()
    with pytest.raises(ValueError, match="support"):
        td.Bernoulli(logits=logits, validate_args=True).log_prob(targets)


@pytest.mark.parametrize("validate", [False, True])
def test_a_straight_through_value_gets_the_logits_as_its_gradient(validate):
    value, logits = t(0, 1).requires_grad_(), t(-1, 2)
    td.Bernoulli(logits=logits, validate_args=validate).log_prob(value).sum().backward()
    assert_close(value.grad, logits)


def test_a_fair_coin_has_a_mode():
    assert td.Bernoulli(0.5).mode == 0


def test_both_forms_stack_without_losing_a_tail():
    both = torch.stack([td.Bernoulli(probs=1e-30), td.Bernoulli(logits=-200.0)])
    assert_close(both.log_prob(1.0), torch.tensor([math.log(1e-30), -200.0]))
    assert both.param_shape == (2,)


def test_continuous_bernoulli_is_smooth_through_one_half():
    def quantities(logits):
        d = td.ContinuousBernoulli(logits=logits)
        divergence = td.kl_divergence(d, td.ContinuousBernoulli(t(0.8)))
        return d.log_prob(0.3), d.cdf(0.3), d.icdf(0.3), d.mean, d.variance, d.entropy(), divergence

    assert torch.autograd.gradcheck(quantities, t(-0.5, 0, 2e-3, 0.25, 0.5, 1).requires_grad_())


def test_continuous_bernoulli_takes_torchs_lims():
    twin = td.ContinuousBernoulli(0.3, None, (0.4, 0.6)).to_torch()
    assert td.from_torch(twin).lims == (0.4, 0.6)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32])
@pytest.mark.parametrize("family", [td.ContinuousBernoulli, td.RelaxedBernoulli, td.LogitRelaxedBernoulli])
def test_saturated_draws_have_finite_scores_and_gradients(family, dtype):
    probs = torch.tensor([0, 0.5, 1], dtype=dtype, requires_grad=True)
    d = family(probs=probs) if family is td.ContinuousBernoulli else family(0.01, probs)
    draws = d.rsample((500,), generator=torch.Generator().manual_seed(0))
    scores = d.log_prob(draws)
    assert scores.isfinite().all()
    assert torch.autograd.grad(draws.float().mean(), probs)[0].isfinite().all()


def test_a_cold_relaxed_draw_is_scored_before_it_rounds():
    d = td.RelaxedBernoulli(0.01, logits=1.0)
    _, scores = d.rsample_and_log_prob((100_000,), generator=torch.Generator().manual_seed(0))
    assert abs(scores.mean() + d.entropy()) < 4 * scores.std() / math.sqrt(len(scores))


def test_relaxed_scores_at_the_ends_are_the_limits():
    d = td.RelaxedBernoulli(t(0.5, 1, 2), logits=0.75)
    assert d.log_prob(t([0], [1])).tolist() == [[INF, -0.75, -INF], [INF, 0.75, -INF]]


def test_relaxed_mode_is_where_the_density_is_flat():
    d = td.RelaxedBernoulli(t([1 + 1e-6], [1.1], [3], [100]), logits=t(-4, -1e-3, 0, 0.5))
    mode = d.mode.requires_grad_()
    (slope,) = torch.autograd.grad(d.log_prob(mode).sum(), mode)
    assert (slope * mode * (1 - mode)).abs().max() < 1e-9
    assert td.RelaxedBernoulli(0.5, logits=t(-1, 1)).mode.tolist() == [0, 1]


def test_a_temperature_per_row_follows_its_row():
    d, value = td.RelaxedBernoulli(t([0.5], [2]), t(0.1, 0.5, 0.7)), t([0.1, 0.2, 0.3], [0.4, 0.5, 0.6])
    assert_close(d.t().flatten().log_prob(value.t().flatten()), d.log_prob(value).t().flatten())
    rebuilt = torch.distributions.TransformedDistribution(d.base_dist, d.transforms)
    assert_close(rebuilt.log_prob(value), d.log_prob(value))
