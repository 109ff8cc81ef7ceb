from dataclasses import KW_ONLY

import torch
from torch import Tensor
from torch.distributions import constraints

from tensordist._core import Parameter, parameter, register_kl, summary
from tensordist._families.categorical._base import classes_kl, mask_parameter, with_uniform
from tensordist._families.categorical._ordered import OrderedClasses
from tensordist._families.categorical.categorical import Categorical
from tensordist._kernels.elementary import safe_log


class EpsilonGreedy(OrderedClasses):
    """With probability `epsilon` any allowed action, and otherwise one of those with the highest value.

    Tied actions share the greedy mass equally. `mode` is the first greedy action, even at `epsilon=1`.

    >>> tensordist.EpsilonGreedy(torch.tensor([1.0, 3.0, 3.0, 0.0]), 0.2).probs
    tensor([0.0500, 0.4500, 0.4500, 0.0500])
    """

    values: Parameter = parameter(constraints.real_vector, 1)
    epsilon: Parameter = parameter(constraints.unit_interval, trained=False)
    _: KW_ONLY
    mask: Parameter = mask_parameter()

    @property
    def _table(self) -> Tensor:
        return self.values

    @property
    def probs(self) -> Tensor:
        return summary(self, "_probs")

    @property
    def logits(self) -> Tensor:
        return summary(self, "_log_probs")

    def _greedy(self) -> Tensor:
        values = self.values.detach()
        best = self._allowed(values).amax(-1, keepdim=True)
        return self._allowed((values == best).to(values.dtype), 0.0)

    def _probs(self) -> Tensor:
        greedy = self._greedy()
        return with_uniform(greedy / greedy.sum(-1, keepdim=True), self.epsilon, self._data.get("mask"))

    def _log_probs(self) -> Tensor:
        return safe_log(self._probs())

    def _mode(self) -> Tensor:
        return self._greedy().argmax(-1)

    def _to_torch(self) -> torch.distributions.Categorical:
        return torch.distributions.Categorical(logits=self.logits, validate_args=self._validate)


register_kl(EpsilonGreedy, EpsilonGreedy)(classes_kl)
register_kl(EpsilonGreedy, Categorical)(classes_kl)
register_kl(Categorical, EpsilonGreedy)(classes_kl)
