"""Each kind of ordinary input, crossed with each place that takes it."""

import dataclasses
import inspect
import os
import subprocess
import sys
from fractions import Fraction
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.stats
import torch
from gymnasium import spaces
from torch.testing import assert_close

import tensordist as td

NUMBERS = [0.25, 0.5, 0.125]


def read_only(array):
    array.flags.writeable = False
    return array


class Foreign:
    def __array__(self, dtype=None, copy=None):
        return np.array(NUMBERS)

    def __len__(self):
        return 3


ARRAYS = {
    "array": lambda: np.array(NUMBERS),
    "reversed": lambda: np.array(NUMBERS[::-1])[::-1],
    "read-only": lambda: read_only(np.array(NUMBERS)),
    "big-endian": lambda: np.array(NUMBERS, ">f8"),
    "long double": lambda: np.array(NUMBERS, np.longdouble),
    "field of records": lambda: np.array([(1, x) for x in NUMBERS], "u1,f8")["f1"],
    "nothing masked": lambda: np.ma.array(NUMBERS, mask=False),
    "series": lambda: pd.Series(NUMBERS),
    "filtered series": lambda: pd.Series([9.0, *NUMBERS]).iloc[1:],
    "shuffled labels": lambda: pd.Series(NUMBERS, index=[2, 0, 1]),
    "nullable": lambda: pd.Series(NUMBERS, dtype="Float64"),
    "index": lambda: pd.Index(NUMBERS),
    "foreign": Foreign,
}


class Row(td.TensorDataClass):
    x: torch.Tensor


def written(value, dtype=torch.float32):
    target = td.TensorDict(x=torch.zeros(3, dtype=dtype), shape=(3,))
    target[:] = {"x": value}
    return target["x"]


def assigned(value):
    d = td.Normal(torch.zeros(3), 1.0)
    d.loc = value
    return d.loc


UNIT = td.Uniform(0.0, 1.0)
PLACES = {
    "parameter": lambda x: td.Normal(x, 1.0).loc,
    "vector parameter": lambda x: td.Dirichlet(x).concentration,
    "assigned parameter": assigned,
    "log_prob": lambda x: -td.Exponential(1.0).log_prob(x),
    "masked log_prob": lambda x: -td.Masked(td.Exponential(1.0), True).log_prob(x),
    "joint log_prob": lambda x: -td.Joint({"a": td.Exponential(1.0)}).log_prob({"a": x}),
    "cdf": UNIT.cdf,
    "icdf": UNIT.icdf,
    "isf": lambda x: 1 - UNIT.isf(x),
    "fit": lambda x: td.fit(td.Normal, [x, x], scale=1.0).loc,
    "special": lambda x: td.special.betainc(1.0, 1.0, x),
    "leaf": lambda x: td.TensorDict(x=x, shape=(3,)).flip(0)["x"].flip(0),
    "list of parameters": lambda x: td.Normal([x, x], 1.0).loc[1],
    "field": lambda x: Row(x, shape=(3,)).flip(0).x.flip(0),
    "column": lambda x: td.TensorSet(x).flip(0)["0"].flip(0),
    "write": written,
    "operand": lambda x: (td.TensorDict(x=torch.zeros(3), shape=(3,)) + x)["x"],
    "pad value": lambda x: td.pad(torch.zeros(1, 3), 1, value=x)[1],
    "objects": lambda x: torch.tensor(np.array(td.NonTensorData.from_list(x).tolist())),
    "action": td.PolicyHead(1, spaces.Box(0, 1, (3,))).from_space,
}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("place", PLACES)
def test_every_array_gives_its_numbers_by_position(place):
    for kind, make in ARRAYS.items():
        assert_close(PLACES[place](make()), torch.tensor(NUMBERS), check_dtype=False, msg=kind)


@pytest.mark.parametrize("place", PLACES)
def test_hidden_entries_are_refused(place):
    with pytest.raises(ValueError, match="masked array"):
        PLACES[place](np.ma.array(NUMBERS, mask=[0, 1, 0]))


def test_tables_follow_the_rows_and_are_not_written_to():
    table = pd.DataFrame({"a": [1.0, 2, 3], "b": [4.0, 5, 6], "name": list("xyz")}, index=[7, 5, 6])
    rows = td.TensorDict(ab=table[["a", "b"]], a=table["a"], name=table["name"], shape=(3,))
    picked = rows[pd.Series([2, 0], index=[1, 0])]
    assert (picked["ab"].tolist(), picked["name"].tolist()) == ([[3, 6], [1, 4]], ["z", "x"])
    assert rows[table["a"] > 1]["a"].tolist() == rows[np.array([2, 1])[::-1]]["a"].tolist() == [2, 3]
    assert td.NonTensorData.from_list(table).tolist()[1] == [2, 5, "y"]
    rows[0] = rows[1]
    assert table["a"].tolist() == [1, 2, 3]
    assert td.TensorDict(lookup=table, shape=(2,))[0]["lookup"] is td.TensorDict(t=table)["t"] is table
    assert td.TensorDict(each=[table, table[:1]], shape=(2,))[0]["each"] is table
    rows[:] = {"ab": 0, "a": 0, "name": table["name"][::-1]}
    assert rows["name"].tolist() == list("zyx")
    with pytest.raises(ValueError, match=r"starts with the batch shape \(2,\)"):
        td.TensorDict(a=table["a"], shape=(2,))

    class Static(td.TensorDataClass):
        a: pd.Series

    with pytest.raises(TypeError, match="would not follow the batch"):
        Static(table["a"], shape=(3,))


FORMS = [lambda x: x, lambda x: np.array(x)[()], np.array, lambda x: [x] * 3, lambda x: pd.Series([x] * 3)]


@pytest.mark.parametrize("form", FORMS)
def test_a_number_is_never_turned_into_another(form):
    for number, dtype in [
        (300, torch.uint8),
        (-1, torch.uint8),
        (1e60, torch.float32),
        (10**5, torch.float16),
    ]:
        with pytest.raises(ValueError, match=f"key 'x': {dtype} cannot hold"):
            written(form(number), dtype)
    with pytest.raises(ValueError, match=r"total_count: .* cannot hold 20000001"):
        td.Binomial(form(20000001), 0.5)
    with pytest.raises(ValueError, match=r"total_count: .* cannot hold 20000001"):
        td.Binomial(torch.ones(3), 0.5).total_count = form(20000001)
    with pytest.raises(ValueError, match=r"loc: .* cannot hold 1e\+60"):
        assigned(form(1e60))
    assert written(form(255), torch.uint8).tolist() == [255] * 3
    assert written(form(0.1), torch.float64).tolist() == [0.1] * 3
    assert written(form(np.inf)).isinf().all()


def test_python_numbers_that_overflow_the_default_dtype():
    for make in (lambda x: td.TensorDict(x=x), lambda x: td.Normal(x, 1.0)):
        with pytest.raises(ValueError, match="float32 cannot hold"):
            make([1.0, 1e60])


@pytest.mark.parametrize("form", FORMS)
def test_a_value_keeps_the_digits_that_matter(form):
    normal, beta = td.Normal(0.0, 1.0), td.Beta(2.0, 3.0)
    for method, value, expected in [
        (normal.icdf, 1 - 1e-10, scipy.stats.norm.ppf(1 - 1e-10)),
        (normal.icdf, 1 - 3e-7, scipy.stats.norm.ppf(1 - 3e-7)),
        (normal.isf, 1 - 1e-10, scipy.stats.norm.isf(1 - 1e-10)),
        (lambda x: normal.interval(x)[1], 1 - 1e-10, scipy.stats.norm.isf((1 - (1 - 1e-10)) / 2)),
        (normal.icdf, 1e-60, scipy.stats.norm.ppf(1e-60)),
        (beta.log_prob, 1 - 1e-10, scipy.stats.beta.logpdf(1 - 1e-10, 2, 3)),
        (td.Masked(beta, True).log_prob, 1 - 1e-10, scipy.stats.beta.logpdf(1 - 1e-10, 2, 3)),
        (td.Cauchy(0.0, 1.0).log_survival, 1e60, -np.log(np.pi * 1e60)),
        (td.Normal(2e7, 1.0).cdf, 20000001, scipy.stats.norm.cdf(1)),
    ]:
        got = method(form(value))
        assert got.dtype is torch.float32
        np.testing.assert_allclose(got, expected, rtol=1e-6)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("bound", [0.1, 0.7, 0.999, 0.9999, 1000.1, 1000.3])
def test_a_value_on_a_rounded_bound_stays_on_it(form, bound):
    for d in (td.Uniform(bound, 2000.0), td.ClampedNormal(bound, 1.0, -1.0, bound), td.Delta(bound)):
        assert (d.log_prob(form(bound)) == d.log_prob(torch.tensor(bound))).all()
    assert td.Poisson(2.0).log_prob(form(0.1 * 3 * 10)).isfinite().all()


@pytest.mark.parametrize("d", [td.TanhNormal(0.0, 1.0), td.ScaledBeta(2.0, 3.0), td.Beta(2.0, 3.0)], ids=repr)
def test_a_value_does_not_depend_on_its_neighbours(d):
    values = np.array([1.0, 1 - 1e-12, 0.3])
    assert_close(d.log_prob(values), torch.stack([d.log_prob(x) for x in values]))


def test_other_numbers():
    for number in (Fraction(1, 2), [10**30], np.uint64(3), np.longdouble(2)):
        assert_close(td.Normal(number, 1.0).loc, torch.tensor(np.array(number, np.float32)))
    assert written(np.uint64(3), torch.uint8).tolist() == [3] * 3
    assert td.Cauchy(0.0, 1.0).log_prob(10**30).item() == pytest.approx(scipy.stats.cauchy.logpdf(1e30))


def test_errors_name_the_cause(tmp_path):
    c = td.TensorDict(x=torch.zeros(3), shape=(3,))
    with pytest.raises(TypeError, match="has no parameter scale and is missing its parameter rate"):
        td.Gamma(2.0, scale=3.0)
    with pytest.raises(TypeError, match=r"gives its rows, so use keys\(\)"):
        [c[k] for k in c]
    for call in (torch.sort, torch.exp, lambda x: torch.matmul(torch.ones(3), x)):
        for subject in (c, td.Normal(c["x"], 1.0)):
            with pytest.raises(TypeError, match=rf"\(\) is not defined for a {type(subject).__name__}"):
                call(subject)
    assert (torch.ones(3) + c)["x"].tolist() == [1, 1, 1]
    with pytest.raises(ValueError, match="only paths in UTF-8"):
        td.load(tmp_path / "caf\udce9")


@pytest.mark.parametrize("name", ["containers.py", "kl_registry/__init__.py"])
def test_a_module_that_shadows_ours_is_named(name, tmp_path):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).touch()
    environment = os.environ | {"PYTHONPATH": str(Path(td.__file__).parents[1])}
    command = [sys.executable, "-c", "import tensordist"]
    result = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert f"{Path(name)} shadows the package" in result.stderr


def declared(base, **options):
    class Step(base, **options):
        obs: torch.Tensor
        gain: dataclasses.InitVar[float] = 1.0
        token: str = dataclasses.field(default="secret", repr=False)
        tags: tuple = dataclasses.field(default_factory=tuple, kw_only=True)
        hidden: torch.Tensor = dataclasses.field(default=None, init=False, repr=False)

        def __post_init__(self, gain):
            self.hidden = gain * self.obs

    return Step


@pytest.mark.parametrize("options", [{}, {"kw_only": True}])
def test_fields_behave_as_a_dataclass_s(options):
    ours, theirs = declared(td.TensorDataClass, **options), dataclasses.dataclass(declared(object), **options)
    *own, shape, device = map(str, inspect.signature(ours).parameters.values())
    assert own == list(map(str, inspect.signature(theirs).parameters.values()))
    assert (shape, device) == ("shape=None", "device=None")
    assert ours.__match_args__ == tuple(name for name in theirs.__match_args__ if name != "hidden")
    step = ours(obs=torch.ones(2), gain=3.0, shape=(2,))
    assert step[1].hidden == 3
    for text in (repr(step), step._repr_html_(), repr(td.TensorDict(step=step))):
        assert "obs" in text
        assert not any(word in text for word in ("secret", "token", "hidden"))
