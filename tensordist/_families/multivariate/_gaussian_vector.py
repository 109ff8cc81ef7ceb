"""The formulas of a normal vector that do not depend on how its covariance is stored."""

import math
from typing import Any

import torch
from torch import Size, Tensor
from torch.distributions import constraints

from tensordist._core import TensorDistribution, once_per_matrix
from tensordist._families.gaussian.normal import Normal
from tensordist._kernels.covariances import Covariance, Diagonal
from tensordist._kernels.elementary import HALF_LOG_TWO_PI
from tensordist._kernels.precision import in_float64


class GaussianVector(TensorDistribution):
    """A family whose first parameter is the vector `loc`."""

    _support = constraints.real_vector
    _log_prob_covers_outside = True

    def _structure(self) -> Covariance:
        raise NotImplementedError

    def _family_event_shape(self) -> Size:
        return self._mean().shape[-1:]

    @once_per_matrix
    def _log_prob(self, value: Tensor) -> Tensor:
        covariance, shift = self._structure(), value - self._mean()
        peak = -HALF_LOG_TWO_PI * shift.shape[-1] - covariance.half_log_det()
        log_probs = torch.add(peak, covariance.distance(shift.unsqueeze(-2)), alpha=-0.5)
        # An infinite entry meets zeros of the matrix, which would make the result NaN.
        return log_probs.masked_fill(shift.detach().abs().sum(-1) == math.inf, -math.inf)

    @once_per_matrix
    def _entropy(self) -> Tensor:
        of_standard = (0.5 + HALF_LOG_TWO_PI) * self._mean().shape[-1]
        return (self._structure().half_log_det() + of_standard).expand(self._full_shape)

    def _mean(self) -> Tensor:
        return self._data["loc"]  # type: ignore[no-any-return]

    _mode = _mean


def are_vectors(p: Any, q: Any) -> bool:
    """Whether both are distributions of one vector, which for a Normal takes one event dimension."""
    return len(p.event_shape) == 1 and len(q.event_shape) == 1


def _structure_of(d: GaussianVector | Normal) -> Covariance:
    return Diagonal(d.scale) if isinstance(d, Normal) else d._structure()


@once_per_matrix
@in_float64
def structured_kl(p: Any, q: Any) -> Tensor:
    """The KL of two normal vectors, with no matrix larger than those that they store.

    The trace and the log determinants cancel when the two are close, so they are taken in float64.
    """
    of_p, of_q = _structure_of(p), _structure_of(q)
    shift: Tensor = p.loc - q.loc
    spread: Tensor = of_q.distance(shift.unsqueeze(-2)) - shift.shape[-1]
    if (factor := of_p.factor) is not None:
        spread = spread + of_q.distance(factor.mT)
    if of_p.variances is not None:
        spread = spread + (of_p.variances * of_q.precisions()).sum(-1)
    return spread / 2 + (of_q.half_log_det() - of_p.half_log_det())
