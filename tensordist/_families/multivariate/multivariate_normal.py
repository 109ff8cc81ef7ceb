from torch import Generator, Size, Tensor
from torch.distributions import constraints

from tensordist._core import Parameter, once_per_matrix, parameter, register_kl
from tensordist._families.gaussian.normal import Normal
from tensordist._families.multivariate._gaussian_vector import GaussianVector, are_vectors, structured_kl
from tensordist._families.multivariate._scale_matrix import ScaleMatrix
from tensordist._kernels.covariances import Dense
from tensordist._kernels.estimates import covariance_factor, weighted_mean
from tensordist._kernels.linalg import diagonal
from tensordist._kernels.stirling import deviance


class MultivariateNormal(ScaleMatrix, GaussianVector):
    """The distribution of `loc + scale_tril @ z`, for a vector z of standard normals.

    Give one of `covariance_matrix`, its inverse `precision_matrix` and its lower Cholesky factor
    `scale_tril`. The first two are factorised on each call, once for all the rows that share a matrix.

    >>> d = tensordist.MultivariateNormal(torch.zeros(5, 2), torch.tensor([[4.0, 2.0], [2.0, 2.0]]))
    >>> d[0].scale_tril
    tensor([[2., 0.],
            [1., 1.]])
    """

    loc: Parameter = parameter(constraints.real_vector, 1)
    covariance_matrix: Parameter = parameter(
        constraints.positive_definite, 2, default=None, form_of="scale_tril"
    )
    precision_matrix: Parameter = parameter(
        constraints.positive_definite, 2, default=None, form_of="scale_tril"
    )
    scale_tril: Parameter = parameter(constraints.lower_cholesky, 2, default=None)

    def _rsample(self, shape: Size, generator: Generator | None) -> Tensor:
        return self._from_noise(self._normal((*shape, 1, self.loc.shape[-1]), generator))

    @once_per_matrix
    def _from_noise(self, noise: Tensor) -> Tensor:
        return self.loc + self._structure().correlate(noise).squeeze(-2)

    @once_per_matrix
    def _variance(self) -> Tensor:
        name, matrix = self._given()
        variances = diagonal(matrix) if name == "covariance_matrix" else self._tril().square().sum(-1)
        return variances.expand(self.loc.shape)

    def _maximum_likelihood(self, data: Tensor, weights: Tensor, free: set[str]) -> dict[str, Tensor]:
        loc = weighted_mean(data, weights) if "loc" in free else self.loc
        estimates = {"loc": loc, "scale_tril": covariance_factor(data - loc, weights)}
        return {name: estimates[name] for name in free}


@register_kl(MultivariateNormal, MultivariateNormal)
@once_per_matrix
def _multivariate_multivariate(p: MultivariateNormal, q: MultivariateNormal) -> Tensor:
    of_p, of_q = p._tril(), Dense(q._tril())
    # Subtracting the factors before the solve keeps the digits of nearly equal ones.
    gap = (of_p - of_q.factor).tril()  # A gradient above the diagonal would train a factor out of its shape.
    spread = of_q.distance(gap.mT) + of_q.distance((p.loc - q.loc).unsqueeze(-2))
    scale_p, scale_q = diagonal(of_p), diagonal(of_q.factor)
    return spread / 2 + (deviance(scale_q, scale_p) / scale_q).sum(-1)


register_kl(MultivariateNormal, Normal, applies=are_vectors)(structured_kl)
register_kl(Normal, MultivariateNormal, applies=are_vectors)(structured_kl)
