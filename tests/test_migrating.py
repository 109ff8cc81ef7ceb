"""Names for those who come from tensorcontainer and tensorset. None may break a user's own."""

import pytest
import tensorcontainer.tensor_distribution
import torch
from torch.testing import assert_close

import tensordist as td
from tensordist import tensor_distribution
from tests.cases import ORDINARY


def test_every_family_has_its_tensor_name():
    families = {name: x for name in td.__all__ if isinstance(x := getattr(td, name), type)}
    expected = {f"Tensor{name}": x for name, x in families.items() if td.TensorDistribution in x.__mro__[1:]}
    expected |= {"TensorDistribution": td.TensorDistribution, "TensorDirac": td.Delta}
    assert {name: getattr(tensor_distribution, name) for name in tensor_distribution.__all__} == expected
    assert {name for name in dir(tensorcontainer.tensor_distribution) if name.startswith("Tensor")} <= set(
        expected
    )


@pytest.mark.parametrize("case", ORDINARY, ids=str)
def test_dist_is_torch_s_class_or_itself(case):
    d = case.build()
    try:
        assert type(d.dist()) is type(d.to_torch())
    except NotImplementedError:
        assert d.dist() is d


def test_base_distribution():
    base = td.Normal(torch.zeros(2), 1.0)
    assert td.Independent(base_distribution=base, reinterpreted_batch_ndims=1).base_distribution is base
    assert td.TransformedDistribution(base, td.ExpTransform()).base_distribution is base


def test_data_is_a_live_mapping():
    x = torch.zeros(2)
    c = td.TensorDict(x=x, inner={"y": x}, shape=(2,))
    assert (list(c.data), len(c.data), 0 in c.data) == (["x", "inner"], 2, False)
    assert c.data["x"] is c.data["inner"].data["y"] is x
    c.data["z"] = c.data.pop("x")
    assert list(c.keys()) == list(td.TensorDict(c.data, (2,)).keys()) == ["inner", "z"]
    with pytest.raises(td.MismatchError):
        c.data["bad"] = torch.zeros(3)


def test_symlog_and_symexp():
    x = torch.tensor([-1e30, -2.0, -1e-20, 0.0, 3.0], dtype=torch.float64, requires_grad=True)
    y = td.special.symlog(x)
    assert_close(y, x.sign() * x.abs().log1p(), atol=0, rtol=1e-15)
    assert_close(td.special.symexp(y), x, atol=0, rtol=1e-13)
    assert_close(torch.autograd.grad(y.sum(), x)[0], 1 / (1 + x.abs()))


def test_tensorset_s_names():
    s = td.TensorSet(torch.zeros(2), mask=torch.ones(2, dtype=torch.bool))
    for columns in (s, td.stack_nt([s, s[:1]])):
        assert columns.num_columns == 2
        assert [x.dtype for x in columns.all_columns] == [torch.float32, torch.bool]
    padded = s.pad(1, 0, value_dict={0: -1, "mask": False, "absent": 3})
    assert [x.tolist() for x in padded.all_columns] == [[0, 0, -1], [True, True, False]]
    with pytest.raises(ValueError, match="no pad value for key 'mask'"):
        s.pad(1, 0, value_dict={0: -1})
    with pytest.raises(TypeError, match="not both"):
        s.pad(1, 0, 1, {0: -1, "mask": False})
    for columns in (td.stack_nt([s, s[:1]]), s):
        assert columns.to_device("meta") is columns
        assert {x.device.type for _, x in columns._tensors()} == {columns.device.type} == {"meta"}


NEW_NAMES = [
    (td.TensorDict, "data"),
    *[(td.TensorSet, name) for name in ("data", "num_columns", "all_columns", "to_device")],
    *[(lambda: td.Normal(0.0, 1.0), name) for name in ("dist", "interval", "crps", "skewness")],
    (lambda: td.Independent(td.Normal(0.0, 1.0), 0), "base_distribution"),
    (lambda: td.TransformedDistribution(td.Normal(0.0, 1.0), []), "base_distribution"),
]


@pytest.mark.parametrize(("make", "name"), NEW_NAMES)
def test_a_subclass_keeps_its_own_attribute_or_its_mixin_s(make, name):
    def of_class(*bases, **body):
        new = object.__new__(type("Mine", bases, body))
        new.__setstate__(make().__getstate__())
        return new

    mine = of_class(type(make()))
    setattr(mine, name, 7)
    assert getattr(mine, name) == getattr(mine[None], name) == 7
    assert getattr(of_class(type(make()), type("Mixin", (), {name: 8})), name) == 8


def test_keys_fields_and_parameters_keep_their_names():
    class Dotted(td.TensorDict):
        def __getattr__(self, name):
            if name.startswith("_"):
                raise AttributeError(name)
            return self[name]

    x = torch.ones(2)
    assert Dotted({"data": x}).data is x
    for name in ("data", "dist", "sum", "lerp", "base_distribution", "repeat_interleave"):
        body = {"__annotations__": {name: torch.Tensor}}
        record = type(td.TensorDataClass)("Record", (td.TensorDataClass,), dict(body))(x, shape=(2,))
        family = type("Family", (td.TensorDistribution,), body | {name: td.parameter(td.constraints.real)})
        assert getattr(torch.sum(record), name) == 2
        assert getattr(torch.repeat_interleave(family(x), 2), name).shape == (4,)
