from __future__ import annotations

import math
from typing import Any

import torch
from torch import Generator, Size, Tensor
from torch.distributions import constraints
from typing_extensions import Self

from containers import MismatchError
from tensordist._core import Parameter, finite, parameter, register_kl, shared, summary
from tensordist._core.evaluation import operands
from tensordist._families.categorical._base import check_same_classes
from tensordist._families.categorical._softmax import Tempered, temperature_parameter
from tensordist._families.categorical.categorical import Categorical
from tensordist._kernels.logit_sources import LinearLogits, LogitSource, StoredLogits
from tensordist._kernels.row_chunks import in_row_chunks
from tensordist._kernels.vocabulary import (
    softmax_divergence,
    softmax_entropy,
    softmax_log_prob,
    softmax_mode,
    softmax_sample,
)

# Each chunk of built logits makes a gradient of the weight's size, so it takes this many times the usual rows.
_MORE_ROWS = 8


class LinearCategorical(Tempered):
    """`Categorical(logits=linear(features, weight, bias))`, which makes its logits only a tile at a time.

    Its rows are those of `features`. All share `weight` and `bias`, so joining needs the same two tensors.
    A bias of -inf rules a class out.

    >>> head = torch.nn.Linear(16, 50_000)
    >>> d = tensordist.LinearCategorical(torch.randn(4, 8, 16), head.weight, head.bias)[:, :-1]
    >>> d.log_prob(d.sample()).shape
    torch.Size([4, 7])
    """

    features: Parameter = parameter(constraints.real_vector, 1, requires=constraints.independent(finite, 1))
    weight: Tensor = shared()
    bias: Tensor | None = shared(default=None)
    softmax_temperature: Parameter = temperature_parameter()

    @property
    def _table(self) -> Tensor:
        return self.features

    @property
    def _num_events(self) -> int:
        return self.weight.shape[0]

    @property
    def param_shape(self) -> Size:
        return Size([*self._full_shape, self._num_events])

    @property
    def probs(self) -> Tensor:
        return summary(self, "_probs")

    @property
    def logits(self) -> Tensor:
        return summary(self, "_log_probs")

    def with_temperature(self, t: Tensor | float) -> Self:
        """The probabilities to the power `1 / t`, normalised."""
        return self._heated(t)

    def top_k(self, k: Tensor | int) -> Categorical:
        """As for a Categorical. It builds the logits, as suits the few rows of one step of decoding."""
        return self._built().top_k(k)

    def top_p(self, p: Tensor | float) -> Categorical:
        """As for a Categorical. It builds the logits, as suits the few rows of one step of decoding."""
        return self._built().top_p(p)

    def _source(self) -> LinearLogits:
        return LinearLogits(self.features, self.weight, self.bias, self._data.get("softmax_temperature"))

    def _built(self) -> Categorical:
        return Categorical(
            logits=self._source().product().to(self.dtype),
            softmax_temperature=self._data.get("softmax_temperature"),
            validate_args=self._validate,
            event_dims=self._event_dims,
        )

    def _check_shapes(self) -> None:
        features, weight, bias = self.features, self.weight, self.bias
        for name, given in (("weight", weight), ("bias", weight if bias is None else bias)):
            if not isinstance(given, Tensor) or not given.is_floating_point():
                kind = given.dtype if isinstance(given, Tensor) else f"a {type(given).__name__}"
                raise TypeError(f"LinearCategorical: {name} must be a floating tensor, got {kind}")
            if given.device != features.device:
                raise MismatchError(
                    f"LinearCategorical: expected {name} on device {features.device}, got {given.device}"
                )
        if weight.ndim != 2 or weight.shape[1] != features.shape[-1] or weight.shape[0] == 0:
            raise MismatchError(
                f"LinearCategorical: weight must have the shape (classes, {features.shape[-1]}), with at least "
                f"one class, got {tuple(weight.shape)}"
            )
        if bias is not None and bias.shape != weight.shape[:1]:
            raise MismatchError(
                f"LinearCategorical: bias must have the shape ({weight.shape[0]},), got {tuple(bias.shape)}"
            )

    def _check_values(self) -> None:
        super()._check_values()
        weight, bias = self.weight.detach(), self.bias
        # The two extremes tell, with no table of flags.
        if weight.numel() and not torch.stack(weight.aminmax()).isfinite().all():
            self._require(weight.isfinite(), "weight", "-inf < weight < inf")
        if bias is not None:
            self._require(bias < math.inf, "bias", "bias < inf")
            self._require(bias.amax() > -math.inf, "bias", "'a class is above -inf'")

    def _widened(self, dtype: torch.dtype) -> Self:
        return self._beside_temperature(dtype)

    def _effective_logits(self) -> Tensor:
        return self._source().whole()

    def _log_prob(self, value: Tensor) -> Tensor:
        return softmax_log_prob(self._source(), value)

    def _entropy(self) -> Tensor:
        return softmax_entropy(self._source())

    def _sample(self, shape: Size, generator: Generator | None) -> Tensor:
        return softmax_sample(self._source(), shape, generator)

    def _mode(self) -> Tensor:
        return softmax_mode(self._source())

    @property
    def _points_per_row(self) -> int:
        return self._num_events // _MORE_ROWS

    def _elementwise(self, method: str, *value: Any) -> Tensor:
        if method in ("mode", "deterministic_sample"):
            return super()._elementwise(method)
        points = [x if isinstance(x, (int, float, Tensor)) else operands(self, x)[1] for x in value]

        def of_built_rows(rows: LinearCategorical, *tensors: Tensor) -> Tensor:
            own = iter(tensors)
            return rows._built()._elementwise(method, *(next(own) if _has_rows(x) else x for x in points))

        rows = self._released(self._event_dims)._unvalidated()
        return in_row_chunks(of_built_rows, self._points_per_row, rows, *filter(_has_rows, points))

    def _to_torch(self) -> torch.distributions.Categorical:
        return torch.distributions.Categorical(logits=self.logits, validate_args=self._validate)


def _has_rows(value: Any) -> bool:
    return isinstance(value, Tensor) and value.ndim > 0


def _source_of(d: LinearCategorical | Categorical) -> LogitSource:
    if isinstance(d, LinearCategorical):
        return d._source()
    return StoredLogits(*(d._plain_logits() or (d._log_probs(), None, None)))


@register_kl(LinearCategorical, LinearCategorical)
@register_kl(LinearCategorical, Categorical)
@register_kl(Categorical, LinearCategorical)
def _tiled_kl(p: LinearCategorical | Categorical, q: LinearCategorical | Categorical) -> Tensor:
    check_same_classes(p, q)
    return softmax_divergence(_source_of(p), _source_of(q))
