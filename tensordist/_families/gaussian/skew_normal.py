import math

from torch import Generator, Size, Tensor
from torch.distributions import constraints

from tensordist._core import Parameter, TensorDistribution, finite, parameter, register_kl
from tensordist._kernels import skew_normal as standard
from tensordist._kernels.chunked import in_chunks
from tensordist._kernels.precision import in_float64
from tensordist._kernels.row_chunks import in_row_chunks


class SkewNormal(TensorDistribution):
    """The density 2 φ(z) Φ(skew * z) / scale, with z = (x - loc) / scale. A positive skew shortens the left tail.

    >>> tensordist.SkewNormal(0.0, 1.0, 5.0).log_cdf(-10.0)
    tensor(-1310.6187)
    """

    loc: Parameter = parameter(constraints.real)
    scale: Parameter = parameter(constraints.positive)
    skew: Parameter = parameter(constraints.real, requires=finite)
    _support = constraints.real
    _log_prob_covers_outside = True

    def _standardised(self, value: Tensor) -> Tensor:
        return ((value - self.loc) / self.scale).nan_to_num(math.nan)  # Without skew, inf would meet a 0.

    def _rsample(self, shape: Size, generator: Generator | None) -> Tensor:
        folded, plain = self._normal((2, *shape), generator).unbind()
        return self.loc + self.scale * (self.skew * folded.abs() + plain) / standard.stretch(self.skew)

    def _log_prob(self, value: Tensor) -> Tensor:
        return standard.log_density(self._standardised(value), self.skew) - self.scale.log()

    def _log_tail(self, value: Tensor, upper: bool) -> Tensor:
        sign = -1 if upper else 1
        return in_chunks(standard.log_cdf, sign * self._standardised(value), sign * self.skew)

    def _quantile_at_logit(self, logit: Tensor) -> Tensor:
        # Implicit derivatives in loc would be differences of terms that grow as the scale shrinks.
        unit = SkewNormal(0.0, 1.0, self.skew, validate_args=False)
        return self.loc + self.scale * super(SkewNormal, unit)._quantile_at_logit(logit)

    def _standard_mean(self) -> Tensor:
        return math.sqrt(2 / math.pi) * self.skew / standard.stretch(self.skew)

    def _mean(self) -> Tensor:
        return self.loc + self.scale * self._standard_mean()

    def _stddev(self) -> Tensor:
        return self.scale * (1 - self._standard_mean().square()).sqrt()

    def _skewness_and_kurtosis(self) -> tuple[Tensor, Tensor]:
        shift = self._standard_mean() * self.scale / self._stddev()
        return (2 - math.pi / 2) * shift**3, 2 * (math.pi - 3) * shift**4

    @in_float64
    def _mode(self) -> Tensor:
        return self.loc + self.scale * standard.mode(self.skew)

    @in_float64
    def _entropy(self) -> Tensor:
        return _cross_entropy(self, self)


def _cross_entropy(p: SkewNormal, q: SkewNormal) -> Tensor:
    arguments = p.skew, q.skew, (p.loc - q.loc) / q.scale, p.scale / q.scale
    return in_row_chunks(standard.cross_entropy, standard.MEAN_POINTS, *arguments) + q.scale.log()


@register_kl(SkewNormal, SkewNormal)
@in_float64
def _skew_normal_skew_normal(p: SkewNormal, q: SkewNormal) -> Tensor:
    return _cross_entropy(p, q) - _cross_entropy(p, p)
