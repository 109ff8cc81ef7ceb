"""Files of format 1 open in every release. If a test here fails, mend the reader and never the files."""

from pathlib import Path

import numpy as np
import pytest
import torch

import tensordist as td
from tests.storage.samples import Phase, Step, assert_same

FIXTURES = Path(__file__).parent / "fixtures"


def contents():
    x = torch.tensor([[0.5, -1.0], [2.0, 0.25], [0.0, 4.0]])
    normal = td.Normal(x, 0.5, event_dims=1, validate_args=False)
    categorical = td.Categorical(logits=x, mask=x < 3)
    entries = {
        "x": x,
        "same": x,
        "nested": {
            "count": torch.tensor([1, 2, 3]),
            "half": x.bfloat16(),
            "complex": x * 1j,
            "none": x[:, :0],
        },
        "unsigned": torch.tensor([1, 2, 65535], dtype=torch.uint16),
        "names": ["a", "b", "c"],
        "repeats": td.NonTensorData.from_list([None, "b", None]),
        "long": "text " * 300,
        "step": Step(x.double(), task="run", shape=(3,)),
        "normal": normal,
        "categorical": categorical,
        "joint": td.Joint({"move": normal, "pick": categorical}),
    }
    return td.TensorDict(entries, shape=(3,), device="cpu")


def every_tag():
    numbers = [True, 1, 2.5, 2**70, float("-inf"), 1 - 2j, np.float32(0.5), np.arange(2, dtype="<i2")]
    others = [b"\xff", bytearray(b"a"), torch.Size([2]), torch.int8, torch.device("cpu"), Phase.TEST]
    return td.NonTensorData({"numbers": numbers, (1, "a"): others, frozenset({1}): {2}}, shape=(3,))


@pytest.mark.parametrize("mmap", [False, True])
def test_format_1(mmap):
    loaded = td.load(FIXTURES / "format-1.safetensors", mmap=mmap)
    assert_same(loaded, contents().update(objects=every_tag()))
    draws = {"move": loaded["x"], "pick": torch.tensor([0, 1, 0])}
    assert_same(loaded["joint"].log_prob(draws), contents()["joint"].log_prob(draws))


def test_a_checkpoint_of_the_first_release():
    assert_same(torch.load(FIXTURES / "format-1.checkpoint"), contents())
