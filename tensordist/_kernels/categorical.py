"""The distribution `softmax(logits / temperature)` over the classes that a mask allows.

The mask and the temperature, which has one number for each row, may be None. Logits in half precision give
results in float32, or in the dtype of the temperature. Each function is a C++ kernel where that can run, and
otherwise goes in tiles over a vocabulary.
"""

import torch
from torch import Generator, Size, Tensor

from tensordist._kernels.class_tables import (
    classes_at,
    entropy_of_logits,
    log_softmax,
    sample_classes,
    softmax,
    table_divergence,
    table_log_prob,
)
from tensordist._kernels.logit_sources import StoredLogits, effective_logits
from tensordist._kernels.native import may_run_natively, native
from tensordist._kernels.noise import uniform_noise
from tensordist._kernels.tiled_softmax import is_vocabulary
from tensordist._kernels.vocabulary import softmax_divergence, softmax_entropy, softmax_log_prob

_LONGEST_SHORT_ROW = 64  # As in native/kernel.h.


@native
def categorical_log_prob(
    logits: Tensor, mask: Tensor | None, temperature: Tensor | None, index: Tensor
) -> Tensor:
    if is_vocabulary(logits):
        return softmax_log_prob(StoredLogits(logits, mask, temperature), index)
    return table_log_prob(log_softmax(effective_logits(logits, mask, temperature)), index)


@native
def categorical_entropy(logits: Tensor, mask: Tensor | None, temperature: Tensor | None) -> Tensor:
    if is_vocabulary(logits):
        return softmax_entropy(StoredLogits(logits, mask, temperature))
    return entropy_of_logits(effective_logits(logits, mask, temperature))


@native
def categorical_divergence(
    p_logits: Tensor,
    p_mask: Tensor | None,
    p_temperature: Tensor | None,
    q_logits: Tensor,
    q_mask: Tensor | None,
    q_temperature: Tensor | None,
) -> Tensor:
    p, q = (p_logits, p_mask, p_temperature), (q_logits, q_mask, q_temperature)
    if is_vocabulary(p_logits) or is_vocabulary(q_logits):
        return softmax_divergence(StoredLogits(*p), StoredLogits(*q))
    return table_divergence(log_softmax(effective_logits(*p)), log_softmax(effective_logits(*q)))


@native
def categorical_quantile(
    logits: Tensor, mask: Tensor | None, temperature: Tensor | None, level: Tensor
) -> Tensor:
    """The index, as a float, at a float64 level in [0, 1)."""
    probs = softmax(effective_logits(logits, mask, temperature))
    return classes_at(probs, level.unsqueeze(-1)).squeeze(-1).to(probs.dtype)


def sample_logits(
    logits: Tensor, mask: Tensor | None, temperature: Tensor | None, shape: Size, generator: Generator | None
) -> Tensor:
    """As `sample_classes`, with the same noise. A policy draws one action for each short row at every step."""
    if (
        may_run_natively()
        and logits.is_cpu
        and len(shape) < logits.ndim
        and logits.shape[-1] <= _LONGEST_SHORT_ROW
    ):
        level = uniform_noise(logits, shape, generator, torch.float64)
        fixed = None if temperature is None else temperature.detach()
        return categorical_quantile(logits.detach(), mask, fixed, level).long()
    return sample_classes(softmax(effective_logits(logits, mask, temperature)), shape, generator)
