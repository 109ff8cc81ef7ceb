import re
import zlib

import pytest
import torch


def pytest_addoption(parser):
    parser.addoption("--every-case", action="store_true", help="run the slow crossings on all their cases")


def pytest_collection_modifyitems(config, items):
    """A slow crossing meets a fixed share of the table, which is another share for each of them."""

    def is_kept(item):
        mark = item.get_closest_marker("thinned")
        return mark is None or zlib.crc32(item.name.encode()) // 256 % mark.args[0] == 0

    if not config.getoption("--every-case"):
        config.hook.pytest_deselected(items=[item for item in items if not is_kept(item)])
        items[:] = filter(is_kept, items)


@pytest.fixture(autouse=True)
def fixed_settings():
    """Seed every test, and undo the change to torch's validation default that TorchRL, Pyro and zuko make on import."""
    torch.manual_seed(0)
    torch.set_num_threads(1)
    torch.distributions.Distribution.set_default_validate_args(True)


@pytest.fixture(autouse=True)
def supported_compiler(monkeypatch):
    def skip(*args, **kwargs):
        pytest.skip("compiling and exporting need torch 2.9")

    if torch.__version__ < "2.9":
        monkeypatch.setattr(torch, "compile", skip)
        monkeypatch.setattr(torch.export, "export", skip)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call():
    try:
        return (yield)
    except (NotImplementedError, RuntimeError) as error:
        if torch.__version__ < "2.13" and re.search(r"aten(::|\.)_standard_gamma", str(error)):
            pytest.skip("torch cannot trace its gamma sampler before 2.13")
        raise
