"""What the families over classes share: weights as probs or logits, masks and uniform mixing."""

import math
from typing import Any

import torch
from torch import Size, Tensor
from torch.distributions import constraints

from containers import MismatchError, needs_gradient
from tensordist._core import TensorDistribution, parameter, summary
from tensordist._kernels.categorical import categorical_divergence, categorical_entropy
from tensordist._kernels.checks import surely_are_logits, surely_are_weights
from tensordist._kernels.clamping import clamp
from tensordist._kernels.class_tables import (
    log_softmax,
    softmax,
    table_divergence,
    table_entropy,
    table_log_prob,
)
from tensordist._kernels.elementary import safe_log, safe_sqrt
from tensordist._kernels.leading_classes import are_plainly_logits, largest_allowed
from tensordist._kernels.log_probabilities import where_zero, with_infinite_slope
from tensordist._kernels.logit_sources import effective_logits

_WEIGHTS = constraints.independent(constraints.nonnegative, 1)


def probs_parameter(kw_only: bool = False) -> Any:
    return parameter(
        constraints.simplex,
        1,
        default=None,
        kw_only=kw_only,
        form_of="logits",
        accepts=_WEIGHTS,
        computed=True,
    )


def logits_parameter() -> Any:
    """`CategoricalBase` validates it."""
    return parameter(constraints.real_vector, 1, default=None, accepts=constraints.dependent, computed=True)


def mask_parameter(overridable: bool = False) -> Any:
    allowed = constraints.independent(constraints.boolean, 1)
    return parameter(
        allowed,
        1,
        default=True,
        kw_only=True,
        accepts=constraints.dependent,
        floating=False,
        overridable=overridable,
    )


def unimix_parameter(overridable: bool = False) -> Any:
    return parameter(
        constraints.unit_interval, default=0.0, kw_only=True, trained=False, overridable=overridable
    )


def weights_of(theirs: Any) -> dict[str, Any]:
    """The `probs` or `logits` argument of one of torch's classes that wrap a Categorical."""
    inner = vars(theirs._categorical)
    given = next(name for name in inner if name in ("probs", "logits"))
    return {given: inner[given]}


def with_uniform(probs: Tensor, share: Tensor, mask: Tensor | None) -> Tensor:
    """`probs` with `share` of each row's mass spread evenly over the allowed classes."""
    share = share.unsqueeze(-1)
    if mask is None:
        return torch.addcmul(share / probs.shape[-1], probs, 1 - share)
    allowed = mask.to(probs.dtype)
    return torch.addcmul(allowed * (share / allowed.sum(-1, keepdim=True)), probs, 1 - share)


class CategoricalBase(TensorDistribution):
    """A family whose first vector parameter has one entry per class. It is stored as it was given."""

    @property
    def _table(self) -> Tensor:
        table: Tensor = self._data["logits" if "logits" in self._data else "probs"]
        return table

    @property
    def param_shape(self) -> Size:
        return self._table.shape

    @property
    def _num_events(self) -> int:
        return self._table.shape[-1]

    def _allowed(self, table: Tensor, otherwise: float = -math.inf) -> Tensor:
        mask = self._data.get("mask")
        return table if mask is None else torch.where(mask, table, otherwise)

    def _effective_logits(self) -> Tensor | None:
        """Masked, and over the temperature. None if the weights are probabilities that only need normalising."""
        data = self._data
        if "logits" not in data and "softmax_temperature" not in data:
            return None
        logits = data["logits"] if "logits" in data else safe_log(data["probs"])
        return effective_logits(logits, data.get("mask"), data.get("softmax_temperature"))

    def _probs(self) -> Tensor:
        data, logits = self._data, self._effective_logits()
        if logits is not None:
            probs = softmax(logits)
        else:
            weights = self._allowed(data["probs"], 0.0)
            probs = weights / weights.sum(-1, keepdim=True)
        return with_uniform(probs, data["unimix"], data.get("mask")) if "unimix" in data else probs

    def _log_probs(self) -> Tensor:
        data, logits = self._data, self._effective_logits()
        if logits is None:
            return safe_log(self._probs())
        log_probs = log_softmax(logits)
        if "unimix" not in data:
            return log_probs
        # A mixed probability is this small only where nothing was mixed in, and there the logits know better.
        mixed, least = self._probs(), torch.finfo(log_probs.dtype).tiny ** 0.75
        return torch.where(mixed > least, clamp(mixed, min=least).log(), log_probs)

    def _with_infinite_slopes(self, log_probs: Tensor, index: Tensor) -> Tensor:
        """For the log-probabilities of the classes at `index`, if a weight in `probs` is 0."""
        if "probs" not in self._data or not needs_gradient(self._table):
            return log_probs
        weights = table_log_prob(self._allowed(self._table), index)
        return with_infinite_slope(log_probs, weights)

    def _plain_logits(self) -> tuple[Tensor, Tensor | None, Tensor | None] | None:
        """The logits, mask and temperature, if the probabilities depend on nothing else."""
        data = self._data
        if "logits" not in data or "unimix" in data:
            return None
        return data["logits"], data.get("mask"), data.get("softmax_temperature")

    def _entropy(self) -> Tensor:
        """That of one choice among the classes, however it is written."""
        logits = self._plain_logits()
        return table_entropy(self._probs()) if logits is None else categorical_entropy(*logits)

    def _variance(self) -> Tensor:
        raise self._lacks("variance", "the variance of samples")

    def _stddev(self) -> Tensor:
        return safe_sqrt(self._variance())

    def _derive(self, name: str) -> Any:
        if name in ("probs", "logits"):
            return summary(self, "_probs" if name == "probs" else "_log_probs")
        return super()._derive(name)

    def _stored_form(self, name: str) -> Any:
        if name == "logits":
            return safe_log(self._data["probs"])
        if name == "probs":
            return self._allowed(self._data["logits"]).softmax(-1)
        return super()._stored_form(name)

    def _check_shapes(self) -> None:
        if self._table.shape[-1] == 0:
            raise MismatchError(
                f"{type(self).__name__} needs at least one class, got {tuple(self.param_shape)}"
            )
        mask = self._data.get("mask")
        if mask is not None and mask.dtype is not torch.bool:
            raise TypeError(
                f"{type(self).__name__}: mask must be bool, with True = allowed, got {mask.dtype}"
            )

    def _check_length(self, value: Tensor) -> None:
        """Refuse a vector of another length, which might broadcast and be evaluated even with validation off."""
        if value.shape[-1:] != self._family_event_shape():
            raise ValueError(
                f"{type(self).__name__}: expected a value that ends with the event shape "
                f"{tuple(self.event_shape)}, got shape {tuple(value.shape)}"
            )

    def _check_values(self) -> None:
        data = self._data
        if "logits" in data:
            logits, mask = data["logits"], data.get("mask")
            is_sound = surely_are_logits(logits, mask) or are_plainly_logits(logits, mask)
        else:
            is_sound = "probs" in data and "mask" not in data and surely_are_weights(data["probs"])
        if not is_sound or len(data) > 1:
            super()._check_values()
        if is_sound:
            return
        mask = data.get("mask")
        if "logits" in data:
            # The largest is NaN if any is, so no table of flags is needed.
            largest = largest_allowed(data["logits"], None)
            self._require(largest == largest, "logits", constraints.real_vector)
            holds = (largest if mask is None else largest_allowed(data["logits"], mask)).isfinite()
            if holds.all():
                return
        if mask is not None:
            self._require(mask.any(-1), "mask", "'at least one class is allowed'")
        if "probs" in data:
            largest = self._allowed(data["probs"].detach(), 0.0).amax(-1)
            holds = (largest > 0) & (largest < math.inf)
            self._require(holds, "probs", "'an allowed class is above 0, and none is inf'")
        elif "logits" in data:
            self._require(holds, "logits", "'an allowed class is above -inf, and none is inf'")


def check_same_classes(p: CategoricalBase, q: CategoricalBase) -> None:
    if p._num_events != q._num_events:
        raise ValueError(
            f"a KL needs equal numbers of classes, got {p._num_events} for {type(p).__name__} "
            f"and {q._num_events} for {type(q).__name__}"
        )


def classes_kl(p: CategoricalBase, q: CategoricalBase) -> Tensor:
    check_same_classes(p, q)
    if (p_logits := p._plain_logits()) is not None and (q_logits := q._plain_logits()) is not None:
        return categorical_divergence(*p_logits, *q_logits)
    divergence = table_divergence(p._log_probs(), q._log_probs())
    if q._plain_logits() is not None or not needs_gradient(divergence):
        return divergence
    return divergence + where_zero(q._probs()).sum(-1)
