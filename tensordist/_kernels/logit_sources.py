"""Tables of logits that are read, and given their gradients, one tile at a time."""

from __future__ import annotations

import copy
import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Size, Tensor

from kl_registry import autocast_dtype
from tensordist._kernels.log_probabilities import weighted_log
from tensordist._kernels.precision import working_dtype


@dataclass
class Tile:
    """Some neighbouring rows, and one block of their classes."""

    index: tuple[Any, ...]  # Of the rows in a tensor of the batch shape, which may have any strides.
    rows: slice  # The same rows, in the flattened batch.
    classes: slice
    block: int


def row_runs(shape: Size, most: int) -> Iterator[tuple[tuple[Any, ...], slice]]:
    """The `index` and `rows` of runs of at most `most` rows, which cover a batch in order."""
    whole = len(shape)
    while whole and shape[whole - 1 :].numel() <= most:
        whole -= 1
    if not whole:
        yield (), slice(0, shape.numel())
        return
    length, inner, start = shape[whole - 1], shape[whole:].numel(), 0
    step = math.ceil(length / math.ceil(length / (most // inner)))
    for outer in itertools.product(*map(range, shape[: whole - 1])):
        for first in range(0, length, step):
            count = min(step, length - first) * inner
            yield (*outer, slice(first, first + step)), slice(start, start + count)
            start += count


def effective_logits(logits: Tensor, mask: Tensor | None, temperature: Tensor | None) -> Tensor:
    """Over the temperature and in its dtype, and -inf where the mask is False."""
    if temperature is None:
        logits = logits.to(working_dtype(logits.dtype))
    else:
        cooled = weighted_log(temperature.reciprocal().unsqueeze(-1), logits.to(temperature.dtype))
        # The least float, with which people mask, must not become -inf on one side of a KL.
        logits = cooled.masked_fill(
            (cooled == -math.inf) & (logits > -math.inf), torch.finfo(cooled.dtype).min
        )
    return logits if mask is None else torch.where(mask, logits, -math.inf)


class LogitSource:
    """Its `tensors` may need gradients, and the last is the temperature of each row, or None."""

    tensors: tuple[Any, ...]
    classes: int
    gradients: list[Any]

    @property
    def shape(self) -> Size:
        return self.tensors[0].shape[:-1]  # type: ignore[no-any-return]

    @property
    def dtype(self) -> torch.dtype:
        """That of the arithmetic and the results."""
        return working_dtype(self.tensors[0 if self.tensors[-1] is None else -1].dtype)

    def with_tensors(self, tensors: Sequence[Any]) -> LogitSource:
        raise NotImplementedError

    def emptied(self) -> LogitSource:
        """One that holds no tensor, and only serves `with_tensors`."""
        empty = copy.copy(self)
        empty.tensors = (None,) * len(self.tensors)
        return empty

    def expanded(self, shape: Size) -> LogitSource:
        """With `shape` as the batch shape of every tensor that has rows."""
        first, *others, temperature = self.tensors
        temperature = None if temperature is None else temperature.expand(shape)
        return self.with_tensors([first.expand(*shape, -1), *others, temperature])

    def whole(self) -> Tensor:
        """All the effective logits, in plain differentiable operations."""
        raise NotImplementedError

    def read(self, tile: Tile, table: Tensor, scratch: Tensor) -> None:
        """Fill `table` with the logits of a tile: masked, but not divided by the temperature."""
        raise NotImplementedError

    def start_backward(self, needs: Sequence[bool], is_unused: Tensor) -> None:
        """Make `gradients` for all tensors but the temperature. No gradient arrives in the unused rows."""
        raise NotImplementedError

    def add_gradient(self, tile: Tile, slopes: Tensor) -> None:
        """Tiles come block by block."""
        raise NotImplementedError


class StoredLogits(LogitSource):
    def __init__(self, logits: Tensor, mask: Tensor | None, temperature: Tensor | None) -> None:
        mask = None if mask is None else mask.expand(logits.shape)
        self.tensors, self.classes = (logits, mask, temperature), logits.shape[-1]

    def with_tensors(self, tensors: Sequence[Any]) -> LogitSource:
        return StoredLogits(*tensors)

    def whole(self) -> Tensor:
        return effective_logits(*self.tensors)

    def read(self, tile: Tile, table: Tensor, scratch: Tensor) -> None:
        logits, mask, _ = self.tensors
        part = logits[tile.index][..., tile.classes]
        table.view(part.shape).copy_(part)
        if mask is not None:
            # `where` takes four times as long on a CPU. NaN becomes inf, which a ceiling of -inf removes.
            scratch.view(part.shape).copy_(mask[tile.index][..., tile.classes].view(torch.uint8))
            table.nan_to_num_(math.inf, math.inf, -math.inf).clamp_max_(scratch.sub_(0.5).mul_(math.inf))

    def start_backward(self, needs: Sequence[bool], is_unused: Tensor) -> None:
        logits = self.tensors[0]
        self.gradients = [logits.new_empty(logits.shape) if needs[0] else None, None]

    def add_gradient(self, tile: Tile, slopes: Tensor) -> None:
        if self.gradients[0] is not None:
            part = self.gradients[0][tile.index][..., tile.classes]
            part.copy_(slopes.view(part.shape))


class LinearLogits(LogitSource):
    """`linear(features, weight, bias)`. The product has the dtype that autocast gives it when this is made."""

    def __init__(
        self,
        features: Tensor,
        weight: Tensor,
        bias: Tensor | None,
        temperature: Tensor | None,
        product_dtype: torch.dtype | None = None,
    ) -> None:
        self.tensors, self.classes = (features, weight, bias, temperature), weight.shape[0]
        if product_dtype is None:
            product_dtype = torch.promote_types(features.dtype, weight.dtype)
            if product_dtype is not torch.float64:
                product_dtype = autocast_dtype(features.device) or product_dtype
        self.product_dtype = product_dtype
        self._features: Tensor | None = None
        self._block = -1

    def with_tensors(self, tensors: Sequence[Any]) -> LogitSource:
        features, weight, bias, temperature = tensors
        return LinearLogits(features, weight, bias, temperature, self.product_dtype)

    def product(self) -> Tensor:
        (features, weight, bias, _), dtype = self.tensors, self.product_dtype
        return torch.nn.functional.linear(
            features.to(dtype), weight.to(dtype), None if bias is None else bias.to(dtype)
        )

    def whole(self) -> Tensor:
        return effective_logits(self.product().to(self.dtype), None, self.tensors[-1])

    def _factors(self, tile: Tile) -> tuple[Tensor, Tensor, Tensor | None]:
        features, weight, bias, _ = self.tensors
        if self._features is None:
            self._features = features.to(self.product_dtype).reshape(self.shape.numel(), weight.shape[1])
        if tile.block != self._block:
            self._block, self._weight = tile.block, weight[tile.classes].to(self.product_dtype)
            self._bias = None if bias is None else bias[tile.classes].to(self.product_dtype)
        return self._features[tile.rows], self._weight, self._bias

    def read(self, tile: Tile, table: Tensor, scratch: Tensor) -> None:
        features, weight, bias = self._factors(tile)
        product = table if table.dtype is features.dtype else features.new_empty(table.shape)
        if bias is None:
            torch.mm(features, weight.T, out=product)
        else:
            torch.addmm(bias, features, weight.T, out=product)
        if product is not table:
            table.copy_(product)

    def start_backward(self, needs: Sequence[bool], is_unused: Tensor) -> None:
        features, weight, bias, _ = self.tensors
        # Padding may hold NaN, which a slope of 0 would not keep out of the weights.
        flat = features.to(self.product_dtype).reshape(self.shape.numel(), weight.shape[1])
        self._features = flat.masked_fill(is_unused, 0)
        self.gradients = [
            features.new_zeros(features.shape, dtype=self.dtype) if needs[0] else None,
            weight.new_empty(weight.shape) if needs[1] else None,
            bias.new_zeros(bias.shape, dtype=self.dtype) if needs[2] else None,
        ]

    def add_gradient(self, tile: Tile, slopes: Tensor) -> None:
        (features, weight, _), (by_features, by_weight, by_bias) = self._factors(tile), self.gradients
        if by_bias is not None:
            by_bias[tile.classes].add_(slopes.sum(0))
        slopes = slopes.to(self.product_dtype)
        if by_features is not None:
            _add_product(by_features.view(self.shape.numel(), weight.shape[1])[tile.rows], slopes, weight)
        if by_weight is not None:
            # Only one block at a time is summed in full precision.
            if tile.rows.start == 0:
                self._by_block = weight.new_zeros(weight.shape, dtype=working_dtype(weight.dtype))
            _add_product(self._by_block, slopes.T, features)
            if tile.rows.stop == self.shape.numel():
                by_weight[tile.classes] = self._by_block


def _add_product(total: Tensor, left: Tensor, right: Tensor) -> None:
    if total.dtype is left.dtype:
        total.addmm_(left, right)
    else:
        total.add_(torch.mm(left, right, out=left.new_empty(total.shape)))
