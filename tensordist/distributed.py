"""Containers and distributions between processes, on `torch.distributed`.

Each call is two messages, a length and then the bytes, however many leaves there are. It carries what `save`
stores, so no gradient follows it. Ranks are global ranks. Tensors arrive on `device`, which by default is the
current GPU under NCCL and otherwise the CPU.
"""

from __future__ import annotations

from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

from containers import DeviceLike, MismatchError, TensorContainer, as_device, messages

__all__ = ["all_gather", "broadcast", "recv", "send"]

_C = TypeVar("_C", bound=TensorContainer)
# They match messages by their order alone: they have no tags, and cannot receive from any rank.
_IN_ORDER = ("nccl", "xccl")


def _backends(group: dist.ProcessGroup | None) -> dict[str, str]:
    """The backend of each kind of device, from a configuration such as "cpu:gloo,cuda:nccl"."""
    pairs = [pair.partition(":") for pair in dist.get_backend_config(group).split(",")]
    return {kind: backend for kind, _, backend in pairs}


def _carrier(group: dist.ProcessGroup | None) -> torch.device:
    """The device whose tensors the group can move."""
    if dist.get_rank(group) < 0:
        raise ValueError(f"rank {dist.get_rank()} is not in the group")
    kinds = list(_backends(group))
    return as_device("cpu" if "cpu" in kinds else kinds[0])


def _peer(rank: int | None, group: dist.ProcessGroup | None, tag: int) -> int | None:
    """The other end of a transfer, as the backend can take it."""
    backend = _backends(group)[_carrier(group).type]
    if backend not in _IN_ORDER:
        return rank
    remedy = 'give the group a CPU backend too, as in init_process_group("cpu:gloo,cuda:nccl")'
    if tag:
        raise ValueError(
            f"{backend} has no tags, so it could deliver another message; leave tag out, or {remedy}"
        )
    if rank is not None:
        return rank
    others = [x for x in dist.get_process_group_ranks(group or dist.group.WORLD) if x != dist.get_rank()]
    if len(others) != 1:
        raise ValueError(f"{backend} cannot receive from any rank; pass src, or {remedy}")
    return others[0]


def _length(message: Tensor) -> Tensor:
    return torch.tensor([len(message)], device=message.device)


def _offer(container: Any, carrier: torch.device) -> tuple[Tensor, Exception | None]:
    """A message for a collective, which must take place even if the container is refused."""
    try:
        return messages.pack(container, carrier), None
    except (TypeError, ValueError) as error:
        return messages.pack_refusal(error, carrier), error


def broadcast(
    container: TensorContainer | None,
    src: int = 0,
    group: dist.ProcessGroup | None = None,
    *,
    device: DeviceLike | None = None,
) -> Any:
    """Return the container of rank `src` on every rank.

    The other ranks pass None and get a new one, or pass one of the same keys and shapes and have it written
    in place. Rank `src` gets its own back as it is.

    >>> import torch.distributed as dist
    >>> dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    >>> tensordist.distributed.broadcast(tensordist.Normal(torch.zeros(3), 1.0), src=0).shape
    torch.Size([3])
    >>> dist.destroy_process_group()
    """
    carrier, place = _carrier(group), None if device is None else as_device(device)
    if dist.get_rank() == src:
        message, refusal = _offer(container, carrier)
        dist.broadcast(_length(message), src, group)
        dist.broadcast(message, src, group)
        if refusal is not None:
            raise refusal
        return container
    length = torch.zeros(1, dtype=torch.int64, device=carrier)
    dist.broadcast(length, src, group)
    message = torch.empty(int(length), dtype=torch.uint8, device=carrier)
    dist.broadcast(message, src, group)
    received = messages.unpack(message, src, place)
    if container is None:
        return received
    if type(container) is not type(received) or container.shape != received.shape:
        raise MismatchError(
            f"rank {src} sent a {type(received).__name__} of shape {tuple(received.shape)}, which cannot be "
            f"written to this {type(container).__name__}; pass None to get a new container"
        )
    with torch.no_grad():
        container[...] = received
    return container


def all_gather(
    container: _C, group: dist.ProcessGroup | None = None, *, device: DeviceLike | None = None
) -> list[_C]:
    """A copy of every rank's container, in the order of the ranks. Their shapes and keys may differ.

    >>> import torch.distributed as dist
    >>> dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    >>> rollout = tensordist.TensorDict({"task": ["walk", "run"]}, shape=(2,))
    >>> torch.cat(tensordist.distributed.all_gather(rollout))["task"].tolist()
    ['walk', 'run']
    >>> dist.destroy_process_group()
    """
    carrier, place = _carrier(group), None if device is None else as_device(device)
    ranks = dist.get_process_group_ranks(group or dist.group.WORLD)
    message, refusal = _offer(container, carrier)
    lengths = [_length(message) for _ in ranks]
    dist.all_gather(lengths, _length(message), group)
    message = torch.nn.functional.pad(message, (0, int(torch.cat(lengths).max()) - len(message)))
    gathered = [torch.empty_like(message) for _ in ranks]
    dist.all_gather(gathered, message, group)
    if refusal is not None:
        raise refusal
    return [messages.unpack(part, rank, place) for part, rank in zip(gathered, ranks, strict=True)]


def send(container: TensorContainer, dst: int, group: dist.ProcessGroup | None = None, tag: int = 0) -> None:
    """Send a container to rank `dst`, which calls `recv`. If it is refused, nothing is sent.

    >>> def act(policy):  # On a rank other than 0.
    ...     tensordist.distributed.send(tensordist.TensorDict(action=policy.sample()), dst=0)
    """
    peer, message = _peer(dst, group, tag), messages.pack(container, _carrier(group))
    dist.send(_length(message), peer, group, tag)
    dist.send(message, peer, group, tag)


def recv(
    src: int | None = None,
    group: dist.ProcessGroup | None = None,
    tag: int = 0,
    *,
    device: DeviceLike | None = None,
) -> Any:
    """Return the container that rank `src`, or with None any rank, gives to `send`.

    NCCL has no tags, and needs `src` unless the group has just two ranks.

    >>> def collect(actors):  # On rank 0.
    ...     return torch.stack([tensordist.distributed.recv(src=rank) for rank in actors])
    """
    if isinstance(src, TensorContainer):
        raise TypeError("recv returns a new container and takes none: write `container = recv(src)`")
    carrier, place = _carrier(group), None if device is None else as_device(device)
    length = torch.zeros(1, dtype=torch.int64, device=carrier)
    sender = dist.recv(length, _peer(src, group, tag), group, tag)
    message = torch.empty(int(length), dtype=torch.uint8, device=carrier)
    dist.recv(message, sender, group, tag)
    return messages.unpack(message, sender, place)
