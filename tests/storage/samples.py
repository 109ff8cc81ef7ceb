"""Containers to store, and the strict comparison that every way of storing them must pass."""

import enum

import numpy as np
import torch

import tensordist as td
from tensordist._core.shared import Shared


class Phase(enum.Enum):
    TRAIN = 1
    TEST = 2


class Step(td.TensorDataClass):
    obs: torch.Tensor
    extra: torch.Tensor | None = None
    task: str = "walk"


class Buffer(td.TensorDict):
    pass


class Shifted(td.Normal):
    pass


class Squashed(td.TransformedDistribution):
    """The usual way to subclass torch's: attributes that are also the base's parameters."""

    def __init__(self, loc, scale):
        self.loc, self.scale = loc, scale
        super().__init__(td.Normal(loc, scale), [td.TanhTransform()])


def rollout(rows=4, start=0):
    """A container with one of everything, whose values follow from the row numbers."""
    steps = torch.arange(start, start + rows)
    obs = steps[:, None] * torch.tensor([1.0, -0.5, 0.25])
    entries = {
        "obs": obs,
        "done": steps % 2 == 0,
        "name": td.NonTensorData.from_list([f"row {i}" for i in steps.tolist()]),
        "info": {"step": steps, "limits": {1, 2}},
        "policy": td.Normal(obs + 1, 0.5, event_dims=1, validate_args=False),
        "step": Step(obs.double(), task="run", shape=(rows,)),
    }
    return td.TensorDict(entries, shape=(rows,))


def bits(tensor):
    flat = tensor.detach().resolve_conj().resolve_neg().reshape(-1)
    return torch.empty(len(flat), dtype=flat.dtype).copy_(flat).view(torch.uint8)


def assert_same(got, expected):
    """Equal in type, order, shape, dtype and bits, all the way down."""
    assert type(got) is type(expected)
    if isinstance(expected, torch.Tensor):
        assert (got.shape, got.dtype) == (expected.shape, expected.dtype)
        assert torch.equal(bits(got), bits(expected))
    elif isinstance(expected, td.NonTensorData):
        assert got.shape == expected.shape
        assert_same(got.tolist(), expected.tolist())
    elif isinstance(expected, td.TensorContainer):
        assert (got.shape, got.device) == (expected.shape, expected.device)
        assert_same(got._data, expected._data)
        assert_same(got._static, expected._static)
        assert_same(got._extra_state(), expected._extra_state())
    elif isinstance(expected, Shared) and isinstance(expected.value, torch.Tensor):
        assert_same(got.value, expected.value)
    elif isinstance(expected, dict):
        assert_same(list(got.items()), list(expected.items()))
    elif isinstance(expected, (list, tuple)):
        for mine, theirs in zip(got, expected, strict=True):
            assert_same(mine, theirs)
    elif isinstance(expected, (set, frozenset)):
        assert sorted(map(repr, got)) == sorted(map(repr, expected))
    elif isinstance(expected, np.ndarray):
        assert (got.dtype, got.shape, got.tobytes()) == (expected.dtype, expected.shape, expected.tobytes())
    else:
        assert repr(got) == repr(expected)  # This tells -0.0 from 0.0, and NaN equals itself.
