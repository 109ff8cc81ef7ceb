"""The table of cases under jit.trace, fake tensors and saved-tensor hooks, against plain eager code."""

import re
from pathlib import Path

import pytest
import torch
from torch._subclasses import FakeTensorMode
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils._pytree import tree_flatten, tree_leaves, tree_map_only, tree_unflatten
from torch.utils.checkpoint import checkpoint

import tensordist as td
from tests.cases import ORDINARY, PAIRS
from tests.containers.kinds import assert_same, categorical, dataclass, flat_dict, normal
from tests.families.crossing import each, tensors_of
from tests.modes.questions import (
    DERIVED,
    HOT,
    ONE_EACH,
    ROUTES,
    Inputs,
    affordable,
    answerable,
    answers,
    assert_agree,
    inputs_of,
    learning,
    shares_a_tensor,
    unlike_pairs,
    with_gradients,
)

pytestmark = [
    pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning"),  # At each look at a shape.
    pytest.mark.filterwarnings("ignore:`torch.jit.trace"),  # torch deprecates it, and Pyro relies on it.
]

COMMON = (td.Normal, td.TanhNormal, td.Categorical, td.Gamma, td.Binomial, td.MultivariateNormal, td.Joint)


def of_leaves(x, questions):
    spec = tree_flatten(x)[1]
    return lambda *leaves: tuple(tensors_of(answers(tree_unflatten(list(leaves), spec), questions)))


def assert_same_function(got, want, x):
    def results(function):
        torch.manual_seed(0)
        return with_gradients({"answers": list(function(*tree_leaves(x)))}, x)

    assert_agree(results(got), results(want))


@pytest.mark.thinned(4)
@each(ORDINARY)
def test_jit_trace(case):
    """Traced on equal operands without gradients, and run on more rows, of unequal ones, with gradients."""
    x = inputs_of(case, shift=0, dtype=torch.float64)
    function = of_leaves(x, affordable(x) if case in ONE_EACH else answerable(x, HOT))
    with torch.jit.optimized_execution(False):
        with torch.no_grad():
            traced = torch.jit.trace(function, tuple(tree_leaves(x)), check_trace=False)
        assert_same_function(
            traced, function, learning(inputs_of(case, (2, 0, 1, 1, 0), dtype=torch.float64))
        )


@each(ROUTES)
def test_derived_methods_under_a_trace_and_fake_tensors(case):
    x = inputs_of(case, dtype=torch.float64)
    function = of_leaves(x, affordable(x, DERIVED))
    with torch.jit.optimized_execution(False):
        traced = torch.jit.trace(function, tuple(tree_leaves(x)), check_trace=False)
        assert_same_function(traced, function, learning(inputs_of(case, (2, 0, 1, 1), dtype=torch.float64)))
    with FakeTensorMode() as mode:
        assert {y.shape for y in function(*map(mode.from_tensor, tree_leaves(x)))} == {x.d.shape}


def assert_divergence_is_traced(p, q):
    x = Inputs(p.double(), q.double(), torch.zeros(()), torch.zeros(()))
    x = tree_map_only(torch.Tensor, torch.clone, x)
    function = of_leaves(x, answerable(x, ["kl"]))
    with torch.jit.optimized_execution(False):
        traced = torch.jit.trace(function, tuple(tree_leaves(x)), check_trace=False)
        flipped = {name: d.flip(0) for name, d in (("d", x.d), ("other", x.other)) if d.shape}
        assert_same_function(traced, function, learning(x._replace(**flipped)))


def test_a_traced_divergence_between_each_two_families():
    for p, q in unlike_pairs():
        assert_divergence_is_traced(p, q)


@pytest.mark.parametrize("pair", PAIRS, ids=str)
def test_further_traced_divergences(pair):
    if pair.is_summed:
        with pytest.raises(NotImplementedError, match="sum over its counts in a trace"):
            assert_divergence_is_traced(*pair.build())
    else:
        assert_divergence_is_traced(*pair.build())


def test_a_trace_follows_the_number_of_values():
    def sums(count):
        d = td.Binomial(count, torch.tensor([0.3, 0.6]))
        mixture = td.MixtureSameFamily(td.Categorical(probs=torch.ones(2)), d)
        return d.enumerate_support(), td.kl_divergence(d, td.Geometric(0.2)), d.crps(2.0), mixture.entropy()

    traced = torch.jit.trace(sums, torch.tensor(3.0), check_trace=False)
    torch.testing.assert_close(traced(torch.tensor(20.0)), sums(torch.tensor(20.0)))
    with pytest.raises(NotImplementedError, match="depends on values"):
        torch.jit.trace(lambda rate: td.NegativeBinomial(3, rate).crps(2.0), torch.rand(2))


@pytest.mark.thinned(8)
@each(ONE_EACH)
def test_a_traced_module_passes_the_check_of_its_graph(case):
    x = learning(inputs_of(case))
    function = of_leaves(x, answerable(x, ("log_prob", "kl", "entropy")))
    is_learned = [leaf.requires_grad for leaf in tree_leaves(x)]

    class Module(torch.nn.Module):
        def forward(
            self, *leaves
        ):  # The check traces again under no_grad, where no product needs a gradient.
            return function(*[leaf * 1 if learned else leaf for leaf, learned in zip(leaves, is_learned)])

    with torch.jit.optimized_execution(False):
        assert_same_function(torch.jit.trace(Module(), tuple(tree_leaves(x))), function, x)


def test_no_formula_relies_on_no_grad():
    """A trace does not record it, so what it shields would get gradients there. Indices have none."""
    folders = [Path(td.__file__).parent / name for name in ("_kernels", "_families")]
    paths = [path for folder in folders for path in folder.rglob("*.py")]
    assert paths
    assert [path.name for path in paths if re.search(r"with torch\.no_grad\(", path.read_text("utf-8"))] == []


def test_a_traced_kl_notices_that_bounds_differ():
    def divergence(low, other_low):
        return td.kl_divergence(td.TanhNormal(0.3, 0.7, low, 1.0), td.TanhNormal(0.3, 0.7, other_low, 1.0))

    traced = torch.jit.trace(divergence, (torch.tensor(-1.0), torch.tensor(-1.0)))
    bounds = torch.tensor(-1.0), torch.tensor(-2.0)
    assert traced(*bounds) > 0.1
    torch.testing.assert_close(traced(*bounds), divergence(*bounds))


@pytest.mark.parametrize(("traced_at", "run_at"), [(3, 5000), (5000, 3), (5000, 9000)])
def test_a_trace_serves_sizes_on_either_side_of_a_chunk(traced_at, run_at):
    def function(a):
        return td.Gamma(a, 1.0).cdf(2.0)

    a = torch.rand(run_at) + 1
    got = torch.jit.trace(function, torch.ones(traced_at), check_trace=False)(a)
    torch.testing.assert_close(got, torch.special.gammainc(a, torch.tensor(2.0)))


def test_a_search_under_a_trace_and_fake_tensors():
    def quantile(loc, level):
        return td.MixtureSameFamily(td.Categorical(logits=loc / 3), td.Logistic(loc, 1.0)).icdf(level)

    inputs = torch.tensor([[0.0, 3.0], [-2.0, 1.0]]), torch.tensor([1e-9, 0.7])
    with torch.jit.optimized_execution(False):
        traced = torch.jit.trace(quantile, (torch.zeros(3, 2), torch.rand(3)), check_trace=False)
        torch.testing.assert_close(traced(*inputs), quantile(*inputs))
    with FakeTensorMode() as mode:
        assert quantile(*map(mode.from_tensor, inputs)).shape == (2,)


@pytest.mark.parametrize("sample_shape", [(), (3,)])
@pytest.mark.parametrize("size", [(40, 30_000), (3000, 500)], ids=str)
def test_a_seed_gives_one_sample_of_a_vocabulary(size, sample_shape):
    def sample(logits):
        return td.Categorical(logits=logits).sample(sample_shape)

    logits = torch.randn(size, dtype=torch.float64)
    graph = make_fx(sample, tracing_mode="fake")(logits)
    assert_same_function(lambda x: [graph(x)], lambda x: [sample(x)], Inputs(logits, [], [], []))


def test_a_traced_index_may_turn_negative():
    traced = torch.jit.trace(lambda x, i: td.Normal(x, 1.0)[i].mean, (torch.zeros(3), torch.tensor([0, 1])))
    assert traced(torch.arange(3.0), torch.tensor([-1, 0])).tolist() == [2, 0]


@pytest.mark.thinned(4)
@each(ONE_EACH)
def test_fake_tensors(case):
    x = inputs_of(case)
    questions = affordable(x)
    with FakeTensorMode(allow_non_fake_inputs=shares_a_tensor(x.d)) as mode:
        found = tensors_of(answers(tree_map_only(torch.Tensor, mode.from_tensor, x), questions))
    want = tensors_of(answers(x, questions))
    assert [(y.shape, y.dtype) for y in found] == [(y.shape, y.dtype) for y in want]


@each([case for case in ONE_EACH if isinstance(case.build(), COMMON)])
def test_make_fx(case):
    x = inputs_of(case, shift=0)
    function = of_leaves(x, answerable(x, ("log_prob", "sample")))
    graph = make_fx(function, tracing_mode="fake")(*tree_leaves(x))
    assert_same_function(graph, function, inputs_of(case, (2, 0, 1)))


@pytest.mark.parametrize("mode", ["real", "fake"])
@pytest.mark.parametrize("kind", [flat_dict, dataclass, normal, categorical])
def test_make_fx_of_batch_operations(kind, mode):
    def moves(x, index):
        x = torch.cat([x[1:], x[:1]]).view(-1, 2).transpose(0, 1)[:, index].clone()
        x[0] = x[1].flip(0)
        return x[index % 2]

    graph = make_fx(lambda rows, index: tensors_of(moves(kind(rows), index)), tracing_mode=mode)
    rows, index = torch.arange(8).flip(0), torch.tensor([3, -1, 0])
    found = graph(torch.arange(8), torch.tensor([0, 1, 2]))(rows, index)
    for got, want in zip(found, tensors_of(kind(moves(rows, index))), strict=True):
        assert_same(got, want)


@pytest.mark.thinned(2)
@each(ONE_EACH)
def test_saved_tensor_hooks(case):
    """Under hooks a saved tensor comes back as another one, with other strides, or is computed again."""
    x = inputs_of(case, dtype=torch.float64)
    x = learning(x._replace(other=x.other[:1]))
    x = x._replace(other=x.other.expand(3))
    function = of_leaves(x, affordable(x))

    def offloaded(*leaves):
        with torch.autograd.graph.saved_tensors_hooks(
            lambda saved: saved.detach().contiguous().clone(), lambda y: y
        ):
            return function(*leaves)

    assert_same_function(offloaded, function, x)
    assert_same_function(lambda *leaves: checkpoint(function, *leaves, use_reentrant=False), function, x)
