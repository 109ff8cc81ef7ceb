import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from tensordist.distributed import recv
from tests.storage.ranks import CHECKS
from tests.storage.samples import rollout

pytestmark = pytest.mark.skipif(not torch.distributed.is_available(), reason="needs torch.distributed")


@pytest.fixture(scope="module")
def verdicts(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ranks")
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}
    command, root = [sys.executable, "-m", "tests.storage.ranks"], Path(__file__).parents[2]
    ranks = [subprocess.Popen([*command, str(rank), folder], cwd=root, env=environment) for rank in range(2)]
    try:
        assert [rank.wait(timeout=400) for rank in ranks] == [0, 0]
    finally:
        for rank in ranks:
            rank.kill()
    return [json.loads((folder / f"{rank}.json").read_text()) for rank in range(2)]


@pytest.mark.parametrize("name", CHECKS)
def test_two_gloo_ranks(name, verdicts):
    outcomes = [verdict.get(name, "an earlier check failed") for verdict in verdicts]
    assert outcomes == ["passed", "passed"], "\n".join(outcomes)


def test_recv_is_not_in_place():
    with pytest.raises(TypeError, match="returns a new container"):
        recv(rollout())
