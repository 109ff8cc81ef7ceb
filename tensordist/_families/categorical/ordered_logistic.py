import math
from typing import Any

import torch
from torch import Size, Tensor
from torch.distributions import constraints
from torch.nn.functional import logsigmoid

from tensordist._core import (
    Parameter,
    finite,
    log_prob_outside,
    ordered_vector,
    parameter,
    register_kl,
    summary,
)
from tensordist._families.categorical._base import classes_kl
from tensordist._families.categorical._ordered import OrderedClasses
from tensordist._families.categorical.categorical import Categorical
from tensordist._kernels.clamping import clamp
from tensordist._kernels.class_tables import pick
from tensordist._kernels.log_probabilities import outcome_entropy


class OrderedLogistic(OrderedClasses):
    """How many of the rising `cutpoints` lie below `predictor` plus logistic noise: ordinal regression.

    The cdf at class k is `sigmoid(cutpoints[k] - predictor)`. A class keeps its digits where the difference of
    two such sigmoids has none.

    >>> tensordist.OrderedLogistic(-20.0, torch.tensor([0.0, 1.0])).log_prob(torch.arange(3))
    tensor([-2.0612e-09, -2.0459e+01, -2.1000e+01])
    """

    predictor: Parameter = parameter(constraints.real, requires=finite)
    cutpoints: Parameter = parameter(ordered_vector, 1)

    @property
    def _table(self) -> Tensor:
        return self.cutpoints

    @property
    def _num_events(self) -> int:
        return self.cutpoints.shape[-1] + 1

    @property
    def param_shape(self) -> Size:
        return Size((*self._full_shape, self._num_events))

    @property
    def probs(self) -> Tensor:
        return summary(self, "_probs")

    @property
    def logits(self) -> Tensor:
        return summary(self, "_log_probs")

    def _edges(self) -> Tensor:
        end = torch.full_like(self.predictor, math.inf).unsqueeze(-1)
        return torch.cat((-end, self.cutpoints, end), -1)

    def _log_prob(self, value: Tensor) -> Tensor:
        edges, index = self._edges(), clamp(value.nan_to_num(0.0), 0, self._num_events - 1).long()
        log_probs = _log_mass(pick(edges, index), pick(edges, index + 1), self.predictor)
        return torch.where(index == value, log_probs, log_prob_outside(value.to(edges.dtype)))

    def _log_probs(self) -> Tensor:
        edges = self._edges()
        return _log_mass(edges[..., :-1], edges[..., 1:], self.predictor.unsqueeze(-1))

    def _probs(self) -> Tensor:
        return self._log_probs().exp()

    def _entropy(self) -> Tensor:
        return outcome_entropy(self._log_probs()).sum(-1)

    def _to_torch(self) -> torch.distributions.Categorical:
        return torch.distributions.Categorical(logits=self.logits, validate_args=self._validate)

    @classmethod
    def _initial_parameters(cls, data: Tensor, fixed: dict[str, Any]) -> dict[str, Any]:
        return {"cutpoints": torch.arange(max(int(data.max()), 1), device=data.device)}


def _log_mass(low: Tensor, high: Tensor, predictor: Tensor) -> Tensor:
    """`log(sigmoid(high - predictor) - sigmoid(low - predictor))`, as a product."""
    return logsigmoid(high - predictor) + logsigmoid(predictor - low) + (-torch.expm1(low - high)).log()


register_kl(OrderedLogistic, OrderedLogistic)(classes_kl)
register_kl(OrderedLogistic, Categorical)(classes_kl)
register_kl(Categorical, OrderedLogistic)(classes_kl)
