"""What FSDP does to inputs and outputs, with its own functions. tests/storage/ranks.py runs the whole of it."""

import dataclasses

import pytest
import torch
from torch.distributed.utils import _apply_to_tensors
from torch.nn.parallel.distributed import _find_tensors
from torch.testing import assert_close

import tensordist as td
from tests.cases import ORDINARY
from tests.storage.samples import Squashed, assert_same, rollout


def through_fsdp(container, dtype):
    return _apply_to_tensors(lambda x: x.to(dtype) if x.is_floating_point() else x, container)


@pytest.mark.parametrize("case", ORDINARY, ids=str)
def test_every_family_is_rebuilt(case):
    d = case.build()
    value, got = (
        d.sample().float() if d.dtype is torch.float32 else d.sample(),
        through_fsdp(d, torch.float32),
    )
    assert (type(got), got.shape, got.event_shape) == (type(d), d.shape, d.event_shape)
    assert_close(got.log_prob(value), d.float().log_prob(value))


class Batch(td.TensorDict):
    def __init__(self, size):
        super().__init__({"x": torch.ones(size)}, (size,))
        self.note = "kept"


def test_containers_are_rebuilt():
    ragged = td.stack_nt([td.TensorSet(x=torch.ones(n)) for n in (2, 3)])
    for container in (rollout(), rollout()[0], td.TensorSet(torch.ones(2)), Batch(2)):
        assert_same(through_fsdp(container, torch.float64), container.double())
    assert_same(through_fsdp(ragged, torch.float64).to_padded(), ragged.double().to_padded())
    assert through_fsdp(Batch(2), torch.float64).note == "kept"
    squashed = through_fsdp(Squashed(torch.zeros(2), torch.tensor(1.0)), torch.float64)
    assert squashed.loc is squashed.base_dist.loc
    with pytest.raises(TypeError, match=r"cannot change \['scale'\]"):
        dataclasses.replace(td.Normal(0.0, 1.0), scale=2.0)


def test_an_unchanged_replacement_is_a_view():
    d = td.Normal(torch.zeros(3), 1.0)
    through_fsdp(d, torch.float32)[0] = td.Normal(5.0, 9.0)
    assert (d.loc.tolist(), d.scale.tolist()) == ([5, 0, 0], [9, 1, 1])


def test_shared_tensors_are_found_and_cast():
    class Projected(td.TensorDistribution):
        features: td.Parameter = td.parameter(td.constraints.real)
        weight: torch.Tensor = td.shared()

    d = Projected(torch.zeros(2), torch.nn.Parameter(torch.ones(3)))
    assert any(x is d.weight for x in _find_tensors(d))
    assert (through_fsdp(d, torch.float64).weight.dtype, d.weight.dtype) == (torch.float64, torch.float32)
