"""Trees of tensors that share batch dimensions. Import these names from `tensordist`."""

from containers.container import TensorContainer
from containers.files import load, save
from containers.joining import cat, stack
from containers.non_tensor import NonTensorData
from containers.sequences import NestedBatch, TensorSet, pad, pad_sequence, stack_nt
from containers.storable import _restore
from containers.tensor_dataclass import TensorDataClass
from containers.tensor_dict import TensorDict

__all__ = [
    "NestedBatch",
    "NonTensorData",
    "TensorContainer",
    "TensorDataClass",
    "TensorDict",
    "TensorSet",
    "_restore",
    "cat",
    "load",
    "pad",
    "pad_sequence",
    "save",
    "stack",
    "stack_nt",
]
