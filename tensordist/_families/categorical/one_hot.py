import math
from dataclasses import KW_ONLY
from typing import Any

import torch
from torch import Generator, Size, Tensor
from torch.distributions import constraints
from typing_extensions import Self

from tensordist._core import Parameter, register_kl, validate_args_of
from tensordist._families.categorical._base import (
    CategoricalBase,
    classes_kl,
    logits_parameter,
    mask_parameter,
    probs_parameter,
    unimix_parameter,
    weights_of,
)
from tensordist._kernels.categorical import categorical_log_prob
from tensordist._kernels.clamping import clamp
from tensordist._kernels.class_tables import complement, one_hot, pick, sample_classes

# A straight-through sample written by hand as `hard + probs - probs.detach()` is one-hot only to rounding.
_SLACK = 1e-6


class OneHotCategorical(CategoricalBase):
    """A `Categorical` whose sample k is written as the vector with a 1 at k and 0 elsewhere.

    >>> tensordist.OneHotCategorical(probs=torch.tensor([1.0, 0.0]), unimix=0.2).mean
    tensor([0.9000, 0.1000])
    """

    probs: Parameter = probs_parameter()
    logits: Parameter = logits_parameter()
    _: KW_ONLY
    mask: Parameter = mask_parameter(overridable=True)
    unimix: Parameter = unimix_parameter(overridable=True)
    _support = constraints.one_hot
    _log_prob_covers_outside = True

    def _family_event_shape(self) -> Size:
        return self._table.shape[-1:]

    def _sample(self, shape: Size, generator: Generator | None) -> Tensor:
        probs = self._probs()
        return one_hot(sample_classes(probs, shape, generator), probs)

    def _log_prob(self, value: Tensor) -> Tensor:
        self._check_length(value)
        value = value.detach()
        peak, index = value.max(-1)
        flaw = (peak - 1).abs() + (value.abs().sum(-1) - 1).abs()
        logits = self._plain_logits()
        log_probs = pick(self._log_probs(), index) if logits is None else categorical_log_prob(*logits, index)
        log_probs = self._with_infinite_slopes(log_probs, index)
        return torch.where(flaw < _SLACK, log_probs, clamp(flaw, max=-math.inf))

    def _enumerate_support(self) -> Tensor:
        return torch.eye(self._num_events, dtype=self.dtype, device=self._table.device)

    def _mean(self) -> Tensor:
        return self._probs()

    def _variance(self) -> Tensor:
        probs = self._probs()
        return probs * complement(probs)

    def _mode(self) -> Tensor:
        probs = self._probs()
        return one_hot(probs.argmax(-1), probs)

    @classmethod
    def _from_torch(cls, theirs: Any) -> Self:
        return cls(**weights_of(theirs), validate_args=validate_args_of(theirs))

    def _maximum_likelihood(self, data: Tensor, weights: Tensor, free: set[str]) -> dict[str, Tensor]:
        return {} if "unimix" in self._data and self.unimix.any() else {"probs": (weights * data).sum(0)}


class OneHotCategoricalStraightThrough(OneHotCategorical):
    """A `OneHotCategorical` whose `rsample` is exactly one-hot and has the gradient of `probs`.

    That gradient is biased: it is the estimator of Bengio, Léonard and Courville (2013).

    >>> logits = torch.zeros(2, requires_grad=True)
    >>> sample = tensordist.OneHotCategoricalStraightThrough(logits=logits).rsample()
    >>> torch.autograd.grad(sample[0], logits)[0]
    tensor([ 0.2500, -0.2500])
    """

    def _rsample(self, shape: Size, generator: Generator | None) -> Tensor:
        probs = self._probs()
        fixed = probs.detach()
        index = sample_classes(fixed, shape, generator).unsqueeze(-1)
        zeros = (probs - fixed).expand(*shape, -1)
        return zeros.scatter_add(-1, index, fixed.new_ones(()).expand(index.shape))


register_kl(OneHotCategorical, OneHotCategorical)(classes_kl)
