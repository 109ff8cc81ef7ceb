"""The base class of every distribution, and the declarations from which it derives the rest."""

from tensordist._core.declarations import Parameter, component, parameter, setting
from tensordist._core.distribution import TensorDistribution, draw

__all__ = ["Parameter", "TensorDistribution", "component", "draw", "parameter", "setting"]
