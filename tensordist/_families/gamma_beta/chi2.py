from typing import TYPE_CHECKING, Any, ClassVar

import torch
from torch import Tensor
from torch.distributions import constraints

from tensordist._core import Parameter, TensorLike, parameter
from tensordist._core.declarations import Declaration
from tensordist._families.gamma_beta.gamma import Gamma


class Chi2(Gamma):
    """The sum of the squares of `df` standard normals, which is Gamma(df / 2, 1 / 2) and has its KL rules.

    >>> tensordist.Chi2(2.0).log_survival(1000.0)
    tensor(-500.)
    """

    _declared: ClassVar[dict[str, Declaration]] = {}  # Gamma's parameters are derived here.
    df: Parameter = parameter(constraints.positive, pad=2)

    if TYPE_CHECKING:

        def __init__(self, df: TensorLike, validate_args: bool | None = None, **options: Any) -> None: ...
    else:

        @property
        def concentration(self) -> Tensor:
            return self.df * 0.5

        @property
        def rate(self) -> Tensor:
            return torch.full_like(self.df, 0.5)
