"""A picture of each exported family, at the parameters of its first ordinary case in the tests' table."""

import torch
from matplotlib.figure import Figure

from docs.generate_families import families
from tests.cases import ORDINARY

MOST_HISTOGRAMS = 4
INTRODUCTION = """\
# Gallery

Each picture is `d.plot()`, with a curve for each row or marginal. A distribution with no exact curve
is shown by histograms of 4,000 samples from its first row. A picture leads to the family's formula and arguments, and
[Families](docs/families.md) lists its methods.

"""


def coordinates(samples, name="x"):
    """Each scalar part of the samples that varies, with its name."""
    if not isinstance(samples, torch.Tensor):
        for key, part in samples.items():
            yield from coordinates(part, key)
        return
    for index in torch.ones(samples.shape[1:]).nonzero().tolist():
        column = samples[(slice(None), *index)].double()
        if column.std() > 0:
            yield f"{name}{index or ''}", column


def draw_histograms(d, ax):
    samples = d.reshape(-1)[0].sample((4000,), torch.Generator().manual_seed(0))
    names, columns = zip(*list(coordinates(samples))[:MOST_HISTOGRAMS])
    span = torch.cat(columns).quantile(torch.tensor([0.01, 0.99], dtype=torch.float64)).tolist()
    for name, column in zip(names, columns):
        ax.hist(column.numpy(), bins=40, range=span, histtype="step", linewidth=1.5, label=name)
    ax.set_ylabel("samples")


def rows_to_show(d):
    """Up to three rows of like width, since a wide one would squeeze the others into spikes."""
    rows = d.reshape(-1)[:3]
    samples = rows.sample((500,), torch.Generator().manual_seed(0))
    if not isinstance(samples, torch.Tensor) or rows.event_shape:
        return rows[0]
    low, high = samples.double().quantile(torch.tensor([0.05, 0.95], dtype=torch.float64), dim=0)
    widths = high - low + rows.support.is_discrete
    return rows[(widths <= 4 * widths.median()) & (4 * widths >= widths.median())]


def picture(d):
    figure = Figure(figsize=(4.2, 3.2))
    ax = figure.add_axes((0.15, 0.09, 0.82, 0.62))
    try:
        d.plot(ax=ax)
    except NotImplementedError:
        draw_histograms(d, ax)
    handles, labels = ax.get_legend_handles_labels()
    curves = [(handle, label) for handle, label in zip(handles, labels) if handle not in headings(ax)]
    columns = 1 if max(len(label) for _, label in curves) > 12 else 3
    ax.legend(
        *zip(*curves), loc="lower left", bbox_to_anchor=(-0.17, 1), ncols=columns, fontsize=8, frameon=False
    )
    ax.set_xlabel("")
    ax.spines[["top", "right"]].set_visible(False)
    return figure


def headings(ax):
    """The legend's invisible entry that names the family."""
    return [line for line in ax.lines if line.get_color() == "none"]


def write(source):
    examples = {}
    for case in ORDINARY:
        d = case.build()
        examples.setdefault(type(d), d)
    (source / "gallery").mkdir()
    page = INTRODUCTION + "````{container} gallery\n"
    for family in families():
        name = family.__name__
        picture(rows_to_show(examples[family])).savefig(source / "gallery" / f"{name}.png", dpi=100)
        page += f"[**{name}** ![A plot of {name}](gallery/{name}.png)](#tensordist.{name})\n\n"
    (source / "gallery.md").write_text(page + "````\n", encoding="utf-8")
