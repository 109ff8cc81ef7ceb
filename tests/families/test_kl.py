"""Every registered KL against integration, or against a Monte Carlo bound where there is no integral."""

import math

import pytest
import torch

import tensordist as td
from kl_registry.compute import _resolve
from kl_registry.rules import RULES, registered_pairs
from tensordist._core.foreign import Foreign
from tensordist.testing._measure import measure_of
from tensordist.testing._subject import Subject, answer, unvalidated
from tests.cases import ORDINARY, PAIRS
from tests.families.crossing import tensors_of

BUILT = [case.build() for case in ORDINARY if "kl" not in case.without]
GIVEN = [pair.build() for pair in PAIRS]
# The rows of a foreign class cannot be taken apart, so its rule has a test of its own below.
OURS = [(p, q) for p, q in registered_pairs() if p.__module__.startswith("tensordist") and p is not Foreign]


def operands(p_type, q_type):
    """The listed pairs that this rule serves, and the first three crossings of ordinary cases."""

    def served(p, q):
        rule, left, right, _ = _resolve(p, q)
        fits = isinstance(left, p_type) and isinstance(right, q_type) and rule is RULES[p_type][q_type]
        return fits and p.event_shape == q.event_shape

    crossed = [
        (p.reshape(-1, 1)[:3], q.reshape(-1)[:3])
        for p in BUILT
        if isinstance(p, p_type)
        for q in BUILT
        if isinstance(q, q_type) and served(p, q)
    ]
    return crossed[:3] + [pair for pair in GIVEN if served(*pair)]


def assert_is_the_integral(claimed, subject, q):
    p, q = subject.precise, unvalidated(q)
    draws = p.sample((20_000,), generator=subject.generator())
    ratios = p.log_prob(draws) - q.log_prob(draws)
    measure = subject.exact_measure if isinstance(draws, torch.Tensor) else None
    if measure is not None and not p.event_shape and not p.support.is_discrete:
        # The integrand has q's kinks too, and may peak far out in p's tails.
        spread = torch.arange(-60, 61, 2) * (draws.quantile(0.84) - draws.median()) + draws.median()
        own = [answer(q, "median"), *td._core.support.bounds(q.support)]
        kinks = [float(x) for x in (*own, *spread) if x is not None]
        measure = measure_of(p, draws[:2000], torch.finfo(torch.float64), None, kinks)
    if measure is not None and measure.below + measure.above < 1e-4:
        scores, rival = p.log_prob(measure.points), q.log_prob(measure.points)
        terms = measure.terms(scores - rival)
        moderate = measure.points.reshape(len(terms), -1).abs().amax(1) < 1e25
        escapes = (
            (rival == -math.inf)
            & (scores > -math.inf)
            & ~td._core.support.satisfies(q.support, measure.points)
        )
        if escapes.any() or terms[~moderate].abs().sum() > 1e-3 or terms.sum() > 1e100:
            assert claimed > 1e3
        else:
            outside = 100 * (measure.below + measure.above) * ratios.abs().max()
            assert abs(claimed - terms.sum()) <= 1e-6 * (1 + terms.abs().sum()) + outside
    elif ratios.isinf().any():
        assert claimed == math.inf
    else:
        assert abs(claimed - ratios.mean()) <= 6 * ratios.std() / math.sqrt(len(ratios)) + 1e-9


@pytest.mark.parametrize("types", OURS, ids=lambda types: "-".join(kind.__name__ for kind in types))
def test_rule(types):
    pairs = operands(*types)
    assert pairs, "no case exercises this rule: add a Pair to the table"
    for p, q in pairs:
        divergence = td.kl_divergence(p, q)
        assert divergence.shape == torch.broadcast_shapes(p.shape, q.shape)
        assert divergence.dtype == torch.float64
        assert (divergence >= 0).all()
        assert torch.equal(torch.distributions.kl_divergence(p, q), divergence)
        torch.testing.assert_close(
            td.kl_divergence(p.float(), q.float()), divergence.float(), rtol=1e-4, atol=1e-5
        )

        subjects = [Subject(row, 4000, seed=0) for row in p.reshape(-1)]
        origin = torch.arange(p.numel()).view(p.shape).expand(divergence.shape).flatten()
        for claimed, i, row in zip(
            divergence.flatten(), origin, q.expand(divergence.shape).reshape(-1), strict=True
        ):
            assert_is_the_integral(claimed, subjects[i], row)

        p, q = p.clone().requires_grad_(), q.clone().requires_grad_()
        divergence = td.kl_divergence(p, q)
        if divergence.requires_grad:
            (2 * divergence[divergence.isfinite()]).sum().backward()
        assert all(leaf.grad.isfinite().all() for leaf in tensors_of((p, q)) if leaf.grad is not None)


def test_wrapped_foreign_classes_keep_their_own_rule():
    class Waiting(torch.distributions.Distribution):
        def __init__(self, rate):
            self.rate = rate
            super().__init__(rate.shape, validate_args=False)

    @torch.distributions.register_kl(Waiting, Waiting)
    def rule(p, q):
        return (p.rate / q.rate).log() + q.rate / p.rate - 1

    rates = torch.tensor([[0.5, 2.0], [1.0, 3.0]]), torch.tensor([[1.0, 1.0], [4.0, 0.1]])
    want = td.kl_divergence(*(td.Exponential(rate, event_dims=1) for rate in rates))
    torch.testing.assert_close(td.kl_divergence(*(td.Independent(Waiting(rate), 1) for rate in rates)), want)
