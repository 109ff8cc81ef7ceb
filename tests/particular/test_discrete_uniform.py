"""Quantiles at levels that are the heights of steps."""

import pytest
import torch

import tensordist as td

DTYPES = pytest.mark.parametrize("dtype", [torch.float32, torch.float64])


@DTYPES
@pytest.mark.parametrize("size", [1, 7, 10, 1000, 2**24 - 3])
def test_a_share_of_the_counts_gives_the_last_of_them(size, dtype):
    d = td.DiscreteUniform(1, size).to(dtype)
    counts = torch.linspace(1, size, 1000, dtype=torch.float64).round().to(dtype)
    levels = (counts.double() / size).to(dtype)
    assert torch.equal(d.icdf(levels), counts) and torch.equal(d.icdf(d.cdf(counts)), counts)
    assert torch.equal(d.icdf(levels.nextafter(torch.ones_like(levels))), (counts + 1).clamp(max=size))


@DTYPES
@pytest.mark.parametrize(("mass", "ends"), [(0.5, (250, 750)), (0.9, (50, 950)), (0.99, (5, 995))])
def test_a_round_mass_gives_round_ends(mass, ends, dtype):
    assert td.DiscreteUniform(1, 1000).to(dtype).interval(mass) == ends
