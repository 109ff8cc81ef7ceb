"""Exact divergences. Event dimensions, half precision and rounding below zero are dealt with here alone."""

from typing import Any

import torch
from torch import Tensor

from containers import needs_gradient
from kl_registry.operand import LAST_CONVERTERS, Operand, converted_by, simplified
from kl_registry.result_dtype import check_dtype, result_dtype
from kl_registry.rules import Rule, find_rule

_HALF = (torch.float16, torch.bfloat16)


def _resolve(p: Any, q: Any) -> tuple[Rule | None, Any, Any, int]:
    """The rule, the operands that it takes, and how many of their batch dimensions must be summed."""
    while True:
        rule = find_rule(type(p), type(q))
        if rule is not None:
            dims = min(p.event_dims, q.event_dims) if isinstance(p, Operand) and isinstance(q, Operand) else 0
            left, right = (p._released(dims), q._released(dims)) if dims else (p, q)
            if rule.applies is None or rule.applies(left, right):
                return rule, left, right, dims
        plain_p, plain_q = simplified(p), simplified(q)
        if plain_p is p and plain_q is q and (isinstance(p, Operand) or isinstance(q, Operand)):
            plain_p, plain_q = converted_by(LAST_CONVERTERS, p), converted_by(LAST_CONVERTERS, q)
        if plain_p is p and plain_q is q:
            return _resolve_generally(p, q)
        p, q = plain_p, plain_q


def _resolve_generally(p: Any, q: Any) -> tuple[Rule | None, Any, Any, int]:
    if isinstance(p, Operand) and isinstance(q, Operand):
        dims = min(p.event_dims, q.event_dims)
        left, right = (p._released(dims), q._released(dims)) if dims else (p, q)
        formula = left._general_kl(right)
        if formula is not None:
            return Rule(formula, None), left, right, dims
    return None, p, q, 0


def _left_to_torch(p: Any, q: Any) -> bool:
    """Whether torch has a rule of its own for two foreign distributions."""
    if isinstance(p, Operand) or isinstance(q, Operand):
        return False
    rule = torch.distributions.kl._dispatch_kl(type(p), type(q))
    return rule is not NotImplemented and rule is not kl_divergence


def has_kl(p: Any, q: Any) -> bool:
    """Whether `kl_divergence(p, q)` has an exact answer. Takes two distributions or two classes."""
    if isinstance(p, type) and isinstance(q, type):
        return find_rule(p, q) is not None
    return p.event_shape == q.event_shape and (_resolve(p, q)[0] is not None or _left_to_torch(p, q))


def check_comparable(p: Any, q: Any) -> None:
    if p.event_shape != q.event_shape:
        raise ValueError(
            f"a KL needs equal event shapes, got {tuple(p.event_shape)} for {type(p).__name__} "
            f"and {tuple(q.event_shape)} for {type(q).__name__}"
        )
    if p.batch_shape != q.batch_shape:
        for a, b in zip(p.batch_shape[::-1], q.batch_shape[::-1]):
            if a != b and a != 1 and b != 1:
                raise ValueError(
                    f"a KL needs batch shapes that broadcast, got {tuple(p.batch_shape)} and {tuple(q.batch_shape)}"
                )


def _in_working_type(p: Any, q: Any, least: torch.dtype | None) -> tuple[Any, Any, torch.dtype | None]:
    """Both on one device in one dtype of at least 32 bits, and the dtype to cast the result to if that took a cast."""
    p, q = p._on_one_device_with(q)
    p_type, q_type = p.dtype, q.dtype
    if p_type is q_type and p_type not in _HALF and least is None:
        return p, q, None
    result_type = torch.promote_types(p_type, q_type)
    working_type = torch.float64 if torch.float64 in (result_type, least) else torch.float32
    return p._widened(working_type), q._widened(working_type), result_type


def kl_divergence(p: Any, q: Any, *, dtype: torch.dtype | None = None) -> Tensor:
    """The exact KL(p || q), of the two batch shapes broadcast together. It is never negative.

    It is computed in at least `dtype`, and returned in it. Under autocast it is at least float32.

    >>> tensordist.kl_divergence(tensordist.Normal(0.0, 1.0), tensordist.Normal(1.0, 1.0))
    tensor(0.5000)
    """
    if dtype is not None:
        check_dtype(dtype)
    rule, left, right, dims = _resolve(p, q)
    if rule is None:
        if _left_to_torch(p, q):
            return torch.distributions.kl_divergence(p, q).to(dtype=dtype)
        raise NotImplementedError(
            f"no exact KL of {type(left).__name__} against {type(right).__name__}"
            f"{left._why_no_kl(right) if isinstance(left, Operand) else ''}; estimate_kl(p, q, num_samples) "
            "gives a Monte Carlo estimate, and register_kl adds a rule"
        )
    if left.batch_shape != right.batch_shape or left.event_shape != right.event_shape:
        check_comparable(p, q)
    result_type = None
    if isinstance(left, Operand) and isinstance(right, Operand):
        left, right, result_type = _in_working_type(left, right, dtype)
        if result_type is not None and (simplified(p) is not p or simplified(q) is not q):
            # Unwrapping may compute parameters, as from an affine transform, and has rounded them.
            wide = _resolve(*(d._widened(left.dtype) if isinstance(d, Operand) else d for d in (p, q)))
            if wide[0] == rule:
                left, right, _ = _in_working_type(wide[1], wide[2], left.dtype)
    divergence = rule.formula(left, right)
    if dims:
        divergence = divergence.sum(-1 if dims == 1 else tuple(range(-dims, 0)))
    # Rounding can leave a sum of large terms just below zero. Its gradient is still the right one.
    if needs_gradient(divergence):
        divergence = divergence - divergence.detach().clamp(max=0)
    else:
        divergence = divergence.relu()
    if dtype is None and result_type is not None:
        dtype = result_dtype(result_type, divergence)
    return divergence if dtype is None else divergence.to(dtype)
