import pickle

import torch

import tensordist as td
from tests.storage.samples import Squashed


def test_attributes_still_follow_their_leaves(tmp_path):
    original = Squashed(torch.arange(3.0), torch.tensor(2.0))
    td.save(original, tmp_path / "data")
    for got in (td.load(tmp_path / "data"), pickle.loads(pickle.dumps(original))):
        assert (got[1:].loc.tolist(), got[1:].scale.tolist()) == ([1, 2], [2, 2])
