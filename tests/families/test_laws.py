"""Every family against the laws of the public kit."""

import pickle

import pytest
import torch

import tensordist as td
from tensordist.testing import LAWS, check_distribution, to_scipy
from tensordist.testing._subject import elementwise, unvalidated
from tests.cases import CASES, ORDINARY
from tests.families.crossing import each, tensors_of

DERIVATIVES = ("forward_mode", "second_derivatives")


def assert_laws(case, d, laws, reference=None, **options):
    report = check_distribution(
        d, reference, laws=[law for law in laws if law not in case.without], **options
    )
    assert report.passed, str(report)
    # The kit excuses an operation that lacks such derivatives. No built-in family may need that.
    assert not any(o.status == "skipped" and o.law in DERIVATIVES for o in report.outcomes), str(report)


@each(CASES)
def test_float64(case):
    assert_laws(case, case.build(), [law for law in LAWS if law not in DERIVATIVES])


@pytest.mark.thinned(4)
@each(CASES)
def test_forward_mode_and_second_derivatives(case):
    d = case.build()
    assert_laws(case, d if case.extreme else elementwise(d).reshape(-1)[0], DERIVATIVES, num_samples=1000)


@each(CASES)
def test_float32(case):
    assert_laws(case, case.build().float(), ["shapes_and_dtypes", "own_samples", "sampler_fit"])


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=["float16", "bfloat16"])
@each(ORDINARY)
def test_half_precision(case, dtype):
    assert_laws(case, case.build().to(dtype), ["shapes_and_dtypes", "own_samples"])


def in_scipy(case):
    try:
        return to_scipy(elementwise(case.build()).reshape(-1)[0]) is not None
    except NotImplementedError:
        return False


@each([case for case in ORDINARY if in_scipy(case)])
def test_reference(case):
    for row in elementwise(case.build()).reshape(-1):
        assert_laws(case, row, ["reference"], to_scipy(row))


@each(CASES)
def test_float32_gradients_are_finite(case):
    d = case.build().float().clone().requires_grad_()
    learned = [leaf for leaf in tensors_of(d) if leaf.requires_grad]
    results = [d.log_prob(d.sample((500,)))]
    if d.has_rsample:
        results += tensors_of(d.rsample((500,)))
    for result in results:
        if result.requires_grad and result.is_floating_point():
            # The factor shows a NaN that a factor of 1 hides.
            grads = torch.autograd.grad((2 * result).sum(), learned, allow_unused=True, retain_graph=True)
            assert not any(grad.isnan().any() for grad in grads if grad is not None)


@each([case for case in ORDINARY if isinstance(case.build().sample(), torch.Tensor)])
def test_outside_the_support_scores_minus_infinity(case):
    d = unvalidated(case.build()).clone().requires_grad_()
    draw = d.sample().double()
    for value in (draw - 1e4, draw + 1e4, draw + 0.5, -draw - 1):
        outside = ~td._core.support.satisfies(d.support, value)
        scores = d.log_prob(value)
        assert (scores[outside.expand(scores.shape)] == -torch.inf).all()
        if scores.requires_grad:
            scores.masked_fill(scores.isinf(), 0).sum().backward()
            assert not any(leaf.grad.isnan().any() for leaf in tensors_of(d) if leaf.grad is not None)
        if outside.any():
            with pytest.raises(ValueError, match="support"):
                case.build().log_prob(value)


@each(ORDINARY)
def test_event_dims_sum_the_scores(case):
    d = case.build()
    d = d.expand(2, *d.shape)
    draws, whole = d.sample((4,)), d.to_event()
    assert whole.shape == ()
    torch.testing.assert_close(whole.log_prob(draws), d.log_prob(draws).flatten(1).sum(1))
    assert whole.log_prob(whole.sample((4,))).shape == (4,)


@each(ORDINARY)
def test_pickle(case):
    d = case.build()
    draws = d.sample((4,))
    assert torch.equal(pickle.loads(pickle.dumps(d)).log_prob(draws), d.log_prob(draws))
