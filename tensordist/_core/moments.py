"""Skewness and kurtosis by quadrature, which must also tell when they do not exist."""

from __future__ import annotations

import math
from typing import Any

import torch
from torch import Tensor

from tensordist._core.expectations import by_rows, divergence, quadrature


def derived_shape(d: Any) -> tuple[Tensor, Tensor]:
    skewness, kurtosis = by_rows(d, _shape_of_rows)
    return skewness, kurtosis


def _shape_of_rows(d: Any) -> Tensor:
    nodes, weights = quadrature(d)
    heaviest = weights.detach().argmax(0, keepdim=True)
    offsets = nodes - nodes.detach().gather(0, heaviest)
    offsets = offsets - (weights * offsets).sum(0)
    # In units of the mean distance, a fourth power stays finite.
    unit = (weights * offsets.abs()).sum(0).detach()
    offsets = offsets / unit.masked_fill(unit == 0, 1)
    second = weights * offsets * offsets
    third = second * offsets
    fourth = third * offsets
    variance = second.sum(0)
    has_no_variance = (variance == 0) | (divergence(nodes, weights, second) != 0)
    variance = variance.masked_fill(has_no_variance, 1)
    skewness = third.sum(0) / variance**1.5 + divergence(nodes, weights, third)
    kurtosis = fourth.sum(0) / variance**2 - 3 + divergence(nodes, weights, fourth)
    return torch.stack([skewness, kurtosis]).masked_fill(has_no_variance, math.nan)
