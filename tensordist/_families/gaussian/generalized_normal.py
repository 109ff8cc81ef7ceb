import math

import torch
from torch import Generator, Size, Tensor
from torch.distributions import constraints

from tensordist._core import Parameter, parameter, register_kl
from tensordist._families.elementary._base import Symmetric
from tensordist._kernels.clamping import clamp
from tensordist._kernels.elementary import capped_exp, largest_exponent
from tensordist._kernels.gamma_sampler import sample_log_gamma
from tensordist._kernels.incomplete import log_gamma_tail
from tensordist._kernels.incomplete_inverse import gamma_quantile_log_ratio
from tensordist._kernels.knot_rules import KNOT_ORDER, rule_between
from tensordist._kernels.near_zero import magnitude
from tensordist._kernels.precision import in_float64
from tensordist._kernels.row_chunks import in_row_chunks, may_occur

# Where the log of |z|**power is below this, the density is flat to every digit.
_FLAT = -40.0


class GeneralizedNormal(Symmetric):
    """The density that is proportional to exp(-|z|**power), with z = (x - loc) / scale.

    A power of 1 gives the Laplace, 2 a Normal with the deviation `scale / sqrt(2)`, and a large one the Uniform.

    >>> tensordist.GeneralizedNormal(0.0, 1.0, torch.tensor([1.0, 2.0, 1000.0])).variance
    tensor([2.0000, 0.5000, 0.3330])
    """

    power: Parameter = parameter(constraints.positive)

    def _log_half_width(self) -> Tensor:
        """That of a box with the same mass and height, in units of the scale."""
        return (1 + 1 / self.power).lgamma()

    def _rsample(self, shape: Size, generator: Generator | None) -> Tensor:
        growth = sample_log_gamma((1 + 1 / self.power).expand(shape), generator) / self.power
        noise = 2 * self._centred_uniform(shape, generator) * capped_exp(growth)
        return self._keep_inside(self.loc + self.scale * noise)

    def _log_prob(self, value: Tensor) -> Tensor:
        distance = magnitude(value - self.loc) / self.scale
        # The power has no finite derivatives at the centre, where only a square bends, or where it overflows.
        is_centre = distance == 0
        overflows = (self.power * distance.log()).detach() > largest_exponent(value.dtype)
        fall = distance.masked_fill(is_centre | overflows, 1) ** self.power
        at_centre = torch.where(is_centre & (self.power == 2), distance, 0.0).square()
        fall = torch.where(is_centre, at_centre, fall).masked_fill(overflows, math.inf)
        return -fall - self._log_half_width() - (2 * self.scale).log()

    @in_float64
    def _tail_beyond(self, distance: Tensor) -> Tensor:
        return self._log_tail_beyond(distance).exp()

    @in_float64
    def _log_tail_beyond(self, distance: Tensor) -> Tensor:
        z = distance / self.scale
        is_flat = (self.power * z.log()).detach() < _FLAT
        flat = torch.log1p(-torch.where(is_flat, z, 0.0) / self._log_half_width().exp())
        fall = capped_exp(self.power * z.masked_fill(is_flat, 1).log())
        outer = log_gamma_tail(*torch.broadcast_tensors(1 / self.power, fall), upper=True)
        return torch.where(is_flat, flat, outer.masked_fill(fall > 1e308, -math.inf)) - math.log(2)

    @in_float64
    def _distance_at(self, tail: Tensor) -> Tensor:
        flat = (1 - 2 * tail) * self._log_half_width().exp()
        is_flat = (self.power * flat.log()).detach() < _FLAT
        a, both = torch.broadcast_tensors(1 / self.power, torch.where(is_flat, 0.5, 2 * tail))
        return torch.where(
            is_flat, flat, (a * (gamma_quantile_log_ratio(a, both, upper=True) + a.log())).exp()
        )

    def _area_to(self, z: Tensor) -> Tensor:
        """The integral of exp(-|z|**power) from 0, as z times the mean height."""
        is_flat = (self.power * z.abs().log()).detach() < _FLAT
        a, log_fall = torch.broadcast_tensors(
            1 / self.power, self.power * z.masked_fill(is_flat, 1).abs().log()
        )
        log_height: Tensor = (
            log_gamma_tail(a, log_fall.exp(), upper=False) - a * log_fall + self._log_half_width()
        )
        return z * log_height.masked_fill(is_flat, 0).exp()

    @in_float64
    def _log_mass_between(self, low: Tensor, high: Tensor) -> Tensor:
        # Beside the centre both tails are near 1/2, and the cusp would fool a sum of densities.
        log_mass: Tensor = super()._log_mass_between(low, high)
        reach = torch.maximum((low - self.loc).abs(), (high - self.loc).abs()).detach()
        is_central = (4 * (high - low) > reach) & (self.power * (reach / self.scale) ** self.power < 0.5)
        if not may_occur(is_central):
            return log_mass
        first, last = (torch.where(is_central, end - self.loc, 0.0) / self.scale for end in (low, high))
        area = (self._area_to(last) - self._area_to(first)).masked_fill(~is_central, 1)
        return torch.where(is_central, (area / 2).log() - self._log_half_width(), log_mass)

    def _log_moment(self, order: int) -> Tensor:
        return (1 + (order + 1) / self.power).lgamma() - self._log_half_width() - math.log(order + 1)

    @in_float64
    def _stddev(self) -> Tensor:
        return self.scale * (self._log_moment(2) / 2).exp()

    def _skewness_and_kurtosis(self) -> tuple[Tensor, Tensor]:
        return 0 * self.power, (self._log_moment(4) - 2 * self._log_moment(2)).exp() - 3

    def _entropy(self) -> Tensor:
        return 1 / self.power + self._log_half_width() + (2 * self.scale).log()


def _rule(power: Tensor, other_power: Tensor, cusp: Tensor) -> tuple[Tensor, Tensor]:
    """For an integral over the log of the gamma variable |z|**power."""
    knots = [torch.full_like(power, x) for x in (-30, -10, -3, 0)]
    for a in (1 / power, (1 + other_power) / power):  # Its own peak, and that of the far tail's terms.
        knots += [(a + x * a.sqrt() + x * x / 2).log() for x in (0, 2, 5, 9)]
        knots += [a.log() - x / a.sqrt() - x * x / 2 / a for x in (2, 5, 9)]
    every = torch.stack(torch.broadcast_tensors(*knots))
    return rule_between([*knots, clamp(power * cusp.log(), every.amin(0), every.amax(0))])


def _mean_fall(power: Tensor, other_power: Tensor, shift: Tensor, ratio: Tensor) -> Tensor:
    """The mean of |shift + ratio z|**other_power."""
    nodes, weights = _rule(power.detach(), other_power.detach(), (shift / ratio).detach().abs())
    power, other_power, shift, ratio = (x.unsqueeze(-1) for x in (power, other_power, shift, ratio))
    log_masses = weights.log() + nodes / power - nodes.exp() - (1 / power).lgamma() - math.log(2)
    reach = ratio * (nodes / power).exp()
    terms = [
        log_masses + other_power * clamp(x.abs(), min=1e-300).log() for x in (reach + shift, reach - shift)
    ]
    return (terms[0].exp() + terms[1].exp()).sum(-1)


@register_kl(GeneralizedNormal, GeneralizedNormal)
@in_float64
def _generalized_normal_generalized_normal(p: GeneralizedNormal, q: GeneralizedNormal) -> Tensor:
    ratio = p.scale / q.scale
    fall = in_row_chunks(_mean_fall, 18 * KNOT_ORDER, p.power, q.power, (p.loc - q.loc) / q.scale, ratio)
    return fall - 1 / p.power + q._log_half_width() - p._log_half_width() - ratio.log()
