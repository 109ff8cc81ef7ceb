"""The mean of `logsumexp(shifts + scale * G)` over independent standard Gumbel noise G. All in float64.

A logsumexp plus Gumbel noise is distributed as the largest of its terms, each with Gumbel noise G' of its own.
That maximum's cdf is the product of shifted copies of the cdf of `scale * G + G'`, which is a Fourier series
with gamma functions for coefficients. So one matrix product gives every copy at every node of one integral.
"""

import functools
import math
import operator

import torch
from torch import Tensor

from containers import is_recorded
from tensordist._kernels.chunked import chunk_size, recomputed
from tensordist._kernels.clamping import clamp
from tensordist._kernels.elementary import EULER_GAMMA
from tensordist._kernels.stirling import STIRLING_SERIES

_CLASSES_PER_CHUNK = 2048
_STIRLING_START = 8


def mean_logsumexp(shifts: Tensor, scale: Tensor, dtype: torch.dtype) -> Tensor:
    """The mean for each row of `shifts`, to the precision of `dtype`. `scale` broadcasts with the rows.

    `scale` may have either sign but is not zero. Each row needs one shift above -inf.
    """
    classes = operator.index(shifts.shape[-1])
    function = functools.partial(_mean_logsumexp, (30 if dtype is torch.float64 else 19) + math.log(classes))
    shifts, scales = torch.broadcast_tensors(shifts, scale.unsqueeze(-1))
    size = chunk_size(shifts.device, _CLASSES_PER_CHUNK)
    if is_recorded() or shifts.numel() <= size:
        return function(shifts, scale.unsqueeze(-1))
    rows = max(1, size // classes)
    blocks = shifts.reshape(-1, classes).split(rows)
    columns = (
        [scale.view(1, 1)] * len(blocks) if scale.numel() == 1 else scales[..., 0].reshape(-1, 1).split(rows)
    )
    means = [recomputed(function, *chunk) for chunk in zip(blocks, columns, strict=True)]
    return torch.cat(means).view(shifts.shape[:-1])


def _mean_logsumexp(reach: float, shifts: Tensor, scale: Tensor) -> Tensor:
    """The error is about `exp(-reach)` per class, in units of `1 + |scale|`."""
    # In this unit the noise has tails no heavier than exp(-|x|) and is equally smooth, whatever the scale.
    unit = 1 + scale.detach().abs()
    shifts, first, second = shifts / unit, scale / unit, 1 / unit
    upper_tail = torch.maximum(first.detach(), second)
    centre = upper_tail * (shifts.detach() / upper_tail).logsumexp(-1, keepdim=True)
    offsets = clamp(shifts - centre, min=-3 * reach)

    nodes, weights = _rule(reach, operator.index(shifts.shape[-1]), shifts)
    cdfs = _noise_cdfs(nodes, offsets, first, second, reach)
    cdf_of_largest = clamp(cdfs, min=1e-30).log().sum(-2).exp()
    # The nodes are symmetric about zero, so 1/2 does the work of the step function there.
    mean = ((0.5 - cdf_of_largest) * weights).sum(-1, keepdim=True)
    return (unit * (centre + mean)).squeeze(-1) - EULER_GAMMA


def _rule(reach: float, classes: int, like: Tensor) -> tuple[Tensor, Tensor]:
    """The trapezoid rule in `asinh(x / 3)` out to `reach`. The maximum of many classes has a steeper cdf."""
    half = math.ceil(reach * (1.5 + 0.5 * math.log(classes)))
    step = math.asinh(reach / 3) / half
    steps = step * torch.arange(-half, half + 1, dtype=like.dtype, device=like.device)
    return 3 * steps.sinh(), 3 * step * steps.cosh()


def _noise_cdfs(nodes: Tensor, offsets: Tensor, first: Tensor, second: Tensor, reach: float) -> Tensor:
    """The cdf of `offsets + first * G + second * G'` at `nodes`, which go along a new last dimension.

    This is the midpoint rule on the Gil-Pelaez integral, which holds within `reach` of the offset.
    """
    terms = math.ceil(0.65 * reach**2 / math.pi)  # The amplitudes fall as exp(-π frequency / 2).
    halves = 0.5 + torch.arange(terms, dtype=nodes.dtype, device=nodes.device)
    frequencies = halves * (math.pi / reach)
    moduli, phases = _gumbel_spectrum(torch.stack([first, second]).unsqueeze(-1) * frequencies)
    amplitudes = moduli[0] * moduli[1] / (math.pi * halves)
    angles = torch.addcmul(phases[0] + phases[1], offsets.unsqueeze(-1), frequencies)
    waves = frequencies.unsqueeze(-1) * nodes
    series = (amplitudes * angles.cos()) @ waves.sin() - (amplitudes * angles.sin()) @ waves.cos()
    return (series + 0.5).masked_fill(nodes - reach > offsets.unsqueeze(-1), 1.0)


def _gumbel_spectrum(x: Tensor) -> tuple[Tensor, Tensor]:
    """The modulus and phase of the characteristic function Γ(1 - ix), by Stirling's series at 8 + ix."""
    angle, squared = torch.atan(x / _STIRLING_START), x.square() + _STIRLING_START**2
    phase = x - x * squared.log() / 2 - (_STIRLING_START - 0.5) * angle
    power = squared.rsqrt()
    for k, coefficient in enumerate(STIRLING_SERIES):
        phase, power = phase + coefficient * power * torch.sin((2 * k + 1) * angle), power / squared
    for k in range(1, _STIRLING_START):
        phase = phase + torch.atan(x / k)
    return (math.pi * x / torch.sinh(math.pi * x)).sqrt(), phase
