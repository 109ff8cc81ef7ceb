"""Each kind of container, built so that every leaf tells the number of its row."""

import torch
from torch import Tensor

import tensordist as td


class Step(td.TensorDataClass):
    obs: Tensor
    done: Tensor
    extra: td.TensorContainer | None = None
    task: str = "walk"


class Label:
    """An object that refuses `==`."""

    def __eq__(self, other):
        raise AssertionError("objects must never be compared")

    __hash__ = object.__hash__


LABELS = [Label() for _ in range(97)]
SHARED = Label()


def vector(rows, size):
    return rows[..., None] * 10.0 + torch.arange(size)


def objects(rows):
    flat = td.NonTensorData.from_list(LABELS)
    return flat[(rows % len(LABELS)).flatten()].reshape(rows.shape)


def flat_dict(rows):
    return td.TensorDict(
        {"id": rows.clone(), "vector": vector(rows, 3), "empty": vector(rows, 0)}, rows.shape
    )


def dataclass(rows):
    return Step(obs=vector(vector(rows, 2), 1), done=rows % 2 == 0, shape=rows.shape)


def normal(rows):
    return td.Normal(vector(rows, 2), vector(rows, 2) + 1, event_dims=1)


def categorical(rows):
    return td.Categorical(logits=vector(rows, 3), mask=vector(rows, 3) % 3 != 0)


def nested(rows):
    deeper = td.TensorDict({"x": vector(rows, 2)}, (*rows.shape, 2))
    joint = td.Joint({"move": normal(rows), "pick": categorical(rows)})
    step = Step(obs=vector(rows, 2), done=rows % 3 == 0, extra=joint, shape=rows.shape)
    independent = td.Independent(td.Bernoulli(logits=vector(rows, 2)), 1)
    entries = {
        "step": step,
        "in": {"deeper": deeper, "bits": independent, "label": objects(rows)},
        "none": {},
    }
    return td.TensorDict({**entries, "shared": SHARED}, rows.shape)


def hollow(rows):
    return td.TensorDict({}, rows.shape)


KINDS = [flat_dict, dataclass, normal, categorical, objects, nested, hollow]


def assert_same(got, want):
    assert type(got) is type(want)
    assert type(got.shape) is torch.Size
    assert got.shape == want.shape
    if isinstance(want, Tensor):
        assert got.dtype == want.dtype
        assert torch.equal(got, want)
    elif isinstance(want, td.NonTensorData):
        assert all(a is b for a, b in zip(got.flatten().tolist(), want.flatten().tolist(), strict=True))
    else:
        assert got._static == want._static
        assert got._data.keys() == want._data.keys()
        for key, leaf in want._data.items():
            assert_same(got._data[key], leaf)
