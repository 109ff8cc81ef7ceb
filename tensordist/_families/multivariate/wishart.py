import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Generator, Size, Tensor
from torch.distributions import constraints

from tensordist._core import Parameter, once_per_matrix, parameter, register_kl
from tensordist._core.support import NEAR_MISS
from tensordist._families.multivariate._scale_matrix import ScaleMatrix
from tensordist._kernels.broadcast import compact
from tensordist._kernels.clamping import clamp
from tensordist._kernels.elementary import HALF_LOG_TWO_PI
from tensordist._kernels.gamma_forms import gamma_divergence
from tensordist._kernels.gamma_sampler import standard_gamma
from tensordist._kernels.linalg import (
    diagonal,
    factor_if_definite,
    keep_definite,
    multiply_rows,
    solve_rows,
    sum_of_squares,
)
from tensordist._kernels.near_zero import expm1mx, precise_log_ratio
from tensordist._kernels.precision import in_float64, matmul
from tensordist._kernels.stirling import digamma_remainder, log_gamma_kernel, stirling_remainder


class Wishart(ScaleMatrix):
    """The distribution of the sum of `df` outer products of centred normal vectors, for any real df > size - 1.

    Their covariance is given as for `MultivariateNormal`. With L = `scale_tril`, a sample is L T (L T).mT,
    where T is lower triangular, T[i, i]**2 is chi-squared with df - i degrees, and the rest is N(0, 1).

    >>> tensordist.Wishart(3.0, torch.eye(2)).mean
    tensor([[3., 0.],
            [0., 3.]])
    """

    df: Parameter = parameter(
        constraints.positive,
        requires=lambda d: constraints.greater_than(d.event_shape[-1] - 1),
        pad=lambda d: d.event_shape[-1] + 2,
    )
    covariance_matrix: Parameter = parameter(
        constraints.positive_definite, 2, default=None, form_of="scale_tril"
    )
    precision_matrix: Parameter = parameter(
        constraints.positive_definite, 2, default=None, form_of="scale_tril"
    )
    scale_tril: Parameter = parameter(constraints.lower_cholesky, 2, default=None)
    _support = constraints.positive_definite
    _log_prob_covers_outside = True

    def _family_event_shape(self) -> Size:
        return self._given()[1].shape[-2:]

    def _concentrations(self) -> tuple[Tensor, Tensor]:
        """i / 2, and the concentration (df - i) / 2 of the gamma variable T[i, i]**2 / 2."""
        df = compact(self.df)
        half_index = torch.arange(self._family_event_shape()[0], dtype=df.dtype, device=df.device) / 2
        return half_index, df.unsqueeze(-1) / 2 - half_index

    def rsample(
        self,
        sample_shape: Sequence[int] = (),
        generator: Generator | None = None,
        *,
        max_try_correction: int | None = None,
    ) -> Tensor:
        """Differentiable samples. torch's `max_try_correction` has no effect, as no sample is singular."""
        return super().rsample(sample_shape, generator)

    def _rsample(self, shape: Size, generator: Generator | None) -> Tensor:
        event = self._family_event_shape()
        gammas = standard_gamma(self._concentrations()[1].expand(shape + event[:1]), generator)
        transposed = self._normal(shape + event, generator).triu(1) + (2 * gammas).sqrt().diag_embed()
        return self._keep_inside(self._from_noise(transposed))

    @once_per_matrix
    def _from_noise(self, transposed: Tensor) -> Tensor:
        vectors = multiply_rows(self._tril(), transposed)
        half = matmul(vectors.mT, vectors) / 2
        return half + half.mT

    def _keep_inside(self, samples: Tensor) -> Tensor:
        return keep_definite(samples)

    @once_per_matrix
    def _log_prob(self, value: Tensor) -> Tensor:
        # As the density of T's entries, in which no terms of size df log(df) have to cancel.
        size, tril = value.shape[-1], self._tril()
        half_index, concentration = self._concentrations()
        inside, factor = factor_if_definite(value, NEAR_MISS)
        transposed = solve_rows(tril, factor.mT)
        log_scale = diagonal(tril).log()
        gammas = clamp(diagonal(transposed).square() / 2, min=torch.finfo(value.dtype).tiny)
        log_gammas = 2 * (diagonal(factor).log() - log_scale) - math.log(2)
        underflow = clamp(log_gammas - math.log(torch.finfo(value.dtype).tiny), max=0)
        terms = log_gamma_kernel(concentration, gammas) + concentration * underflow
        terms = terms + (half_index - (size + 1) / 2) * log_gammas - (size + 1) * log_scale
        log_probs = terms.sum(-1) - sum_of_squares(transposed.triu(1)) / 2 - _log_volume(size)
        return torch.where(inside, log_probs, clamp(value.detach().amax((-2, -1)), max=-math.inf))

    @once_per_matrix
    def _entropy(self) -> Tensor:
        tril, (half_index, a) = self._tril(), self._concentrations()
        size = tril.shape[-1]
        # lgamma(a) - a digamma(a) + a, less what cancels.
        small_part = stirling_remainder(a) - a * digamma_remainder(a) - a.log() / 2 + (HALF_LOG_TWO_PI + 0.5)
        terms = small_part + ((size + 1) / 2 - half_index) * a.digamma() + half_index
        total = terms.sum(-1) + (size + 1) * diagonal(tril).log().sum(-1) + _log_volume(size)
        return total.expand(self._full_shape)

    def _mean(self) -> Tensor:
        return self.df[..., None, None] * self.covariance_matrix

    def _variance(self) -> Tensor:
        covariance = self.covariance_matrix
        variances = diagonal(covariance)
        return self.df[..., None, None] * (
            covariance.square() + variances.unsqueeze(-1) * variances.unsqueeze(-2)
        )

    def _mode(self) -> Tensor:
        excess = (self.df - (self._family_event_shape()[0] + 1))[..., None, None]
        return torch.where(excess > 0, excess * self.covariance_matrix, math.nan)

    @classmethod
    def _initial_parameters(cls, data: Tensor, fixed: dict[str, Any]) -> dict[str, Any]:
        return {"df": data.shape[-1] + 1.0}


def _log_volume(size: int) -> float:
    return size * (size + 1) / 2 * math.log(2) + size * (size - 1) / 4 * math.log(math.pi)


@in_float64
def _diagonal_divergence(
    a: Tensor, b: Tensor, p_scale: Tensor, q_scale: Tensor, half_index: Tensor
) -> Tensor:
    """That of the entries of T that are gamma variables, and of how the diagonals scale the normal ones."""
    log_growth = 2 * precise_log_ratio(p_scale, q_scale)
    return (gamma_divergence(a, b, log_growth) + half_index * expm1mx(log_growth)).sum(-1)


@register_kl(Wishart, Wishart)
@once_per_matrix
def _wishart_wishart(p: Wishart, q: Wishart) -> Tensor:
    of_p, of_q = p._tril(), q._tril()
    mixing = sum_of_squares(solve_rows(of_q, (of_p - of_q).tril().mT).triu(1)) * p.df / 2
    (half_index, a), b = p._concentrations(), q._concentrations()[1]
    divergence = mixing + _diagonal_divergence(a, b, diagonal(of_p), diagonal(of_q), half_index)
    return divergence.expand(torch.broadcast_shapes(p.df.shape, q.df.shape))
