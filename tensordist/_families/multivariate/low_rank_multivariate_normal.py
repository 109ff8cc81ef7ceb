import torch
from torch import Generator, Size, Tensor
from torch.distributions import constraints

from tensordist._core import Parameter, once_per_matrix, parameter, register_kl
from tensordist._families.gaussian.normal import Normal
from tensordist._families.multivariate._gaussian_vector import GaussianVector, are_vectors, structured_kl
from tensordist._families.multivariate.multivariate_normal import MultivariateNormal
from tensordist._kernels.covariances import LowRank
from tensordist._kernels.linalg import cholesky, multiply_rows
from tensordist._kernels.precision import in_float64, uses_float64


class LowRankMultivariateNormal(GaussianVector):
    """A normal vector with covariance `cov_factor @ cov_factor.mT + diag(cov_diag)`.

    Samples, `log_prob`, the entropy and the KL cost time and memory linear in the vector's length.

    >>> tensordist.LowRankMultivariateNormal(torch.zeros(3), torch.ones(3, 1), torch.ones(3)).variance
    tensor([2., 2., 2.])
    """

    loc: Parameter = parameter(constraints.real_vector, 1)
    cov_factor: Parameter = parameter(constraints.independent(constraints.real, 2), 2)
    cov_diag: Parameter = parameter(constraints.independent(constraints.positive, 1), 1)

    def _structure(self) -> LowRank:
        return LowRank(self.cov_factor, self.cov_diag)

    _log_prob = uses_float64(GaussianVector._log_prob)
    _entropy = uses_float64(GaussianVector._entropy)

    def _rsample(self, shape: Size, generator: Generator | None) -> Tensor:
        length, rank = self.cov_factor.shape[-2:]
        common = self._normal((*shape, 1, rank), generator)
        return self._from_noise(common, self._normal((*shape, length), generator))

    @once_per_matrix
    def _from_noise(self, common: Tensor, own: Tensor) -> Tensor:
        return torch.addcmul(self.loc, self.cov_diag.sqrt(), own) + multiply_rows(
            self.cov_factor, common
        ).squeeze(-2)

    @once_per_matrix
    def _variance(self) -> Tensor:
        return (self.cov_factor.square().sum(-1) + self.cov_diag).expand(self.loc.shape)

    @property
    def covariance_matrix(self) -> Tensor:
        return self._dense("covariance_matrix")

    @property
    def precision_matrix(self) -> Tensor:
        return self._dense("precision_matrix")

    @property
    def scale_tril(self) -> Tensor:
        return self._dense("scale_tril")

    @once_per_matrix
    def _dense(self, form: str) -> Tensor:
        matrix = self._dense_matrix(form)
        return matrix.expand(self._full_shape + matrix.shape[-2:])

    @in_float64
    def _dense_matrix(self, form: str) -> Tensor:
        # In float32 a small cov_diag is lost in the sum, which then has no factor.
        factor, variances = self.cov_factor, self.cov_diag
        if form == "precision_matrix":
            return LowRank(factor, variances).precision_matrix()
        matrix = factor @ factor.mT + variances.diag_embed()
        return cholesky(matrix) if form == "scale_tril" else matrix


register_kl(LowRankMultivariateNormal, LowRankMultivariateNormal)(structured_kl)
register_kl(LowRankMultivariateNormal, MultivariateNormal)(structured_kl)
register_kl(MultivariateNormal, LowRankMultivariateNormal)(structured_kl)
register_kl(LowRankMultivariateNormal, Normal, applies=are_vectors)(structured_kl)
register_kl(Normal, LowRankMultivariateNormal, applies=are_vectors)(structured_kl)
