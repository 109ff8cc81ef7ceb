"""The precision policy: families say that they need float64, and only the kernels' decorators provide it."""

import re
import sys
from pathlib import Path

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import tensordist as td
from tensordist._kernels import precision
from tensordist.testing._subject import answer
from tests.cases import ORDINARY
from tests.families.crossing import each, tensors_of

IDIOMS = re.compile(
    r"\.double\(|torch\.(float64|double)|\bwide[(=]|is_(cpu|cuda|mps|meta|compiling)|device\.type"
)
ONE_EACH = list({type(case.build()): case for case in reversed(ORDINARY)}.values())
SUMMARIES = ("sample", "rsample_and_log_prob", "entropy", "mean", "stddev", "mode")


def test_no_family_chooses_a_precision_or_a_back_end():
    paths = sorted((Path(td.__file__).parent / "_families").rglob("*.py"))
    assert paths
    lines = [(path.name, line) for path in paths for line in path.read_text(encoding="utf-8").splitlines()]
    assert [(name, line) for name, line in lines if IDIOMS.search(line)] == []


class NoFloat64(TorchDispatchMode):
    """Stands in for a device that has float64 only under a decorator, which could lend the work to the CPU."""

    def __torch_dispatch__(self, operation, types, arguments=(), options=None):
        result = operation(*arguments, **(options or {}))
        if any(tensor.dtype is torch.float64 for tensor in tensors_of(result)):
            frame = sys._getframe()
            while frame is not None and frame.f_code.co_filename != precision.__file__:
                frame = frame.f_back
            assert frame is not None, f"{operation} made float64 outside the decorators"
        return result


@each(ONE_EACH)
def test_float64_arises_only_under_the_decorators(case, monkeypatch):
    monkeypatch.setattr("tensordist._kernels.normal.has_float64", lambda device: False)
    d = case.build().float()
    value, level = d.sample(), torch.tensor(0.25)
    with NoFloat64():
        results = [answer(d, name) for name in SUMMARIES]
        results += [answer(d, "log_prob", value), answer(d, "cdf", value), answer(d, "icdf", level)]
        results.append(answer(td, "kl_divergence", d, d))
    assert torch.float64 not in {tensor.dtype for tensor in tensors_of(results)}


@pytest.mark.parametrize("name", td.special.__all__)
def test_special_functions_are_under_the_decorators(name):
    with NoFloat64():
        shapes = (2.0, 3.0) if "beta" in name else (2.0,) if "gamma" in name else ()
        assert getattr(td.special, name)(*shapes, torch.tensor(0.25)).dtype is torch.float32
