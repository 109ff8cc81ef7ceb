"""Files of format 1 open in every release. If a test here fails, mend the reader and never the files."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

import tensordist as td
from tests.storage import released_modules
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


def test_whole_modules_of_the_first_release():
    got, want = torch.load(FIXTURES / "format-1.modules", weights_only=False), released_modules.contents()
    x = torch.tensor([1.0, 2.0, 2.5])
    for old, new in zip(got["modules"], want["modules"], strict=True):
        torch.testing.assert_close(old.state_dict(), new.state_dict())
        torch.testing.assert_close(old().log_prob(x), new().log_prob(x))
    torch.testing.assert_close(got["bent"][1:].log_prob(x[1:]), want["bent"].log_prob(x)[1:])
    assert [support.check(x).tolist() for support in got["supports"]] == [[True] * 3] * 2
    want["head"].load_state_dict(got["head"].state_dict())
    assert td.kl_divergence(got["head"](x), want["head"](x)) == 0


def test_such_a_pickle_imports_tensordist_itself():
    program = (
        "import pickle; print(pickle.loads(b'ctensordist._families.composite.opaque\\nOpaque\\n.').__name__)"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "Shared\n"
