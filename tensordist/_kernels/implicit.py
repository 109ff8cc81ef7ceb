"""Results whose derivatives come from a formula of their own, in every mode of differentiation and every order."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from containers import in_forward_mode, is_traced, needs_gradient

Slopes = Callable[..., Sequence[Tensor]]


def with_slopes(evaluate: Callable[..., Tensor], slopes: Slopes, *arguments: Tensor) -> Tensor:
    """`evaluate(*arguments)`, of one shape with all of them. It sees plain tensors, and is not differentiated.

    `slopes(result, *arguments)` gives each element's derivatives in the same element of the first few arguments.
    It is called only when they are needed, and higher derivatives are its own. Not for use if `is_recorded()`.
    """
    if not any(map(needs_gradient, arguments)):
        return evaluate(*arguments)
    function = _TransformedSlopes if is_traced() or in_forward_mode() else _Slopes
    return function.apply(evaluate, slopes, *arguments)  # type: ignore[no-untyped-call, no-any-return]


def partial_derivatives(function: Callable[..., Tensor], *arguments: Tensor) -> Sequence[Tensor]:
    """Of an elementwise function of tensors of one shape. They can be differentiated again."""
    if torch._C._are_functorch_transforms_active() or torch._C._functorch.is_functorch_wrapped_tensor(
        arguments[0]
    ):
        result, pull_back = torch.func.vjp(function, *arguments)[:2]
        return pull_back(torch.ones_like(result))  # type: ignore[no-any-return]
    builds_graph = torch.is_grad_enabled() and any(argument.requires_grad for argument in arguments)
    with torch.enable_grad():
        # Aliases keep the derivatives partial when one argument was made from another.
        aliases = [x.view_as(x) if x.requires_grad else x.clone().requires_grad_() for x in arguments]
        return torch.autograd.grad(function(*aliases).sum(), aliases, create_graph=builds_graph)


class _Slopes(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, evaluate: Callable[..., Tensor], slopes: Slopes, *arguments: Tensor) -> Tensor:
        result, ctx.slopes = evaluate(*arguments), slopes
        ctx.save_for_backward(result, *arguments)
        return result

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        found = [gradient * slope for slope in ctx.slopes(*ctx.saved_tensors)]
        return None, None, *found, *[None] * (len(ctx.needs_input_grad) - 2 - len(found))


class _TransformedSlopes(_Slopes):
    """The same in the form that `torch.func` takes, which is several times slower to call."""

    @staticmethod
    def forward(evaluate: Callable[..., Tensor], _: Slopes, *arguments: Tensor) -> Tensor:  # type: ignore[override]
        return evaluate(*arguments)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        ctx.slopes = inputs[1]
        ctx.save_for_backward(output, *inputs[2:])
        ctx.save_for_forward(output, *inputs[2:])

    @staticmethod
    def jvp(ctx: Any, _: None, __: None, *tangents: Tensor) -> Tensor:
        # torch turns forward mode off here, which would make an outer jvp's derivative 0.
        with forward_ad._set_fwd_grad_enabled(True):
            slopes = ctx.slopes(*(forward_ad.unpack_dual(x).primal for x in ctx.saved_tensors))
            return torch.stack([slope * tangent for slope, tangent in zip(slopes, tangents)]).sum(0)

    @staticmethod
    def vmap(
        info: Any, dims: Any, evaluate: Callable[..., Tensor], slopes: Slopes, *arguments: Tensor
    ) -> tuple[Tensor, int]:
        aligned = [
            x.expand(info.batch_size, *x.shape) if dim is None else x.movedim(dim, 0)
            for x, dim in zip(arguments, dims[2:], strict=True)
        ]
        return with_slopes(evaluate, slopes, *aligned), 0
