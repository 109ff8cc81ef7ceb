import math
from typing import Any

import torch
from torch import Generator, Size, Tensor
from torch.distributions import constraints

from tensordist._core import Parameter, kl_divergence, once_per_matrix, parameter, register_kl
from tensordist._core.support import NEAR_MISS
from tensordist._families.multivariate._scale_matrix import ScaleMatrix
from tensordist._families.multivariate.wishart import Wishart
from tensordist._kernels.clamping import clamp
from tensordist._kernels.gamma_forms import fall, log_peak
from tensordist._kernels.gamma_sampler import standard_gamma
from tensordist._kernels.linalg import (
    diagonal,
    factor_if_definite,
    invert_tril,
    keep_definite,
    multiply_rows,
    solve_rows,
    sum_of_squares,
)
from tensordist._kernels.precision import in_float64, matmul


class InverseWishart(ScaleMatrix):
    """The distribution of a matrix whose inverse is Wishart: the conjugate prior of a covariance.

    The scale matrix is SciPy's `scale`, given in any of the forms that `Wishart` takes. With L = `scale_tril`, a
    sample is F F.mT with F = L inverse(T), where T is lower triangular as for the Wishart, in reverse order.

    >>> tensordist.InverseWishart(5.0, torch.eye(2)).mean
    tensor([[0.5000, 0.0000],
            [0.0000, 0.5000]])
    """

    df: Parameter = parameter(
        constraints.positive,
        requires=lambda d: constraints.greater_than(d.event_shape[-1] - 1),
        pad=lambda d: d.event_shape[-1] + 4,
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

    def _of_inverse(self) -> Wishart:
        """The distribution of the inverse with its coordinates reversed, whose factor needs no factorisation."""
        return Wishart(self.df, scale_tril=invert_tril(self._tril()).mT.flip(-2, -1), validate_args=False)

    def _concentrations(self) -> Tensor:
        """Those of the gamma variables T[i, i]**2 / 2."""
        size = self._family_event_shape()[0]
        return (self.df.unsqueeze(-1) + torch.arange(1 - size, 1, device=self.df.device)) / 2

    def _rsample(self, shape: Size, generator: Generator | None) -> Tensor:
        event = self._family_event_shape()
        gammas = standard_gamma(self._concentrations().expand(shape + event[:1]), generator)
        least = torch.finfo(gammas.dtype).tiny ** 0.5  # Any less, and a sample would overflow.
        noise = (
            self._normal(shape + event, generator).tril(-1)
            + (2 * clamp(gammas, min=least)).sqrt().diag_embed()
        )
        return self._keep_inside(self._from_noise(invert_tril(noise).mT))

    @once_per_matrix
    def _from_noise(self, transposed: Tensor) -> Tensor:
        vectors = multiply_rows(self._tril(), transposed)
        half = matmul(vectors.mT, vectors) / 2
        return half + half.mT

    def _keep_inside(self, samples: Tensor) -> Tensor:
        return keep_definite(samples)

    @once_per_matrix
    @in_float64
    def _log_prob(self, value: Tensor) -> Tensor:
        # As the density of T's entries, in which no terms of size df log(df) have to cancel.
        size, tril, a = value.shape[-1], self._tril(), self._concentrations()
        inside, factor = factor_if_definite(value, NEAR_MISS)
        log_factor = diagonal(factor).log()
        log_gammas = 2 * (diagonal(tril).log() - log_factor) - math.log(2)
        terms = log_peak(a) - a * fall(log_gammas - a.log()) + (self.df.unsqueeze(-1) / 2 - a) * log_gammas
        mixing = sum_of_squares(solve_rows(factor, tril.tril().mT).triu(1)) / 2
        log_probs = (
            (terms - (size + 1) * log_factor).sum(-1) - mixing - size * (size - 1) / 4 * math.log(math.pi)
        )
        return torch.where(inside, log_probs, clamp(value.detach().amax((-2, -1)), max=-math.inf))

    @once_per_matrix
    @in_float64
    def _entropy(self) -> Tensor:
        logs = 2 * diagonal(self._tril()).log() - self._concentrations().digamma() - math.log(2)
        return self._of_inverse()._entropy() + (logs.shape[-1] + 1) * logs.sum(-1)

    def _excess(self) -> Tensor:
        return (self.df - self._family_event_shape()[0])[..., None, None]

    def _mean(self) -> Tensor:
        exists = self._excess() > 1
        return torch.where(
            exists, self.covariance_matrix / torch.where(exists, self._excess() - 1, 1.0), math.nan
        )

    def _variance(self) -> Tensor:
        exists = self._excess() > 3
        excess = torch.where(exists, self._excess(), 4.0)
        mean = self.covariance_matrix / (excess - 1)
        products = diagonal(mean).unsqueeze(-1) * diagonal(mean).unsqueeze(-2)
        variance = ((excess + 1) * mean.square() + (excess - 1) * products) / excess / (excess - 3)
        return torch.where(exists, variance, math.nan)

    def _mode(self) -> Tensor:
        return self.covariance_matrix / (self.df + (self._family_event_shape()[0] + 1))[..., None, None]

    _deterministic_sample = _mode

    @classmethod
    def _initial_parameters(cls, data: Tensor, fixed: dict[str, Any]) -> dict[str, Any]:
        return {"df": data.shape[-1] + 1.0}


@register_kl(InverseWishart, InverseWishart)
@once_per_matrix
@in_float64
def _inverse_wishart_inverse_wishart(p: InverseWishart, q: InverseWishart) -> Tensor:
    return kl_divergence(p._of_inverse(), q._of_inverse())
