"""What is particular to Independent, Joint, MixtureSameFamily and TransformedDistribution."""

import copy
import math
import pickle

import numpy as np
import pytest
import torch
import torch.distributions as D
from scipy import stats
from torch.testing import assert_close
from torch.utils import _pytree

import tensordist as T
from tensordist import Independent, Joint, MixtureSameFamily, TransformedDistribution, has_kl, kl_divergence


def normal(*shape, lib=T):
    return lib.Normal(0.3 * torch.randn(shape).double(), 0.3 + 0.3 * torch.rand(shape).double())


def positive(*shape):
    return 0.5 + torch.rand(shape).double()


class Unknown(D.Distribution):
    """A Laplace that tensordist cannot recognise."""

    arg_constraints = {}  # noqa: RUF012
    support = D.constraints.real
    has_rsample = True

    def __init__(self, loc):
        self.inner = D.Laplace(loc, 1.0)
        super().__init__(loc.shape)

    def rsample(self, sample_shape=()):
        return self.inner.rsample(sample_shape)

    def log_prob(self, value):
        return self.inner.log_prob(value)


# Independent


def test_independent_has_torchs_attributes_and_forwards_the_rest():
    base = T.TanhNormal(torch.full((5, 2, 3), 10.0), 1.0)
    d = Independent(base, 2)
    assert d.base_dist is base and d.reinterpreted_batch_ndims == 2
    assert (d.batch_shape, d.event_shape, d.support.event_dim) == ((5,), (2, 3), 2)
    ours, theirs = (x.rsample_and_log_prob((4,), torch.Generator().manual_seed(1)) for x in (d, base))
    assert_close(ours, (theirs[0], theirs[1].sum((-1, -2))))
    assert_close(d.deterministic_sample, base.deterministic_sample)
    assert_close(d.log_cdf(0.5), base.log_cdf(0.5))


@pytest.mark.parametrize("kl", [kl_divergence, D.kl_divergence])
def test_every_spelling_of_a_diagonal_normal_has_one_kl(kl):
    p, q = normal(4, 2, 3), normal(4, 2, 3)
    expected = D.kl_divergence(p.to_torch(), q.to_torch()).sum((-1, -2))

    def spellings(d):
        nested = Independent(Independent(d, 1), 1)
        return [Independent(d, 2), nested, d.to_event(2), D.Independent(d.to_torch(), 2)]

    for left in spellings(p)[:3]:
        for right in spellings(q):
            assert_close(kl(left, right), expected)


def test_an_unknown_class_samples_and_scores_but_keeps_its_rows():
    loc = torch.randn(4, 3, requires_grad=True)
    d = Independent(Unknown(loc), 1)
    x = d.rsample((2,))
    assert x.requires_grad and isinstance(d.base_dist, Unknown)
    assert_close(d.log_prob(x), D.Laplace(loc, 1.0).log_prob(x).sum(-1))
    assert not d.detach().log_prob(x.detach()).requires_grad
    assert d.double().sample().dtype == torch.float64
    assert not has_kl(d, d)
    with pytest.raises(TypeError, match=r"Unknown.*TensorDistribution"):
        d[0]
    with pytest.raises(TypeError, match="generator"):
        d.sample(generator=torch.Generator())


def test_a_subclass_of_torchs_keeps_what_it_overrides():
    class Shy(D.Normal):
        mean = property(lambda self: self.loc + 1)

    d = Independent(Shy(torch.zeros(3), 1.0), 1)
    assert_close(d.mean, torch.ones(3))
    assert_close(kl_divergence(d, T.Normal(torch.ones(3), 1.0, event_dims=1)), torch.tensor(1.5))


# Joint


def policy(rows=(4,)):
    arm = {"grip": T.Bernoulli(logits=torch.randn(rows).double()), "turn": normal(*rows, lib=D)}
    kind = T.Categorical(logits=torch.randn(*rows, 5).double())
    return Joint({"move": normal(*rows, 3), "kind": kind, "arm": arm}, shape=rows)


LEAVES = ["move", "kind", ("arm", "grip"), ("arm", "turn")]


def test_joint_is_the_sum_of_its_parts():
    d, other = policy(), policy()
    x = d.sample((2,))
    assert isinstance(x, T.TensorDict) and x.shape == (2, 4) and x["move"].shape == (2, 4, 3)
    scores, entropies = d.log_prob_parts(x), d.entropy_parts()
    for key in LEAVES:
        assert_close(scores[key], d[key].to_torch().log_prob(x[key]))
        assert_close(entropies[key], d[key].to_torch().entropy())
        assert_close(d.deterministic_sample[key], d[key].deterministic_sample)
    assert_close(d.log_prob({**x.to_dict(), "extra": None}), sum(scores[key] for key in LEAVES))
    assert_close(d.entropy(), sum(entropies[key] for key in LEAVES))
    divergence = sum(D.kl_divergence(d[key].to_torch(), other[key].to_torch()) for key in LEAVES)
    assert_close(kl_divergence(d, other), divergence)
    assert_close(D.kl_divergence(d, other), divergence)
    assert_close(T.estimate_kl(d, other, 20_000), divergence, rtol=0.05, atol=0.05)
    assert_close(kl_divergence(d.to_event(1), other.to_event(1)), divergence.sum())
    assert_close(d.to_event(1).log_prob(x), d.log_prob(x).sum(-1))


def test_joint_rsample_keeps_the_gradients_that_there_are():
    loc = torch.zeros(3, requires_grad=True)
    d = Joint({"a": T.Normal(loc, 1.0), "b": T.Bernoulli(logits=loc)})
    x, scores = d.rsample_and_log_prob()
    assert not d.has_rsample and x["a"].requires_grad and not x["b"].requires_grad
    assert d.rsample()["a"].requires_grad
    assert_close(scores, d.log_prob(x))


def test_joint_estimate_has_the_gradient_of_the_exact_kl():
    loc = torch.tensor(0.5, requires_grad=True)
    p, q = (Joint({"a": T.Normal(x, 1.0), "b": T.Bernoulli(logits=2 * x)}) for x in (loc, torch.tensor(0.0)))
    exact = torch.autograd.grad(kl_divergence(p, q), loc, retain_graph=True)
    assert_close(torch.autograd.grad(T.estimate_kl(p, q, 50_000), loc), exact, rtol=0.03, atol=0)


def test_joint_broadcasts_and_enumerates():
    d = Joint({"a": T.Bernoulli(torch.rand(3, 1)), "b": T.Categorical(logits=torch.randn(2, 4))})
    values = d.enumerate_support()
    assert d.has_enumerate_support and values.shape == (8, 3, 2)
    assert_close(d.log_prob(values).exp().sum(0), torch.ones(3, 2))
    assert_close(d.log_prob(d.enumerate_support(expand=False)), d.log_prob(values))


def test_joint_has_a_kl_only_if_every_part_has():
    p = Joint({"a": normal(), "b": normal()})
    assert has_kl(p, Joint({"b": normal(), "a": normal()}))
    assert not has_kl(p, Joint({"a": normal()}))
    assert not has_kl(p, Joint({"a": normal(), "b": mixture(normal(2))}))


# MixtureSameFamily


def mixture(parts, probs=None, **options):
    probs = positive(parts.batch_shape[-1]) if probs is None else torch.as_tensor(probs, dtype=parts.dtype)
    return MixtureSameFamily(T.Categorical(probs=probs), parts, **options)


@pytest.mark.parametrize("dtype, rtol", [(torch.float32, 1e-4), (torch.float64, 1e-9)])
def test_mixture_agrees_with_scipy_far_into_the_tails(dtype, rtol):
    locs, scales, weights = [-30.0, 0.0, 1000.0], [0.5, 2.0, 64.0], [0.125, 0.5, 0.375]
    d = mixture(T.Normal(torch.tensor(locs, dtype=dtype), torch.tensor(scales, dtype=dtype)), weights)
    oracle = stats.Mixture(
        [stats.Normal(mu=m, sigma=s) for m, s in zip(locs, scales, strict=True)], weights=weights
    )
    x = np.array([-700.0, -31.0, 0.5, 990.0, 1700.0])
    for ours, theirs in {"log_prob": "logpdf", "cdf": "cdf", "survival": "ccdf", "log_cdf": "logcdf"}.items():
        expected = np.log1p(-oracle.ccdf(x.clip(0))) if ours == "log_cdf" else getattr(oracle, theirs)(x)
        expected = np.where(x < 0, oracle.logcdf(x), expected) if ours == "log_cdf" else expected
        np.testing.assert_allclose(
            getattr(d, ours)(torch.tensor(x, dtype=dtype)), expected, rtol=rtol, atol=1e-37
        )
    levels = torch.tensor([2.0**-60, 0.0625, 0.25, 0.75, 1 - 2.0**-20], dtype=dtype)
    quantiles = d.icdf(levels).double().numpy()
    np.testing.assert_allclose(oracle.cdf(quantiles), levels, rtol=rtol)
    np.testing.assert_allclose(oracle.ccdf(quantiles), 1 - levels.double(), rtol=rtol)
    np.testing.assert_allclose([d.mean, d.variance], [oracle.mean(), oracle.variance()], rtol=rtol)


def test_mixture_quantiles_are_differentiable():
    def quantile(logits, loc, scale, level):
        return MixtureSameFamily(T.Categorical(logits=logits), T.Normal(loc, scale)).icdf(level)

    inputs = [positive(2), positive(2), positive(2), torch.tensor([0.1, 0.8]).double()]
    assert torch.autograd.gradcheck(quantile, [x.requires_grad_() for x in inputs], fast_mode=True)


def test_mixture_of_counts_has_whole_quantiles():
    d = mixture(T.Poisson(torch.tensor([1.0, 9.0]).double()), [0.5, 0.5])
    counts = torch.arange(15.0).double()
    assert_close(d.icdf(d.cdf(counts)), counts, rtol=0, atol=0)
    assert_close(d.icdf(d.cdf(counts) - 1e-6), counts, rtol=0, atol=0)


def test_mixture_support_is_the_union():
    low, logits = (
        torch.tensor([0.0, 2.0, 5.0], requires_grad=True),
        torch.tensor([0, 0, -math.inf], requires_grad=True),
    )
    parts = (T.Categorical(logits=logits), T.Uniform(low, low + 1))
    d = MixtureSameFamily(*parts)
    assert_close(d.log_prob(torch.tensor([0.5, 2.5])), torch.full((2,), -math.log(2)))
    assert_close(d.icdf(torch.tensor([0.0, 1.0])), torch.tensor([0.0, 3.0]))
    with pytest.raises(ValueError, match="support"):
        d.log_prob(1.5)
    scores = MixtureSameFamily(*parts, validate_args=False).log_prob(torch.tensor([0.5, 1.5, 5.5]))
    assert scores.isneginf().tolist() == [False, True, True]
    assert all(x.isfinite().all() for x in torch.autograd.grad(scores.exp().sum(), (low, logits)))


def test_mixture_ignores_the_moments_of_a_component_without_weight():
    d = mixture(T.Pareto(1.0, torch.tensor([0.5, 3.0])), [0.0, 1.0])
    assert_close((d.mean, d.variance), (torch.tensor(1.5), torch.tensor(0.75)))


def test_mixture_of_simplices_scores_its_draws_in_half_precision():
    d = mixture(T.Dirichlet(2 + positive(2, 5))).bfloat16()
    assert d.log_prob(d.sample((100,))).isfinite().all()


def test_mixture_broadcasts_weights_over_shared_components():
    d = mixture(T.Normal(torch.tensor([-50.0, 50.0]), 1.0), torch.eye(2))
    assert d.batch_shape == (2,) and (d.sample((9,)).sign() == torch.tensor([-1, 1])).all()


# TransformedDistribution. Each chain acts on a Normal of shape (4, 2, 6), and has tensors that differ by row.


def affine(*shape, **options):
    return D.AffineTransform(
        positive(*shape), positive(*shape) * (torch.randn(shape) + 0.5).sign(), **options
    )


CHAINS = {
    "affine": lambda: [affine(4, 1, 6)],
    "affine with an event": lambda: [affine(2, 6, event_dim=1)],
    "affine that widens the batch": lambda: [affine(3, 1, 1, 1)],
    "inverse": lambda: [affine(4, 2, 1).inv],
    "power": lambda: [
        D.ExpTransform(),
        D.PowerTransform(positive(4, 1, 1)),
        D.PowerTransform(positive(2, 1)).inv,
    ],
    "cached tanh": lambda: [D.ComposeTransform([D.TanhTransform(), affine(4, 1, 1)], cache_size=1)],
    "independent": lambda: [
        D.IndependentTransform(D.ComposeTransform([affine(4, 1, 6), D.SigmoidTransform()]), 1)
    ],
    "inverse of independent": lambda: [D.IndependentTransform(affine(4, 2, 6), 1).inv],
    "cumulative": lambda: [D.CumulativeDistributionTransform(D.Normal(positive(4, 1, 1) - 1, 2.0))],
    "reshape": lambda: [affine(4, 1, 6), D.ReshapeTransform((6,), (2, 3)), affine(2, 1, 3)],
    "stick breaking": lambda: [affine(4, 1, 1), D.StickBreakingTransform()],
    "correlations": lambda: [affine(4, 1, 1), D.CorrCholeskyTransform()],
    "cat": lambda: [
        D.IndependentTransform(D.CatTransform([affine(4, 1, 4), D.ExpTransform()], -1, [4, 2]), 1)
    ],
}
OPERATIONS = [
    lambda x: x[1],
    lambda x: x[torch.tensor([2, 0, 0])],
    lambda x: x.flip(0),
    lambda x: x.unsqueeze(1),
    lambda x: torch.cat([x, x.roll(1, 0)]),
    lambda x: x.unbind(0)[2],
]


@pytest.fixture(params=CHAINS)
def chain(request, fixed_settings):
    return CHAINS[request.param]


def test_transformed_scores_as_torch_does(chain):
    base, transforms = normal(4, 2, 6, lib=D), chain()
    ours, theirs = (
        TransformedDistribution(base, transforms),
        D.TransformedDistribution(base, transforms, False),
    )
    assert (ours.batch_shape, ours.event_shape) == (theirs.batch_shape, theirs.event_shape)
    x, scores = ours.rsample_and_log_prob((3,))
    x = x.clone()
    for d in (ours, T.from_torch(theirs), ours.to_torch(), ours.clone(), pickle.loads(pickle.dumps(ours))):
        assert_close(d.log_prob(x), theirs.log_prob(x))
    assert_close(scores, theirs.log_prob(x))
    assert_close(kl_divergence(ours, ours.clone()), torch.zeros(ours.shape).double())
    skewed = T.Gumbel(base.loc, base.scale)  # An affine map can take it out of its family.
    assert not has_kl(*(TransformedDistribution(skewed, chain()) for _ in range(2)))


def test_transformed_obeys_the_law(chain):
    d, other = (TransformedDistribution(normal(4, 2, 6), chain()) for _ in range(2))
    x, y = d.sample(), other.sample()
    scores, other_scores = d.log_prob(x), other.log_prob(y)
    for op in OPERATIONS:
        assert_close(op(d).log_prob(op(x)), op(scores))
    assert_close(torch.stack([d, other]).log_prob(torch.stack([x, y])), torch.stack([scores, other_scores]))
    assert_close(torch.vmap(lambda row, value: row.log_prob(value))(d, x), scores)
    assert_close(d.float().log_prob(x.float()), scores.float(), rtol=1e-3, atol=1e-3)
    d[1], x[1], scores[1] = other[0], y[0], other_scores[0]
    assert_close(d.log_prob(x), scores)


def test_a_stack_of_transforms_scores_as_their_concatenation():
    base, shift = normal(4, 2), positive(4)
    stack = D.StackTransform([D.AffineTransform(shift, 2.0), D.SoftplusTransform()], dim=1)
    cat = D.CatTransform([D.AffineTransform(shift[:, None], 2.0), D.SoftplusTransform()], dim=-1)
    d = TransformedDistribution(base.to_event(1), stack)
    x = d.sample((3,))
    expected = D.TransformedDistribution(base.to_torch(), cat).log_prob(x).sum(-1)
    assert_close(d.log_prob(x), expected)
    assert_close(d[2:].log_prob(x[:, 2:]), expected[:, 2:])


def test_transformed_reaches_the_gradients_of_its_transforms():
    shift = torch.zeros(3, requires_grad=True)
    d = TransformedDistribution(T.Normal(torch.zeros(2, 1), 1.0), D.AffineTransform(shift, 2.0))
    d[0].sample()
    assert_close(torch.autograd.grad(d[0].rsample().sum(), shift)[0], torch.ones(3))
    assert not d.detach().rsample().requires_grad


def test_transforms_of_different_numbers_stack_and_are_written():
    a, b = (
        TransformedDistribution(T.Normal(torch.zeros(2), 1.0), D.AffineTransform(x, x)) for x in (1.0, -3.0)
    )
    assert_close(torch.cat([a, b]).mean, torch.tensor([1.0, 1.0, -3.0, -3.0]))
    a[1] = b[0]
    assert_close((a.mean, a.stddev), (torch.tensor([1.0, -3.0]), torch.tensor([1.0, 3.0])))
    with pytest.raises(ValueError, match="transforms"):
        torch.stack([b, TransformedDistribution(b.base_dist, D.ExpTransform())])


def test_a_scale_that_is_broadcast_over_the_event_counts_for_each_element():
    d = TransformedDistribution(normal(5), D.AffineTransform(0.0, torch.tensor([2.0]).double(), event_dim=1))
    base, x = d.base_dist.base_dist, d.sample()
    expected = D.Independent(D.Normal(2 * base.loc, 2 * base.scale), 1)
    assert_close((d.log_prob(x), d.entropy()), (expected.log_prob(x), expected.entropy()))


@pytest.mark.parametrize("cache_size", [0, 1])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_saturated_draws_have_finite_scores(cache_size, dtype):
    loc = torch.tensor([-200.0, -10.0, 10.0, 200.0], dtype=dtype, requires_grad=True)
    rescale = D.AffineTransform(torch.tensor(0.3, dtype=dtype), 0.7, cache_size=cache_size)
    tanh, exp, sigmoid = (kind(cache_size) for kind in (D.TanhTransform, D.ExpTransform, D.SigmoidTransform))
    for transforms in ([tanh], [tanh, rescale], [sigmoid, rescale], [exp]):
        d = TransformedDistribution(T.Normal(loc, 1.0), transforms, validate_args=False)
        assert d.log_prob(d.rsample((50,))).isfinite().all(), transforms


def test_a_cache_scores_the_draw_before_the_tanh_as_in_torch():
    loc = torch.full((1000,), 10.0, requires_grad=True)
    results = []
    for lib in (D, T):
        torch.manual_seed(0)
        shift = D.AffineTransform(torch.ones(1000), 2.0, cache_size=1)
        d = lib.TransformedDistribution(lib.Normal(loc, 1.0), [D.TanhTransform(cache_size=1), shift])
        d = d.flip(0) if lib is T else d
        scores = d.log_prob(d.rsample())
        results.append((scores.mean(), torch.autograd.grad(scores.sum(), loc)[0].mean()))
    assert_close(results[1], results[0])


def test_monotone_transforms_have_true_supports_and_tails():
    scale = torch.tensor([2.0, -2.0], requires_grad=True)
    d = TransformedDistribution(T.Exponential(1.0), D.AffineTransform(1.0, scale), validate_args=False)
    x = torch.tensor([[201.0], [-199.0]])
    assert_close(d.log_prob(x), torch.tensor([[-100.0, -math.inf], [-math.inf, -100.0]]) - math.log(2))
    assert_close((d.log_survival(x)[0, 0], d.log_cdf(x)[1, 1]), (torch.tensor(-100.0),) * 2)
    assert_close(d.icdf(torch.tensor([[0.0], [1.0]])), torch.tensor([[1.0, -math.inf], [math.inf, 1.0]]))
    assert torch.autograd.grad((d.log_prob(x).exp() + d.cdf(x)).sum(), scale)[0].isfinite().all()
    with pytest.raises(ValueError, match="support"):
        TransformedDistribution(T.Uniform(0.0, 1.0), D.ExpTransform()).log_prob(0.5)


@pytest.mark.parametrize("scale", [2.0, -2.0, torch.tensor(2.0), torch.tensor(-2.0)])
def test_a_half_line_support_has_a_bijection(scale):
    support = TransformedDistribution(T.Exponential(1.0), D.AffineTransform(1.0, scale)).support
    assert_close(D.biject_to(support)(torch.tensor(0.0)), torch.as_tensor(1 + scale / 2))


def test_composites_are_saved_with_torchs_transforms(chain, tmp_path):
    squashed = TransformedDistribution(normal(4, 2, 6), chain())
    d = Joint({"a": Independent(squashed, len(squashed.shape)), "b": mixture(normal(3))})
    T.save(d, tmp_path / "d")
    x = d.sample()
    assert_close(torch.stack([d, T.load(tmp_path / "d")]).log_prob(x), d.log_prob(x).expand(2))


@pytest.mark.parametrize("scale", [0.1, -0.1])
def test_a_discrete_base_keeps_its_masses(scale):
    base = T.Binomial(20, torch.tensor(0.3))
    d = TransformedDistribution(base, D.AffineTransform(7.0, scale))
    values = d.enumerate_support()
    assert_close(d.log_prob(values), base.log_prob(torch.arange(21.0)))
    ordered = values.sort().values
    assert_close(d.cdf(ordered), d.log_prob(ordered).exp().cumsum(0))
    assert_close(d.entropy(), base.entropy())


def test_kl_through_a_shared_bijection_is_that_of_the_bases():
    p, q = normal(3), normal(3)
    squashed = [TransformedDistribution(x, [D.TanhTransform(), D.AffineTransform(0, 2)]) for x in (p, q)]
    assert_close(kl_divergence(*squashed), kl_divergence(p, q))
    assert_close(D.kl_divergence(squashed[0].to_torch(), squashed[1]), kl_divergence(p, q))
    assert not has_kl(*(TransformedDistribution(x, D.AbsTransform()) for x in (p, q)))


class Flow(D.Transform, torch.nn.Module):
    domain = codomain = D.constraints.real_vector
    bijective = True
    __hash__ = torch.nn.Module.__hash__

    def __init__(self, context=None):
        super().__init__(cache_size=1)
        self.layer, self.context = torch.nn.Linear(1, 1), context

    def _shift(self, x):
        shift = torch.nn.functional.pad(self.layer(x[..., :1]), (1, 0))
        return shift if self.context is None else shift + self.context * torch.tensor([0.0, 1.0])

    def _call(self, x):
        return x + self._shift(x)

    def _inverse(self, y):
        return y - self._shift(y)

    def log_abs_det_jacobian(self, x, y):
        return x.new_zeros(x.shape[:-1])


def test_a_users_flow_goes_through_batch_operations_and_casts():
    flow = Flow()
    d = TransformedDistribution(normal(4, 2).float(), flow)
    x = d.rsample()
    scores = d.log_prob(x.detach())
    assert_close(scores, D.TransformedDistribution(d.base_dist.to_torch(), flow).log_prob(x.detach()))
    for op in OPERATIONS:
        assert_close(op(d).log_prob(op(x)), op(scores))
    assert d[0].transforms[0] is flow and x.requires_grad
    assert not torch.stack([d.detach(), d.detach()]).rsample().requires_grad
    assert_close(d.double().log_prob(x.double()).float(), scores)
    assert flow.layer.weight.dtype == torch.float32 and flow.layer.weight.requires_grad
    with pytest.raises(ValueError, match="Flow"):
        torch.stack([d, TransformedDistribution(d.base_dist, Flow())])


@pytest.mark.parametrize("op", OPERATIONS)
def test_a_transform_with_rows_that_cannot_be_followed_is_refused(op):
    by_row = D.StackTransform([D.ExpTransform(), D.TanhTransform()] * 2, dim=-2)
    for transform in (Flow(context=torch.randn(4, 1)), by_row):
        d = TransformedDistribution(normal(4, 2).float(), transform)
        x = d.sample()
        assert_close(d.expand(3, *d.shape).log_prob(x)[2], d.log_prob(x))
        with pytest.raises(TypeError, match=type(transform).__name__):
            op(d)


def squashed_normal(lib):
    class Squash(lib.transforms.Transform):
        domain, codomain = lib.constraints.real, lib.constraints.interval(-1.0, 1.0)
        bijective, sign = True, 1

        def _call(self, x):
            return x.tanh()

        def _inverse(self, y):
            return y.atanh()

        def log_abs_det_jacobian(self, x, y):
            return -2 * x.cosh().log()

    class SquashedNormal(lib.TransformedDistribution):
        def __init__(self, loc, scale):
            self.loc, self.scale = loc, scale
            self.base_dist = lib.Normal(loc, scale)
            super().__init__(self.base_dist, [Squash(cache_size=1)])

        @property
        def mean(self):
            point = self.loc
            for transform in self.transforms:
                point = transform(point)
            return point

    return SquashedNormal


def test_the_usual_subclass_works_unchanged_and_obeys_the_law():
    loc, scale = 8 * torch.randn(4, 3), torch.rand(3) + 0.5
    kind = squashed_normal(T)
    results = []
    for d in (kind(loc, scale), squashed_normal(D)(loc, scale)):
        torch.manual_seed(0)
        x = d.rsample()
        results.append((x, d.log_prob(x), d.mean, d.scale))
    assert_close(*results)
    d = kind(loc, scale)
    for op in OPERATIONS:
        assert_close(op(d).mean, op(loc.tanh()))
    assert_close(torch.stack([d, kind(-loc, scale)]).mean, torch.stack([loc, -loc]).tanh())
    assert_close(_pytree.tree_map(lambda leaf: leaf[0], d).mean, loc[0].tanh())
    assert_close(copy.deepcopy(d).mean, d.mean)
    assert_close(kl_divergence(d, kind(-loc, scale)), 2 * (loc / scale) ** 2)


def test_composites_are_built_indexed_and_scored_in_one_graph():
    def squashed(loc, cache_size):
        shift = D.AffineTransform(loc, 2.0, cache_size=cache_size)
        return Independent(
            TransformedDistribution(T.Normal(loc, 1.0), [D.TanhTransform(cache_size), shift]), 1
        )

    def work(loc, x):
        mixed = MixtureSameFamily(T.Categorical(logits=loc), T.Normal(loc, 1.0))
        d = Joint({"a": squashed(loc, 0), "b": mixed, "cached": squashed(loc, 1)})[1:]
        return (
            d,
            d.log_prob({"a": x[1:], "b": x[1:, 0], "cached": x[1:]}),
            d.log_prob(d.sample()),
            kl_divergence(d["a"], d["a"]) + kl_divergence(d["cached"], d["cached"]),
        )

    loc = torch.randn(4, 3)
    d, scores, own, divergence = torch.compile(work, fullgraph=True, backend="eager")(loc, loc + 1)
    assert_close(scores, work(loc, loc + 1)[1])
    assert_close(scores, d.log_prob({"a": loc[1:] + 1, "b": loc[1:, 0] + 1, "cached": loc[1:] + 1}))
    assert own.isfinite().all() and not divergence.any()


def test_only_classes_that_always_forward_an_entropy_promise_one():
    assert TransformedDistribution.entropy is MixtureSameFamily.entropy is D.Distribution.entropy
    for d in (TransformedDistribution(normal(), D.TanhTransform()), Independent(mixture(normal(3, 2)), 1)):
        with pytest.raises(NotImplementedError, match="log_prob over samples"):
            d.entropy()


@pytest.mark.parametrize(
    "error, message, mistake",
    [
        (ValueError, "from 0 to 1", lambda: Independent(normal(3), 2)),
        (TypeError, "base_distribution", lambda: Independent(torch.zeros(3), 1)),
        (ValueError, "at least one", lambda: Joint({})),
        (TypeError, "'a' must be a distribution", lambda: Joint({"a": 1.0})),
        (ValueError, "'b'.*shape=", lambda: Joint({"a": normal(4), "b": normal(4, 3)})),
        (ValueError, r"shape=\(5,\)", lambda: Joint({"a": normal(4)}, shape=(5,))),
        (KeyError, "'arm', 'turn'", lambda: policy().log_prob(policy().sample().exclude(("arm", "turn")))),
        (ValueError, "'a'.*support", lambda: Joint({"a": T.Exponential(1.0)}).log_prob({"a": -1.0})),
        (TypeError, "TensorDict or dict", lambda: policy().log_prob(torch.zeros(4))),
        (KeyError, "'jump'", lambda: policy()["jump"]),
        (ValueError, "Categorical", lambda: MixtureSameFamily(normal(2), normal(2))),
        (ValueError, "end with 3", lambda: mixture(normal(2), [1, 1, 1])),
        (ValueError, "Transform", lambda: TransformedDistribution(normal(), torch.exp)),
        (ValueError, "1 dimension", lambda: TransformedDistribution(normal(), D.StickBreakingTransform())),
        (ValueError, "loc", lambda: TransformedDistribution(normal(3), affine(4))),
        (
            NotImplementedError,
            "AbsTransform",
            lambda: TransformedDistribution(normal(), D.AbsTransform()).cdf(1),
        ),
    ],
)
def test_mistakes_are_named(error, message, mistake):
    with pytest.raises(error, match=message):
        mistake()


@pytest.mark.parametrize("rest", [[], [D.ExpTransform()]], ids=["affine", "then-exp"])
def test_kl_through_unequal_affine_maps_of_a_normal_is_exact(rest):
    def divergence(loc, scale):
        base = T.Normal(torch.ones(3), 2.0, event_dims=1)
        p = TransformedDistribution(base, [D.AffineTransform(loc, scale), *rest])
        return kl_divergence(p, TransformedDistribution(base, [D.AffineTransform(-loc, scale / -2), *rest]))

    loc, scale = torch.randn(4, 3), positive(4, 3)
    want = D.kl_divergence(D.Normal(loc + scale, 2 * scale), D.Normal(-loc - scale / 2, scale)).sum(-1)
    assert_close(divergence(loc, scale), want)
    assert_close(torch.vmap(divergence)(loc, scale), want)


def test_the_logit_of_a_uniform_is_logistic_in_its_tails_too():
    d = TransformedDistribution(T.Uniform(0.0, 1.0), [D.SigmoidTransform().inv, D.AffineTransform(1.0, 2.0)])
    value = torch.tensor([-400.0, -40.0, 0.0, 40.0, 400.0])
    assert_close(d.log_prob(value), torch.tensor(stats.logistic(1, 2).logpdf(value)).float())
    assert d.icdf(torch.tensor([0.0, 1.0])).tolist() == [-math.inf, math.inf]


def test_a_reshape_keeps_the_support():
    base = T.Beta(torch.full((4,), 2.0), 0.3)
    d = TransformedDistribution(base, D.ReshapeTransform((4,), (2, 2)))
    assert not d.support.check(torch.full((2, 2), 1.5))
    assert d.log_prob(torch.full((2, 2), 0.5)).item() == pytest.approx(
        4 * stats.beta(2, 0.3).logpdf(0.5), 1e-5
    )
    assert d.bfloat16().sample_and_log_prob((100,))[1].isfinite().all()


def test_a_mixture_of_components_with_values_of_their_own():
    weights = T.Categorical(torch.tensor([0.25, 0.75]))
    heads = MixtureSameFamily(weights, T.TwoHot(torch.zeros(2, 3), torch.tensor([0.0, 1.0, 5.0])))
    with pytest.raises(NotImplementedError, match="entropy"):
        heads.entropy()
    assert_close(heads.deterministic_sample, torch.tensor(2.0))
    assert MixtureSameFamily(weights, T.Binomial(torch.tensor([4, 10]), 0.5)).deterministic_sample == 5


def test_a_mixture_refuses_weights_with_an_event():
    with pytest.raises(ValueError, match="one index"):
        MixtureSameFamily(T.Categorical(torch.ones(3, 2), event_dims=1), normal(3, 2))
