"""Tables with many short rows, stored class by class so that a CPU vectorises their sums and softmaxes.

Only the strides change. Elementwise operations keep them, so one copy serves a whole formula.
"""

from torch import Tensor

from tensordist._kernels.class_tables import _has_many_short_rows


def class_major(table: Tensor) -> Tensor:
    return table.movedim(-1, 0).contiguous().movedim(0, -1) if _has_many_short_rows(table) else table


def class_major_noise(noise: Tensor) -> Tensor:
    """Contiguous noise in that layout. Its order does not matter, so it needs no copy."""
    return (
        noise.view(noise.shape[-1], *noise.shape[:-1]).movedim(0, -1)
        if _has_many_short_rows(noise)
        else noise
    )


def class_major_softmax(logits: Tensor) -> Tensor:
    if _has_many_short_rows(logits):
        return logits.movedim(-1, 0).softmax(0).movedim(0, -1)
    return logits.softmax(-1)


def class_major_log_softmax(logits: Tensor) -> Tensor:
    if _has_many_short_rows(logits):
        return logits.movedim(-1, 0).log_softmax(0).movedim(0, -1)
    return logits.log_softmax(-1)
