"""What a training step asks of a distribution, with its backward pass."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import softplus

import tensordist
from benchmarks import head_works
from benchmarks.timing import OURS, Runner, Work

ROWS = (64, 1024, 16384)


def with_backward(runner: Callable[[], tuple[Tensor, ...]]) -> Runner:
    def run() -> None:
        first, *others = (result.sum() for result in runner() if result.requires_grad)
        sum(others, first).backward()

    return run


def _learned(low: float, high: float, *shape: int, device: torch.device) -> Tensor:
    return (low + (high - low) * torch.rand(shape, device=device)).requires_grad_()


def heads(device: torch.device) -> Iterator[Work]:
    """PPO's `log_prob` of given actions and `entropy`, and SAC's `rsample_and_log_prob`."""
    for name in ("Normal", "Categorical", "TanhNormal"):
        for rows in ROWS:
            width = 18 if name == "Categorical" else 6
            real, scale = (
                _learned(-2, 2, rows, width, device=device),
                _learned(0.3, 1.3, rows, width, device=device),
            )
            if name == "TanhNormal":
                runners = head_works.tanh_normal_runners(real, scale)
            elif name == "Normal":
                runners = _evaluating(head_works.normal_builders(real, scale), torch.randn_like(real))
            else:
                actions = torch.randint(width, (rows,), device=device)
                runners = _evaluating(head_works.categorical_builders(real), actions)
            timed = {library: with_backward(runner) for library, runner in runners.items()}
            yield Work(name, f"{rows}x{width}", 1.5, timed, "heads")


def _evaluating(builders: head_works.Builders, actions: Tensor) -> dict[str, Any]:
    return head_works.runners_of(lambda d: (d.log_prob(actions), d.entropy()), builders)


def densities(device: torch.device) -> Iterator[Work]:
    """Construct, `log_prob` and backward."""
    for name in ("Gamma", "Beta", "Dirichlet", "StudentT", "Poisson", "Binomial", "NegativeBinomial"):
        for count in (256, 250_000):
            first, second = (_learned(0.5, 5, count, device=device) for _ in range(2))
            probs, trials = _learned(0.05, 0.95, count, device=device), torch.randint_like(first, 1, 40)
            arguments = {
                "Dirichlet": (_learned(0.5, 5, count // 4, 4, device=device),),
                "StudentT": (first, _learned(-2, 2, count, device=device), second),
                "Poisson": (first,),
                "Binomial": (trials, probs),
                "NegativeBinomial": (first, probs),
            }.get(name, (first, second))
            families = {OURS: getattr(tensordist, name), "torch": getattr(torch.distributions, name)}
            value = families["torch"](*arguments).sample()
            runners = {
                library: with_backward(lambda f=family, a=arguments, x=value: (f(*a).log_prob(x),))
                for library, family in families.items()
            }
            yield Work(name, f"{count:,}", 1, runners, "log-densities")


def tanh_normal_entropy(device: torch.device) -> Iterator[Work]:
    """The exact entropy, against an estimate from one sample. The aim is to take at most ten times as long."""
    loc, scale = _learned(-2, 2, 4096, 17, device=device), _learned(0.3, 1.3, 4096, 17, device=device)

    def estimate() -> tuple[Tensor]:
        u = loc + scale * torch.randn_like(loc)
        log_slope = 2 * (math.log(2) - u - softplus(-2 * u))
        return ((scale.log() + 0.5 * math.log(2 * math.pi * math.e) + log_slope).sum(-1),)

    runners = {
        OURS: with_backward(lambda: (tensordist.TanhNormal(loc, scale, event_dims=1).entropy(),)),
        "one-sample estimate": with_backward(estimate),
    }
    yield Work("TanhNormal entropy", "4096x17", 0.1, runners)


def sampling_heads(device: torch.device) -> Iterator[Work]:
    for work in head_works.works(device, gradients=True):
        work.runners = {library: with_backward(runner) for library, runner in work.runners.items()}
        yield work
