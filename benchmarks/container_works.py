"""Container operations, against tensordict and tensorcontainer."""

import operator
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import tensorcontainer
import tensordict
import torch
from torch import Tensor

import tensordist
from benchmarks.timing import OURS, Work

DICTS = {
    OURS: tensordist.TensorDict,
    "tensordict": tensordict.TensorDict,
    "tensorcontainer": tensorcontainer.TensorDict,
}


class Ours(tensordist.TensorDataClass):
    obs: Tensor
    action: Tensor
    reward: Tensor
    done: Tensor


class Theirs(tensorcontainer.TensorDataClass):
    obs: Tensor
    action: Tensor
    reward: Tensor
    done: Tensor


@tensordict.tensorclass
class Tensorclass:
    obs: Tensor
    action: Tensor
    reward: Tensor
    done: Tensor


def _operations(
    kind: str, size: str, builders: dict[str, Callable[[], Any]], needs: float, device: torch.device
) -> Iterator[Work]:
    index = torch.randint(32, (16,), device=device)
    operations: dict[str, Callable[[Any], Callable[[], object]]] = {
        "[3]": lambda c: lambda: c[3],
        "[2:9]": lambda c: lambda: c[2:9],
        "[tensor]": lambda c: lambda: c[index],
        "view": lambda c: lambda: c.view(256),
        "detach": lambda c: lambda: c.detach(),
        "stack of 16": lambda c: partial(torch.stack, [c.clone() for _ in range(16)]),
    }
    yield Work(f"{kind} construct", size, needs, dict(builders), kind)
    for name, bind in operations.items():
        yield Work(
            f"{kind} {name}", size, needs, {lib: bind(build()) for lib, build in builders.items()}, kind
        )


def _writes(device: torch.device) -> Iterator[Work]:
    def filled(kind: Any, shape: tuple[int, ...]) -> Any:
        return kind({f"leaf{i}": torch.randn(*shape, 4, device=device) for i in range(12)}, shape)

    indices = {
        "[3]": (3, ()),
        "[2:34]": (slice(2, 34), (32,)),
        "[tensor]": (torch.randperm(10_000, device=device)[:32], (32,)),
    }
    for name, (index, shape) in indices.items():
        writers: dict[str, Callable[[], object]] = {
            library: partial(operator.setitem, filled(kind, (10_000,)), index, filled(kind, shape))
            for library, kind in DICTS.items()
        }
        yield Work(f"buffer{name} = rows", "12 leaves of (10,000, 4)", 1, writers)


def works(device: torch.device) -> Iterator[Work]:
    def leaves(names: Any) -> dict[str, Any]:
        return {name: torch.randn(32, 8, 4, device=device) for name in names}

    def dicts(data: dict[str, Any]) -> dict[str, Callable[[], Any]]:
        return {library: lambda kind=kind: kind(data, (32, 8)) for library, kind in DICTS.items()}

    yield from _operations("TensorDict", "8 leaves of (32, 8, 4)", dicts(leaves("abcdefgh")), 1.15, device)
    nested = {name: leaves("abcdefgh") for name in "abcdefgh"}
    yield from _operations("nested TensorDict", "8 x 8 leaves", dicts(nested), 1, device)
    fields = leaves(["obs", "action", "reward", "done"])
    classes: dict[str, Callable[[], Any]] = {
        OURS: lambda: Ours(**fields, shape=(32, 8)),
        "tensordict": lambda: Tensorclass(**fields, batch_size=(32, 8)),
        "tensorcontainer": lambda: Theirs(**fields, shape=(32, 8), device=None),
    }
    yield from _operations("TensorDataClass", "4 leaves of (32, 8, 4)", classes, 1, device)

    yield from _writes(device)

    rows = 1_000_000
    data = {
        name: torch.randn(rows, width, device=device)
        for name, width in zip("abcde", (17, 17, 6, 1, 1), strict=True)
    }
    buffers = {library: kind(data, (rows,)) for library, kind in DICTS.items()}
    samplers = {lib: lambda c=c: c[torch.randint(rows, (256,), device=device)] for lib, c in buffers.items()}
    yield Work("replay sample", "256 of 1,000,000 rows", 1, samplers)
