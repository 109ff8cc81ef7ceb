"""Masks, mixing, samplers, errors and the known faults of the families over classes."""

import itertools
import math

import mpmath
import numpy as np
import pytest
import torch
from scipy import stats
from torch.testing import assert_close

import tensordist as td

INF = math.inf
PLAIN = [td.Categorical, td.OneHotCategorical, td.OneHotCategoricalStraightThrough]
RELAXED = [td.RelaxedOneHotCategorical, td.ExpRelaxedCategorical]
DTYPES = [torch.float16, torch.bfloat16, torch.float32, torch.float64]


def tensor(*values, grad=False, dtype=torch.float32):
    return torch.tensor(values, dtype=dtype, requires_grad=grad)


def flags(*values):
    return torch.tensor(values, dtype=torch.bool)


def gradient(output, wrt):
    return torch.autograd.grad(output.sum(), wrt)[0]


def without_third_class(family, first, second):
    """The same law with its third class ruled out in each way, and the logits that it was made from."""
    for third, mask in [(-INF, None), (torch.finfo().min, None), (5.0, flags(1, 1, 0))]:
        logits = tensor(first, second, third, grad=True)
        yield family(logits=logits, mask=mask), logits


# Masks and mixing


@pytest.mark.parametrize("family", PLAIN)
def test_entropy_and_kl_have_gradients_behind_a_mask(family):
    for d, logits in without_third_class(family, 0.0, 1.0):
        assert_close(d.entropy(), torch.tensor(0.582203109))
        assert_close(gradient(2 * d.entropy(), logits), 2 * tensor(0.196611933, -0.196611933, 0))
    for (p, logits), (q, _) in zip(
        without_third_class(family, 0.0, 1.0), without_third_class(family, 1.0, 0.0), strict=True
    ):
        assert_close(td.kl_divergence(p, q), torch.tensor(0.462117157))
        assert_close(gradient(td.kl_divergence(p, q), logits), tensor(-0.393223866, 0.393223866, 0))


def test_forward_derivatives_of_the_entropy_behind_a_mask():
    slope = torch.func.jacfwd(lambda x: td.Categorical(logits=x).entropy())(tensor(0, 1, -INF))
    assert_close(slope, tensor(0.196611933, -0.196611933, 0))


def test_hessian_of_the_kl_at_zero_is_the_fisher_information():
    logits = tensor(0.3, -1, -INF, 2, dtype=torch.float64)
    old = td.Categorical(logits=logits)
    hessian = torch.autograd.functional.hessian(
        lambda x: td.kl_divergence(old, td.Categorical(logits=x)), logits
    )
    assert_close(hessian, old.probs.diag() - old.probs.outer(old.probs))


@pytest.mark.parametrize("method", ["cdf", "survival", "log_cdf", "log_survival", "log_prob"])
def test_masked_ends_leave_gradients_finite(method):
    logits = tensor(-INF, -INF, 0.5, -INF, 1, -INF, grad=True)
    result = getattr(td.Categorical(logits=logits, validate_args=False), method)(torch.arange(-1, 7))
    assert not result.isnan().any()
    assert gradient(7 * result, logits).isfinite().all()


def test_kl_is_infinite_only_where_q_rules_out_what_p_allows():
    def kl(p, q):
        return td.kl_divergence(td.Categorical(logits=tensor(*p)), td.Categorical(logits=tensor(*q))).item()

    assert kl((0, 0), (0, -110)) == pytest.approx(54.3068528)
    assert kl((0, -500), (0, -INF)) == INF
    assert kl((0, -INF), (0, 0)) == pytest.approx(math.log(2))
    assert kl((0, 2**-10), (0, 0)) == pytest.approx(2**-23, rel=1e-3)


def test_scores_are_neither_clamped_nor_lost_to_an_offset():
    assert td.Categorical(tensor(1, 1e-10)).log_prob(1).item() == pytest.approx(-23.0258509)
    assert td.Categorical(logits=torch.full((4,), -1e9)).log_prob(0).item() == pytest.approx(-1.38629436)
    assert td.Categorical(torch.ones(41).half()).log_prob(3).item() == pytest.approx(-math.log(41), rel=1e-3)


@pytest.mark.parametrize("family", PLAIN)
@pytest.mark.parametrize("form", ["probs", "logits"])
def test_unimix_spreads_over_the_allowed_classes(family, form):
    weights = tensor(3, 0, 9, 1)
    d = family(**{form: weights if form == "probs" else weights.log()}, mask=flags(1, 1, 0, 1), unimix=0.3)
    expected = tensor(0.7 * 0.75 + 0.1, 0.1, 0, 0.7 * 0.25 + 0.1)
    assert_close(d.probs, expected)
    assert_close(d.logits, expected.log())
    assert_close(d.log_prob(d.enumerate_support()), expected.log())
    assert_close(d.to_torch().probs, expected)


def test_rows_with_and_without_options_stack():
    rows = [
        td.Categorical(logits=tensor(0, -200, 1)),
        td.Categorical(tensor(2, 1, 0), unimix=0.5),
        td.Categorical(logits=tensor(1, 2, 3), mask=flags(1, 0, 1)),
    ]
    assert_close(torch.stack(rows).logits, torch.stack([row.logits for row in rows]))


def test_a_row_written_as_logits_into_probs_keeps_its_law():
    batch = td.Categorical(torch.ones(2, 3), mask=torch.ones(2, 3, dtype=torch.bool))
    batch[0] = td.Categorical(logits=tensor(500, 0, 0), mask=flags(0, 1, 1))
    assert_close(batch.probs[0], tensor(0, 0.5, 0.5))


@pytest.mark.parametrize("shape", [(400, 5), (20, 20, 5)])
def test_many_short_rows_agree_with_torch(shape):
    logits = torch.randn(shape)
    ours, theirs = td.Categorical(logits=logits), torch.distributions.Categorical(logits=logits)
    assert_close(ours.probs.view(-1), theirs.probs.view(-1))
    assert_close(ours.logits.view(-1), theirs.logits.view(-1))
    assert_close(ours.entropy(), theirs.entropy())


@pytest.mark.parametrize(
    ("build", "error", "words"),
    [
        (lambda: td.Categorical(torch.ones(2, 2), mask=flags([1, 0], [0, 0])), ValueError, r"mask.*\(1,\)"),
        (lambda: td.Categorical(logits=tensor(-INF, 0), mask=flags(1, 0)), ValueError, "allowed class"),
        (lambda: td.OneHotCategorical(logits=tensor(-INF, -INF)), ValueError, "allowed class"),
        (lambda: td.Categorical(logits=tensor(INF, 0)), ValueError, "logits"),
        (lambda: td.Categorical(logits=tensor(math.nan, 0)), ValueError, "logits"),
        (lambda: td.Categorical(tensor(0, 0)), ValueError, "probs"),
        (lambda: td.Categorical(tensor(2, -1)), ValueError, "probs"),
        (lambda: td.Categorical(torch.ones(3, 0)), ValueError, "at least one class"),
        (lambda: td.Categorical(tensor(1, 1), mask=tensor(0, -INF)), TypeError, "mask must be bool"),
        (lambda: td.Categorical(tensor(1, 1), mask=flags(1, 1, 1)), ValueError, "mask"),
        (lambda: td.Categorical(tensor(1, 1), unimix=1.5), ValueError, "unimix"),
        (lambda: td.Categorical(tensor(1, 1)).log_prob(torch.tensor(2)), ValueError, "support"),
        (
            lambda: td.OneHotCategorical(tensor(1, 1), None, False).log_prob(tensor(1)),
            ValueError,
            "event shape",
        ),
        (
            lambda: td.kl_divergence(td.Categorical(tensor(1)), td.Categorical(tensor(1, 1))),
            ValueError,
            "classes",
        ),
        (lambda: td.EpsilonGreedy(tensor(1, 2), 1.1), ValueError, "epsilon"),
        (lambda: td.EpsilonGreedy(tensor(1, 2), 0.1, mask=flags(0, 0)), ValueError, "mask"),
        (lambda: td.Multinomial(torch.tensor([3, 4]), tensor(1, 1)), TypeError, "total_count"),
        (lambda: td.Multinomial(-1, tensor(1, 1)), ValueError, "total_count"),
        (lambda: td.MultiCategorical(torch.zeros(5), [2, 2]), ValueError, "sum to 5"),
        (lambda: td.MultiCategorical(torch.zeros(5), [5, 0]), ValueError, "positive"),
        (lambda: td.MultiCategorical(torch.zeros(5), [2.5, 2.5]), TypeError, "sizes"),
        (lambda: td.MultiCategorical(torch.zeros(3), [2, 1], mask=flags(1, 1, 0)), ValueError, "head 1"),
        (lambda: td.MultiCategorical(torch.zeros(5), [2, 3]).log_prob(tensor(2, 2)), ValueError, "support"),
        (lambda: td.TwoHot(torch.zeros(1)), ValueError, "two bins"),
        (lambda: td.TwoHot(torch.zeros(3), tensor(0, 2, 1)), ValueError, "increasing"),
        (lambda: td.TwoHot(torch.zeros(3), low=1, high=1), ValueError, "low < high"),
        (lambda: td.TwoHot(torch.zeros(3), low=-300, high=300), ValueError, "symlog"),
        (lambda: td.TwoHot(torch.zeros(2), tensor(0, 1), high=3), ValueError, "either"),
        (lambda: td.RelaxedOneHotCategorical(0.0, tensor(1, 1)), ValueError, "temperature"),
    ],
)
def test_bad_input_names_its_cause(build, error, words):
    with pytest.raises(error, match=words):
        build()


# Values


def test_values_that_are_no_class_score_minus_infinity():
    d = td.Categorical(tensor(1, 1), validate_args=False)
    assert (d.log_prob(torch.tensor([-1, 2, 2**40])) == -INF).all()
    assert (d.log_prob(tensor(-1, 0.5, 2, INF, -INF)) == -INF).all()
    assert d.log_prob(math.nan).isnan()
    one_hot = td.OneHotCategorical(tensor(1, 1, 1), validate_args=False)
    assert (one_hot.log_prob(tensor([0, 0, 0], [1, 1, 0], [0.5, 0.5, 0], [1, 1, -1])) == -INF).all()
    assert one_hot.log_prob(tensor(0, 1 - 2**-24, 0)).item() == pytest.approx(-math.log(3))


@pytest.mark.parametrize("dtype", [torch.uint8, torch.int32, torch.bool, torch.float64])
def test_an_index_may_have_any_dtype(dtype):
    assert_close(
        td.Categorical(tensor(1, 3)).log_prob(tensor(1, 0).to(dtype)).float(), tensor(0.75, 0.25).log()
    )


def test_an_index_is_not_rounded_to_the_dtype_of_the_parameters():
    logits = torch.full((5000,), -INF, dtype=torch.bfloat16)
    logits[4097] = 0
    d = td.Categorical(logits=logits)
    assert d.sample() == d.mode == 4097
    assert d.log_prob(torch.tensor([4096, 4097])).tolist() == [-INF, 0]


def test_quantiles_are_classes_that_can_be_drawn():
    d = td.Categorical(tensor(0, 1, 0, 1, 1e-30, 0))
    assert d.icdf(tensor(0, 1e-9, 0.5, 0.51, 1)).tolist() == [1, 1, 1, 3, 4]
    assert d.survival(3).item() == pytest.approx(5e-31, abs=0, rel=1e-5)
    assert td.Categorical(logits=tensor(-300, 0)).log_cdf(0.5).item() == -300


def test_variances_of_a_near_certain_class_keep_their_digits():
    assert_close(td.OneHotCategorical(tensor(1, 1e-12)).variance, tensor(1e-12, 1e-12), atol=0, rtol=1e-5)
    probs = torch.zeros(3000)
    probs[-2:] = tensor(1e-9, 1)
    assert td.Categorical(probs).variance.item() == pytest.approx(1e-9, abs=0, rel=1e-5)


def test_straight_through_draws_are_one_hot_with_the_gradient_of_probs():
    logits, weights = torch.randn(3, 4, requires_grad=True), torch.randn(5, 3, 4)
    d = td.OneHotCategoricalStraightThrough(logits=logits, mask=flags(1, 0, 1, 1), unimix=0.1)
    draws = d.rsample((5,))
    assert d.support.check(draws).all()
    assert_close(gradient(draws * weights, logits), gradient(d.probs * weights, logits))


# Sampling


@pytest.mark.parametrize("classes", [7, 2048, 2500])
@pytest.mark.parametrize("level", [0.0, 1 - 2**-53])
def test_the_ends_of_the_noise_draw_the_outermost_possible_classes(classes, level, monkeypatch):
    mask = torch.rand(200, classes) < 0.3
    monkeypatch.setattr(torch, "rand", lambda shape, **options: torch.full(shape, level, **options))
    mask[:, 0], mask[:, 3], mask[:, -1] = False, True, False
    d = td.Categorical(logits=torch.randn(200, classes), mask=mask)
    expected = d.icdf(float(round(level))).long()
    assert mask.gather(-1, expected[:, None]).all()
    assert torch.equal(d.sample(), expected)
    assert torch.equal(d.sample((2,)), expected.expand(2, -1))


def test_single_draws_from_a_few_classes_fit():
    d = td.Categorical(tensor(0, 1, 0, 2, 5)).expand(40)
    counts = torch.cat([d.sample() for _ in range(200)]).bincount(minlength=5)
    assert counts[0] == counts[2] == 0
    assert stats.chisquare(counts[[1, 3, 4]], [1000, 2000, 5000]).pvalue > 1e-3


def test_a_clock_at_zero_draws_no_masked_class(monkeypatch):
    monkeypatch.setattr(torch.Tensor, "exponential_", lambda self, generator: self.zero_())
    assert td.Categorical(logits=tensor(-INF, 0, -INF)).sample() == 1


def test_rare_classes_of_a_vocabulary_are_drawn_in_proportion():
    # Each rare class is a third of float32's spacing at 1/2, so rounding would leave most of them undrawable.
    classes, rare, count = 50_257, 2e-8, 2_000_000
    probs = torch.full((classes,), rare)
    probs[0] = 1 - rare * (classes - 1)
    draws = td.Categorical(probs).sample((count,))
    hits = draws[draws > 0]
    assert stats.binomtest(len(hits), count, rare * (classes - 1)).pvalue > 1e-3
    assert stats.kstest(hits.numpy(), stats.uniform(0, classes).cdf).pvalue > 1e-3
    lost_in_float32 = probs.cumsum(0).diff(prepend=tensor(0)) == 0
    share = lost_in_float32.double().mean().item()
    assert share > 0.6
    assert stats.binomtest(int(lost_in_float32[hits].sum()), len(hits), share).pvalue > 1e-3


def test_single_draws_from_a_vocabulary_fit():
    places, weights = torch.tensor([0, 255, 256, 1000, 2047, 2048, 2099]), tensor(1, 2, 3, 4, 3, 2, 1) / 16
    draws = td.Categorical(torch.zeros(2100).index_put((places,), weights)).expand(4000).sample()
    counts = draws.bincount(minlength=2100)[places]
    assert counts.sum() == 4000
    assert stats.chisquare(counts, 4000 * weights.double()).pvalue > 1e-3


@pytest.mark.parametrize(
    "draw",
    [
        lambda x: td.Categorical(logits=x.repeat_interleave(700, -1)).sample() // 700,
        lambda x: td.Multinomial(10**6, logits=x).sample().argmax(-1),
    ],
    ids=["vocabulary", "many trials"],
)
def test_the_samplers_for_large_sizes_compile_and_vmap(draw):
    logits = torch.eye(3).log()
    assert torch.vmap(draw, randomness="different")(logits).tolist() == [0, 1, 2]
    assert torch.compile(draw, fullgraph=True, backend="aot_eager")(logits).tolist() == [0, 1, 2]
    assert draw(logits.to("meta")).shape == (3,)


# Multinomial


def compositions(total, parts):
    every = itertools.product(range(total + 1), repeat=parts)
    return torch.tensor([counts for counts in every if sum(counts) == total], dtype=torch.float64)


@pytest.mark.parametrize("trials", [0, 1, 4, 11])
def test_multinomial_mode_and_entropy_against_enumeration(trials):
    probs = torch.cat(
        [torch.rand(40, 4) ** 3, tensor([1, 1, 1, 1], [1, 0, 1, 0], [0, 0, 1, 0], [6, 1, 1, 1])]
    )
    d = td.Multinomial(trials, probs.double())
    scores = d.log_prob(compositions(trials, 4)[:, None])
    assert_close(scores.logsumexp(0), torch.zeros(44, dtype=torch.float64))
    assert (d.mode.sum(-1) == trials).all()
    assert_close(d.log_prob(d.mode), scores.amax(0))
    assert_close(d.entropy(), torch.special.entr(scores.exp()).sum(0))


@pytest.mark.parametrize("trials", [95, 96, 300, 5000])
def test_multinomial_entropy_against_the_full_binomial_sum(trials):
    chances = np.array([1e-6, 1e-3, 0.004, 0.02, 0.06, 0.3, 0.5, 0.99])
    expected = torch.tensor([stats.binom(trials, chance).entropy() for chance in chances])
    d = td.Multinomial(trials, torch.tensor(np.stack([chances, 1 - chances], -1)))
    assert_close(d.entropy(), expected, rtol=1e-9, atol=0)


def test_multinomial_entropy_of_very_many_trials_is_the_normal_one():
    trials, probs = 10**12, tensor(0.5, 0.25, 0.25, dtype=torch.float64)
    expected = math.log(2 * math.pi * math.e * trials) + probs.log().sum().item() / 2
    assert td.Multinomial(trials, probs).entropy().item() == pytest.approx(expected, rel=1e-9)


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-5), (torch.float64, 1e-10)])
@pytest.mark.parametrize("counts", [(20, 11, 1), (700, 290, 10), (7e6, 2999000, 1000), (2**40, 2**39, 2**29)])
def test_multinomial_scores_large_counts(dtype, tolerance, counts):
    value = tensor(*counts, dtype=dtype)
    logits = tensor(*counts, dtype=torch.float64).log().to(dtype)
    with mpmath.workdps(50):
        exact = [mpmath.mpf(logit) for logit in logits.tolist()]
        normaliser = mpmath.log(sum(map(mpmath.exp, exact)))
        expected = mpmath.loggamma(sum(counts) + 1) + sum(
            count * (logit - normaliser) - mpmath.loggamma(count + 1)
            for count, logit in zip(counts, exact, strict=True)
        )
    score = td.Multinomial(int(sum(counts)), logits=logits).log_prob(value)
    assert score.item() == pytest.approx(float(expected), rel=tolerance)


@pytest.mark.parametrize("trials", [5, 10**5])
def test_multinomial_scores_of_impossible_and_very_rare_classes(trials):
    logits = tensor(0, -900, -INF, grad=True, dtype=torch.float64)
    d = td.Multinomial(trials, logits=logits, validate_args=False)
    values = tensor([trials, 0, 0], [trials - 1, 1, 0], [trials - 1, 0, 1], [trials, 1, 0], [trials, -1, 0])
    scores = d.log_prob(values)
    assert scores.tolist() == pytest.approx([0, math.log(trials) - 900, -INF, -INF, -INF])
    assert gradient(scores.sum() + d.entropy(), logits).isfinite().all()


def test_multinomial_scores_without_a_total_count_as_torch_does():
    options = {"probs": tensor(1, 2, 3), "validate_args": False}
    counts = tensor(3, 0, 9)
    assert_close(
        td.Multinomial(**options).log_prob(counts),
        torch.distributions.Multinomial(**options).log_prob(counts),
    )


@pytest.mark.parametrize("trials", [6, 400, 10**9])
def test_multinomial_counts_fit_their_binomials(trials):
    probs = tensor(0.5, 0, 0.3, 0.15, 0.05, dtype=torch.float64)
    draws = td.Multinomial(trials, probs).sample((4000,))
    assert (draws.sum(-1) == trials).all()
    assert not draws[:, 1].any()
    for column in (0, 2, 3, 4):
        law, counts = stats.binom(trials, probs[column].item()), draws[:, column].numpy()
        levels = law.cdf(counts) - law.pmf(counts) * torch.rand(4000).numpy()
        assert stats.kstest(levels, "uniform").pvalue > 1e-3


@pytest.mark.parametrize(
    ("dtype", "trials"), [(torch.bfloat16, 1001), (torch.float16, 30_001), (torch.float32, 10**9 + 33)]
)
def test_multinomial_counts_too_large_for_their_dtype_score_finite(dtype, trials):
    d = td.Multinomial(trials, tensor(5, 3, 2, 1, 1, dtype=dtype))
    assert d.log_prob(d.sample((2000,))).isfinite().all()


def test_multinomials_of_unequal_totals_are_infinitely_far_apart():
    assert td.kl_divergence(td.Multinomial(3, tensor(1, 1)), td.Multinomial(4, tensor(1, 1))) == INF


# Relaxed


@pytest.mark.parametrize("family", RELAXED)
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("temperature", [0.05, 1e-3, 30.0])
def test_relaxed_draws_score_finite(family, dtype, temperature):
    logits = torch.zeros(2, 10, dtype=dtype)
    logits[1, :4] = tensor(-INF, -INF, -40, 9)
    d = family(temperature, logits=logits)
    assert d.log_prob(d.sample((1000,))).isfinite().all()


@pytest.mark.parametrize("family", RELAXED)
@pytest.mark.parametrize("absent", [-INF, torch.finfo().min])
def test_a_relaxed_class_of_probability_zero_drops_out(family, absent):
    logits, temperature = tensor(0.5, absent, -1, absent, 0, grad=True), torch.tensor(0.3, requires_grad=True)
    d, reduced = family(temperature, logits=logits), family(temperature, logits=logits[::2])
    draws = d.rsample((50,))
    assert_close(d.log_prob(draws), reduced.log_prob(draws[:, ::2]))
    assert d.log_prob(family(1.0, torch.ones(5)).sample()) == -INF
    for slope in torch.autograd.grad(d.log_prob(draws).sum(), (logits, temperature)):
        assert slope.isfinite().all()


@pytest.mark.parametrize("family", RELAXED)
def test_relaxed_rows_have_their_own_temperatures(family):
    twin = getattr(torch.distributions.relaxed_categorical, family.__name__)
    temperatures, logits = tensor(0.5, 1, 3, dtype=torch.float64), torch.randn(3, 3, dtype=torch.float64)
    for d in (family(temperatures, logits=logits), family(temperatures[:, None], logits=logits)):
        draws = d.sample()
        expected = [
            twin(t, logits=row).log_prob(x) for t, row, x in zip(temperatures, logits, draws, strict=True)
        ]
        assert_close(d.log_prob(draws), torch.stack(expected))
    assert family(tensor(2.2), tensor(1, 2, 3)).sample().shape == (3,)
    with pytest.raises(NotImplementedError, match="one temperature"):
        d.to_torch()


def test_the_largest_relaxed_coordinate_is_a_categorical_draw():
    probs = tensor(0.1, 0.2, 0.7, dtype=torch.float64)
    draws = td.RelaxedOneHotCategorical(0.7, probs).sample((5000,))
    assert stats.chisquare(draws.argmax(-1).bincount(), 5000 * probs).pvalue > 1e-3
    noise = 0.7 * (draws[:, 0] / draws[:, 1]).log() - math.log(0.5)
    assert stats.kstest(noise, "logistic").pvalue > 1e-3


def test_cold_relaxed_scores_are_exact_before_rounding():
    d = td.RelaxedOneHotCategorical(0.01, logits=torch.randn(6))
    _, scores = d.rsample_and_log_prob((20_000,), torch.Generator().manual_seed(1))
    logs, log_scores = d.base_dist.rsample_and_log_prob((20_000,), torch.Generator().manual_seed(1))
    assert_close(scores, log_scores - logs.sum(-1), rtol=1e-4, atol=1e-3)
    assert abs(log_scores.mean() + d.base_dist.entropy()) < 4 * log_scores.std() / math.sqrt(20_000)


def test_the_estimated_relaxed_kl_ignores_a_shared_temperature():
    def estimate(temperature):
        p, q = (
            td.RelaxedOneHotCategorical(temperature, probs) for probs in (tensor(1, 2, 7), tensor(4, 4, 2))
        )
        return td.estimate_kl(p, q, 500, torch.Generator().manual_seed(1))

    assert_close(estimate(0.005), estimate(1.0), rtol=1e-3, atol=0)


# Heads


def test_epsilon_greedy_shares_ties_among_the_allowed():
    d = td.EpsilonGreedy(tensor(9, 3, -INF, 3, 0), tensor(0, 0.4, 1), mask=flags(0, 1, 1, 1, 1))
    assert_close(d.probs, tensor([0, 0.5, 0, 0.5, 0], [0, 0.4, 0.1, 0.4, 0.1], [0, 0.25, 0.25, 0.25, 0.25]))
    assert d.deterministic_sample.tolist() == [1, 1, 1]
    assert td.EpsilonGreedy(tensor(0, -INF), 0.0, mask=flags(0, 1)).probs.tolist() == [0, 1]


@pytest.mark.parametrize("sizes", [[4], [3, 3], [2, 5, 1], [2, 3, 90, 2, 2, 2]])
@pytest.mark.parametrize("unimix", [None, 0.1])
@pytest.mark.parametrize("masked", [False, True])
def test_multi_categorical_is_its_heads(sizes, unimix, masked):
    logits, other = torch.randn(2, 4, sum(sizes), requires_grad=True)
    mask = torch.cat([torch.arange(size) % 3 != 1 for size in sizes]) | (not masked)
    d = td.MultiCategorical(logits, np.array(sizes), mask=mask if masked else None, unimix=unimix)
    heads = [
        td.Categorical(logits=part, mask=allowed, unimix=unimix)
        for part, allowed in zip(logits.split(sizes, -1), mask.split(sizes), strict=True)
    ]
    draws = d.sample((3,))
    assert draws.shape == (3, 4, len(sizes))
    assert d.log_prob(draws).isfinite().all()
    assert_close(d.log_prob(draws), sum(head.log_prob(draws[..., i]) for i, head in enumerate(heads)))
    assert_close(
        gradient(3 * d.entropy(), logits), gradient(3 * sum(head.entropy() for head in heads), logits)
    )
    for name in ("probs", "logits"):
        assert_close(getattr(d, name), torch.cat([getattr(head, name) for head in heads], -1))
    for name in ("mode", "mean", "variance"):
        assert_close(getattr(d, name), torch.stack([getattr(head, name) for head in heads], -1))
    parts = zip(heads, other.split(sizes, -1), strict=True)
    expected = sum(td.kl_divergence(head, td.Categorical(logits=part)) for head, part in parts)
    assert_close(td.kl_divergence(d, td.MultiCategorical(other, sizes)), expected)


def test_multi_categorical_never_scores_its_padding():
    d = td.MultiCategorical(torch.zeros(5), [2, 3], unimix=0.5, validate_args=False)
    assert d.log_prob(torch.tensor([2, 0])) == -INF


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("count", [255, 256, 41])
def test_two_hot_mean_of_zero_logits_is_zero(dtype, count):
    d = td.TwoHot(torch.zeros(3, count, dtype=dtype))
    assert d.mean.tolist() == d.deterministic_sample.tolist() == [0, 0, 0]
    assert torch.equal(d.bins, -d.bins.flip(-1))


def test_two_hot_bins_are_evenly_spaced_in_symlog():
    assert_close(
        td.TwoHot(torch.zeros(4), low=-1, high=2).bins, tensor(1 - math.e, 0, math.e - 1, math.e**2 - 1)
    )


@pytest.mark.parametrize("bins", [None, torch.arange(9.0), torch.rand(3, 9).cumsum(-1)])
def test_two_hot_scores_interpolate(bins):
    logits = torch.randn(3, 9, dtype=torch.float64)
    d = td.TwoHot(logits, bins)
    targets = tensor(-INF, -1e12, -40, 0, 0.3, 2, 7.5, 1e6, INF, dtype=torch.float64)
    expected = [np.interp(targets, *row) for row in zip(d.bins, logits.log_softmax(-1), strict=True)]
    assert_close(d.log_prob(targets[:, None]), torch.tensor(np.stack(expected, -1)))
    assert_close(d.log_prob(d.enumerate_support()), d.logits.T)


def test_two_hot_trained_on_a_target_predicts_it():
    logits = torch.zeros(255, dtype=torch.float64, requires_grad=True)
    code = gradient(td.TwoHot(logits).log_prob(-123.4), logits) + 1 / 255
    fitted = td.TwoHot(code.masked_fill(code < 1e-9, 0).log().requires_grad_())
    assert fitted.mean.item() == pytest.approx(-123.4)
    assert fitted.log_prob(fitted.sample((20,))).isfinite().all()
    assert fitted.log_prob(5.0) == -INF


def test_two_hot_kl_matches_bins_by_value():
    p, q = td.TwoHot(torch.zeros(2), tensor(1, 3)), td.TwoHot(torch.zeros(4), tensor(0, 1, 2, 3))
    assert td.kl_divergence(p, q).item() == pytest.approx(math.log(2))
    assert td.kl_divergence(q, p) == INF


# Large vocabularies


@pytest.mark.parametrize("grad", [False, True])
def test_a_likely_token_does_not_absorb_the_rest_of_a_vocabulary(grad):
    logits = 3 * torch.randn(2, 200_000, generator=torch.Generator().manual_seed(0))
    logits[0, 5], logits[1, 7], logits[:, 100:200] = 20.0, 24.0, -INF
    exact, top = logits.double().requires_grad_(), torch.tensor([5, 7])
    d, oracle = (
        td.Categorical(logits=logits.requires_grad_(grad)),
        torch.distributions.Categorical(logits=exact),
    )
    assert_close(d.log_prob(top).double(), oracle.log_prob(top), atol=1e-6, rtol=0)
    assert_close(d.entropy().double(), oracle.entropy(), atol=2e-6, rtol=0)
    assert_close(d.probs.double(), oracle.probs, atol=0, rtol=1e-5)
    assert torch.equal(d.log_prob(top), d.detach().log_prob(top))  # So that PPO's first ratio is 1.
    assert_close(torch.vmap(lambda row, k: row.log_prob(k))(d, top), d.log_prob(top), atol=1e-6, rtol=0)
    if grad:
        for method in (lambda x: x.log_prob(top), lambda x: x.entropy()):
            want = gradient(method(torch.distributions.Categorical(logits=exact.clamp(min=-1e4))), exact)
            assert_close(gradient(method(d), logits).double(), want, atol=2e-6, rtol=1e-4)


# Code written for torch


@pytest.mark.parametrize("before", [False, True])
@pytest.mark.parametrize(
    "own", [{"mask": None}, {"mask": flags(0, 0, 1)}, {"mask": tensor(1, 1, 0)}, {"unimix": 0.5}], ids=str
)
def test_a_subclass_keeps_its_own_mask_and_unimix(own, before):
    ((name, value),) = own.items()

    class Head(td.Categorical):
        def __init__(self, logits):
            if before:
                setattr(self, name, value)
                assert getattr(self, name) is value
            super().__init__(logits=logits)
            if not before:
                setattr(self, name, value)

    d = Head(tensor(0, 1, 2))
    assert getattr(d, name) is value
    assert_close(d.probs, tensor(0, 1, 2).softmax(-1))


def test_a_mask_that_a_subclass_passes_on_is_a_parameter():
    class Head(td.Categorical):
        def __init__(self, logits, mask=None):
            self.mask = mask
            super().__init__(logits=logits, mask=mask)

    d = Head(torch.zeros(2), flags(1, 0))
    assert_close(torch.stack([d, Head(torch.zeros(2))]).probs, tensor([1, 0], [0.5, 0.5]))
    d.mask = flags(0, 1)
    assert_close(d.probs, tensor(0, 1))


@pytest.mark.parametrize("dtype", DTYPES)
def test_a_hand_written_straight_through_draw_is_scored(dtype):
    logits = torch.randn(200, 5, generator=torch.Generator().manual_seed(0)).to(dtype)
    d = td.OneHotCategorical(logits=logits, validate_args=False)
    hard = d.sample()
    assert torch.equal(d.log_prob(hard + d.probs - d.probs), d.log_prob(hard))
    assert d.log_prob(0.9 * hard + 0.02).isneginf().all()


def test_a_masked_class_leaves_the_stddev_its_gradient():
    for d, logits in without_third_class(td.OneHotCategorical, 0.0, 1.0):
        first = tensor(0, 1, grad=True)
        probs = first.softmax(-1)
        assert_close(gradient(d.stddev, logits)[:2], gradient((probs * (1 - probs)).sqrt(), first))


@pytest.mark.parametrize("classes", [3, 300, 3000])
def test_a_padding_row_with_nothing_allowed_still_draws_a_class(classes):
    mask = flags([1], [0]).expand(2, classes)
    d = td.OneHotCategorical(logits=torch.zeros(2, classes), mask=mask, validate_args=False)
    for shape in [(), (2,)]:
        assert (d.sample(shape).sum(-1) == 1).all()


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize("rows", [2, 200])
def test_entropy_and_its_gradient_at_every_size(rows, compiled):
    def entropy(logits):
        return td.Categorical(logits=logits).entropy()

    logits = (5 * torch.randn(rows, 20)).index_fill(1, torch.tensor([0, 7]), -math.inf).requires_grad_()
    allowed = logits.detach()[:, logits[0].isfinite()].double().requires_grad_()
    want = torch.distributions.Categorical(logits=allowed).entropy()
    got = (torch.compile(entropy, backend="eager", fullgraph=True) if compiled else entropy)(logits)
    (slopes,), (wanted_slopes,) = (
        torch.autograd.grad(2 * h.sum(), x) for h, x in ((got, logits), (want, allowed))
    )
    torch.testing.assert_close(got, want.float())
    torch.testing.assert_close(slopes[:, logits[0].isfinite()], wanted_slopes.float())
    assert not slopes[:, [0, 7]].any()


def test_two_hot_bins_that_a_cast_has_merged():
    d = td.TwoHot(torch.zeros(601), torch.linspace(0, 600, 601)).bfloat16()
    torch.testing.assert_close(d.log_prob(torch.tensor([599.0, 600, 700])), torch.full((3,), -math.log(601)))
