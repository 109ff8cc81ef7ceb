"""The KL, entropy and mean log of the Concrete families, against integrals that share no step with theirs."""

import math

import pytest
import torch
from scipy import integrate, special
from torch.testing import assert_close

import tensordist as td
from tests.cases.table import t

INF = math.inf
RELAXED = [td.RelaxedOneHotCategorical, td.ExpRelaxedCategorical]


def logistic_mean(function, bend):
    def integrand(z):
        return function(z) * special.expit(z) * special.expit(-z)

    points = [x for x in (0, bend - 1, bend, bend + 1) if abs(x) < 50]
    return integrate.quad(integrand, -50, 50, points=points, epsabs=1e-12, epsrel=1e-12, limit=200)[0]


def logistic_score(z):
    return special.log_expit(z) + special.log_expit(-z)


@pytest.mark.parametrize("ratio", [0.05, 0.7, 1, 20])
@pytest.mark.parametrize(("a", "b"), [(0, 0), (1, 1.25), (-3, 8), (40, -2), (-2000, -2000)])
def test_two_classes_are_a_logistic_law(ratio, a, b):
    """The log odds of a draw are (logit + logistic noise) / temperature."""
    p = td.RelaxedOneHotCategorical(ratio, logits=t(a, -INF, 0))
    q = td.RelaxedOneHotCategorical(ratio**2, logits=t(b, -INF, 0))
    kl = -2 - math.log(ratio) - logistic_mean(lambda z: logistic_score(ratio * (z + a) - b), b / ratio - a)
    first, last = (logistic_mean(lambda z, s=s: special.log_expit(s * (z + a) / ratio), -a) for s in (1, -1))
    got = torch.stack([td.kl_divergence(p, q), p.entropy(), *p.base_dist.mean])
    assert_close(got, t(kl, 2 - math.log(ratio) + first + last, first, -INF, last), rtol=1e-11, atol=1e-10)


@pytest.mark.parametrize("classes", [1, 3, 40, 1000])
def test_equal_temperatures_need_only_a_frullani_integral(classes):
    shifts = 2 * torch.randn(classes, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    p, q = (td.ExpRelaxedCategorical(0.3, logits=logits) for logits in (0 * shifts, shifts))

    def integrand(u):
        return special.expit(u) ** classes - special.expit(u - shifts.numpy()).prod()

    mean_log = integrate.quad(integrand, -60, 60, points=[0, 10], epsabs=1e-13, epsrel=1e-13, limit=200)[0]
    assert_close(td.kl_divergence(p, q), classes * mean_log - shifts.sum(), rtol=1e-10, atol=1e-11)
    assert td.kl_divergence(q, q) < 1e-11 * classes


@pytest.mark.parametrize("family", RELAXED)
def test_laws_on_different_faces_are_infinitely_far_apart(family):
    face, whole = family(1.0, t(1, 0, 2)), family(1.0, t(1, 1, 2))
    assert td.kl_divergence(face, whole) == td.kl_divergence(whole, face) == INF
    masked = family(1.0, logits=torch.tensor([0, torch.finfo().min, math.log(2)]))
    assert td.kl_divergence(masked, face.float()) < 1e-6


def summaries(p_heat, q_heat, p_logits, q_logits):
    absent = t(0, -INF, 0, 0)
    p = td.RelaxedOneHotCategorical(p_heat, logits=p_logits + absent)
    return td.kl_divergence(p, td.RelaxedOneHotCategorical(q_heat, logits=q_logits + absent)) + p.entropy()


def test_derivatives_match_differences():
    inputs = [x.requires_grad_() for x in (t(0.4), t(1.3), t(0, 1, 2, -1), t(1, 0, -2, 0.5))]
    assert torch.autograd.gradcheck(summaries, inputs, check_forward_ad=True, fast_mode=True)
    assert torch.autograd.gradgradcheck(summaries, inputs, fast_mode=True)


@pytest.mark.parametrize("heats", [(), (5,)])
def test_chunks_change_no_value_or_derivative(heats, monkeypatch):
    heat, logits = 0.5 + torch.rand(heats, dtype=torch.float64), torch.randn(5, 4, dtype=torch.float64)

    def results():
        def work(logits):
            return summaries(heat, 2.0, logits, logits.flip(-1))

        leaf = logits.clone().requires_grad_()
        return torch.autograd.grad(work(leaf).sum(), leaf), torch.func.jvp(work, (logits,), (logits,))

    whole = results()
    monkeypatch.setattr("tensordist._kernels.gumbel_sums._CLASSES_PER_CHUNK", 12)
    assert_close(results(), whole)


@pytest.mark.parametrize("family", RELAXED)
def test_many_short_rows_score_as_a_few_do(family):
    d = family(0.7, logits=torch.randn(400, 4, dtype=torch.float64) + t(0, 0, -INF, 0), validate_args=False)
    draws = d.sample((2,))
    assert draws.is_contiguous()
    assert d.log_prob(draws).isfinite().all()
    assert_close(d.log_prob(draws)[:, :3], d[:3].log_prob(draws[:, :3]))
