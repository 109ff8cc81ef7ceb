"""Outlines as lines, bars and stems on one pair of axes."""

from __future__ import annotations

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from tensordist import VonMises
from tensordist._plot.curves import Array
from tensordist._plot.outline import Outline, beside, evaluate, is_among

_GRID = 600
_BINS = 50
_MOST_BARS = 64
_MOST_MARKERS = 130
_LEAST_POSITIVE = 1e-100


class Picture:
    """It tells the axes what to keep in view and sets no limit, so that later plots on them fit too."""

    def __init__(
        self, ax: Axes, kind: str, outlines: list[Outline], xlim: tuple[float, float] | None
    ) -> None:
        self.ax, self.kind, self.outlines, self.xlim = ax, kind, outlines, xlim
        self.ink = ax.xaxis.label.get_color()
        self.added = 0
        is_blank = xlim is None and not ax.has_data() and ax.get_xscale() == "linear"
        if is_blank and any(outline.spans_decades for outline in outlines):
            self._use_log_scales()
        self.scale = ax.xaxis.get_transform()
        spans = np.array([self._span(outline) for outline in outlines])
        self.low, self.high = xlim or self._padded(spans.min(), spans.max())
        self.on_integers = all(outline.on_integers for outline in outlines)
        self.has_bars = self.on_integers and (np.ptp(xlim or spans) + 1) * len(outlines) <= _MOST_BARS

    def _use_log_scales(self) -> None:
        marks = np.concatenate([o.quantiles[2:-2] if o.has_density else o.atoms for o in self.outlines])
        has_density = any(outline.has_density for outline in self.outlines)
        if marks.min() > 0 or (marks.min() == 0 and not any(len(o.atoms) for o in self.outlines)):
            self.ax.set_xscale("log")
        else:
            least, most = np.log10(np.quantile(np.abs(marks[marks != 0]), [0.02, 1]))
            least = min(np.ceil(least), np.floor(most))
            self.ax.set_xscale("symlog", linthresh=10**least, linscale=max(1, (most - least) / 3))
            self.ax.xaxis.get_major_locator().set_params(numticks=7)  # type: ignore[call-arg]
        if self.kind == "density" and has_density:
            self.ax.set_yscale("log")

    def _span(self, outline: Outline) -> Array:
        span = np.array(outline.span)
        if outline.has_density and self.ax.get_xscale() != "linear":
            span = outline.quantiles[[2, -3]]  # There is room for the tails.
        return span.clip(_LEAST_POSITIVE) if self.ax.get_xscale() == "log" else span

    def _spaced(self, low: float, high: float, count: int, margin: float = 0.0) -> Array:
        """Points that are evenly spaced on the screen."""
        first, last = self.scale.transform(np.array([low, high], dtype=float))
        extra = margin * (last - first)
        return self.scale.inverted().transform(np.linspace(first - extra, last + extra, count))

    def _padded(self, low: float, high: float) -> tuple[float, float]:
        if self.ax.get_xscale() != "log" and all(outline.on_integers for outline in self.outlines):
            room = max(0.6, 0.03 * (high - low), 1e-12 * abs(high))
            return low - room, high + room
        if high - low <= 1e-13 * abs(high):
            room = abs(high) / 2 or 1.0
            return low - room, high + room
        low, high = self._spaced(low, high, 2, margin=0.04)
        return low, high

    def _line(self, x: Array, y: Array, **style: Any) -> None:
        """A line that the limits ignore, since a density may have no upper bound."""
        self.ax.plot([], [], **style)[0].set_data(x, y)

    def _keep_in_view(self, *heights: float) -> None:
        self.ax.update_datalim([(x, y) for x in (self.low, self.high) for y in heights])

    def add(self, outline: Outline, label: str, twin: Any, draws: Array | None) -> None:
        (probe,) = self.ax.plot([], [])  # Lines and bars have separate colour cycles; keep to that of lines.
        style = {"color": probe.get_color(), "label": label}
        probe.remove()
        with np.errstate(all="ignore"):
            if self.kind == "cdf":
                self._cdf(outline, style, twin, draws)
            elif outline.has_density:
                self._density(outline, style, twin, draws)
                self._masses(outline, {"color": style["color"]}, None, draws)
            else:
                self._masses(outline, style, twin, draws)
        self.added += 1

    def _grid(self, outline: Outline) -> Array:
        """Even across the picture, fine where this distribution has its mass, and on both sides of each jump."""
        jumps = np.concatenate([outline.ends, outline.within(self.low, self.high)[0]])
        parts = [self._spaced(self.low, self.high, _GRID), beside(jumps, -4), beside(jumps, 4)]
        if outline.has_density:
            low, high = self._span(outline)
            parts += [outline.quantiles, self._spaced(low, high, _GRID // 2, margin=0.3)]
        x = np.unique(np.concatenate(parts))
        x = x[(x >= self.low) & (x <= self.high)]
        if self.xlim is not None:
            return x
        # It runs on out of view, or it would stop short when another plot widens the axes.
        far = self._spaced(self.low, self.high, _GRID, margin=8)
        return np.union1d(x, far[((far < self.low) | (far > self.high)) & (np.abs(far) < 1e150)])

    def _cdf(self, outline: Outline, style: dict[str, Any], twin: Any, draws: Array | None) -> None:
        x = self._grid(outline)
        if draws is not None:
            shares = np.searchsorted(np.sort(draws), x, side="right") / len(draws)
            self._line(x, shares, color=style["color"], alpha=0.3, linewidth=5, drawstyle="steps-post")
        # An angle's cdf goes on rising with each turn.
        self._line(x, evaluate(outline.marginal, "cdf", x).clip(0, 1), **style)
        if twin is not None:
            self._line(x, twin.cdf(x).clip(0, 1), **self._twin_style(as_line=True))
        self._keep_in_view(0, 1)

    def _density(self, outline: Outline, style: dict[str, Any], twin: Any, draws: Array | None) -> None:
        x = self._grid(outline)
        x = x[~np.isin(x, np.concatenate([outline.atoms, outline.ends]))]  # At an atom it is a mass.
        if isinstance(outline.marginal, VonMises) and self.xlim is None:  # More turns would repeat the peak.
            x = x[np.abs(x - float(outline.marginal.loc)) <= np.pi]
        y = np.exp(evaluate(outline.marginal, "log_prob", x))
        low, high = self._span(outline).clip(self.low, self.high)
        if draws is not None and low < high:
            edges = np.unique(self._spaced(low, high, _BINS + 1))
            self._histogram(draws[~is_among(draws, outline.atoms)], len(draws), edges, style["color"])
        heights = self._heights(outline, x, y)
        # The renderer drops a segment that ends too far off the screen.
        ceiling = 1e4 * max(heights) if max(heights) > 0 else np.inf
        self._line(x, y.clip(max=ceiling), **style)
        if twin is not None:
            self._line(x, twin.pdf(x).clip(max=ceiling), **self._twin_style(as_line=True))
        self._keep_in_view(*heights)

    def _heights(self, outline: Outline, x: Array, y: Array) -> tuple[float, float]:
        """The least and greatest density to keep in view. A pole at an end runs off the top."""
        low, high = self._span(outline).clip(self.low, self.high)
        usable = np.isfinite(y) & (y > 0) & (x >= self.low) & (x <= self.high)
        if self.ax.get_yscale() == "log":
            shown = y[usable & ((x >= low) & (x <= high) | (low == high))]
            return (shown.min(), shown.max()) if len(shown) else (1.0, 1.0)
        gaps = np.abs(x[:, None] - outline.ends).min(1, initial=np.inf)
        peak, near_end, further_in = (
            y[usable & (gaps >= 0.01 * width)].max(initial=0)
            for width in (0, high - low, self.high - self.low)
        )
        return 0.0, peak if peak < 4 * near_end else further_in or near_end or peak

    def _histogram(self, draws: Array, total: int, edges: Array, color: Any) -> None:
        heights = np.histogram(draws, edges)[0] / total / np.diff(edges)
        patch = self.ax.stairs(np.zeros_like(heights), edges, fill=True, color=color, alpha=0.25, linewidth=0)
        patch.set_data(heights)  # After it is added, so that the limits ignore it too.

    def _masses(self, outline: Outline, style: dict[str, Any], twin: Any, draws: Array | None) -> None:
        values, masses = outline.within(self.low, self.high)
        x, is_crowded = values, len(values) > _MOST_MARKERS
        if not len(values) and outline.has_density:
            return
        marked = masses > 0.002 * masses.max(initial=0)  # Markers all along the axis would hide the rest.
        if self.has_bars:
            width = 0.8 / len(self.outlines)
            x = values - 0.4 + width * (self.added + 0.5)
            self.ax.bar(x, masses, width, color=style["color"])
            self.ax.plot([], [], linewidth=6, solid_capstyle="butt", **style)  # Bars come last in a legend.
        elif outline.on_integers:
            self._line(
                x,
                masses,
                marker="" if is_crowded else "o",
                markersize=3,
                markevery=marked,
                linewidth=1,
                **style,
            )
        else:
            self.ax.vlines(x, 0, masses, color=style["color"], linewidth=1 if is_crowded else 2)
            self._line(x, masses, marker="o", markersize=2 if is_crowded else 6, linestyle="", **style)
        self._keep_in_view(0, masses.max(initial=0))
        if twin is not None:
            self._line(x, twin.pmf(values), markevery=marked, **self._twin_style(as_line=is_crowded))
        if draws is not None and is_crowded and outline.on_integers:
            low, high = self._span(outline)
            edges = np.unique(self._spaced(low, high + 1, _BINS + 1).round()) - 0.5
            self._histogram(draws, len(draws), edges, style["color"])
        elif draws is not None:
            ordered = np.sort(draws)
            counts = ordered.searchsorted(beside(values, 4), "right") - ordered.searchsorted(
                beside(values, -4)
            )
            self._line(
                x,
                counts / len(draws),
                markevery=marked | (counts > 0.002 * len(draws)),
                **self._share_style(),
            )
            self._keep_in_view(counts.max(initial=0) / len(draws))

    def _twin_style(self, as_line: bool) -> dict[str, Any]:
        if as_line:
            return {"color": self.ink, "linestyle": (0, (3, 4)), "linewidth": 1}
        return {"color": self.ink, "linestyle": "", "marker": "x", "markersize": 4, "markeredgewidth": 0.8}

    def _share_style(self) -> dict[str, Any]:
        ring = {"marker": "o", "fillstyle": "none", "markersize": 6 if self.has_bars else 4, "alpha": 0.5}
        return {"color": self.ink, "linestyle": "", **ring}

    def finish(self, scipy: bool, samples: int) -> None:
        ax, outlines = self.ax, self.outlines
        has_density = any(outline.has_density for outline in outlines)
        crowded = any(
            o.on_integers and len(o.within(self.low, self.high)[0]) > _MOST_MARKERS for o in outlines
        )
        as_line = self.kind == "cdf" or has_density or crowded
        named = ax.get_legend_handles_labels()[1]
        if scipy and "SciPy" not in named:
            ax.plot([], [], label="SciPy", **self._twin_style(as_line))
        if samples and f"{samples:,} samples" not in named:
            style = {"color": self.ink, "alpha": 0.2, "linewidth": 6} if as_line else self._share_style()
            ax.plot([], [], label=f"{samples:,} samples", **style)
        if self.on_integers and ax.get_xscale() == "linear":
            ax.xaxis.set_major_locator(MaxNLocator("auto", integer=True, min_n_ticks=1, steps=[1, 2, 5, 10]))
        if not ax.get_ylabel():
            mixed = has_density and any(len(outline.atoms) for outline in outlines)
            name = "density (line), mass (stem)" if mixed else "density" if has_density else "mass"
            ax.set_ylabel("cdf" if self.kind == "cdf" else name)
        if not ax.get_xlabel():
            ax.set_xlabel("x (symlog scale)" if ax.get_xscale() == "symlog" else "x")
        ax.set_xmargin(0)
        if self.kind == "density" and ax.get_yscale() == "linear":
            ax.set_ymargin(0.25)  # Room for the legend.
            for line in ax.lines[-1:]:  # Bars stand on the axis already.
                line.sticky_edges.y.append(0)
        ax.autoscale_view()
        if self.xlim is not None:
            ax.set_xlim(self.xlim)
