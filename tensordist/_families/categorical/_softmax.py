"""What the families that serve as a language model's policy share: a temperature, and logits that stay narrow."""

import math
from numbers import Real
from typing import Any

import torch
from torch import Tensor
from torch.distributions import constraints
from typing_extensions import Self

from containers import MismatchError, as_tensor, is_readable
from tensordist._core import parameter
from tensordist._families.categorical._ordered import OrderedClasses
from tensordist._kernels.precision import working_dtype


def temperature_parameter() -> Any:
    """Its name is not `temperature`, which subclasses have for temperatures that they apply themselves."""
    return parameter(constraints.positive, default=1.0, kw_only=True, trained=False, half_precision=False)


class Tempered(OrderedClasses):
    def _beside_temperature(self, dtype: torch.dtype) -> Self:
        """A `_widened` that copies no logits. The temperature comes first, and so gives the dtype of the formulas."""
        if self.dtype.itemsize >= dtype.itemsize:
            return self
        data = {"softmax_temperature": self._derive("softmax_temperature"), **self._data}
        for name in data.keys() & {"softmax_temperature", "unimix"}:
            data[name] = data[name].to(dtype)
        return self._new(data, self._shape)

    def _check_values(self) -> None:
        super()._check_values()
        if "softmax_temperature" in self._data:
            is_finite = self._data["softmax_temperature"] < math.inf
            self._require(is_finite, "softmax_temperature", "softmax_temperature < inf")

    def _by_row(self, name: str, given: Any, condition: str, holds: Any) -> tuple[Self, Tensor]:
        """This distribution and an argument that may differ by row, both of one batch shape."""
        family, like = type(self).__name__, self._reference()
        is_number = isinstance(given, Real)
        if is_number and not holds(given):
            raise ValueError(f"{family}: expected {name} to satisfy {condition}, got {given}")
        dtype = working_dtype(like.dtype)
        if is_number:
            return self, like.new_full((), given, dtype=dtype)
        values = given if isinstance(given, Tensor) else as_tensor(given, f"{family}: {name}", dtype)
        values = values.to(like.device, dtype)
        if self._validate_args and is_readable(values) and not (valid := holds(values)).all():
            raise ValueError(f"{family}: expected {name} to satisfy {condition}, got {values[~valid][0]}")
        try:
            shape = torch.broadcast_shapes(self._shape, values.shape)
        except RuntimeError:
            shape = None
        # With event_dims, a value for each element must not pass for more rows.
        if shape is None or (self._event_dims and shape != self._shape):
            raise MismatchError(
                f"{family}: {name} of shape {tuple(values.shape)} does not broadcast to the batch shape "
                f"{tuple(self._shape)}"
            )
        rows = self if shape == self._shape else self.expand(shape)
        return rows, values.reshape(values.shape + (1,) * self._event_dims)

    def _heated(self, temperature: Any) -> Self:
        rows, factor = self._by_row(
            "temperature", temperature, "0 < t < inf", lambda t: (t > 0) & (t < math.inf)
        )
        own = rows._data.get("softmax_temperature")
        product = factor.expand(rows._full_shape) if own is None else factor * own
        return rows._new({**rows._data, "softmax_temperature": product}, rows._shape)
