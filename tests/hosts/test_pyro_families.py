"""Every family through the adapter, against the distribution itself and Pyro's class of the same name."""

import copy
import pickle
import subprocess
import sys

import pytest
import torch
from torch.distributions import biject_to, kl_divergence
from torch.testing import assert_close

import tensordist as td
from tests.cases import ORDINARY
from tests.cases.table import t

pyro = pytest.importorskip("pyro")
dist, poutine = pyro.distributions, pyro.poutine
pytestmark = pytest.mark.filterwarnings("error:Ambiguous kl_divergence")

WITHOUT_BIJECTION = (
    "ClampedNormal",
    "Delta",
    "ExpRelaxedCategorical",
    "SoftBernoulli",
    "Wishart",
    "InverseWishart",
    "VonMisesFisher",
)
CASES = [case for case in ORDINARY if isinstance(case.build().sample(), torch.Tensor)]


def cases(condition=lambda d: True):
    return pytest.mark.parametrize("case", [case for case in CASES if condition(case.build())], ids=str)


def lacks_bijection(d):
    has_atoms = not d.support.is_discrete and (not d._has_density or bool(getattr(d.support, "atoms", ())))
    return has_atoms or type(d).__name__ in WITHOUT_BIJECTION


def has_pyro_twin(d):
    if isinstance(d, td.RelaxedOneHotCategorical) and d.temperature.unique().numel() > 1:
        return False  # Pyro's has one temperature for all rows.
    return hasattr(torch.distributions, type(d).__name__) and all(
        isinstance(leaf, torch.Tensor) and name not in ("mask", "unimix") for name, leaf in d.params.items()
    )


def pyro_twin(d):
    name, plain = type(d).__name__, d.to_event(-d.event_dims)
    settings = {"Multinomial": ["total_count"], "LKJCholesky": ["dim"]}.get(name, [])
    arguments = dict(plain.params.items()) | {key: int(getattr(d, key)) for key in settings}
    if name.endswith("Categorical") and "temperature" in arguments:
        arguments["temperature"] = arguments["temperature"].flatten()[0]
    return getattr(dist, name)(**arguments).to_event(d.event_dims)


def site_of(fn, particles=4, **options):
    def model():
        with pyro.plate_stack("plate", (particles, *fn.batch_shape)):
            pyro.sample("z", fn, **options)

    trace = poutine.trace(model).get_trace()
    trace.compute_score_parts()
    return trace.nodes["z"]


@cases()
def test_a_plate_draws_independent_rows_and_scores_them(case):
    d = case.build()
    site = site_of(d.to_pyro())
    assert site["value"].shape == site["fn"].shape() == (4, *d.shape, *d.event_shape)
    assert_close(site["log_prob"], d.log_prob(site["value"]))
    torch.manual_seed(0)
    assert_close(site["value"], d.expand(4, *d.shape).sample())


@cases()
def test_to_event_mask_and_expand_by(case):
    d = case.build()
    fn, value = d.to_pyro(), d.sample((2,))
    scores, keep = d.log_prob(value), torch.rand(2, *d.shape) < 0.5
    wide = fn.expand_by([2])
    assert wide.batch_shape == (2, *d.shape)
    assert_close(wide.to_event().log_prob(value), scores.sum())
    assert_close(wide.to_event(1).to_event(-1).log_prob(value), scores)
    assert_close(fn.mask(keep).log_prob(value), scores * keep)
    assert_close(fn.mask(keep).to_event().expand_by([3]).log_prob(value), (scores * keep).sum().expand(3))
    assert wide.support.check(value).shape == scores.shape
    assert wide.support.check(value).all()


@cases()
def test_score_parts_follow_the_sampler(case):
    d = case.build()
    site = site_of(d.to_pyro())
    log_prob, score_function, entropy_term = site["score_parts"]
    used, unused = (entropy_term, score_function) if d.has_rsample else (score_function, entropy_term)
    assert_close(used, log_prob)
    assert isinstance(unused, int) and unused == 0


@cases()
def test_copies_keep_the_law(case):
    d = case.build()
    fn, value = d.to_pyro(), d.sample()
    for twin in (copy.deepcopy(fn), pickle.loads(pickle.dumps(fn)), dist.util.detach(fn)):
        assert type(twin) is type(fn)
        assert_close(twin.log_prob(value), d.log_prob(value))


@pytest.fixture
def float64():
    """Some of Pyro's classes keep constants in the default dtype."""
    torch.set_default_dtype(torch.float64)
    yield
    torch.set_default_dtype(torch.float32)


@cases(has_pyro_twin)
def test_a_site_scores_as_with_pyros_own_class(case, float64):
    d = case.build()
    ours, theirs = site_of(d.to_pyro()), pyro_twin(d)
    assert (ours["fn"].event_dim, ours["fn"].shape()) == (theirs.event_dim, theirs.shape(torch.Size([4])))
    assert_close(ours["log_prob"], theirs.log_prob(ours["value"]))


@cases(lambda d: td.has_kl(d, d.flip(0) if d.ndim else d))
def test_the_kl_is_analytic_whichever_side_is_pyros(case):
    p = case.build()
    q = p.flip(0) if p.ndim else p
    spellings = (lambda d: d, lambda d: d.to_pyro(), *([pyro_twin] if has_pyro_twin(p) else []))
    expected = td.kl_divergence(p, q)
    for other in spellings:
        assert_close(kl_divergence(p.to_pyro(), other(q)), expected)
        assert_close(kl_divergence(other(p), q.to_pyro()), expected)
        assert_close(td.kl_divergence(other(p), q.to_pyro()), expected)
        assert_close(kl_divergence(p.to_pyro().to_event(), td.Independent(other(q), p.ndim)), expected.sum())


@cases(lambda d: not d.support.is_discrete and not lacks_bijection(d))
def test_a_continuous_support_has_a_bijection(case):
    d = case.build()
    onto = biject_to(d.to_pyro().support)
    value = d.sample((5,))
    assert_close(onto(onto.inv(value)), value)
    assert d.log_prob(onto(torch.randn_like(onto.inv(value)))).isfinite().all()


@cases(lacks_bijection)
def test_the_other_supports_refuse_a_bijection(case):
    with pytest.raises(NotImplementedError):
        biject_to(case.build().to_pyro().support)


def test_the_bijection_of_a_range_has_the_right_jacobian():
    d = td.TruncatedNormal(0.0, 1.0, t(-1, 2, -torch.inf, -torch.inf), t(3, torch.inf, -2, torch.inf))
    onto, x = biject_to(d.to_pyro().support), torch.randn(5, 4, dtype=torch.float64, requires_grad=True)
    (slope,) = torch.autograd.grad(onto(x).sum(), x)
    assert_close(onto.log_abs_det_jacobian(x, onto(x)), slope.log())


@cases(lambda d: d.to_pyro().has_enumerate_support)
def test_enumeration_sums_a_site_out(case):
    d = case.build()
    try:
        d.enumerate_support()
    except NotImplementedError:  # Its rows have different values.
        d = d.flatten()[0].expand(d.shape)

    def evidence(z):
        return -(z.double().reshape(*z.shape[: z.ndim - len(d.event_shape)], -1).cumsum(-1).sum(-1).sin())

    def model():
        with pyro.plate_stack("plate", d.shape):
            pyro.factor("evidence", evidence(pyro.sample("z", d.to_pyro(), infer={"enumerate": "parallel"})))

    values = d.enumerate_support()
    expected = -(d.log_prob(values) + evidence(values)).logsumexp(0).sum()
    loss = pyro.infer.TraceEnum_ELBO(max_plate_nesting=d.ndim).loss(model, lambda: None)
    assert loss == pytest.approx(expected.item())


@pytest.mark.parametrize("name", ["Logistic", "InverseGamma"])
def test_the_kl_knows_the_families_that_only_pyro_has(name):
    p, q = (getattr(td, name)(t(first), t(2.0)) for first in (1.5, 3.0))
    assert_close(kl_divergence(p.to_pyro(), getattr(dist, name)(t(3.0), t(2.0))), td.kl_divergence(p, q))


def test_a_missing_kl_is_the_error_that_pyro_falls_back_on():
    p = td.TanhNormal(0.0, 1.0).to_pyro()
    for q in (
        dist.Cauchy(0.0, 1.0),
        dist.Stable(1.5, 0.0),
        dist.TransformedDistribution(p, td.ExpTransform()),
    ):
        assert not td.has_kl(p, q)
        with pytest.raises(NotImplementedError):
            kl_divergence(p, q)


def test_the_adapter_shares_tensors_and_leaves_the_original_alone():
    d = td.Normal(torch.zeros(3), 1.0, validate_args=True)
    fn = d.to_pyro()
    assert fn.loc is d.loc
    assert_close(fn.survival(torch.tensor(0.0)), torch.full((3,), 0.5))
    dist.Independent(fn, 1, validate_args=False)
    assert (fn._validate_args, d._validate_args) == (False, True)


def test_pyros_validation_switch_is_ours_too():
    fn = td.Exponential(1.0).to_pyro()
    with pytest.raises(ValueError, match="support"):
        fn.log_prob(torch.tensor(-1.0))
    with pyro.validation_enabled(False):
        assert fn.log_prob(torch.tensor(-1.0)) == -torch.inf


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_pyros_patches_to_torch_leave_validation_working(dtype):
    d = td.LKJCholesky(4, torch.ones(50, dtype=dtype))
    assert d.log_prob(d.sample()).isfinite().all()


def test_pyro_is_imported_by_to_pyro_and_changes_no_kl():
    script = """
import sys, warnings, torch, tensordist as td
warnings.filterwarnings("error", "Ambiguous")
diagonal = torch.distributions.Independent(torch.distributions.Normal(torch.zeros(2), 2.0), 1)
ours = [td.Normal(torch.ones(2), 1.0, event_dims=1), td.Independent(td.Normal(torch.ones(2), 3.0), 1)]
ours.append(td.MultivariateNormal(torch.zeros(2), torch.eye(2) + 1))
pairs = [pair for d in ours for other in (*ours, diagonal) for pair in ((d, other), (other, d))]
before = [torch.distributions.kl_divergence(*pair) for pair in pairs]
assert "pyro" not in sys.modules
ours[0].to_pyro()
assert before == [torch.distributions.kl_divergence(*pair) for pair in pairs]
"""
    subprocess.run([sys.executable, "-c", script], check=True)
