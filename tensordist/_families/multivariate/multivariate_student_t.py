import math

import torch
from torch import Generator, Size, Tensor
from torch.distributions import constraints

from tensordist._core import Parameter, once_per_matrix, parameter, register_kl
from tensordist._families.multivariate._scale_matrix import ScaleMatrix
from tensordist._kernels.clamping import clamp
from tensordist._kernels.covariances import Dense
from tensordist._kernels.gamma_forms import mean_log_ratio
from tensordist._kernels.gamma_log_probs import LARGEST_DF, log_student_vector_peak, student_vector_log_prob
from tensordist._kernels.gamma_sampler import sample_student_t
from tensordist._kernels.linalg import solve_rows
from tensordist._kernels.precision import in_float64
from tensordist._kernels.ratio_divergences import FRULLANI_POINTS, mean_log1p_norm
from tensordist._kernels.row_chunks import in_row_chunks


class MultivariateStudentT(ScaleMatrix):
    """The distribution of `loc + scale_tril @ z / sqrt(g)`, for standard normals z and g ~ Gamma(df / 2, df / 2).

    The scale may also be given by keyword, as `covariance_matrix` or `precision_matrix`. As in Pyro, those
    belong to `scale_tril @ z`: the samples' covariance is `df / (df - 2)` times as large.

    >>> tensordist.MultivariateStudentT(4.0, torch.zeros(2), torch.eye(2)).variance
    tensor([2., 2.])
    """

    df: Parameter = parameter(constraints.positive, pad=3)
    loc: Parameter = parameter(constraints.real_vector, 1)
    scale_tril: Parameter = parameter(constraints.lower_cholesky, 2, default=None)
    covariance_matrix: Parameter = parameter(
        constraints.positive_definite, 2, default=None, kw_only=True, form_of="scale_tril"
    )
    precision_matrix: Parameter = parameter(
        constraints.positive_definite, 2, default=None, kw_only=True, form_of="scale_tril"
    )
    _support = constraints.real_vector
    _log_prob_covers_outside = True

    def _family_event_shape(self) -> Size:
        return self.loc.shape[-1:]

    def _halves(self) -> tuple[Tensor, float]:
        """Half the degrees of freedom, and half the size."""
        return clamp(self.df, max=LARGEST_DF) / 2, self.loc.shape[-1] / 2

    def _log_height(self) -> Tensor:
        """The log density at `loc`."""
        return log_student_vector_peak(*self._halves()) - self._structure().half_log_det()

    def _rsample(self, shape: Size, generator: Generator | None) -> Tensor:
        ones = torch.ones_like(self.df).expand(shape)
        stretch = clamp(
            sample_student_t(self._halves()[0], ones, ones, generator), max=torch.finfo(ones.dtype).max
        )
        noise = self._correlated(self._normal((*shape, 1, self.loc.shape[-1]), generator))
        return self._keep_inside(self.loc + noise * stretch.unsqueeze(-1))

    @once_per_matrix
    def _correlated(self, noise: Tensor) -> Tensor:
        return self._structure().correlate(noise).squeeze(-2)

    @once_per_matrix
    def _log_prob(self, value: Tensor) -> Tensor:
        scale, shift = Dense(self._tril()), value - self.loc
        white = solve_rows(scale.factor, shift.unsqueeze(-2)).squeeze(-2)
        log_probs = student_vector_log_prob(self.df, white) - scale.half_log_det()
        # An infinite entry meets zeros of the matrix, which would make the result NaN.
        return log_probs.masked_fill(shift.detach().abs().amax(-1) == math.inf, -math.inf)

    def _mean(self) -> Tensor:
        return torch.where(self.df.unsqueeze(-1) > 1, self.loc, math.nan)

    def _mode(self) -> Tensor:
        return self.loc

    _deterministic_sample = _mode

    @once_per_matrix
    def _variance(self) -> Tensor:
        df = self.df.unsqueeze(-1)
        inflation = 1 + 2 / torch.where(df > 2, df - 2, 1.0)
        missing = torch.full_like(inflation, math.nan).masked_fill(df > 1, math.inf)
        return torch.where(df > 2, inflation * self._tril().square().sum(-1), missing)

    @once_per_matrix
    @in_float64
    def _entropy(self) -> Tensor:
        h, k = self._halves()
        return (h + k) * ((k / h).log1p() + mean_log_ratio(h + k) - mean_log_ratio(h)) - self._log_height()


@register_kl(MultivariateStudentT, MultivariateStudentT)
@in_float64
def _multivariate_student_multivariate_student(p: MultivariateStudentT, q: MultivariateStudentT) -> Tensor:
    def of_rows(p: MultivariateStudentT, q: MultivariateStudentT) -> Tensor:
        (h, k), other_h, tril = p._halves(), q._halves()[0], q._tril()
        shift = solve_rows(tril, (p.loc - q.loc).unsqueeze(-2)).squeeze(-2) / (2 * other_h).sqrt().unsqueeze(
            -1
        )
        factor = solve_rows(tril, p._tril().tril().mT).mT * (h / other_h).sqrt()[..., None, None]
        return (other_h + k) * mean_log1p_norm(h, shift, factor) - q._log_height()

    return in_row_chunks(of_rows, FRULLANI_POINTS * p.loc.shape[-1] ** 2, p, q) - p._entropy()
