"""The KL of a Normal or a LogNormal against priors, where the two differ vastly in place or in width."""

import mpmath as mp
import pytest
import torch

import tensordist as td

# The log density of x, or for a prior on scales that of log(x).
PRIORS = [
    (td.Normal, td.StudentT(3.0), lambda x: mp.log(2 / (mp.pi * mp.sqrt(3))) - 2 * mp.log1p(x * x / 3)),
    (td.Normal, td.Cauchy(0.0, 1.0), lambda x: -mp.log(mp.pi * (1 + x * x))),
    (td.Normal, td.Logistic(0.0, 1.0), lambda x: -2 * mp.log(2 * mp.cosh(x / 2))),
    (td.LogNormal, td.HalfCauchy(2.0), lambda u: u + mp.log(4 / (mp.pi * (4 + mp.exp(2 * u))))),
    (td.LogNormal, td.HalfNormal(2.0), lambda u: u + mp.log(2 / mp.sqrt(8 * mp.pi)) - mp.exp(2 * u) / 8),
    (td.LogNormal, td.Gamma(3.0, 2.0), lambda u: mp.log(4) + 3 * u - 2 * mp.exp(u)),
    (td.LogNormal, td.InverseGamma(3.0, 2.0), lambda u: mp.log(4) - 3 * u - 2 * mp.exp(-u)),
]


@pytest.mark.parametrize(
    ("family", "prior", "log_density"), PRIORS, ids=[type(x[1]).__name__ for x in PRIORS]
)
def test_against_mpmath(family, prior, log_density):
    far = [(300, 1), (2, 1e4)] if family is td.Normal else [(30, 1), (-30, 2)]
    for loc, scale in [(0, 2**-20), *far]:
        bends = [z for z in ((x - loc) / scale for x in (-100, -1, 0, 1, 100)) if abs(z) < 14]
        cuts = sorted({-14, -4, 0, 4, 14, *bends})
        mean = mp.quad(lambda z, loc=loc, scale=scale: mp.npdf(z) * log_density(loc + scale * z), cuts)
        want = float(-mean - mp.log(2 * mp.pi * mp.e * scale**2) / 2)
        for dtype, tolerance in ((torch.float32, 1e-6), (torch.float64, 1e-10)):
            given = torch.tensor([loc, scale], dtype=dtype, requires_grad=True)
            got = td.kl_divergence(family(*given), prior.to(dtype))
            assert got.dtype == dtype and got.item() == pytest.approx(want, rel=tolerance)
            assert torch.autograd.grad(got, given)[0].isfinite().all()
