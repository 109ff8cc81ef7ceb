"""Items of unequal sizes: padded to one size, or packed as they are."""

from containers.sequences.nested_batch import NestedBatch, stack_nt
from containers.sequences.padding import pad, pad_sequence
from containers.sequences.tensor_set import TensorSet

__all__ = ["NestedBatch", "TensorSet", "pad", "pad_sequence", "stack_nt"]
