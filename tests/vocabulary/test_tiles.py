"""Tiled values and gradients, against plain float64 formulas on the whole table."""

import math

import pytest
import torch
from scipy import stats
from torch.nn.functional import linear
from torch.testing import assert_close

import tensordist as td
from benchmarks.memory import peak_bytes
from tensordist._kernels.logit_sources import row_runs

CLASSES, ROWS, WIDTH, INF = 4099, (3, 7), 5, math.inf
METHODS = ["log_prob", "entropy", "kl"]


def stored(dtype):
    """Rows that are not contiguous, as after the shift by one token."""
    logits = (3 * torch.randn(3, 8, CLASSES) - 100).to(dtype)
    logits[..., 7::11] = -INF
    return [logits], lambda x, **kw: td.Categorical(logits=x[:, :-1], **kw), lambda x: x[:, :-1]


def masked(dtype):
    mask = torch.ones(7, CLASSES, dtype=torch.bool)
    mask[:, 7::11], mask[2, 2000:] = False, False
    logits = (3 * torch.randn(*ROWS, CLASSES)).masked_fill(~mask, INF).to(dtype)
    return [logits], lambda x: td.Categorical(logits=x, mask=mask), lambda x: x.masked_fill(~mask, -INF)


def product(dtype):
    """Quarters have exact products even in bfloat16. The bias rules out a whole block of classes."""
    features, weight = torch.randint(-4, 5, (*ROWS, WIDTH)) / 2, torch.randint(-2, 3, (CLASSES, WIDTH)) / 2
    bias = torch.randint(-8, 8, (CLASSES,)) / 4
    bias[7::11], bias[1000:2400] = -INF, -INF
    return [x.to(dtype) for x in (features, weight, bias)], td.LinearCategorical, linear


def call(method, p, q, labels, **options):
    if method == "kl":
        return td.kl_divergence(p, q, **options)
    return p.log_prob(labels, **options) if method == "log_prob" else p.entropy(**options)


def plainly(method, p, q, labels):
    log_p, log_q = p.log_softmax(-1), q.log_softmax(-1)
    if method == "log_prob":
        return log_p.expand(*labels.shape, -1).gather(-1, labels.unsqueeze(-1)).squeeze(-1)
    logs = -log_p if method == "entropy" else log_p - log_q
    return (log_p.exp() * logs.masked_fill(log_p == -INF, 0)).sum(-1)


def over(logits, temperature):
    return (logits.nan_to_num(neginf=0) / temperature.unsqueeze(-1)).masked_fill(logits == -INF, -INF)


def assert_near(found, expected, tolerance):
    assert_close(found.double(), expected, rtol=tolerance, atol=tolerance * expected.abs().max().item() / 4)


@pytest.mark.parametrize("dtype", [torch.float64, torch.float32, torch.bfloat16], ids=str)
@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(
    ("left", "right"), [(stored, stored), (masked, masked), (product, product), (product, stored)]
)
def test_values_and_gradients(left, right, method, dtype, either_backend, small_tiles):
    torch.manual_seed(0)
    (own, build_p, logits_p), (other, build_q, logits_q) = left(dtype), right(dtype)
    working = torch.promote_types(dtype, torch.float32)
    temperatures = [torch.rand(shape, dtype=working) + 0.5 for shape in (ROWS, ())]
    leaves = [x.requires_grad_() for x in (*own, *other, *temperatures)]
    wide = [x.detach().double().requires_grad_() for x in leaves]
    p, q = build_p(*own).with_temperature(temperatures[0]), build_q(*other).with_temperature(temperatures[1])
    labels = p.sample()
    found = call(method, p, q, labels, dtype=working)
    tables = over(logits_p(*wide[: len(own)]), wide[-2]), over(logits_q(*wide[len(own) : -2]), wide[-1])
    expected = plainly(method, *tables, labels)
    tolerance = 1e-12 if dtype is torch.float64 else 1e-5
    assert found.dtype is working
    assert_near(found, expected, tolerance)
    weights = torch.randn(ROWS, dtype=working)
    slopes = torch.autograd.grad(found, leaves, weights, allow_unused=True)
    references = torch.autograd.grad(expected, wide, weights.double(), allow_unused=True)
    for slope, reference in zip(slopes, references, strict=True):
        assert (slope is None) == (reference is None)
        if slope is not None:
            assert_near(slope, reference, 2e-2 if slope.dtype is torch.bfloat16 else 10 * tolerance)


@pytest.mark.parametrize("kind", [stored, masked, product])
@pytest.mark.parametrize("shape", [(), (7,), (4, 3, 1, 7), (3, 5, 7), (2, 1, 5, 1), (0, 1, 1, 1)])
def test_indices_broadcast_with_the_rows(kind, shape, small_tiles):
    torch.manual_seed(0)
    leaves, build, logits = kind(torch.float64)
    leaves[0].requires_grad_()
    labels = torch.randint(7, shape)
    found = build(*leaves).unsqueeze(1).log_prob(labels)
    table = logits(*leaves).unsqueeze(1)
    expected = plainly("log_prob", table, table, labels.expand(found.shape))
    assert_close(found, expected)
    assert_close(*(torch.autograd.grad(x.sum(), leaves[0]) for x in (found, expected)))


@pytest.mark.parametrize("kind", [stored, masked, product])
def test_impossible_labels_are_as_in_the_plain_formula(kind, either_backend, small_tiles):
    leaves, build, _ = kind(torch.float64)
    labels = torch.tensor([0, 7, -100, CLASSES, 0.5, math.nan, 3])

    def log_prob(first):
        d = build(first, *leaves[1:])
        d._validate_args = False
        return d.log_prob(labels)

    expected, pull_back = torch.func.vjp(log_prob, leaves[0])
    found = log_prob(leaves[0].requires_grad_())
    assert (found[:, 1:5] == -INF).all()
    assert_close(found, expected, equal_nan=True)
    ones = torch.ones_like(found)
    assert_close(torch.autograd.grad(found, leaves[0], ones), pull_back(ones))


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("kind", [masked, product])
def test_higher_derivatives_and_other_modes(kind, method, either_backend, small_tiles):
    torch.manual_seed(0)
    (first, *rest), build, logits = kind(torch.float64)
    second, labels, direction = first * 0.5, torch.zeros(ROWS, dtype=torch.long), torch.randn_like(first)

    def ours(x):
        return call(method, build(x, *rest), build(second, *rest), labels).sum()

    def theirs(x):
        return plainly(method, logits(x, *rest), logits(second, *rest), labels).sum()

    value, curvature = torch.autograd.functional.vhp(ours, first, direction)
    expected = torch.autograd.functional.vhp(theirs, first, direction)[1]
    assert_close(curvature, expected)
    slope = torch.func.grad(theirs)(first)
    assert_close(torch.func.jvp(ours, (first,), (direction,)), (value, (slope * direction).sum()))
    assert_close(torch.autograd.functional.jacobian(ours, first, vectorize=True), slope)
    with torch.autograd.graph.save_on_cpu():
        assert_close(torch.autograd.functional.jacobian(ours, first), slope)


def test_a_small_kl_keeps_its_digits(either_backend, small_tiles):
    torch.manual_seed(0)
    p = 3 * torch.randn(8, CLASSES)
    q, one = p + 1e-3 * torch.randn(8, CLASSES), torch.eye(8)
    expected = plainly("kl", p.double(), q.double(), None)
    assert expected.max() < 1e-6
    for build in (lambda x: td.Categorical(logits=x), lambda x: td.LinearCategorical(one, x.T)):
        assert_close(td.kl_divergence(build(p), build(q)).double(), expected, rtol=2e-3, atol=0)
        assert (td.kl_divergence(build(p), build(p)) == 0).all()


@pytest.mark.parametrize("logit", [0.0, -500.0])
@pytest.mark.parametrize("ruled_out", [slice(5, 6), slice(1000, 3500)])
def test_a_kl_is_infinite_however_rare_the_class(logit, ruled_out, either_backend, small_tiles):
    p, q = torch.zeros(2, CLASSES)
    p[ruled_out], q[ruled_out] = logit, -INF
    features, weight = torch.zeros(9, 1), torch.zeros(CLASSES, 1)
    for build in (lambda x: td.Categorical(logits=x), lambda x: td.LinearCategorical(features, weight, x)):
        assert (td.kl_divergence(build(p), build(q)) == INF).all()
        assert td.kl_divergence(build(q), build(p)).isfinite().all()


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("kind", [masked, product])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_padding_may_hold_nan(kind, dtype, method, either_backend, small_tiles):
    torch.manual_seed(0)
    (first, *rest), build, _ = kind(dtype)
    labels = torch.randint(7, ROWS).masked_fill(torch.rand(ROWS) < 0.3, -100)
    counts, outcomes = labels >= 0, []
    for padding in (0.0, math.nan):
        leaves = [x.clone().requires_grad_() for x in (first, *rest)]
        p, q = build(*leaves), build(first / 2, *rest)
        p.params[next(iter(p.params.keys()))].data[~counts] = padding
        result = call(method, td.Masked(p, counts), q, labels, dtype=torch.float32)
        outcomes.append([result, *torch.autograd.grad(result.sum(), leaves)])
    assert_close(*outcomes)
    assert not outcomes[1][0][~counts].any()
    assert not outcomes[1][1][~counts].any()


@pytest.mark.parametrize("kind", ["stored", "product"])
@pytest.mark.parametrize("sample_shape", [(), (500,)])
def test_samples_and_modes(kind, sample_shape, small_tiles):
    torch.manual_seed(0)
    likely = torch.tensor([0, 1124, 1125, 2300, CLASSES - 1])
    bias = torch.full((CLASSES,), -INF).index_put((likely,), torch.tensor([0.0, 1, -1, 1, 0.5]))
    rows = 8 if sample_shape else 2000
    d = td.LinearCategorical(torch.zeros(rows, 1), torch.zeros(CLASSES, 1), bias)
    d = (td.Categorical(logits=bias.expand(rows, -1)) if kind == "stored" else d).with_temperature(2.0)
    samples = d.sample(sample_shape)
    counts = samples.flatten().bincount()[likely]
    assert counts.sum() == samples.numel()
    assert stats.chisquare(counts, (bias[likely].double() / 2).softmax(0) * samples.numel()).pvalue > 1e-3
    assert (d.mode == 1124).all()


@pytest.mark.parametrize("shape", [(), (5,), (3, 7), (2, 3, 4), (1, 9, 1)])
@pytest.mark.parametrize("most", [1, 2, 5, 12, 100])
def test_runs_of_rows_cover_the_batch(shape, most):
    numbers = torch.arange(math.prod(shape)).view(shape)
    runs = list(row_runs(numbers.shape, most))
    assert all(0 < numbers[index].numel() <= most for index, _ in runs)
    assert all(torch.equal(numbers[index].flatten(), numbers.flatten()[rows]) for index, rows in runs)
    assert torch.equal(torch.cat([numbers[index].flatten() for index, _ in runs]), numbers.flatten())


@pytest.mark.parametrize("has_gradient", [False, True])
@pytest.mark.parametrize("method", METHODS)
def test_memory_of_stored_logits(method, has_gradient, either_backend):
    logits = torch.randn(4, 64, 30_000, dtype=torch.bfloat16, requires_grad=has_gradient)
    other, mask = logits.detach().flip(0), (torch.arange(30_000) % 3 > 0).repeat(4, 64, 1)
    labels = torch.ones(4, 64, dtype=torch.long).index_fill(1, torch.tensor(5), -100)

    def work():
        p, q = (td.Categorical(logits=x, mask=mask).with_temperature(0.7) for x in (logits, other))
        with torch.autocast("cpu"):
            result = call(method, td.Masked(p, labels >= 0), q, labels)
        return has_gradient and torch.autograd.grad(result.sum(), logits)

    assert has_gradient < peak_bytes(work) / logits.nbytes < has_gradient + 0.3


@pytest.mark.parametrize("method", [*METHODS, "sample", "mode"])
def test_memory_of_a_product(method):
    features, weight = torch.randn(1024, 8, requires_grad=True), torch.randn(25_000, 8, requires_grad=True)

    def work():
        d = td.LinearCategorical(features, weight)
        if method in METHODS:
            return call(method, d, d.detach().flip(0), torch.tensor(3)).sum().backward()
        return d.sample() if method == "sample" else d.mode

    assert 0 < peak_bytes(work) < 0.15 * 4 * 1024 * 25_000
