"""What the families share whose scale is a `covariance_matrix`, a `precision_matrix` or a `scale_tril`."""

from typing import Any

from torch import Tensor

from containers import MismatchError
from tensordist._core import TensorDistribution, once_per_matrix
from tensordist._kernels.covariances import Dense, Precision
from tensordist._kernels.linalg import cholesky, invert_tril
from tensordist._kernels.precision import HALF, matmul


class ScaleMatrix(TensorDistribution):
    """A family that declares one parameter of its own, and then the three forms."""

    def _given(self) -> tuple[str, Tensor]:
        """The form that is stored, and its matrix."""
        for name in ("covariance_matrix", "precision_matrix"):
            if name in self._data:
                return name, self._data[name]
        return "scale_tril", self._data["scale_tril"]

    def _check_shapes(self) -> None:
        name, matrix = self._given()
        if matrix.shape[-2] != matrix.shape[-1]:
            raise MismatchError(
                f"{type(self).__name__}: {name} must be square, got shape {tuple(matrix.shape)}"
            )

    def _structure(self) -> Dense | Precision:
        name, matrix = self._given()
        if name == "precision_matrix":
            # Factorising from the last coordinate gives the factor's inverse, so no full matrix is inverted.
            return Precision(cholesky(matrix, from_last=True).flip(-2, -1).mT)
        return Dense(matrix if name == "scale_tril" else cholesky(matrix))

    def _tril(self) -> Tensor:
        return self._structure().factor

    def _covariance(self) -> Tensor:
        name, matrix = self._given()
        if name == "covariance_matrix":
            return matrix
        tril = self._tril()
        return matmul(tril, tril.mT)

    @once_per_matrix
    def _derive(self, name: str) -> Any:
        working = self.float() if self.dtype in HALF else self
        if name == "precision_matrix":
            inverse = invert_tril(working._tril())
            matrix = matmul(inverse.mT, inverse)
        else:
            matrix = working._tril() if name == "scale_tril" else working._covariance()
        return matrix.to(self.dtype).expand(self._full_shape + matrix.shape[-2:])
