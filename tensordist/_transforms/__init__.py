"""Transforms whose tensors follow batch operations: our own, and torch's through one converter each."""

from tensordist._transforms import converters as converters  # It registers them.
from tensordist._transforms.conditional import ConditionalTransform
from tensordist._transforms.tensor_transform import TensorTransform

__all__ = ["ConditionalTransform", "TensorTransform"]
