import copy
import io
import pickle
import sys

import pytest
import torch

import tensordist as td
from tests.storage.samples import Buffer, Shifted, Step, assert_same, rollout


def through_torch(container, **options):
    file = io.BytesIO()
    torch.save(container, file)
    return torch.load(io.BytesIO(file.getvalue()), weights_only=True, **options)


ROUTES = {
    "pickle": lambda container: pickle.loads(pickle.dumps(container)),
    "old pickle": lambda container: pickle.loads(pickle.dumps(container, protocol=0)),
    "deepcopy": copy.deepcopy,
    "torch": through_torch,
}
route = pytest.mark.parametrize("route", ROUTES.values(), ids=ROUTES)


@route
@pytest.mark.parametrize("index", [..., 1, slice(0), None])
def test_the_copy_is_equal_and_its_own(route, index):
    original = rollout()
    got = route(original[index])
    assert_same(got, original[index])
    got[...] = rollout(start=9)[index]
    assert_same(original, rollout())


@route
def test_subclasses_keep_their_class_and_attributes(route):
    x = torch.ones(2)
    buffer = Buffer(step=Step(x), policy=Shifted(x, 1.0))
    buffer.cursor, buffer["policy"].label = 3, "actor"
    got = route(buffer)
    assert_same(got, buffer)
    assert (got.cursor, got["policy"].label) == (3, "actor")


@route
def test_parameters_stay_parameters_and_stay_shared(route):
    weight = torch.nn.Parameter(torch.ones(2))
    got = route({"weight": weight, "policy": td.Normal(weight, torch.ones(2))})
    assert got["policy"].loc is got["weight"] and got["weight"].requires_grad


@pytest.mark.parametrize("route", [ROUTES["pickle"], copy.deepcopy])
def test_any_object_that_python_can_copy(route):
    container = td.TensorDict(rule=len)
    container["owners"] = td.NonTensorData([container])
    got = route(container)
    assert got["rule"] is len and got["owners"][0] is got


def test_a_pickle_has_only_its_own_objects_and_no_private_module():
    data = pickle.dumps(rollout(100)[:2])
    assert b"row 1" in data and b"row 2" not in data
    assert b"containers" not in data and b"tensordist._" not in data


def test_map_location_moves_the_recorded_device():
    got = through_torch(rollout().to("cpu"), map_location="meta")
    assert got.device.type == got["policy"].device.type == "meta"


def test_a_plain_load_still_refuses_foreign_objects():
    with pytest.raises(pickle.UnpicklingError, match="Unsupported global"):
        through_torch(td.TensorDict(rule=len))


def test_a_class_that_is_defined_again_replaces_the_first(monkeypatch):
    others = set(torch.serialization.get_safe_globals())
    for _ in range(5):
        again = type("Again", (td.TensorDict,), {"__module__": "__main__"})
        monkeypatch.setattr(sys.modules["__main__"], "Again", again, raising=False)
        assert type(through_torch(again())) is again
    assert others <= set(torch.serialization.get_safe_globals())
