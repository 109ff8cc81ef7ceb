"""Trees of tensors that share batch dimensions. This is what `tensordist` builds on; import from there."""

from containers import messages
from containers.checks import (
    DeviceLike,
    MismatchError,
    Path,
    as_device,
    as_shape,
    check_fit,
    checks_enabled,
    describe,
)
from containers.container import TensorContainer, expose_to_ddp
from containers.conversion import as_tensor, cast_checked, is_array, plain
from containers.files import load, save
from containers.joining import cat, stack
from containers.modes import (
    in_forward_mode,
    is_free_to_read,
    is_readable,
    is_recorded,
    is_traced,
    needs_gradient,
)
from containers.node import NO_STATIC, Node, TensorFn, check_alike
from containers.non_tensor import NonTensorData, unpack
from containers.sequences import NestedBatch, TensorSet, pad, pad_sequence, stack_nt
from containers.sequences.fill import Fill, padding_row
from containers.sequences.packed import Packed, refuse
from containers.storable import _restore, check_names
from containers.strides import unbroadcast
from containers.tensor_dataclass import TensorDataClass, constructor_keyword
from containers.tensor_dict import TensorDict, leaves_of
from containers.type_names import find_container, is_ours, public_name
from containers.views import as_view_of, unlink

__all__ = [
    "NO_STATIC",
    "DeviceLike",
    "Fill",
    "MismatchError",
    "NestedBatch",
    "Node",
    "NonTensorData",
    "Packed",
    "Path",
    "TensorContainer",
    "TensorDataClass",
    "TensorDict",
    "TensorFn",
    "TensorSet",
    "_restore",
    "as_device",
    "as_shape",
    "as_tensor",
    "as_view_of",
    "cast_checked",
    "cat",
    "check_alike",
    "check_fit",
    "check_names",
    "checks_enabled",
    "constructor_keyword",
    "describe",
    "expose_to_ddp",
    "find_container",
    "in_forward_mode",
    "is_array",
    "is_free_to_read",
    "is_ours",
    "is_readable",
    "is_recorded",
    "is_traced",
    "leaves_of",
    "load",
    "messages",
    "needs_gradient",
    "pad",
    "pad_sequence",
    "padding_row",
    "plain",
    "public_name",
    "refuse",
    "save",
    "stack",
    "stack_nt",
    "unbroadcast",
    "unlink",
    "unpack",
]
