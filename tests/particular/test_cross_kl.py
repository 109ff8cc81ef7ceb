import inspect
import itertools
import math

import mpmath as mp
import pytest
import torch
from torch.distributions import ExponentialFamily, TransformedDistribution
from torch.distributions.kl import _KL_REGISTRY

import tensordist as td


def torch_pairs():
    """The pairs of torch's own families that one of its rules covers, directly or by inheritance."""
    exported = [getattr(torch.distributions, name) for name in torch.distributions.__all__]
    families = [kind for kind in exported if inspect.isclass(kind) and issubclass(kind, td.Distribution)]
    # These two rules match many pairs of classes, and then refuse all whose two sides differ in kind.
    same_kind_only = (ExponentialFamily, TransformedDistribution)
    # Pyro and TorchRL add rules to the same table.
    own = [pair for pair, rule in _KL_REGISTRY.items() if rule.__module__.startswith("torch.")]
    for p, q in itertools.product(set(families) - {ExponentialFamily}, repeat=2):
        rules = [(a, b) for a, b in own if issubclass(p, a) and issubclass(q, b)]
        if any(p is q or a not in same_kind_only for a, _ in rules):
            yield p.__name__, q.__name__


def test_every_pair_that_torch_has():
    pairs = sorted(torch_pairs())
    assert {("Chi2", "Normal"), ("Uniform", "Chi2"), ("LogNormal", "LogNormal")} <= set(pairs)
    missing = {(p, q) for p, q in pairs if not td.has_kl(getattr(td, p), getattr(td, q))}
    assert missing <= {("Independent",) * 2, ("RelaxedOneHotCategorical",) * 2}

    # torch's rules for these two hand the question on to what they wrap, so instances decide.
    independent = td.Independent(td.Normal(torch.zeros(2), 1.0), 1)
    assert td.has_kl(independent, independent)
    relaxed = torch.distributions.RelaxedOneHotCategorical(torch.tensor(1.0), torch.ones(2))
    with pytest.raises(NotImplementedError):
        torch.distributions.kl_divergence(relaxed, relaxed)


def gamma_log_density(x, a, rate):
    return a * mp.log(rate) + (a - 1) * mp.log(x) - rate * x - mp.loggamma(a)


def beta_log_density(x, a, b):
    return (a - 1) * mp.log(x) + (b - 1) * mp.log1p(-x) - mp.log(mp.beta(a, b))


def gumbel_log_density(x, loc, scale):
    return (loc - x) / scale - mp.exp((loc - x) / scale) - mp.log(scale)


def pareto_log_density(x, scale, alpha):
    return mp.log(alpha / x) + alpha * mp.log(scale / x)


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-4), (torch.float64, 1e-9)])
@pytest.mark.parametrize(
    ("ends", "family", "log_density", "params"),
    [
        ((1 - 2**-13, 1 + 2**-13), td.Gamma, gamma_log_density, (2.0**26, 2.0**26)),
        ((0, 2**-60), td.Gamma, gamma_log_density, (0.5, 1)),
        ((0.25 - 2**-13, 0.25 + 2**-13), td.Beta, beta_log_density, (2.0**24, 3 * 2.0**24)),
        ((0, 1), td.Beta, beta_log_density, (2**-10, 2**10)),
        ((3, 3 + 2**-20), td.Pareto, pareto_log_density, (3, 2.0**22)),
        ((0, 2**-30), td.Gumbel, gumbel_log_density, (0, 2.0**20)),
        ((-1, 200), td.Gumbel, gumbel_log_density, (0, 0.5)),
    ],
)
def test_uniform_against_extreme_parameters(ends, family, log_density, params, dtype, tolerance):
    with mp.workdps(30):
        width = mp.mpf(ends[1]) - ends[0]
        mean = mp.quad(
            lambda u: log_density(ends[0] + u * width, *map(mp.mpf, params)), [0, 0.01, 0.1, 0.5, 1]
        )
        want = float(-mp.log(width) - mean)
    p, q = td.Uniform(*torch.tensor(ends, dtype=dtype)), family(*torch.tensor(params, dtype=dtype))
    assert td.kl_divergence(p, q).item() == pytest.approx(want, rel=tolerance)


@pytest.mark.parametrize(
    ("family", "log_density"),
    [
        (td.Gumbel, gumbel_log_density),
        (td.Laplace, lambda x, loc, scale: -abs(x - loc) / scale - mp.log(2 * scale)),
    ],
)
def test_a_wide_normal(family, log_density):
    cuts = [-120, -80, -45, -20, 0, 20, 80]
    want = mp.quad(lambda x: mp.npdf(x, 4, 7) * (mp.log(mp.npdf(x, 4, 7)) - log_density(x, 0, 1)), cuts)
    divergence = td.kl_divergence(td.Normal(4.0, 7.0).double(), family(0.0, 1.0).double())
    assert divergence.item() == pytest.approx(float(want), rel=1e-9)


def test_a_gamma_of_large_concentration_is_nearly_normal():
    # The KL from the matching normal is skewness**2 / 12 to first order.
    divergence = td.kl_divergence(td.Gamma(1e6, 1.0), td.Normal(1e6, 1e3))
    assert divergence.item() == pytest.approx(1 / 3e6, rel=1e-4)


@pytest.mark.parametrize(
    ("q", "moments"), [(td.Exponential(1.0), 1), (td.Gamma(2.0, 1.0), 1), (td.Normal(0.0, 1.0), 2)], ids=str
)
def test_a_pareto_without_the_moments_is_infinitely_far(q, moments):
    alpha = torch.tensor([0.5, 1, 1.5, 2, 2.5], requires_grad=True)
    divergence = td.kl_divergence(td.Pareto(1.0, alpha), q)
    assert torch.equal(divergence == math.inf, alpha <= moments)
    divergence.sum().backward()
    assert alpha.grad.isfinite().all()


def test_compiles_in_one_graph():
    def divergence(rate):
        return td.kl_divergence(td.Exponential(rate), td.Gamma(2 * rate, rate))

    rate = torch.tensor([0.5, 3.0])
    torch.testing.assert_close(
        torch.compile(divergence, backend="eager", fullgraph=True)(rate), divergence(rate)
    )
