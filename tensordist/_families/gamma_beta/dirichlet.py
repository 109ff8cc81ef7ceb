import math

import torch
from torch import Generator, Size, Tensor
from torch.distributions import constraints

from tensordist._core import Parameter, TensorDistribution, parameter, register_kl
from tensordist._core.support import is_off_simplex
from tensordist._kernels.broadcast import compact
from tensordist._kernels.clamping import clamp
from tensordist._kernels.class_tables import sum_of_others
from tensordist._kernels.gamma_forms import dirichlet_divergence, dirichlet_entropy, fall, log_dirichlet_peak
from tensordist._kernels.gamma_log_probs import dirichlet_log_prob
from tensordist._kernels.gamma_sampler import sample_dirichlet, sample_dirichlet_factors
from tensordist._kernels.precision import in_float64


class Dirichlet(TensorDistribution):
    """The density on the simplex that is proportional to the product of x[i]**(concentration[i] - 1).

    `rsample_and_log_prob` evaluates samples before they are rounded, so it is exact where a small concentration
    makes a share too small for a float.

    >>> tensordist.Dirichlet(torch.tensor([2.0, 2.0, 3.0])).mode
    tensor([0.2500, 0.2500, 0.5000])
    """

    concentration: Parameter = parameter(constraints.independent(constraints.positive, 1), event_rank=1)
    _support = constraints.simplex
    _log_prob_covers_outside = True

    def _check_shapes(self) -> None:
        if self.concentration.shape[-1] == 0:
            raise ValueError("Dirichlet: concentration needs at least one entry in its last dimension")

    def _family_event_shape(self) -> Size:
        return self.concentration.shape[-1:]

    @in_float64
    def _sample_before_rounding(self, shape: Size, generator: Generator | None) -> tuple[Tensor, Tensor]:
        a = compact(self.concentration, 1)
        base, uniform = sample_dirichlet_factors(a.expand(*shape, -1), generator)
        log_shrink = uniform.log() / a.detach()
        gammas = base * (log_shrink - log_shrink.amax(-1, keepdim=True)).exp_()
        samples = gammas / gammas.sum(-1, keepdim=True)
        log_x, total = (base.log() + log_shrink).log_softmax(-1), a.sum(-1, keepdim=True)
        return samples, log_dirichlet_peak(a) - (a * fall(log_x + (total / a).log()) + log_x).sum(-1)

    def _rsample(self, shape: Size, generator: Generator | None) -> Tensor:
        return sample_dirichlet(self.concentration, shape, generator)

    def _rsample_and_log_prob(self, shape: Size, generator: Generator | None) -> tuple[Tensor, Tensor]:
        samples, log_probs = self._sample_before_rounding(shape, generator)
        return self._keep_inside(samples), log_probs

    def _log_prob(self, value: Tensor) -> Tensor:
        return dirichlet_log_prob(self.concentration, value).masked_fill_(is_off_simplex(value), -math.inf)

    def _mean(self) -> Tensor:
        return self.concentration / self.concentration.sum(-1, keepdim=True)

    def _variance(self) -> Tensor:
        a = self.concentration
        total = a.sum(-1, keepdim=True)
        return (a / total) * (sum_of_others(a) / total) / (total + 1)

    def _mode(self) -> Tensor:
        a = self.concentration
        # With nothing above 1, the density is highest on the face of the 1s, or else in a corner.
        is_first_largest = torch.arange(a.shape[-1], device=a.device) == a.argmax(-1, keepdim=True)
        face = ((a == 1) | is_first_largest).to(a.dtype)
        weights = torch.where((a > 1).any(-1, keepdim=True), clamp(a - 1, min=0), face)
        return weights / weights.sum(-1, keepdim=True)

    @in_float64
    def _entropy(self) -> Tensor:
        return dirichlet_entropy(self.concentration, -1)


@register_kl(Dirichlet, Dirichlet)
@in_float64
def _dirichlet_dirichlet(p: Dirichlet, q: Dirichlet) -> Tensor:
    return dirichlet_divergence(p.concentration, q.concentration)
