import numpy as np
import pytest
import torch
from torch.utils.data import ConcatDataset, DataLoader, StackDataset, Subset
from torch.utils.data._utils.pin_memory import pin_memory

import tensordist as td
from tests.storage.samples import assert_same, rollout

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create")

DATASETS = {
    "container": lambda data: data,
    "list": list,
    "subset": lambda data: Subset(data.flip(0), torch.arange(6, -1, -1)),
    "concat": lambda data: ConcatDataset([data[:2], data[2:]]),
}


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("dataset", DATASETS.values(), ids=DATASETS)
def test_batches_are_the_rows_in_order(dataset, workers):
    batches = list(DataLoader(dataset(rollout(7)), batch_size=3, num_workers=workers))
    assert_same(batches, list(rollout(7).split(3)))


def test_spawned_workers():
    loader = DataLoader(rollout(7), batch_size=3, num_workers=1, multiprocessing_context="spawn")
    assert_same(list(loader), list(rollout(7).split(3)))


def test_shuffling_keeps_the_leaves_of_a_row_together():
    shuffled = torch.cat(list(DataLoader(rollout(20), batch_size=6, shuffle=True)))
    order = shuffled["info", "step"]
    assert order.tolist() != sorted(order.tolist()) == list(range(20))
    assert_same(shuffled, rollout(20)[order])


@pytest.mark.parametrize("sampler", [np.array([3, -1]), [(0, 1), (3, 0)], [slice(2), slice(1, 3)]], ids=str)
def test_a_sampler_may_give_any_index(sampler):
    data = rollout(8).view(4, 2)
    assert_same(
        next(iter(DataLoader(data, batch_size=2, sampler=sampler))), torch.stack([data[i] for i in sampler])
    )


def test_the_work_of_a_batch_does_not_grow_with_its_rows():
    class Counting(torch.overrides.TorchFunctionMode):
        calls = 0

        def __torch_function__(self, func, types, args=(), kwargs=None):
            self.calls += 1
            return func(*args, **(kwargs or {}))

    def calls(batch_size):
        batches = iter(DataLoader(rollout(200), batch_size=batch_size))
        with Counting() as counter:
            next(batches)
        return counter.calls

    assert calls(2) == calls(200) > 0


def test_containers_inside_samples():
    data = rollout()
    batch = next(iter(DataLoader(StackDataset(policy=data["policy"], label=[5, 6, 7, 8]), batch_size=4)))
    assert_same(batch, {"policy": data["policy"], "label": torch.arange(5, 9)})


def test_a_collate_function_sees_rows():
    loader = DataLoader(rollout(), batch_size=2, collate_fn=lambda rows: [row["name"] for row in rows])
    assert list(loader) == [["row 0", "row 1"], ["row 2", "row 3"]]


def test_a_mapped_file_as_the_dataset(tmp_path):
    td.save(rollout(), tmp_path / "data")
    loader = DataLoader(td.load(tmp_path / "data", mmap=True), batch_size=2, num_workers=1)
    assert_same(torch.cat(list(loader)), rollout())


def test_the_loader_pins_every_tensor(monkeypatch):
    pinned = []
    monkeypatch.setattr(torch.Tensor, "pin_memory", lambda tensor: pinned.append(tensor) or tensor)
    batch = pin_memory(rollout())
    assert_same(batch, rollout())
    assert [id(tensor) for _, tensor in batch._tensors()] == list(map(id, pinned))


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_pinned_batches():
    batch = next(iter(DataLoader(rollout(), batch_size=2, pin_memory=True)))
    assert all(tensor.is_pinned() for _, tensor in batch._tensors())
