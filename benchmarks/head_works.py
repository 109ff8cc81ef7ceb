"""Policy heads, against torch.distributions, tensorcontainer, tensordict, TorchRL and Stable-Baselines3.

Each runner builds its distribution and returns what a training step needs from it.
"""

from collections.abc import Callable, Iterator
from typing import Any

import tensorcontainer.tensor_distribution as tc
import tensordict
import torch
import torchrl.modules as rl
from stable_baselines3.common import distributions as sb3
from tensordict.nn import CompositeDistribution, set_composite_lp_aggregate
from torch import Tensor
from torch import distributions as td

import tensordist
from benchmarks.timing import OURS, Runner, Work

Builders = dict[str, Callable[[], Any]]


def _sample_log_prob_and_entropy(d: Any) -> tuple[Tensor, ...]:
    return d.log_prob(d.sample()), d.entropy()


def _reparameterised_with_entropy(d: Any) -> tuple[Tensor, ...]:
    draw = d.rsample() if hasattr(d, "rsample") else d.sample()  # SB3's sample is reparameterised.
    return draw, d.log_prob(draw), d.entropy()


def _reparameterised(d: Any) -> tuple[Tensor, ...]:
    if hasattr(d, "rsample_and_log_prob"):
        return tuple(d.rsample_and_log_prob())
    draw = d.rsample()
    return draw, d.log_prob(draw)


def runners_of(step: Callable[[Any], Any], builders: Builders) -> dict[str, Runner]:
    return {library: lambda build=build: step(build()) for library, build in builders.items()}


def normal_builders(loc: Tensor, scale: Tensor) -> Builders:
    head = sb3.DiagGaussianDistribution(loc.shape[-1])
    log_scale = scale.detach().log().requires_grad_(loc.requires_grad)
    return {
        OURS: lambda: tensordist.Normal(loc, scale, event_dims=1),
        "torch": lambda: td.Independent(td.Normal(loc, scale), 1),
        "tensorcontainer": lambda: tc.TensorIndependent(tc.TensorNormal(loc, scale), 1),
        "TorchRL": lambda: rl.IndependentNormal(loc, scale),
        "SB3": lambda: head.proba_distribution(loc, log_scale),
    }


def _normal(loc: Tensor, scale: Tensor) -> dict[str, Runner]:
    return runners_of(_reparameterised_with_entropy, normal_builders(loc, scale))


def tanh_normal_runners(loc: Tensor, scale: Tensor) -> dict[str, Runner]:
    head = sb3.SquashedDiagGaussianDistribution(loc.shape[-1])
    log_scale = scale.detach().log().requires_grad_(loc.requires_grad)
    builders: Builders = {
        OURS: lambda: tensordist.TanhNormal(loc, scale, event_dims=1),
        "torch": lambda: td.Independent(
            td.TransformedDistribution(td.Normal(loc, scale), td.TanhTransform(cache_size=1)), 1
        ),
        "tensorcontainer": lambda: tc.TensorIndependent(tc.TensorTanhNormal(loc, scale), 1),
        "TorchRL": lambda: rl.TanhNormal(loc, scale, event_dims=1),
    }
    return runners_of(_reparameterised, builders) | {"SB3": lambda: head.log_prob_from_params(loc, log_scale)}


def categorical_builders(logits: Tensor) -> Builders:
    head = sb3.CategoricalDistribution(logits.shape[-1])
    return {
        OURS: lambda: tensordist.Categorical(logits=logits),
        "torch": lambda: td.Categorical(logits=logits),
        "tensorcontainer": lambda: tc.TensorCategorical(logits=logits),
        "SB3": lambda: head.proba_distribution(logits),
    }


def _categorical(logits: Tensor) -> dict[str, Runner]:
    return runners_of(_sample_log_prob_and_entropy, categorical_builders(logits))


def _joint(loc: Tensor, scale: Tensor, logits: Tensor) -> dict[str, Runner]:
    def ours() -> tuple[Tensor, ...]:
        parts = {
            "move": tensordist.Normal(loc, scale, event_dims=1),
            "pick": tensordist.Categorical(logits=logits),
        }
        return _sample_log_prob_and_entropy(tensordist.Joint(parts))

    def composite() -> tuple[Tensor, ...]:
        params = tensordict.TensorDict(
            {"move": {"loc": loc, "scale": scale}, "pick": {"logits": logits}}, len(loc)
        )
        with set_composite_lp_aggregate(True):
            return _sample_log_prob_and_entropy(
                CompositeDistribution(params, {"move": td.Normal, "pick": td.Categorical})
            )

    return {OURS: ours, "tensordict": composite}


def _divergence(ours: Callable[[int], Any], torchs: Callable[[int], Any]) -> dict[str, Runner]:
    return {
        OURS: lambda: (tensordist.kl_divergence(ours(0), ours(1)),),
        "torch": lambda: (td.kl_divergence(torchs(0), torchs(1)),),
    }


def works(device: torch.device, gradients: bool = False) -> Iterator[Work]:
    def real(*shape: int) -> Tensor:
        return torch.randn(shape, device=device).requires_grad_(gradients)

    def positive(*shape: int) -> Tensor:
        return (torch.rand(shape, device=device) + 0.3).requires_grad_(gradients)

    sizes = (1, 6), (256, 6), (16384, 32)
    for name, runners, targets in (
        ("Normal", _normal, (1.5, 1.5, 1)),
        ("TanhNormal", tanh_normal_runners, (1.5, 1.5, 1.3)),
    ):
        for (rows, width), needs in zip(sizes, targets, strict=True):
            yield Work(
                name,
                f"{rows}x{width}",
                needs,
                runners(real(rows, width), positive(rows, width)),
                "nine heads",
            )
    for rows in (1, 256, 16384):
        yield Work("Categorical", f"{rows}x18", 2, _categorical(real(rows, 18)), "nine heads")
    yield Work("Categorical", "64x50257", 3, _categorical(real(64, 50257)))

    loc, scale, logits = (
        [real(256, 6) for _ in "pq"],
        [positive(256, 6) for _ in "pq"],
        [real(256, 18) for _ in "pq"],
    )
    mask = (torch.rand(256, 18, device=device) < 0.7).index_fill(1, torch.tensor([0], device=device), True)
    masked: Builders = {
        OURS: lambda: tensordist.Categorical(logits=logits[0], mask=mask),
        "TorchRL": lambda: rl.MaskedCategorical(logits=logits[0], mask=mask),
    }
    yield Work("masked Categorical", "256x18", 1, runners_of(_sample_log_prob_and_entropy, masked))
    # tensorcontainer's class of this name is a clamp, which is other work.
    truncated: Builders = {
        OURS: lambda: tensordist.TruncatedNormal(loc[0], scale[0], -1.0, 1.0, event_dims=1),
        "TorchRL": lambda: rl.TruncatedNormal(loc[0], scale[0]),
    }
    yield Work("TruncatedNormal", "256x6", 1, runners_of(_reparameterised, truncated))
    yield Work("Joint", "256x(6 + 18)", 1, _joint(loc[0], scale[0], logits[0]))
    normals = _divergence(
        lambda i: tensordist.Normal(loc[i], scale[i], event_dims=1),
        lambda i: td.Independent(td.Normal(loc[i], scale[i]), 1),
    )
    yield Work("KL of Normals", "256x6", 1, normals)
    tables = _divergence(
        lambda i: tensordist.Categorical(logits=logits[i]), lambda i: td.Categorical(logits=logits[i])
    )
    yield Work("KL of Categoricals", "256x18", 1, tables)
    latents = real(1024, 32, 32)
    one_hot: Builders = {
        OURS: lambda: tensordist.OneHotCategoricalStraightThrough(logits=latents),
        "torch": lambda: td.OneHotCategoricalStraightThrough(logits=latents),
        "tensorcontainer": lambda: tc.TensorOneHotCategoricalStraightThrough(logits=latents),
        "TorchRL": lambda: rl.OneHotCategorical(logits=latents),
    }
    yield Work("straight-through one-hot", "1024x32x32", 1, runners_of(_reparameterised, one_hot))
