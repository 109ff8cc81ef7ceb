"""The kernels alone, with no help from torch, against mpmath and SciPy, on each instruction set."""

import functools
import itertools

import pytest
import torch
from scipy import stats

import tensordist as td
from tests.special.continued_fractions import mp
from tests.special.test_incomplete import FAMILIES, MASSES, SHAPES, double, table


@pytest.mark.parametrize("upper", [False, True])
@pytest.mark.parametrize("family", FAMILIES)
def test_log_tails(family, upper, calls, instructions):
    points, exact = zip(*table(family), strict=True)
    got, want = (
        FAMILIES[family][2][upper](*double(points).T),
        double([float(tails[upper]) for tails in exact]),
    )
    assert calls == [f"log_{family}_tail"]
    assert ((got - want).abs() <= 1e-11 * want.abs().minimum((want.abs() / 10).clamp(min=1)) + 1e-300).all()


def test_every_search_for_a_quantile_converges(calls, instructions):
    for inverse in (td.special.gammaincinv, td.special.gammainccinv):
        inverse(*torch.cartesian_prod(SHAPES, MASSES).T)
    td.special.betaincinv(*torch.cartesian_prod(SHAPES, SHAPES, MASSES).T)
    assert calls == ["gamma_quantile_log_ratio"] * 2 + ["beta_quantile_logit"]


SQUASHED = list(itertools.product([0.0, 0.7, -6.0, 30.0], [1e-3, 0.6, 1.0, 1.01, 3.0, 200.0]))


@functools.cache
def squashed_entropies():
    def entropy(loc, scale):
        bends = [u for u in (-9, 0, 9) if abs(u - loc) < 12 * scale]
        cuts = sorted({*bends, *(loc + scale * z for z in (-12, -4, 0, 4, 12))})
        mean = mp.quad(lambda u: mp.npdf(u, loc, scale) * mp.log(mp.cosh(u)), cuts)
        return float(mp.log(2 * mp.pi * mp.e * scale**2) / 2 - 2 * mean)

    with mp.workdps(18):
        return double([entropy(*point) for point in SQUASHED])


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 2e-6), (torch.float64, 1e-12)])
def test_tanh_normal_entropy(dtype, tolerance, calls, instructions):
    got = td.TanhNormal(*double(SQUASHED).to(dtype).T, validate_args=False).entropy()
    assert calls == ["tanh_normal_entropy"]
    torch.testing.assert_close(got.double(), squashed_entropies(), rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize("name", ["Poisson", "Binomial", "NegativeBinomial"])
def test_counts_against_scipy(name, calls, instructions):
    size, probs = (
        (10 ** (3 * torch.rand(60, dtype=torch.float64))).round(),
        0.02 + 0.7 * torch.rand(60).double(),
    )
    arguments, theirs = {
        "Poisson": ((size * probs,), stats.poisson(size * probs)),
        "Binomial": ((size, probs), stats.binom(size.long(), probs)),
        "NegativeBinomial": ((size / 3, probs), stats.nbinom(size / 3, 1 - probs)),
    }[name]
    d, levels = (
        getattr(td, name)(*arguments, validate_args=False),
        double([1e-12, 0.01, 0.4, 0.93, 1 - 1e-9])[:, None],
    )
    counts = d.icdf(levels)
    assert counts.tolist() == theirs.ppf(levels).tolist()
    for ours, want in ((d.log_prob, theirs.logpmf), (d.cdf, theirs.cdf), (d.survival, theirs.sf)):
        torch.testing.assert_close(ours(counts), torch.from_numpy(want(counts)), rtol=1e-10, atol=0)
    masses = torch.from_numpy(theirs.pmf(torch.arange(3000)[:, None]))
    torch.testing.assert_close(d.entropy(), torch.special.entr(masses).sum(0), rtol=1e-10, atol=0)
    assert len(calls) == 5
