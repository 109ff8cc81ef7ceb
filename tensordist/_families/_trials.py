"""The `probs` and `logits` of a trial that succeeds or fails, for every family that takes either."""

import math
from typing import Any

import torch
from torch import Size, Tensor
from torch.distributions import constraints
from torch.nn.functional import logsigmoid

from containers import needs_gradient
from tensordist._core import TensorDistribution, parameter
from tensordist._kernels.elementary import safe_log
from tensordist._kernels.log_probabilities import (
    log_complement,
    outcome_divergence,
    where_zero,
    with_infinite_slope,
)

# As in torch's binary cross-entropy, which stops its logarithms here.
_CERTAIN_LOGIT = 100.0


def probs_parameter(constraint: constraints.Constraint = constraints.unit_interval) -> Any:
    return parameter(constraint, default=None, form_of="logits")


class Trials(TensorDistribution):
    """A family declares `probs` and `logits` itself, where its constructor takes them.

    Each quantity comes from the form that was given, since a round trip through the other loses a tail.
    """

    @property
    def param_shape(self) -> Size:
        return self._full_shape

    def _derive(self, name: str) -> Any:
        if name == "probs":
            return self._success()
        return self._log_odds() if name == "logits" else super()._derive(name)

    def _given(self) -> tuple[Tensor, bool]:
        """The stored form, and whether it is the logits."""
        is_logit = "logits" in self._data
        return self._data["logits" if is_logit else "probs"], is_logit

    def _success(self) -> Tensor:
        given, is_logit = self._given()
        # The gradient of a plain sigmoid is 0 as soon as its value rounds to 1.
        return (logsigmoid(given).exp() if needs_gradient(given) else given.sigmoid()) if is_logit else given

    def _failure(self) -> Tensor:
        given, is_logit = self._given()
        if not is_logit:
            return 1 - given
        return logsigmoid(-given).exp() if needs_gradient(given) else (-given).sigmoid()

    def _log_success(self) -> Tensor:
        given, is_logit = self._given()
        return logsigmoid(given) if is_logit else safe_log(given)

    def _log_failure(self) -> Tensor:
        given, is_logit = self._given()
        return logsigmoid(-given) if is_logit else log_complement(given)

    def _log_odds(self) -> Tensor:
        given, is_logit = self._given()
        return given if is_logit else safe_log(given) - log_complement(given)

    def _finite_log_odds(self) -> Tensor:
        """For the families with a density, which a certain outcome would not have."""
        return self._log_odds().nan_to_num(math.nan, _CERTAIN_LOGIT, -_CERTAIN_LOGIT)

    def _trial_stddev(self) -> Tensor:
        """From the logs, since a square root has no finite gradient at a certain outcome."""
        return (0.5 * (self._log_success() + self._log_failure())).exp()

    def _with_infinite_slopes(self, log_probs: Tensor) -> Tensor:
        """For outcomes that a probability of 0 or 1 rules out."""
        given, is_logit = self._given()
        if is_logit or not needs_gradient(given):
            return log_probs
        return with_infinite_slope(log_probs, torch.minimum(given, 1 - given))

    def _with_slope_at_ends(self, divergence: Tensor) -> Tensor:
        """For a sum of `outcome_divergence` against this distribution."""
        given, is_logit = self._given()
        if is_logit or not needs_gradient(given):
            return divergence
        return divergence + where_zero(torch.minimum(given, 1 - given))

    def _flat(self, steps: Tensor) -> Tensor:
        """Give a step function of the parameters its gradient of zero, so that `backward` accepts it."""
        return torch.add(steps, self._given()[0].sign(), alpha=0)


def trial_divergence(p: Trials, q: Trials) -> Tensor:
    """The KL of one trial, which a count multiplies, and so needs in float64."""
    successes = outcome_divergence(p._log_success(), q._log_success())
    return q._with_slope_at_ends(successes + outcome_divergence(p._log_failure(), q._log_failure()))
