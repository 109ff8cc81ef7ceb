"""What torch's modes of execution let Python see of a tensor."""

import torch
from torch import Tensor
from torch.autograd import forward_ad
from torch.compiler import is_compiling


def is_traced() -> bool:
    """Under the compiler, `torch.func` or `jit.trace`, where no choice may rest on values or addresses."""
    return is_compiling() or torch._C._are_functorch_transforms_active() or torch._C._is_tracing()


def is_readable(tensor: Tensor) -> bool:
    """Whether Python can look at the values, as validation does."""
    if is_traced() or tensor.is_meta:
        return False
    return not (tensor.is_cuda and torch.cuda.is_current_stream_capturing())


def in_forward_mode() -> bool:
    """Whether tensors may carry tangents, which `requires_grad` does not show and `no_grad` does not stop."""
    return forward_ad._current_level >= 0


def needs_gradient(tensor: Tensor) -> bool:
    """Whether derivatives may flow through it, in either direction. A traced tensor does not say."""
    return (tensor.requires_grad and torch.is_grad_enabled()) or is_traced() or in_forward_mode()
