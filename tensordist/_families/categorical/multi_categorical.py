import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY
from typing import Any

import torch
from torch import Generator, Size, Tensor
from torch.distributions import constraints

from containers import MismatchError
from tensordist._core import Parameter, parameter, register_kl, setting, summary
from tensordist._families.categorical._base import (
    CategoricalBase,
    classes_kl,
    mask_parameter,
    unimix_parameter,
)
from tensordist._families.categorical.categorical import Categorical
from tensordist._kernels.devices import constant_table


def _as_sizes(sizes: Any) -> tuple[int, ...]:
    try:
        return tuple([operator.index(size) for size in sizes])
    except TypeError:
        raise TypeError(f"MultiCategorical: sizes must be a flat sequence of ints, got {sizes}") from None


class MultiCategorical(CategoricalBase):
    """Independent `Categorical` heads with `sizes` classes each, as for Gymnasium's MultiDiscrete.

    `logits` and `mask` hold the heads one after another, and a sample has one index per head. The attributes
    `logits` and `probs` have that flat layout too, normalised within each head.

    >>> d = tensordist.MultiCategorical(torch.zeros(5), [2, 3])
    >>> d.log_prob(torch.tensor([1, 2])).exp()
    tensor(0.1667)
    """

    logits: Parameter = parameter(constraints.real_vector, 1, computed=True)
    sizes: Sequence[int] = setting(convert=_as_sizes)
    _: KW_ONLY
    mask: Parameter = mask_parameter()
    unimix: Parameter = unimix_parameter()
    _log_prob_covers_outside = _takes_indices = True

    def _check_shapes(self) -> None:
        super()._check_shapes()
        sizes = self.sizes
        if sum(sizes) != self._num_events or min(sizes) < 1:
            raise MismatchError(
                f"MultiCategorical: sizes must be positive and sum to {self._num_events}, the last dimension "
                f"of logits, got {sizes}"
            )

    def _check_values(self) -> None:
        super()._check_values()
        has_class = self._per_head(lambda heads: heads._allowed(heads._table).amax(-1) > -math.inf)
        if not has_class.all():
            *row, head = (~has_class).nonzero()[0].tolist()
            raise ValueError(
                f"MultiCategorical: mask and logits leave no allowed class in head {head}"
                + (f" at index {tuple(row)}" if row else "")
            )

    @property
    def _support(self) -> Any:
        last = constant_table(tuple(self.sizes), self._table, torch.int64) - 1
        return constraints.independent(constraints.integer_interval(0, last), 1)

    def _family_event_shape(self) -> Size:
        return Size([len(self.sizes)])

    @property
    def probs(self) -> Tensor:
        return summary(self, "_probs")

    def _blocks(self) -> list[Categorical]:
        """Each run of heads as one padded Categorical, whose last batch dimension is the head."""
        data, blocks, start = self._data, [], 0
        for sizes in _runs(self.sizes):
            columns = slice(start, start + sum(sizes))
            logits = _padded(data["logits"][..., columns], sizes, -math.inf)
            mask = _padded(data["mask"][..., columns], sizes, False) if "mask" in data else None
            unimix = data["unimix"].unsqueeze(-1) if "unimix" in data else None
            if mask is None and unimix is not None and min(sizes) != max(sizes):
                mask = _padded(logits.new_ones(sum(sizes), dtype=torch.bool), sizes, False)
            blocks.append(Categorical(logits=logits, mask=mask, unimix=unimix, validate_args=False))
            start += sum(sizes)
        return blocks

    def _per_head(self, formula: Callable[[Categorical], Tensor]) -> Tensor:
        return _joined([formula(block) for block in self._blocks()])

    def _per_class(self, formula: Callable[[Categorical], Tensor]) -> Tensor:
        heads = [head for block in self._blocks() for head in formula(block).unbind(-2)]
        return _joined([head[..., :size] for head, size in zip(heads, self.sizes, strict=True)])

    def _probs(self) -> Tensor:
        return self._per_class(lambda heads: heads._probs())

    def _log_probs(self) -> Tensor:
        return self._per_class(lambda heads: heads._log_probs())

    def _sample(self, shape: Size, generator: Generator | None) -> Tensor:
        return self._per_head(lambda heads: heads._sample(shape + heads.shape[-1:], generator))

    def _log_prob(self, value: Tensor) -> Tensor:
        self._check_length(value)
        blocks = self._blocks()
        parts = value.split([block.shape[-1] for block in blocks], -1)
        return _joined([block._log_prob(part) for block, part in zip(blocks, parts, strict=True)]).sum(-1)

    def _entropy(self) -> Tensor:
        return self._per_head(lambda heads: heads._entropy()).sum(-1)

    def _mode(self) -> Tensor:
        return self._per_head(lambda heads: heads._mode())

    def _mean(self) -> Tensor:
        return self._per_head(lambda heads: heads._mean())

    def _variance(self) -> Tensor:
        return self._per_head(lambda heads: heads._variance())

    @classmethod
    def _initial_parameters(cls, data: Tensor, fixed: dict[str, Any]) -> dict[str, Any]:
        sizes = fixed.get("sizes") or [max(int(x), 0) + 1 for x in data.flatten(0, -2).amax(0)]
        return {"sizes": sizes, "logits": data.new_zeros(sum(sizes))}


def _runs(sizes: Sequence[int]) -> list[list[int]]:
    """Neighbouring heads that are worth padding to one size. A far larger head starts a run of its own."""
    runs = [[sizes[0]]]
    for size in sizes[1:]:
        longer = [*runs[-1], size]
        if max(longer) * len(longer) <= 2 * sum(longer) + 32:
            runs[-1] = longer
        else:
            runs.append([size])
    return runs


def _padded(flat: Tensor, sizes: list[int], filler: float) -> Tensor:
    """Concatenated heads as the rows of a matrix."""
    width = max(sizes)
    if min(sizes) != width:
        gap = flat.new_full((), filler)
        gaps = {size: gap.expand(*flat.shape[:-1], width - size) for size in sizes}
        heads = zip(flat.split(sizes, -1), sizes, strict=True)
        flat = torch.cat([piece for head, size in heads for piece in (head, gaps[size])], -1)
    return torch.unflatten(flat, -1, (len(sizes), width))


def _joined(parts: list[Tensor]) -> Tensor:
    return parts[0] if len(parts) == 1 else torch.cat(parts, -1)


@register_kl(MultiCategorical, MultiCategorical)
def _multi_categorical_multi_categorical(p: MultiCategorical, q: MultiCategorical) -> Tensor:
    if p.sizes != q.sizes:
        raise ValueError(f"a KL needs heads of equal sizes, got {p.sizes} and {q.sizes}")
    return _joined([classes_kl(a, b) for a, b in zip(p._blocks(), q._blocks(), strict=True)]).sum(-1)
