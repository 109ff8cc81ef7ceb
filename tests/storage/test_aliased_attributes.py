import pickle

import pytest
import torch

import tensordist as td
from tests.storage.samples import Squashed


def test_attributes_still_follow_their_leaves(tmp_path):
    original = Squashed(torch.arange(3.0), torch.tensor(2.0))
    td.save(original, tmp_path / "data")
    for got in (td.load(tmp_path / "data"), pickle.loads(pickle.dumps(original))):
        assert (got[1:].loc.tolist(), got[1:].scale.tolist()) == ([1, 2], [2, 2])


class Shifted(td.Normal):
    def __init__(self, loc, scale):
        super().__init__(loc, scale)
        self.spread = self.scale


class Deep(td.Independent):
    def __init__(self, loc, scale):
        self.inner = Squashed(loc[..., None], scale)
        self.spread = scale
        super().__init__(self.inner, 1)


def spread_of(d):
    return (d.scale if isinstance(d, Squashed) else d.spread).flatten().tolist()


@pytest.mark.parametrize("kind", [Squashed, Shifted, Deep])
@pytest.mark.parametrize("route", ["itself", "view", "parent", "component", "copy"])
def test_aliases_follow_a_leaf_that_gets_its_rows(kind, route):
    d, row = kind(torch.zeros(3), torch.tensor(1.0)), kind(torch.tensor(5.0), torch.tensor(9.0))
    d = pickle.loads(pickle.dumps(d)) if route == "copy" else d
    views = [d[:2], d[None][0, :2], d.detach()[:2]]
    if route == "parent":
        td.TensorDict(d=d, shape=(3,))[1] = td.TensorDict(d=row)
    elif route == "component" and kind is not Shifted:
        d.base_dist[1] = row.base_dist
    else:
        (d[:] if route == "view" else d)[1] = row
    assert spread_of(d) == spread_of(d.flip(0)) == [1, 9, 1]
    assert [spread_of(view) for view in views] == [[1, 9]] * 3


def test_one_tensor_under_two_aliases():
    x = torch.ones(2)
    d = Squashed(x, x)
    d[0] = Squashed(torch.tensor(5.0), torch.tensor(9.0))
    assert (d.loc.tolist(), d.scale.tolist()) == ([5, 1], [9, 1])


def test_a_write_that_would_miss_a_plain_tensor_is_refused():
    d, row = Shifted(torch.zeros(2), 1.0), Shifted(5.0, 9.0)
    d.log_scale, row.log_scale = d.scale.log(), row.scale.log()
    with pytest.raises(TypeError, match=r"Shifted\.log_scale is a plain attribute"):
        d[0] = row
    assert d.loc.tolist() == [0, 0]
