"""The three heads under Inductor, against the same formulas written on bare tensors."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import softplus

import tensordist
from benchmarks.timing import OURS, Work

HALF_LOG_TWO_PI = 0.5 * math.log(2 * math.pi)
Results = tuple[Tensor, ...]


def normal(loc: Tensor, scale: Tensor) -> Results:
    d = tensordist.Normal(loc, scale, event_dims=1)
    draw = d.rsample()
    return draw, d.log_prob(draw), d.entropy()


def bare_normal(loc: Tensor, scale: Tensor) -> Results:
    draw = loc + scale * torch.randn_like(loc)
    log_prob = -0.5 * ((draw - loc) / scale) ** 2 - scale.log() - HALF_LOG_TWO_PI
    return draw, log_prob.sum(-1), (scale.log() + 0.5 + HALF_LOG_TWO_PI).sum(-1)


def tanh_normal(loc: Tensor, scale: Tensor) -> Results:
    return tensordist.TanhNormal(loc, scale, event_dims=1).rsample_and_log_prob()


def bare_tanh_normal(loc: Tensor, scale: Tensor) -> Results:
    noise = torch.randn_like(loc)
    u = loc + scale * noise
    log_prob = -0.5 * noise**2 - scale.log() - HALF_LOG_TWO_PI - 2 * (math.log(2) - u - softplus(-2 * u))
    return u.tanh(), log_prob.sum(-1)


def categorical(logits: Tensor) -> Results:
    d = tensordist.Categorical(logits=logits)
    draw = d.sample()
    return draw, d.log_prob(draw), d.entropy()


def bare_categorical(logits: Tensor) -> Results:
    log_probs = logits.log_softmax(-1)
    totals = logits.softmax(-1).cumsum(-1, dtype=torch.float64)
    draw = (totals < torch.rand_like(totals[:, :1]) * totals[:, -1:]).sum(-1, keepdim=True)
    return draw[:, 0], log_probs.gather(-1, draw)[:, 0], -(log_probs.exp() * log_probs).sum(-1)


def works(device: torch.device) -> Iterator[Work]:
    loc, scale = torch.randn(16384, 32, device=device), torch.rand(16384, 32, device=device) + 0.3
    heads: list[tuple[str, Callable[..., Results], Callable[..., Results], tuple[Tensor, ...]]] = [
        ("Normal", normal, bare_normal, (loc, scale)),
        ("TanhNormal", tanh_normal, bare_tanh_normal, (loc, scale)),
        ("Categorical", categorical, bare_categorical, (torch.randn(16384, 18, device=device),)),
    ]
    for name, ours, bare, inputs in heads:
        compiled: dict[str, Any] = {
            OURS: torch.compile(ours, fullgraph=True),
            "bare tensors": torch.compile(bare),
        }
        runners = {library: lambda run=run, inputs=inputs: run(*inputs) for library, run in compiled.items()}
        yield Work(name, "x".join(map(str, inputs[0].shape)), 0.91, runners)
