"""Extreme parameters and far tails against mpmath, in both dtypes, with finite gradients."""

import math

import mpmath as mp
import pytest
import torch

import tensordist as td
from tests.cases import EXACT

TOLERANCE = {torch.float32: 1e-4, torch.float64: 1e-9}
LEVELS = [1e-30, 1e-8, 0.02, 0.5, 0.9, 1 - 2**-20]
# A log density crosses zero, so its error is relative to 1 there. The others keep their digits however small.
FLOORS = {"log_prob": 1.0, "entropy": 1.0, "kl": 1e-2}
ROWS = [pytest.param(table, i, id=f"{table}-{i}") for table in EXACT for i in range(len(table.rows))]


def rounded(value):
    return torch.tensor(value, dtype=torch.float32).double()


def precise(tensor):
    return [precise(part) for part in tensor] if tensor.ndim else mp.mpf(tensor.item())


def parameters(row):
    return {name: rounded(value) for name, value in row.items() if name != "at"}


def built(family, row, dtype):
    params = {
        name: value.to(dtype).requires_grad_(name != "total_count") for name, value in parameters(row).items()
    }
    return family(**params), [value for value in params.values() if value.requires_grad]


def values_of(family, row):
    if "at" in row:
        return list(rounded(row["at"]))
    d = family(**parameters(row))
    points = d.icdf(torch.tensor(LEVELS, dtype=torch.float64)).float().double().unique()
    lower, upper = td._core.support.bounds(d.support)
    normal = (points == 0) | (points.abs() > 1e-30) & (points.abs() < 1e30)
    return list(points[normal & (d.support.is_discrete | (points > lower) & (points < upper))])


def expectations(table, index):
    """Yields (method, value or None, answer)."""
    row, formulas = table.rows[index], table.formulas
    params = {name: precise(value) for name, value in parameters(row).items()}
    pointwise = [name for name in ("log_prob", "cdf", "survival") if name in formulas]
    for value in values_of(table.family, row) if pointwise else ():
        answers = {name: formulas[name](precise(value), **params) for name in pointwise}
        for name, other in (("cdf", "survival"), ("survival", "cdf")):
            if name in answers and (answers[name] < 0.5 or other in answers):
                small = answers[name] < 0.5
                answers[f"log_{name}"] = mp.log(answers[name]) if small else mp.log1p(-answers[other])
        yield from ((name, value, want) for name, want in answers.items())
    for name in formulas.keys() - {*pointwise, "kl"}:
        yield name, None, formulas[name](**params)
    if "kl" in formulas and index:
        other = {name: precise(value) for name, value in parameters(table.rows[index - 1]).items()}
        yield "kl", None, formulas["kl"](params, other)


def fault(table, index, method, value, want, dtype):
    d, learned = built(table.family, table.rows[index], dtype)
    if method == "kl":
        got = td.kl_divergence(d, built(table.family, table.rows[index - 1], dtype)[0])
    else:
        got = getattr(d, method)
        got = got(value.to(dtype)) if value is not None else got() if callable(got) else got
    want = torch.tensor(
        [float(w) for w in want] if isinstance(want, list) else float(want), dtype=torch.float64
    )
    floor = FLOORS.get(method, torch.finfo(dtype).tiny * 1e8)
    close = (got.double() - want).abs() <= TOLERANCE[dtype] * want.abs().clamp(min=floor)
    if got.dtype != dtype or not ((close & want.isfinite()) | (got == want.to(dtype))).all():
        return f"got {got.tolist()} in {got.dtype}, want {want.tolist()}"
    if got.requires_grad and (got.abs() < 1e15).all():
        grads = torch.autograd.grad(2 * got.sum(), learned, allow_unused=True)
        if not all(grad is None or grad.isfinite().all() for grad in grads):
            return f"gradients {grads}"
    return None


def quantile_faults(table, index, dtype):
    """The exact cdf must cross each level within the tolerance of its quantile."""
    row, formulas = table.rows[index], table.formulas
    params = {name: precise(value) for name, value in parameters(row).items()}
    d, _ = built(table.family, row, dtype)
    lower, upper = map(float, td._core.support.bounds(d.detach().support))
    tolerance = TOLERANCE[dtype]
    levels = rounded(LEVELS)
    for level, x in zip(levels.tolist(), d.icdf(levels.to(dtype)).tolist(), strict=True):
        if math.isinf(x):
            before, after = sorted((x, math.copysign(torch.finfo(dtype).max, x)))
        else:
            step = 16 * torch.finfo(dtype).eps * abs(x) + torch.finfo(dtype).tiny
            before, after = x - tolerance * abs(x) - step, x + tolerance * abs(x) + step
            if d.support.is_discrete:
                before, after = math.ceil(x - step - 0.5) - 1, math.floor(x + step)
        cdf = [
            0
            if end < lower or end == -math.inf
            else 1
            if end >= upper
            else formulas["cdf"](mp.mpf(end), **params)
            for end in (before, after)
        ]
        slack = tolerance * min(level, 1 - level)
        if not cdf[0] - slack <= level <= cdf[1] + slack:
            yield f"{dtype} icdf({level}): got {x}, about which the cdf is {[float(c) for c in cdf]}"


@pytest.mark.parametrize(("table", "index"), ROWS)
def test_against_mpmath(table, index):
    faults = []
    with mp.workdps(60):
        for method, value, want in expectations(table, index):
            for dtype in TOLERANCE:
                if problem := fault(table, index, method, value, want, dtype):
                    faults.append(f"{dtype} {method}({'' if value is None else value.tolist()}): {problem}")
        if "cdf" in table.formulas:
            faults += [problem for dtype in TOLERANCE for problem in quantile_faults(table, index, dtype)]
    assert not faults, "\n".join([str(table.rows[index]), *faults])
