"""The mathematics of counts over classes. Vectors lie along the last dimension."""

import math
from functools import partial

import torch
from torch import Generator, Size, Tensor
from torch.nn.functional import pad

from tensordist._kernels.chunked import in_chunks
from tensordist._kernels.clamping import clamp
from tensordist._kernels.class_tables import complement, sample_along_rows
from tensordist._kernels.count_log_probs import poisson_log_prob
from tensordist._kernels.count_samplers import sample_binomial
from tensordist._kernels.precision import in_float64

_ENTROPY_NODES = 96


def log_prob_by_factorials(counts: Tensor, log_probs: Tensor) -> Tensor:
    """The textbook formula, for finite `log_probs`. Its error is about 1e-16 n log(n) for n trials."""
    terms = counts * log_probs - (counts + 1).lgamma()
    return (counts.sum(-1) + 1).lgamma() + terms.sum(-1)


def log_prob_by_poissons(counts: Tensor, log_probs: Tensor) -> Tensor:
    """The same as a ratio of Poisson masses, in which no large terms are left to cancel."""
    total = counts.sum(-1, keepdim=True)
    floored = clamp(log_probs, min=-200.0)  # The mean must not underflow; below this the result is linear.
    terms = counts * (log_probs - floored) + poisson_log_prob(total * floored.exp(), counts)
    return terms.sum(-1) - poisson_log_prob(total, total).squeeze(-1)


def multinomial_entropy(trials: int, probs: Tensor) -> Tensor:
    """The mean of `-log_prob_by_poissons`, whose terms each depend on one binomial count."""
    total = probs.new_full((), trials)
    terms = in_chunks(partial(_mean_log_poisson, trials), probs, complement(probs))
    return poisson_log_prob(total, total) - terms.sum(-1)


def _mean_log_poisson(trials: int, probs: Tensor, rest_probs: Tensor) -> Tensor:
    total = probs.new_full((), trials)
    mean, mean_of_rest = trials * probs.unsqueeze(-1), trials * rest_probs.unsqueeze(-1)
    counts = torch.arange(min(trials + 1, _ENTROPY_NODES), dtype=probs.dtype, device=probs.device)
    stride = torch.ones_like(mean)
    if trials >= _ENTROPY_NODES:
        # The summand is a smooth bell, so a stride of a fraction of its width leaves no error in float64.
        reach = 9 * (mean * mean_of_rest / trials).detach().sqrt() + 12
        stride = (2 * reach / _ENTROPY_NODES).ceil()
        counts = clamp((mean.detach() - stride * (_ENTROPY_NODES // 2)).floor(), min=0) + stride * counts
    own, whole = poisson_log_prob(mean, counts), poisson_log_prob(total, total)
    rest = poisson_log_prob(mean_of_rest, clamp(trials - counts, min=0))
    weights = (stride * (own + rest - whole).exp()).masked_fill(counts > trials, 0)
    return (weights * own.masked_fill(weights == 0, 0)).sum(-1)


def multinomial_mode(trials: int | Tensor, probs: Tensor) -> Tensor:
    """The counts that get each trial in turn for the largest `probs / (count + 1)`."""
    # Those are `floor(scale * probs)` for a scale found by bisection, and one more for some tied classes.
    scale = clamp(torch.zeros_like(probs[..., :1]) + (trials - 0.5), min=0)
    for halving in range(50):
        larger = scale + (probs.shape[-1] + 1) * 0.5**halving
        scale = torch.where((larger * probs).floor().sum(-1, keepdim=True) <= trials, larger, scale)
    counts = (scale * probs).floor()
    ranks = (probs / (counts + 1)).argsort(dim=-1, descending=True, stable=True).argsort(-1)
    return counts + (ranks < trials - counts.sum(-1, keepdim=True))


def sample_multinomial(probs: Tensor, trials: int, shape: Size, generator: Generator | None) -> Tensor:
    if trials > 4 * probs.shape[-1] + 16:
        return _sample_by_halving(probs, trials, shape, generator)
    repeats = math.prod(shape[: len(shape) - probs.ndim + 1])
    classes = sample_along_rows(probs, repeats * trials, generator).unflatten(-1, (repeats, trials))
    classes = classes.movedim(-2, 0).reshape(*shape, trials)
    zeros, ones = probs.new_zeros(()).expand(*shape, probs.shape[-1]), probs.new_ones(()).expand_as(classes)
    return zeros.scatter_add(-1, classes, ones)


@in_float64
def _sample_by_halving(probs: Tensor, trials: int, shape: Size, generator: Generator | None) -> Tensor:
    return split_trials(probs.new_full((), trials).expand(shape), probs, generator)


def split_trials(trials: Tensor, probs: Tensor, generator: Generator | None) -> Tensor:
    """Counts from binomial splits down a binary tree of the classes, at a cost that ignores `trials`."""
    classes = probs.shape[-1]
    if classes == 1:
        return trials.unsqueeze(-1)
    first, second = pad(probs, (0, classes % 2)).unflatten(-1, (-1, 2)).unbind(-1)
    both = first + second
    shared = split_trials(trials, both, generator)
    # The rarer of a pair is sampled, as the other's probability may round to 1.
    probability = (torch.minimum(first, second) / both).nan_to_num(0.0).expand_as(shared)
    rarer = sample_binomial(shared, probability, generator)
    of_first = torch.where(first < second, rarer, shared - rarer)
    return torch.stack([of_first, shared - of_first], -1).flatten(-2)[..., :classes]
