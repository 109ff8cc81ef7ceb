import math

import torch
from torch import Generator, Size, Tensor
from torch.distributions import constraints

from tensordist._core import Parameter, TensorDistribution, parameter, register_kl
from tensordist._kernels.broadcast import compact
from tensordist._kernels.chunked import in_chunks
from tensordist._kernels.clamping import clamp
from tensordist._kernels.elementary import constant_like, log1mexp
from tensordist._kernels.gamma_forms import log_student_peak, mean_log_ratio
from tensordist._kernels.gamma_log_probs import LARGEST_DF, student_t_log_prob
from tensordist._kernels.gamma_sampler import sample_student_t
from tensordist._kernels.incomplete import log_beta_tail_at_logit
from tensordist._kernels.incomplete_inverse import beta_logit_at_logit, beta_quantile_logit
from tensordist._kernels.precision import in_float64
from tensordist._kernels.ratio_divergences import student_divergence


class StudentT(TensorDistribution):
    """The density that is proportional to (1 + z**2 / df)**(-(df + 1) / 2), with z = (x - loc) / scale.

    An infinite `df` gives the Normal.

    >>> tensordist.StudentT(3.0).cdf(1.0)
    tensor(0.8045)
    """

    df: Parameter = parameter(constraints.positive, pad=2)
    loc: Parameter = parameter(constraints.real, default=0.0)
    scale: Parameter = parameter(constraints.positive, default=1.0)
    _support = constraints.real
    _log_prob_covers_outside = _is_symmetric = True

    def _half_df(self) -> Tensor:
        return clamp(compact(self.df), max=LARGEST_DF) * 0.5

    def _rsample(self, shape: Size, generator: Generator | None) -> Tensor:
        offsets = sample_student_t(self._half_df(), self.scale, self._normal(shape, generator), generator)
        return self._keep_inside(self.loc + offsets)

    def _log_prob(self, value: Tensor) -> Tensor:
        return student_t_log_prob(self.df, self.loc, self.scale, value)

    def _log_tail(self, value: Tensor, upper: bool) -> Tensor:
        h, scale = self._half_df(), self.scale
        offset = self.loc - value if upper else value - self.loc
        # The beta form goes through log|z|, which has no gradient at the centre, where a line is exact.
        is_central = offset.abs() < 1e-9 * scale * clamp(h.sqrt(), max=1.0)
        central = torch.log1p(2 * log_student_peak(h).exp() * torch.where(is_central, offset, 0.0) / scale)
        logit = (2 * h).log() - 2 * (torch.where(is_central, 1.0, offset).abs().log() - scale.log())
        h = h.expand_as(logit)
        log_both = log_beta_tail_at_logit(h, torch.full_like(logit, 0.5), logit, upper=False)
        log_outer = torch.where(is_central, central, log_both) - math.log(2)
        return torch.where(is_central | (offset < 0), log_outer, torch.log1p(-log_outer.exp()))

    @in_float64
    def _icdf(self, value: Tensor) -> Tensor:
        h, level = torch.broadcast_tensors(self._half_df(), value)
        is_central = level == 0.5
        both = torch.where(is_central, 0.5, 2 * torch.minimum(level, 1 - level))
        logit = beta_quantile_logit(h, torch.full_like(h, 0.5), both, upper=False)
        outer = (level - 0.5).sign() * (0.5 * ((2 * h).log() - logit)).exp()
        z = torch.where(is_central, (level - 0.5) / log_student_peak(h).exp(), outer)
        return torch.addcmul(self.loc, z, self.scale)

    def _mean(self) -> Tensor:
        return torch.where(self.df > 1, self.loc, math.nan)

    def _mode(self) -> Tensor:
        return self.loc

    _median = _deterministic_sample = _mode

    def _spread(self, power: float) -> Tensor:
        """The standard deviation to a power."""
        exists = self.df > 2
        inflation = 1 + 2 / torch.where(exists, self.df - 2, 1.0)
        missing = torch.full_like(inflation, math.nan).masked_fill(self.df > 1, math.inf)
        return torch.where(exists, (self.scale * inflation.sqrt()) ** power, missing)

    def _stddev(self) -> Tensor:
        return self._spread(1)

    def _variance(self) -> Tensor:
        return self._spread(2)

    @in_float64
    def _entropy(self) -> Tensor:
        h = self._half_df()
        mean_decay = (0.5 / h).log1p() + mean_log_ratio(h + 0.5) - mean_log_ratio(h)
        return (h + 0.5) * mean_decay - log_student_peak(h) + self.scale.log()

    def _quantile_at_logit(self, logit: Tensor) -> Tensor:
        h, is_central = self._half_df(), logit.abs() < 1e-9
        # The two tails beyond the quantile's distance hold 2 sigmoid(-size), which has this logit.
        size = torch.where(is_central, 1.0, logit).abs()
        beta = beta_logit_at_logit(h, torch.full_like(h, 0.5), math.log(2) - size - log1mexp(-size))
        outer = logit.sign() * (0.5 * ((2 * h).log() - beta)).exp()
        z = torch.where(is_central, logit / 4 / log_student_peak(h).exp(), outer)
        return torch.addcmul(self.loc, z, self.scale)

    def _skewness_and_kurtosis(self) -> tuple[Tensor, Tensor]:
        df = self.df
        missing = torch.full_like(df, math.nan).masked_fill(df > 2, math.inf)
        kurtosis = torch.where(df > 4, 6 / torch.where(df > 4, df - 4, 1.0), missing)
        return constant_like(df, 0.0).masked_fill(df <= 3, math.nan), kurtosis


@register_kl(StudentT, StudentT)
@in_float64
def _student_t_student_t(p: StudentT, q: StudentT) -> Tensor:
    scale = q.scale
    shift, log_scale_ratio = (p.loc - q.loc) / scale, (p.scale / scale).log()
    arguments = torch.broadcast_tensors(p._half_df(), q._half_df(), shift, log_scale_ratio)
    return in_chunks(student_divergence, *arguments, is_wide=True)
