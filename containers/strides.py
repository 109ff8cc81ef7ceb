"""Tensors that store one value for many rows."""

from torch import Tensor


def is_broadcast(tensor: Tensor) -> bool:
    strides = tensor.stride()
    return 0 in strides and any(step == 0 and n > 1 for step, n in zip(strides, tensor.shape, strict=True))


def unbroadcast(tensor: Tensor, event_rank: int = 0) -> Tensor:
    """The tensor with each broadcast dimension, except the last `event_rank`, cut to size 1.

    It expands to the same values, but all of a gradient would land on the rows that are left.
    """
    strides = tensor.stride()
    if 0 in strides:
        for axis in range(len(strides) - event_rank):
            if strides[axis] == 0 and tensor.shape[axis] > 1:
                tensor = tensor.narrow(axis, 0, 1)
    return tensor
