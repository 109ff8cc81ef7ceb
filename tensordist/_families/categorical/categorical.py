from collections.abc import Sequence
from typing import Any

import torch
from torch import Generator, Tensor
from torch.compiler import is_compiling
from torch.distributions import Distribution

from kl_registry import register_kl
from tensordist._core.support import HALF
from tensordist._families.categorical.class_index import ClassIndex
from tensordist._families.categorical.classes import WeightedChoice, classes_kl
from tensordist._kernels.class_tables import class_weights, draw_each_row, entropy_of_logits, log_softmax

_NO_CLASS = -(2**62) - 1  # nll_loss must be given an index to skip. No float rounds to this one.


class Categorical(WeightedChoice, ClassIndex):
    """The index k with probability `(1 - unimix) * p[k] + unimix / n` if `mask[k]`, and otherwise 0.

    p is `probs`, or `softmax(logits)`, normalised over the n allowed classes. The attributes `probs` and
    `logits` give these final probabilities and their logs. Only `mask` keeps a class from its share of `unimix`.

    >>> d = tensordist.Categorical(logits=torch.zeros(3), mask=torch.tensor([True, False, True]))
    >>> d.log_prob(torch.arange(3))
    tensor([-0.6931,    -inf, -0.6931])
    """

    # On a small head, the layers of the general methods cost as much as the arithmetic, so bare logits skip them.

    def _bare_logits(self) -> Tensor | None:
        data = self._data
        if len(data) != 1 or self._event_dims or type(self) is not Categorical:
            return None
        logits = data.get("logits")
        return None if logits is None or logits.dtype in HALF else logits

    def sample(self, sample_shape: Sequence[int] = (), generator: Generator | None = None) -> Tensor:
        logits = self._bare_logits()
        if logits is None or len(sample_shape):
            return super().sample(sample_shape, generator)
        return draw_each_row(class_weights(logits.detach() if logits.requires_grad else logits), generator)

    def log_prob(self, value: Any) -> Tensor:
        logits = self._bare_logits()
        if (
            logits is not None
            and not is_compiling()
            and not (Distribution._validate_args if self._validate is None else self._validate)
            and type(value) is Tensor
            and value.dtype is torch.long
            and logits.is_cpu
            and logits.ndim == 2
            and value.shape == self._shape
        ):
            try:  # On a CPU this lookup checks the range itself.
                return torch._C._nn.nll_loss(log_softmax(logits), value, None, 0, _NO_CLASS).neg_()  # type: ignore[attr-defined, no-any-return]
            except (IndexError, RuntimeError):
                pass
        return super().log_prob(value)

    def entropy(self) -> Tensor:
        logits = self._bare_logits()
        return self._total_entropy() if logits is None else entropy_of_logits(logits)


register_kl(Categorical, Categorical)(classes_kl)
