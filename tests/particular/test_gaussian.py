"""What is particular to the Normal, the families made from it, and the von Mises."""

import math

import mpmath as mp
import numpy as np
import pytest
import torch
from scipy import stats
from torch.testing import assert_close

import tensordist as td

FLOATS = [torch.float32, torch.float64]
ALL_FLOATS = [torch.float16, torch.bfloat16, *FLOATS]


def learned(*numbers, dtype=torch.float32):
    return [torch.tensor(number, dtype=dtype, requires_grad=True) for number in map(float, numbers)]


def seeded():
    return torch.Generator().manual_seed(0)


@pytest.mark.parametrize("family", [td.TanhNormal, td.TruncatedNormal, td.ClampedNormal])
@pytest.mark.parametrize("low", [1.0, 2.0])
def test_bounds_out_of_order_are_named(family, low):
    with pytest.raises(ValueError, match=r"low < high.*index \(1,\)"):
        family(0.0, 1.0, torch.tensor([0.0, low]), 1.0)


def test_tanh_normal_needs_finite_bounds():
    with pytest.raises(ValueError, match="high < inf"):
        td.TanhNormal(0.0, 1.0, high=math.inf)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("scale", [1e-30, 0.3, 1.0, 1e30])
def test_normal_kl_of_nearly_equal_scales(scale, dtype):
    steps = torch.logspace(-6.5, -1, 30, dtype=dtype)
    p = td.Normal(0.0, scale * (1 + torch.cat([steps, -steps])))
    q = td.Normal(0.0, p.scale.new_tensor(scale))
    with mp.workdps(40):
        ratios = [mp.mpf(own) / q.scale.item() for own in p.scale.tolist()]
        want = torch.tensor([float((r * r - 1) / 2 - mp.log(r)) for r in ratios], dtype=torch.float64)
    # Float32 is rounded once. In float64, this is what moving a scale by four units in its last place does.
    bound = torch.finfo(dtype).eps * (want if dtype == torch.float32 else 8 * want.sqrt())
    assert ((td.kl_divergence(p, q) - want).abs() < bound).all()


def test_normal_kl_of_huge_ratios():
    narrow, wide = learned(1e-30, 1e20)
    divergence = td.kl_divergence(td.Normal(0.0, narrow), td.Normal(0.0, wide))
    assert divergence.item() == pytest.approx(50 * math.log(10) - 0.5)
    assert_close(torch.autograd.grad(divergence, [narrow, wide]), (-1 / narrow, 1 / wide), rtol=1e-5, atol=0)
    assert td.kl_divergence(td.Normal(0.0, wide), td.Normal(0.0, narrow)) == math.inf


def test_tanh_normal_in_saturation():
    (loc,) = learned(10)
    _, scores = td.TanhNormal(loc, 1.0).rsample_and_log_prob((100_000,), seeded())
    entropy = -scores.mean()
    assert entropy.item() == pytest.approx(-17.1947671, abs=0.03)
    assert torch.autograd.grad(entropy, loc)[0].item() == pytest.approx(-2, abs=1e-4)
    assert td.TanhNormal(7.0, 1.0).log_prob(1 - 2**-20).item() == pytest.approx(12.2122038)


@pytest.mark.parametrize("family", [td.TanhNormal, td.ClampedNormal])
def test_a_spread_that_underflows_has_a_zero_gradient(family):
    parameters = learned(40, 0.25)
    assert torch.autograd.grad(family(*parameters).stddev, parameters) == (0, 0)


@pytest.mark.parametrize("bounds", [(-1, 1), (-2, 3)])
def test_the_cdf_of_a_narrow_tanh_normal_in_saturation(bounds):
    d = td.TanhNormal(5.6, 1e-3, *bounds) if bounds != (-1, 1) else td.TanhNormal(5.6, 1e-3)
    values = d.icdf(torch.tensor([1e-6, 0.1, 0.5, 0.9]))
    u = 0.5 * ((values.double() - bounds[0]) / (bounds[1] - values.double())).log()
    want = stats.norm(d.loc.item(), d.scale.item()).cdf(u)
    np.testing.assert_allclose(d.cdf(values), want, rtol=1e-5)


def test_tanh_normal_mode_is_not_the_squashed_loc():
    d = td.TanhNormal(0.5, 1.0)
    assert d.mode.item() == pytest.approx(0.985839759)
    assert d.median.item() == d.deterministic_sample.item() == pytest.approx(math.tanh(0.5))


@pytest.mark.parametrize("dtype", ALL_FLOATS)
@pytest.mark.parametrize("bounds", [(), (-2.0, 3.0), (0.0, 1.0)])
def test_tanh_normal_at_its_bounds(bounds, dtype):
    loc = torch.tensor([-500.0, 500.0], dtype=dtype, requires_grad=True)
    d = td.TanhNormal(loc, 8.0, *bounds)
    ends = torch.stack([d.low[0], d.high[0]])
    draws, scores = d.sample_and_log_prob((50,))
    for inside in (draws, d.rsample(), d.rsample_and_log_prob()[0], d.deterministic_sample, d.mode):
        assert ((inside > d.low) & (inside < d.high)).all()
    assert torch.equal(scores, d.log_prob(draws))
    assert torch.equal(d.log_prob(ends), d.log_prob(ends.nextafter(ends.flip(0))))
    assert (
        torch.autograd.grad(d.log_prob(ends).sum() + d.log_prob(d.rsample()).sum(), loc)[0].isfinite().all()
    )


def test_a_saturated_draw_moves_with_its_bound():
    low, high = learned(-2, 3)
    td.TanhNormal(50.0, 1.0, low, high).rsample().backward()
    assert (low.grad.item(), high.grad.item()) == pytest.approx((0, 1))


def test_default_bounds_stack_with_stored_ones():
    plain, stretched = td.TanhNormal(0.5, 1.0), td.TanhNormal(0.5, 1.0, 0.0, 4.0)
    both = torch.stack([plain, stretched])
    assert_close(both.log_prob(0.3), torch.stack([plain.log_prob(0.3), stretched.log_prob(0.3)]))


@pytest.mark.parametrize("validate", [True, False])
def test_tanh_normal_kl_by_bounds(validate):
    p = td.TanhNormal(0.0, 1.0, 0.0, 2.0, validate_args=validate)
    assert td.kl_divergence(p, td.TanhNormal(1.0, 1.0, 0.0, 2.0)).item() == pytest.approx(0.5)
    assert td.kl_divergence(p, td.TanhNormal(1.0, 1.0, 0.0, 1.9)) == math.inf


@pytest.mark.parametrize(
    ("loc", "scale", "low", "high"),
    [(0.5, 2**-10, -2, 2), (1, 3, -1, 1 + 2**-20), (-4, 30, -1.5, 1.125), (9, 1, -1 - 2**-12, 1 + 2**-22)],
)
def test_tanh_normal_kl_against_a_wider_interval(loc, scale, low, high):
    def log_ratio(u):
        below, above = -1 - low + 2 / (1 + mp.exp(-2 * u)), high - 1 + 2 / (1 + mp.exp(2 * u))
        q = mp.npdf(mp.log(below / above) / 2, 0.25, 0.75) * (high - low) / (2 * below * above)
        return mp.log(mp.npdf(u, loc, scale) * mp.cosh(u) ** 2 / q)

    cuts = {loc + scale * z for z in (-9, -3, 0, 3, 9)} | {
        u for u in range(-12, 13, 4) if abs(u - loc) < 9 * scale
    }
    want = mp.quad(lambda u: mp.npdf(u, loc, scale) * log_ratio(u), sorted(cuts), method="gauss-legendre")
    p, q = td.TanhNormal(loc, scale), td.TanhNormal(0.25, 0.75, low, high)
    assert td.kl_divergence(p, q).item() == pytest.approx(want, rel=1e-4)
    assert td.kl_divergence(p.double(), q.double()).item() == pytest.approx(want, rel=1e-9)


def test_truncation_far_from_loc():
    d = td.TruncatedNormal(3.0, 0.25, -1.0, 1.0)
    got = [d.log_prob(0.875).item(), d.mean.item(), d.variance.item()]
    assert got == pytest.approx([-0.644207012, 0.969657972, 8.95305215e-4], rel=1e-5)
    assert d.sample((10_000,), seeded()).var().item() == pytest.approx(8.95305215e-4, rel=0.1)


@pytest.mark.parametrize("family", [td.TruncatedNormal, td.ClampedNormal])
@pytest.mark.parametrize("bounds", [(0, math.inf), (-math.inf, 2), (-math.inf, math.inf)])
def test_infinite_bounds_have_finite_gradients(family, bounds):
    parameters = learned(0.5, 1.5, *bounds)
    d, points = family(*parameters, validate_args=False), torch.tensor([-math.inf, -1, 1, 3, math.inf])
    results = [d.log_prob(points), d.cdf(points), d.log_survival(points), d.icdf(torch.tensor([0, 0.3, 1]))]
    results += [*d.rsample_and_log_prob((9,)), d.mean, d.stddev, d.mode, d.entropy()]
    results.append(td.kl_divergence(d, family(0.0, 1.0, *bounds)))
    for result in results:
        assert not result.isnan().any()
        total = 2 * result[result.isfinite()].sum()
        gradients = torch.autograd.grad(total, parameters, materialize_grads=True, retain_graph=True)
        assert torch.stack(gradients).isfinite().all()


def test_the_half_line_has_a_flat_score_in_scale_at_one_deviation():
    (scale,) = learned(1)
    td.TruncatedNormal(0.0, scale, 0.0, math.inf).log_prob(1.0).backward()
    assert scale.grad.item() == pytest.approx(0, abs=1e-6)


def test_a_large_batch_is_integrated_in_pieces():
    loc = torch.linspace(-3, 3, 5000, requires_grad=True)
    whole, part = (td.TruncatedNormal(rows, 0.5, -1.0, 1.0).entropy() for rows in (loc, loc[::100]))
    assert_close(whole[::100], part)
    assert_close(torch.autograd.grad(whole[::100].sum(), loc), torch.autograd.grad(part.sum(), loc))


@pytest.mark.parametrize("dtype", ALL_FLOATS)
@pytest.mark.parametrize("family", [td.LogNormal, td.SymLog])
def test_draws_that_would_overflow(family, dtype):
    (loc,) = learned(0, dtype=dtype)
    d = family(loc, 500.0)
    draws = d.rsample((500,), seeded())
    assert d.log_prob(draws).isfinite().all()
    assert not torch.autograd.grad(draws.clamp(-1, 1).sum(), loc)[0].isnan()


@pytest.mark.parametrize(
    "d", [td.LogNormal(torch.zeros(2), 2.0), td.HalfNormal(torch.ones(2))], ids=["log", "half"]
)
def test_base_dist_and_transforms_are_torchs(d):
    twin = d.to_torch()
    assert d.transforms == twin.transforms
    assert_close(d.base_dist.log_prob(torch.tensor(0.5)), twin.base_dist.log_prob(torch.tensor(0.5)))


def test_sym_log_at_the_origin():
    (loc,) = learned(0)
    d = td.SymLog(loc)
    assert d.mean == d.mode == d.deterministic_sample == 0
    assert torch.autograd.grad(d.deterministic_sample, loc)[0] == 1


def test_clamped_normal_is_a_clamp_with_a_straight_through_gradient():
    loc, scale = learned(0.8, 1)
    d = td.ClampedNormal(loc, scale)
    draws, unclamped = d.rsample((200,), seeded()), d.base_dist.rsample((200,), seeded())
    assert torch.equal(draws, unclamped.clamp(-1, 1))
    assert_close(*(torch.autograd.grad(x.sum(), [loc, scale]) for x in (draws, unclamped)))
    assert td.ClampedNormal(3.0, 1.0).deterministic_sample == 1


def test_clamped_normal_cdf_jumps_at_the_bounds():
    d, normal = td.ClampedNormal(0.5, 1.0), stats.norm(0.5)
    points, want = (
        torch.tensor([-1.01, -1, 0.2, 1]),
        torch.tensor([0, normal.cdf(-1), normal.cdf(0.2), 1]).float(),
    )
    for got in (
        d.cdf(points),
        d.log_cdf(points).exp(),
        1 - d.survival(points),
        -d.log_survival(points).expm1(),
    ):
        assert_close(got, want)
    assert_close(d.icdf(torch.tensor([0, 0.05, 0.5, 0.7, 1])), torch.tensor([-1, -1, 0.5, 1, 1]))


def test_clamped_normal_gradients():
    def results(loc, scale, low, high):
        d, other = td.ClampedNormal(loc, scale, low, high), td.ClampedNormal(0.2, 0.6, low, high)
        both_ways = td.kl_divergence(d, other), td.kl_divergence(other, d)
        return d.mean, d.stddev, d.entropy(), d.log_prob(high), d.cdf(0.1), d.icdf(0.99), *both_ways

    assert torch.autograd.gradcheck(results, learned(0.7, 0.9, -1, 1.5, dtype=torch.float64))


def test_estimated_kl_of_clamped_normals_has_the_true_gradient():
    (loc,) = learned(0.9)
    p, q = td.ClampedNormal(loc, 0.7), td.ClampedNormal(0.0, 0.5)
    results = td.estimate_kl(p, q, 100_000, seeded()), td.kl_divergence(p, q)
    assert_close(*results, rtol=0.02, atol=0)
    assert_close(*(torch.autograd.grad(result, loc) for result in results), rtol=0.03, atol=0)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("concentration", [1e-8, 0.5, 4.0, 300.0, 1e8])
def test_von_mises_sampler_fits(concentration, dtype):
    d = td.VonMises(torch.tensor(3.0 if concentration < 1e3 else 0.0, dtype=dtype), concentration)
    draws = d.sample((20_000,), seeded())
    assert draws.abs().max() <= math.pi
    assert stats.kstest(d.cdf(draws) % 1, "uniform").pvalue > 1e-4


@pytest.mark.parametrize("concentration", [0.01, 2.0, 40.0])
def test_von_mises_counts_turns_as_scipy_does(concentration):
    d = td.VonMises(torch.tensor(2.0, dtype=torch.float64), concentration)
    reference, angles, levels = stats.vonmises(concentration, 2.0), np.linspace(-12, 12, 25), [0.01, 0.4, 0.9]
    np.testing.assert_allclose(d.cdf(torch.tensor(angles)), reference.cdf(angles), atol=1e-11)
    np.testing.assert_allclose(d.survival(torch.tensor(angles)), reference.sf(angles), atol=1e-11)
    np.testing.assert_allclose(d.icdf(levels), reference.ppf(levels), atol=1e-9)
    np.testing.assert_allclose(d.entropy(), reference.entropy())
    assert d.icdf([0.0, 1.0]).tolist() == [2 - math.pi, 2 + math.pi]
    assert_close(d.variance, d.to_torch().variance, rtol=1e-4, atol=0)


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-4), (torch.float64, 1e-9)])
def test_von_mises_quantiles_converge_everywhere(dtype, tolerance):
    concentration = torch.cat([torch.logspace(-8, 8, 33), torch.linspace(0.3, 42, 40)])
    levels = torch.cat([torch.logspace(-36, -1, 36), torch.linspace(0.15, 0.49, 6)])[:, None]
    d = td.VonMises(0.0, concentration)
    angles, step = d.to(dtype).icdf(levels.to(dtype)).double(), 8 * torch.finfo(dtype).eps
    before, after = (d.double().cdf(angles * (1 + side * step)) / levels for side in (1, -1))
    assert (before < 1 + tolerance).all()
    assert (after > 1 - tolerance).all()


@pytest.mark.parametrize("concentration", [1e-8, 11.0, 1e4, 1e8])
def test_von_mises_score_has_its_gradient_at_any_concentration(concentration):
    (parameter,) = learned(concentration)
    td.VonMises(0.0, parameter).log_prob(0.0).backward()
    with mp.workdps(30):
        want = float(1 - mp.besseli(1, concentration) / mp.besseli(0, concentration))
    assert parameter.grad.item() == pytest.approx(want, rel=1e-4, abs=0)


def test_von_mises_quantiles_have_second_derivatives():
    level = torch.tensor([1e-3, 0.25, 0.5, 0.9], dtype=torch.float64, requires_grad=True)
    concentration = torch.tensor([0.3, 2, 5, 200], dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradgradcheck(lambda p, k: td.VonMises(0.0, k).icdf(p), (level, concentration))


def test_an_infinite_truncated_kl_sends_no_nan_through_a_mask():
    p, q = learned(0.343, 0.205, 0.86, 2.176), learned(1.989, 0.088, -0.81, -0.239)
    divergence = td.kl_divergence(td.TruncatedNormal(*p), td.TruncatedNormal(*q))
    assert divergence == math.inf
    assert torch.stack(torch.autograd.grad(divergence.clamp(max=1), p + q)).tolist() == [0] * 8
