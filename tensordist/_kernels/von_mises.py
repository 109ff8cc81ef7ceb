"""The von Mises distribution about 0, at any concentration.

Energies are written with sin²(θ / 2), since 1 - cos θ has no digits at the angles that a large
concentration allows. Integrals are Gauss-Legendre sums over the arc that has the mass.
"""

import math
from collections.abc import Callable

import torch
from torch import Generator, Size, Tensor

from containers import is_free_to_read, is_recorded
from tensordist._kernels.clamping import clamp
from tensordist._kernels.noise import uniform_noise
from tensordist._kernels.normal import normal_icdf
from tensordist._kernels.operators import define_elementwise, random_token
from tensordist._kernels.quadrature import gauss_legendre
from tensordist._kernels.stirling import polynomial

TURN = 2 * math.pi
# The number of nodes, and how far below its peak the log density is followed.
_ORDER_AND_DROP = {torch.float32: (20, 20.0), torch.float64: (40, 40.0)}
# Where the asymptotic series takes over, and its length.
_SERIES_START_AND_LENGTH = {torch.float32: (12.0, 7), torch.float64: (100.0, 9)}
# sqrt(2 π κ) exp(-κ) I₀(κ) in powers of 1 / κ, and the same with κ (I₀ - I₁) for I₀.
_I0_SERIES = tuple(math.comb(2 * k, k) ** 2 * math.factorial(k) / 32**k for k in range(9))
_GAP_SERIES = tuple((k + 0.5) * term for k, term in enumerate(_I0_SERIES))
_NEWTON_STEPS = 6
# A proposal is accepted at least 65% of the time, so one sample in 1e18 is left after this many.
_MAX_ROUNDS = 40


def energy(angle: Tensor, concentration: Tensor) -> Tensor:
    """Return κ (1 - cos θ), which is how far the log density is below its peak."""
    half_chord = (0.5 * angle).sin()
    return 2 * half_chord * (concentration * half_chord)


def normaliser(concentration: Tensor) -> Tensor:
    """Return 2 π exp(-κ) I₀(κ), the integral of exp(-energy)."""
    # i0e has the right value, but its gradient is i1e - i0e, which is noise at a large concentration.
    start, length = _SERIES_START_AND_LENGTH[concentration.dtype]
    large = clamp(concentration, min=start - 1)
    series = polynomial(large.reciprocal(), _I0_SERIES[:length]) * large.rsqrt() * math.sqrt(TURN)
    return torch.where(concentration < start, TURN * torch.special.i0e(concentration), series)


def mean_cosine(concentration: Tensor) -> Tensor:
    """Return E[cos θ] = I₁(κ) / I₀(κ)."""
    small = clamp(concentration, max=2)
    ratio = torch.special.i1e(small) / torch.special.i0e(small)
    return torch.where(concentration < 1, ratio, 1 - circular_variance(concentration))


def circular_variance(concentration: Tensor) -> Tensor:
    """Return 1 - E[cos θ]."""
    start, length = _SERIES_START_AND_LENGTH[concentration.dtype]
    small, inverse = clamp(concentration, max=start + 1), clamp(concentration, min=start - 1).reciprocal()
    series = inverse * polynomial(inverse, _GAP_SERIES[:length]) / polynomial(inverse, _I0_SERIES[:length])
    return torch.where(concentration < start, 1 - torch.special.i1e(small) / torch.special.i0e(small), series)


def _arc(angle: Tensor, concentration: Tensor, drop: float) -> Tensor:
    """Return how far beyond `angle` the energy has risen by `drop`, or the way to π if it never does."""
    sine, cosine = (0.5 * angle.detach()).sin(), (0.5 * angle.detach()).cos()
    rise = 0.5 * drop / concentration.detach()
    end_sine, end_cosine = (sine * sine + rise).sqrt(), (cosine * cosine - rise).sqrt()
    arc = 2 * torch.asin(rise / (end_sine * cosine + end_cosine * sine))
    return torch.where(rise < 0.999 * cosine * cosine, arc, math.pi - angle)


def _reach(angle: Tensor, concentration: Tensor) -> tuple[Tensor, Tensor]:
    """Return two factors of the mass from `angle` to π over the density at `angle`: an arc and a height."""
    order, drop = _ORDER_AND_DROP[angle.dtype]
    nodes, weights = gauss_legendre(order, angle)
    arc = _arc(angle, concentration, drop)
    half_steps = 0.5 * arc[..., None] * nodes
    rises = 2 * half_steps.sin() * concentration[..., None] * (angle[..., None] + half_steps).sin()
    return arc, (torch.exp(-rises) * weights).sum(-1)


def log_density(angle: Tensor, concentration: Tensor) -> Tensor:
    return -energy(angle, concentration) - normaliser(concentration).log()


def _log_mass_beyond(angle: Tensor, concentration: Tensor) -> Tensor:
    arc, height = _reach(angle, concentration)
    return (arc * height).log() + log_density(angle, concentration)


def wrapped(angle: Tensor) -> Tensor:
    """Return the same angle in [-π, π]. Adding π to take a remainder would round a small one away."""
    return clamp(angle - TURN * (angle / TURN).round(), -math.pi, math.pi)


def _folded(angle: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Return the whole turns in an angle, whether the rest is negative, and its size."""
    turns = (angle.detach() / TURN).round()
    rest = angle - TURN * turns
    return turns, rest < 0, torch.where(rest < 0, -rest, rest)


def cdf(angle: Tensor, concentration: Tensor) -> Tensor:
    """Return the mass from -π to `angle`, which gains 1 with each turn."""
    is_infinite = angle.isinf()
    turns, is_negative, size = _folded(angle.masked_fill(is_infinite, 0))
    arc, height = _reach(size, concentration)
    tail = arc * height * log_density(size, concentration).exp()
    return torch.where(is_infinite, angle.detach(), turns + torch.where(is_negative, tail, 1 - tail))


def log_cdf(angle: Tensor, concentration: Tensor) -> Tensor:
    """Return the log of `cdf` on the turn from -π to π, -inf before that and 0 after it."""
    is_below, is_above = angle <= -math.pi, angle >= math.pi
    _, is_negative, size = _folded(angle.masked_fill(is_below | is_above, 0))
    log_tail = _log_mass_beyond(size, concentration)
    inside = torch.where(is_negative, log_tail, torch.log1p(-log_tail.exp()))
    return inside.masked_fill(is_below, -math.inf).masked_fill(is_above, 0)


def quantile(probability: Tensor, concentration: Tensor) -> Tensor:
    """Return the inverse of `cdf` on the turn from -π to π. It is NaN outside [0, 1]."""
    is_lower, is_inside = probability < 0.5, (probability > 0) & (probability < 1)
    tail = torch.where(is_inside, torch.where(is_lower, probability, 1 - probability), 0.25)
    log_tail = tail.log()
    angle = _upper_quantile(tail.detach(), concentration.detach())
    # The implicit function theorem gives the gradient, from a Newton step that is not taken.
    log_mass, log_prob = _log_mass_beyond(angle, concentration), log_density(angle, concentration)
    slope = (log_tail - log_prob).detach().exp()
    step = (log_mass - log_tail) * slope
    step = step - step.detach()
    # What a straight line misses over that step has no first derivative, and completes the second.
    line = log_mass - step * (log_prob - log_mass).detach().exp()
    bend = (_log_mass_beyond(angle + step, concentration) - line) * slope
    size = torch.where(is_inside, angle + step + (bend - bend.detach()), math.pi)
    return torch.where(is_lower, -size, size).masked_fill(
        ~((probability >= 0) & (probability <= 1)), math.nan
    )


def _upper_quantile(tail: Tensor, concentration: Tensor) -> Tensor:
    """Take Newton steps in the logs of the mass and of the way to π, which near π are proportional."""
    last = math.pi * (1 - torch.finfo(tail.dtype).eps)
    target = (tail * normaliser(concentration)).log()
    # At a large concentration sin(θ / 2) is nearly normal, and at a small one θ is nearly uniform.
    normal = 2 * torch.asin(clamp(-0.5 * normal_icdf(tail) * concentration.rsqrt(), max=1))
    angle = clamp(torch.minimum(normal, math.pi * (1 - 2 * tail)), max=last)
    for _ in range(_NEWTON_STEPS):
        arc, height = _reach(angle, concentration)
        reach, way = arc * height, math.pi - angle
        excess = reach.log() - energy(angle, concentration) - target
        angle = clamp(angle - way * torch.expm1(-excess * reach / way), 0, last)
    return angle


def concentration_divergence(p: Tensor, q: Tensor) -> Tensor:
    """Return the KL between two distributions with the same loc and these concentrations."""
    change = q - p
    far = (normaliser(q) / normaliser(p)).log() + change * circular_variance(p)
    # Those terms cancel when q is near p. The KL is then log E[exp(s)] for a small s with a mean of 0.
    order, drop = _ORDER_AND_DROP[p.dtype]
    nodes, weights = gauss_legendre(order, p)
    is_near = change.abs() < 0.25 * p + 0.5
    angles = _arc(torch.zeros_like(p), p, 1.5 * drop)[..., None] * nodes
    masses = torch.exp(-energy(angles, p[..., None])) * weights
    masses = masses / masses.sum(-1, keepdim=True)
    changes = energy(angles, torch.where(is_near, change, 0.0)[..., None])
    spread = (masses * changes).sum(-1, keepdim=True) - changes
    return torch.where(is_near, (masses * (spread.expm1() - spread)).sum(-1).log1p(), far)


def sample(concentration: Tensor, shape: Size, generator: Generator | None) -> Tensor:
    if generator is None and is_recorded():  # Unrolled, the loop would take other numbers from the generator.
        spread = concentration.detach().expand(shape)
        return torch.ops.tensordist.von_mises(random_token(spread), spread, spread)  # type: ignore[no-any-return]
    return _sample_by_rejection(concentration, lambda: uniform_noise(concentration, shape, generator))


define_elementwise(
    "von_mises",
    lambda _, __, spread: _sample_by_rejection(spread, lambda: uniform_noise(spread, spread.shape, None)),
    random=True,
)


def _sample_by_rejection(concentration: Tensor, uniform: Callable[[], Tensor]) -> Tensor:
    """Return samples by Best and Fisher's (1979) rejection from a wrapped Cauchy distribution.

    It is written in tan(θ / 2), where their form takes the arc cosine of a number that rounds to 1.
    """
    floor = 0.5 + 0.25 / (concentration + concentration.hypot(concentration.new_full((), 0.5)))
    doubled = 2 * concentration
    width = (floor / (floor + doubled)).sqrt()

    def propose() -> tuple[Tensor, Tensor]:
        tangent = width * ((uniform() - 0.5) * math.pi).tan()
        square = tangent * tangent
        level = torch.addcmul(floor, doubled, square / (1 + square))
        return tangent, uniform() > level * torch.exp(1 - level)

    tangent, is_rejected = propose()
    may_stop_early = is_free_to_read(tangent)
    for _ in range(_MAX_ROUNDS):
        if may_stop_early and not is_rejected.any():
            break
        fresh, fresh_is_rejected = propose()
        tangent, is_rejected = torch.where(is_rejected, fresh, tangent), is_rejected & fresh_is_rejected
    return 2 * tangent.atan()
