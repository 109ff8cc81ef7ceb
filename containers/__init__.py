"""Trees of tensors that share batch dimensions. This is what `tensordist` builds on; import from there."""

from containers import messages
from containers.aliases import watch
from containers.arithmetic import lerp_leaf
from containers.as_dataclass import ORIGIN, expose_as_dataclass, fill_replacement, knows_replace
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
from containers.container import TensorContainer
from containers.conversion import as_tensor, is_array, plain
from containers.files import load, save
from containers.functions import refusal as function_refusal
from containers.joining import cat, stack
from containers.modes import (
    in_forward_mode,
    is_free_to_read,
    is_readable,
    is_recorded,
    is_traced,
    needs_gradient,
)
from containers.new_names import HideableProperty, hideable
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
    "ORIGIN",
    "DeviceLike",
    "Fill",
    "HideableProperty",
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
    "cat",
    "check_alike",
    "check_fit",
    "check_names",
    "checks_enabled",
    "constructor_keyword",
    "describe",
    "expose_as_dataclass",
    "fill_replacement",
    "find_container",
    "function_refusal",
    "hideable",
    "in_forward_mode",
    "is_array",
    "is_free_to_read",
    "is_ours",
    "is_readable",
    "is_recorded",
    "is_traced",
    "knows_replace",
    "leaves_of",
    "lerp_leaf",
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
    "watch",
]
