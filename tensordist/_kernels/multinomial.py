"""The mathematics of counts over classes. Vectors lie along the last dimension, and work is in float64."""

import torch
from torch import Generator, Tensor
from torch.nn.functional import pad

from tensordist._kernels.class_tables import complement
from tensordist._kernels.stirling import HALF_LOG_TWO_PI, deviance, stirling_remainder

_ENTROPY_NODES = 96


def _factorial_remainder(count: Tensor) -> Tensor:
    """`log(count!) - count log(count) + count`, which is only of the size of `log(count)`."""
    empty = count == 0
    count = count.masked_fill(empty, 1)
    return (0.5 * count.log() + HALF_LOG_TWO_PI + stirling_remainder(count)).masked_fill(empty, 0)


def _poisson_surprise(count: Tensor, mean: Tensor) -> Tensor:
    return _factorial_remainder(count) + deviance(count, mean)


def log_mass_by_factorials(counts: Tensor, log_probs: Tensor) -> Tensor:
    """The textbook formula, for finite `log_probs`. Its error is about 1e-16 n log(n) for n trials."""
    terms = counts * log_probs - (counts + 1).lgamma()
    return (counts.sum(-1) + 1).lgamma() + terms.sum(-1)


def log_mass_by_deviances(counts: Tensor, log_probs: Tensor) -> Tensor:
    """The same as a ratio of Poisson masses, in which no large terms are left to cancel."""
    total = counts.sum(-1, keepdim=True)
    floored = log_probs.clamp(min=-200.0)  # The mean must not underflow; below this the score is linear.
    terms = counts * (log_probs - floored) - _poisson_surprise(counts, total * floored.exp())
    return _factorial_remainder(total).squeeze(-1) + terms.sum(-1)


def multinomial_entropy(trials: int, probs: Tensor) -> Tensor:
    """The mean of `-log_mass_by_deviances`, whose terms each depend on one binomial count."""
    total = probs.new_full((), trials)
    mean, mean_of_rest = trials * probs.unsqueeze(-1), trials * complement(probs).unsqueeze(-1)
    counts = torch.arange(min(trials + 1, _ENTROPY_NODES), dtype=probs.dtype, device=probs.device)
    stride = torch.ones_like(mean)
    if trials >= _ENTROPY_NODES:
        # The summand is a smooth bell, so a stride of a fraction of its width leaves no error in float64.
        reach = 9 * (mean * mean_of_rest / trials).detach().sqrt() + 12
        stride = (2 * reach / _ENTROPY_NODES).ceil()
        counts = (mean.detach() - stride * (_ENTROPY_NODES // 2)).floor().clamp(min=0) + stride * counts
    own = _poisson_surprise(counts, mean)
    rest = _poisson_surprise((trials - counts).clamp(min=0), mean_of_rest)
    weights = (stride * (_factorial_remainder(total) - own - rest).exp()).masked_fill(counts > trials, 0)
    return (weights * own.masked_fill(weights == 0, 0)).sum((-2, -1)) - _factorial_remainder(total)


def multinomial_mode(trials: int, probs: Tensor) -> Tensor:
    """The counts that get each trial in turn for the largest `probs / (count + 1)`."""
    # Those are `floor(scale * probs)` for a scale found by bisection, and one more for some tied classes.
    scale = torch.full_like(probs[..., :1], trials - 0.5).clamp(min=0)
    for halving in range(50):
        larger = scale + (probs.shape[-1] + 1) * 0.5**halving
        scale = torch.where((larger * probs).floor().sum(-1, keepdim=True) <= trials, larger, scale)
    counts = (scale * probs).floor()
    ranks = (probs / (counts + 1)).argsort(dim=-1, descending=True, stable=True).argsort(-1)
    return counts + (ranks < trials - counts.sum(-1, keepdim=True))


def draw_by_halving(trials: Tensor, probs: Tensor, generator: Generator | None) -> Tensor:
    """Counts from binomial splits down a binary tree of the classes, at a cost that ignores `trials`."""
    classes = probs.shape[-1]
    if classes == 1:
        return trials.unsqueeze(-1)
    first, second = pad(probs, (0, classes % 2)).unflatten(-1, (-1, 2)).unbind(-1)
    both = first + second
    shared = draw_by_halving(trials, both, generator)
    # The rarer of a pair is drawn, as the other's chance may round to 1.
    chance = (torch.minimum(first, second) / both).nan_to_num(0.0).expand_as(shared)
    if generator is None:
        rarer = torch.binomial(shared, chance)
    else:
        rarer = torch.binomial(shared, chance, generator=generator)
    of_first = torch.where(first < second, rarer, shared - rarer)
    return torch.stack([of_first, shared - of_first], -1).flatten(-2)[..., :classes]
