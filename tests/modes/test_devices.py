"""The table of cases on a simulated second device. Each test's body runs in the process that has the device."""

import functools
import multiprocessing
from concurrent.futures import ProcessPoolExecutor

import pytest
import torch
from torch.distributions import Distribution
from torch.utils._pytree import tree_map_only

import tensordist as td
from tensordist._kernels.mixing import least_float_where
from tests.cases import ORDINARY, PAIRS
from tests.containers.kinds import KINDS, assert_same
from tests.families.crossing import each, tensors_of
from tests.modes import simulated
from tests.modes.questions import (
    DERIVED,
    HOT,
    ONE_EACH,
    ROUTES,
    SAMPLERS,
    answerable,
    answers,
    assert_agree,
    inputs_of,
    learning,
    shares_a_tensor,
    unlike_pairs,
    with_gradients,
)
from tests.modes.simulated import NAME, setting

pytestmark = pytest.mark.skipif(
    not simulated.IS_POSSIBLE, reason="this torch has no devices written in Python"
)
BODIES = {}
ROWS = {str(row): row for row in ORDINARY} | {f"pair {row}": row for row in PAIRS}
CLOSE = {"rtol": 1e-4, "atol": 1e-5}


def run(name, arguments):
    simulated.install()
    torch.manual_seed(0)
    torch.set_num_threads(1)
    Distribution.set_default_validate_args(False)
    torch.set_float32_matmul_precision("highest")
    BODIES[name](**{key: ROWS[x] if key == "case" else x for key, x in arguments.items()})


@functools.cache
def worker():
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))


@pytest.fixture(scope="module", autouse=True)
def stop_the_worker():
    yield
    worker().shutdown()
    worker.cache_clear()


def with_device(test):
    BODIES[test.__name__] = test

    @functools.wraps(test)
    def sent(**arguments):
        if "case" in arguments:  # Its lambdas cannot be pickled.
            arguments["case"] = next(key for key, row in ROWS.items() if row is arguments["case"])
        worker().submit(run, test.__name__, arguments).result()

    return sent


def on_device(tree):
    kinds = torch.Tensor, td.TensorDistribution
    return tree_map_only(kinds, lambda x: x.to(NAME), tree, is_leaf=shares_a_tensor)


def never_waiting(function):
    """Its result. As before a CUDA graph is captured, a first call may warm up."""
    try:
        with setting(may_wait=False):
            return function()
    except simulated.WaitError:
        function()
    with setting(may_wait=False):
        return function()


def just_calling(function):
    return function()


def assert_on_device(tree):
    assert {x.device.type for x in tensors_of(tree)} == {NAME}


def assert_answers_of_the_cpu(x, questions, calling):
    exact = {name: ask for name, ask in questions.items() if name not in SAMPLERS}
    there, x = learning(on_device(x)), learning(x)
    got = calling(lambda: with_gradients(answers(there, exact), there))
    assert_on_device(got)
    assert_agree(got, with_gradients(answers(x, exact), x), **CLOSE)
    drawn = calling(lambda: with_gradients(answers(there, answerable(x, SAMPLERS)), there))
    assert_on_device(drawn)
    assert x.d.log_prob(tree_map_only(torch.Tensor, torch.Tensor.cpu, there.d.sample())).isfinite().all()


@with_device
def test_the_simulation_is_strict():
    x = torch.ones(2, device=NAME)
    assert (x * torch.tensor(3.0)).tolist() == [3, 3]
    for mixed in (lambda: x + torch.ones(2), lambda: torch.addcmul(x, torch.tensor(1.0), x)):
        with pytest.raises(RuntimeError, match="same device"):
            mixed()
    reads = [x.cpu, x.sum().item, x.nonzero, lambda: x[x > 0], lambda: x[torch.tensor([0])]]
    for read in (*reads, lambda: x.new_tensor([1, 2]), lambda: torch.tensor(1.0, device=NAME)):
        with setting(may_wait=False), pytest.raises(simulated.WaitError):
            read()
    for lacking in (x.double, lambda: torch.special.ndtri(x)):
        with setting(like_mps=True), pytest.raises((TypeError, NotImplementedError), match="has no"):
            lacking()


@pytest.mark.thinned(6)
@each(ORDINARY)
@with_device
def test_the_answers_of_the_cpu_with_no_wait(case):
    x = inputs_of(case)
    assert_answers_of_the_cpu(x, answerable(x) if case in ONE_EACH else answerable(x, HOT), never_waiting)


@pytest.mark.thinned(6)
@each(ONE_EACH)
@with_device
def test_a_single_row_with_no_wait(case):
    """torch reads a 0-d tensor on the host where it is an index or a bound."""
    x = inputs_of(case, rows=1)
    questions, there = answerable(x, ("log_prob", "entropy", "mode", "sample")), on_device(x)
    assert_on_device(never_waiting(lambda: answers(there, questions)))


@pytest.mark.parametrize("like_mps", [False, True], ids=["plain", "like_mps"])
@each(ROUTES)
@with_device
def test_derived_methods(case, like_mps):
    x = inputs_of(case)
    with setting(like_mps=like_mps):
        assert_answers_of_the_cpu(x, answerable(x, DERIVED), just_calling if like_mps else never_waiting)


@pytest.mark.thinned(6)
@each(ONE_EACH)
@with_device
def test_without_float64(case):
    Distribution.set_default_validate_args(True)
    x = inputs_of(case)
    with setting(like_mps=True):
        assert_answers_of_the_cpu(x, answerable(x), just_calling)


@pytest.mark.thinned(4)
@pytest.mark.parametrize("like_mps", [False, True], ids=["plain", "like_mps"])
@pytest.mark.parametrize("case", PAIRS, ids=str)
@with_device
def test_further_divergences(case, like_mps):
    pair = [d.float() for d in case.build()]
    there = on_device(pair)
    with setting(like_mps=like_mps):
        calling = just_calling if like_mps or case.is_summed else never_waiting
        got = calling(lambda: td.kl_divergence(*there))
    assert_on_device(got)
    assert_agree(got, td.kl_divergence(*pair), **CLOSE)


@pytest.mark.parametrize("like_mps", [False, True], ids=["plain", "like_mps"])
@with_device
def test_a_divergence_between_each_two_families(like_mps):
    for pair in unlike_pairs():
        there = on_device(pair)
        with setting(like_mps=like_mps):
            divergence = functools.partial(td.kl_divergence, *there)
            assert_agree(
                divergence() if like_mps else never_waiting(divergence), td.kl_divergence(*pair), **CLOSE
            )


@pytest.mark.thinned(6)
@each(
    [
        case
        for case in ONE_EACH
        if isinstance(x := case.build().reshape(-1)[0].sample(), torch.Tensor) and not x.ndim
    ]
)
@with_device
def test_cpu_scalars_mix_with_the_device(case):
    x = inputs_of(case)
    questions = answerable(x, ("log_prob", "cdf"))
    scalars, there = x._replace(value=x.value[0], level=x.level[0]), on_device(x)
    mixtures = [
        (scalars._replace(d=there.d), scalars),
        (scalars._replace(d=there.d, value=x.value[0].item()), scalars),
    ]
    if not any(leaf.ndim for leaf in tensors_of(x.d[0])):
        mixtures.append((there._replace(d=x.d[0]), x._replace(d=x.d[0])))
    for mixed, plain in mixtures:
        got = never_waiting(functools.partial(answers, mixed, questions))
        assert_on_device(got)
        assert_agree(got, answers(plain, questions), **CLOSE)


@with_device
def test_cpu_scalars_in_other_places():
    def uses(x, scalar):
        prior = td.Normal(0.0, scalar)
        return [
            td.Normal(x, 1.0).icdf(scalar),
            td.Gamma(x, scalar).log_prob(torch.tensor(1.0, dtype=torch.float16)),
            td.Gamma(x, 1.0).log_prob(scalar.double()),
            td.kl_divergence(td.Normal(x, x), prior),
            td.kl_divergence(prior, td.Normal(x, x)),
            td.TransformedDistribution(prior, td.AffineTransform(x, x)).log_prob(scalar),
            td.TransformedDistribution(td.Normal(x, x), td.AffineTransform(scalar, -2.0)).icdf(0.1),
            td.special.gammainc(x, scalar),
            td.special.betainc(2.0, x, scalar),
        ]

    x, scalar = torch.tensor([0.5, 2.0]), torch.tensor(0.975, requires_grad=True)
    want, there = uses(x, scalar), x.to(NAME)
    with setting(like_mps=True):
        lent = uses(there, scalar)
    for got in (never_waiting(lambda: uses(there, scalar)), lent):
        assert_on_device(got)
        assert_agree(got, want, **CLOSE)
        slopes = [torch.autograd.grad(sum(y).sum(), scalar, retain_graph=True) for y in (got, want)]
        assert_agree(*slopes, **CLOSE)
    with pytest.raises(RuntimeError, match="same device"):
        td.Normal(there, 1.0).log_prob(x)


@pytest.mark.parametrize("rows", [1, 9000, 40_000])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
@with_device
def test_the_search_that_never_waits_finds_the_same_float(rows, dtype):
    roots = torch.randn(rows, dtype=dtype) * torch.logspace(-30, 30, rows, dtype=dtype)
    lower, upper = torch.full_like(roots, -torch.inf), torch.full_like(roots, torch.inf)
    lower[1::3], upper[2::3] = -1, 1
    there, *ends = on_device((roots, lower, upper))
    found = never_waiting(lambda: least_float_where(lambda x: x >= there, *ends, whole=False))
    assert torch.equal(found.cpu(), roots.clamp(lower, upper))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
@with_device
def test_quantiles_of_extreme_counts(dtype):
    x, level = torch.tensor([1e-12, 0.5, 1e9, torch.nan], dtype=dtype), torch.tensor([[1e-9], [0.999]])
    for d in (
        td.Poisson(x),
        td.Binomial(5, x / (1 + x)),
        td.NegativeBinomial(x, 0.9),
        td.Geometric(logits=-x.log()),
    ):
        assert_agree(d.to(NAME).icdf(level.to(NAME)), d.icdf(level), rtol=0, atol=0)


@pytest.mark.parametrize("name", ["Gamma.cdf", "TanhNormal.entropy", "RelaxedOneHotCategorical.entropy"])
@with_device
def test_a_large_batch_takes_no_more_operations(name):
    def operations(x):
        before = simulated.state.operations
        if name == "Gamma.cdf":
            td.Gamma(x, 1.0).cdf(2.0)
        elif name == "TanhNormal.entropy":
            td.TanhNormal(x[:300], 1.0).entropy()
        else:
            td.RelaxedOneHotCategorical(0.5, x[:130]).entropy()
        return simulated.state.operations - before

    small, large = torch.ones(2, 17, device=NAME), torch.ones(4096, 17, device=NAME)
    operations(small)
    assert operations(large) <= operations(small) + 10


@pytest.mark.thinned(6)
@each(
    [
        case
        for case in ORDINARY
        if case.build().event_shape and isinstance(case.build().sample(), torch.Tensor)
    ]
)
@with_device
def test_tf32_changes_no_answer(case):
    x = inputs_of(case)
    questions = answerable(x, ("log_prob", "kl", "entropy", "variance"))
    want = answers(x, questions)
    torch.backends.cuda.matmul.allow_tf32 = True
    assert_agree(answers(on_device(x), questions), want, rtol=1e-5, atol=1e-5)


@with_device
def test_tf32_keeps_the_digits_of_a_large_precision_matrix():
    root, value = torch.randn(64, 64, dtype=torch.float64), torch.randn(100, 64, dtype=torch.float64)
    precision = (root @ root.T / 64 + torch.eye(64)).float()
    want = torch.distributions.MultivariateNormal(value[0] * 0, precision_matrix=precision.double()).log_prob(
        value
    )
    torch.backends.cuda.matmul.allow_tf32 = True
    value, precision = on_device((value.float(), precision))
    assert ((precision @ precision).cpu() - precision.cpu() @ precision.cpu()).abs().max() > 1e-4
    got = td.MultivariateNormal(value[0] * 0, precision_matrix=precision).log_prob(value)
    assert (got.cpu() - want).abs().max() < 1e-4


@with_device
def test_the_common_heads_stay_on_a_device_without_float64():
    x = torch.randn(4, 3, device=NAME)
    with setting(like_mps=True, may_wait=False):
        heads = [td.Normal(x, 0.5), td.Categorical(logits=x)]
        results = [(d.log_prob(d.mode), d.entropy(), td.kl_divergence(d, d.flip(0))) for d in heads]
        results += [family(x, 0.5).rsample_and_log_prob() for family in (td.Normal, td.TanhNormal)]
    assert_on_device(results)


@pytest.mark.parametrize("like_mps", [False, True], ids=["plain", "like_mps"])
@with_device
def test_a_vocabulary(like_mps):
    def uses(features, weight, index):
        linear = td.LinearCategorical(features, weight)
        stored = td.Categorical(logits=features @ weight.T).with_temperature(0.7)
        found = [td.kl_divergence(linear, stored), stored.top_k(5).entropy(), stored.top_p(0.1).mode]
        found += [y for d in (linear, stored) for y in (d.log_prob(index), d.entropy(), d.mode)]
        assert linear.sample().device == stored.sample().device == index.device
        return found, torch.autograd.grad(sum(y.sum() for y in found), features)

    inputs = learning((torch.randn(40, 4), torch.randn(30_000, 4), torch.arange(40)))
    there = learning(on_device(inputs))
    with setting(like_mps=like_mps):
        got = (just_calling if like_mps else never_waiting)(lambda: uses(*there))
    assert_agree(got, uses(*inputs), rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("kind", KINDS)
@with_device
def test_batch_operations(kind):
    rows = torch.arange(12).view(3, 4)
    c = kind(rows).to(NAME)
    for index in (torch.tensor([2, -1]), rows % 5 == 0, (..., torch.tensor([1]))):
        assert_same(c[index].cpu(), kind(rows[index]))
        assert_same(c[on_device(index)].cpu(), kind(rows[index]))
    c[torch.tensor([0], device=NAME)], rows[0] = c[1].clone(), rows[1]
    assert_same(
        torch.where(on_device(rows > 5), c, c.flip(1)).cpu(), kind(torch.where(rows > 5, rows, rows.flip(1)))
    )


@pytest.mark.parametrize("kind", KINDS[:4])
@with_device
def test_batch_operations_never_wait(kind):
    def moves(x, index):
        x = torch.cat([x[1:], x[:1]]).view(-1, 2).transpose(0, 1)[:, index].clone()
        x[:, index % 3] = x.roll(1, 0).clone()
        return torch.where(index > 0, x, x.flip(0))[index % 2]

    rows, index = torch.arange(8), torch.tensor([3, 1, 2])
    there = kind(rows).to(NAME), index.to(NAME)
    assert_same(never_waiting(lambda: moves(*there)).cpu(), kind(moves(rows, index)))


@with_device
def test_a_policy_step_never_waits():
    from gymnasium import spaces

    parts = {"a": spaces.Discrete(3), "b": spaces.MultiDiscrete([2, 3]), "c": spaces.MultiBinary(2)}
    parts |= {"d": spaces.Box(-2, 3, (2,)), "e": spaces.Box(0, float("inf"), (2,))}
    head = td.PolicyHead(4, spaces.Dict(parts)).to(NAME)
    features = torch.randn(5, 4, device=NAME)
    codes = {"a": [0, 1, 0], "b": [1, 0, 0, 0, 1], "c": [0, 1]}
    mask = {key: torch.tensor(x, dtype=torch.int8, device=NAME) for key, x in codes.items()}

    def step():
        policy = head(features, mask)
        action, log_prob = policy.sample_and_log_prob()
        (log_prob + policy.entropy() + td.kl_divergence(policy, head(features + 1, mask))).sum().backward()
        return action

    action = never_waiting(step).cpu()
    assert [action[key][0].tolist() for key in codes] == [1, [0, 2], [0, 1]]
    Distribution.set_default_validate_args(True)
    with pytest.raises(ValueError, match="whole numbers from 0 to 1"):
        head(features, mask | {"a": mask["a"] * 2})
