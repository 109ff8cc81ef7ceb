"""Upper quantiles, interval masses, hazards, shape moments and the CRPS, for every univariate case."""

import math
import warnings

import mpmath as mp
import numpy as np
import pytest
import torch
from scipy import integrate

import tensordist as td
from tensordist._core.evaluation import has_density
from tensordist.testing import to_scipy
from tensordist.testing._subject import elementwise
from tests.cases import EXACT, ORDINARY
from tests.cases.table import t
from tests.families.crossing import each, has, tensors_of
from tests.families.test_exact import TOLERANCE, built, parameters, precise, rounded, values_of


def rows(case):
    return elementwise(case.build()).reshape(-1)[:3]


def is_univariate(case):
    d = elementwise(case.build())
    return d.support is not None and not d.event_shape and has(d, "cdf", 0.5) and has(d, "icdf", 0.5)


def references(case):
    try:
        return [to_scipy(row) for row in rows(case)]
    except NotImplementedError:
        return None


UNIVARIATE = [case for case in ORDINARY if is_univariate(case)]
# The first case of each family, and every case of a wrapper.
DISTINCT = list({str(c) if rows(c)._components() else type(rows(c)): c for c in UNIVARIATE[::-1]}.values())
IN_SCIPY = [case for case in UNIVARIATE if "reference" not in case.without and references(case)]
LEVELS = t(1e-4, 0.031, 0.43, 0.77, 0.9981)[:, None]


def assert_close(got, want, rtol=1e-7, atol=1e-9):
    torch.testing.assert_close(got, torch.as_tensor(want).double(), rtol=rtol, atol=atol, equal_nan=True)


@each(IN_SCIPY)
def test_methods_against_scipy(case):
    for d, theirs in zip(rows(case), references(case), strict=True):
        levels, is_discrete = LEVELS[:, 0], d.support.is_discrete
        p, x = levels.numpy(), d.icdf(levels)
        with warnings.catch_warnings(), np.errstate(all="ignore"):
            warnings.simplefilter("ignore")
            assert_close(d.isf(levels), theirs.isf(p))
            assert_close(d.isf(levels.log(), log=True), theirs.isf(p))
            assert_close(d.icdf(levels.log(), log=True), theirs.ppf(p))
            assert_close(torch.stack(d.interval(levels)), np.stack(theirs.interval(p)))
            assert_close(d.log_prob_between(x[:-1], x[1:]).exp(), np.diff(theirs.cdf(x)))
            left = theirs.logsf(x - 1) if is_discrete else theirs.logsf(x)
            assert_close(d.log_hazard(x), (theirs.logpmf if is_discrete else theirs.logpdf)(x) - left, 1e-6)
            # SciPy has a constant for the skewness of an angle, and integrates its kurtosis over all turns.
            if not isinstance(d, td.VonMises):
                assert_close(torch.stack([d.skewness, d.kurtosis]), np.stack(theirs.stats("sk")), 1e-6, 1e-7)


@each([case for case in IN_SCIPY if case in DISTINCT and not isinstance(rows(case), td.VonMises)])
def test_crps_is_the_integral_of_scipys_tails(case):
    d, theirs = rows(case)[1], references(case)[1]
    value, (lower, upper) = d.icdf(0.7).item(), theirs.support()
    if d.support.is_discrete:
        counts = np.arange(lower, theirs.isf(1e-12) + 1)
        want = np.where(counts < value, theirs.cdf(counts), theirs.sf(counts)) ** 2
    else:
        cuts = [lower, theirs.median(), value, upper]
        sides = [lambda x: theirs.cdf(x) ** 2] * 2 + [lambda x: theirs.sf(x) ** 2]
        want = [integrate.tanhsinh(*piece).integral for piece in zip(sides, cuts, cuts[1:])]
    assert_close(d.crps(value), np.sum(want))


def midpoint_quantiles(d, count):
    """Quantiles and their weights, at levels that crowd towards both ends."""
    edges = torch.linspace(0, math.pi, count + 1, dtype=torch.float64)
    levels = ((edges[1:] + edges[:-1]) / 4).sin().square()[:, None]
    return levels, d.icdf(levels), (edges / 2).sin().square().diff()[:, None]


@each(DISTINCT)
def test_crps_is_the_mean_quantile_loss(case):
    d = rows(case)
    levels, quantiles, weights = midpoint_quantiles(d, 400)
    spread = quantiles[300] - quantiles[100]
    values = torch.stack([quantiles[140] + 0.3 * spread, quantiles[380], quantiles[20] - spread - 0.7])
    if not has_density(d):  # Then the loss is summed exactly, over the stretch of levels that each point has.
        quantiles = torch.cat([quantiles, d.icdf(torch.arange(1, 400)[:, None] / 400)]).sort(0).values
        edges = torch.cat([torch.zeros_like(quantiles[:1]), d.cdf(quantiles)])
        levels, weights = (edges[1:] + edges[:-1]) / 2, edges.diff(dim=0)
    gaps = quantiles - values[:, None]
    terms = 2 * weights * gaps * ((gaps > 0).double() - levels)
    # This rule has no digits for the heaviest tails.
    is_light = (not has_density(d)) | (terms[:, [0, 1, -2, -1]].sum(1) < 1e-3 * terms.sum(1)).all(0)
    assert_close(d.crps(values)[:, is_light], terms.sum(1)[:, is_light], 3e-3)
    assert (d.crps(values) >= terms.sum(1) * 0.99).all()
    assert d.crps(t(-math.inf, math.inf)[:, None]).isposinf().all() and d.crps(math.nan).isnan().all()


@each(UNIVARIATE)
def test_methods_agree_with_the_tails(case):
    d = rows(case)
    x = d.icdf(LEVELS)
    assert_close(d.isf(1 - LEVELS), x)
    assert_close(d.icdf(LEVELS.log(), log=True), x)
    assert_close(d.isf(t([1], [0])), d.icdf(t([0], [1])))
    assert_close(d.log_prob_between(x[:-1], x[1:]).exp(), d.cdf(x).diff(dim=0))
    assert_close(d.log_prob_between(-math.inf, x), d.log_cdf(x))
    assert_close(d.log_prob_between(x, math.inf), d.log_survival(x))
    assert d.log_prob_between(x[1:], x[:-1]).isneginf().all()
    for dtype in (torch.float32, torch.float64) if d._is_stepped() else ():
        narrow = d.to(dtype)
        steps = narrow.icdf(LEVELS.to(dtype))
        has_mass_above = narrow.survival(steps) > 0
        assert torch.equal(narrow.isf(narrow.survival(steps))[has_mass_above], steps[has_mass_above])


def all_methods(d, x):
    levels = LEVELS[1:3].to(x.dtype)
    answers = [d.isf(levels), d.icdf(levels.log(), log=True), d.log_hazard(x), d.crps(x + 0.01)]
    return [*answers, d.log_prob_between(x - 1, x + 0.25), d.skewness, d.kurtosis]


@pytest.mark.thinned(2)
@each(DISTINCT)
def test_gradients_of_methods(case):
    d = rows(case).clone()
    x = d.icdf(LEVELS[2]) if d._is_stepped() else d.icdf(LEVELS[1]) / 4 + d.icdf(LEVELS[3]) * 0.75
    # Whole numbers may be counts, or ends and points that must stay where they are. Ties stay tied.
    leaves = [leaf for leaf in tensors_of(d) if leaf.is_floating_point() and not d._components()]
    steps = [leaf * (1.5 + (7 * leaf).cos()) / 2 * (leaf != leaf.round()) for leaf in leaves]
    steps = [1e-6 * step.nan_to_num(0, 0, 0) * (not isinstance(d, (td.Delta, td.TwoHot))) for step in steps]
    sides = []
    for sign in (1, -2, 1):
        for leaf, step in zip(leaves, steps, strict=True):
            leaf.add_(step, alpha=sign)
        sides.append(all_methods(d.clone()._unvalidated(), x) if len(sides) < 2 and leaves else None)
    d.requires_grad_()
    for place, got in enumerate(all_methods(d._unvalidated(), x)):
        if got.requires_grad:
            known = got.isfinite()
            wanted = [leaf for leaf in tensors_of(d) if leaf.requires_grad]
            grads = torch.autograd.grad(got[known].sum(), wanted, retain_graph=True, materialize_grads=True)
            assert all(grad.isfinite().all() for grad in grads), place
            if leaves:
                change = (sides[0][place] - sides[1][place])[known].sum() / 2
                predicted = sum((grad * step).sum() for grad, step in zip(grads, steps, strict=True))
                assert abs(predicted - change) <= 1e-4 * abs(change) + 1e-11 * (1 + got[known].abs().sum()), (
                    place
                )


@each(UNIVARIATE[::4])
def test_dtypes_and_event_dims_of_methods(case):
    d = rows(case)
    x = d.icdf(LEVELS[2]).float()
    for got, want in zip(all_methods(d.float().to_event(), x), all_methods(d.float(), x), strict=True):
        assert got.dtype == torch.float32
        torch.testing.assert_close(got, want, equal_nan=True)
    assert all(got.dtype == torch.bfloat16 for got in all_methods(d.bfloat16()._unvalidated(), x.bfloat16()))
    assert all(got.shape[-1] == 0 for got in all_methods(d[:0], x[:0].double()))


WITH_TAILS = [
    pytest.param(table, i, id=f"{table}-{i}")
    for table in EXACT
    if {"cdf", "survival"} <= table.formulas.keys()
    for i in range(0, len(table.rows), 3)
]
LOG_LEVELS = [-2000.0, -60.0, -3.0, -1e-25]


def exact_tails(table, index):
    """A function from a float to the exact cdf and survival there."""
    row = table.rows[index]
    params = {name: precise(value) for name, value in parameters(row).items()}
    d = table.family(**parameters(row))
    lower, upper = d.icdf(t(0, 1)).tolist()

    def tails(x):
        if x < lower or x >= upper or x == -math.inf:
            return (mp.mpf(1), mp.mpf(0)) if x >= upper else (mp.mpf(0), mp.mpf(1))
        return tuple(table.formulas[name](mp.mpf(x), **params) for name in ("cdf", "survival"))

    return tails, params


def finite_gradients(got, learned):
    if not got.requires_grad or not got.abs() < 1e15:
        return True
    return all(grad.isfinite().all() for grad in torch.autograd.grad(got, learned, materialize_grads=True))


@pytest.mark.thinned(2)
@pytest.mark.parametrize(("table", "index"), WITH_TAILS)
def test_log_levels_against_mpmath(table, index):
    faults = []
    with mp.workdps(60):
        tails, _ = exact_tails(table, index)
        for dtype, tolerance in TOLERANCE.items():
            d, learned = built(table.family, table.rows[index], dtype)
            info, levels = torch.finfo(dtype), rounded(LOG_LEVELS)
            for name in ("icdf", "isf"):
                found = getattr(d, name)(levels.to(dtype), log=True)
                if not finite_gradients(found[found.abs() < 1e12].sum(), learned):
                    faults.append(f"{dtype} {name}: gradients at {found.tolist()}")
                for level, x in zip(levels.tolist(), found.tolist(), strict=True):
                    if not abs(x) < 1e30:  # Then it is enough that the quantile is that far.
                        before, after = sorted((math.copysign(math.inf, x), math.copysign(1e30, x)))
                    elif d.support.is_discrete:
                        before, after = (
                            math.ceil(x * (1 - 16 * info.eps) - 0.5) - 1,
                            int(x * (1 + 16 * info.eps)),
                        )
                    else:
                        step = tolerance * abs(x) + 1e-30
                        before, after = x - step, x + step
                    wanted = (mp.exp(level), -mp.expm1(level))[:: 1 if name == "icdf" else -1]
                    side = int(wanted[1] < wanted[0])
                    low, high = sorted(tails(end)[side] for end in (before, after))
                    if math.isnan(x) or not low * (1 - tolerance) <= wanted[side] <= high * (1 + tolerance):
                        faults.append(
                            f"{dtype} {name}({level}): got {x}, where the tail is {float(mp.log(low))}"
                        )
    assert not faults, "\n".join([str(table.rows[index]), *faults])


def slope_overflows(table, row, dtype, name, values):
    """Whether float64 has the gradient, and `dtype` has no number so large."""
    d, learned = built(table.family, row, torch.float64)
    slopes = torch.stack(torch.autograd.grad(getattr(d, name)(*values), learned, materialize_grads=True))
    return slopes.isfinite().all() and slopes.to(dtype).isinf().any()


def narrow_mass(log_prob, params, start, end):
    """By the midpoint rule, unless the density bends, as it does beside a cusp."""

    def log_density(share):
        return log_prob(start + share * (end - start), **params)

    before, middle, after = map(log_density, (0.25, 0.5, 0.75))
    bends = abs(before + after - 2 * middle) > 1e-10 * max(1, abs(middle))
    correction = (
        mp.quad(lambda share: mp.exp(log_density(share) - middle), [0, 1], maxdegree=3) if bends else 1
    )
    return mp.exp(middle) * (end - start) * correction


@pytest.mark.thinned(2)
@pytest.mark.parametrize(("table", "index"), WITH_TAILS)
def test_masses_and_hazards_against_mpmath(table, index):
    row, faults = table.rows[index], []
    plain = table.family(**parameters(row))
    support, is_stepped = plain.support, plain._is_stepped()
    with mp.workdps(60):
        tails, params = exact_tails(table, index)
        wanted = []
        for value in values_of(table.family, row):
            x, after = float(value), float(value.float().nextafter(torch.tensor(math.inf)))
            (below, above), is_mass = tails(x), is_stepped or x in getattr(support, "atoms", ())
            for end in (float(rounded(x + 1)),) if is_stepped else (after, float(rounded(x + abs(x) / 8))):
                below_end, above_end = tails(end)
                mass = below_end - below if below < above else above - above_end
                if end == after and mass < 1e-6 * min(below, above) and "log_prob" in table.formulas:
                    # Some of the formulas for tails have too few digits.
                    mass = narrow_mass(table.formulas["log_prob"], params, mp.mpf(x), mp.mpf(end))
                if mass > 0 and (end == after or mass > 1e-20 * min(below, above)):
                    wanted.append(("log_prob_between", (x, end), mp.log(mass)))
            if "log_prob" in table.formulas and above > 0:
                density = mp.exp(table.formulas["log_prob"](mp.mpf(x), **params))
                if 0 < density < mp.inf and abs(mp.log(above)) < 1e40:
                    wanted.append(("log_hazard", (x,), mp.log(density / (above + density * is_mass))))
    for dtype, tolerance in TOLERANCE.items():
        d, learned = built(table.family, row, dtype)
        for name, values, want in wanted:
            got, want = getattr(d, name)(*values), float(want)
            is_close = abs(got.item() - want) <= tolerance * max(1, abs(want))
            has_gradients = finite_gradients(got, learned) or slope_overflows(table, row, dtype, name, values)
            if not (is_close or got == torch.tensor(want, dtype=dtype)) or not has_gradients:
                faults.append(f"{dtype} {name}{values}: got {got.item()}, want {want}, or bad gradients")
    assert not faults, "\n".join([str(row), *faults])
