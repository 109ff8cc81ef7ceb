"""Distributions made of other distributions."""

from tensordist._wrappers import sample_spaces, transformed_kl  # noqa: F401 (they register themselves)
from tensordist._wrappers.censored import Censored
from tensordist._wrappers.discretized import Discretized
from tensordist._wrappers.empirical import Empirical
from tensordist._wrappers.folded import Folded
from tensordist._wrappers.hurdle import Hurdle
from tensordist._wrappers.independent import Independent
from tensordist._wrappers.joint import Joint
from tensordist._wrappers.js_divergence import js_divergence
from tensordist._wrappers.masked import Masked
from tensordist._wrappers.mixture import MixtureSameFamily
from tensordist._wrappers.one_of import OneOf
from tensordist._wrappers.transformed import TransformedDistribution
from tensordist._wrappers.truncated import Truncated
from tensordist._wrappers.unlike_mixture import Mixture
from tensordist._wrappers.zero_inflated import ZeroInflated

__all__ = [
    "Censored",
    "Discretized",
    "Empirical",
    "Folded",
    "Hurdle",
    "Independent",
    "Joint",
    "Masked",
    "Mixture",
    "MixtureSameFamily",
    "OneOf",
    "TransformedDistribution",
    "Truncated",
    "ZeroInflated",
    "js_divergence",
]
