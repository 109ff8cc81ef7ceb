"""What `plot` draws is read back from the axes, and compared with SciPy, with samples or with `log_prob`."""

import math
import sys

import numpy as np
import pytest
import torch

import tensordist as td
from tests.cases import CASES, ORDINARY

stats = pytest.importorskip("scipy.stats")
Figure = pytest.importorskip("matplotlib.figure").Figure

WITHOUT_MARGINALS = (
    *("RelaxedOneHotCategorical", "ExpRelaxedCategorical", "LogisticNormal", "Wishart", "LKJCholesky"),
    *("InverseWishart", "PlackettLuce", "VonMisesFisher"),
    *("TransformedDistribution-events", "TransformedDistribution-simplex", "Joint", "Masked-Joint"),
    *("Mixture-Joint", "OneOf"),
)
ONE_OF_EACH = {
    case.name.split("-")[0]: case for case in ORDINARY if not case.name.startswith(WITHOUT_MARGINALS)
}.values()
t = torch.tensor


@pytest.fixture
def ax():
    return Figure().subplots()


def in_view(line):
    points, (low, high) = line.get_xydata(), line.axes.get_xlim()
    return points[(points[:, 0] >= low) & (points[:, 0] <= high)].T


def drawn(ax):
    """The visible points of each line that has any."""
    return [in_view(line) for line in ax.lines if len(line.get_xdata())]


def bars(ax):
    return [[bar.get_height() for bar in group] for group in ax.containers]


def legend(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def mixture(weights, parts):
    return td.MixtureSameFamily(td.Categorical(t(weights)), parts)


@pytest.mark.parametrize("case", ORDINARY, ids=str)
def test_every_family_shows_most_of_its_mass_or_says_why_not(case, ax):
    d = case.build()[-1]
    if case.name.startswith(WITHOUT_MARGINALS):
        with pytest.raises(NotImplementedError, match=r"no marginals|one part of a Joint"):
            d.plot(ax=ax)
        assert not ax.has_data()
        return
    d.plot(ax=ax)
    areas = [sum(heights) for heights in bars(ax)]
    for line in ax.lines:
        x, y = in_view(line)
        if len(x):
            areas.append(
                y.sum() if line.get_marker() == "o" else np.sum(np.diff(x) * np.minimum(y[1:], y[:-1]))
            )
    curves = 1 if isinstance(d, td.OneHotCategorical) else d.event_shape.numel()
    assert 0.85 < sum(areas) / curves < 1.001


@pytest.mark.parametrize("case", list(ONE_OF_EACH), ids=str)
def test_a_cdf_follows_the_samples(case, ax):
    case.build()[0].plot("cdf", ax=ax, samples=4000)
    lines = drawn(ax)
    assert lines
    for (_, shares), (_, cdf) in zip(lines[::2], lines[1::2], strict=True):
        assert np.abs(shares - cdf).max() < 0.04
        assert cdf[0] < 0.1 and cdf[-1] > 0.9


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "case", [c for c in CASES if c.extreme and not c.name.startswith(WITHOUT_MARGINALS)], ids=str
)
def test_extreme_parameters_give_finite_limits(case):
    for d in case.build().reshape(-1):
        ax = Figure().subplots()
        d.plot(ax=ax, samples=100)
        for low, high in (ax.get_xlim(), ax.get_ylim()):
            assert -math.inf < low < high < math.inf
        assert not any(np.isnan(points).any() for points in drawn(ax))


@pytest.mark.parametrize(
    ("d", "references"),
    [
        (td.Gamma(t([0.5, 3.0]), 2.0), [stats.gamma(0.5, scale=0.5), stats.gamma(3, scale=0.5)]),
        (td.Normal(t([0.0, 1.0]), 2.0, event_dims=1), [stats.norm(0, 2), stats.norm(1, 2)]),
        (td.Normal(0.0, 300.0).half(), [stats.norm(0, 300)]),
        (td.Cauchy(t(1.0, requires_grad=True), 2.0).bfloat16(), [stats.cauchy(1, 2)]),
        (td.Dirichlet(t([1.0, 2.0, 5.0])), [stats.beta(1, 7), stats.beta(2, 6), stats.beta(5, 3)]),
        (
            td.MultivariateNormal(t([0.0, 1.0]), t([[4.0, 1.0], [1.0, 9.0]])),
            [stats.norm(0, 2), stats.norm(1, 3)],
        ),
    ],
    ids=["batch", "event_dims", "half", "requires_grad", "Dirichlet", "MultivariateNormal"],
)
@pytest.mark.parametrize(("kind", "method"), [("density", "pdf"), ("cdf", "cdf")])
def test_curves_and_overlays_are_scipys(d, references, kind, method, ax):
    assert d.plot(kind, ax=ax, scipy=True) is ax
    for (x, y), reference in zip(drawn(ax), np.repeat(references, 2), strict=True):
        in_view = y < ax.get_ylim()[1]
        assert in_view.mean() > 0.8
        np.testing.assert_allclose(y[in_view], getattr(reference, method)(x[in_view]), rtol=1e-9, atol=1e-12)


@pytest.mark.parametrize("family", [td.Categorical, td.OneHotCategorical])
def test_classes_are_bars_with_a_gap_for_a_masked_one(family, ax):
    family(probs=t([0.1, 0.5, 0.4]), mask=t([True, False, True])).plot(ax=ax)
    np.testing.assert_allclose(bars(ax), [[0.2, 0, 0.8]], rtol=1e-6)


@pytest.mark.parametrize("rate", [1e7, 1e15])
def test_huge_counts_are_thinned(rate, ax):
    td.Poisson(t(rate, dtype=torch.float64)).plot(ax=ax)
    ((x, y),) = drawn(ax)
    assert 100 < len(x) < 5000 and (x % 1 == 0).all()
    np.testing.assert_allclose(y, stats.norm(rate, rate**0.5).pdf(x), rtol=0.01)


@pytest.mark.parametrize(
    ("d", "atoms", "masses"),
    [
        (td.ClampedNormal(0.5, 1.0), [-1, 1], [stats.norm.cdf(-1.5), stats.norm.sf(0.5)]),
        (td.Delta(2.5), [2.5], [1]),
        (mixture([0.25, 0.75], td.Delta(t([0.5, 3.0]))), [0.5, 3], [0.25, 0.75]),
        (
            td.TransformedDistribution(td.Bernoulli(0.25), td.AffineTransform(0.1, 0.5)),
            [0.1, 0.6],
            [0.75, 0.25],
        ),
    ],
    ids=["ClampedNormal", "Delta", "mixture", "transformed"],
)
def test_atoms_are_stems_as_high_as_their_mass(d, atoms, masses, ax):
    d.plot(ax=ax)
    np.testing.assert_allclose(drawn(ax)[-1], [atoms, masses], rtol=1e-6)
    assert "mass" in ax.get_ylabel()


def test_a_pole_runs_off_the_top(ax):
    td.Beta(0.5, 0.5).plot(ax=ax)
    assert ax.get_ylim()[0] == 0 and 2 < ax.get_ylim()[1] < 6


def test_a_heavy_tail_is_cut_and_a_far_peak_is_not(ax):
    assert 5 < td.Cauchy(0.0, 1.0).plot(ax=ax).get_xlim()[1] < 25
    ax.clear()
    assert mixture([0.97, 0.03], td.Normal(t([0.0, 30.0]), 1.0)).plot(ax=ax).get_xlim()[1] > 31


@pytest.mark.parametrize(
    ("d", "scale"),
    [
        (td.LogNormal(0.0, 1.0), "linear"),
        (td.LogNormal(0.0, 8.0), "log"),
        (td.StudentT(0.05), "symlog"),
        (td.TwoHot(torch.zeros(255)), "symlog"),
    ],
)
def test_a_law_over_many_decades_gets_a_log_axis_unless_limits_are_given(d, scale, ax):
    assert d.plot(ax=ax).get_xscale() == scale
    assert np.isfinite(ax.get_xticks()).all()
    limited = d.plot(ax=Figure().subplots(), xlim=(0, 5))
    assert (limited.get_xscale(), limited.get_xlim()) == ("linear", (0, 5))


def test_a_histogram_counts_the_draws_out_of_view_too(ax):
    td.Cauchy(0.0, 1.0).plot(ax=ax, samples=200_000, xlim=(-1, 1))
    heights, edges, _ = ax.patches[0].get_data()
    np.testing.assert_allclose(heights, np.diff(stats.cauchy.cdf(edges)) / np.diff(edges), rtol=0.12)


def test_samples_leave_the_global_generator_alone():
    def heights(**options):
        return (
            td.Gamma(2.0, 1.0).plot(ax=Figure().subplots(), samples=500, **options).patches[0].get_data()[0]
        )

    before = torch.get_rng_state()
    assert (heights() == heights()).all()
    assert (heights() != heights(generator=torch.Generator().manual_seed(1))).any()
    assert torch.equal(torch.get_rng_state(), before)


def test_a_family_with_only_a_density_and_a_sampler(ax):
    class Shifted(td.TensorDistribution):
        loc: td.Parameter = td.parameter(td.constraints.real)
        _support = td.constraints.real

        def _rsample(self, shape, generator):
            return self.loc + self._normal(shape, generator)

        def _log_prob(self, value):
            return -((value - self.loc).square() + math.log(math.tau)) / 2

    with pytest.raises(NotImplementedError, match="no exact cdf"):
        Shifted(50.0).plot("cdf", ax=ax)
    ((x, y),) = drawn(Shifted(50.0).plot(ax=ax))
    assert 45 < x[0] < 48 and 52 < x[-1] < 55
    np.testing.assert_allclose(y, stats.norm(50).pdf(x))


@pytest.mark.parametrize(
    ("d", "options", "texts"),
    [
        (
            td.Normal(0.0, 1.0),
            {"scipy": True, "samples": 9},
            ["Normal(loc=0, scale=1)", "SciPy", "9 samples"],
        ),
        (td.Normal(t([0.0, 2.5]), 1.0), {}, ["Normal(scale=1)", "loc=0", "loc=2.5"]),
        (td.Categorical(torch.ones(2, 1, 3)), {}, ["Categorical", "[0, 0]", "[1, 0]"]),
        (td.Dirichlet(torch.ones(2)), {"label": "prior"}, ["prior", "x[0]", "x[1]"]),
        (td.Normal(t([0.0, 1.0]), 1.0), {"label": ["a", "b"]}, ["a", "b"]),
    ],
)
def test_labels(d, options, texts, ax):
    assert legend(d.plot(ax=ax, **options)) == texts


def test_plots_share_axes(ax):
    td.Normal(0.0, 0.1).plot(ax=ax, label="narrow")
    td.Normal(50.0, 5.0).plot(ax=ax, label="wide")
    assert legend(ax) == ["narrow", "wide"] and len({line.get_color() for line in ax.lines}) == 2
    assert ax.get_xlim()[0] < -0.3 and ax.get_xlim()[1] > 60 and ax.get_ylim()[1] > 3.98


def test_without_axes_it_makes_a_figure():
    from matplotlib import pyplot

    figure = td.Normal(torch.arange(10.0), 1.0).plot().figure
    assert pyplot.gcf() is figure and len({line.get_color() for line in figure.axes[0].lines[1:]}) == 10
    pyplot.close(figure)


@pytest.mark.parametrize(
    ("d", "options", "error", "message"),
    [
        (td.Normal(torch.zeros(11), 1.0), {}, ValueError, "1 to 10 curves, and this Normal has 11"),
        (td.Normal(0.0, 1.0).expand(10**9), {}, ValueError, "has 1,000,000,000"),
        (td.Dirichlet(torch.ones(4, 3)), {}, ValueError, "has 12.*3 coordinates"),
        (td.Normal(torch.zeros(0), 1.0), {}, ValueError, "has 0"),
        (td.Normal(0.0, 1.0).to("meta"), {}, ValueError, "meta device"),
        (td.Normal(math.nan, 1.0, validate_args=False), {}, ValueError, "loc holds NaN"),
        (td.Normal(0.0, 1.0), {"kind": "pie"}, ValueError, "'density'.*'cdf', got 'pie'"),
        (td.Normal(0.0, 1.0), {"samples": True}, ValueError, "samples must be a count"),
        (td.Normal(0.0, 1.0), {"samples": 10**8}, ValueError, "0 to 10,000,000"),
        (td.Normal(0.0, 1.0), {"xlim": (1, 0)}, ValueError, "the lower first"),
        (td.Normal(0.0, 1.0), {"label": ["a", "b"]}, ValueError, "each of 1 curves, got 2"),
        (td.Normal(0.0, 1.0), {"ax": [1]}, TypeError, "one matplotlib Axes"),
        (td.Kumaraswamy(1.0, 2.0), {"scipy": True}, NotImplementedError, "no counterpart of Kumaraswamy"),
        (
            td.TransformedDistribution(td.Normal(0.0, 1.0), td.AbsTransform()),
            {},
            NotImplementedError,
            "density",
        ),
    ],
)
def test_a_refusal_names_the_cause_and_draws_nothing(d, options, error, message, ax):
    with pytest.raises(error, match=message):
        d.plot(**{"ax": ax, **options})
    assert not ax.has_data()


def test_a_torch_class_of_ones_own_is_refused(ax):
    class Mine(torch.distributions.Normal):
        def sample(self, sample_shape=()):
            return super().sample(sample_shape)

    with pytest.raises(NotImplementedError, match="cannot draw a Mine"):
        td.Independent(Mine(0.0, 1.0), 0).plot(ax=ax)


def test_without_matplotlib_the_error_names_the_extra(monkeypatch):
    monkeypatch.delitem(sys.modules, "tensordist._plot", raising=False)
    monkeypatch.setitem(sys.modules, "matplotlib.axes", None)
    with pytest.raises(ModuleNotFoundError, match="plot extra"):
        td.Normal(0.0, 1.0).plot()


@pytest.mark.parametrize("kind", ["density", "cdf"])
def test_curves_reach_both_edges_of_shared_axes(ax, kind):
    for scale in (1.0, 5.0, 0.5):
        td.Normal(0.0, scale).plot(kind, ax=ax)
    low, high = ax.get_xlim()
    assert -20 < low < -10 and 10 < high < 20
    assert [x[0] <= low and x[-1] >= high for line in ax.lines if len(x := line.get_xdata())] == [True] * 3


def test_a_reparameterised_family_is_labelled_as_itself():
    ax = td.GammaPoisson(2.0, 3.0).plot(scipy=True)
    assert ax.get_legend_handles_labels()[1][0] == "GammaPoisson(concentration=2, rate=3)"
