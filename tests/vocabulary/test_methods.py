"""Temperatures, truncation to the leading classes, LinearCategorical as a container, and the JS divergence."""

import math
from collections import defaultdict

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.spatial.distance import jensenshannon
from torch.nn.functional import linear
from torch.testing import assert_close

import tensordist as td
from tests.cases import ORDINARY
from tests.families.crossing import each, tensors_of

SIZES = pytest.mark.parametrize("classes", [9, 5000])


def forms(classes):
    logits, mask = 2 * torch.randn(3, classes, dtype=torch.float64), torch.arange(classes) != 2
    features, weight = torch.randn(3, 4, dtype=torch.float64), torch.randn(classes, 4, dtype=torch.float64)
    return [
        td.Categorical(logits=logits),
        td.Categorical(logits=logits.round(), mask=mask).with_temperature(2.0),
        td.Categorical(logits.exp() * mask),
        td.Categorical(logits=logits, mask=mask, unimix=0.3),
        td.LinearCategorical(features, weight).with_temperature(0.8),
    ]


def normalised(weights):
    return weights / weights.sum(-1, keepdim=True)


@SIZES
def test_temperature_k_and_p_by_row(classes):
    t, k, p = torch.tensor([0.5, 1, 4]), torch.tensor([1, 4, 4500]), torch.tensor([0, 0.5, 0.96875])
    for d in forms(classes):
        probs = d.probs
        ordered, order = probs.sort(dim=-1, descending=True, stable=True)
        rank, mass_before = order.argsort(-1), (ordered.cumsum(-1) - ordered).gather(-1, order.argsort(-1))
        assert_close(d.with_temperature(t).probs, normalised(probs ** (1 / t.double()[:, None])))
        assert_close(d.top_k(k).probs, normalised(probs * (rank < k[:, None])))
        assert_close(d.top_k(3).probs, normalised(probs * (rank < 3)))
        assert_close(d.top_p(p).probs, normalised(probs * ((mass_before < p[:, None]) | (rank == 0))))
        for same in (d.top_p(1.0), d.top_k(10**9)):
            assert type(same) is td.Categorical
            assert_close(same.logits, d.logits)
        assert_close(d[0].with_temperature(t)[2].probs, d[0].with_temperature(4).probs)
        whole = d.expand(3, 3).to_event(1)
        assert_close(whole.top_k(k).probs[1], d.top_k(4).probs)


@SIZES
def test_half_precision_rounds_no_temperature(classes, either_backend):
    logits = (10 * torch.randn(2, classes)).bfloat16()
    plain, expected = td.Categorical(logits=logits), (logits.double() / 0.7).log_softmax(-1)[:, 0].float()
    written = plain.clone()
    written[:] = plain.with_temperature(0.7)
    stacked = torch.stack([plain, plain.with_temperature(0.7)])[1]
    for d in (
        plain.with_temperature(0.7),
        td.Categorical(logits=logits, softmax_temperature=0.7),
        written,
        stacked,
    ):
        assert d.dtype is d.entropy().dtype is d.probs.dtype is torch.bfloat16
        assert_close(d.log_prob(torch.tensor(0), dtype=torch.float32), expected)
    assert plain.with_temperature(0.7).top_k(2).params["logits"] is logits


def test_a_subclass_keeps_its_own_temperature():
    class Cooled(td.Categorical):
        def __init__(self, logits, temperature):
            super().__init__(logits=logits / temperature)
            self.temperature = temperature

    logits = torch.randn(4)
    assert_close(Cooled(logits, 0.5).with_temperature(4.0).probs, (logits / 2).softmax(-1))


@pytest.mark.parametrize(
    ("method", "given"),
    [
        *(("with_temperature", t) for t in (0, -1.0, math.inf, math.nan, torch.tensor([1.0, 0.0]))),
        *(("top_k", k) for k in (0, 1.5, torch.tensor([1, -1]))),
        *(("top_p", p) for p in (-0.1, 90, math.nan, torch.ones(3))),
    ],
)
def test_bad_arguments_are_refused(method, given):
    with pytest.raises(ValueError, match=r"Categorical: (expected (temperature|k|p) to|p of shape)"):
        getattr(td.Categorical(logits=torch.zeros(2, 4)), method)(given)


@SIZES
@pytest.mark.parametrize(
    ("logit", "allowed", "message"),
    [
        (math.nan, 1, "Real"),
        (math.inf, 0, "none is inf"),
        (-math.inf, 0, "above -inf"),
        (0, -1, "at least one"),
    ],
)
def test_validation_names_the_row(logit, allowed, message, classes, either_backend):
    logits, mask = torch.zeros(3, classes, dtype=torch.bfloat16), torch.ones(3, classes, dtype=torch.bool)
    logits[1, 0], mask[1] = logit, torch.arange(classes) == allowed
    with pytest.raises(ValueError, match=rf"(?s){message}.*index \(1,\)"):
        td.Categorical(logits=logits, mask=mask)


def test_a_linear_categorical_is_a_container(tmp_path):
    head, features = torch.nn.Linear(4, 6), torch.randn(2, 3, 4)
    d, built = td.LinearCategorical(features, head.weight, head.bias), td.Categorical(logits=head(features))
    for operation in (
        lambda x: torch.stack([x[1], x[0].with_temperature(2.0)]),
        lambda x: x.flatten()[[4, 0]],
    ):
        assert_close(operation(d).logits, operation(built).logits)
    assert_close(
        (d.mean, d.variance, d.cdf(2), d.median), (built.mean, built.variance, built.cdf(2), built.median)
    )
    assert not d.detach().entropy().requires_grad
    assert d[:0].entropy().shape == d[:0].sample().shape == (0, 3)
    td.save(d, tmp_path / "policy")
    assert_close(td.load(tmp_path / "policy").logits, d.logits)
    with pytest.raises(ValueError, match="weight"):
        torch.stack([d, td.LinearCategorical(features, head.weight + 1, head.bias)])


@pytest.mark.parametrize("features_dtype", [torch.float32, torch.bfloat16], ids=str)
def test_a_product_follows_autocast(features_dtype, small_tiles):
    leaves = [
        torch.randn(20, 16).to(features_dtype).requires_grad_(),
        torch.randn(3000, 16, requires_grad=True),
    ]
    with torch.autocast("cpu"):
        found = td.LinearCategorical(*leaves).entropy()
        expected = torch.distributions.Categorical(logits=linear(*leaves).float()).entropy()
    assert_close(found, expected, rtol=1e-3, atol=1e-4)
    for slope, reference in zip(*(torch.autograd.grad(x.sum(), leaves) for x in (found, expected))):
        assert (slope - reference).norm() < 0.01 * reference.norm()


@pytest.mark.parametrize(
    ("weight", "bias", "message"),
    [
        (torch.zeros(4, 6), None, r"weight must have the shape \(classes, 4\)"),
        (torch.zeros(0, 4), None, "at least one class"),
        (torch.nn.Linear(4, 6), None, "weight must be a floating tensor, got a Linear"),
        (torch.zeros(6, 4), torch.zeros(1), r"bias must have the shape \(6,\)"),
        (torch.full((6, 4), math.nan), None, "weight < inf"),
        (torch.zeros(6, 4), torch.full((6,), -math.inf), "above -inf"),
        (torch.zeros(6, 4, device="meta"), None, "on device cpu"),
    ],
)
def test_a_bad_head_is_refused(weight, bias, message):
    with pytest.raises((ValueError, TypeError), match=message):
        td.LinearCategorical(torch.zeros(2, 4), weight, bias)


def test_two_hot_takes_probs():
    probs, bins, target = torch.tensor([[1.0, 3, 0], [2, 2, 4]]), torch.tensor([0.0, 1, 5]), torch.tensor(0.5)
    d, same = td.TwoHot(probs=probs, bins=bins), td.TwoHot(probs.log(), bins)
    assert_close((d.mean, d.log_prob(target), d.logits), (same.mean, same.log_prob(target), same.logits))
    assert_close(torch.stack([d, same]).probs, normalised(probs).expand(2, 2, 3))
    with pytest.raises(ValueError, match="exactly one of logits and probs"):
        td.TwoHot(probs, probs=probs)


def js_by_scipy(p, q):
    masses = defaultdict(lambda: [0.0, 0.0])
    for side, d in enumerate((p, q)):
        for value in d.enumerate_support():
            masses[str([x.double().tolist() for x in tensors_of(value)])][side] = (
                d.log_prob(value).exp().item()
            )
    return jensenshannon(*zip(*masses.values())) ** 2


def is_enumerable(case):
    d = case.build()
    return d.has_enumerate_support and d.ndim == 1 and not d.event_dims and not isinstance(d, td.Masked)


@each([case for case in ORDINARY if is_enumerable(case)])
def test_js_divergence(case):
    d = case.build()
    expected = torch.tensor([js_by_scipy(row, d[0]) for row in d[1:]], dtype=torch.float64)
    assert_close(td.js_divergence(d[1:], d[0]), expected)
    assert_close(td.js_divergence(d[0], d[1:]), expected)


def test_js_divergence_between_families_and_at_the_extremes():
    p, q = td.Binomial(5, 0.3).double(), td.Categorical(torch.tensor([0.5, 0, 0.5])).double()
    assert td.js_divergence(p, q.to_torch()).item() == pytest.approx(js_by_scipy(p, q), rel=1e-6)
    logits = torch.tensor([[0.0, -math.inf, -math.inf], [-math.inf, 0.0, -math.inf]], requires_grad=True)
    apart = td.js_divergence(*td.Categorical(logits=logits))
    assert apart.item() == pytest.approx(math.log(2))
    assert not torch.autograd.grad(apart, logits)[0].any()
    near = [td.Bernoulli(logits=torch.tensor(x)) for x in (0.0, 1e-3)]
    assert td.js_divergence(*near).item() == pytest.approx(1e-6 / 32, rel=1e-3)
    padded = td.Masked(td.Categorical(logits=logits), torch.tensor([True, False]))
    assert_close(td.js_divergence(padded, padded.base.flip(0)), torch.tensor([math.log(2), 0]))
    with pytest.raises(NotImplementedError, match="Poisson cannot list"):
        td.js_divergence(p, td.Poisson(1.0))
    with pytest.raises(ValueError, match="event shapes"):
        td.js_divergence(q, td.OneHotCategorical(q.probs))


def test_js_divergence_over_a_vocabulary():
    features, weight = (torch.randn(n, 3, dtype=torch.float64, requires_grad=True) for n in (150, 5000))
    other = torch.randn(150, 5000, dtype=torch.float64)
    found = td.js_divergence(td.LinearCategorical(features, weight), td.Categorical(logits=other))
    p, q = linear(features, weight).softmax(-1), other.softmax(-1)
    expected = (p * (2 * p / (p + q)).log() + q * (2 * q / (p + q)).log()).sum(-1) / 2
    assert_close(found, expected)
    assert_close(*(torch.autograd.grad(x.sum(), (features, weight)) for x in (found, expected)))


def test_a_clone_does_not_follow_the_optimiser():
    head, features = torch.nn.Linear(4, 50), torch.randn(3, 4)

    def policy():
        return td.LinearCategorical(features, head.weight, head.bias)

    copies = [policy().detach().clone(), policy().to(copy=True), policy().double()]
    before = td.Categorical(logits=head(features).detach()).entropy()
    assert_close(torch.stack([copies[0], policy().detach()]).entropy(), before.expand(2, 3))
    head.weight.data.mul_(5)
    for copy in copies:
        assert_close(copy.entropy().float(), before)
        with pytest.raises(td.MismatchError, match="values of when it was copied"):
            torch.stack([copy, policy().to(copy.dtype)])


@SIZES
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_temperature_beside_logits_masked_by_the_least_float(classes, dtype, either_backend):
    logits = torch.randn(3, classes).to(dtype)
    logits[:, 2::3] = torch.finfo(dtype).min
    p = td.Categorical(logits=logits.requires_grad_())
    got = td.kl_divergence(p, p.with_temperature(0.7), dtype=torch.float32)
    exact = logits.detach().double().requires_grad_()
    want = torch.distributions.kl_divergence(
        *(torch.distributions.Categorical(logits=exact / t) for t in (1, 0.7))
    )
    assert_close(got, want.float())
    slopes = [torch.autograd.grad(kl.sum(), x)[0] for kl, x in ((got, logits), (want, exact))]
    assert (slopes[0] - slopes[1]).norm() < 16 * torch.finfo(dtype).eps * slopes[1].norm()


def test_an_edit_before_the_backward_pass_of_chunks_is_an_error():
    logits, teacher = torch.randn(8, 50_000, requires_grad=True), torch.randn(8, 50_000)
    loss = td.js_divergence(td.Categorical(logits=logits), td.Categorical(logits=teacher)).sum()
    teacher.normal_()
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_padding_keeps_nan_out_of_shared_weights():
    weight, features = torch.randn(5, 4, requires_grad=True), torch.randn(3, 4)
    features[2] = math.nan
    d, even = (
        td.LinearCategorical(features, weight, validate_args=False),
        td.Categorical(logits=torch.zeros(5)),
    )
    losses = [td.js_divergence(p, even).sum() for p in (td.Masked(d, torch.arange(3) < 2), d[:2])]
    assert_close(*(torch.autograd.grad(loss, weight) for loss in losses))


def test_a_temperature_from_a_series_or_a_reversed_array():
    d, temperature = td.Categorical(logits=torch.randn(3, 9)), torch.tensor([0.5, 1.0, 2.0])
    for given in (pd.Series([0.5, 1, 2], index=[5, 6, 7]), np.array([2, 1, 0.5])[::-1]):
        assert_close(d.with_temperature(given).probs, d.with_temperature(temperature).probs)


@pytest.mark.parametrize(("weight", "last"), [(0.0, 0), (0.3, 0), (0.7, 0), (1.0, 1 / 3)])
def test_lerp_rules_out_a_class_that_one_side_does(weight, last):
    start, end = (td.Categorical(logits=torch.tensor([0, 0, x])) for x in (-math.inf, 0.0))
    assert torch.lerp(start, end, weight).probs[-1].item() == pytest.approx(last)
