import math

import torch
from torch import Generator, Size, Tensor
from torch.distributions import constraints

from containers import MismatchError
from tensordist._core import Parameter, TensorDistribution, parameter, register_kl, sphere
from tensordist._kernels.broadcast import compact
from tensordist._kernels.clamping import clamp
from tensordist._kernels.class_tables import sum_of_others
from tensordist._kernels.precision import in_float64
from tensordist._kernels.von_mises_fisher import angle_moments, log_normaliser, sample_angle


def _unit(vectors: Tensor) -> Tensor:
    return vectors * vectors.square().sum(-1, keepdim=True).rsqrt()


class VonMisesFisher(TensorDistribution):
    """The density on unit vectors that is proportional to exp(concentration * loc @ x), for a unit vector `loc`.

    `mean` and `variance` are those of the coordinates, so the mean lies inside the sphere. `rsample` is
    differentiable in both parameters.

    >>> tensordist.VonMisesFisher(torch.tensor([0.0, 0.6, 0.8]), 10.0).mean
    tensor([0.0000, 0.5400, 0.7200])
    """

    loc: Parameter = parameter(sphere, 1)
    concentration: Parameter = parameter(constraints.positive)
    _support = sphere
    _log_prob_covers_outside = True
    _is_location_scale = False

    def _check_shapes(self) -> None:
        if self.loc.shape[-1] < 2:
            raise MismatchError(
                f"VonMisesFisher: loc needs at least two coordinates, got {tuple(self.loc.shape)}"
            )

    def _family_event_shape(self) -> Size:
        return self.loc.shape[-1:]

    def _log_normaliser(self) -> Tensor:
        return log_normaliser(compact(self.concentration), self.loc.shape[-1])

    def _moments(self) -> tuple[Tensor, ...]:
        return angle_moments(compact(self.concentration), self.loc.shape[-1]).unbind()

    @in_float64
    def _rsample(self, shape: Size, generator: Generator | None) -> Tensor:
        loc, size = _unit(self.loc), self.loc.shape[-1]
        across = _unit(self._normal((*shape, size - 1), generator))
        # Last, since how much noise a rejection uses depends on whether it may stop early.
        angle = sample_angle(self.concentration, size, shape, generator).unsqueeze(-1)
        # A reflection takes the farther end of the first axis to loc, so that its gradient stays bounded.
        sign = torch.ones_like(loc[..., :1]).copysign(loc[..., :1].detach())
        points = torch.cat((-sign * angle.cos(), angle.sin() * across), -1)
        mirror = _unit(torch.cat((loc[..., :1] + sign, loc[..., 1:]), -1))
        return points - 2 * mirror * (mirror * points).sum(-1, keepdim=True)

    @in_float64
    def _log_prob(self, value: Tensor) -> Tensor:
        inside = sphere.check(value)
        # Half the squared chord is 1 - cos, with the digits that a large concentration needs.
        gap = (_unit(torch.where(inside.unsqueeze(-1), value, 1.0)) - _unit(self.loc)).square().sum(-1) / 2
        log_probs = -self.concentration * gap - self._log_normaliser()
        return torch.where(inside, log_probs, clamp(value.detach().amax(-1), max=-math.inf))

    @in_float64
    def _mean(self) -> Tensor:
        return (self.concentration * self._moments()[1]).unsqueeze(-1) * _unit(self.loc)

    @in_float64
    def _variance(self) -> Tensor:
        (_, across, along), shares = self._moments(), _unit(self.loc).square()
        return shares * along.unsqueeze(-1) + sum_of_others(shares) * across.unsqueeze(-1)

    def _mode(self) -> Tensor:
        return self.loc

    _deterministic_sample = _mode

    @in_float64
    def _entropy(self) -> Tensor:
        return self._log_normaliser() + self.concentration * self._moments()[0]

    def _maximum_likelihood(self, data: Tensor, weights: Tensor, free: set[str]) -> dict[str, Tensor]:
        mean = (weights * data).sum(0)
        # Every direction is as good as another for observations that cancel.
        return {"loc": _unit(mean.where(mean.any(-1, keepdim=True), self.loc))} if "loc" in free else {}


@register_kl(VonMisesFisher, VonMisesFisher)
@in_float64
def _von_mises_fisher_von_mises_fisher(p: VonMisesFisher, q: VonMisesFisher) -> Tensor:
    gap, across, _ = p._moments()
    turned = q.concentration * p.concentration * across * (_unit(p.loc) - _unit(q.loc)).square().sum(-1) / 2
    return q._log_normaliser() - p._log_normaliser() + (q.concentration - p.concentration) * gap + turned
