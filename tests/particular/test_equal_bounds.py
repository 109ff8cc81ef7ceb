"""A KL with a closed form for equal bounds pays for quadrature only where they may differ."""

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import tensordist as td

pytestmark = pytest.mark.parametrize("family", [td.TanhNormal, td.ScaledBeta])
ROWS, WIDTH = 5, 3


class LargestResult(TorchDispatchMode):
    size = 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **(kwargs or {}))
        if isinstance(result, torch.Tensor):
            self.size = max(self.size, result.numel())
        return result


def built(family, low=None, high=None, rows=ROWS, device="cpu"):
    return family(torch.full((rows, WIDTH), 2.0, device=device), 1.5, low, high, validate_args=False)


def integrates(p, q):
    with LargestResult() as largest:
        td.kl_divergence(p, q)
    return largest.size > 10 * ROWS * WIDTH


def test_shared_bounds_need_no_values(family):
    low, high = torch.empty(2, WIDTH, device="meta")
    p = built(family, low, high, device="meta")
    assert not integrates(p, built(family, low.detach(), high, rows=1, device="meta"))
    assert not integrates(p, p.detach())
    assert not integrates(built(family, device="meta"), built(family, device="meta"))
    assert integrates(p, built(family, low.clone(), high, device="meta"))


def test_equal_values_are_enough_on_the_cpu(family):
    assert not integrates(built(family, -2.0, 2.0), built(family, -2.0, 2.0))
    assert not integrates(built(family), built(family, -1.0, 1.0))


@pytest.mark.parametrize("other", [slice(1, 4), slice(0, 6, 2)], ids=["offset", "stride"])
def test_other_views_of_one_storage_are_other_bounds(family, other):
    highs = torch.arange(1.0, 7.0)
    p, q = built(family, -1.0, highs[:WIDTH]), built(family, -1.0, highs[other])
    assert (td.kl_divergence(p, q)[:, 1:] > 0.01).all()


def test_the_long_route_gives_the_same(family):
    p, q = built(family, -2.0, 2.0), family(torch.full((ROWS, WIDTH), 0.5), 1.0, -2.0, 2.0)
    torch.testing.assert_close(torch.vmap(td.kl_divergence)(p, q), td.kl_divergence(p, q))
