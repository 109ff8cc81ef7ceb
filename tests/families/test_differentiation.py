"""Every family under nested transforms, past the chunk boundaries, at round numbers and in the tails."""

import pytest
import torch
from torch.testing import assert_close

import tensordist as td
from tensordist._core.support import bounds
from tensordist.testing._derivative_properties import (
    functions_of,
    require_forward_mode,
    require_second_derivatives,
    roomy_calls,
    slope_function,
)
from tensordist.testing._gradient_properties import joint_curve, require_gradient
from tensordist.testing._report import require_close
from tensordist.testing._subject import Subject, answer, elementwise, unvalidated
from tests.cases import ORDINARY
from tests.cases.table import t
from tests.derivatives import SECOND_ORDER, forward
from tests.families.crossing import each, tensors_of
from tests.families.test_kl import OURS, operands

ONE_EACH = list({type(case.build()): case for case in reversed(ORDINARY)}.values())[::-1]
ROWS_PAST_A_CHUNK = 4099
# The slow integrals are the same code for every family.
INTEGRATED = (td.Normal, td.Gamma, td.TanhNormal, td.ClampedNormal, td.Poisson, td.Categorical)
ROUND = {"loc": 0.0, "logits": 0.0, "scale": 1.0, "rate": 1.0, "temperature": 1.0, "concentration": 1.0}


def rows_of(d):
    return Subject(d, 1000, seed=0).rows


def require_all_derivatives(functions):
    for name, (function, start) in functions.items():
        if name != "rsample":
            require_gradient(f"the gradient of {name}", function, start)
    require_forward_mode(functions)
    require_second_derivatives(functions)


@pytest.mark.thinned(6)
@each(ONE_EACH)
def test_nested_transforms(case):
    row = rows_of(case.build())[-1]
    for name, (function, start) in functions_of(row, roomy_calls(row)).items():
        if name in ("log_survival", "variance", "mode") or not function(start).isfinite().all():
            continue
        want = slope_function(slope_function(function))(start)
        for mode in ("forward twice", "forward over backward"):
            got = SECOND_ORDER[mode](function)(start)
            assert_close(got, want, rtol=1e-6, atol=1e-8, msg=lambda text: f"{name}, {mode}: {text}")  # noqa: B023


@each(ONE_EACH)
def test_sample_has_no_tangent(case):
    row = rows_of(case.build())[0]
    curve = joint_curve(row)
    assert not forward(lambda position: curve(position).sample().double())(torch.zeros(3).double()).any()


@pytest.mark.thinned(2)
@each(ONE_EACH)
def test_round_numbers(case):
    """Formulas change regime, and `abs` and `clamp` have their kinks, at 0, 1 and the median."""
    d = unvalidated(rows_of(case.build())[0].d).clone()
    for name in ROUND.keys() & d._data.keys():
        value, constraint = torch.full_like(d._data[name], ROUND[name]), d.arg_constraints.get(name)
        if constraint is None or constraint.check(value).all():
            d._data[name] = value
    row = Subject(d, 1000, seed=0)
    calls = roomy_calls(row)
    if "icdf" in calls and answer(d, "median") is not None:
        calls["icdf"][0][0], calls["log_prob"][0][0] = 0.5, d.median
    calls.pop("mode")  # Where two are tied, it jumps.
    require_all_derivatives(functions_of(row, calls))


@each([case for case in ONE_EACH if isinstance(case.build().sample(), torch.Tensor)])
def test_a_value_outside_the_support_spoils_no_second_derivative(case):
    """As when it is in the support of another component of a mixture."""
    row = rows_of(case.build())[0]
    curve, sample = joint_curve(row), row.samples[0].double()
    values = torch.stack([sample - 1e4, sample + 1e4, sample + 0.5, -sample - 1])

    def log_total(position):
        return (curve(position).log_prob(values).exp() + 1).log()

    start = torch.zeros(4, dtype=torch.float64)
    assert slope_function(slope_function(log_total))(start).isfinite().all()
    assert forward(log_total)(start).isfinite().all()


def has_cdf(case):
    d = elementwise(case.build())
    return not d.event_shape and isinstance(x := d.sample(), torch.Tensor) and answer(d, "cdf", x) is not None


@pytest.mark.thinned(3)
@each([case for case in ONE_EACH if has_cdf(case)])
def test_derived_methods(case):
    row = rows_of(case.build())[-1]
    (points,) = roomy_calls(row)["log_prob"]
    calls = {"log_hazard": (points,), "log_prob_between": (points - 1, points + 0.25)}
    if not row.d._is_stepped():
        calls["isf"] = (t(1e-12, 0.013, 0.31, 0.64),)
    if type(row.d) in INTEGRATED:
        calls |= {"crps": (points,), "skewness": ()}
    functions = functions_of(row, calls)
    functions.pop("rsample", None)
    require_all_derivatives(functions)


@pytest.mark.thinned(2)
@pytest.mark.parametrize("types", OURS, ids=lambda types: "-".join(kind.__name__ for kind in types))
def test_kl(types):
    """Also where the two are equal, as the second derivative is then the Fisher information."""
    p, q = operands(*types)[0]
    p, q = (Subject(d.reshape(-1)[i], 1000, seed) for seed, (d, i) in enumerate([(p, 0), (q, -1)]))
    pairs = [(p, q), (p, Subject(p.d, 1000, seed=1))] if type(p.d) is type(q.d) else [(p, q)]
    start = torch.zeros(1, dtype=torch.float64)
    for pair in pairs:
        first, second = map(joint_curve, pair)
        if not td.has_kl(first(start + 1e-5), second(start)):
            continue  # The two must share a transform, which has just moved.

        def divergence(position):
            return td.kl_divergence(first(position), second(-position))  # noqa: B023

        if divergence(start + torch.tensor([-1e-5, 0, 1e-5])).isfinite().all():
            require_all_derivatives({"the KL": (divergence, start)})


@pytest.mark.thinned(8)
@each(ONE_EACH)
def test_past_the_chunk_boundary(case):
    """Values and gradients are those of one row, and the backward pass keeps no table of nodes."""
    row = rows_of(case.build())[-1]
    functions = functions_of(row, {name: [x[0] for x in at] for name, at in roomy_calls(row).items()})
    curve, other = joint_curve(row), row.precise
    functions = {name: function for name, (function, _) in functions.items()}
    if td.has_kl(other, other):
        functions["kl"] = lambda position: td.kl_divergence(curve(position), other)
    most = 16 * ROWS_PAST_A_CHUNK * max(leaf.numel() for leaf in tensors_of((other, row.samples[0])))

    def keep(tensor):
        sizes.append(tensor.untyped_storage().nbytes() // 8)
        return tensor

    for name in sorted(functions.keys() - {"rsample", "log_survival"}):
        results, sizes = [], [0]
        for rows in (1, ROWS_PAST_A_CHUNK):
            position = torch.full((rows,), -0.01, dtype=torch.float64, requires_grad=True)
            with torch.autograd.graph.saved_tensors_hooks(keep, lambda tensor: tensor):
                values = functions[name](position)
            if values.requires_grad:
                values.sum().backward()
            results.append(
                torch.stack([values.detach(), position * 0 if position.grad is None else position.grad])
            )
        want, got = results
        assert_close(got, want.expand_as(got), rtol=1e-8, atol=1e-10, equal_nan=True, msg=name)
        assert max(sizes) <= most, name


def has_density_and_quantiles(case):
    d = elementwise(case.build())
    if not isinstance(d.sample(), torch.Tensor) or d.event_shape or d.support.is_discrete:
        return False
    return d._has_density and answer(d, "median") is not None and answer(d, "cdf", d.median) is not None


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=["float32", "float64"])
@each([case for case in ORDINARY if has_density_and_quantiles(case)])
def test_the_slope_of_the_cdf_is_the_density(case, dtype):
    d = unvalidated(elementwise(case.build())).reshape(-1).to(dtype)
    exact, tiny = d.double(), torch.finfo(dtype).tiny
    levels = torch.tensor([1e-30, 1e-15, 1e-8, 1e-3, 0.4, 1 - 1e-3, 1 - 1e-8, 1 - 1e-15], dtype=torch.float64)
    points = exact.icdf(levels[:, None])
    points = torch.cat([points, 2 * points[-1:] - points[-2:-1]]).to(dtype)
    lower, upper = bounds(exact.support)
    tolerance, nudges = (1e-3 if dtype is torch.float32 else 1e-6), t(0, -4, 4).view(3, 1, 1)

    def compare(name, arguments, points, slope_at):
        """To within what the rounding of a point does to the slope."""
        nearby = points.double() * (1 + nudges * torch.finfo(dtype).eps)
        want, *others = slope_at(nearby)
        slack = tolerance * want.abs() + sum((other - want).abs() for other in others)
        is_inside = (
            (nearby > lower)
            & (nearby < upper)
            & (exact.log_survival(nearby) + exact.log_cdf(nearby)).isfinite()
        )
        is_float = (want.abs() > 1e6 * tiny) & (want.abs() < 1e-6 / tiny) & (points.abs() > 1e10 * tiny)
        is_checked = is_inside.all(0) & is_float
        for atom in getattr(exact.support, "atoms", ()):
            is_checked &= points != atom
        got = slope_function(getattr(d, name))(arguments).detach()
        assert is_checked.any()
        require_close(
            f"the slope of {name}", got[is_checked], want[is_checked], slack[is_checked], "the density gives"
        )

    compare("cdf", points, points, lambda x: exact.log_prob(x).exp())
    compare("survival", points, points, lambda x: -exact.log_prob(x).exp())
    compare("log_cdf", points, points, lambda x: (exact.log_prob(x) - exact.log_cdf(x)).exp())
    compare("log_survival", points, points, lambda x: -(exact.log_prob(x) - exact.log_survival(x)).exp())
    levels = levels.to(dtype)[:, None].expand(-1, len(d))
    levels = levels.clamp(max=1 - torch.finfo(dtype).eps)
    quantiles = exact.icdf(levels.double())
    nudges = (
        nudges * torch.finfo(torch.float64).eps / torch.finfo(dtype).eps
    )  # A quantile's slope needs no rounded point.
    compare("icdf", levels, quantiles, lambda x: (-exact.log_prob(x)).exp())
