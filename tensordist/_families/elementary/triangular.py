import math

import torch
from torch import Generator, Size, Tensor
from torch.distributions import constraints
from torch.nn.functional import logsigmoid

from tensordist._core import Parameter, finite, parameter, register_kl
from tensordist._families.elementary._base import InverseCDFSampled
from tensordist._kernels.clamping import clamp
from tensordist._kernels.elementary import safe_log
from tensordist._kernels.knot_rules import KNOT_ORDER, rule_between
from tensordist._kernels.precision import in_float64
from tensordist._kernels.row_chunks import in_row_chunks

_BOUND = constraints.dependent(is_discrete=False, event_dim=0)


class Triangular(InverseCDFSampled):
    """The density that rises in a line from `low` to `peak`, and falls in one to `high`. The peak may be an end.

    >>> tensordist.Triangular(0.0, 1.0, 4.0).cdf(1.0)
    tensor(0.2500)
    """

    low: Parameter = parameter(_BOUND, requires=finite, trained=True, pad=-1)
    peak: Parameter = parameter(_BOUND, requires=finite, at_least="low")
    high: Parameter = parameter(_BOUND, requires=finite, at_least="peak", trained=True)

    def _check_values(self) -> None:
        super()._check_values()
        self._require(self.low < self.high, "low", "low < high")

    @property
    def _support(self) -> constraints.Constraint:
        return constraints.interval(self.low, self.high)

    def _width(self) -> Tensor:
        return self.high - self.low

    def _side(self, is_left: Tensor) -> tuple[Tensor, Tensor]:
        """The end of one side, and that of the other."""
        return torch.where(is_left, self.low, self.high), torch.where(is_left, self.high, self.low)

    def _is_left(self, value: Tensor) -> Tensor:
        return ((value < self.peak) & (self.low < self.peak)) | (self.peak == self.high)

    def _height(self, value: Tensor) -> Tensor:
        """The density over that at the peak."""
        end, _ = self._side(self._is_left(value))
        return (value - end) / (self.peak - end)

    def _rsample(self, shape: Size, generator: Generator | None) -> Tensor:
        return self._keep_inside(self._quantile_at_logit(self._open_uniform(shape, generator).logit()))

    def _log_prob(self, value: Tensor) -> Tensor:
        return safe_log(self._height(value)) - (self._width() / 2).log()

    def _log_tail(self, value: Tensor, upper: bool) -> Tensor:
        is_left = self._is_left(value)
        (end, other_end), height = self._side(is_left), self._height(value)
        log_outer = height.log() + ((value - end) / (other_end - end)).log()
        inner = ((other_end - self.peak) + (self.peak - value) * (1 + height)) / (other_end - end)
        is_small = inner < 0.5
        log_inner = torch.where(
            is_small, inner.log(), torch.log1p(-log_outer.masked_fill(is_small, -1).exp())
        )
        log_outer = torch.where(is_small, torch.log1p(-clamp(inner, max=0.75)), log_outer)
        return torch.where(~is_left if upper else is_left, log_outer, log_inner)

    def _quantile_at_logit(self, logit: Tensor) -> Tensor:
        is_left = logit < ((self.peak - self.low) / (self.high - self.peak)).detach().log()
        end, other_end = self._side(is_left)
        log_side = -torch.log1p((other_end - self.peak) / (self.peak - end))
        log_height = (logsigmoid(torch.where(is_left, logit, -logit)) - log_side) / 2
        # Each point is measured from the nearer of the end and the peak.
        from_end, from_peak = log_height.exp(), log_height.expm1()
        length = self.peak - end
        return torch.where(from_end < 0.5, end + length * from_end, self.peak + length * from_peak)

    def _knots(self) -> Tensor:
        return torch.stack((self.low, self.peak, self.high))

    def _mean(self) -> Tensor:
        return self.peak + ((self.high - self.peak) - (self.peak - self.low)) / 3

    def _mode(self) -> Tensor:
        return self.peak

    def _stddev(self) -> Tensor:
        left, right = (self.peak - self.low) / self._width(), (self.high - self.peak) / self._width()
        return self._width() * ((1 - left * right) / 18).sqrt()

    def _entropy(self) -> Tensor:
        return 0.5 + (self._width() / 2).log()


@register_kl(Triangular, Triangular)
@in_float64
def _triangular_triangular(p: Triangular, q: Triangular) -> Tensor:
    def of_rows(p: Triangular, q: Triangular) -> Tensor:
        # Measured from p.low, the nodes of a narrow interval keep their digits.
        own, other = (
            Triangular(*[(x - p.low).unsqueeze(-1) for x in (d.low, d.peak, d.high)], validate_args=False)
            for d in (p, q)
        )
        nodes, weights = rule_between(
            [x - p.low for x in (p.low, p.peak, p.high, clamp(q.peak, p.low, p.high))]
        )
        heights, other_heights = (clamp(d._height(nodes), min=1e-100) for d in (own, other))
        return 2 / p._width() * (weights * heights * (heights / other_heights).log()).sum(-1)

    divergence = in_row_chunks(of_rows, 3 * KNOT_ORDER, p, q) + (q._width() / p._width()).log()
    return divergence.masked_fill((p.low < q.low) | (p.high > q.high), math.inf)
