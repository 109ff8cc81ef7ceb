"""Working once on a matrix that many rows share, which is stored as a broadcast (stride 0) view."""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar, cast

import torch
from torch import Size, Tensor
from torch.compiler import is_compiling

from containers import in_forward_mode, is_traced, unbroadcast
from tensordist._core.distribution import TensorDistribution

Formula = TypeVar("Formula", bound=Callable[..., Tensor])


class _EvenShares(torch.autograd.Function):
    """The distinct rows of a broadcast leaf. Its rows get equal shares of their gradient, as a view."""

    @staticmethod
    def forward(ctx: Any, leaf: Tensor, shape: Size) -> Tensor:
        ctx.shape = leaf.shape
        return leaf[tuple(map(slice, shape))].clone()

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return (gradient * (gradient.numel() / ctx.shape.numel())).expand(ctx.shape), None


def _with_summed_gradient(leaf: Tensor, rows: Tensor) -> Tensor | None:
    """`rows`, if `leaf` is a plain expansion, so that the sum of its rows' gradients is enough."""
    if is_compiling() or leaf.grad_fn is None or leaf.grad_fn.name() != "ExpandBackward0":
        return None
    source, step = leaf._base, leaf.grad_fn.next_functions[0][0]
    if source is None or not source.requires_grad or 0 in source.stride() or not leaf.numel():
        return None
    if step is source.grad_fn or getattr(step, "variable", None) is source:
        return source.as_strided(rows.shape, rows.stride(), rows.storage_offset())
    # A view in between may have a hook or a backward of its own, which must not be skipped.
    return cast(Tensor, _EvenShares.apply(leaf, rows.shape))  # type: ignore[no-untyped-call]


def _leaves(operands: Sequence[Any]) -> Iterator[Tensor]:
    for operand in operands:
        if isinstance(operand, TensorDistribution):
            yield from operand._data.values()
        elif isinstance(operand, Tensor):
            yield operand


def _rebuilt(operand: Any, leaves: Iterator[Tensor]) -> Any:
    if isinstance(operand, TensorDistribution):
        return operand._new({name: next(leaves) for name in operand._data}, operand._shape)
    return next(leaves) if isinstance(operand, Tensor) else operand


class _RowGradients(torch.autograd.Function):
    """Hands on a result that was computed from the sources of broadcast leaves, not from the leaves.

    A gradient for each row costs a matrix for each row, so the formula is differentiated row by row only
    when a caller could see those: through `autograd.grad`, `retain_grad` or a hook.
    """

    @staticmethod
    def forward(ctx: Any, result: Tensor, recipe: Any, *leaves: Tensor) -> Tensor:
        ctx.recipe = recipe
        ctx.save_for_backward(*leaves)
        return result.detach()

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        formula, operands, bypassed = ctx.recipe
        wanted, builds_graph = ctx.needs_input_grad[2:], torch.is_grad_enabled()
        is_plain_backward = torch.autograd._is_checkpoint_valid() and not builds_graph
        if is_plain_backward and not any(leaf.retains_grad or leaf._backward_hooks for leaf in bypassed):
            return gradient, None, *[None] * len(wanted)
        with torch.enable_grad():
            # Aliases keep the derivatives partial when one leaf, such as a sample, depends on another.
            aliases = [leaf.view_as(leaf) for leaf in ctx.saved_tensors]
            supply = iter(aliases)
            result = formula(*[_rebuilt(operand, supply) for operand in operands])
        inputs = [alias for alias, needed in zip(aliases, wanted, strict=True) if needed]
        found = iter(
            torch.autograd.grad(result, inputs, gradient, create_graph=builds_graph, allow_unused=True)
        )
        return None, None, *[next(found) if needed else None for needed in wanted]


def _without_repeats(distribution: TensorDistribution, bypassed: list[Tensor]) -> TensorDistribution:
    """Cut back each leaf but the first, which has the shape. `bypassed` gets those with gradients."""
    data, changed = dict(distribution._data), False
    for name in list(data)[1:]:
        leaf = data[name]
        rows = unbroadcast(leaf, max(distribution._declared[name].event_rank, 1))
        if rows is leaf:
            continue
        if leaf.requires_grad and torch.is_grad_enabled():
            if (summed := _with_summed_gradient(leaf, rows)) is None:
                continue
            rows = summed
            bypassed.append(leaf)
        data[name], changed = rows, True
    return distribution._new(data, distribution._shape) if changed else distribution


def once_per_matrix(formula: Formula) -> Formula:
    """Decorate a deterministic formula, so that the distributions it gets hold each shared matrix once.

    Their leaves then only broadcast to the batch shape, and the formula must return the full shape.
    """

    @functools.wraps(formula)
    def shared(*operands: Any) -> Tensor:
        if torch._C._is_any_autocast_enabled():  # It would round each product of matrices to half precision.
            with torch.autocast(operands[0]._reference().device.type, enabled=False):
                return on_distinct_rows(*operands)
        return on_distinct_rows(*operands)

    def on_distinct_rows(*operands: Any) -> Tensor:
        # A tensor does not say whether its rows need gradients.
        if (is_traced() or in_forward_mode()) and not is_compiling():
            return formula(*operands)
        bypassed: list[Tensor] = []
        result = formula(
            *[_without_repeats(x, bypassed) if isinstance(x, TensorDistribution) else x for x in operands]
        )
        if not bypassed or not result.requires_grad:
            return result
        recipe = formula, operands, bypassed
        return cast(Tensor, _RowGradients.apply(result, recipe, *_leaves(operands)))  # type: ignore[no-untyped-call]

    return cast(Formula, shared)
