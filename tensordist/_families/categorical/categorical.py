from __future__ import annotations

from dataclasses import KW_ONLY
from typing import Any

import torch
from torch import Generator, Size, Tensor
from typing_extensions import Self

from tensordist._core import Parameter, register_kl
from tensordist._families.categorical._base import (
    classes_kl,
    logits_parameter,
    mask_parameter,
    probs_parameter,
    unimix_parameter,
)
from tensordist._families.categorical._softmax import Tempered, temperature_parameter
from tensordist._kernels.clamping import clamp
from tensordist._kernels.leading_classes import top_k_mask, top_p_mask
from tensordist._kernels.logit_sources import StoredLogits
from tensordist._kernels.tiled_softmax import is_vocabulary
from tensordist._kernels.vocabulary import softmax_mode, softmax_sample


class Categorical(Tempered):
    """The index k with probability `(1 - unimix) * p[k] + unimix / n` if `mask[k]`, and otherwise 0.

    p is `probs`, or `softmax(logits)`, normalised over the n allowed classes. The attributes `probs` and
    `logits` give these final probabilities and their logs. Only `mask` keeps a class from its share of `unimix`.
    `softmax_temperature` divides the logits, and is what `with_temperature` sets.

    >>> d = tensordist.Categorical(logits=torch.zeros(3), mask=torch.tensor([True, False, True]))
    >>> d.log_prob(torch.arange(3))
    tensor([-0.6931,    -inf, -0.6931])
    """

    probs: Parameter = probs_parameter()
    logits: Parameter = logits_parameter()
    _: KW_ONLY
    mask: Parameter = mask_parameter(overridable=True)
    unimix: Parameter = unimix_parameter(overridable=True)
    softmax_temperature: Parameter = temperature_parameter()

    def with_temperature(self, t: Tensor | float) -> Categorical:
        """The probabilities to the power `1 / t`, normalised. The logits are shared, and not copied.

        >>> tensordist.Categorical(torch.tensor([0.25, 0.75])).with_temperature(0.5).probs
        tensor([0.1000, 0.9000])
        """
        return self._of_plain_logits()._heated(t)

    def top_k(self, k: Tensor | int) -> Categorical:
        """Only the `k` most probable classes. Of equal ones, those with the lowest indices stay.

        >>> tensordist.Categorical(torch.tensor([0.2, 0.2, 0.6])).top_k(2).probs
        tensor([0.2500, 0.0000, 0.7500])
        """
        rows, counts = self._of_plain_logits()._by_row(
            "k", k, "'a whole number, at least 1'", lambda k: (k >= 1) & (k % 1 == 0)
        )
        most = k if isinstance(k, int) else clamp(counts, max=self._num_events).long()
        return rows._masked_by(top_k_mask(rows._table, rows._data.get("mask"), most))

    def top_p(self, p: Tensor | float) -> Categorical:
        """Only the fewest most probable classes whose probabilities add up to `p`, and at least one.

        >>> tensordist.Categorical(torch.tensor([0.2, 0.2, 0.6])).top_p(0.8).probs
        tensor([0.2500, 0.0000, 0.7500])
        """
        rows, mass = self._of_plain_logits()._by_row("p", p, "0 <= p <= 1", lambda p: (p >= 0) & (p <= 1))
        mask, temperature = map(rows._data.get, ("mask", "softmax_temperature"))
        return rows._masked_by(top_p_mask(rows._table, mask, temperature, mass))

    def _of_plain_logits(self) -> Categorical:
        """An equal one that has no `probs` and no `unimix`."""
        if self._plain_logits() is not None:
            return self
        kept = {name: leaf for name, leaf in self._data.items() if name not in Categorical._declared}
        mask = {"mask": self._data["mask"]} if "mask" in self._data else {}
        return self._new({"logits": self.logits, **mask, **kept}, self._shape)

    def _masked_by(self, mask: Tensor) -> Categorical:
        new = self._new(dict(self._data), self._shape)
        new._store_leaf("mask", mask)
        return new

    def _vocabulary(self) -> StoredLogits | None:
        plain = self._plain_logits()
        return StoredLogits(*plain) if plain is not None and is_vocabulary(plain[0]) else None

    def _widened(self, dtype: torch.dtype) -> Self:
        # A subclass's own parameters and formulas are promised float32.
        kind = type(self)
        is_plain = kind._declared is Categorical._declared and all(
            getattr(kind, name) is getattr(Categorical, name) for name in ("_log_prob", "_entropy", "_sample")
        )
        return self._beside_temperature(dtype) if self._vocabulary() and is_plain else super()._widened(dtype)

    def _sample(self, shape: Size, generator: Generator | None) -> Tensor:
        source = self._vocabulary()
        return (
            super()._sample(shape, generator) if source is None else softmax_sample(source, shape, generator)
        )

    def _mode(self) -> Tensor:
        source = self._vocabulary()
        return super()._mode() if source is None else softmax_mode(source)

    @classmethod
    def _initial_parameters(cls, data: Tensor, fixed: dict[str, Any]) -> dict[str, Any]:
        classes = fixed["mask"].shape[-1] if "mask" in fixed else max(int(data.max()), 0) + 1
        return {"logits": data.new_zeros(classes)}

    def _maximum_likelihood(self, data: Tensor, weights: Tensor, free: set[str]) -> dict[str, Tensor]:
        if "softmax_temperature" in self._data or ("unimix" in self._data and self.unimix.any()):
            return {}
        index = clamp(data, 0, self._num_events - 1).long().movedim(0, -1)
        return {"probs": torch.zeros_like(self._table).scatter_add(-1, index, weights.movedim(0, -1))}


register_kl(Categorical, Categorical)(classes_kl)
