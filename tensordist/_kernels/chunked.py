"""Bounded memory for elementwise functions that spread each element over quadrature nodes."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

_CHUNK = 4096


def in_chunks(function: Callable[..., Tensor], *arguments: Tensor) -> Tensor:
    """`function(*arguments)` for an elementwise function, a few thousand elements at a time.

    Autograd would keep kilobytes per element, so the backward pass computes each chunk again instead.
    """
    # A compiler fuses the nodes away, and a branch on the size would cost it a recompile.
    if torch.compiler.is_compiling():
        return function(*arguments)
    broadcast = torch.broadcast_tensors(*arguments)
    if broadcast[0].numel() <= _CHUNK:
        return function(*arguments)
    flat = (argument.reshape(-1) for argument in broadcast)
    result: Tensor = _Chunked.apply(function, *flat)  # type: ignore[no-untyped-call]
    return result.view(broadcast[0].shape)


def _chunks(arguments: Sequence[Tensor]) -> Iterator[tuple[Tensor, ...]]:
    return zip(*(argument.split(_CHUNK) for argument in arguments), strict=True)


def _pull_back(function: Callable[..., Tensor], arguments: Sequence[Tensor], grad: Tensor) -> list[Tensor]:
    pieces = [
        torch.func.vjp(function, *chunk)[1](chunk_grad) for chunk_grad, *chunk in _chunks([grad, *arguments])
    ]
    return [torch.cat(column) for column in zip(*pieces, strict=True)]


class _Chunked(torch.autograd.Function):
    generate_vmap_rule = True

    @staticmethod
    def forward(function: Callable[..., Tensor], *arguments: Tensor) -> Tensor:
        return torch.cat([function(*chunk) for chunk in _chunks(arguments)])

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        ctx.function = inputs[0]
        ctx.save_for_backward(*inputs[1:])
        ctx.save_for_forward(*inputs[1:])

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        return None, *_pull_back(ctx.function, ctx.saved_tensors, grad)

    @staticmethod
    def jvp(ctx: Any, _: None, *tangents: Tensor) -> Tensor:
        partials = _pull_back(ctx.function, ctx.saved_tensors, torch.ones_like(ctx.saved_tensors[0]))
        return torch.stack([p * t for p, t in zip(partials, tangents, strict=True)]).sum(0)
