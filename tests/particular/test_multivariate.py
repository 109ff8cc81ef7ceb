"""What is particular to the families of vectors and matrices."""

import math

import mpmath as mp
import pytest
import torch
from scipy import stats
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode

import tensordist as td

FORMS = ["covariance_matrix", "precision_matrix", "scale_tril"]
DTYPES = [torch.float64, torch.float32, torch.float16, torch.bfloat16]


def normal(*shape):
    return torch.randn(shape, dtype=torch.float64)


def matrices(form, *batch, size=3):
    root = normal(*batch, size, size)
    matrix = root @ root.mT + torch.eye(size)
    return torch.linalg.cholesky(matrix) if form == "scale_tril" else matrix


class Watch(TorchDispatchMode):
    """Records the most matrices in one factorisation, and the most memory in one result."""

    factorised = elements = 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **(kwargs or {}))
        if function is torch.ops.aten.linalg_cholesky_ex.default:
            self.factorised = max(self.factorised, args[0].shape[:-2].numel())
        if isinstance(result, torch.Tensor):
            self.elements = max(self.elements, result.untyped_storage().nbytes() // result.element_size())
        return result


def everything(d):
    """A number that depends on each formula, with a different weight for each row."""
    draws = d.rsample((2,), generator=torch.Generator().manual_seed(1))
    rows = d.log_prob(draws * 1.1).sum(0) + d.entropy() + td.kl_divergence(d, d.detach().flip(0).clone())
    rows = rows + (d.variance + draws.sum(0)).flatten(d.ndim).sum(-1)
    return (rows * torch.arange(1, d.numel() + 1).view(d.shape)).sum()


def sharing(kind, batch):
    """A function of the shared parameter that builds a (4, 2) batch, and that parameter."""
    loc, df = normal(4, 2, 3), 5 + normal(4, 2).abs()
    family, _, form = kind.partition("-")
    if family == "low_rank":
        return lambda factor: td.LowRankMultivariateNormal(loc, factor, torch.ones(3)), normal(*batch, 3, 2)
    family, first = (td.Wishart, df) if family == "wishart" else (td.MultivariateNormal, loc)
    return lambda matrix: family(first, **{form: matrix}), matrices(form, *batch)


KINDS = [*(f"normal-{form}" for form in FORMS), "wishart-covariance_matrix", "low_rank"]


@pytest.mark.parametrize("batch", [(), (4, 1)], ids=str)
@pytest.mark.parametrize("kind", KINDS)
def test_a_shared_matrix_has_the_gradients_of_its_copies(kind, batch):
    build, shared = sharing(kind, batch)
    copies = shared.expand(4, 2, -1, -1).clone().requires_grad_()
    expected = everything(build(copies))
    (per_row,) = torch.autograd.grad(expected, copies)

    shared.requires_grad_()
    total = everything(build(shared))
    assert_close(total, expected)
    total.backward()
    assert_close(shared.grad, per_row.sum_to_size(shared.shape))

    d = build(shared)
    stored = list(d.params.values())[1]
    assert_close(torch.autograd.grad(everything(d), (stored, shared)), (per_row, shared.grad))
    stored.retain_grad()
    everything(d).backward()
    assert_close(stored.grad, per_row)

    leaf = stored.detach().requires_grad_()
    everything(build(leaf)).backward()
    assert_close(leaf.grad, per_row)


class Reversed(torch.autograd.Function):
    @staticmethod
    def forward(ctx, matrix):
        return matrix.view_as(matrix)

    @staticmethod
    def backward(ctx, gradient):
        return -gradient


@pytest.mark.parametrize("batch", [(), (4, 1)], ids=str)
@pytest.mark.parametrize("kind", KINDS)
def test_the_gradient_of_a_shared_matrix_passes_through_its_views(kind, batch):
    build, shared = sharing(kind, batch)
    (expected,) = torch.autograd.grad(everything(build(shared.requires_grad_())), shared)
    view = Reversed.apply(shared).view(shared.shape)
    view.retain_grad()
    everything(build(view)).backward()
    assert_close((view.grad, shared.grad), (expected, -expected))


@pytest.mark.parametrize("as_view", [False, True])
@pytest.mark.parametrize("form", FORMS)
def test_a_shared_matrix_has_second_and_forward_derivatives(form, as_view):
    loc, value = normal(4, 2), normal(4, 2)

    def score(root):
        matrix = root.tril() if form == "scale_tril" else root @ root.mT
        return td.MultivariateNormal(loc, **{form: matrix[None] if as_view else matrix}).log_prob(value)

    root = matrices("scale_tril", size=2).requires_grad_()
    assert torch.autograd.gradcheck(score, root, check_forward_ad=True)
    assert torch.autograd.gradgradcheck(score, root)
    assert_close(torch.func.jacrev(score)(root), torch.autograd.functional.jacobian(score, root))


@pytest.mark.parametrize("learned", [False, True])
@pytest.mark.parametrize("form", [*FORMS, "low_rank"])
def test_a_shared_matrix_is_neither_copied_nor_factorised_for_each_row(form, learned):
    loc, matrix = normal(50, 6), matrices(form, size=6).requires_grad_(learned)
    with Watch() as watch:
        if form == "low_rank":
            d = td.LowRankMultivariateNormal(loc, matrix, torch.ones(6, dtype=torch.float64))
        else:
            d = td.MultivariateNormal(loc, **{form: matrix})
        total = (d.log_prob(d.rsample()) + d.entropy() + td.kl_divergence(d, d) + d.variance.sum(-1)).sum()
        if learned:
            total.backward()
    assert watch.factorised <= 1
    assert watch.elements == loc.numel()


@pytest.mark.parametrize("form", FORMS[:2])
def test_gradients_for_each_row_take_one_factorisation(form):
    d = td.MultivariateNormal(normal(50, 3), **{form: matrices(form)}).requires_grad_()
    with Watch() as watch:
        d.log_prob(d.rsample()).sum().backward()
    assert watch.factorised == 1


@pytest.mark.parametrize("form", FORMS)
def test_compiled_gradients_of_a_shared_matrix(form):
    loc, value, matrix = normal(4, 3), normal(4, 3), matrices(form).requires_grad_()

    def score(matrix):
        return td.MultivariateNormal(loc, **{form: matrix}).log_prob(value).sum()

    torch.compiler.reset()
    compiled = torch.compile(score, backend="eager", fullgraph=True)
    assert_close(torch.autograd.grad(compiled(matrix), matrix), torch.autograd.grad(score(matrix), matrix))


@pytest.mark.parametrize("kind", ["normal-scale_tril", "wishart-scale_tril"])
def test_a_factor_that_is_fitted_by_scores_or_divergences_stays_triangular(kind):
    (build, own), (_, other) = sharing(kind, ()), sharing(kind, ())
    p, q = build(own.requires_grad_()), build(other.requires_grad_())
    (td.kl_divergence(p, q) + q.log_prob(p.sample()) + p.entropy()).sum().backward()
    assert not own.grad.triu(1).any()
    assert not other.grad.triu(1).any()


def test_low_rank_divergences_build_no_dense_matrix():
    low_rank = td.LowRankMultivariateNormal(normal(200), normal(200, 2), normal(200).exp())
    diagonal = td.Normal(normal(200), normal(200).exp(), event_dims=1)
    dense = torch.distributions.MultivariateNormal(low_rank.loc, low_rank.covariance_matrix)
    dense_diagonal = torch.distributions.MultivariateNormal(diagonal.loc, diagonal.variance.diag_embed())
    with Watch() as watch:
        got = td.kl_divergence(low_rank, diagonal), td.kl_divergence(diagonal, low_rank)
        assert td.kl_divergence(low_rank, low_rank) < 1e-10
    assert watch.elements <= 400
    kl = torch.distributions.kl_divergence
    assert_close(got, (kl(dense, dense_diagonal), kl(dense_diagonal, dense)))


def test_a_normal_needs_an_event_dimension_to_meet_a_vector():
    vector, scalars = td.MultivariateNormal(torch.ones(2, 3), torch.eye(3)), td.Normal(torch.zeros(2, 3), 1.0)
    assert not td.has_kl(scalars, vector)
    assert_close(td.kl_divergence(scalars.to_event(1), vector), torch.tensor([1.5, 1.5]))
    assert_close(td.kl_divergence(vector.to_event(1), scalars.to_event(2)), torch.tensor(3.0))


@pytest.mark.parametrize("batch", [(), (2,), (4, 1), (4, 2)], ids=str)
@pytest.mark.parametrize("form", [*FORMS, "low_rank"])
def test_normal_vectors_agree_with_torch(form, batch):
    name, arguments = "MultivariateNormal", {form: matrices(form, *batch)}
    if form == "low_rank":
        name, arguments = (
            "LowRankMultivariateNormal",
            {"cov_factor": normal(*batch, 3, 2), "cov_diag": normal(3).exp()},
        )
    loc = normal(4, 2, 3)
    ours, theirs = (getattr(module, name)(loc, **arguments) for module in (td, torch.distributions))
    for attribute in (*FORMS, "variance"):
        assert_close(getattr(ours, attribute), getattr(theirs, attribute))
    for value in (normal(3), normal(5, 1, 1, 3), normal(5, 4, 2, 3)):
        assert_close(ours.log_prob(value), theirs.log_prob(value))
    torch.manual_seed(1)
    draws = ours.sample((5,))
    torch.manual_seed(1)
    assert_close(draws, theirs.sample((5,)))


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("family", [td.MultivariateNormal, td.Wishart])
def test_forms_stack(family, dtype):
    first = torch.full((3,), 5.0, dtype=dtype)
    parts = [family(first, **{form: matrices(form).to(dtype)}) for form in FORMS]
    value, stacked = parts[0].mean, torch.stack(parts)
    assert stacked.dtype is dtype
    expected = torch.stack([part.log_prob(value) for part in parts])
    assert_close(stacked.log_prob(value), expected, rtol=50 * torch.finfo(dtype).eps, atol=0)


@pytest.mark.parametrize("kind", KINDS)
def test_autocast_changes_nothing(kind):
    build, shared = sharing(kind, ())
    d = build(shared).float()
    with torch.autocast("cpu"):
        got = everything(d)
    assert torch.equal(got, everything(d))


def test_a_write_to_the_matrix_shows_at_once():
    covariance = torch.eye(2)
    d = td.MultivariateNormal(torch.zeros(3, 2), covariance)
    before = d.entropy()
    covariance.mul_(4)
    assert_close(d.entropy(), before + 2 * math.log(2))


INDEFINITE = torch.tensor([[1.0, 2.0], [2.0, 1.0]])


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: td.MultivariateNormal(torch.zeros(2), INDEFINITE), "covariance_matrix.*PositiveDefinite"),
        (lambda: td.Wishart(3.0, precision_matrix=INDEFINITE), "precision_matrix.*PositiveDefinite"),
        (lambda: td.MultivariateNormal(torch.zeros(2), scale_tril=INDEFINITE), "scale_tril.*LowerCholesky"),
        (lambda: td.MultivariateNormal(torch.zeros(2), torch.ones(2, 3)), "must be square"),
        (lambda: td.MultivariateNormal(torch.zeros(3), torch.eye(2)), "size 3"),
        (lambda: td.MultivariateNormal(torch.zeros(2)), "exactly one"),
        (lambda: td.LowRankMultivariateNormal(torch.zeros(2), torch.eye(2), torch.zeros(2)), "cov_diag"),
        (lambda: td.Wishart(2.0, torch.eye(3)), "df > 2"),
        (lambda: td.LKJCholesky(1), "at least 2"),
        (lambda: td.LKJCholesky(2.5), "integer"),
        (lambda: td.LogisticNormal(torch.zeros(2), -1.0), "scale"),
    ],
)
def test_errors_name_the_cause(build, message):
    with pytest.raises((ValueError, RuntimeError), match=message):
        build()


@pytest.mark.parametrize("form", FORMS[:2])
def test_an_unvalidated_indefinite_matrix_gives_nan_in_its_row_only(form):
    d = td.MultivariateNormal(
        torch.zeros(2), **{form: torch.stack([INDEFINITE, torch.eye(2)])}, validate_args=False
    )
    for result in (d.log_prob(torch.zeros(2)), d.entropy(), d.sample()[:, 1]):
        assert result.isnan().tolist() == [True, False]


def test_the_ends_of_the_support_score_minus_infinity():
    far = torch.tensor([math.inf, 0.0])
    assert td.MultivariateNormal(torch.zeros(2), torch.eye(2)).log_prob(far) == -math.inf
    assert (
        td.LowRankMultivariateNormal(torch.zeros(2), torch.eye(2), torch.ones(2)).log_prob(far) == -math.inf
    )
    assert td.LogisticNormal(torch.zeros(2), 1.0).log_prob(torch.tensor([0.5, 0.5, 0.0])) == -math.inf


def test_wishart_outside_its_support():
    values = torch.stack(
        [INDEFINITE, torch.ones(2, 2).tril(), torch.eye(2), torch.eye(2) * math.nan]
    ).requires_grad_()
    scores = td.Wishart(3.0, torch.eye(2), validate_args=False).log_prob(values)
    assert scores[:2].tolist() == [-math.inf] * 2
    assert scores[3].isnan()
    assert torch.autograd.grad(scores[2], values)[0].isfinite().all()


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(
    "build",
    [
        lambda: td.Wishart(4.05, matrices("covariance_matrix", size=5)),
        lambda: td.Wishart(0.01, torch.eye(1)),
        lambda: td.LKJCholesky(5, 1e-3),
        lambda: td.LogisticNormal(torch.zeros(40), 300.0),
    ],
    ids=["Wishart", "Wishart-scalar", "LKJCholesky", "LogisticNormal"],
)
def test_draws_that_round_onto_the_edge_score_finite(build, dtype):
    d = build().to(dtype)
    draws = d.sample((2000,))
    assert d.log_prob(draws).isfinite().all()


@pytest.mark.parametrize(
    "d",
    [
        td.MultivariateNormal(torch.zeros(1, 2), scale_tril=torch.eye(2)),
        td.LowRankMultivariateNormal(torch.zeros(1, 2), torch.eye(2), torch.ones(2)),
        td.Wishart(torch.tensor([3.0]), torch.eye(2)),
        td.LKJCholesky(2, torch.ones(1)),
        td.LogisticNormal(torch.zeros(1, 2), 1.0),
    ],
    ids=lambda d: type(d).__name__,
)
def test_empty_batches(d):
    assert d[:0].log_prob(d[:0].sample((3,))).shape == (3, 0)
    assert d.log_prob(d.sample((0,))).shape == (0, 1)
    assert d[:0].entropy().shape == td.kl_divergence(d[:0], d).shape == (0,)


@pytest.mark.parametrize(("size", "concentration"), [(4, 1.0), (3, 0.3), (5, 4.0)])
def test_every_lkj_correlation_has_the_same_beta_law(size, concentration):
    factors = td.LKJCholesky(size, concentration).sample((20_000,))
    correlations = (factors @ factors.mT)[(slice(None), *torch.tril_indices(size, size, -1))]
    shape = concentration - 1 + size / 2
    law = stats.beta(shape, shape, loc=-1, scale=2)
    assert correlations.var(0).tolist() == pytest.approx([law.var()] * correlations.shape[1], rel=0.04)
    assert min(stats.kstest(column, law.cdf).pvalue for column in correlations.T) > 1e-3


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-4), (torch.float64, 1e-9)])
@pytest.mark.parametrize("concentration", [1e-6, 1.0, 1e8, 1e15])
def test_lkj_scores(concentration, dtype, tolerance):
    d = td.LKJCholesky(2, torch.tensor(concentration, dtype=dtype))
    for r in (0, 1e-4, -0.6, 0.999):
        value = torch.tensor([[1, 0], [r, math.sqrt(1 - r * r)]], dtype=dtype)
        with mp.workdps(40):
            expected = (concentration - 1) * mp.log1p(-(mp.mpf(r) ** 2)) - mp.log(mp.beta(concentration, 0.5))
        assert d.log_prob(value).item() == pytest.approx(float(expected), rel=tolerance)


@pytest.mark.parametrize("concentration", [0.01, 3e7, 2e8, 1e20])
def test_the_lkj_normaliser_of_a_large_matrix_is_the_same_in_float32(concentration):
    d, value = td.LKJCholesky(50, concentration), torch.eye(50)
    assert_close(d.log_prob(value), d.double().log_prob(value.double()).float())


@pytest.mark.parametrize("dtype", [torch.float16, torch.float32])
def test_lkj_scores_minus_infinity_for_each_way_out_of_its_support(dtype):
    concentration = torch.tensor(2.0, dtype=dtype, requires_grad=True)
    d = td.LKJCholesky(2, concentration, validate_args=False)
    rows = [[0.6, 0.8], [0.6, -0.8], [1, 0], [0.6, 0.9], [math.inf, 1], [math.nan, 1]]
    values = torch.tensor([[[1, 0], row] for row in rows] + [[[1, 1e-4], rows[0]]], dtype=dtype)
    scores = d.log_prob(values)
    want = [math.log(0.48), *[-math.inf] * 4, math.nan, -math.inf]
    assert scores.tolist() == pytest.approx(want, rel=2e-3, nan_ok=True)
    assert torch.autograd.grad(d.log_prob(values[:5]).sum(), concentration)[0].isfinite()


def test_a_mode_that_does_not_exist_is_nan():
    assert td.LKJCholesky(3, torch.tensor([0.5, 1.0])).mode[:, 0, 0].isnan().tolist() == [True, False]
    assert td.Wishart(torch.tensor([2.5, 4.0]), torch.eye(2)).mode[:, 0, 0].isnan().tolist() == [True, False]


def test_lkj_dim_is_the_matrix_size_and_the_container_method():
    d = td.LKJCholesky(4, torch.ones(2, 3))
    assert (d.dim, d.dim(), torch.eye(d.dim).shape) == (4, 2, (4, 4))


@pytest.mark.parametrize("concentration", [1e-3, 2.0, 1e5])
def test_lkj_diagonal_moments(concentration):
    d = td.LKJCholesky(3, torch.tensor(concentration, dtype=torch.float64))
    with mp.workdps(40):
        a = mp.mpf(concentration)
        mean = mp.beta(a + 0.5, 1) / mp.beta(a, 1)
        assert d.mean[2, 2].item() == pytest.approx(float(mean), rel=1e-9, abs=0)
        assert d.variance[2, 2].item() == pytest.approx(float(a / (a + 1) - mean**2), rel=1e-9, abs=0)


def test_logistic_normal_broadcasts_as_torch_does():
    for loc, scale in [(0.0, 1.0), (torch.zeros(3), 2.0), (torch.zeros(4, 1), torch.ones(3))]:
        ours, theirs = td.LogisticNormal(loc, scale), torch.distributions.LogisticNormal(loc, scale)
        assert (ours.batch_shape, ours.event_shape) == (theirs.batch_shape, theirs.event_shape)
        assert_close(ours.base_dist.base_dist.loc, theirs.loc)
        assert_close(ours.transforms[0](ours.loc), ours.deterministic_sample)


@pytest.mark.parametrize(("loc", "scale"), [(0.5, 1e-4), (-40, 3), (25, 1), (-60, 9), (3, 200)])
def test_logistic_normal_summaries_against_integration(loc, scale):
    d = td.LogisticNormal(torch.tensor(loc, dtype=torch.float64), scale)

    def mean_of(function):
        bends = [(u - loc) / scale for u in (-30, -4, 0, 4, 30)]
        edges = sorted({*range(-12, 24, 3), *(z for z in bends if abs(z) < 21)})
        return mp.quad(lambda z: function(loc + scale * z) * mp.npdf(z), edges, method="gauss-legendre")

    with mp.workdps(40):
        mean = mean_of(mp.sigmoid)
        variance = mean_of(lambda u: (mp.sigmoid(u) - mean) ** 2)
        entropy = mp.log(2 * mp.pi * mp.e * scale**2) / 2 + mean_of(lambda u: -2 * mp.log(2 * mp.cosh(u / 2)))
        expected = [float(x) for x in (mean, 1 - mean, variance, variance, entropy)]
    assert [*d.mean.tolist(), *d.variance.tolist(), d.entropy().item()] == pytest.approx(
        expected, rel=1e-9, abs=0
    )


def test_logistic_normal_mode_is_the_higher_of_two_peaks():
    d = td.LogisticNormal(normal(20, 2), 2 * normal(20, 2).sigmoid() + 0.5)
    assert (
        d.log_prob(d.mode) >= d.expand(20).log_prob(td.LogisticNormal(d.loc, 4 * d.scale).sample((5000,)))
    ).all()
