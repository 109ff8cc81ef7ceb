import math
from typing import Any

import torch
from torch import Generator, Size, Tensor
from torch.distributions import constraints
from typing_extensions import Self

from tensordist._core import Parameter, parameter, register_kl, setting, validate_args_of
from tensordist._families._trials import Trials, probs_parameter
from tensordist._kernels import unit_exponential as falling
from tensordist._kernels.clamping import clamp
from tensordist._kernels.elementary import log1mexp
from tensordist._kernels.precision import in_float64


class ContinuousBernoulli(Trials):
    """The density on [0, 1] proportional to p**x (1 - p)**(1 - x), which is exp(logits * x).

    A probability of 0 or 1, or an infinite logit, counts as a logit of -100 or 100. `lims` is accepted for
    torch's sake and changes nothing, since the formulas hold on both sides of p = 1/2.

    >>> tensordist.ContinuousBernoulli(logits=-1e4).mean
    tensor(1.0000e-04)
    """

    probs: Parameter = probs_parameter()
    logits: Parameter = parameter(constraints.real, default=None)
    lims: tuple[float, float] = setting(default=(0.499, 0.501))
    _support = constraints.unit_interval

    def _rate(self) -> tuple[Tensor, Tensor]:
        """How fast the density falls away from its denser end, and whether that end is 1."""
        logits = self._finite_log_odds()
        rises = logits > 0
        return torch.where(rises, logits, -logits), rises  # abs would have no gradient at 0.

    def _rsample(self, shape: Size, generator: Generator | None) -> Tensor:
        return self._icdf(self._uniform(shape, generator))

    def _log_prob(self, value: Tensor) -> Tensor:
        rate, rises = self._rate()
        return torch.addcmul(falling.log_peak(rate), rate, torch.where(rises, 1 - value, value), value=-1)

    def _log_tails(self, value: Tensor) -> tuple[Tensor, Tensor]:
        """The logs of the masses below and above the value, each with its digits where it is the smaller."""
        rate, rises = self._rate()
        peak, rest = falling.log_peak(rate), 1 - value
        below = value.log() + (peak - falling.log_peak(rate * value)) - rate * rest * rises
        above = torch.log1p(-value) + (peak - falling.log_peak(rate * rest)) - rate * value * ~rises
        return below, above

    def _log_cdf(self, value: Tensor) -> Tensor:
        return _log_tail(*self._log_tails(value))

    def _log_survival(self, value: Tensor) -> Tensor:
        return _log_tail(*self._log_tails(value)[::-1])

    def _icdf(self, value: Tensor) -> Tensor:
        return falling.quantile(self._finite_log_odds(), value)

    def _mean(self) -> Tensor:
        rate, rises = self._rate()
        distance = falling.mean(rate)
        return torch.where(rises, 1 - distance, distance)

    def _stddev(self) -> Tensor:
        return falling.stddev(self._rate()[0])

    def _mode(self) -> Tensor:
        return self._flat(self._rate()[1].to(self.dtype))

    def _entropy(self) -> Tensor:
        return falling.entropy(self._rate()[0])

    @classmethod
    def _from_torch(cls, theirs: Any) -> Self:
        form = next(name for name in vars(theirs) if name in ("probs", "logits"))
        return cls(**{form: getattr(theirs, form)}, lims=theirs._lims, validate_args=validate_args_of(theirs))


def _log_tail(wanted: Tensor, other: Tensor) -> Tensor:
    return torch.where(wanted < other, wanted, log1mexp(clamp(other, max=math.log(0.75))))


@register_kl(ContinuousBernoulli, ContinuousBernoulli)
@in_float64
def _continuous_bernoulli_continuous_bernoulli(p: ContinuousBernoulli, q: ContinuousBernoulli) -> Tensor:
    (p_rate, p_rises), (q_rate, q_rises) = p._rate(), q._rate()
    distance = falling.mean(p_rate)
    slopes = torch.where(
        p_rises == q_rises, (q_rate - p_rate) * distance, q_rate - (q_rate + p_rate) * distance
    )
    return falling.log_peak(p_rate) - falling.log_peak(q_rate) + slopes
