"""Log-probabilities, entropies, divergences and samples of a softmax, in tiles where that is possible."""

import math

import torch
from torch import Generator, Size, Tensor

from tensordist._kernels.clamping import clamp
from tensordist._kernels.class_tables import (
    entropy_of_logits,
    log_softmax,
    sample_classes,
    softmax,
    table_divergence,
    table_log_prob,
)
from tensordist._kernels.log_probabilities import outcome_entropy
from tensordist._kernels.logit_sources import LogitSource, StoredLogits, Tile
from tensordist._kernels.tiled_softmax import (
    Scratch,
    Softmax,
    Statistic,
    Tiling,
    evaluate,
    in_tiles,
    may_use_tiles,
)

_FAR = 1e4  # Stands in for an infinite log, whose product with a weight of 0 would be NaN.


class _LogProb(Statistic):
    def __init__(self, index: Tensor, is_allowed: Tensor | None) -> None:
        self.index, self.is_allowed = index, is_allowed

    def start(self, source: LogitSource, tiling: Tiling) -> None:
        self.blocks, self.places = self.index // tiling.width, self.index % tiling.width
        self.picked: Tensor = self.index.new_zeros(self.index.shape, dtype=source.dtype)

    def _locate(self, tile: Tile) -> tuple[Tensor, Tensor]:
        is_here = self.blocks[tile.rows] == tile.block
        return self.places[tile.rows] * is_here, is_here

    def of_block(self, tile: Tile, *softmaxes: Softmax) -> None:
        (places, is_here), picked = self._locate(tile), self.picked[tile.rows]
        torch.where(is_here, softmaxes[0].logs.gather(-1, places), picked, out=picked)

    def merged(self, *softmaxes: Softmax) -> Tensor:
        (p,) = softmaxes
        return self.picked + p.offsets.gather(-1, self.blocks) - p.total.log()

    def slopes(self, tile: Tile, gradient: Tensor, result: Tensor, side: int, *softmaxes: Softmax) -> Tensor:
        (p,), (places, is_here) = softmaxes, self._locate(tile)
        if self.is_allowed is not None:
            is_here &= self.is_allowed[tile.rows]
        slopes = p.weights.mul_(gradient.sum(-1, keepdim=True).div_(p.total[tile.rows]).neg_())
        return slopes.scatter_add_(-1, places, gradient * is_here)

    def plain(self, *logits: Tensor) -> Tensor:
        return log_softmax(logits[0]).gather(-1, self.index)


class _ByBlocks(Statistic):
    """One number for each row, with a chain rule: the blocks' own, and that of the choice among them."""

    def start(self, source: LogitSource, tiling: Tiling) -> None:
        self.within: Tensor = source.tensors[0].new_empty(
            (source.shape.numel(), tiling.blocks), dtype=source.dtype
        )

    def finish(self) -> None:
        vars(self).clear()


class _Entropy(_ByBlocks):
    def of_block(self, tile: Tile, *softmaxes: Softmax) -> None:
        (p,), total = softmaxes, softmaxes[0].total.view(-1)
        weighted = p.logs.clamp_min_(-_FAR).mul_(p.weights).sum(-1)
        self.within[tile.rows, tile.block] = total.log().addcdiv_(weighted, total, value=-1)

    def merged(self, *softmaxes: Softmax) -> Tensor:
        log_shares = softmaxes[0].log_shares
        return (log_shares.exp() * self.within + outcome_entropy(log_shares)).sum(-1, keepdim=True)

    def slopes(self, tile: Tile, gradient: Tensor, result: Tensor, side: int, *softmaxes: Softmax) -> Tensor:
        (p,), total = softmaxes, softmaxes[0].total[tile.rows]
        centred = p.logs.clamp_min_(-_FAR).add_(result - total.log())
        return p.weights.mul_(centred).mul_(-gradient / total)

    def plain(self, *logits: Tensor) -> Tensor:
        return entropy_of_logits(logits[0]).unsqueeze(-1)


def _rule_out_overflows(logs: Tensor, other: Softmax) -> None:
    """A temperature can turn the least float, with which people mask, into -inf on the other side of a KL."""
    if other.coldness is not None:
        torch.threshold_(logs, -1e30, -math.inf)


class _Divergence(_ByBlocks):
    def start(self, source: LogitSource, tiling: Tiling) -> None:
        super().start(source, tiling)
        self.scratch = Scratch(source, tiling)

    def of_block(self, tile: Tile, *softmaxes: Softmax) -> None:
        """The sum of `p log(p / q) - p + q`. No term is negative, so nearly equal rows keep their digits.

        With h = log(q / p) / 2, q - p is (p + q) tanh(h), which neither cancels nor overflows.
        """
        p, q = softmaxes
        ratio = p.total / q.total
        _rule_out_overflows(p.logs, q)
        half = torch.add(ratio.log().mul_(0.5), q.logs.sub_(p.logs), alpha=0.5, out=q.logs)
        half.nan_to_num_(0.0, _FAR, -math.inf)
        terms = torch.addcmul(p.weights, q.weights, ratio, out=q.weights).mul_(torch.tanh(half, out=p.logs))
        self.within[tile.rows, tile.block] = terms.addcmul_(p.weights, half, value=-2).sum(-1) / p.total.view(
            -1
        )

    def merged(self, *softmaxes: Softmax) -> Tensor:
        p, q = softmaxes
        _rule_out_overflows(p.log_shares, q)
        # An impossible class of q gives NaN where the probability of p has only underflowed.
        within = (p.log_shares.exp() * self.within).nan_to_num(math.inf, math.inf).sum(-1)
        return (within + table_divergence(p.log_shares, q.log_shares)).unsqueeze(-1)

    def slopes(self, tile: Tile, gradient: Tensor, result: Tensor, side: int, *softmaxes: Softmax) -> Tensor:
        (p, q), slopes, is_infinite = softmaxes, self.scratch.of(tile), result.isinf()
        p_total, q_total = p.total[tile.rows], q.total[tile.rows]
        if side == 0:
            shift = (q_total / p_total).log_().sub_(result.masked_fill(is_infinite, 0))
            torch.sub(p.logs, q.logs, out=slopes).nan_to_num_(0.0, 0.0, 0.0).add_(shift).mul_(p.weights)
        else:
            torch.mul(q.weights, p_total / q_total, out=slopes).sub_(p.weights)
        return slopes.mul_(gradient.masked_fill(is_infinite, 0) / p_total)

    def plain(self, *logits: Tensor) -> Tensor:
        return table_divergence(*map(log_softmax, logits)).unsqueeze(-1)


class _Samples(Statistic):
    """Each block proposes a class for each sample, and then a block is chosen."""

    least_tile = 2**20

    def __init__(self, count: int, generator: Generator | None) -> None:
        self.count, self.generator = count, generator

    def _choose(self, weights: Tensor) -> Tensor:
        shape = Size([len(weights)] if self.count == 1 else [self.count, len(weights)])
        return sample_classes(weights, shape, self.generator).view(self.count, len(weights)).T

    def start(self, source: LogitSource, tiling: Tiling) -> None:
        shape = (source.shape.numel(), self.count, tiling.blocks)
        self.proposals: Tensor = source.tensors[0].new_empty(shape, dtype=torch.int64)

    def of_block(self, tile: Tile, *softmaxes: Softmax) -> None:
        self.proposals[tile.rows, :, tile.block] = self._choose(softmaxes[0].weights) + tile.classes.start

    def _choose_block(self, p: Softmax) -> Tensor:
        return self._choose(p.log_shares.exp())

    def merged(self, *softmaxes: Softmax) -> Tensor:
        if self.proposals.shape[-1] == 1:
            return self.proposals.squeeze(-1)
        return self.proposals.gather(-1, self._choose_block(softmaxes[0]).unsqueeze(-1)).squeeze(-1)


class _Mode(_Samples):
    def _choose(self, weights: Tensor) -> Tensor:
        return weights.argmax(-1, keepdim=True)

    def of_block(self, tile: Tile, *softmaxes: Softmax) -> None:
        self.proposals[tile.rows, :, tile.block] = self._choose(softmaxes[0].logs) + tile.classes.start

    def _choose_block(self, p: Softmax) -> Tensor:
        return self._choose(p.offsets)


def _has_tiles(*shapes: Size) -> bool:
    return may_use_tiles() and all(shape.numel() for shape in shapes)


def softmax_log_prob(source: LogitSource, index: Tensor) -> Tensor:
    """-inf at what is no class. A row is normalised once, however many indices broadcast with it."""
    if not _has_tiles(source.shape, index.shape):
        return table_log_prob(log_softmax(source.whole()), index)
    source = source.expanded(source.shape)
    shape = torch.broadcast_shapes(source.shape, index.shape)
    rows = (1,) * (len(shape) - len(source.shape)) + source.shape
    order = sorted(range(len(shape)), key=lambda dim: rows[dim] == 1)
    nearest = clamp(index.nan_to_num(0.0), 0, source.classes - 1).long()
    by_row = nearest.expand(shape).permute(order)
    places, is_allowed = by_row.reshape(source.shape.numel(), -1), None
    if isinstance(source, StoredLogits) and (mask := source.tensors[1]) is not None:
        is_allowed = mask.gather(-1, places.view(*source.shape, -1)).view(places.shape)
    found = in_tiles(_LogProb(places, is_allowed), source).view(by_row.shape)
    found = found.permute([order.index(dim) for dim in range(len(shape))]).contiguous()
    outside = clamp(index.detach(), max=-math.inf).to(found.dtype) if index.is_floating_point() else -math.inf
    return torch.where(nearest == index, found, outside)


def softmax_entropy(source: LogitSource) -> Tensor:
    if not _has_tiles(source.shape):
        return entropy_of_logits(source.whole())
    return in_tiles(_Entropy(), source.expanded(source.shape)).view(source.shape)


def softmax_divergence(p: LogitSource, q: LogitSource) -> Tensor:
    if not _has_tiles(p.shape, q.shape):
        return table_divergence(log_softmax(p.whole()), log_softmax(q.whole()))
    shape = torch.broadcast_shapes(p.shape, q.shape)
    return in_tiles(_Divergence(), p.expanded(shape), q.expanded(shape)).view(shape)


@torch.no_grad()
def softmax_sample(source: LogitSource, shape: Size, generator: Generator | None) -> Tensor:
    """Indices of `shape`, which ends with the rows' shape."""
    if not _has_tiles(shape):
        return sample_classes(softmax(source.whole()), shape, generator)
    count = shape.numel() // source.shape.numel()
    return evaluate(_Samples(count, generator), [source.expanded(source.shape)])[0].T.contiguous().view(shape)


@torch.no_grad()
def softmax_mode(source: LogitSource) -> Tensor:
    if not _has_tiles(source.shape):
        return source.whole().argmax(-1)
    return evaluate(_Mode(1, None), [source.expanded(source.shape)])[0].view(source.shape)
