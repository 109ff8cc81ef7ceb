"""Sampling from, looking up and comparing tables that hold one number per class along their last dimension."""

import math

import torch
from torch import Generator, Size, Tensor
from torch.compiler import is_compiling
from torch.nn.functional import pad

from containers import is_traced, needs_gradient
from tensordist._kernels.clamping import clamp
from tensordist._kernels.elementary import Constant
from tensordist._kernels.noise import uniform_noise
from tensordist._kernels.precision import uses_float64

_BLOCK = 256
_SHORT = 16
_NEVER = -2000.0  # Stands in for a logit of -inf: its exponential is 0 too, and their product is no NaN.
_LOG2_E = Constant(math.log2(math.e))


def _has_many_short_rows(table: Tensor) -> bool:
    """torch's CPU softmax is not vectorised on rows this short, and is four times faster across them."""
    return table.shape[-1] < _SHORT and table.is_cpu and not is_compiling() and table.numel() >= 1024


def _has_long_rows(table: Tensor) -> bool:
    """torch's CPU softmax adds a row up term by term, so a likely class absorbs none of the rare ones after it.

    Over a vocabulary its total is then off by up to 1e-4, and is taken again by `sum`, which adds in pairs.
    """
    return table.shape[-1] >= 4096 and table.is_cpu and table.dtype is torch.float32 and not is_compiling()


def class_major(table: Tensor) -> Tensor:
    """Many short rows, stored class by class. Elementwise operations keep that, so one copy serves a formula."""
    return table.movedim(-1, 0).contiguous().movedim(0, -1) if _has_many_short_rows(table) else table


def class_major_noise(like: Tensor, shape: Size, generator: Generator | None) -> Tensor:
    """Uniform rows as long as those of `like`. Short ones have that layout in any batch, so a seed gives one sample."""
    classes = like.shape[-1]
    if classes < _SHORT:
        return uniform_noise(like, (classes, *shape), generator).movedim(0, -1)
    return uniform_noise(like, (*shape, classes), generator)


def softmax(logits: Tensor, contiguous: bool = True) -> Tensor:
    if _has_many_short_rows(logits):
        probs = logits.movedim(-1, 0).softmax(0).movedim(0, -1)
        return probs.contiguous() if contiguous else probs
    probs = logits.softmax(-1)
    if not _has_long_rows(logits):
        return probs
    total = probs.sum(-1, keepdim=True)
    return probs.div_(total) if not needs_gradient(probs) else probs / total


def log_softmax(logits: Tensor, contiguous: bool = True) -> Tensor:
    if _has_many_short_rows(logits):
        log_probs = logits.movedim(-1, 0).log_softmax(0).movedim(0, -1)
        return log_probs.contiguous() if contiguous else log_probs
    if not _has_long_rows(logits):
        return logits.log_softmax(-1)
    top = logits.detach().amax(-1, keepdim=True)
    if needs_gradient(logits):
        shifted = logits - top
        return shifted - _exp(shifted).sum(-1, keepdim=True).log()
    # The same bits from one large temporary at a time: a second costs more in fresh pages than the arithmetic.
    log_total = (logits - top).mul_(_LOG2_E.like(top)).exp2_().sum(-1, keepdim=True).log_()
    return (logits - top).sub_(log_total)


def split_off_infinity(logs: Tensor) -> tuple[Tensor, Tensor]:
    """`logs` with 0 for -inf, and a table that is 0 there and 1 elsewhere. Boolean masks are far slower."""
    finite = logs.nan_to_num(math.nan, math.inf, 0.0)
    return finite, (logs - finite).detach().exp2()


def pick(table: Tensor, index: Tensor) -> Tensor:
    """`table[..., index]` row by row, where `index` broadcasts with the rows."""
    rows = table.shape[:-1]
    if index.shape == rows:
        return table.gather(-1, index.unsqueeze(-1)).squeeze(-1)
    # Gathering from an expanded table would cost a whole row per index in the backward pass.
    starts = torch.arange(math.prod(rows), device=table.device).view(rows) * table.shape[-1]
    places = starts + index
    return table.reshape(-1).index_select(0, places.reshape(-1)).view(places.shape)


def table_log_prob(log_probs: Tensor, index: Tensor) -> Tensor:
    """`pick`, but -inf at what is no class. The index may be a float, and then NaN stays NaN."""
    if index.is_floating_point():
        nearest = clamp(index.nan_to_num(0.0), 0, log_probs.shape[-1] - 1).long()
        return torch.where(nearest == index, pick(log_probs, nearest), clamp(index.detach(), max=-math.inf))
    nearest = clamp(index, 0, log_probs.shape[-1] - 1)
    return pick(log_probs, nearest).masked_fill_(nearest.ne(index), -math.inf)


def search(table: Tensor, levels: Tensor, right: bool = False) -> Tensor:
    """`torch.searchsorted` in each row, where `levels` broadcasts with the rows."""
    levels = torch.broadcast_tensors(levels, table[..., 0])[0]
    if table.numel() == table.shape[-1]:
        return torch.searchsorted(table.reshape(-1).contiguous(), levels.contiguous(), right=right)
    extra = levels.ndim - table.ndim + 1
    rows = levels.shape[extra:]
    queries = levels.reshape(math.prod(levels.shape[:extra]), *rows).movedim(0, -1).contiguous()
    found = torch.searchsorted(table.expand(*rows, -1).contiguous(), queries, right=right)
    return found.movedim(-1, 0).reshape(levels.shape)


def sample_classes(weights: Tensor, shape: Size, generator: Generator | None) -> Tensor:
    """Indices of `shape`, which ends with the rows' shape, in proportion to non-negative `weights`."""
    extra = len(shape) - weights.ndim + 1
    if extra:
        samples = sample_along_rows(weights, math.prod(shape[:extra]), generator)
        return samples.movedim(-1, 0).contiguous().view(shape)
    return _sample_each_row(weights, generator)


def _sample_each_row(weights: Tensor, generator: Generator | None) -> Tensor:
    if weights.shape[-1] >= 8 * _BLOCK:
        return _sample_block_then_class(weights, generator)
    return sample_along_rows(weights, 1, generator).squeeze(-1)


@uses_float64
def sample_along_rows(weights: Tensor, count: int, generator: Generator | None) -> Tensor:
    """`count` indices for each row, along the last dimension."""
    return classes_at(weights, _noise_for_rows(weights, count, generator))


def _noise_for_rows(weights: Tensor, count: int, generator: Generator | None) -> Tensor:
    """It is drawn row by row, so a seed gives the same whether the rows come at once or in tiles."""
    # In float32 both the noise and the running sum would round a rare class's probability to a multiple of 6e-8.
    return uniform_noise(weights, (*weights.shape[:-1], count), generator, torch.float64)


def classes_at(weights: Tensor, noise: Tensor) -> Tensor:
    # In place saves a large temporary, but has no rule under vmap.
    is_large = not is_compiling() and weights.numel() > 30_000 and not is_traced()
    totals = (
        weights.to(noise.dtype, copy=True).cumsum_(-1) if is_large else weights.cumsum(-1, dtype=noise.dtype)
    )
    total = totals.narrow(-1, -1, 1)
    # Each level is in [0, total), and the first sum strictly above it has grown, so its weight is not zero.
    if (
        is_compiling() and noise.shape[-1] == 1
    ):  # Counting fuses with what precedes it, and a search does not.
        found = (totals <= noise * total).sum(-1, keepdim=True)
    else:
        found = torch.searchsorted(totals, (noise * total).contiguous(), right=True)
    # A row of NaN, such as padding with nothing allowed, has no such sum.
    return clamp(found, max=weights.shape[-1] - 1)


@uses_float64
def _sample_block_then_class(weights: Tensor, generator: Generator | None) -> Tensor:
    """One sample per row in two steps, which spares a vocabulary its long float64 running sum."""
    classes = weights.shape[-1]
    blocks = (classes - 1) // _BLOCK
    whole, rest = weights[..., : blocks * _BLOCK], weights[..., blocks * _BLOCK :]
    block_weights = torch.cat([whole.unflatten(-1, (blocks, _BLOCK)).sum(-1), rest.sum(-1, keepdim=True)], -1)
    for_block, for_class = _noise_for_rows(weights, 2, generator).split(1, -1)
    start = classes_at(block_weights, for_block) * _BLOCK
    members = start + torch.arange(_BLOCK, device=weights.device)
    within = weights.gather(-1, clamp(members, max=classes - 1)).masked_fill(members >= classes, 0)
    return clamp((start + classes_at(within, for_class)).squeeze(-1), max=classes - 1)


def one_hot(index: Tensor, like: Tensor) -> Tensor:
    """One-hot rows with the length, dtype and device of those of `like`."""
    return like.new_zeros(()).expand(*index.shape, like.shape[-1]).scatter(-1, index.unsqueeze(-1), 1.0)


def least_coordinate(dtype: torch.dtype) -> float:
    """Of a point on the simplex: so far above the least float that a multiple of 1 / x stays finite."""
    return 2.0**-24 if dtype is torch.float16 else 2.0**-1000 if dtype is torch.float64 else 2.0**-110


def complement(probs: Tensor) -> Tensor:
    """`1 - probs`. For a near-certain class only the sum of the others has the digits."""
    dominant = probs > 0.75
    return torch.where(dominant, probs.masked_fill(dominant, 0).sum(-1, keepdim=True), 1 - probs)


def sum_of_others(weights: Tensor) -> Tensor:
    """For each class, the sum of the rest. Subtracting from the total would lose them next to a dominant one."""
    before, after = (pad(x.cumsum(-1), (1, 0))[..., :-1] for x in (weights, weights.flip(-1)))
    return before + after.flip(-1)


def table_entropy(probs: Tensor) -> Tensor:
    least = torch.finfo(probs.dtype).tiny  # Without a floor, a probability of zero has NaN derivatives.
    if needs_gradient(probs):
        return -(probs * clamp(probs, min=least).log()).sum(-1)
    if probs.numel() <= 512:  # The fewest operations, but slow per element.
        return torch.special.entr(probs).sum(-1)  # type: ignore[no-any-return]
    return clamp(probs, min=least).log_().mul_(probs).sum(-1).neg_()


def entropy_of_logits(logits: Tensor) -> Tensor:
    """With no logarithm of each class, which on a CPU takes longer than the rest."""
    if is_compiling():  # Both sums fuse into one pass, with one exponential.
        shifted = clamp(logits - logits.detach().amax(-1, keepdim=True), min=_NEVER)
        weights = shifted.exp()
        total = weights.sum(-1)
        return total.log() - (weights * shifted).sum(-1) / total
    if _has_long_rows(logits) or logits.numel() <= 512:
        return table_entropy(softmax(logits))
    log_probs = clamp(log_softmax(logits), min=_NEVER)
    probs = _exp(log_probs)
    return (probs.mul_(log_probs) if not needs_gradient(probs) else probs * log_probs).sum(-1).neg_()


def table_divergence(log_p: Tensor, log_q: Tensor) -> Tensor:
    """The sum of `p log(p / q) - p + q`. No term is negative, so nearly equal tables keep their digits."""
    finite_q = clamp(log_q, min=torch.finfo(log_q.dtype).min)
    # Raising p to a share of q that is below rounding changes no term, and keeps q / p finite.
    raised_p = clamp(log_p, min=finite_q - (40 if log_q.dtype is torch.float64 else 20))
    log_ratio = finite_q - raised_p
    p, excess = _exp(raised_p), log_ratio.expm1() - log_ratio
    terms = p.mul_(excess) if not needs_gradient(p) else p * excess
    if needs_gradient(log_p):  # The slope of a rare class would cancel against q, or be lost to the raise.
        own = clamp(log_p, min=_NEVER)
        plain = torch.addcmul(_exp(finite_q), _exp(own), own - 1 - clamp(finite_q, min=_NEVER))
        terms = torch.where(log_ratio > 1, plain, terms)
    divergence = terms.sum(-1)
    largest_ratio = (log_p - log_q).detach().nan_to_num_(0.0, math.inf).amax(-1)
    return divergence.masked_fill_(largest_ratio.isposinf(), math.inf)


def _exp(x: Tensor) -> Tensor:
    """On a CPU `exp` is twenty times slower where it underflows, as at masked classes."""
    return x.exp() if is_compiling() else (x * _LOG2_E.like(x)).exp2_()
