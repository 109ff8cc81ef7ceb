import gc
import weakref

import numpy as np
import pytest
import torch
from torch.utils import _pytree

import tensordist as td
from tests.containers.kinds import Label


def test_equal_objects_stack_as_any_others():
    class Record(td.TensorDataClass):
        note: td.NonTensorData

    a, b = td.NonTensorData({}), td.NonTensorData({}, batch_size=[1])
    assert torch.stack((a, a)).data == [{}, {}]
    stacked = torch.stack((b, b))
    assert stacked.data == stacked.contiguous().data == [[{}], [{}]]
    assert stacked.reshape(-1).data == stacked.squeeze(dim=1).data == [{}, {}]
    assert Record(note=stacked, shape=(2, 1))[0].note.data == [{}]


def test_identity_is_kept():
    first, second = Label(), Label()
    x, y = td.NonTensorData(first, (1,)), td.NonTensorData(second, (1,))
    c = torch.cat([torch.cat([x, x]), y])
    assert list(map(id, c.data)) == [id(first), id(first), id(second)]
    assert list(map(id, torch.stack([c[2], c[0]]).data)) == [id(second), id(first)]


def test_lists_and_arrays_have_one_entry_per_element_and_other_objects_are_shared():
    c = td.TensorDict({"name": np.array(["ab", "cd"]), "tags": [["x"], ["y", "z"]], "task": "walk"}, (2,))
    assert (c[0]["name"], c[1]["tags"], c[1]["task"]) == ("ab", ["y", "z"], "walk")
    assert type(c[0]["name"]) is str
    assert (c["task"].item(), c["task"].tolist()) == ("walk", ["walk", "walk"])
    with pytest.raises(ValueError, match="tolist"):
        c["name"].item()
    with pytest.raises(ValueError, match=r"'name'.*NonTensorData\(obj, shape\)"):
        td.TensorDict({"name": ["a", "b", "c"]}, (2,))


def test_a_write_changes_one_row():
    c = td.TensorDict({"task": "walk"}, (3,))
    c[1] = {"task": "run"}
    assert c["task"].data == ["walk", "run", "walk"]


def test_a_ring_buffer_frees_what_it_overwrites():
    ring, alive = td.TensorDict({"item": None}, (4,)), weakref.WeakSet()
    for step in range(40):
        alive.add(item := Label())
        ring[step % 4] = td.TensorDict(item=item)
    gc.collect()
    assert len(alive) == 4


def test_a_shared_object_takes_constant_memory():
    assert td.NonTensorData("x", (10**6, 10**6)).transpose(0, 1)[5:, 3].shape == (10**6 - 5,)


def test_a_shared_object_passes_through_maps_and_compile():
    label = Label()
    c = td.TensorDict({"x": torch.ones(3), "label": label}, (3,))
    compiled = torch.compile(lambda c: torch.stack([c, c * 2])[1], backend="eager", fullgraph=True)
    for result in (compiled(c), _pytree.tree_map(lambda x: x * 2, c), torch.vmap(lambda row: row * 2)(c)):
        assert result["label"].item() is label
        assert (result["label"].shape, result["x"].tolist()) == ((3,), [2, 2, 2])


def test_a_dict_of_functions_is_applied_key_by_key():
    x = td.TensorDict({"u": torch.full((2,), 3.0), "v": {"w": torch.full((2,), 3.0)}}, (2,))
    for shape in ((), (2,)):
        rules = td.TensorDict({"u": torch.add, "v": {"w": torch.mul}}, shape)
        for result in (
            x.apply(lambda a, f, b: f(a, b), rules, x),
            x.named_apply(lambda _, a, f: f(a, a), rules),
        ):
            assert (result["u"].tolist(), result["v", "w"].tolist()) == ([6, 6], [9, 9])
    assert rules.apply(lambda f, a: f(a, a), x)["v", "w"].tolist() == [9, 9]
