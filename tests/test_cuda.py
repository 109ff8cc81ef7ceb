"""On a GPU: the CPU's answers, the right laws, and no wait for the device."""

import contextlib

import pytest
import torch
from torch.utils import _pytree

import tensordist as td
from tensordist.testing import check_distribution
from tensordist.testing._subject import answer, unvalidated
from tests.cases import CASES, ORDINARY
from tests.containers.kinds import KINDS, assert_same
from tests.families.crossing import each, tensors_of

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")


def on_gpu(tree):
    return _pytree.tree_map(lambda leaf: leaf.cuda(), tree)


@contextlib.contextmanager
def no_waiting():
    torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode("default")


@pytest.mark.parametrize("kind", KINDS)
def test_batch_operations(kind):
    rows = torch.arange(12).view(3, 4)
    c = kind(rows).pin_memory().cuda(non_blocking=True)
    for index in (torch.tensor([2, -1]), rows % 5 == 0, (..., torch.tensor([1]))):
        assert_same(c[index].cpu(), kind(rows[index]))
        assert_same(c[_pytree.tree_map_only(torch.Tensor, torch.Tensor.cuda, index)].cpu(), kind(rows[index]))
    c[torch.tensor([0]).cuda()], rows[0] = kind(rows[1]), rows[1]
    assert_same(
        torch.where(rows.cuda() > 5, c, c.flip(1)).cpu(), kind(torch.where(rows > 5, rows, rows.flip(1)))
    )


@each(ORDINARY)
def test_the_answers_of_the_cpu(case):
    def answers(d, value):
        results = [d.log_prob(value), *(answer(d, name) for name in ("entropy", "mean", "variance", "mode"))]
        if not d.event_shape and isinstance(value, torch.Tensor):
            results += [
                answer(d, "log_cdf", value),
                answer(d, "log_survival", value),
                answer(d, "icdf", 0.31),
            ]
        return tensors_of([*results, td.kl_divergence(d, d.clone()) if td.has_kl(d, d) else None])

    d = case.build()
    value = d.sample((20,))
    for got, want in zip(answers(d.cuda(), on_gpu(value)), answers(d, value), strict=True):
        assert got.is_cuda
        torch.testing.assert_close(got.cpu(), want, rtol=1e-8, atol=1e-9, equal_nan=True)


@each([case for case in CASES if "float32" not in case.without])
def test_samplers(case):
    laws = [
        law
        for law in ("shapes_and_dtypes", "own_samples", "generator", "sampler_fit")
        if law not in case.without
    ]
    report = check_distribution(case.build().float().cuda(), laws=laws)
    assert report.passed, str(report)


@each([case for case in ORDINARY if "meta_device" not in case.without])
def test_hot_paths_never_wait(case):
    d = unvalidated(case.build().float().cuda())
    value = d.sample()
    with no_waiting():
        results = [d.log_prob(value), d[None][0].log_prob(value), d.sample(), answer(d, "rsample")]
    assert all(result.is_cuda for result in tensors_of(results))


@pytest.mark.parametrize(
    "head",
    [
        lambda x: td.Normal(x, 0.5, event_dims=1),
        lambda x: td.TanhNormal(x, 0.5, event_dims=1),
        lambda x: td.TanhNormal(x, 0.5, -2.0, 3.0, event_dims=1),
        lambda x: td.TruncatedNormal(x, 0.5, -1.0, 1.0, event_dims=1),
        lambda x: td.Categorical(logits=x),
        lambda x: td.Categorical(logits=x, mask=x >= x[..., :1], unimix=0.01),
        lambda x: td.Joint({"a": td.Bernoulli(logits=x, event_dims=1), "b": td.OneHotCategorical(logits=x)}),
    ],
)
def test_a_policy_step_is_captured_in_a_cuda_graph(head):
    torch.distributions.Distribution.set_default_validate_args(False)
    x, index = torch.randn(64, 6, device="cuda"), torch.arange(32, device="cuda")

    def step():
        d = head(x)
        action, score = d.sample_and_log_prob()
        batch = td.TensorDict({"policy": d, "action": action, "score": score}, (64,))[index]
        return batch, d.entropy(), td.kl_divergence(d, head(x + 1))

    step()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        batch, entropy, divergence = step()
    x.normal_()
    graph.replay()
    torch.testing.assert_close(batch["score"], head(x[:32]).log_prob(batch["action"]))
    torch.testing.assert_close((entropy, divergence), step()[1:])
