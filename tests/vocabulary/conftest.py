from contextlib import nullcontext

import pytest

import tensordist as td
from tensordist._kernels import tiled_softmax
from tensordist._kernels.native import torch_formulas_only


@pytest.fixture(params=["native", "torch"])
def either_backend(request):
    if request.param == "native" and td.backend() != "native":
        pytest.skip("the kernels are not built")
    with torch_formulas_only() if request.param == "torch" else nullcontext():
        yield


@pytest.fixture
def small_tiles(monkeypatch):
    """Several runs of rows and several blocks of classes, none of which divides the whole."""
    monkeypatch.setattr(tiled_softmax, "_CACHE_TILE", 9000)
    monkeypatch.setattr(tiled_softmax, "_PRODUCT_TILE", 9000)
    monkeypatch.setattr(tiled_softmax, "_PRODUCT_ROWS", 8)
    monkeypatch.setattr("tensordist._kernels.vocabulary._Samples.least_tile", 0)
