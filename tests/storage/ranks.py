"""What each of two gloo ranks runs. `test_distributed` starts them once and reads their verdicts."""

import copy
import datetime
import itertools
import json
import sys
import traceback
from contextlib import ExitStack
from pathlib import Path
from unittest import mock

import pytest
import torch
import torch.distributed as dist
from gymnasium import spaces
from torch.distributed.checkpoint.state_dict import get_model_state_dict
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard
from torch.nn.parallel import DistributedDataParallel

import tensordist as td
from tensordist.distributed import all_gather, broadcast, recv, send
from tests.storage.samples import Squashed, Step, assert_same, rollout


def check_broadcast(rank):
    odd = td.TensorDict(
        a=torch.ones(3, dtype=torch.uint8), b=torch.tensor(1j), c=grid().t(), d=grid()[:0].bfloat16()
    )
    for container in (rollout(), rollout()[2], rollout()[:0], rollout()["policy"], td.TensorDict(), odd):
        for src in (0, 1):
            assert_same(broadcast(container if rank == src else None, src), container)


def check_broadcast_in_place(rank):
    mine = rollout(start=10 * rank)
    obs = mine["obs"]
    assert broadcast(mine, src=1) is mine and mine["obs"] is obs
    assert_same(mine, rollout(start=10))


def check_broadcast_into_another_shape_changes_nothing(rank):
    if rank == 0:
        broadcast(rollout(1))
        return
    mine = rollout(start=5)
    with pytest.raises(ValueError, match=r"rank 0 sent a TensorDict of shape \(1,\)"):
        broadcast(mine)
    assert_same(mine, rollout(start=5))


def check_all_gather_of_unequal_sizes(rank):
    parts = [rollout(2), rollout(50, start=2)]
    assert_same(gathered := all_gather(parts[rank]), parts)
    assert_same(torch.cat(gathered), rollout(52))


def check_send_and_recv(rank):
    if rank == 0:
        send(rollout(), 1)
        send(rollout(2), 1, tag=7)
        assert_same(recv(1), rollout().flip(0))
    else:
        first = recv()
        assert recv(0, tag=7, device="meta").device.type == "meta"
        send(first.flip(0), 0)


def check_a_backend_that_has_no_tags_and_no_any_source(rank):
    receive = dist.recv

    def as_nccl(tensor, src, *rest):
        assert src is not None
        return receive(tensor, src, *rest)

    with (
        mock.patch.object(dist, "get_backend_config", return_value="cpu:nccl"),
        mock.patch.object(dist, "recv", as_nccl),
    ):
        with pytest.raises(ValueError, match="nccl has no tags"):
            recv(0, tag=7) if rank else send(rollout(), 1, tag=7)
        three_ranks = mock.patch.object(dist, "get_process_group_ranks", return_value=[0, 1, 2])
        with three_ranks, pytest.raises(ValueError, match="nccl cannot receive from any rank; pass src"):
            recv()
        assert_same(recv(), rollout()) if rank else send(rollout(), 1)


def check_received_leaves_own_their_memory(rank):
    for _, tensor in all_gather(rollout().contiguous())[0]._tensors():
        assert tensor.untyped_storage().nbytes() == tensor.nbytes


def check_a_group_keeps_global_ranks(rank):
    group = dist.new_group([1])
    if rank == 1:
        assert_same(all_gather(broadcast(rollout(), 1, group), group), [rollout()])
    else:
        with pytest.raises(ValueError, match="rank 0 is not in the group"):
            all_gather(rollout(), group)


def check_a_refusal_reaches_every_rank(rank):
    container = td.TensorDict(rule=len) if rank else rollout()
    for collective in (all_gather, lambda container: broadcast(container, src=1)):
        with pytest.raises(TypeError if rank else ValueError, match="key 'rule'"):
            collective(container)
    assert_same(all_gather(rollout()), [rollout()] * 2)


def check_two_messages_whatever_the_leaves(rank):
    for leaves in (1, 200):
        container = td.TensorDict(
            {str(i): torch.ones(2).to([torch.half, torch.long][i % 2]) for i in range(leaves)}
        )
        with ExitStack() as stack:
            spies = [
                stack.enter_context(mock.patch.object(dist, name, wraps=getattr(dist, name)))
                for name in ("broadcast", "all_gather", "recv" if rank else "send")
            ]
            broadcast(container)
            all_gather(container)
            recv(0) if rank else send(container, 1)
        assert [spy.call_count for spy in spies] == [2, 2, 2]


def grid():
    return torch.arange(24.0).view(8, 3) / 10


class Head(torch.nn.Module):
    def __init__(self, wrap, spare):
        super().__init__()
        self.wrap, self.loc, self.log_scale = wrap, torch.nn.Linear(3, 2), torch.nn.Parameter(torch.zeros(2))
        self.spare = torch.nn.Linear(1, 1) if spare else None

    def forward(self, batch):
        return self.wrap(td.Normal(self.loc(batch["obs"]), self.log_scale.exp(), event_dims=1), batch)


OUTPUTS = [
    (lambda d, batch: d, lambda output: output),
    (lambda d, batch: batch.like({"a": {"d": d}, "name": batch["name"]}), lambda output: output["a", "d"]),
    (lambda d, batch: Step(batch["obs"], d, shape=d.shape), lambda output: output.extra),
]


def check_ddp_gives_the_gradients_of_one_process(rank):
    whole = rollout(8)
    for wrap, unwrap in OUTPUTS:
        for options in ({}, {"find_unused_parameters": True}, {"static_graph": True}):
            torch.manual_seed(0)
            alone = Head(wrap, spare=bool(options))
            shared = DistributedDataParallel(copy.deepcopy(alone), **options)
            for _ in range(3):  # DDP notices a parameter that it lost only in the next step.
                for model, batch in ((alone, whole), (shared, whole.chunk(2)[rank])):
                    optimiser = torch.optim.SGD(model.parameters(), lr=0.01)
                    optimiser.zero_grad()
                    (-unwrap(model(batch)).log_prob(batch["obs"][:, :2]).mean()).backward()
                    optimiser.step()
                assert alone.log_scale.grad.abs().min() > 0
                torch.testing.assert_close(
                    [p.grad for p in shared.parameters()], [p.grad for p in alone.parameters()]
                )


class Stage(torch.nn.Module):
    """It takes a container, and gives one or a distribution."""

    def __init__(self, wrap):
        super().__init__()
        self.wrap, self.linear = wrap, torch.nn.Linear(3, 3)

    def forward(self, batch):
        return self.wrap(self.linear(batch["obs"] + batch["policy"].mean + batch["step"].obs), batch)


def check_fsdp_gives_the_gradients_of_one_process(rank):
    mesh, whole = init_device_mesh("cpu", (2,)), rollout(8).float()
    outputs = [
        lambda x, batch: td.Normal(x, 2.0, event_dims=1),
        lambda x, batch: td.Independent(Squashed(x / 9, x.new_tensor(2.0)), 1),
    ]
    for output, dtype in itertools.product(outputs, [torch.float64, torch.bfloat16]):
        torch.manual_seed(0)
        model = torch.nn.Sequential(
            Stage(lambda x, batch: batch.like({**batch.data, "obs": x})), Stage(output)
        )
        alone = copy.deepcopy(model).to(dtype)
        policy = MixedPrecisionPolicy(
            param_dtype=dtype, reduce_dtype=torch.float32, output_dtype=torch.float64
        )
        for part in (*model, model):
            fully_shard(part, mesh=mesh, mp_policy=policy)
        for _ in range(2):
            d = model(whole.chunk(2)[rank])
            assert d.dtype is torch.float64
            (-d.log_prob(torch.full((3,), 0.5)).mean()).backward()
            for half in whole.to(dtype).chunk(2):
                (-alone(half).double().log_prob(torch.full((3,), 0.5)).mean() / 2).backward()
        got = [p.grad.full_tensor() for p in model.parameters()]
        tolerance = 2e-2 if dtype is torch.bfloat16 else 1e-6
        torch.testing.assert_close(
            got, [p.grad.float() for p in alone.parameters()], rtol=tolerance, atol=tolerance
        )


def check_a_sharded_policy_head_resets_and_loads(rank):
    parts = [("steer", spaces.Box(-1, 1, (2,))), ("gear", spaces.Discrete(4))]
    torch.manual_seed(0)
    source, head = (td.PolicyHead(3, spaces.Dict(x), initial_scale=0.5) for x in (parts, parts[::-1]))
    fully_shard(head, mesh=init_device_mesh("cpu", (2,)))
    head.reset_parameters()
    torch.testing.assert_close(head(torch.zeros(3))["steer"].scale, torch.full((2,), 0.5))
    head.reshard()
    sharded = fully_shard(copy.deepcopy(source), mesh=init_device_mesh("cpu", (2,)))
    head.load_state_dict(get_model_state_dict(sharded))
    assert td.kl_divergence(head(torch.ones(3)), source(torch.ones(3))) < 1e-9


CHECKS = {
    name.removeprefix("check_"): value for name, value in globals().items() if name.startswith("check_")
}
if not hasattr(torch.cpu.Stream, "record_event"):  # This torch cannot run FSDP on a CPU.
    del CHECKS["fsdp_gives_the_gradients_of_one_process"], CHECKS["a_sharded_policy_head_resets_and_loads"]

if __name__ == "__main__":
    rank, folder = int(sys.argv[1]), Path(sys.argv[2])
    torch.set_num_threads(1)
    timeout = datetime.timedelta(seconds=120)
    dist.init_process_group("gloo", (folder / "store").as_uri(), timeout, world_size=2, rank=rank)
    verdicts = {}
    for name, check in CHECKS.items():
        try:
            check(rank)
            verdicts[name] = "passed"
        except (Exception, pytest.fail.Exception):
            verdicts[name] = traceback.format_exc()
            break  # The ranks are out of step now.
    (folder / f"{rank}.json").write_text(json.dumps(verdicts))
    dist.destroy_process_group()
