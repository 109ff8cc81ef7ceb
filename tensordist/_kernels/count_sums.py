"""Sums over all the counts of a Poisson, binomial or negative binomial distribution, in a fixed number of terms."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from tensordist._kernels.chunked import in_chunks
from tensordist._kernels.clamping import clamp
from tensordist._kernels.devices import constant_table
from tensordist._kernels.elementary import HALF_LOG_TWO_PI
from tensordist._kernels.log_probabilities import outcome_entropy
from tensordist._kernels.quadrature import gauss_legendre
from tensordist._kernels.row_chunks import may_occur

HEAD = 96
FEW_TRIALS = 64
_PANEL_ORDER = 40
# Gregory's rule: a sum from some point on is the integral plus these multiples of the differences there.
# fmt: off
_GREGORY = (
    1 / 2, -1 / 12, 1 / 24, -19 / 720, 3 / 160, -863 / 60480, 275 / 24192, -33953 / 3628800, 8183 / 1036800,
    -3250433 / 479001600, 4671 / 788480, -13695779093 / 2615348736000,
)
# fmt: on
HEAD_WEIGHTS = (1.0,) * HEAD + tuple(
    sum(factor * (-1) ** (order - place) * math.comb(order, place) for order, factor in enumerate(_GREGORY))
    for place in range(len(_GREGORY))
)
# Once the variance and 1 / skewness**2 both exceed this, an entropy's expansion is good to 1e-10.
_NEARLY_NORMAL = 1e5


def count_rule(
    mean: Tensor, dispersion: Tensor | float = 1.0, last: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """Nodes and weights, along a new last dimension, that sum a distribution's masses times a smooth function.

    The first counts are taken one by one. Past them the masses vary slowly, so their sum is an integral,
    taken in log(count) because it may span many decades. The variance is at most `mean * dispersion`, and a
    binomial distribution must count its rarer outcome, to keep its upper end away from the integral.
    `last` is that end.
    """
    mean = mean.detach()
    dispersion = dispersion.detach() if isinstance(dispersion, Tensor) else torch.full_like(mean, dispersion)
    # Chernoff's bounds leave about exp(-36) of the mass beyond each end.
    depth = 36 * dispersion / clamp(mean, min=1)
    spread = (2 * depth).sqrt() + depth
    start, end = clamp(mean * torch.exp(-spread), min=HEAD), mean + spread * clamp(mean, min=1)
    if (counts := _counts_up_to(end if last is None else torch.minimum(end, last.detach()))) is not None:
        return counts, torch.ones_like(counts)
    span = torch.log1p(clamp((end - start) / start, 0, 1e290)).unsqueeze(-1)
    # The masses are cut off within the last few units of log(count), which get a panel to themselves.
    upper = clamp(span / 2, max=6)
    lower = span - upper
    points, shares = gauss_legendre(_PANEL_ORDER, mean)
    nodes = start.unsqueeze(-1) * torch.cat((lower * points, lower + upper * points), -1).exp()
    weights = nodes * torch.cat((lower * shares, upper * shares), -1)
    head_weights = constant_table(HEAD_WEIGHTS, mean)
    head = torch.arange(len(HEAD_WEIGHTS), dtype=mean.dtype, device=mean.device)
    return (
        torch.cat((head.expand(*start.shape, -1), nodes), -1),
        torch.cat((head_weights.expand(*start.shape, -1), weights), -1),
    )


def _counts_up_to(ends: Tensor) -> Tensor | None:
    """The counts from 0 to the highest end, if that is seen to lie among the first."""
    if not ends.numel() or may_occur(~((ends >= 0) & (ends < HEAD))):
        return None
    return torch.arange(int(ends.max()) + 2, dtype=ends.dtype, device=ends.device)


def few_trials_entropy(total: Tensor, log_rare: Tensor, log_common: Tensor) -> Tensor:
    """A binomial entropy by the textbook sum, in which little cancels up to `FEW_TRIALS`."""
    counts = _counts_up_to(total)
    if counts is None:
        counts = torch.arange(FEW_TRIALS + 1, dtype=total.dtype, device=total.device)
    factorials, totals = (counts + 1).lgamma(), counts.unsqueeze(-1)
    # For each total, and count. Past the total, lgamma is at a pole, and so the mass is 0.
    log_choices = factorials.unsqueeze(-1) - factorials - (totals - counts + 1).lgamma()

    def mean_log_choices(total: Tensor, log_rare: Tensor, log_common: Tensor) -> Tensor:
        own = torch.nn.functional.embedding(total.long(), log_choices)
        log_odds = (clamp(log_rare, min=-1e4) - log_common).unsqueeze(-1)
        masses = (own + torch.addcmul((total * log_common).unsqueeze(-1), counts, log_odds)).exp()
        return (masses * clamp(own, min=0)).sum(-1)

    of_one = outcome_entropy(log_rare) + outcome_entropy(log_common)
    return total * of_one - in_chunks(mean_log_choices, total, log_rare, log_common)


Masses = Callable[..., tuple[Tensor, Tensor]]


def count_entropy(masses: Masses, parameters: tuple[Tensor, ...], variance: Tensor, tilt: Tensor) -> Tensor:
    """`masses(*parameters)` gives `count_rule`'s weights and log masses. The skewness is `tilt / stddev`."""

    def summed(*chunk: Tensor) -> Tensor:
        weights, log_masses = masses(*chunk)
        return (weights * outcome_entropy(log_masses)).sum(-1)

    wide = clamp(variance, min=1)
    squared_skewness = tilt.square() / wide
    expansion = 0.5 * wide.log() + (0.5 + HALF_LOG_TWO_PI) - squared_skewness / 12
    is_normal = (variance > _NEARLY_NORMAL) & (squared_skewness < 1 / _NEARLY_NORMAL)
    return torch.where(is_normal, expansion, in_chunks(summed, *parameters, is_wide=True))


def summed_divergence(weights: Tensor, log_p: Tensor, log_q: Tensor) -> Tensor:
    """The KL from two distributions' log masses at the nodes of the first one's `count_rule`."""
    p_is_zero, q_is_zero = log_p == -math.inf, log_q == -math.inf
    gap = (log_p - log_q).masked_fill(p_is_zero | q_is_zero, 0)
    return (weights * log_p.exp() * gap).sum(-1).masked_fill((q_is_zero & ~p_is_zero).any(-1), math.inf)
