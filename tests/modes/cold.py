"""Whatever mode a process first meets a family in, later calls are right. Each mode gets a fork of its own."""

import os
import sys
import traceback

import torch
from torch._subclasses import FakeTensorMode

import tensordist as td


def first_calls(x):
    """One call for each table that is kept."""
    sizes = td.MultiCategorical(x.expand(2, 3).flatten(), (2, 4)).support.base_constraint.upper_bound
    results = [td.TruncatedNormal(x, 1.0, -1.0, 1.0).entropy(), td.Gamma(x, 1.0).cdf(2.0), sizes]
    results += [td.Poisson(x).entropy(), td.LogisticNormal(x[:1], 1.0).entropy(), td.Normal(x, x).log_prob(x)]
    return sum(result.sum() for result in results)


def in_inference_mode(x):
    with torch.inference_mode():
        first_calls(x)


def with_fake_tensors(x):
    with FakeTensorMode() as mode:
        first_calls(mode.from_tensor(x))


def with_meta_as_the_default_device(x):
    with torch.device("meta"):
        first_calls(x)


def under_autocast(x):
    with torch.autocast("cpu"):
        first_calls(x)


MODES = [
    in_inference_mode,
    with_fake_tensors,
    with_meta_as_the_default_device,
    under_autocast,
    torch.func.hessian(first_calls),
    lambda x: torch.vmap(first_calls)(x[None]),
    lambda x: torch.jit.trace(first_calls, x, check_trace=False),
]


def value_and_gradient(x):
    value = first_calls(x := x.clone().requires_grad_())
    return [value.item(), *torch.autograd.grad(value, x)[0].tolist()]


def in_a_fork(function):
    """What it returns, as text."""
    reader, writer = os.pipe()
    if not (child := os.fork()):
        try:
            os.write(writer, repr(function()).encode())
        except Exception:
            traceback.print_exc()
        os._exit(0)
    os.close(writer)
    with os.fdopen(reader) as pipe:
        text = pipe.read()
    os.waitpid(child, 0)
    return text


if __name__ == "__main__":
    torch.set_num_threads(1)
    torch.manual_seed(0)
    with FakeTensorMode():  # torch's own late imports, once for all the forks.
        torch.ones(1).add(1)
    x = torch.tensor([0.5, 1.0, 2.0])
    want = in_a_fork(lambda: value_and_gradient(x))
    for mode in MODES:
        got = in_a_fork(lambda mode=mode: (mode(x), mode(x), value_and_gradient(x))[-1])
        if got != want or not want:
            sys.exit(f"after {mode.__name__}: {got}, and in a cold process {want}")
