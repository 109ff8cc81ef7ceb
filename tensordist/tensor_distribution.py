"""Every family and wrapper as `Tensor<Family>`, for code that also uses the classes of torch.distributions."""

from typing import TYPE_CHECKING, Any

import tensordist

TensorDistribution = tensordist.TensorDistribution
TensorDirac = tensordist.Delta  # Its name in tensorcontainer.

for _name in tensordist.__all__:
    _family = getattr(tensordist, _name)
    if (
        isinstance(_family, type)
        and issubclass(_family, TensorDistribution)
        and _family is not TensorDistribution
    ):
        globals()[f"Tensor{_name}"] = _family

__all__ = sorted(name for name in globals() if name.startswith("Tensor"))

if TYPE_CHECKING:

    def __getattr__(name: str) -> Any: ...
