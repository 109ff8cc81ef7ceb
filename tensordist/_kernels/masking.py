"""Zero gradients for rows that do not count, where a factor of 0 would leave the NaN of 0 * inf."""

import torch
from torch import Tensor

from containers import is_traced, needs_gradient, unbroadcast


def padded_to(mask: Tensor, ndim: int) -> Tensor:
    """`mask` with trailing dimensions of size 1, so that it lines up with the leading ones of another tensor."""
    return mask if mask.ndim == ndim else mask.reshape(mask.shape + (1,) * (ndim - mask.ndim))


def detached_outside(leaf: Tensor, mask: Tensor, event_rank: int) -> Tensor:
    """`leaf`, whose gradient is exactly 0 where `mask`, which covers its leading dimensions, is False.

    One with a vector or a matrix for each row may be huge, so neither it nor its gradient is copied.
    """
    if not leaf.is_floating_point() or not needs_gradient(leaf):
        return leaf
    mask = padded_to(mask, leaf.ndim)
    if not event_rank or is_traced():
        return torch.where(mask, leaf, leaf.detach())
    view = leaf.view_as(leaf)
    # A broadcast one is shared with rows that count, and formulas may work on it only once.
    if not view.requires_grad or unbroadcast(leaf, event_rank) is not leaf:
        return leaf

    def cut(gradient: Tensor | None) -> Tensor | None:
        if gradient is None:
            return None
        # Only the formulas of these rows have seen the view, so nothing else can need the entries.
        is_own = gradient.is_contiguous() and not torch.is_grad_enabled()
        return gradient.masked_fill_(~mask, 0) if is_own else gradient.masked_fill(~mask, 0)

    view.register_hook(cut)
    return view
