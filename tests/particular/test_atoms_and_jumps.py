"""Transforms of masses, estimated KLs across jumps in a density, and wrappers of angles."""

import itertools
import math

import pytest
import torch
from scipy import integrate, special, stats

import tensordist as td

TD = td.TransformedDistribution
NORMAL, POINTS = stats.norm(), [0.3, -1.1, 0.3, 2.7]


def mix(*parts, first=0.5):
    return td.Mixture(td.Categorical(probs=torch.tensor([first, 1 - first])), list(parts))


# A base, its masses, and the density of the rest with the ends of that.
NONE = (lambda x: 0.0, 0, 0)
BASES = {
    "hurdle": (
        lambda: td.Hurdle(td.Gamma(2.0, 1.0), probs=0.3),
        {0: 0.3},
        (lambda x: 0.7 * x * math.exp(-x), 0, 50),
    ),
    "censored": (lambda: td.Censored(td.Normal(0.0, 1.0), high=1.0), {1: NORMAL.sf(1)}, (NORMAL.pdf, -12, 1)),
    "clamped": (
        lambda: td.ClampedNormal(0.0, 1.0),
        {-1: NORMAL.sf(1), 1: NORMAL.sf(1)},
        (NORMAL.pdf, -1, 1),
    ),
    "spike": (
        lambda: mix(td.Delta(0.3), td.Normal(0.0, 1.0)),
        {0.3: 0.5},
        (lambda x: NORMAL.pdf(x) / 2, -12, 12),
    ),
    "counts and reals": (
        lambda: mix(td.Bernoulli(probs=0.2), td.Normal(0.0, 1.0)),
        {0: 0.4, 1: 0.1},
        (lambda x: NORMAL.pdf(x) / 2, -12, 12),
    ),
    "delta": (lambda: td.Delta(0.3), {0.3: 1}, NONE),
    "deltas": (
        lambda: td.MixtureSameFamily(td.Categorical(torch.ones(4) / 4), td.Delta(torch.tensor(POINTS))),
        {0.3: 0.5, -1.1: 0.25, 2.7: 0.25},
        NONE,
    ),
    "empirical": (lambda: td.Empirical(torch.tensor(POINTS)), {0.3: 0.5, -1.1: 0.25, 2.7: 0.25}, NONE),
    "nested counts": (
        lambda: TD(td.Bernoulli(probs=0.2, validate_args=False), td.AffineTransform(0.3, 0.7)),
        {0.3: 0.8, 1: 0.2},
        NONE,
    ),
    "nested atoms": (
        lambda: TD(td.Censored(td.Normal(0.0, 1.0), 0.0), td.AffineTransform(0.3, 1.0)),
        {0.3: 0.5},
        (lambda x: NORMAL.pdf(x - 0.3), 0.3, 12),
    ),
}
# A transform, and its slope.
MAPS = {
    "rising": (td.AffineTransform(0.0, 25.4), lambda x: 25.4),
    "falling": (td.AffineTransform(1.7, -0.3), lambda x: -0.3),
    "exp": (td.ExpTransform(), math.exp),
}


def near(expected):
    return pytest.approx(expected, rel=1e-4, abs=1e-6)


@pytest.mark.parametrize("how", MAPS)
@pytest.mark.parametrize("name", BASES)
def test_masses_move_unchanged_and_densities_stretch(name, how):
    (base, masses, (density, low, high)), (transform, slope) = BASES[name], MAPS[how]
    d = TD(base(), transform)
    for x in [*masses, 0.45]:
        y = transform(torch.tensor(float(x)))
        own = masses.get(x, density(x) / abs(slope(x)))
        ends = (low, min(x, high)) if slope(x) > 0 else (max(x, low), high)
        cdf = integrate.quad(density, *ends)[0] + sum(m for a, m in masses.items() if (x - a) * slope(x) >= 0)
        assert d.log_prob(y).exp().item() == near(own)
        assert (d.cdf(y).item(), d.survival(y).item()) == near((cdf, 1 - cdf))
        assert d.log_prob_between(-math.inf, y).exp().item() == near(cdf)
        if (left := 1 - cdf + masses.get(x, 0)) > 1e-9:
            assert d.log_hazard(y).exp().item() == near(own / left)
        if x in masses:
            assert d.log_prob(d.icdf(cdf - own / 2)).exp().item() == near(own)
            assert d.log_prob(d.isf(1 - cdf + own / 2)).exp().item() == near(own)
    assert d.log_prob(d.sample((200,), torch.Generator().manual_seed(0))).isfinite().all()


@pytest.mark.parametrize("how", ["rising", "falling"])
@pytest.mark.parametrize("name", ["hurdle", "censored", "delta", "empirical", "nested atoms"])
def test_only_the_density_adds_the_scale_to_the_entropy(name, how):
    (base, masses, (density, low, high)), (transform, slope) = BASES[name], MAPS[how]
    spread = integrate.quad(lambda x: density(x) * math.log(density(x) / abs(slope(x)) or 1), low, high)[0]
    expected = -spread - sum(m * math.log(m) for m in masses.values())
    assert TD(base(), transform).entropy().item() == near(expected)


def test_each_element_of_an_event_has_a_mass_or_a_density():
    base, scale = td.Censored(td.Normal(torch.zeros(2), 1.0), 0.0, event_dims=1), torch.tensor([10.0, 2.0])
    d = TD(base, td.AffineTransform(1.0, scale, event_dim=1))
    assert d.log_prob(torch.tensor([1.0, 3.0])).exp().item() == near(0.5 * NORMAL.pdf(1) / 2)
    assert d.entropy().item() == near(base.entropy().item() + 0.5 * math.log(20))
    samples, log_probs = d.rsample_and_log_prob((20,), torch.Generator().manual_seed(0))
    torch.testing.assert_close(log_probs, d.log_prob(samples))
    with pytest.raises(NotImplementedError, match="elementwise"):
        TD(base, td.StickBreakingTransform()).log_prob(torch.ones(3) / 3)


def test_an_atom_on_the_end_of_a_codomain_stays_there():
    d = TD(BASES["hurdle"][0](), td.PowerTransform(torch.tensor(0.5)))
    assert (d.log_prob(0.0).exp().item(), d.cdf(0.0).item()) == near((0.3, 0.3))
    assert (d.sample((100,), torch.Generator().manual_seed(0)) == 0).any()


def test_the_estimated_kl_of_transformed_atoms():
    p = TD(td.Hurdle(td.Exponential(1.0), probs=0.3), td.AffineTransform(0.0, 2.0))
    q = td.Hurdle(td.Exponential(0.5), probs=0.6)
    estimate = td.estimate_kl(p, q, 20_000, torch.Generator().manual_seed(0))
    assert estimate.item() == pytest.approx(stats.entropy([0.3, 0.7], [0.6, 0.4]), abs=0.02)


def uniforms(a):
    high = torch.stack([a, torch.full_like(a, 2)])
    return td.MixtureSameFamily(td.Categorical(torch.ones(2) / 2), td.Uniform(0.0, high))


def hurdle(base):
    return td.Hurdle(base, probs=0.3)


# The two sides as functions of a parameter, its value, and the ends of the pieces of the density.
JUMPS = {
    "folded": (lambda a: (td.Folded(td.Uniform(-a, 1.0)), td.Folded(td.Uniform(-2.0, 3.0))), 0.3, [0, 1]),
    "pareto": (lambda a: (hurdle(td.Pareto(a, 3.0)), hurdle(td.Pareto(0.5, 3.0))), 1.0, [math.inf]),
    "uniform": (lambda a: (hurdle(td.Uniform(0.0, a)), hurdle(td.Uniform(0.0, 2.0))), 1.0, [0]),
    "scaled": (
        lambda a: (hurdle(TD(td.Uniform(0.0, 1.0), td.AffineTransform(0.0, a))), hurdle(td.Exponential(2.0))),
        1.0,
        [0],
    ),
    "mixture": (lambda a: (mix(td.Uniform(0.0, a), td.Uniform(0.0, 2.0)), td.Uniform(0.0, 2.0)), 1.0, [0, 2]),
    "same family": (lambda a: (uniforms(a), td.Uniform(0.0, 2.0)), 1.0, [0, 2]),
    "tails": (
        lambda a: (mix(td.Pareto(a, 3.0), td.Exponential(1.0)), td.Exponential(1.0)),
        1.0,
        [0, math.inf],
    ),
    "in the second": (lambda a: (td.Uniform(0.0, 1.5), uniforms(a)), 1.0, [0, 1.5]),
    "crossed": (lambda a: (td.Uniform(0.0, a), uniforms(torch.ones_like(a))), 1.5, [0, 1]),
}


@pytest.mark.parametrize("name", JUMPS)
def test_the_gradient_of_an_estimated_kl_follows_the_jumps(name):
    build, at, cuts = JUMPS[name]
    nodes, weights = map(torch.tensor, special.roots_legendre(100))

    def kl(a):
        p, q = (d.double() for d in build(torch.tensor(a, dtype=torch.float64)))
        ends, total = sorted([*cuts, a]), 0
        for low, high in itertools.pairwise(ends):
            u = (nodes + 1) / 2
            x, length = (low / u, low / u**2) if high == math.inf else (low + (high - low) * u, high - low)
            total += (weights / 2 * length * p.log_prob(x).exp() * (p.log_prob(x) - q.log_prob(x))).sum()
        return total.item()

    a = torch.tensor(at, requires_grad=True)
    td.estimate_kl(*build(a), 100_000, torch.Generator().manual_seed(0)).backward()
    assert a.grad.item() == pytest.approx((kl(at + 1e-4) - kl(at - 1e-4)) / 2e-4, rel=0.02, abs=0.01)


def test_the_jumps_of_each_element_of_an_event():
    high = torch.tensor([1.0, 0.5], requires_grad=True)
    p, q = (hurdle(td.Uniform(0.0, x)).to_event(1) for x in (high, torch.full((2,), 2.0)))
    td.estimate_kl(p, q, 100_000, torch.Generator().manual_seed(0)).backward()
    assert high.grad.tolist() == pytest.approx([-0.7, -1.4], rel=0.02)


def test_counts_stay_in_place_beside_a_moving_jump():
    high = torch.tensor(2.0, requires_grad=True)
    p, q = mix(td.Poisson(1.0), td.Uniform(0.0, high)), mix(td.Poisson(9.0), td.Uniform(0.0, 4.0))
    td.estimate_kl(p, q, 100_000, torch.Generator().manual_seed(0)).backward()
    assert high.grad.item() == pytest.approx(-0.25, abs=0.02)


def test_a_jump_that_cannot_be_followed_is_refused():
    def pick(high):
        return td.OneOf(
            td.Categorical(torch.ones(2) / 2), {"a": td.Uniform(0.0, high), "b": td.Normal(0.0, 1.0)}
        )

    p, q = pick(torch.tensor(1.0, requires_grad=True)), pick(2.0)
    with pytest.raises(NotImplementedError, match="no unbiased gradient"):
        td.estimate_kl(p, q, 10)
    with torch.no_grad():
        assert td.estimate_kl(p, q, 10).isfinite()


@pytest.mark.parametrize("wrap", [td.Truncated, td.Censored, td.Discretized, td.Folded, hurdle])
def test_the_wrappers_of_a_line_refuse_angles(wrap):
    angle = td.VonMises(2.0, 1.0)
    for base in (angle, torch.distributions.VonMises(2.0, 1.0), mix(angle, angle)):
        with pytest.raises(TypeError, match="angles"):
            wrap(base)
