import math

import torch
from torch import Generator, Size, Tensor
from torch.distributions import constraints

from tensordist._core import Parameter, TensorDistribution, parameter, register_kl
from tensordist._families.gamma_beta._base import capped_exp, spread, wide
from tensordist._kernels.broadcast import compact
from tensordist._kernels.chunked import in_chunks
from tensordist._kernels.elementary import ONE_HALF
from tensordist._kernels.gamma_forms import log_student_peak, mean_log_ratio
from tensordist._kernels.gamma_sampler import sample_log_gamma
from tensordist._kernels.incomplete import log_beta_tail_at_logit
from tensordist._kernels.incomplete_inverse import beta_quantile_logit
from tensordist._kernels.ratio_divergences import student_divergence

# Past this, an infinite df included, the law is a Normal to every digit.
_LARGEST_DF = 1e30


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
        return wide(self.df).clamp_max(_LARGEST_DF) * 0.5

    def _rsample(self, shape: Size, generator: Generator | None) -> Tensor:
        h, noise = self._half_df(), self._normal(shape, generator)
        if noise.dtype is torch.float32:  # The draw has overflowed long before a float64 gamma underflows.
            stretch = (torch._standard_gamma(spread(h, shape), generator) / h).clamp_min(1e-200).rsqrt_()
            return self._keep_inside(self.loc + (stretch * noise * self.scale).float())
        log_precision = sample_log_gamma(spread(h, shape), generator) - h.log()
        log_distance = torch.add(wide(self.scale).log(), log_precision, alpha=-0.5) + noise.abs().log()
        return self._keep_inside(torch.addcmul(self.loc, noise.sign(), capped_exp(log_distance, noise.dtype)))

    def _log_prob(self, value: Tensor) -> Tensor:
        df, scale = compact(self.df).clamp_max(_LARGEST_DF), compact(self.scale)
        offset, width = value.double() - self.loc, scale.double() * df.sqrt()
        if value.dtype is torch.float64:  # Only then can the square overflow.
            cap = 1e100 * width.detach()
            excess = offset.abs().maximum(cap).log() - cap.log()
            decay = (offset.clamp(-cap, cap) / width).square().log1p() + 2 * excess
        else:
            decay = (offset / width).square().log1p_()
        half = ONE_HALF.like(df)
        half_df = df * half
        return torch.addcmul(
            log_student_peak(half_df) - scale.log(), half_df + half, decay.type_as(df), value=-1
        )

    def _log_tail(self, value: Tensor, upper: bool) -> Tensor:
        h, scale = self._half_df(), self.scale.double()
        offset = self.loc.double() - value if upper else value - self.loc.double()
        # The beta form goes through log|z|, which has no gradient at the centre, where a line is exact.
        is_central = offset.abs() < 1e-9 * scale * h.sqrt().clamp(max=1.0)
        central = torch.log1p(2 * log_student_peak(h).exp() * torch.where(is_central, offset, 0.0) / scale)
        logit = (2 * h).log() - 2 * (torch.where(is_central, 1.0, offset).abs().log() - scale.log())
        h = h.expand_as(logit)
        log_both = log_beta_tail_at_logit(h, torch.full_like(logit, 0.5), logit, upper=False)
        log_outer = torch.where(is_central, central, log_both) - math.log(2)
        return torch.where(is_central | (offset < 0), log_outer, torch.log1p(-log_outer.exp()))

    def _icdf(self, value: Tensor) -> Tensor:
        h, level = torch.broadcast_tensors(self._half_df(), value.double())
        is_central = level == 0.5
        both = torch.where(is_central, 0.5, 2 * torch.minimum(level, 1 - level))
        logit = beta_quantile_logit(h, torch.full_like(h, 0.5), both, upper=False)
        outer = (level - 0.5).sign() * (0.5 * ((2 * h).log() - logit)).exp()
        z = torch.where(is_central, (level - 0.5) / log_student_peak(h).exp(), outer)
        return torch.addcmul(self.loc.double(), z, self.scale.double()).to(value.dtype)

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

    def _entropy(self) -> Tensor:
        h = self._half_df()
        mean_decay = (0.5 / h).log1p() + mean_log_ratio(h + 0.5) - mean_log_ratio(h)
        return ((h + 0.5) * mean_decay - log_student_peak(h) + self.scale.double().log()).to(self.dtype)


@register_kl(StudentT, StudentT)
def _student_t_student_t(p: StudentT, q: StudentT) -> Tensor:
    scale = q.scale.double()
    shift, log_scale_ratio = (p.loc.double() - q.loc.double()) / scale, (p.scale.double() / scale).log()
    arguments = torch.broadcast_tensors(p._half_df(), q._half_df(), shift, log_scale_ratio)
    return in_chunks(student_divergence, *arguments).to(p.dtype)
