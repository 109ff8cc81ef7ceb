"""A softmax over a vocabulary, one tile at a time, in scratch tables that are used again.

The forward pass sums up each block of classes as a distribution of its own, and then merges the blocks. It keeps a few
numbers for each row, from which the backward pass makes each tile's probabilities again.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from containers import in_forward_mode, is_free_to_read, is_traced
from tensordist._kernels.clamping import clamp
from tensordist._kernels.logit_sources import LinearLogits, LogitSource, Tile, row_runs

_LOG2_E = math.log2(math.e)
_CACHE_TILE, _PRODUCT_TILE, _PRODUCT_ROWS, _DEVICE_TILE = 2**18, 2**19, 512, 2**25


def may_use_tiles() -> bool:
    """Tracers and forward mode get plain formulas, which a compiler fuses by itself."""
    return not (is_traced() or in_forward_mode())


def is_vocabulary(logits: Tensor) -> bool:
    """Whether tiles pay. On short rows torch's own softmax is much faster."""
    if not may_use_tiles():
        return False
    classes = logits.shape[-1]
    return classes >= 64 and logits.numel() >= (1 if classes >= 4096 else 2**21)


class Tiling:
    """On a CPU a tile fits the cache. Elsewhere it is a share of the whole, since each operation has a fixed cost."""

    def __init__(self, sources: Sequence[LogitSource], least: int = 0) -> None:
        self.shape, self.classes, like = sources[0].shape, sources[0].classes, sources[0].tensors[0]
        rows, has_product = self.shape.numel(), any(isinstance(source, LinearLogits) for source in sources)
        if like.is_cpu:
            usual, smallest = (
                (_PRODUCT_TILE, _PRODUCT_TILE) if has_product else (_CACHE_TILE, _CACHE_TILE // 2)
            )
            size = max(least, smallest, min(usual * torch.get_num_threads(), rows * self.classes // 64))
        else:
            size = max(least, _PRODUCT_TILE, min(_DEVICE_TILE, rows * self.classes // 64))
        # A product is fast only on many rows at once.
        self.width = (
            min(self.classes, size // max(1, min(rows, _PRODUCT_ROWS))) if has_product else self.classes
        )
        self.height = max(1, min(rows, size // self.width))
        self.blocks = math.ceil(self.classes / self.width)

    def __iter__(self) -> Iterator[Tile]:
        for block, start in enumerate(range(0, self.classes, self.width)):
            classes = slice(start, min(start + self.width, self.classes))
            for index, rows in row_runs(self.shape, self.height):
                yield Tile(index, rows, classes, block)


class Scratch:
    """Memory for one table of any tile. Fresh pages would cost more than the arithmetic."""

    def __init__(self, source: LogitSource, tiling: Tiling) -> None:
        self._memory: Tensor = source.tensors[0].new_empty(tiling.height * tiling.width, dtype=source.dtype)
        self._table: Tensor = self._memory.view(tiling.height, tiling.width)

    def of(self, tile: Tile) -> Tensor:
        rows, classes = tile.rows.stop - tile.rows.start, tile.classes.stop - tile.classes.start
        if self._table.shape != (rows, classes):
            self._table = self._memory[: rows * classes].view(rows, classes)
        return self._table


class Softmax:
    """One distribution. `logs` and `weights` are the tables of the current tile, and the largest weight is 1."""

    logs: Tensor
    weights: Tensor
    total: Tensor
    offsets: Tensor
    log_shares: Tensor

    def __init__(self, source: LogitSource, tiling: Tiling) -> None:
        self.source, self._scratch = source, (Scratch(source, tiling), Scratch(source, tiling))
        temperature = source.tensors[-1]
        # Ones often only carry a dtype, and a CPU can see that for free.
        if temperature is not None and is_free_to_read(temperature):
            temperature = None if (temperature == 1).all() else temperature
        self.coldness = None if temperature is None else temperature.reciprocal().reshape(-1, 1)
        self._tops, self._totals = (
            source.tensors[0].new_empty((source.shape.numel(), tiling.blocks), dtype=source.dtype)
            for _ in range(2)
        )

    def read(self, tile: Tile) -> Tensor:
        self.logs, self.weights = self._scratch[0].of(tile), self._scratch[1].of(tile)
        self.source.read(tile, self.logs, self.weights)
        return self.logs

    def weigh(self, tile: Tile, top: Tensor) -> None:
        self.logs.sub_(top)
        if self.coldness is not None:
            self.logs.mul_(self.coldness[tile.rows])
        # On a CPU `exp` is twenty times slower where it underflows, as at masked classes.
        torch.mul(self.logs, _LOG2_E, out=self.weights).exp2_()

    def load_block(self, tile: Tile) -> None:
        """As a distribution of its own, with the weight `total`. One with no possible class has weights of 0."""
        top = self.read(tile).amax(-1, keepdim=True)
        self.weigh(tile, clamp(top, min=torch.finfo(top.dtype).min))
        self.total = self.weights.sum(-1, keepdim=True).clamp_min_(1)
        place = tile.rows, slice(tile.block, tile.block + 1)
        self._tops[place], self._totals[place] = top, self.total

    def merge(self) -> None:
        """Find each row's `top` and `total`, and the log of each block's largest weight and of its probability."""
        self.top = self._tops.amax(-1, keepdim=True)
        self.offsets = self._tops - self.top
        if self.coldness is not None:
            self.offsets.mul_(self.coldness)
        self.total = (self.offsets.exp() * self._totals).sum(-1, keepdim=True)
        self.log_shares = self.offsets + (self._totals / self.total).log()


class Statistic:
    """Some numbers for each row of one or more distributions. Those of a row lie along the second dimension."""

    least_tile = 0

    def of_block(self, tile: Tile, *softmaxes: Softmax) -> None:
        """It may overwrite their tables."""
        raise NotImplementedError

    def merged(self, *softmaxes: Softmax) -> Tensor:
        raise NotImplementedError

    def start(self, source: LogitSource, tiling: Tiling) -> None:
        """Allocate, before either pass."""

    def finish(self) -> None:
        """Let go of that."""

    def slopes(self, tile: Tile, gradient: Tensor, result: Tensor, side: int, *softmaxes: Softmax) -> Tensor:
        """The gradient by the effective logits of one side. It may shift that side's `logs` by a number per row."""
        raise NotImplementedError

    def plain(self, *logits: Tensor) -> Tensor:
        """The same from all the effective logits at once, for higher derivatives."""
        raise NotImplementedError


def evaluate(statistic: Statistic, sources: Sequence[LogitSource]) -> tuple[Tensor, list[Softmax]]:
    """Without gradients. The sources have one shape, and so have their temperatures."""
    tiling = Tiling(sources, statistic.least_tile)
    softmaxes = [Softmax(source, tiling) for source in sources]
    statistic.start(sources[0], tiling)
    for tile in tiling:
        for softmax in softmaxes:
            softmax.load_block(tile)
        statistic.of_block(tile, *softmaxes)
    for softmax in softmaxes:
        softmax.merge()
    result = statistic.merged(*softmaxes)
    statistic.finish()
    return result, softmaxes


def in_tiles(statistic: Statistic, *sources: LogitSource) -> Tensor:
    tensors = [tensor for source in sources for tensor in source.tensors]
    return _InTiles.apply(statistic, sources, *tensors)  # type: ignore[no-untyped-call, no-any-return]


def _by_source(sources: Sequence[LogitSource], items: Sequence[Any]) -> list[list[Any]]:
    remaining = iter(items)
    return [[next(remaining) for _ in source.tensors] for source in sources]


def _rebuilt(sources: Sequence[LogitSource], tensors: Sequence[Any]) -> list[LogitSource]:
    return [source.with_tensors(own) for source, own in zip(sources, _by_source(sources, tensors))]


class _InTiles(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, statistic: Statistic, sources: Sequence[LogitSource], *tensors: Any) -> Tensor:
        result, softmaxes = evaluate(statistic, _rebuilt(sources, tensors))
        # Only `save_for_backward` may hold the logits, or checkpointing could not free them.
        ctx.statistic, ctx.sources = statistic, [source.emptied() for source in sources]
        ctx.save_for_backward(result, *(torch.stack([x.top, x.total]) for x in softmaxes), *tensors)
        return result.clone()  # The caller may write to it.

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        (result, *saved), needs = ctx.saved_tensors, ctx.needs_input_grad[2:]
        sums, tensors = saved[: len(ctx.sources)], saved[len(ctx.sources) :]
        if (
            torch.is_grad_enabled()
            or not may_use_tiles()
            or torch._C._functorch.is_legacy_batchedtensor(gradient)
        ):
            return None, None, *_pull_back(ctx.statistic, ctx.sources, tensors, needs, gradient)
        sources = _rebuilt(ctx.sources, tensors)
        return (
            None,
            None,
            *_gradients(ctx.statistic, sources, _by_source(sources, needs), sums, result, gradient),
        )


def _gradients(
    statistic: Statistic,
    sources: Sequence[LogitSource],
    needs: Sequence[Sequence[bool]],
    sums: Sequence[Tensor],
    result: Tensor,
    gradient: Tensor,
) -> list[Tensor | None]:
    tiling, is_unused = Tiling(sources), (gradient == 0).all(-1, keepdim=True)
    softmaxes = [Softmax(source, tiling) for source in sources]
    statistic.start(sources[0], tiling)
    result, by_temperature, scaled = result.masked_fill(is_unused, 0), [], []
    for softmax, own, (top, total) in zip(softmaxes, needs, sums):
        softmax.source.start_backward(own, is_unused)
        softmax.top = top.masked_fill(is_unused, torch.finfo(top.dtype).max)
        softmax.total = total.masked_fill(is_unused, 1)
        by_temperature.append(top.new_zeros(len(top)) if own[-1] else None)
        scaled.append(gradient if softmax.coldness is None else gradient * softmax.coldness)
    sides = [side for side, own in enumerate(needs) if any(own)]
    for tile in tiling:
        for softmax in softmaxes:
            softmax.read(tile)
            softmax.weigh(tile, softmax.top[tile.rows])
        for side in sides:
            slopes = statistic.slopes(tile, scaled[side][tile.rows], result[tile.rows], side, *softmaxes)
            sources[side].add_gradient(tile, slopes)
            if (total := by_temperature[side]) is not None:
                finite = softmaxes[side].logs.nan_to_num(math.nan, 0.0, 0.0)
                total[tile.rows].sub_(finite.mul_(slopes).sum(-1))
    statistic.finish()
    found: list[Tensor | None] = []
    for source, total in zip(sources, by_temperature):
        found += [*source.gradients, None if total is None else total.view(source.shape)]
    return found


def _pull_back(
    statistic: Statistic,
    sources: Sequence[LogitSource],
    tensors: Sequence[Any],
    needs: Sequence[bool],
    gradient: Tensor,
) -> list[Tensor | None]:
    builds_graph = torch.is_grad_enabled()
    with torch.enable_grad():
        # Aliases keep the derivatives partial when one tensor was made from another.
        aliases = [x.view_as(x) if is_needed else x for x, is_needed in zip(tensors, needs)]
        result = statistic.plain(*(x.whole().reshape(-1, x.classes) for x in _rebuilt(sources, aliases)))
    inputs = [x for x, is_needed in zip(aliases, needs) if is_needed]
    found = iter(torch.autograd.grad(result, inputs, gradient, create_graph=builds_graph))
    return [next(found) if is_needed else None for is_needed in needs]
