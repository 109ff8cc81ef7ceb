"""The angle between a von Mises-Fisher vector in `size` dimensions and its mean direction, in float64.

Its density is proportional to exp(-κ (1 - cos θ)) sin(θ)**(size - 2): one smooth peak, of known place and width.
So one quadrature rule serves all sizes and concentrations, where Bessel functions would overflow.
"""

import math

import torch
from torch import Generator, Size, Tensor

from containers import is_recorded, needs_gradient
from tensordist._kernels.clamping import clamp
from tensordist._kernels.knot_rules import smooth_rule
from tensordist._kernels.mixing import following_root, log_sum_exp
from tensordist._kernels.noise import uniform_noise
from tensordist._kernels.operators import define_elementwise, random_token
from tensordist._kernels.row_chunks import in_row_chunks, may_occur
from tensordist._kernels.von_mises import energy

ANGLE_POINTS = 64
_WIDTHS = 14.0
# A proposal is accepted at least 65% of the time, so one sample in 1e18 is left after these rounds of so many.
_ROUNDS = (1, 2, 4, 8, 25)


def _peak_and_reach(concentration: Tensor, size: int) -> tuple[Tensor, Tensor]:
    kappa, half = concentration.detach(), size / 2 - 1
    balance = half + kappa.hypot(torch.full_like(kappa, half))
    angle = torch.atan2((2 * half / balance).sqrt(), kappa / balance)
    return angle, _WIDTHS * (kappa * (kappa / balance) + balance * (half > 0)).rsqrt()


def _log_height(angle: Tensor, concentration: Tensor, size: int) -> Tensor:
    return (size - 2) * clamp(angle.sin(), min=1e-300).log() - energy(angle, concentration)


def _log_masses(start: Tensor, stop: Tensor, concentration: Tensor, size: int) -> tuple[Tensor, Tensor]:
    angles, weights = smooth_rule(start, stop, ANGLE_POINTS)
    return angles, _log_height(angles, concentration.unsqueeze(-1), size) + clamp(
        weights.abs(), min=1e-300
    ).log()


def _all_log_masses(concentration: Tensor, size: int) -> tuple[Tensor, Tensor]:
    peak, reach = _peak_and_reach(concentration, size)
    return _log_masses(clamp(peak - reach, min=0), clamp(peak + reach, max=math.pi), concentration, size)


def log_normaliser(concentration: Tensor, size: int) -> Tensor:
    """The log of the integral of exp(-κ (1 - cos θ)) over the sphere."""
    log_area = math.log(2) + (size - 1) / 2 * math.log(math.pi) - math.lgamma((size - 1) / 2)

    def integral(kappa: Tensor) -> Tensor:
        return log_sum_exp(_all_log_masses(kappa, size)[1], -1)

    return in_row_chunks(integral, ANGLE_POINTS, concentration) + log_area


def angle_moments(concentration: Tensor, size: int) -> Tensor:
    """The means of 1 - cos θ and of sin(θ)**2 / (size - 1), and the variance of cos θ, along a first dimension.

    The second is the variance across the mean direction, and κ times it is the mean of cos θ.
    """

    def moments(kappa: Tensor) -> Tensor:
        angles, log_masses = _all_log_masses(kappa, size)
        masses, gaps = log_masses.softmax(-1), 2 * (angles / 2).sin().square()
        gap = (masses * gaps).sum(-1)
        across = (masses * angles.sin().square()).sum(-1) / (size - 1)
        return torch.stack((gap, across, (masses * (gaps - gap.unsqueeze(-1)).square()).sum(-1)))

    return in_row_chunks(moments, ANGLE_POINTS, concentration)


def _sample_angle(kappa: Tensor, size: int, shape: Size, generator: Generator | None) -> Tensor:
    half = torch.full_like(kappa, (size - 1) / 2)
    if generator is None and is_recorded():  # Unrolled, the loop would take other numbers from the generator.
        arguments = random_token(kappa), half.expand(shape), kappa.expand(shape)
        return torch.ops.tensordist.von_mises_fisher(*arguments)  # type: ignore[no-any-return]
    return _by_rejection(half, kappa, shape, generator)


define_elementwise(
    "von_mises_fisher", lambda _, half, kappa: _by_rejection(half, kappa, kappa.shape, None), random=True
)


def _by_rejection(half: Tensor, kappa: Tensor, shape: Size, generator: Generator | None) -> Tensor:
    """By Wood's (1994) rejection, in tan(θ / 2)**2, where his form needs a cosine that rounds to 1."""
    bend = half / (kappa + kappa.hypot(half))

    square, is_open = kappa.new_zeros(shape), kappa.new_ones(shape, dtype=torch.bool)
    for count in _ROUNDS:
        if not may_occur(is_open):
            break
        above, below = torch._standard_gamma(half.expand(2, count, *shape), generator).unbind()
        level = (above + below) * (1 + bend) / (2 * (below + bend * above))
        fits = uniform_noise(kappa, level.shape, generator).log() <= 2 * half * (level.log() + 1 - level)
        first = (bend * above / below).masked_fill(~fits | (fits.cumsum(0) > 1), 0).sum(0)
        square, is_open = torch.where(is_open, first, square), is_open & ~fits.any(0)
    return 2 * square.sqrt().atan()


def sample_angle(concentration: Tensor, size: int, shape: Size, generator: Generator | None) -> Tensor:
    """Reparameterised in the concentration."""
    angles = _sample_angle(concentration.detach(), size, shape, generator)
    if not needs_gradient(concentration):
        return angles

    def follow(angle: Tensor, kappa: Tensor) -> Tensor:
        peak, reach = _peak_and_reach(kappa, size)
        way = torch.where(angle < peak, -1.0, 1.0)
        end = clamp(angle + way * reach, 0, math.pi)
        log_total = log_sum_exp(_all_log_masses(kappa, size)[1], -1)

        def log_outer_mass(start: Tensor, kappa: Tensor) -> Tensor:
            return log_sum_exp(_log_masses(start, end, kappa, size)[1], -1)

        slope = (
            -way * (_log_height(angle, kappa.detach(), size) - log_outer_mass(angle, kappa.detach())).exp()
        )
        return following_root(lambda start: log_outer_mass(start, kappa) - log_total, angle, slope)

    return in_row_chunks(follow, 4 * ANGLE_POINTS, angles, concentration)
