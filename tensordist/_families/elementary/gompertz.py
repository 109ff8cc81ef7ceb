import math

import torch
from torch import Generator, Size, Tensor
from torch.distributions import constraints
from torch.nn.functional import logsigmoid

from tensordist._core import Parameter, parameter, register_kl
from tensordist._families.elementary._base import InverseCDFSampled
from tensordist._kernels.clamping import clamp
from tensordist._kernels.elementary import capped_exp, largest_exponent, log1mexp
from tensordist._kernels.elementary_integrals import mean_log1p_exponential
from tensordist._kernels.knot_rules import GUMBEL_POINTS, gumbel_rule
from tensordist._kernels.log_hazard import log_cdf_at_log_hazard, log_survival_at_log_hazard
from tensordist._kernels.precision import in_float64
from tensordist._kernels.row_chunks import in_row_chunks


class Gompertz(InverseCDFSampled):
    """A lifetime whose hazard grows exponentially: the survival function exp(-concentration * expm1(rate * x)).

    >>> tensordist.Gompertz(1e-3, 0.08).median
    tensor(81.7836)
    """

    concentration: Parameter = parameter(constraints.positive)
    rate: Parameter = parameter(constraints.positive, default=1.0)
    _support = constraints.nonnegative

    def _at_hazard(self, hazard: Tensor) -> Tensor:
        return torch.log1p(hazard / self.concentration) / self.rate

    def _log_cumulative_hazard(self, value: Tensor) -> Tensor:
        growth = self.rate * value
        return self.concentration.log() + growth + log1mexp(-growth)

    def _rsample(self, shape: Size, generator: Generator | None) -> Tensor:
        return self._keep_inside(self._at_hazard(self._exponential(shape, generator)))

    @in_float64
    def _log_prob(self, value: Tensor) -> Tensor:
        growth = clamp(self.rate * value, max=1e300)
        log_hazard = self.concentration.log() + growth
        log_probs = self.rate.log() + log_hazard + capped_exp(log_hazard) * (-growth).expm1()
        return log_probs.masked_fill(log_hazard > largest_exponent(value.dtype), -math.inf)

    def _log_tail(self, value: Tensor, upper: bool) -> Tensor:
        return (log_survival_at_log_hazard if upper else log_cdf_at_log_hazard)(
            self._log_cumulative_hazard(value)
        )

    def _log_hazard_rate(self, value: Tensor) -> Tensor:
        log_rate = self.concentration.log() + self.rate.log() + self.rate * clamp(value, min=0)
        return log_rate.masked_fill(value < 0, -math.inf)

    def _quantile_at_logit(self, logit: Tensor) -> Tensor:
        return self._at_hazard(-logsigmoid(-logit))

    @in_float64
    def _mean(self) -> Tensor:
        return mean_log1p_exponential(self.concentration) / self.rate

    @in_float64
    def _stddev(self) -> Tensor:
        def of_rows(concentration: Tensor) -> Tensor:
            growth, log_weights = _growth_rule(concentration)
            spread = growth - (log_weights.exp() * growth).sum(-1, keepdim=True)
            return (log_weights.exp() * spread.square()).sum(-1).sqrt()

        return in_row_chunks(of_rows, GUMBEL_POINTS, self.concentration) / self.rate

    def _mode(self) -> Tensor:
        return clamp(-self.concentration.log(), min=0) / self.rate

    @in_float64
    def _entropy(self) -> Tensor:
        return 1 - self.concentration.log() - self.rate.log() - mean_log1p_exponential(self.concentration)


def _growth_rule(concentration: Tensor) -> tuple[Tensor, Tensor]:
    """Nodes of `rate * x`, and their log weights."""
    gumbel, log_weights = gumbel_rule(concentration.new_full((), 700.0))
    return -logsigmoid(gumbel + concentration.log().unsqueeze(-1)), log_weights


def _divergence(concentration: Tensor, other_concentration: Tensor, rate_ratio: Tensor) -> Tensor:
    growth, log_weights = _growth_rule(concentration)
    other_growth = clamp(rate_ratio.unsqueeze(-1) * growth, min=1e-300)
    log_other_hazard = other_concentration.log().unsqueeze(-1) + other_growth + log1mexp(-other_growth)
    terms = log_weights.exp() * (growth - other_growth) + (log_weights + log_other_hazard).exp()
    return terms.sum(-1) - 1 + (concentration / other_concentration / rate_ratio).log()


@register_kl(Gompertz, Gompertz)
@in_float64
def _gompertz_gompertz(p: Gompertz, q: Gompertz) -> Tensor:
    return in_row_chunks(_divergence, GUMBEL_POINTS, p.concentration, q.concentration, q.rate / p.rate)
