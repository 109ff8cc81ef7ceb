"""The kernels against the torch formulas, in values and gradients, on random layouts and odd values."""

import itertools
import math
import random

import pytest
import torch

import tensordist as td
from tensordist._kernels.native import torch_formulas_only
from tests.native.uses import USES

TOLERANCE = {torch.float32: 2e-4, torch.float64: 1e-9}
BATCHES = [(), (1,), (7,), (3, 5), (2, 1, 9), (2, 3, 4), (37,), (0,), (2, 0)]
ODD = [math.nan, math.inf, -math.inf, 0.0, -1.0]
every_use = pytest.mark.parametrize("use", USES, ids=lambda use: use.name)


def laid_out(tensor, rng, event_rank):
    """The same shape, with other strides. One layout repeats a row, as broadcasting does."""
    layout = rng.choice(["dense", "sliced", "transposed", "expanded"]) if tensor.ndim else "dense"
    if layout == "sliced":
        return torch.stack([tensor] * 3, -1)[..., 1]
    if layout == "transposed":
        return tensor.transpose(0, -1).contiguous().transpose(0, -1)
    return tensor[:1].expand(tensor.shape) if layout == "expanded" and tensor.ndim > event_rank else tensor


def arguments_for(use, batch, dtype, rng, odd_share=0.0, classes=None, broadcasts=True):
    classes, tensors = classes or rng.choice([1, 2, 5, 18, 64, 65, 131]), []
    for position, argument in enumerate(use.arguments):
        shape = batch
        if position and broadcasts and rng.random() < 0.4:
            shape = tuple(rng.choice([1, size]) for size in batch[rng.randint(0, len(batch)) :])
        tensor = argument.make(torch.rand(shape + (classes,) * argument.is_table, dtype=torch.float64))
        if tensor.is_floating_point():
            odd = torch.tensor(ODD)[torch.randint(len(ODD), tensor.shape)]
            is_odd = torch.rand(tensor.shape) < odd_share / (classes if argument.is_table else 1)
            tensor = torch.where(is_odd, odd, tensor).to(dtype)
        tensors.append(laid_out(tensor, rng, argument.is_table).requires_grad_(argument.is_learned))
    return tensors


def outcome(use, event_dims, tensors):
    """The results, and the gradients of a weighted sum of them. Every call gets the same seed."""
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(1)
        results = use.call(event_dims, *tensors)
        results = results if isinstance(results, tuple) else (results,)
        weights = [torch.rand_like(result.contiguous()) + 0.5 for result in results]
    learned = [x for x in tensors if x.requires_grad]
    gradients = torch.autograd.grad(results, learned, weights, allow_unused=True, materialize_grads=True)
    return [*results, *gradients]


def assert_agree(use, event_dims, tensors, dtype):
    got = outcome(use, event_dims, tensors)
    with torch_formulas_only():
        want = outcome(use, event_dims, tensors)
    for position, (ours, theirs) in enumerate(zip(got, want, strict=True)):
        # A gradient is a sum of terms that may cancel, so its error is relative to the largest.
        scale = max([1.0, *theirs.detach().nan_to_num(0.0, 0.0, 0.0).abs().flatten().tolist()])
        floor = TOLERANCE[dtype] * (scale / 10 if position else 0.1 if "log_prob" in use.name else 1e-2)
        torch.testing.assert_close(
            ours, theirs, rtol=TOLERANCE[dtype], atol=floor, equal_nan=True, msg=lambda m: f"{m}\n{tensors}"
        )


def test_every_kernel_has_a_use(extension):
    assert {use.kernel for use in USES} == set(extension.KERNELS) - {
        "is_within",
        "is_on_simplex",
        "are_logits",
        "categorical_quantile",
    }


@pytest.mark.parametrize("dtype", [torch.float64, torch.float32, torch.bfloat16])
def test_one_seed_gives_the_same_classes(dtype, calls, instructions):
    rng = random.Random(0)
    for batch, classes in itertools.product(BATCHES, [1, 2, 18, 64, 65]):
        logits = laid_out(3 * torch.randn(*batch, classes).to(dtype), rng, 1).requires_grad_()
        mask = laid_out(torch.rand(*batch, classes) < 0.7, rng, 1)  # Some rows allow nothing.
        plain = td.Categorical(logits=logits, validate_args=False)
        for d in (plain, td.Categorical(logits=logits, mask=mask, validate_args=False).with_temperature(0.7)):
            got = d.sample(generator=torch.Generator().manual_seed(classes))
            with torch_formulas_only():
                want = d.sample(generator=torch.Generator().manual_seed(classes))
            torch.testing.assert_close(got, want)
    assert "categorical_quantile" in calls


@every_use
def test_ordinary_inputs_run_natively_and_agree(use, calls, instructions):
    rng = random.Random(use.name)
    for dtype in TOLERANCE:
        calls.clear()
        assert_agree(use, 1, arguments_for(use, (5, 7), dtype, rng), dtype)
        assert {use.kernel, f"{use.kernel} backward"} <= set(calls)


@every_use
def test_any_layout_and_any_value_agree(use, extension):
    rng = random.Random(use.name)
    for batch in BATCHES:
        dtype = rng.choice([*TOLERANCE])
        tensors = arguments_for(use, batch, dtype, rng, odd_share=rng.choice([0, 0, 0.15]))
        assert_agree(use, rng.randint(0, 2), tensors, dtype)


@every_use
def test_a_result_does_not_depend_on_its_neighbours(use, extension):
    if "rsample" in use.name or "tempered_log_prob" in use.name:
        pytest.skip("the noise or the index depends on the position")
    tensors = arguments_for(use, (37,), torch.float64, random.Random(use.name), broadcasts=False)
    with torch.no_grad():
        alone = torch.stack([use.call(0, *(x[row] for x in tensors)) for row in range(37)])
        assert torch.equal(use.call(0, *tensors), alone)
        spoiled = [torch.cat([x, x[:1] * math.nan if x.is_floating_point() else x[:1]]) for x in tensors]
        assert torch.equal(use.call(0, *spoiled)[:37], alone)


LIGHT = [
    use for use in USES if use.kernel.startswith(("normal", "categorical", "dirichlet", "tanh_normal_s"))
]


@pytest.mark.parametrize("use", LIGHT, ids=lambda use: use.name)
@pytest.mark.parametrize("threads", [1, 3])
def test_many_blocks_and_threads_agree(use, threads, extension):
    rng, has_table = random.Random(f"{use.name} {threads}"), any(x.is_table for x in use.arguments)
    torch.set_num_threads(threads)
    for batch in [(59, 7, 5), (2, 1031)] if has_table else [(1999, 7, 5), (2, 35003)]:
        tensors = arguments_for(use, batch, torch.float64, rng, classes=rng.choice([19, 67]))
        assert_agree(use, rng.randint(0, 2), tensors, torch.float64)


@every_use
def test_second_derivatives_agree(use, extension):
    tensors = arguments_for(use, (3,), torch.float64, random.Random(use.name), classes=4)
    learned = [x for x in tensors if x.requires_grad]

    def second_derivatives():
        torch.manual_seed(1)
        results = use.call(1, *tensors)
        total = sum(x.square().sum() for x in (results if isinstance(results, tuple) else (results,)))
        first = torch.autograd.grad(total, learned, create_graph=True, materialize_grads=True)
        return torch.autograd.grad(sum(x.sum() for x in first), learned, materialize_grads=True)

    got = second_derivatives()
    with torch_formulas_only():
        torch.testing.assert_close(got, second_derivatives(), rtol=1e-8, atol=1e-9)
