"""The distribution `softmax(logits / temperature)` over the classes that a mask allows.

The mask and the temperature, which has one number for each row, may be None. Logits in half precision give
results in float32.
"""

import math

import torch
from torch import Tensor

from tensordist._kernels.class_tables import entropy_of_logits, log_softmax, table_divergence, table_log_prob
from tensordist._kernels.log_probabilities import weighted_log
from tensordist._kernels.native import native
from tensordist._kernels.precision import working_dtype


def _effective(logits: Tensor, mask: Tensor | None, temperature: Tensor | None) -> Tensor:
    logits = logits.to(working_dtype(logits.dtype))
    if temperature is not None:
        logits = weighted_log(temperature.reciprocal().unsqueeze(-1), logits)
    return logits if mask is None else torch.where(mask, logits, -math.inf)


@native
def categorical_log_prob(
    logits: Tensor, mask: Tensor | None, temperature: Tensor | None, index: Tensor
) -> Tensor:
    return table_log_prob(log_softmax(_effective(logits, mask, temperature)), index)


@native
def categorical_entropy(logits: Tensor, mask: Tensor | None, temperature: Tensor | None) -> Tensor:
    return entropy_of_logits(_effective(logits, mask, temperature))


@native
def categorical_divergence(
    p_logits: Tensor,
    p_mask: Tensor | None,
    p_temperature: Tensor | None,
    q_logits: Tensor,
    q_mask: Tensor | None,
    q_temperature: Tensor | None,
) -> Tensor:
    p, q = _effective(p_logits, p_mask, p_temperature), _effective(q_logits, q_mask, q_temperature)
    return table_divergence(log_softmax(p), log_softmax(q))
