"""The base class of every distribution, and the declarations from which it derives the rest."""

from kl_registry import kl_divergence, register_kl
from tensordist._core.broadcast_matrices import once_per_matrix
from tensordist._core.components import component
from tensordist._core.constraints import Rankings, integer, ordered_vector, sphere
from tensordist._core.declarations import Parameter, TensorLike, parameter, setting
from tensordist._core.distribution import TensorDistribution
from tensordist._core.dtype_keyword import takes_dtype
from tensordist._core.evaluation import call_sampler, log_prob_outside, sum_last, summary
from tensordist._core.expectations import expectation
from tensordist._core.fused import fuse, fuse_sampler
from tensordist._core.routes import elementwise
from tensordist._core.shared import shared
from tensordist._core.support import IntervalWithAtoms, bounds, finite, interior_point, satisfies
from tensordist._core.torch_conversion import from_torch, validate_args_of

__all__ = [
    "IntervalWithAtoms",
    "Parameter",
    "Rankings",
    "TensorDistribution",
    "TensorLike",
    "bounds",
    "call_sampler",
    "component",
    "elementwise",
    "expectation",
    "finite",
    "from_torch",
    "fuse",
    "fuse_sampler",
    "integer",
    "interior_point",
    "kl_divergence",
    "log_prob_outside",
    "once_per_matrix",
    "ordered_vector",
    "parameter",
    "register_kl",
    "satisfies",
    "setting",
    "shared",
    "sphere",
    "sum_last",
    "summary",
    "takes_dtype",
    "validate_args_of",
]
