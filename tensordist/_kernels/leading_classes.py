"""The most probable classes of each row. A vocabulary is searched a few rows at a time."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from containers import is_free_to_read, unbroadcast
from tensordist._kernels.clamping import clamp
from tensordist._kernels.logit_sources import StoredLogits, effective_logits, row_runs
from tensordist._kernels.tiled_softmax import Softmax, Tiling, is_vocabulary

_ELEMENTS_AT_ONCE, _FIRST_SEARCH = 2**19, 256


def largest_allowed(logits: Tensor, mask: Tensor | None) -> Tensor:
    """The largest logit of each row that the mask allows. Broadcast rows may come back as one."""
    logits = logits.detach()
    if mask is None:
        return unbroadcast(logits, 1).amax(-1)
    if not is_vocabulary(logits):
        return torch.where(mask, logits, -math.inf).amax(-1)
    source = StoredLogits(logits, mask, None)
    tiling = Tiling([source])
    reader, largest = Softmax(source, tiling), logits.new_empty(source.shape)
    for tile in tiling:
        largest.view(-1)[tile.rows] = reader.read(tile).amax(-1)
    return largest


def are_plainly_logits(logits: Tensor, mask: Tensor | None) -> bool:
    """True if a vocabulary's logits are all finite, and each row allows one. A sum is the fastest pass to tell."""
    if not is_vocabulary(logits) or not unbroadcast(logits.detach(), 1).sum(-1).isfinite().all():
        return False
    return mask is None or bool(unbroadcast(mask, 1).view(torch.uint8).amax(-1).all())


def top_k_mask(logits: Tensor, mask: Tensor | None, k: Tensor | int) -> Tensor:
    if isinstance(k, Tensor):
        return _by_rows(lambda x, k: _leading(x, lambda _: k, None), logits, mask, None, k)
    count = torch.full((), min(k, logits.shape[-1]), device=logits.device)
    return _by_rows(lambda x, count: _leading(x, lambda _: count, k), logits, mask, None, count)


def top_p_mask(logits: Tensor, mask: Tensor | None, temperature: Tensor | None, p: Tensor) -> Tensor:
    """The fewest classes whose probabilities add up to `p`, and at least one."""
    return _by_rows(_nucleus, logits, mask, temperature, p)


def _nucleus(logits: Tensor, p: Tensor) -> Tensor:
    top = logits.amax(-1, keepdim=True)
    total = (logits - top).mul_(math.log2(math.e)).exp2_().sum(-1, keepdim=True)
    # Without the slack, rounding would decide whether 0.5 and 0.3 reach 0.8.
    enough = torch.where(p < 1, p * total * (1 - 4 * torch.finfo(total.dtype).eps), 0.0)
    kept = _leading(logits, lambda x: ((x - top).exp().cumsum(-1) < enough).sum(-1, keepdim=True) + 1, None)
    return kept | ((p >= 1) & (logits > -math.inf))


def _leading(logits: Tensor, count_among: Callable[[Tensor], Tensor], most: int | None) -> Tensor:
    """`count_among` gets each row's largest logits in order, and may ask for more than there are."""
    classes = logits.shape[-1]
    # A sort takes thirty times as long as a short search, but only on the CPU is it free to ask if that sufficed.
    may_retry = most is None and is_free_to_read(logits)
    length = min(classes, _FIRST_SEARCH if may_retry else most or classes)
    while True:
        largest = logits.topk(length).values
        count = count_among(largest)
        if not may_retry or length == classes or not (count > length).any():
            break
        length = min(classes, 16 * length)
    count = clamp(count, 1, length).expand(*logits.shape[:-1], 1)
    least = clamp(largest.gather(-1, count - 1), min=torch.finfo(logits.dtype).min)
    is_tied, room = logits == least, count - (largest > least).sum(-1, keepdim=True)
    return (logits > least) | (is_tied & (is_tied.cumsum(-1, dtype=torch.int32) <= room))


def _by_rows(
    choose: Callable[[Tensor, Tensor], Tensor],
    logits: Tensor,
    mask: Tensor | None,
    temperature: Tensor | None,
    limit: Tensor,
) -> Tensor:
    logits, shape = logits.detach(), logits.shape[:-1]
    temperature = None if temperature is None else temperature.detach()
    limit = limit.detach().expand(shape).unsqueeze(-1)
    if not is_vocabulary(logits):
        return choose(effective_logits(logits, mask, temperature), limit)
    kept = logits.new_empty(logits.shape, dtype=torch.bool)
    for index, _ in row_runs(shape, max(1, _ELEMENTS_AT_ONCE // logits.shape[-1])):
        own_mask, own_temperature = (None if x is None else x[index] for x in (mask, temperature))
        kept[index] = choose(effective_logits(logits[index], own_mask, own_temperature), limit[index])
    return kept
