import pytest

import tensordist as td
from tensordist._kernels import native


@pytest.fixture
def extension():
    if td.backend() != "native":
        pytest.skip("the native kernels are off, or were not built")
    return native._extension


@pytest.fixture(params=["baseline", "avx2", "avx512"])
def instructions(request, extension):
    if request.param not in extension.INSTRUCTION_SETS:
        pytest.skip(f"this CPU has no {request.param}")
    extension.use_instructions(request.param)
    yield
    extension.use_instructions(extension.INSTRUCTION_SETS[-1])


@pytest.fixture
def calls(extension, monkeypatch):
    """The names of the kernels that have computed a whole result or gradient, with no help from torch."""
    names, forward, backward = [], extension.forward, extension.backward

    def watched_forward(number, *rest):
        found = forward(number, *rest)
        if found is not None and not found[0] & native._SAW_NOT_FINITE:
            names.append(extension.KERNELS[number])
        return found

    def watched_backward(number, *rest):
        found = backward(number, *rest)
        if found is not None:
            names.append(f"{extension.KERNELS[number]} backward")
        return found

    monkeypatch.setattr(extension, "forward", watched_forward)
    monkeypatch.setattr(extension, "backward", watched_backward)
    return names
