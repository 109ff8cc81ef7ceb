"""Bounded memory for elementwise functions that spread each element over quadrature nodes."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from containers import in_forward_mode, is_recorded, is_traced

_CHUNK = 4096
_ACCELERATOR_FACTOR = 32


def chunk_size(device: torch.device, on_cpu: int = _CHUNK) -> int:
    """A CPU wants a chunk to fit its cache. An accelerator pays for each launch, and wants it to fit its memory."""
    return on_cpu if device.type == "cpu" else on_cpu * _ACCELERATOR_FACTOR


def in_chunks(function: Callable[..., Tensor], *arguments: Tensor, is_wide: bool = False) -> Tensor:
    """`function(*arguments)` for an elementwise function, a chunk of elements at a time.

    It `is_wide` if its backward pass keeps over 16 kB for each element, which would fill an accelerator.
    """
    # A graph must serve other sizes too, and a compiler fuses the nodes away.
    if is_recorded():
        return function(*arguments)
    broadcast, size = torch.broadcast_tensors(*arguments), chunk_size(arguments[0].device)
    size = max(_CHUNK, size // 8) if is_wide else size
    if broadcast[0].numel() <= size:
        return function(*arguments)
    chunks = zip(*(argument.reshape(-1).split(size) for argument in broadcast), strict=True)
    return torch.cat([recomputed(function, *chunk) for chunk in chunks]).view(broadcast[0].shape)


def recomputed(function: Callable[..., Tensor], *arguments: Tensor) -> Tensor:
    """`function(*arguments)`, which the backward pass computes again: autograd would keep kilobytes per element.

    Every tensor that needs a gradient must be among the arguments.
    """
    # Forward mode keeps nothing, and `torch.func.grad` would keep the graph of the second computation too.
    if is_traced() or in_forward_mode():
        return function(*arguments)
    return _Recomputed.apply(function, *arguments)  # type: ignore[no-untyped-call, no-any-return]


class _Recomputed(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, function: Callable[..., Tensor], *arguments: Tensor) -> Tensor:
        ctx.function = function
        ctx.save_for_backward(*arguments)
        return function(*arguments)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        wanted, builds_graph = ctx.needs_input_grad[1:], torch.is_grad_enabled()
        with torch.enable_grad():
            # Aliases keep the derivatives partial when one argument was made from another.
            aliases = [argument.view_as(argument) for argument in ctx.saved_tensors]
            result = ctx.function(*aliases)
        if not result.requires_grad:
            return None, *[None] * len(wanted)
        inputs = [alias for alias, is_wanted in zip(aliases, wanted, strict=True) if is_wanted]
        found = iter(
            torch.autograd.grad(result, inputs, gradient, create_graph=builds_graph, allow_unused=True)
        )
        return None, *[next(found) if is_wanted else None for is_wanted in wanted]
