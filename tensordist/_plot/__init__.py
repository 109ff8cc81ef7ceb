"""`TensorDistribution.plot`. It is imported on first use, because it needs matplotlib."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import torch

try:
    from matplotlib.axes import Axes
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        "plot needs matplotlib; install it, or tensordist's plot extra", name=error.name
    ) from error

from tensordist._plot.curves import Curve, curves_of, legend_of
from tensordist._plot.drawing import Picture
from tensordist._plot.outline import outline_of
from tensordist.testing import to_scipy
from tensordist.testing._subject import answer

MOST_SAMPLES = 10_000_000
_BESIDE: dict[str, Any] = {"loc": "upper left", "bbox_to_anchor": (1, 1), "frameon": False}


def plot(
    d: Any,
    kind: str,
    ax: Axes | None,
    scipy: bool,
    samples: int,
    generator: torch.Generator | None,
    xlim: tuple[float, float] | None,
    label: str | Sequence[str] | None,
) -> Axes:
    if kind not in ("density", "cdf"):
        raise ValueError(f"plot: kind must be 'density' (which draws masses too) or 'cdf', got {kind!r}")
    if ax is not None and not isinstance(ax, Axes):
        raise TypeError(f"plot: ax must be one matplotlib Axes, got a {type(ax).__name__}")
    if isinstance(samples, bool) or not isinstance(samples, int) or not 0 <= samples <= MOST_SAMPLES:
        raise ValueError(f"plot: samples must be a count from 0 to {MOST_SAMPLES:,}, got {samples!r}")
    if generator is not None and generator.device.type != "cpu":
        raise ValueError(f"plot draws its samples on the CPU, got a generator on {generator.device}")
    if xlim is not None:
        if len(xlim) != 2 or not -math.inf < xlim[0] < xlim[1] < math.inf:
            raise ValueError(f"plot: xlim must be two finite numbers, the lower first, got {xlim!r}")
        xlim = float(xlim[0]), float(xlim[1])

    # All that can be refused comes before the first stroke, so that an error leaves the axes as they were.
    curves = curves_of(d)
    heading, labels = _legend(curves, label)
    twins = [to_scipy(curve.marginal) if scipy else None for curve in curves]
    outlines = [outline_of(curve) for curve in curves]
    if answer(curves[0].marginal, "cdf" if kind == "cdf" else "log_prob", outlines[0].span[0]) is None:
        raise NotImplementedError(
            f"this {type(d).__name__} has no exact {kind} to plot; draw a histogram of d.sample((n,))"
        )
    generator = torch.Generator().manual_seed(0) if generator is None else generator
    draws = [curve.draw(samples, generator) if samples else None for curve in curves]

    has_room_beside = ax is None and len(curves) > 1
    if ax is None:
        from matplotlib import pyplot

        ax = pyplot.subplots(figsize=(8 if has_room_beside else 6, 3.8), layout="constrained")[1]
    picture = Picture(ax, kind, outlines, xlim)
    if heading:
        ax.plot([], [], color="none", label=heading)
    for layers in zip(outlines, labels, twins, draws, strict=True):
        picture.add(*layers)
    picture.finish(scipy, samples)
    if ax.get_legend_handles_labels()[1]:
        ax.legend(fontsize="small", **_BESIDE if has_room_beside else {})
    return ax


def _legend(curves: list[Curve], label: str | Sequence[str] | None) -> tuple[str, list[str]]:
    """A heading, which may be empty, and a label for each curve."""
    heading, labels = legend_of(curves)
    if isinstance(label, str):
        heading = label
    elif label is not None:
        if len(label) != len(curves):
            raise ValueError(f"plot: expected a label for each of {len(curves)} curves, got {len(label)}")
        return "", list(label)
    return ("", [heading]) if len(curves) == 1 else (heading, labels)
