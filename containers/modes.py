"""What torch's modes of execution let Python see of a tensor."""

import torch
from torch import Tensor
from torch.autograd import forward_ad
from torch.compiler import is_compiling

_RECORDERS = (torch._C._TorchDispatchModeKey.FAKE, torch._C._TorchDispatchModeKey.PROXY)


def is_recorded() -> bool:
    """Under the compiler, `jit.trace`, `make_fx` or fake tensors, whose graph may serve other values and sizes."""
    if is_compiling() or torch._C._is_tracing():
        return True
    return torch._C._len_torch_dispatch_stack() > 0 and any(map(torch._C._get_dispatch_mode, _RECORDERS))


def is_traced() -> bool:
    """Recorded, or under `torch.func`: no choice may rest on values or addresses."""
    return is_recorded() or torch._C._are_functorch_transforms_active()


def is_readable(tensor: Tensor) -> bool:
    """Whether Python can look at the values, as validation does."""
    if is_traced() or tensor.is_meta:
        return False
    return not (tensor.is_cuda and torch.cuda.is_current_stream_capturing())


def is_free_to_read(tensor: Tensor) -> bool:
    """Whether it can do so without waiting for a device, and so may skip work by what it sees."""
    return tensor.is_cpu and not is_traced()


def in_forward_mode() -> bool:
    """Whether tensors may carry tangents, which `requires_grad` does not show and `no_grad` does not stop."""
    return forward_ad._current_level >= 0


def needs_gradient(tensor: Tensor) -> bool:
    """Whether derivatives may flow through it, in either direction. A traced tensor does not say."""
    return (tensor.requires_grad and torch.is_grad_enabled()) or is_traced() or in_forward_mode()
