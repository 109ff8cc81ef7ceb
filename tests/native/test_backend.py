"""When the kernels run and when they stand aside, and what they must survive."""

import math
import os
import subprocess
import sys
import threading
from pathlib import Path

import pytest
import torch
from torch.autograd import forward_ad
from torch.distributions import constraints
from torch.utils._python_dispatch import TorchDispatchMode

import tensordist as td
from tensordist._kernels import categorical
from tensordist._kernels.checks import surely_are_logits, surely_satisfies
from tensordist._kernels.native import torch_formulas_only

INF, NAN = math.inf, math.nan


def run_python(program, **environment):
    return subprocess.run(
        [sys.executable, "-c", program],
        env=os.environ | environment,
        cwd=Path(td.__file__).parents[1],
        capture_output=True,
        text=True,
        timeout=300,
    )


def test_the_environment_variable_and_a_missing_extension():
    program = """if True:
        import os, runpy, sys
        for switch, is_missing in ("0", False), ("", True), ("1", True), ("off", False):
            os.environ["TENSORDIST_NATIVE"] = switch
            if is_missing:
                sys.modules["tensordist._kernels._native"] = None
            try:
                print(runpy.run_path("tensordist/_kernels/native.py")["backend"]())
            except (ImportError, ValueError) as error:
                print(error)
    """
    assert run_python(program).stdout.splitlines() == [
        "torch",
        "torch",
        "TENSORDIST_NATIVE is 1, but tensordist was installed without a compiler",
        "TENSORDIST_NATIVE must be 0 or 1, got 'off'",
    ]


def log_prob(concentration):
    return td.Gamma(concentration, 2.0, validate_args=False).log_prob(torch.tensor([0.5, 3.0]))


class Subclass(torch.Tensor):
    pass


class Dispatching(TorchDispatchMode):
    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        return function(*args, **kwargs or {})


def under(context):
    def call(x):
        with context():
            return log_prob(x)

    return call


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "call",
    [
        under(torch_formulas_only),
        under(Dispatching),
        under(forward_ad.dual_level),
        under(lambda: torch.device("cpu")),
        lambda x: log_prob(x.as_subclass(Subclass)).as_subclass(torch.Tensor),
        lambda x: torch.vmap(log_prob)(x[None])[0],
        lambda x: torch.func.jvp(log_prob, (x,), (x,))[0],
        lambda x: torch.jit.trace(log_prob, x + 1, check_trace=False)(x),
        lambda x: torch.compile(log_prob, backend="eager", fullgraph=True)(x),
        lambda x: log_prob(torch.complex(x, -x).conj().imag),
    ],
    ids=["off", "dispatch", "forward", "function", "subclass", "vmap", "jvp", "trace", "compile", "negated"],
)
def test_whatever_must_see_the_operations_gets_the_torch_formula(call, calls):
    x = torch.tensor([1.5, 4.0])
    got = call(x)
    assert not calls
    torch.testing.assert_close(got, log_prob(x))
    assert calls == ["gamma_log_prob"]


def test_a_subclass_keeps_its_own_formula(calls):
    class Doubled(td.Normal):
        def _log_prob(self, value):
            return 2 * super()._log_prob(value)

    torch.testing.assert_close(Doubled(0.0, 1.0).log_prob(1.0), 2 * td.Normal(0.0, 1.0).log_prob(1.0))


@pytest.mark.parametrize("sample_shape", [(), (3,)])
def test_a_seed_gives_the_same_samples_and_gradients(sample_shape, calls):
    concentration = torch.tensor([[1e-3, 1e-3, 2e-3], [0.5, 2.0, 1e4]], requires_grad=True)

    def outcome():
        samples = td.Dirichlet(concentration).rsample(sample_shape, torch.Generator().manual_seed(0))
        return samples, torch.autograd.grad(samples[..., 0].sum(), concentration)

    got = outcome()
    with torch_formulas_only():
        torch.testing.assert_close(got, outcome(), rtol=1e-5, atol=1e-30)
    assert "dirichlet_shares backward" in calls


def test_batched_and_repeated_gradients(calls):
    x = torch.tensor([1.5, 4.0], dtype=torch.float64, requires_grad=True)

    def at_itself(x):
        return td.Gamma(x, x.exp()).log_prob(x)

    assert torch.autograd.gradcheck(at_itself, x, check_batched_grad=True)
    assert torch.autograd.gradgradcheck(at_itself, x)
    assert "gamma_log_prob backward" in calls


def test_a_write_between_forward_and_backward_is_refused(calls):
    concentration = torch.tensor([1.5, 4.0], requires_grad=True).clone()
    result = log_prob(concentration)
    concentration += 1
    with pytest.raises(RuntimeError, match="inplace"):
        result.sum().backward()


@pytest.mark.parametrize("classes", [3, 100])
def test_an_index_out_of_range_reads_nothing_outside_its_row(classes, instructions):
    logits = torch.randn(8, classes, requires_grad=True)
    index = torch.tensor([-1, classes, 2**62, -(2**63), 2**32, 2**24 + 1, -100, 1])
    got = td.Categorical(logits=logits, validate_args=False).log_prob(index)
    assert got[:7].tolist() == [-INF] * 7
    torch.testing.assert_close(got[7], logits[7].log_softmax(0)[1])
    assert not torch.autograd.grad(got, logits, torch.ones(8))[0][:7].any()
    with pytest.raises(ValueError, match="support"):
        td.Categorical(logits=logits).log_prob(index)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_logits_in_half_precision_give_float32_results_and_rounded_gradients(dtype, calls):
    logits = (torch.randn(3, 5000) * torch.tensor([[1e-6], [1.0], [9.0]])).to(dtype).requires_grad_()
    wide, mask = logits.detach().float().requires_grad_(), torch.rand(5000) < 0.9
    got, want = (categorical.categorical_entropy(x, mask, torch.full((3,), 0.7)) for x in (logits, wide))
    assert torch.equal(got, want)
    gradient, exact = torch.autograd.grad((got + want).sum(), (logits, wide))
    assert torch.equal(gradient, exact.to(dtype))
    assert calls.count("categorical_entropy backward") == 2


EDGES = [-INF, -1.0, -1e-45, 0.0, 1e-45, 0.1, 0.5, 1.0, 1.0000001, 2.0, 2.5, 3.0, 1e6, INF, NAN]


@pytest.mark.parametrize(
    "constraint",
    [
        constraints.real,
        constraints.positive,
        constraints.nonnegative,
        constraints.unit_interval,
        constraints.boolean,
        constraints.nonnegative_integer,
        constraints.positive_integer,
        constraints.less_than(0.1),
        constraints.half_open_interval(0.1, 1.0),
        constraints.integer_interval(0, torch.tensor(2.0)),
    ],
    ids=str,
)
def test_a_check_agrees_with_its_constraint(constraint, instructions):
    for dtype in (torch.float32, torch.float64):
        edges = torch.tensor(EDGES, dtype=dtype)
        valid = edges[constraint.check(edges)][0]
        for position, edge in enumerate(edges):
            values = valid.repeat(2, 1100)[:, ::2]
            values[1, 549 - 37 * position] = edge
            assert surely_satisfies(constraint, values) == constraint.check(edge), edge


@pytest.mark.parametrize("classes", [3, 70])
def test_the_check_of_a_simplex(classes, instructions):
    for head, holds in [
        ([0, 1], True),
        ([0.3, 0.7], True),
        ([0.3, 0.70001], False),
        ([-1, 2], False),
        ([NAN, 1], False),
    ]:
        points = torch.full((40, classes), 1 / classes)
        points[33] = torch.tensor(head + [0.0] * (classes - 2))
        assert surely_satisfies(constraints.simplex, points) == holds, head


def test_a_check_reads_a_broadcast_value_once(extension):
    assert surely_satisfies(constraints.positive, torch.ones(3).expand(10**15, 3))


@pytest.mark.parametrize("classes", [3, 70])
def test_the_check_of_logits(classes, instructions):
    first = torch.arange(classes) == 0
    for head, rest, mask, holds in [
        (0, -INF, None, True),
        (-INF, -INF, None, False),
        (INF, 0, None, False),
        (NAN, 0, None, False),
        (INF, 0, ~first, True),
        (NAN, 0, ~first, False),
        (-INF, 0, first, False),
    ]:
        logits = torch.zeros(40, classes)
        logits[33] = torch.where(first, head, rest)
        assert surely_are_logits(logits, mask) == holds, (head, rest, mask)


def test_the_extension_refuses_what_is_no_call_of_a_kernel(extension):
    number, x = extension.KERNELS.index("normal_log_prob"), torch.ones(3)
    for event_dims, arguments in [
        (0, (x, x)),
        (0, (x, x, None)),
        (0, (x, x, "x")),
        (0, (x, x, torch.ones(4))),
        (0, (x, x, x.double())),
        (0, (x, x, x.to("meta"))),
        (0, (x, x, x.to_sparse())),
        (0, (x, x, torch.ones([1] * 40))),
        (0, (1.0, 1.0, 10**400)),
        (2, (x, x, x)),
        (-1, (x, x, x)),
    ]:
        assert extension.forward(number, event_dims, arguments) is None
    assert extension.backward(number, 0, (x, x, x), (torch.ones(2),)) is None
    with pytest.raises(IndexError):
        extension.forward(len(extension.KERNELS), 0, ())
    with pytest.raises(TypeError):
        extension.forward(number, 0, [x, x, x])


def test_other_threads_run_during_a_kernel(extension):
    d, levels, results = td.Beta(torch.full((200_000,), 3.0), 4.0), torch.rand(200_000) * 0.9 + 0.05, []
    number, interval = extension.KERNELS.index("beta_icdf"), sys.getswitchinterval()
    arguments = (d.concentration1, d.concentration0, levels, True)
    worker = threading.Thread(target=lambda: results.append(extension.forward(number, 0, arguments)))
    sys.setswitchinterval(100)  # Now only a release of the GIL lets this thread in.
    try:
        worker.start()
        has_interleaved = not results
        worker.join()
    finally:
        sys.setswitchinterval(interval)
    assert has_interleaved


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_threads_work_in_a_forked_child(extension):
    program = """if True:
        import os, signal, torch, tensordist
        torch.set_num_threads(2)
        d, x = tensordist.Gamma(torch.rand(20000) + 1, 1.0), torch.rand(20000) + 0.1
        before = d.cdf(x).tolist()
        if os.fork() == 0:
            signal.alarm(60)
            os._exit(d.cdf(x).tolist() != before)
        print(os.wait()[1])
    """
    assert run_python(program).stdout == "0\n"


def test_a_torch_without_the_quick_exchange_of_tensors(extension):
    program = """if True:
        import torch
        torch.Tensor.__dlpack_c_exchange_api__ = None
        from tensordist._kernels import _native
        scale = torch.arange(1.0, 13.0).view(3, 4)[1:, 1::2].T.requires_grad_()
        _, entropy = _native.forward(_native.KERNELS.index("normal_entropy"), 0, (scale,))
        print(torch.allclose(entropy, torch.distributions.Normal(0, scale).entropy()))
    """
    assert run_python(program).stdout == "True\n"
