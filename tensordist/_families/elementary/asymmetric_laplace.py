import torch
from torch import Generator, Size, Tensor
from torch.distributions import constraints
from torch.nn.functional import logsigmoid

from tensordist._core import Parameter, parameter, register_kl
from tensordist._families.elementary._base import InverseCDFSampled
from tensordist._kernels.elementary import log1mexp
from tensordist._kernels.near_zero import expm1mx, magnitude
from tensordist._kernels.precision import in_float64


class AsymmetricLaplace(InverseCDFSampled):
    """Two exponential tails that meet at `loc`, with the scales `scale * asymmetry` and `scale / asymmetry`.

    The first is the left one. Its log density is the loss of quantile regression, at the level `cdf(loc)`.

    >>> tensordist.AsymmetricLaplace(0.0, 1.0, 3.0).cdf(0.0)
    tensor(0.9000)
    """

    loc: Parameter = parameter(constraints.real)
    scale: Parameter = parameter(constraints.positive)
    asymmetry: Parameter = parameter(constraints.positive)
    _support = constraints.real
    _log_prob_covers_outside = True

    @property
    def left_scale(self) -> Tensor:
        return self.scale * self.asymmetry

    @property
    def right_scale(self) -> Tensor:
        return self.scale / self.asymmetry

    def _rsample(self, shape: Size, generator: Generator | None) -> Tensor:
        left, right = self._exponential(Size((2, *shape)), generator).unbind()
        return self.loc + (self.right_scale * right - self.left_scale * left)

    def _log_prob(self, value: Tensor) -> Tensor:
        left, right, offset = self.left_scale, self.right_scale, value - self.loc
        return torch.minimum(offset / left, -offset / right) - (left + right).log()

    def _log_tail(self, value: Tensor, upper: bool) -> Tensor:
        offset, log_odds = value - self.loc, 2 * self.asymmetry.log()
        is_left = offset < 0
        fall = offset / torch.where(is_left, self.left_scale, -self.right_scale)
        log_outer = logsigmoid(torch.where(is_left, log_odds, -log_odds)) + fall
        return torch.where(~is_left if upper else is_left, log_outer, log1mexp(log_outer))

    def _quantile_at_logit(self, logit: Tensor) -> Tensor:
        log_odds = 2 * self.asymmetry.log()
        left, right = logsigmoid(logit) - logsigmoid(log_odds), logsigmoid(-log_odds) - logsigmoid(-logit)
        return self.loc + torch.where(logit < log_odds, self.left_scale * left, self.right_scale * right)

    def _knots(self) -> Tensor:
        return torch.cat((super()._knots(), self.loc.unsqueeze(0)))

    def _mean(self) -> Tensor:
        return self.loc + self.right_scale * (1 - self.asymmetry) * (1 + self.asymmetry)

    def _mode(self) -> Tensor:
        return self.loc

    def _stddev(self) -> Tensor:
        return self.left_scale.hypot(self.right_scale)

    def _skewness_and_kurtosis(self) -> tuple[Tensor, Tensor]:
        left, right = self.left_scale / self._stddev(), self.right_scale / self._stddev()
        return 2 * (right**3 - left**3), 6 * (right**4 + left**4)

    def _entropy(self) -> Tensor:
        return 1 + (self.left_scale + self.right_scale).log()


@register_kl(AsymmetricLaplace, AsymmetricLaplace)
@in_float64
def _asymmetric_laplace_asymmetric_laplace(p: AsymmetricLaplace, q: AsymmetricLaplace) -> Tensor:
    # The mean distances of p's samples beyond q.loc, and short of it. "Ahead" is the way from p.loc to q.loc.
    shift = q.loc - p.loc
    ahead, behind, q_ahead, q_behind = (
        torch.where(shift < 0, *pair)
        for d in (p, q)
        for pair in ((d.left_scale, d.right_scale), (d.right_scale, d.left_scale))
    )
    width, distance = ahead + behind, magnitude(shift)
    beyond = ahead / width * ahead * (-distance / ahead).exp()
    short = behind / width * (distance + behind) + ahead / width * ahead * expm1mx(-distance / ahead)
    return ((q_ahead + q_behind) / width).log() - 1 + beyond / q_ahead + short / q_behind
