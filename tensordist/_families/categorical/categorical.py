from typing import Any

import torch
from torch import Tensor

from tensordist._core import Parameter, register_kl
from tensordist._families.categorical._base import (
    classes_kl,
    logits_parameter,
    mask_parameter,
    probs_parameter,
    unimix_parameter,
)
from tensordist._families.categorical._ordered import OrderedClasses


class Categorical(OrderedClasses):
    """The index k with probability `(1 - unimix) * p[k] + unimix / n` if `mask[k]`, and otherwise 0.

    p is `probs`, or `softmax(logits)`, normalised over the n allowed classes. The attributes `probs` and
    `logits` give these final probabilities and their logs. Only `mask` keeps a class from its share of `unimix`.

    >>> d = tensordist.Categorical(logits=torch.zeros(3), mask=torch.tensor([True, False, True]))
    >>> d.log_prob(torch.arange(3))
    tensor([-0.6931,    -inf, -0.6931])
    """

    probs: Parameter = probs_parameter()
    logits: Parameter = logits_parameter()
    mask: Parameter = mask_parameter(overridable=True)
    unimix: Parameter = unimix_parameter(overridable=True)

    @classmethod
    def _initial_parameters(cls, data: Tensor, fixed: dict[str, Any]) -> dict[str, Any]:
        classes = fixed["mask"].shape[-1] if "mask" in fixed else max(int(data.max()), 0) + 1
        return {"logits": data.new_zeros(classes)}

    def _maximum_likelihood(self, data: Tensor, weights: Tensor, free: set[str]) -> dict[str, Tensor]:
        if "unimix" in self._data and self.unimix.any():
            return {}
        index = data.clamp(0, self._num_events - 1).long().movedim(0, -1)
        return {"probs": torch.zeros_like(self._table).scatter_add(-1, index, weights.movedim(0, -1))}


register_kl(Categorical, Categorical)(classes_kl)
