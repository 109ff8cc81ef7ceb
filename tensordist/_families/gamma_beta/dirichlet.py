import math

import torch
from torch import Generator, Size, Tensor
from torch.distributions import constraints
from torch.nn.functional import pad

from tensordist._core import Parameter, TensorDistribution, parameter, register_kl
from tensordist._core.support import is_off_simplex
from tensordist._families.gamma_beta._base import spread, wide
from tensordist._kernels.broadcast import compact
from tensordist._kernels.gamma_forms import (
    dirichlet_divergence,
    dirichlet_entropy,
    fall,
    gamma_score_less_peak,
    log_peak,
)
from tensordist._kernels.gamma_sampler import sample_gamma_factors


class Dirichlet(TensorDistribution):
    """The density on the simplex that is proportional to the product of x[i]**(concentration[i] - 1).

    `rsample_and_log_prob` scores draws before they are rounded, so it is exact where a small concentration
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

    def _factors(self, shape: Size, generator: Generator | None) -> tuple[Tensor, Tensor]:
        a = self.concentration
        return sample_gamma_factors(spread(a.double(), shape + a.shape[-1:]), generator)

    def _shares(self, base: Tensor, log_shrink: Tensor) -> Tensor:
        gammas = base * (log_shrink - log_shrink.detach().amax(-1, keepdim=True)).exp_()
        return self._keep_inside((gammas / gammas.sum(-1, keepdim=True)).type_as(self.concentration))

    def _rsample(self, shape: Size, generator: Generator | None) -> Tensor:
        return self._shares(*self._factors(shape, generator))

    def _rsample_and_log_prob(self, shape: Size, generator: Generator | None) -> tuple[Tensor, Tensor]:
        (base, log_shrink), a = self._factors(shape, generator), wide(self.concentration, 1)
        log_x, total = (base.log() + log_shrink).log_softmax(-1), a.sum(-1, keepdim=True)
        scores = _log_normaliser(a) - (a * fall(log_x + (total / a).log()) + log_x).sum(-1)
        return self._shares(base, log_shrink), scores.to(self.dtype)

    def _log_prob(self, value: Tensor) -> Tensor:
        # Off the simplex this is flat to first order, so the rounding of a value's sum is not scaled up.
        a = self.concentration.double()
        terms = gamma_score_less_peak(a, a.sum(-1, keepdim=True) / a, value)
        log_probs = terms.sum(-1).type_as(value).add_(_log_normaliser(compact(self.concentration, 1)))
        return log_probs.masked_fill_(is_off_simplex(value), -math.inf)

    def _mean(self) -> Tensor:
        return self.concentration / self.concentration.sum(-1, keepdim=True)

    def _variance(self) -> Tensor:
        a = self.concentration
        total = a.sum(-1, keepdim=True)
        # `total - a` would lose the others next to a dominant concentration.
        others = pad(a.cumsum(-1), (1, 0))[..., :-1] + pad(a.flip(-1).cumsum(-1), (1, 0))[..., :-1].flip(-1)
        return (a / total) * (others / total) / (total + 1)

    def _mode(self) -> Tensor:
        a = self.concentration
        # With nothing above 1, the density is highest on the face of the 1s, or else in a corner.
        is_first_largest = torch.arange(a.shape[-1], device=a.device) == a.argmax(-1, keepdim=True)
        face = ((a == 1) | is_first_largest).to(a.dtype)
        weights = torch.where((a > 1).any(-1, keepdim=True), (a - 1).clamp(min=0), face)
        return weights / weights.sum(-1, keepdim=True)

    def _entropy(self) -> Tensor:
        return dirichlet_entropy(self.concentration.double(), -1).to(self.dtype)


def _log_normaliser(concentration: Tensor) -> Tensor:
    peaks = log_peak(torch.cat((concentration, concentration.sum(-1, keepdim=True)), -1))
    return torch.sub(peaks.sum(-1), peaks.select(-1, -1), alpha=2)


@register_kl(Dirichlet, Dirichlet)
def _dirichlet_dirichlet(p: Dirichlet, q: Dirichlet) -> Tensor:
    return dirichlet_divergence(p.concentration.double(), q.concentration.double()).to(p.dtype)
