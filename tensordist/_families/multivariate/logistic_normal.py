import math
from typing import Any

import torch
from torch import Generator, Size, Tensor
from torch.distributions import Distribution, StickBreakingTransform, Transform, constraints
from torch.nn.functional import logsigmoid, pad

from containers import as_device
from kl_registry import kl_divergence, register_kl
from tensordist._core import Parameter, TensorDistribution, TensorLike, parameter
from tensordist._core.broadcasting import assemble
from tensordist._families.gaussian.normal import Normal
from tensordist._kernels.clamping import clamp
from tensordist._kernels.logit_normal import mean_log_sigmoids, sigmoid_moments, tilted_peak
from tensordist._kernels.normal import normal_entropy, normal_log_density
from tensordist._kernels.precision import in_float64
from tensordist._wrappers.independent import Independent


class LogisticNormal(TensorDistribution):
    """A point of the simplex with n + 1 parts, broken off a stick by n independent normals x.

    Part k, counted from 0, is the share sigmoid(x[k] - log(n - k)) of what is left, so x = 0 gives equal
    parts. The mean, variance and entropy come from quadrature. `deterministic_sample` takes x = loc.

    >>> tensordist.LogisticNormal(torch.zeros(3), 1.0).deterministic_sample
    tensor([0.2500, 0.2500, 0.2500, 0.2500])
    """

    loc: Parameter = parameter(constraints.real, 1)
    scale: Parameter = parameter(constraints.positive, 1)
    _support = constraints.simplex
    _is_location_scale = False

    def __init__(
        self, loc: TensorLike, scale: TensorLike, validate_args: bool | None = None, **options: Any
    ) -> None:
        # As in torch, the two broadcast along the vector too, and two numbers make a vector of one.
        given: dict[str, Any] = {"loc": loc, "scale": scale}
        device = options.get("device")
        if not assemble(
            type(self).__name__, Normal._declared, given, None if device is None else as_device(device)
        ):
            given = {name: value.unsqueeze(0) for name, value in given.items()}
        super().__init__(**given, validate_args=validate_args, **options)

    @property
    def base_dist(self) -> Distribution:
        return Independent(self._normals(), 1 + self.event_dims, validate_args=False)

    @property
    def transforms(self) -> list[Transform]:
        return [StickBreakingTransform()]

    def _normals(self) -> Normal:
        return Normal(self.loc, self.scale, validate_args=False)

    def _family_event_shape(self) -> Size:
        return Size((self.loc.shape[-1] + 1,))

    def _parts_left(self) -> Tensor:
        return torch.arange(self.loc.shape[-1], 0, -1, dtype=self.dtype, device=self.loc.device)

    def _logit_loc(self) -> Tensor:
        return self.loc - self._parts_left().log()

    def _log_parts(self, noise: Tensor) -> Tensor:
        return _break_stick(torch.addcmul(self._logit_loc(), noise, self.scale))

    def _rsample(self, shape: Size, generator: Generator | None) -> Tensor:
        return self._keep_inside(self._log_parts(self._normal(shape + self.loc.shape[-1:], generator)).exp())

    def _rsample_and_log_prob(self, shape: Size, generator: Generator | None) -> tuple[Tensor, Tensor]:
        noise = self._normal(shape + self.loc.shape[-1:], generator)
        log_parts = self._log_parts(noise)
        return self._keep_inside(log_parts.exp()), self._log_prob_of_noise(noise, log_parts)

    def _log_prob_of_noise(self, noise: Tensor, log_parts: Tensor) -> Tensor:
        of_normals = normal_log_density(noise, self.scale)
        return of_normals.sum(-1) - log_parts.sum(-1)

    def _log_prob(self, value: Tensor) -> Tensor:
        on_edge = value.amin(-1) == 0
        parts = value.masked_fill(on_edge.unsqueeze(-1), 1)
        # What is left after a part is summed from the end: 1 less the parts so far loses the small ones.
        log_parts, left = parts.log(), parts[..., 1:].flip(-1).cumsum(-1).flip(-1)
        noise = (log_parts[..., :-1] - left.log() - self._logit_loc()) / self.scale
        return self._log_prob_of_noise(noise, log_parts).masked_fill(on_edge, -math.inf)

    @in_float64
    def _entropy(self) -> Tensor:
        taken, left = mean_log_sigmoids(self._logit_loc(), self.scale)
        terms = normal_entropy(self.scale) + taken + self._parts_left() * left
        return terms.sum(-1)

    @in_float64
    def _moments(self) -> tuple[Tensor, Tensor]:
        """Each part is a product of independent shares."""
        taken, left, variance = sigmoid_moments(self._logit_loc(), self.scale)
        means = pad(taken, (0, 1), value=1.0) * pad(left.cumprod(-1), (1, 0), value=1.0)
        of_taken, of_left = (
            torch.log1p(variance / clamp(mean, min=1e-75).square()) for mean in (taken, left)
        )
        return means, means.square() * torch.expm1(clamp(_along_stick(of_taken, of_left), max=700))

    def _mean(self) -> Tensor:
        return self._moments()[0]

    def _variance(self) -> Tensor:
        return self._moments()[1]

    def _mode(self) -> Tensor:
        return self._keep_inside(self._peak())

    @in_float64
    def _peak(self) -> Tensor:
        return _break_stick(tilted_peak(self._logit_loc(), self.scale, self._parts_left())).exp()

    def _deterministic_sample(self) -> Tensor:
        return self._keep_inside(_break_stick(self._logit_loc()).exp())

    @classmethod
    def _initial_parameters(cls, data: Tensor, fixed: dict[str, Any]) -> dict[str, Any]:
        return {"loc": data.new_zeros(data.shape[-1] - 1), "scale": data.new_ones(data.shape[-1] - 1)}


def _along_stick(of_taken: Tensor, of_left: Tensor) -> Tensor:
    """For each part, the term of its own share plus those of what each earlier part left."""
    return pad(of_taken, (0, 1)) + pad(of_left.cumsum(-1), (1, 0))


def _break_stick(logits: Tensor) -> Tensor:
    return _along_stick(logsigmoid(logits), logsigmoid(-logits))


@register_kl(LogisticNormal, LogisticNormal)
def _logistic_logistic(p: LogisticNormal, q: LogisticNormal) -> Tensor:
    return kl_divergence(p._normals(), q._normals()).sum(-1)
